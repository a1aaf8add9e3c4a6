// The timeline, on which the user chooses a time range.

import { focusView } from "page/actions.js";
import { byId, setText } from "page/dom.js";
import { timelineCanvas } from "page/elements.js";
import { formatCount, formatMoment } from "page/format.js";
import { wholePeriods } from "page/periods.js";
import { profile } from "page/profile.js";
import { RangeInput } from "page/range-input.js";
import { state, update } from "page/state.js";
import { TIERS, timelineData } from "page/timeline-data.js";
import { STRIPS, TimelinePainter } from "page/timeline-paint.js";

/** @import { BucketRange } from "page/selection.js" */

export const timelineInput = new RangeInput({
  element: timelineCanvas,
  sliceCount: () => profile.buckets,
  range: () => state.range,
  choose: (range) => update({ range }),
  render: renderTimeline,
  widen: wholePeriods,
});

/** @param {BucketRange | null} range */
function describeRange(range) {
  if (!range) {
    const lanes = profile.isDiff ? "Before above, after below. " : "";
    return `${lanes}Drag to select a time range.`;
  }
  const timeOf = (/** @type {number} */ bucket) =>
    formatMoment(profile.startMs + (bucket * profile.durationMs) / profile.buckets);
  return `${timeOf(range.first)} – ${timeOf(range.last + 1)}`;
}

/**
 * The strips in words.
 * @param {BucketRange} range
 */
function describeStrips({ first, last }) {
  /** @param {ArrayLike<number>} values */
  const sumOf = (values) =>
    Array.from(values)
      .slice(first, last + 1)
      .reduce((sum, value) => sum + value, 0);
  const { byTier, compiled, pausedMs } = timelineData();
  const parts = [];
  const weights = byTier?.map(sumOf) ?? [];
  const java = weights.reduce((sum, weight) => sum + weight, 0);
  for (const [tier, weight] of weights.entries()) {
    if (weight > 0)
      parts.push(`${profile.kinds[TIERS[tier]].label} ${((100 * weight) / java).toFixed(1)}%`);
  }
  if (compiled) parts.push(formatCount(sumOf(compiled), "compilation"));
  if (pausedMs) parts.push(`GC pauses ${sumOf(pausedMs).toFixed(1)} ms`);
  return parts.join(" · ");
}

export function renderTimeline() {
  byId("timeline-panel").hidden = profile.buckets === 0;
  if (profile.buckets === 0) return;
  const data = timelineData();
  // The labels give the canvas its height.
  for (const strip of STRIPS) byId(`${strip}-label`).hidden = data[strip] === null;
  const range = timelineInput.shownRange();
  new TimelinePainter(data, range).paint();
  setText("range", describeRange(range));
  setText("strips", describeStrips(range ?? { first: 0, last: profile.buckets - 1 }));
  byId("clear-range").hidden = !state.range;
}

export function connectTimeline() {
  timelineInput.connect();
  byId("clear-range").addEventListener("click", () => {
    update({ range: null });
    focusView();
  });
}
