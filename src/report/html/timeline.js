// The timeline, on which the user chooses a time range.

import { focusView, setFilters } from "page/actions.js";
import { byId, setText } from "page/dom.js";
import { timelineCanvas } from "page/elements.js";
import { formatTime } from "page/format.js";
import { clamp } from "page/helpers.js";
import { profile } from "page/profile.js";
import { state } from "page/state.js";
import { TimelinePainter } from "page/timeline-paint.js";

/** @import { KeyActions } from "page/actions.js" */
/** @import { BucketRange } from "page/selection.js" */

/** Page Up and Page Down cross the timeline in this many steps. */
const PAGES = 10;
const MAIN_BUTTON = 0;
const lastBucket = profile.buckets - 1;

/**
 * The range that is being dragged out from the bucket `anchor`. The filter follows on release.
 * @type {{anchor: number, range: BucketRange, moved: boolean} | null}
 */
let drag = null;

/** @param {BucketRange | null} range */
function describeRange(range) {
  if (!range) {
    const lanes = profile.isDiff ? "Before above, after below. " : "";
    return `${lanes}Drag to select a time range.`;
  }
  const bucketMs = profile.durationMs / profile.buckets;
  return `${formatTime(range.first * bucketMs)} – ${formatTime((range.last + 1) * bucketMs)}`;
}

export function renderTimeline() {
  byId("timeline-panel").hidden = profile.buckets === 0;
  if (profile.buckets === 0) return;
  const range = drag?.range ?? state.range;
  new TimelinePainter(range).paint();
  setText("range", describeRange(range));
  byId("clear-range").hidden = !state.range;
}

/**
 * Without a range, this makes one that starts at the first bucket.
 * @param {number} distance In buckets.
 */
function moveRangeEnd(distance) {
  const { first, last } = state.range ?? { first: 0, last: -1 };
  setFilters({ range: { first, last: clamp(last + distance, first, lastBucket) } });
}

/** @param {number} distance In buckets. */
function moveRange(distance) {
  if (!state.range) {
    moveRangeEnd(distance);
    return;
  }
  const { first, last } = state.range;
  const shift = clamp(distance, -first, lastBucket - last);
  setFilters({ range: { first: first + shift, last: last + shift } });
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
        setFilters({ range: null });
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
  const anchor = bucketUnderPointer(event);
  drag = { anchor, range: { first: anchor, last: anchor }, moved: false };
  timelineCanvas.setPointerCapture(event.pointerId);
  renderTimeline();
}

/** @param {PointerEvent} event */
function continueDrag(event) {
  if (!drag) return;
  const bucket = bucketUnderPointer(event);
  if (bucket !== drag.anchor) drag.moved = true;
  drag.range = { first: Math.min(drag.anchor, bucket), last: Math.max(drag.anchor, bucket) };
  renderTimeline();
}

function finishDrag() {
  if (!drag) return;
  const { range, moved } = drag;
  drag = null;
  // A mere click clears the range if there is one, and otherwise selects its bucket.
  setFilters({ range: state.range && !moved ? null : range });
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
    setFilters({ range: null });
    focusView();
  });
}
