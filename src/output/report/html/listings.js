// The machine code on the page. It would be most of a page's bytes, so it is compressed, and is
// read only when the Code tab is first opened.

import { byId } from "page/dom.js";
import { lazy } from "page/helpers.js";
import { bytesOf } from "page/packed.js";

/** @import { Compilation } from "page/jit-data.js" */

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

/**
 * The part of a listing that is one method's, as `annotate` shows it.
 * @typedef {object} Excerpt
 * @property {number} index The listing's place among all.
 * @property {Listing} listing
 * @property {boolean} isInlined
 * @property {(row: Row) => boolean} has
 * @property {number} samples
 * @property {Row | undefined} hottest
 */

/**
 * Those with the most samples, in that order.
 * @type {Listing[] | null}
 */
let listings = null;

export const loadListings = lazy(async () => {
  const bytes = bytesOf(byId("listing-data").textContent ?? "");
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  listings = await new Response(json).json();
});

/** Null until loadListings() has finished. */
export function loadedListings() {
  return listings;
}

/**
 * @param {Listing} listing
 * @param {number} index
 * @param {string} name
 * @returns {Excerpt}
 */
function excerptOf(listing, index, name) {
  const isInlined = listing.method !== name;
  const isOwnScope = listing.scopes.map(
    (scope) => !isInlined || scope.some((position) => listing.positions[position][0] === name),
  );
  /** @param {Row} row */
  const has = ([, scope]) => isOwnScope[scope];
  let samples = 0;
  let hottest;
  for (const row of listing.rows.filter(has)) {
    samples += row[2];
    if (row[2] > (hottest?.[2] ?? 0)) hottest = row;
  }
  return { index, listing, isInlined, has, samples, hottest };
}

/**
 * The listings of a method, and those that have samples where it is inlined, hottest first.
 * @param {Listing[]} all
 * @param {string | null} name Null stands for each listing's own method.
 */
export function excerptsOf(all, name) {
  return all
    .map((listing, index) => excerptOf(listing, index, name ?? listing.method))
    .filter(({ isInlined, samples }) => !isInlined || samples > 0)
    .sort((a, b) => b.samples - a.samples);
}
