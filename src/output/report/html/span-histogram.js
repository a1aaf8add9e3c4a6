// Draws the latencies of one span name.

import { byId, element } from "page/dom.js";
import { rememberLast } from "page/helpers.js";
import { isInRange } from "page/sample-times.js";
import { describeBars, formatLatency } from "page/span-format.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @import { SpanName } from "page/spans.js" */

/** Which edges have a label, by their digits: the first choice that gives few enough. */
const LABELLED_EDGES = [/^/, /^[125]0*$/, /^10*$/, /^1(000)*$/];
const MOST_LABELS = 9;

export const histogram = byId("latencies");

/** @param {SpanName} name */
function drawBars(name) {
  const lowerEdges = name.edges.slice(0, -1).map(String);
  const labelled = LABELLED_EDGES.find(
    (digits) => lowerEdges.filter((edge) => digits.test(edge)).length <= MOST_LABELS,
  );
  const highest = Math.max(...name.counts);
  const bars = name.counts.map((count, position) => {
    const bar = element("div", count > 0 ? "filled" : "");
    // The slow spans are few, and on a linear scale their bars would vanish.
    bar.style.setProperty("--height", String(Math.sqrt(count / highest)));
    bar.title = describeBars(name, { first: position, last: position });
    if (labelled?.test(lowerEdges[position]))
      bar.append(element("span", "", formatLatency(name.edges[position])));
    return bar;
  });
  histogram.replaceChildren(...bars);
  return bars;
}

const barsOf = rememberLast(drawBars);

/**
 * @param {SpanName} name
 * @param {BucketRange | null} range
 */
export function renderHistogram(name, range) {
  for (const [position, bar] of barsOf(name).entries())
    bar.classList.toggle("chosen", range !== null && isInRange(range, position));
}
