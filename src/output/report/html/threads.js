// The entries of the thread list. A "pool" is the threads whose names differ only in their numbers.

import { profile } from "page/profile.js";

/**
 * @typedef {object} ThreadGroup
 * @property {string} name
 * @property {number[]} threads
 * @property {number} weight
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
    const sum = merged.get(name) ?? { name, threads: [], weight: 0, members: [] };
    for (const thread of group.threads) sum.threads.push(thread);
    sum.weight += group.weight;
    sum.members.push(group);
    merged.set(name, sum);
  }
  return [...merged.values()].sort((a, b) => b.weight - a.weight);
}

/**
 * The threads that have samples of an event. Those of one name are one entry, and so are the two
 * sides of a diff.
 * @param {number} event
 */
export function listThreads(event) {
  const { samples } = profile;
  const weights = new Float64Array(profile.threads.length);
  for (let sample = 0; sample < samples.event.length; sample++) {
    if (samples.event[sample] === event) weights[samples.thread[sample]] += samples.weight[sample];
  }
  const singles = profile.threads.map((name, thread) => ({
    name,
    threads: [thread],
    weight: weights[thread],
    members: [],
  }));
  const named = mergeBy(singles, ({ name }) => name)
    .filter(({ weight }) => weight > 0)
    .map((group) => ({ ...group, members: [] }));
  const pools = mergeBy(named, ({ name }) => name.replace(/\d+/g, "*"));
  return pools.map((pool) => (pool.members.length > 1 ? pool : pool.members[0]));
}
