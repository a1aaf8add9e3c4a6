// The timeline, on which the user chooses a time range.

import { focusView } from "page/actions.js";
import { byId, element, setText } from "page/dom.js";
import { timelineCanvas } from "page/elements.js";
import {
  formatCount,
  formatInteger,
  formatMoment,
  formatTime,
  formatWeight,
  formatWeightWithUnit,
} from "page/format.js";
import { sumOf } from "page/helpers.js";
import { wholePeriods } from "page/periods.js";
import { profile } from "page/profile.js";
import { RangeInput } from "page/range-input.js";
import { nanosecondsAt } from "page/sample-times.js";
import { state, update } from "page/state.js";
import { TIERS, timelineData } from "page/timeline-data.js";
import { STRIPS, TimelinePainter } from "page/timeline-paint.js";
import { hideTooltip, showTooltip } from "page/tooltip.js";

/** @import { BucketRange } from "page/sample-times.js" */

export const timelineInput = new RangeInput({
  element: timelineCanvas,
  sliceCount: () => profile.buckets,
  range: () => state.range,
  choose: (range, gesture) => update({ range }, gesture),
  render: renderTimeline,
  widen: wholePeriods,
});

const WEIGHT_HEADINGS = new Map([
  ["microseconds", "Time"],
  ["bytes", "Bytes"],
]);

/** @param {BucketRange} range */
function describeRange({ first, last }) {
  return [first, last + 1].map((bucket) => formatMoment(nanosecondsAt(bucket) / 1e6)).join(" – ");
}

/**
 * The flags with which the command has exactly this range. The times on the page are rounded.
 * @param {BucketRange | null} range
 */
function flagsOf(range) {
  if (!range || profile.clock) return "";
  const [from, to] = [range.first, range.last + 1].map((bucket) => nanosecondsAt(bucket) / 1e9);
  return `--from ${from.toFixed(9)}s --to ${to.toFixed(9)}s`;
}

/** @param {number} milliseconds */
function formatPause(milliseconds) {
  return `${milliseconds.toFixed(milliseconds < 1 && milliseconds > 0 ? 2 : 1)} ms`;
}

/**
 * The strips in words.
 * @param {BucketRange} range
 */
function describeStrips({ first, last }) {
  /** @param {ArrayLike<number>} values */
  const inRange = (values) => Array.from(values).slice(first, last + 1);
  /** @param {ArrayLike<number>} values */
  const totalOf = (values) => inRange(values).reduce((sum, value) => sum + value, 0);
  const { byTier, compiled, pauses } = timelineData();
  const parts = [];
  const weights = byTier?.map(totalOf) ?? [];
  const java = weights.reduce((sum, weight) => sum + weight, 0);
  for (const [tier, weight] of weights.entries()) {
    if (weight > 0)
      parts.push(`${profile.kinds[TIERS[tier]].label} ${((100 * weight) / java).toFixed(1)}%`);
  }
  if (compiled) parts.push(formatCount(totalOf(compiled), "compilation"));
  if (!pauses) return parts;
  const longest = Math.max(...inRange(pauses.longestMs));
  const paused = `GC pauses ${formatPause(totalOf(pauses.endedMs))}`;
  return [...parts, longest > 0 ? `${paused}, longest ${formatPause(longest)}` : paused];
}

/** @param {PointerEvent} event */
function showBucketTooltip(event) {
  const bucket = timelineInput.sliceUnderPointer(event);
  const range = wholePeriods({ first: bucket, last: bucket });
  const weight = sumOf(timelineData().all.after, range.first, range.last + 1);
  const lines = [formatWeightWithUnit(weight, state.tree.selection.unit), ...describeStrips(range)];
  const title = element("b", "", describeRange(range));
  showTooltip(element("div", "", title, ...lines.map((line) => element("p", "", line))), event);
}

/**
 * Says what the tallest bar of each lane stands for.
 * @param {ReturnType<typeof timelineData>} data
 */
function renderScales({ all, compiled, pauses }) {
  const { unit } = state.tree.selection;
  setText("weight-heading", WEIGHT_HEADINGS.get(unit) ?? "Samples");
  setText("weight-scale", formatWeight(Math.max(...all.after), unit));
  if (compiled) setText("compiled-scale", formatInteger(Math.max(...compiled)));
  if (pauses) setText("pauses-scale", formatPause(Math.max(...pauses.stoppedMs)));
}

export function renderTimeline() {
  byId("timeline-panel").hidden = profile.buckets === 0;
  if (profile.buckets === 0) return;
  const data = timelineData();
  // The labels give the canvas its height.
  for (const strip of STRIPS) byId(`${strip}-label`).hidden = data[strip] === null;
  renderScales(data);
  const range = timelineInput.shownRange();
  new TimelinePainter(data, range).paint();
  setText("range", range ? describeRange(range) : "Drag to select a time range.");
  byId("range").title = flagsOf(range);
  setText("strips", describeStrips(range ?? { first: 0, last: profile.buckets - 1 }).join(" · "));
  byId("clear-range").hidden = !state.range;
}

export function connectTimeline() {
  timelineInput.connect();
  timelineCanvas.addEventListener("pointermove", showBucketTooltip);
  timelineCanvas.addEventListener("pointerleave", hideTooltip);
  const bar = formatTime(profile.durationMs / profile.buckets);
  byId("timeline-labels").title = `Each figure is of its lane's tallest bar. A bar is ${bar} wide.`;
  byId("clear-range").addEventListener("click", () => {
    update({ range: null });
    focusView();
  });
}
