// The list of the chosen spans, in which the user picks one.

import { byId } from "page/dom.js";
import { formatMoment, formatWeightWithUnit } from "page/format.js";
import { NONE, rememberLast } from "page/helpers.js";
import { profile } from "page/profile.js";
import { weightIn } from "page/sample-times.js";
import { passingSamples } from "page/selection.js";
import { formatLatency } from "page/span-format.js";
import { isInBars, setCount, spans } from "page/spans.js";
import { state, update } from "page/state.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @import { StackTree } from "page/stack-tree.js" */

const MOST_ROWS = 100;
/** An option has no cells, and collapses ordinary spaces. */
const PADDING = "\u00a0";

export const spanList = /** @type {HTMLSelectElement} */ (byId("span-list"));

/**
 * The weight of each group's samples that pass the other filters.
 * @param {number} event
 * @param {StackTree} stacks
 * @param {Set<number>} hiddenThreads
 * @param {BucketRange | null} range
 */
function weighGroups(event, stacks, hiddenThreads, range) {
  const { spanSet } = profile.samples;
  const setWeights = new Float64Array(setCount);
  for (const sample of passingSamples({ event, stacks, hiddenThreads, range, spanSets: null })) {
    if (spanSet[sample] < setCount) setWeights[spanSet[sample]] += weightIn(sample, range);
  }
  const weights = new Float64Array(spans.groups.name.length);
  for (const [row, group] of spans.members.group.entries())
    weights[group] += setWeights[spans.members.set[row]];
  return weights;
}

/**
 * @param {Float64Array} weights
 * @param {string} unit
 * @param {number} name
 * @param {BucketRange | null} bars
 */
function fillList(weights, unit, name, bars) {
  const sampled = [...weights.keys()].filter(
    (group) => weights[group] > 0 && isInBars(group, name, bars),
  );
  const shown = sampled.filter((group) => group < spans.listed.length).slice(0, MOST_ROWS);
  // A bare time would read as a second latency.
  const suffix = unit === "microseconds" ? " sampled" : "";
  const options = shown.map((span) => {
    const { latency, startMs, trace } = spans.listed[span];
    const cells = [
      formatLatency(latency).padStart(7, PADDING),
      `at ${formatMoment(startMs)}`.padEnd(11, PADDING),
      formatWeightWithUnit(weights[span], unit).padStart(11, PADDING) + suffix,
      trace,
    ];
    return new Option(cells.join(PADDING.repeat(2)), String(span));
  });
  let heading = "All together, or one that has samples:";
  if (shown.length < sampled.length) heading = `All together, or one of ${shown.length} listed:`;
  if (sampled.length === 0) heading = "None has samples in this selection.";
  spanList.replaceChildren(new Option(heading, String(NONE)), ...options);
}

const groupWeightsOf = rememberLast(weighGroups);
const fillListOnChange = rememberLast(fillList);

export function renderSpanList() {
  const { stacks, unit } = state.tree.selection;
  const weights = groupWeightsOf(state.event, stacks, state.hiddenThreads, state.range);
  fillListOnChange(weights, unit, state.spanName, state.latencyBars);
  spanList.value = String(state.span);
}

export function connectSpanList() {
  spanList.addEventListener("change", () => update({ span: Number(spanList.value) }, "span"));
}
