// Sums and boundaries of runs of consecutive stacks, without a pass over each run. Near its root,
// every row of a graph would otherwise take a pass over all stacks.

/** @import { SampleSelection } from "page/selection.js" */
/** @import { StackTree } from "page/stack-tree.js" */

/** @param {Float64Array} values */
function runningSums(values) {
  const sums = new Float64Array(values.length + 1);
  for (let index = 0; index < values.length; index++) sums[index + 1] = sums[index] + values[index];
  return sums;
}

/**
 * For each index, the next whose value is smaller. The last value must be the smallest.
 * @param {Int32Array} values
 */
function nextSmaller(values) {
  const next = new Int32Array(values.length);
  for (let index = values.length - 2; index >= 0; index--) {
    let other = index + 1;
    while (values[other] >= values[index] && other < values.length - 1) other = next[other];
    next[index] = other;
  }
  return next;
}

export class StackRuns {
  /**
   * @param {SampleSelection} selection
   * @param {StackTree} shape
   */
  constructor(selection, { shared, stackCount }) {
    const { before, after } = selection.stackWeights;
    const listed = new Int32Array(stackCount);
    /** How many frames a stack shares with the one before it, if both have weight. */
    this.joined = new Int32Array(stackCount + 1);
    let count = 0;
    for (let stack = 0; stack < stackCount; stack++) {
      if (before[stack] + after[stack] === 0) continue;
      if (count > 0 && listed[count - 1] === stack - 1) this.joined[stack] = shared[stack];
      listed[count++] = stack;
    }
    /** The stacks that have weight. */
    this.listed = listed.subarray(0, count);
    this.lessJoined = nextSmaller(this.joined);
    // Weights are whole numbers, so the differences of these sums are exact.
    this.before =
      selection.weight.before > 0 ? runningSums(before) : new Float64Array(stackCount + 1);
    this.after = runningSums(after);
  }

  /**
   * The end of the run of stacks with weight that share more than some frames with the first.
   * @param {number} first
   * @param {number} frameCount
   */
  endOfRun(first, frameCount) {
    let end = first + 1;
    while (this.joined[end] > frameCount) end = this.lessJoined[end];
    return end;
  }
}
