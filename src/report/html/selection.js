// The samples that pass the thread and time filters, and sums over them.

/** @typedef {{first: number, last: number}} BucketRange Both ends included. */
/** @typedef {{before: Float64Array, after: Float64Array}} SideWeights */
/** @typedef {{self: SideWeights, total: SideWeights}} Costs */

/**
 * @param {number} length
 * @returns {SideWeights}
 */
function newSideWeights(length) {
  return { before: new Float64Array(length), after: new Float64Array(length) };
}

/** The distinct sampled stacks: each one's leaf node, and each sample's stack. */
const sampledStacks = (() => {
  const stackOfLeaf = new Int32Array(profile.nodes.count).fill(NONE);
  /** @type {number[]} */
  const leaves = [];
  const ofSample = profile.samples.stack.map((leaf) => {
    if (stackOfLeaf[leaf] === NONE) stackOfLeaf[leaf] = leaves.push(leaf) - 1;
    return stackOfLeaf[leaf];
  });
  return { count: leaves.length, leaf: new Int32Array(leaves), ofSample };
})();

class SampleSelection {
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
      if (range && (bucket[sample] < range.first || bucket[sample] > range.last)) continue;
      const side = isAfter[sample] ? "after" : "before";
      this.stackWeights[side][sampledStacks.ofSample[sample]] += weight[sample];
      this.count[side] += count[sample];
      this.weight[side] += weight[sample];
    }
    this.isEmpty = this.weight.before + this.weight.after === 0;
    this.nodeCosts = lazy(() => this.sumNodes());
    this.methodCosts = lazy(() => this.costsBy(profile.frames.function, profile.functions.name.length));
    this.methodKinds = lazy(() => this.dominantKinds());
  }

  /** @param {number} weight */
  shareBefore(weight) {
    return weight && weight / this.weight.before;
  }

  /** @param {number} weight */
  shareAfter(weight) {
    return weight && weight / this.weight.after;
  }

  /**
   * The room something gets. Counting both sides keeps what only one of them has visible.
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
    for (const side of /** @type {const} */ (["before", "after"])) {
      if (this.weight[side] === 0) continue;
      const self = costs.self[side];
      const total = costs.total[side];
      this.stackWeights[side].forEach((weight, stack) => (self[sampledStacks.leaf[stack]] = weight));
      total.set(self);
      for (let node = count - 1; node >= 0; node--) {
        if (parent[node] !== NONE) total[parent[node]] += total[node];
      }
    }
    return costs;
  }

  /**
   * Costs per key. A stack counts once towards a key's total, however often the key recurs in it.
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
    const weights = new Float64Array(functions.name.length * kinds.length);
    for (let node = 0; node < nodes.count; node++) {
      const frame = nodes.frame[node];
      weights[frames.function[frame] * kinds.length + frames.kind[frame]] += before[node] + after[node];
    }
    return Int32Array.from(functions.name, (_, method) =>
      indexOfLargest(weights.subarray(method * kinds.length, (method + 1) * kinds.length)),
    );
  }
}

/** @param {Float64Array} values */
function indexOfLargest(values) {
  let largest = 0;
  for (let index = 1; index < values.length; index++) {
    if (values[index] > values[largest]) largest = index;
  }
  return largest;
}
