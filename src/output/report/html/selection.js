// The samples that pass the filters, and sums over them.

import { indexOfLargest, lazy, NONE } from "page/helpers.js";
import { isJavaFrame, profile, Role } from "page/profile.js";

/** @import { StackTree } from "page/stack-tree.js" */

/** @typedef {{first: number, last: number}} BucketRange Both ends are included. */
/** @typedef {{before: number, after: number}} Weight One weight on each side of a diff. */
/** @typedef {{before: Float64Array, after: Float64Array}} SideWeights A column of such weights. */
/** @typedef {{self: SideWeights, total: SideWeights}} Costs */

/**
 * @typedef {object} Filters
 * @property {number} event
 * @property {StackTree} stacks
 * @property {Set<number>} hiddenThreads
 * @property {BucketRange | null} range Null lets every time pass.
 * @property {Uint8Array | null} spanSets A 1 for each set of spans that passes. Null lets all pass.
 */

/**
 * @param {number} length
 * @returns {SideWeights}
 */
export function newSideWeights(length) {
  return { before: new Float64Array(length), after: new Float64Array(length) };
}

/**
 * @param {SideWeights} weights
 * @param {number} key
 * @returns {Weight}
 */
export function weightAt({ before, after }, key) {
  return { before: before[key], after: after[key] };
}

/**
 * @param {BucketRange} range
 * @param {number} bucket
 */
export function isInRange(range, bucket) {
  return bucket >= range.first && bucket <= range.last;
}

/**
 * The rows of the samples that pass.
 * @param {Filters} filters
 */
export function passingSamples({ event, stacks, hiddenThreads, range, spanSets }) {
  const { samples } = profile;
  const isHidden = Uint8Array.from(profile.threads, (_, thread) =>
    Number(hiddenThreads.has(thread)),
  );
  const passing = new Int32Array(samples.event.length);
  let count = 0;
  for (let sample = 0; sample < passing.length; sample++) {
    if (samples.event[sample] !== event || isHidden[samples.thread[sample]]) continue;
    if (range && !isInRange(range, samples.bucket[sample])) continue;
    if (spanSets && !spanSets[samples.spanSet[sample]]) continue;
    if (!stacks.isLeftOut[samples.stack[sample]]) passing[count++] = sample;
  }
  return passing.subarray(0, count);
}

export class SampleSelection {
  /** @param {Filters} filters */
  constructor(filters) {
    this.stacks = filters.stacks;
    this.unit = profile.events[filters.event].unit;
    this.stackWeights = newSideWeights(this.stacks.stackCount);
    this.count = { before: 0, after: 0 };
    this.weight = { before: 0, after: 0 };
    this.addSamples(passingSamples(filters));

    // In an absolute diff both sides are shares of one whole, so that a change in size shows.
    const larger = Math.max(this.weight.before, this.weight.after);
    this.whole = profile.isAbsolute ? { before: larger, after: larger } : this.weight;
    this.isEmpty = this.weight.before + this.weight.after === 0;

    this.methodCosts = lazy(() =>
      this.costsBy(profile.frames.function, profile.functions.name.length),
    );
    this.methodKinds = lazy(() => this.dominantKinds());
  }

  /** @param {Int32Array} rows */
  addSamples(rows) {
    const { stack, count, weight, isAfter } = profile.samples;
    const stackWeights = [this.stackWeights.before, this.stackWeights.after];
    const counts = new Float64Array(2);
    const weights = new Float64Array(2);
    for (let place = 0; place < rows.length; place++) {
      const sample = rows[place];
      const side = isAfter[sample];
      stackWeights[side][stack[sample]] += weight[sample];
      counts[side] += count[sample];
      weights[side] += weight[sample];
    }
    this.count = { before: counts[0], after: counts[1] };
    this.weight = { before: weights[0], after: weights[1] };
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

  /** @param {number} stack */
  hasWeight(stack) {
    return this.stackWeights.before[stack] + this.stackWeights.after[stack] > 0;
  }

  /**
   * Adds a stack's weight to a key's.
   * @param {SideWeights} sums
   * @param {number} key NONE adds nothing.
   * @param {number} stack
   */
  addStack(sums, key, stack) {
    if (key === NONE) return;
    sums.before[key] += this.stackWeights.before[stack];
    sums.after[key] += this.stackWeights.after[stack];
  }

  /**
   * Sums the costs by a key, such as the method or the line. A stack counts once towards a key's
   * total, however often the key recurs in it.
   * @param {Int32Array} keyOfFrame NONE leaves a frame out.
   * @param {number} keyCount
   * @returns {Costs}
   */
  costsBy(keyOfFrame, keyCount) {
    const { stacks } = this;
    const { path } = stacks;
    const self = newSideWeights(keyCount);
    const total = newSideWeights(keyCount);
    const lastCounted = new Int32Array(keyCount).fill(NONE);
    for (let stack = 0; stack < stacks.stackCount; stack++) {
      if (!this.hasWeight(stack)) continue;
      const length = stacks.readPath(stack);
      for (let depth = 0; depth < length; depth++) {
        const key = keyOfFrame[path[depth]];
        if (key === NONE || lastCounted[key] === stack) continue;
        lastCounted[key] = stack;
        this.addStack(total, key, stack);
      }
      const leaf = path[length - 1];
      this.addStack(self, keyOfFrame[leaf], stack);
      // As in the text report, a stack that ends in a label is its innermost Java method's own too.
      if (profile.frames.role[leaf] === Role.LABEL && length > 1) {
        const javaDepth = stacks.innermostDepth(stack, isJavaFrame);
        this.addStack(self, keyOfFrame[path[javaDepth === NONE ? length - 2 : javaDepth]], stack);
      }
    }
    return { self, total };
  }

  /** The kind in which each function has the most weight. */
  dominantKinds() {
    const { frames, kinds, functions } = profile;
    // The sums form a table with a row for each function, and a column for each kind.
    const cellOfFrame = frames.function.map(
      (method, frame) => method * kinds.length + frames.kind[frame],
    );
    const { before, after } = this.costsBy(cellOfFrame, functions.name.length * kinds.length).total;
    const weights = before.map((weight, cell) => weight + after[cell]);
    return Int32Array.from(functions.name, (_, method) =>
      indexOfLargest(weights.subarray(method * kinds.length, (method + 1) * kinds.length)),
    );
  }
}
