// Spans and their latencies as text.

import { formatCount } from "page/format.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @import { SpanName } from "page/spans.js" */

/** Each is a thousand times the one before. */
const UNITS = ["ns", "µs", "ms", "s"];

/**
 * Three digits spell every edge of a bar exactly.
 * @param {number} nanoseconds
 */
export function formatLatency(nanoseconds) {
  const rounded = Number(nanoseconds.toPrecision(3));
  const unit = UNITS.findLastIndex((_, power) => power === 0 || rounded >= 1000 ** power);
  return `${rounded / 1000 ** unit} ${UNITS[unit]}`;
}

/**
 * Such as `12 spans slower than 10 ms, up to 25 ms`.
 * @param {SpanName} name
 * @param {BucketRange | null} bars Null stands for all.
 */
export function describeBars({ counts, edges }, bars) {
  const { first, last } = bars ?? { first: 0, last: counts.length - 1 };
  const count = counts.slice(first, last + 1).reduce((sum, each) => sum + each, 0);
  const bounds = [];
  if (first > 0) bounds.push(` slower than ${formatLatency(edges[first])}`);
  if (last + 1 < counts.length) bounds.push(` up to ${formatLatency(edges[last + 1])}`);
  return formatCount(count, "span") + bounds.join(",");
}

/** @param {SpanName} name */
export function describeLatencies(name) {
  return [
    describeBars(name, null),
    `median ${formatLatency(name.median)}`,
    `p99 ${formatLatency(name.p99)}`,
    `longest ${formatLatency(name.longest)}`,
  ].join(" · ");
}
