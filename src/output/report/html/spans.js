// The spans that `span_data.rs` writes, and which samples a choice of them lets pass.
//
// A "group" is one listed span, or all the other spans of one bar of a histogram. Each sample
// refers to the set of groups that it is in.

import { NONE } from "page/helpers.js";
import { NO_ROWS, unpackIndices } from "page/packed.js";
import { profile } from "page/profile.js";
import { isInRange } from "page/sample-times.js";

/** @import { Packed } from "page/packed.js" */
/** @import { BucketRange } from "page/sample-times.js" */

/**
 * Latencies are in nanoseconds.
 * @typedef {object} SpanName
 * @property {string} name
 * @property {number} median
 * @property {number} p99
 * @property {number} longest
 * @property {number[]} edges Bar i has the latencies above edge i, up to edge i + 1.
 * @property {number[]} counts
 */

/**
 * @typedef {object} SpanData
 * @property {SpanName[]} names
 * @property {number} omittedNames
 * @property {{latency: number, startMs: number, trace: string}[]} listed Slowest first. These are
 *   the first groups.
 * @property {Record<"name" | "bar", Packed>} groups
 * @property {Record<"set" | "group", Packed>} members In the order of the sets.
 */

export const spans = {
  names: profile.spans?.names ?? [],
  listed: profile.spans?.listed ?? [],
  groups: {
    name: unpackIndices(profile.spans?.groups.name ?? NO_ROWS),
    bar: unpackIndices(profile.spans?.groups.bar ?? NO_ROWS),
  },
  members: {
    set: unpackIndices(profile.spans?.members.set ?? NO_ROWS),
    group: unpackIndices(profile.spans?.members.group ?? NO_ROWS),
  },
};

/** A set after these has no groups. */
export const setCount = (spans.members.set.at(-1) ?? NONE) + 1;

/**
 * @param {number} group
 * @param {number} name
 * @param {BucketRange | null} bars Null stands for all.
 */
export function isInBars(group, name, bars) {
  return spans.groups.name[group] === name && (!bars || isInRange(bars, spans.groups.bar[group]));
}

/**
 * A 1 for each set that has a chosen span. Null if no name is chosen.
 * @param {number} name
 * @param {BucketRange | null} bars
 * @param {number} span One listed span, or NONE.
 */
export function markSpanSets(name, bars, span) {
  if (name === NONE) return null;
  const isMarked = new Uint8Array(setCount);
  for (const [row, group] of spans.members.group.entries()) {
    if (span === NONE ? isInBars(group, name, bars) : group === span)
      isMarked[spans.members.set[row]] = 1;
  }
  return isMarked;
}
