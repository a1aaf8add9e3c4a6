// Draws the weight over time, and below it what the JVM did.

import { themeColors } from "page/colors.js";
import { prepareCanvas, snapToPixel } from "page/dom.js";
import { timelineCanvas } from "page/elements.js";
import { formatMoment } from "page/format.js";
import { profile } from "page/profile.js";
import { isInRange } from "page/sample-times.js";
import { TIERS } from "page/timeline-data.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @typedef {ReturnType<typeof import("page/timeline-data.js").timelineData>} TimelineData */

/**
 * A band of the plot, in which bars rise from a common bottom.
 * @typedef {{bottom: number, pixelsPerWeight: number}} Lane
 */

/** From top to bottom. page.css gives their labels, and the plot above them, the same heights. */
export const STRIPS = /** @type {const} */ (["byTier", "compiled", "pauses"]);
const STRIP_HEIGHT = 20;
const WEIGHT_HEIGHT = 40;
const AXIS_HEIGHT = 16;
const TICK_HEIGHT = 5;
const LEAST_TICK_SPACING = 90;
const TICK_LABEL_PADDING = 4;
/** The space above the tallest bar of a lane. */
const LANE_HEADROOM = 2;
const OPACITY_OUTSIDE_RANGE = 0.4;

/**
 * A step that a clock reads as round. Its labels are longer than those in seconds.
 * @param {number} least In milliseconds.
 */
function clockStep(least) {
  const [minute, hour, day] = [60, 3600, 86_400];
  const steps = [
    1,
    5,
    10,
    30,
    minute,
    5 * minute,
    10 * minute,
    30 * minute,
    hour,
    3 * hour,
    6 * hour,
  ];
  const seconds = (1.5 * least) / 1000;
  return 1000 * (steps.find((step) => step >= seconds) ?? day * Math.ceil(seconds / day));
}

/**
 * The smallest number that is at least `least`, and is 1, 2 or 5 times a power of ten.
 * @param {number} least
 */
function roundStep(least) {
  const magnitude = 10 ** Math.floor(Math.log10(least));
  const factor = [1, 2, 5].find((candidate) => candidate * magnitude >= least) ?? 10;
  return magnitude * factor;
}

/**
 * @param {number} bottom
 * @param {number} height
 * @param {number} largest The weight that is to fill it.
 * @returns {Lane}
 */
function laneFor(bottom, height, largest) {
  return { bottom, pixelsPerWeight: (height - LANE_HEADROOM) / (largest || 1) };
}

/** A painter clears the canvas when it is made, and serves for one picture. */
export class TimelinePainter {
  /**
   * @param {TimelineData} data
   * @param {BucketRange | null} range The range to highlight.
   */
  constructor(data, range) {
    const { clientWidth, clientHeight } = timelineCanvas;
    this.data = data;
    this.range = range;
    this.width = clientWidth;
    this.plotHeight = clientHeight - AXIS_HEIGHT;
    this.context = prepareCanvas(timelineCanvas, clientWidth, clientHeight);
    this.theme = themeColors();
  }

  paint() {
    if (this.range) this.paintRangeBackground(this.range);
    this.paintWeights();
    this.paintStrips();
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

  paintWeights() {
    const { all, matched } = this.data;
    /** @type {("before" | "after")[]} */
    const sides = profile.isDiff ? ["before", "after"] : ["after"];
    const height = WEIGHT_HEIGHT / sides.length;
    for (const [index, side] of sides.entries()) {
      const lane = laneFor((index + 1) * height, height, Math.max(...all[side]));
      this.paintBars(lane, all[side], this.theme.bar);
      this.paintBars(lane, matched[side], this.theme.match);
    }
  }

  paintStrips() {
    const { byTier, compiled, pauses } = this.data;
    let bottom = WEIGHT_HEIGHT;
    /** @param {number} largest */
    const nextLane = (largest) => {
      bottom += STRIP_HEIGHT;
      this.context.fillStyle = this.theme.border;
      this.context.fillRect(0, bottom - 1, this.width, 1);
      return laneFor(bottom, STRIP_HEIGHT, largest);
    };
    if (byTier) this.paintTiers(nextLane(1), byTier);
    if (compiled) this.paintBars(nextLane(Math.max(...compiled)), compiled, this.theme.accent);
    if (!pauses) return;
    const { stoppedMs } = pauses;
    this.paintBars(nextLane(Math.max(...stoppedMs)), stoppedMs, this.theme.warning);
  }

  /**
   * Each tier is painted with all faster ones, which then cover its lower part.
   * @param {Lane} lane
   * @param {Float64Array[]} byTier
   */
  paintTiers(lane, byTier) {
    /** @type {(tier: number, bucket: number) => number} */
    const weightFrom = (tier, bucket) =>
      byTier.slice(tier).reduce((sum, weights) => sum + weights[bucket], 0);
    for (const [tier, weights] of byTier.entries()) {
      const shares = weights.map((weight, bucket) =>
        weight === 0 ? 0 : weightFrom(tier, bucket) / weightFrom(0, bucket),
      );
      this.paintBars(lane, shares, profile.kinds[TIERS[tier]].color);
    }
  }

  /**
   * @param {Lane} lane
   * @param {Float64Array | number[]} weights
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
    const least = (profile.durationMs * LEAST_TICK_SPACING) / width;
    const step = profile.clock ? clockStep(least) : roundStep(least);
    const labelY = plotHeight + AXIS_HEIGHT / 2 + 1;
    const { startMs, durationMs } = profile;
    const zero = profile.clock?.zeroMs ?? 0;
    const firstTick = Math.ceil((zero + startMs) / step) * step - zero;
    for (let time = firstTick; time < startMs + durationMs; time += step) {
      const x = snapToPixel(((time - startMs) / durationMs) * width);
      context.fillRect(x, plotHeight, 1, TICK_HEIGHT);
      const label = formatMoment(time);
      const labelX = x + TICK_LABEL_PADDING;
      if (labelX + context.measureText(label).width <= width)
        context.fillText(label, labelX, labelY);
    }
  }
}
