// The entries of the thread list. A "pool" is the threads whose names differ only in their numbers.

import { formatCount } from "page/format.js";
import { profile } from "page/profile.js";

/** @typedef {{name: string, threads: Set<number>, samples: number}} ThreadGroup */

/** @returns {ThreadGroup[]} A group for each thread that has samples. */
function singleThreads() {
  const { thread, count } = profile.samples;
  const samplesOf = new Float64Array(profile.threads.length);
  for (let sample = 0; sample < thread.length; sample++) samplesOf[thread[sample]] += count[sample];
  return profile.threads
    .map((name, index) => ({ name, threads: new Set([index]), samples: samplesOf[index] }))
    .filter((single) => single.samples > 0);
}

/** @param {ThreadGroup[]} singles */
function poolsOf(singles) {
  /** @type {Map<string, ThreadGroup>} */
  const pools = new Map();
  for (const single of singles) {
    const name = single.name.replace(/\d+/g, "*");
    const pool = pools.get(name) ?? { name, threads: new Set(), samples: 0 };
    for (const thread of single.threads) pool.threads.add(thread);
    pool.samples += single.samples;
    pools.set(name, pool);
  }
  return [...pools.values()].filter((pool) => pool.threads.size > 1);
}

/** @param {ThreadGroup} group */
function choiceOf({ name, threads, samples }) {
  const poolSize = threads.size > 1 ? `${threads.size} threads, ` : "";
  return { label: `${name} (${poolSize}${formatCount(samples, "sample")})`, threads };
}

/** @param {ThreadGroup[]} groups */
function busiestFirst(groups) {
  return [...groups].sort((a, b) => b.samples - a.samples);
}

/** @returns {{label: string, threads: Set<number> | null}[]} */
export function listThreadChoices() {
  const singles = singleThreads();
  return [
    { label: "All threads", threads: null },
    ...busiestFirst(poolsOf(singles)).map(choiceOf),
    ...busiestFirst(singles).map(choiceOf),
  ];
}
