// What the profile holds of the JVM's compilers and collector. Its samples are those of the first
// event, and no filter of the page applies to them.

import { formatTime } from "page/format.js";
import { NONE } from "page/helpers.js";
import { profile, symbolOf } from "page/profile.js";

/**
 * @typedef {object} JitData
 * @property {{method: string | null, text: string}[]} findings
 * @property {MethodHistory[]} methods Those with the most samples.
 * @property {number} methodCount With those that the page lacks.
 * @property {string[]} methodsWithCode Those that have a listing, or samples inlined in one.
 * @property {string} caveats How a listing may differ from what ran.
 * @property {number[]} compiled How many compilations each bucket has.
 * @property {Record<"stoppedMs" | "endedMs" | "longestMs", number[]> | null} pauses For each
 *   bucket: how long the collector has stopped the application in it, and the sum and the longest
 *   of the pauses that end in it.
 */

/** @typedef {{name: string, interpreted: number, compilations: Compilation[]}} MethodHistory */

/**
 * @typedef {object} Compilation
 * @property {string} label
 * @property {number} kind
 * @property {number} tier
 * @property {number} size
 * @property {number} startMs
 * @property {number | null} endMs When it was unloaded.
 * @property {string} fate
 * @property {number} samples
 */

/** The headings of the JIT tab's table. */
export const JIT_COLUMNS = ["Samples", "Interpreted", "Compiled", "In time", "Method"];

/** @param {Compilation} compilation */
export function describeFate({ fate, endMs }) {
  return endMs === null ? fate : `${fate} at ${formatTime(endMs)}`;
}

export function describeScope() {
  const event = profile.events[0].name;
  return `The samples are those of ${event}, in all threads and over the whole time.`;
}

const methodsWithCode = new Set(profile.jit?.methodsWithCode);

/** @param {number} method */
export function hasCode(method) {
  return method !== NONE && methodsWithCode.has(symbolOf(method));
}
