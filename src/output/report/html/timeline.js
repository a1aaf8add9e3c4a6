// The timeline, on which the user chooses a time range.

import { focusView } from "page/actions.js";
import { byId, setText } from "page/dom.js";
import { timelineCanvas } from "page/elements.js";
import { formatCount, formatMoment } from "page/format.js";
import { clamp } from "page/helpers.js";
import { wholePeriods } from "page/periods.js";
import { profile } from "page/profile.js";
import { state, update } from "page/state.js";
import { TIERS, timelineData } from "page/timeline-data.js";
import { STRIPS, TimelinePainter } from "page/timeline-paint.js";

/** @import { KeyActions } from "page/actions.js" */
/** @import { BucketRange } from "page/selection.js" */

/** Page Up and Page Down cross the timeline in this many steps. */
const PAGES = 10;
const MAIN_BUTTON = 0;
/** A pointer that has moved fewer pixels has only clicked. */
const SHORTEST_DRAG = 4;
const lastBucket = profile.buckets - 1;

/**
 * The range that is being dragged out from the bucket `anchor`. There is none until the pointer has
 * moved, and the filter follows on release.
 * @type {{anchor: number, startX: number, range: BucketRange | null} | null}
 */
let drag = null;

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
  const range = drag?.range ?? state.range;
  new TimelinePainter(data, range).paint();
  setText("range", describeRange(range));
  setText("strips", describeStrips(range ?? { first: 0, last: lastBucket }));
  byId("clear-range").hidden = !state.range;
}

/**
 * Without a range, this makes one that starts at the first bucket.
 * @param {number} distance In buckets.
 */
function moveRangeEnd(distance) {
  const { first, last } = state.range ?? { first: 0, last: -1 };
  update({ range: { first, last: clamp(last + distance, first, lastBucket) } });
}

/** @param {number} distance In buckets. */
function moveRange(distance) {
  if (!state.range) {
    moveRangeEnd(distance);
    return;
  }
  const { first, last } = state.range;
  const shift = clamp(distance, -first, lastBucket - last);
  update({ range: { first: first + shift, last: last + shift } });
}

/**
 * @param {boolean} resize Whether to move the range's end alone.
 * @returns {KeyActions}
 */
export function timelineKeys(resize) {
  const moveBy = resize ? moveRangeEnd : moveRange;
  const page = Math.ceil(profile.buckets / PAGES);
  return {
    ArrowLeft: () => moveBy(-1),
    ArrowRight: () => moveBy(1),
    PageUp: () => moveBy(-page),
    PageDown: () => moveBy(page),
    Home: () => moveBy(-profile.buckets),
    End: () => moveBy(profile.buckets),
    Enter: focusView,
    Escape() {
      if (state.range) {
        update({ range: null });
      } else {
        focusView();
      }
    },
  };
}

/** @param {PointerEvent} event */
function bucketUnderPointer(event) {
  const { left, width } = timelineCanvas.getBoundingClientRect();
  const fraction = (event.clientX - left) / width;
  return clamp(Math.floor(fraction * profile.buckets), 0, lastBucket);
}

/** @param {PointerEvent} event */
function startDrag(event) {
  if (event.button !== MAIN_BUTTON) return;
  drag = { anchor: bucketUnderPointer(event), startX: event.clientX, range: null };
  timelineCanvas.setPointerCapture(event.pointerId);
}

/** @param {PointerEvent} event */
function continueDrag(event) {
  if (!drag || (!drag.range && Math.abs(event.clientX - drag.startX) < SHORTEST_DRAG)) return;
  const bucket = bucketUnderPointer(event);
  drag.range = wholePeriods({
    first: Math.min(drag.anchor, bucket),
    last: Math.max(drag.anchor, bucket),
  });
  renderTimeline();
}

/** A mere click leaves no range. */
function finishDrag() {
  if (!drag) return;
  const { range } = drag;
  drag = null;
  update({ range });
}

function cancelDrag() {
  drag = null;
  renderTimeline();
}

export function connectTimeline() {
  timelineCanvas.addEventListener("pointerdown", startDrag);
  timelineCanvas.addEventListener("pointermove", continueDrag);
  timelineCanvas.addEventListener("pointerup", finishDrag);
  timelineCanvas.addEventListener("pointercancel", cancelDrag);
  byId("clear-range").addEventListener("click", () => {
    update({ range: null });
    focusView();
  });
}
