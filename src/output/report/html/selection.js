// The samples that pass the filters, and sums over them.

import { indexOfLargest, lazy, NONE, sumOf } from "page/helpers.js";
import { isJavaFrame, profile, Role } from "page/profile.js";
import { touches, weightIn } from "page/sample-times.js";
import { Whole } from "page/whole.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @import { StackTree } from "page/stack-tree.js" */
/** @import { Weight } from "page/whole.js" */

/** As in `sample_columns.rs`. */
const GRAIN_STEPS = 65536;

/** @typedef {Record<keyof Weight, Float64Array>} SideWeights A column of weights. */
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
  const column = () => new Float64Array(length);
  return { before: column(), after: column(), variance: column() };
}

/**
 * @param {SideWeights} weights
 * @param {number} key
 * @returns {Weight}
 */
export function weightAt({ before, after, variance }, key) {
  return { before: before[key], after: after[key], variance: variance[key] };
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
    if (range && !touches(sample, range)) continue;
    if (spanSets && !spanSets[samples.spanSet[sample]]) continue;
    if (!stacks.isLeftOut[samples.stack[sample]]) passing[count++] = sample;
  }
  return passing.subarray(0, count);
}

/** @param {Filters} filters */
function sumByStack(filters) {
  const { stack, count, isAfter, grain } = profile.samples;
  const { range, stacks } = filters;
  const rows = passingSamples(filters);
  const weights = newSideWeights(stacks.stackCount);
  const variancesBefore = new Float64Array(stacks.stackCount);
  const sides = [weights.before, weights.after];
  const counts = new Float64Array(2);
  for (let place = 0; place < rows.length; place++) {
    const sample = rows[place];
    const side = isAfter[sample];
    const weight = weightIn(sample, range);
    sides[side][stack[sample]] += weight;
    counts[side] += count[sample];
    if (!profile.isDiff) continue;
    const variance = (weight * grain[sample]) / GRAIN_STEPS;
    weights.variance[stack[sample]] += variance;
    if (side === 0) variancesBefore[stack[sample]] += variance;
  }
  return { weights, variancesBefore, count: { before: counts[0], after: counts[1] } };
}

export class SampleSelection extends Whole {
  /** @param {Filters} filters */
  constructor(filters) {
    const { weights, variancesBefore, count } = sumByStack(filters);
    /** @param {Float64Array} column */
    const sum = (column) => sumOf(column, 0, column.length);
    /** @param {Float64Array} column */
    const sumInDiff = (column) => (profile.isDiff ? sum(column) : 0);
    super(
      profile.events[filters.event].unit,
      {
        before: sumInDiff(weights.before),
        after: sum(weights.after),
        variance: sumInDiff(weights.variance),
      },
      sumInDiff(variancesBefore),
    );
    this.stacks = filters.stacks;
    this.stackWeights = weights;
    this.variancesBefore = variancesBefore;
    this.count = count;

    this.methodCosts = lazy(() =>
      this.costsBy(profile.frames.function, profile.functions.name.length),
    );
    this.methodKinds = lazy(() => this.dominantKinds());
  }

  /**
   * Some of the stacks, each counted once, as a whole of their own.
   * @param {Int32Array} depths NONE for each stack that is no part of it.
   */
  part(depths) {
    const sums = newSideWeights(1);
    let varianceBefore = 0;
    for (let stack = 0; stack < depths.length; stack++) {
      if (depths[stack] === NONE) continue;
      this.addStack(sums, 0, stack);
      varianceBefore += this.variancesBefore[stack];
    }
    return new Whole(this.unit, weightAt(sums, 0), varianceBefore);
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
    if (profile.isDiff) sums.variance[key] += this.stackWeights.variance[stack];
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
