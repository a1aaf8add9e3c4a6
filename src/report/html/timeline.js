// Weight over time, and the choice of a time range.

const timelineCanvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
const TIMELINE_AXIS_HEIGHT = 16;
const TIMELINE_TICK_SPACING = 90;
/** Page Up and Page Down cross the timeline in this many steps. */
const TIMELINE_PAGES = 10;

/** The range being dragged out; the filter follows on release. */
let timelineDrag = /** @type {{anchor: number, range: BucketRange, moved: boolean} | null} */ (null);

const timelineSeries = rememberLast((/** @type {Set<number> | null} */ threads, /** @type {Search | null} */ search) => {
  const { thread, bucket, weight, isAfter } = profile.samples;
  const all = newSideWeights(profile.buckets);
  const matched = newSideWeights(profile.buckets);
  for (let sample = 0; sample < thread.length; sample++) {
    if (threads && !threads.has(thread[sample])) continue;
    const side = isAfter[sample] ? "after" : "before";
    all[side][bucket[sample]] += weight[sample];
    if (search?.matchesStack(sampledStacks.ofSample[sample])) matched[side][bucket[sample]] += weight[sample];
  }
  return { all, matched };
});

/**
 * @param {CanvasRenderingContext2D} context
 * @param {number} width
 * @param {number} top
 */
function paintTimeAxis(context, width, top) {
  if (profile.durationMs <= 0 || width === 0) return;
  const least = (profile.durationMs * TIMELINE_TICK_SPACING) / width;
  const magnitude = 10 ** Math.floor(Math.log10(least));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= least) ?? 10);
  for (let time = 0; time < profile.durationMs; time += step) {
    const x = snapToPixel((time / profile.durationMs) * width);
    const label = formatTime(time);
    context.fillRect(x, top, 1, 5);
    if (x + 4 + context.measureText(label).width <= width) context.fillText(label, x + 4, top + TIMELINE_AXIS_HEIGHT / 2 + 1);
  }
}

/** @param {BucketRange | null} range */
function describeRange(range) {
  const hint = `${profile.isDiff ? "Before above, after below. " : ""}Drag to select a time range.`;
  if (!range) return hint;
  const bucketMs = profile.durationMs / profile.buckets;
  return `${formatTime(range.first * bucketMs)} – ${formatTime((range.last + 1) * bucketMs)}`;
}

function renderTimeline() {
  byId("timeline-panel").hidden = profile.buckets === 0;
  if (profile.buckets === 0) return;
  const { clientWidth: width, clientHeight: height } = timelineCanvas;
  const context = prepareCanvas(timelineCanvas, width, height);
  const theme = themeColors();
  const range = timelineDrag?.range ?? state.range;
  const { all, matched } = timelineSeries(state.threads, state.search);
  const plotHeight = height - TIMELINE_AXIS_HEIGHT;
  /** @param {number} bucket */
  const xOf = (bucket) => snapToPixel((bucket / profile.buckets) * width);

  if (range) {
    context.fillStyle = theme.accentWash;
    context.fillRect(xOf(range.first), 0, xOf(range.last + 1) - xOf(range.first), plotHeight);
  }
  /** @type {(keyof SideWeights)[]} */
  const sides = profile.isDiff ? ["before", "after"] : ["after"];
  const laneHeight = plotHeight / sides.length;
  sides.forEach((side, lane) => {
    const scale = (laneHeight - 2) / (all[side][indexOfLargest(all[side])] || 1);
    for (const { weights, color } of [{ weights: all[side], color: theme.bar }, { weights: matched[side], color: theme.match }]) {
      context.fillStyle = color;
      weights.forEach((weight, bucket) => {
        if (weight === 0) return;
        const barHeight = Math.max(1, weight * scale);
        context.globalAlpha = range && (bucket < range.first || bucket > range.last) ? 0.4 : 1;
        context.fillRect(xOf(bucket), (lane + 1) * laneHeight - barHeight, Math.max(1, xOf(bucket + 1) - xOf(bucket)), barHeight);
      });
    }
  });
  context.globalAlpha = 1;
  if (range) {
    context.fillStyle = theme.accent;
    for (const x of [xOf(range.first), xOf(range.last + 1) - 1]) context.fillRect(x, 0, 1, plotHeight);
  }
  context.fillStyle = theme.muted;
  paintTimeAxis(context, width, plotHeight);
  setText("range", describeRange(range));
  byId("clear-range").hidden = !state.range;
}

/** @param {PointerEvent} event */
function bucketUnderPointer(event) {
  const { left, width } = timelineCanvas.getBoundingClientRect();
  return clamp(Math.floor(((event.clientX - left) / width) * profile.buckets), 0, profile.buckets - 1);
}

/**
 * @param {boolean} resize Whether to move the range's end alone.
 * @returns {Record<string, () => void>}
 */
function timelineKeys(resize) {
  const lastBucket = profile.buckets - 1;
  const page = Math.ceil(profile.buckets / TIMELINE_PAGES);
  /** @param {number} distance */
  const moveBy = (distance) => () => {
    const { first, last } = state.range ?? { first: 0, last: -1 };
    if (resize || !state.range) {
      setFilters({ range: { first, last: clamp(last + distance, first, lastBucket) } });
      return;
    }
    const shift = clamp(distance, -first, lastBucket - last);
    setFilters({ range: { first: first + shift, last: last + shift } });
  };
  return {
    ArrowLeft: moveBy(-1),
    ArrowRight: moveBy(1),
    PageUp: moveBy(-page),
    PageDown: moveBy(page),
    Home: moveBy(-profile.buckets),
    End: moveBy(profile.buckets),
    Enter: focusView,
    Escape: () => (state.range ? setFilters({ range: null }) : focusView()),
  };
}

function connectTimeline() {
  timelineCanvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const anchor = bucketUnderPointer(event);
    timelineDrag = { anchor, range: { first: anchor, last: anchor }, moved: false };
    timelineCanvas.setPointerCapture(event.pointerId);
    renderTimeline();
  });
  timelineCanvas.addEventListener("pointermove", (event) => {
    if (!timelineDrag) return;
    const { anchor } = timelineDrag;
    const bucket = bucketUnderPointer(event);
    timelineDrag.moved ||= bucket !== anchor;
    timelineDrag.range = { first: Math.min(anchor, bucket), last: Math.max(anchor, bucket) };
    renderTimeline();
  });
  timelineCanvas.addEventListener("pointerup", () => {
    if (!timelineDrag) return;
    const { range, moved } = timelineDrag;
    timelineDrag = null;
    setFilters({ range: state.range && !moved ? null : range });
  });
  timelineCanvas.addEventListener("pointercancel", () => {
    timelineDrag = null;
    renderTimeline();
  });
  byId("clear-range").addEventListener("click", () => {
    setFilters({ range: null });
    focusView();
  });
}
