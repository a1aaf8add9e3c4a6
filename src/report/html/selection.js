// The samples that pass the thread and time filters, and sums over them.

import { indexOfLargest, lazy, NONE } from "page/helpers.js";
import { depthFirstOrder, profile, sampledStacks } from "page/profile.js";

/** @typedef {{first: number, last: number}} BucketRange Both ends are included. */
/** @typedef {{before: number, after: number}} Weight One weight on each side of a diff. */
/** @typedef {{before: Float64Array, after: Float64Array}} SideWeights A column of such weights. */
/** @typedef {{self: SideWeights, total: SideWeights}} Costs */

const SIDES = /** @type {const} */ (["before", "after"]);

/**
 * @param {number} length
 * @returns {SideWeights}
 */
export function newSideWeights(length) {
  return { before: new Float64Array(length), after: new Float64Array(length) };
}

/**
 * @param {BucketRange} range
 * @param {number} bucket
 */
export function isInRange(range, bucket) {
  return bucket >= range.first && bucket <= range.last;
}

export class SampleSelection {
  /**
   * @param {Set<number> | null} threads
   * @param {BucketRange | null} range
   */
  constructor(threads, range) {
    const { thread, bucket, count, weight, isAfter } = profile.samples;
    this.stackWeights = newSideWeights(sampledStacks.count);
    this.count = { before: 0, after: 0 };
    this.weight = { before: 0, after: 0 };
    for (let sample = 0; sample < thread.length; sample++) {
      if (threads && !threads.has(thread[sample])) continue;
      if (range && !isInRange(range, bucket[sample])) continue;
      const side = isAfter[sample] ? "after" : "before";
      this.stackWeights[side][sampledStacks.ofSample[sample]] += weight[sample];
      this.count[side] += count[sample];
      this.weight[side] += weight[sample];
    }
    // In an absolute diff both sides are shares of one whole, so that a change in size shows.
    const larger = Math.max(this.weight.before, this.weight.after);
    this.whole = profile.isAbsolute ? { before: larger, after: larger } : this.weight;
    this.isEmpty = this.weight.before + this.weight.after === 0;

    this.nodeCosts = lazy(() => this.sumNodes());
    this.methodCosts = lazy(() =>
      this.costsBy(profile.frames.function, profile.functions.name.length),
    );
    this.methodKinds = lazy(() => this.dominantKinds());
  }

  /** @param {number} weight */
  shareBefore(weight) {
    return weight === 0 ? 0 : weight / this.whole.before;
  }

  /** @param {number} weight */
  shareAfter(weight) {
    return weight === 0 ? 0 : weight / this.whole.after;
  }

  /**
   * How much room a weight gets in the graph. Both sides count, so that what only one of them has
   * stays visible.
   * @param {number} before
   * @param {number} after
   */
  breadth(before, after) {
    return this.shareBefore(before) + this.shareAfter(after);
  }

  /** @returns {Costs} */
  sumNodes() {
    const { count, parent } = profile.nodes;
    const costs = { self: newSideWeights(count), total: newSideWeights(count) };
    for (const side of SIDES) {
      if (this.weight[side] === 0) continue;
      const self = costs.self[side];
      const total = costs.total[side];
      const stackWeights = this.stackWeights[side];
      for (let stack = 0; stack < sampledStacks.count; stack++) {
        self[sampledStacks.leaf[stack]] = stackWeights[stack];
      }
      total.set(self);
      for (let node = count - 1; node >= 0; node--) {
        if (parent[node] !== NONE) total[parent[node]] += total[node];
      }
    }
    return costs;
  }

  /**
   * Sums the costs by a key, such as the method or the line. A stack counts once towards a key's
   * total, however often the key recurs in it.
   * @param {Int32Array} keyOfFrame NONE leaves a frame out.
   * @param {number} keyCount
   * @returns {Costs}
   */
  costsBy(keyOfFrame, keyCount) {
    const { order, size } = depthFirstOrder();
    const { frame } = profile.nodes;
    const ofNode = this.nodeCosts();
    const self = newSideWeights(keyCount);
    const total = newSideWeights(keyCount);
    // For each key, this is the end of the last subtree that was added to its total. A node before
    // that place is a recursive call, which that subtree has counted already.
    const countedUntil = new Int32Array(keyCount);
    for (let place = 0; place < order.length; place++) {
      const node = order[place];
      const key = keyOfFrame[frame[node]];
      if (key === NONE) continue;
      self.before[key] += ofNode.self.before[node];
      self.after[key] += ofNode.self.after[node];
      if (place < countedUntil[key]) continue;
      countedUntil[key] = place + size[node];
      total.before[key] += ofNode.total.before[node];
      total.after[key] += ofNode.total.after[node];
    }
    return { self, total };
  }

  /** The kind in which each function has the most weight. */
  dominantKinds() {
    const { frames, nodes, kinds, functions } = profile;
    const { before, after } = this.nodeCosts().total;
    // This table has a row for each function, and a column for each kind.
    const weights = new Float64Array(functions.name.length * kinds.length);
    for (let node = 0; node < nodes.count; node++) {
      const frame = nodes.frame[node];
      const cell = frames.function[frame] * kinds.length + frames.kind[frame];
      weights[cell] += before[node] + after[node];
    }
    return Int32Array.from(functions.name, (_, method) =>
      indexOfLargest(weights.subarray(method * kinds.length, (method + 1) * kinds.length)),
    );
  }
}
