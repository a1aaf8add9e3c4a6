// What the user has chosen. The views only read it, and actions.js has the ways to change it.

import { CallTree, ROOT_BOX } from "page/call-tree.js";
import { NONE } from "page/helpers.js";
import { SampleSelection } from "page/selection.js";

/** @import { Match, Search } from "page/search.js" */
/** @import { BucketRange } from "page/selection.js" */

/**
 * @typedef {object} State
 * @property {"flame" | "methods"} view
 * @property {boolean | null} dark Null follows the system.
 * @property {boolean} flipped Whether the root is at the bottom.
 * @property {boolean} linesBesideFlame
 * @property {Set<number> | null} threads Null lets every thread pass.
 * @property {BucketRange | null} range Null lets every time pass.
 * @property {CallTree} tree The samples that pass those two filters.
 * @property {number} zoomBox
 * @property {number[]} zoomPath The zoom as it was last chosen. It comes back when a filter that
 *   hid it is lifted.
 * @property {number} selectedBox
 * @property {number} selectedMethod
 * @property {Search | null} search
 * @property {string} searchError
 * @property {Match[] | null} matches They are listed on the first step to a match.
 * @property {number} matchIndex
 */

/** @type {State} */
export const state = {
  view: "flame",
  dark: null,
  flipped: false,
  linesBesideFlame: false,
  threads: null,
  range: null,
  tree: new CallTree(new SampleSelection(null, null), { reversed: false }),
  zoomBox: ROOT_BOX,
  zoomPath: [],
  selectedBox: NONE,
  selectedMethod: NONE,
  search: null,
  searchError: "",
  matches: null,
  matchIndex: NONE,
};

/** @type {(() => void)[]} */
const listeners = [];

/** @param {() => void} listener It is called after each update. */
export function onUpdate(listener) {
  listeners.push(listener);
}

/** @param {Partial<State>} changes */
export function update(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener();
}

export const systemDarkTheme = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return state.dark ?? systemDarkTheme.matches;
}
