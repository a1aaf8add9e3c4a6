// What the profile holds of the JVM's compilers and collector. Its samples are those of the first
// event, and no filter of the page applies to them.

import { formatTime } from "page/format.js";
import { profile } from "page/profile.js";

/**
 * @typedef {object} JitData
 * @property {{method: string | null, text: string}[]} findings
 * @property {MethodHistory[]} methods Those with the most samples.
 * @property {number} methodCount With those that the page lacks.
 * @property {Listing[]} listings Those with the most samples, in that order.
 * @property {string} caveats How a listing may differ from what ran.
 * @property {number[]} compiled How many compilations each bucket has.
 * @property {number[] | null} pausedMs How long the collector has stopped the application in each.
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

/**
 * @typedef {object} Listing
 * @property {string} method
 * @property {Compilation} compilation
 * @property {[method: string, file: string, line: number][]} positions
 * @property {number[][]} scopes Each is positions, from the compiled method inwards.
 * @property {Row[]} rows
 */

/**
 * @typedef {[offset: number, scope: number, samples: number, callSamples: number, text: string,
 *   note: string, target: number | null, mayBePatched: number]} Row
 */

/** @param {Compilation} compilation */
export function describeFate({ fate, endMs }) {
  return endMs === null ? fate : `${fate} at ${formatTime(endMs)}`;
}

export function describeScope() {
  const event = profile.events[0].name;
  return `The samples are those of ${event}, in all threads and over the whole time.`;
}

/**
 * The listings of a method, and those that have samples where it is inlined.
 * @param {string} name
 */
export function listingsOf(name) {
  return (profile.jit?.listings ?? []).filter((listing) => {
    if (listing.method === name) return true;
    const hasMethod = listing.scopes.map((scope) =>
      scope.some((position) => listing.positions[position][0] === name),
    );
    return listing.rows.some(([, scope, samples]) => samples > 0 && hasMethod[scope]);
  });
}
