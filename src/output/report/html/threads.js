// The entries of the thread list. A "pool" is the threads whose names differ only in their numbers.

import { profile } from "page/profile.js";
import { weightIn } from "page/sample-times.js";
import { passingSamples } from "page/selection.js";

/** @import { Filters } from "page/selection.js" */

/**
 * @typedef {object} ThreadGroup
 * @property {string} name
 * @property {number[]} threads
 * @property {number} before
 * @property {number} after
 * @property {ThreadGroup[]} members Only a pool has any.
 */

/**
 * @param {ThreadGroup[]} groups
 * @param {(group: ThreadGroup) => string} nameOf
 * @returns {ThreadGroup[]} With the heaviest first.
 */
function mergeBy(groups, nameOf) {
  /** @type {Map<string, ThreadGroup>} */
  const merged = new Map();
  for (const group of groups) {
    const name = nameOf(group);
    const sum = merged.get(name) ?? { name, threads: [], before: 0, after: 0, members: [] };
    for (const thread of group.threads) sum.threads.push(thread);
    sum.before += group.before;
    sum.after += group.after;
    sum.members.push(group);
    merged.set(name, sum);
  }
  return [...merged.values()].sort((a, b) => b.before + b.after - a.before - a.after);
}

/**
 * The threads that have samples of an event. Those of one name are one entry, and so are the two
 * sides of a diff. Their weights are of the samples that pass the other filters.
 * @param {Omit<Filters, "hiddenThreads">} filters
 */
export function listThreads(filters) {
  const { event, thread, isAfter } = profile.samples;
  const hasSamples = new Uint8Array(profile.threads.length);
  for (let sample = 0; sample < event.length; sample++) {
    if (event[sample] === filters.event) hasSamples[thread[sample]] = 1;
  }
  /** @type {ThreadGroup[]} */
  const singles = profile.threads.map((name, thread) => ({
    name,
    threads: [thread],
    before: 0,
    after: 0,
    members: [],
  }));
  for (const sample of passingSamples({ ...filters, hiddenThreads: new Set() })) {
    singles[thread[sample]][isAfter[sample] ? "after" : "before"] += weightIn(
      sample,
      filters.range,
    );
  }
  const named = mergeBy(singles, ({ name }) => name)
    .filter(({ threads }) => threads.some((thread) => hasSamples[thread]))
    .map((group) => ({ ...group, members: [] }));
  const pools = mergeBy(named, ({ name }) => name.replace(/\d+/g, "*"));
  return pools.map((pool) => (pool.members.length > 1 ? pool : pool.members[0]));
}
