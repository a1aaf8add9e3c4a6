// Draws the weight over time.

import { themeColors } from "page/colors.js";
import { prepareCanvas, snapToPixel } from "page/dom.js";
import { timelineCanvas } from "page/elements.js";
import { formatTime } from "page/format.js";
import { indexOfLargest, rememberLast } from "page/helpers.js";
import { profile, sampledStacks } from "page/profile.js";
import { isInRange, newSideWeights } from "page/selection.js";
import { state } from "page/state.js";

/** @import { Search } from "page/search.js" */
/** @import { BucketRange, SideWeights } from "page/selection.js" */

/**
 * A strip of the plot that shows one side of the profile.
 * @typedef {{bottom: number, pixelsPerWeight: number}} Lane
 */

const AXIS_HEIGHT = 16;
const TICK_HEIGHT = 5;
const LEAST_TICK_SPACING = 90;
const TICK_LABEL_PADDING = 4;
/** The space above the tallest bar of a lane. */
const LANE_HEADROOM = 2;
const OPACITY_OUTSIDE_RANGE = 0.4;

/**
 * The weight in each bucket: all of it, and the part that the search matches.
 * @param {Set<number> | null} threads
 * @param {Search | null} search
 */
function sumBuckets(threads, search) {
  const { thread, bucket, weight, isAfter } = profile.samples;
  const all = newSideWeights(profile.buckets);
  const matched = newSideWeights(profile.buckets);
  for (let sample = 0; sample < thread.length; sample++) {
    if (threads && !threads.has(thread[sample])) continue;
    const side = isAfter[sample] ? "after" : "before";
    all[side][bucket[sample]] += weight[sample];
    if (search?.matchesStack(sampledStacks.ofSample[sample])) {
      matched[side][bucket[sample]] += weight[sample];
    }
  }
  return { all, matched };
}

const bucketWeights = rememberLast(sumBuckets);

/**
 * The smallest number that is at least `least`, and is 1, 2 or 5 times a power of ten.
 * @param {number} least
 */
function roundStep(least) {
  const magnitude = 10 ** Math.floor(Math.log10(least));
  const factor = [1, 2, 5].find((candidate) => candidate * magnitude >= least) ?? 10;
  return magnitude * factor;
}

/** A painter clears the canvas when it is made, and serves for one picture. */
export class TimelinePainter {
  /** @param {BucketRange | null} range The range to highlight. */
  constructor(range) {
    const { clientWidth, clientHeight } = timelineCanvas;
    this.range = range;
    this.width = clientWidth;
    this.plotHeight = clientHeight - AXIS_HEIGHT;
    this.context = prepareCanvas(timelineCanvas, clientWidth, clientHeight);
    this.theme = themeColors();
  }

  paint() {
    if (this.range) this.paintRangeBackground(this.range);
    this.paintLanes();
    if (this.range) this.paintRangeEdges(this.range);
    this.paintAxis();
  }

  /** @param {number} bucket */
  leftOf(bucket) {
    return snapToPixel((bucket / profile.buckets) * this.width);
  }

  /** @param {number} bucket */
  rightOf(bucket) {
    return this.leftOf(bucket + 1);
  }

  /** @param {BucketRange} range */
  paintRangeBackground({ first, last }) {
    const x = this.leftOf(first);
    this.context.fillStyle = this.theme.accentWash;
    this.context.fillRect(x, 0, this.rightOf(last) - x, this.plotHeight);
  }

  /** @param {BucketRange} range */
  paintRangeEdges({ first, last }) {
    this.context.fillStyle = this.theme.accent;
    this.context.fillRect(this.leftOf(first), 0, 1, this.plotHeight);
    this.context.fillRect(this.rightOf(last) - 1, 0, 1, this.plotHeight);
  }

  paintLanes() {
    const { all, matched } = bucketWeights(state.threads, state.search);
    /** @type {(keyof SideWeights)[]} */
    const sides = profile.isDiff ? ["before", "after"] : ["after"];
    const laneHeight = this.plotHeight / sides.length;
    for (const [index, side] of sides.entries()) {
      const largest = all[side][indexOfLargest(all[side])];
      const lane = {
        bottom: (index + 1) * laneHeight,
        pixelsPerWeight: (laneHeight - LANE_HEADROOM) / (largest || 1),
      };
      this.paintBars(lane, all[side], this.theme.bar);
      this.paintBars(lane, matched[side], this.theme.match);
    }
  }

  /**
   * @param {Lane} lane
   * @param {Float64Array} weights
   * @param {string} color
   */
  paintBars(lane, weights, color) {
    const { context, range } = this;
    context.fillStyle = color;
    for (const [bucket, weight] of weights.entries()) {
      if (weight === 0) continue;
      const x = this.leftOf(bucket);
      const width = Math.max(1, this.rightOf(bucket) - x);
      const height = Math.max(1, weight * lane.pixelsPerWeight);
      context.globalAlpha = range && !isInRange(range, bucket) ? OPACITY_OUTSIDE_RANGE : 1;
      context.fillRect(x, lane.bottom - height, width, height);
    }
    context.globalAlpha = 1;
  }

  paintAxis() {
    const { context, width, plotHeight } = this;
    if (profile.durationMs <= 0 || width === 0) return;
    context.fillStyle = this.theme.muted;
    const step = roundStep((profile.durationMs * LEAST_TICK_SPACING) / width);
    const labelY = plotHeight + AXIS_HEIGHT / 2 + 1;
    for (let time = 0; time < profile.durationMs; time += step) {
      const x = snapToPixel((time / profile.durationMs) * width);
      context.fillRect(x, plotHeight, 1, TICK_HEIGHT);
      const label = formatTime(time);
      const labelX = x + TICK_LABEL_PADDING;
      if (labelX + context.measureText(label).width <= width)
        context.fillText(label, labelX, labelY);
    }
  }
}
