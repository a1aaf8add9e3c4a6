// What weights are shares of, and whether a change is more than the chance of sampling. The
// command's `sides.rs` and `noise.rs` have the same sums.

import { profile } from "page/profile.js";

/**
 * One weight on each side of a diff, and the variance of their difference.
 * @typedef {{before: number, after: number, variance: number}} Weight
 */

/** A change is real beyond this many standard deviations: of the whole, or of one of many parts. */
const SURE = 3;
const VERY_SURE = 4;

export class Whole {
  /**
   * @param {string} unit
   * @param {Weight} weight
   * @param {number} varianceBefore That side's part of the weight's variance.
   */
  constructor(unit, weight, varianceBefore) {
    this.unit = unit;
    this.weight = weight;
    this.isEmpty = weight.before + weight.after === 0;
    // In an absolute diff both sides are shares of one whole, so that a change in size shows.
    const larger = Math.max(weight.before, weight.after);
    this.hundredPercent = profile.isAbsolute ? { before: larger, after: larger } : weight;
    this.relativeVariance =
      varianceBefore / Math.max(1, weight.before) ** 2 +
      (weight.variance - varianceBefore) / Math.max(1, weight.after) ** 2;
  }

  /**
   * In percent, as all shares are.
   * @param {number} weight
   */
  shareBefore(weight) {
    return weight === 0 ? 0 : (100 * weight) / this.hundredPercent.before;
  }

  /** @param {number} weight */
  shareAfter(weight) {
    return weight === 0 ? 0 : (100 * weight) / this.hundredPercent.after;
  }

  /**
   * In percentage points.
   * @param {Weight} weight
   */
  changeOf({ before, after }) {
    return this.shareAfter(after) - this.shareBefore(before);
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

  /**
   * Whether a part's change is beyond sampling noise.
   * @param {Weight} weight
   */
  isReal(weight) {
    const { before, after, variance } = weight;
    if (profile.isAbsolute) return Math.abs(after - before) > VERY_SURE * Math.sqrt(variance);
    // If nothing has changed, the best guess at the share is the same for both sides.
    const share = this.breadth(before, after) / 200;
    const deviation = Math.sqrt(share * (1 - share) * this.relativeVariance);
    return Math.abs(this.changeOf(weight) / 100) > VERY_SURE * deviation;
  }

  hasChanged() {
    const { before, after, variance } = this.weight;
    return Math.abs(after - before) > SURE * Math.sqrt(variance);
  }
}
