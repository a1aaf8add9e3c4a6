// What the user can do, whether by key, by button or by pointer.

import { CallTree, ROOT_BOX } from "page/call-tree.js";
import { setText } from "page/dom.js";
import { flameScroller, methodTable, searchInput } from "page/elements.js";
import { scrollToRow } from "page/flame.js";
import { NONE } from "page/helpers.js";
import { profile } from "page/profile.js";
import { exactPattern, Search } from "page/search.js";
import { SampleSelection } from "page/selection.js";
import { state, update } from "page/state.js";

/** @import { State } from "page/state.js" */

/** @typedef {Record<string, () => void>} KeyActions What each key does, by `KeyboardEvent.key`. */

/** The list of matches holds for one search in one tree, so a change of either drops it. */
const NO_MATCHES_LISTED = { matches: null, matchIndex: NONE };

/** @param {Partial<Pick<State, "threads" | "range">>} filters Any that is left out stays. */
export function setFilters(filters) {
  const { threads, range } = { ...state, ...filters };
  const selection = new SampleSelection(threads, range);
  const tree = new CallTree(selection, { reversed: state.tree.reversed });

  const selectedPath = state.tree.pathTo(state.selectedBox);
  const nearest = tree.follow(selectedPath);
  const isStillThere = nearest !== ROOT_BOX && tree.boxes.row[nearest] === selectedPath.length;
  const selectedBox = isStillThere ? nearest : NONE;
  const zoomBox = tree.follow(state.zoomPath);
  update({ threads, range, tree, zoomBox, selectedBox, ...NO_MATCHES_LISTED });
}

/** Undoes one way in which the page is narrowed down. */
export function clearOneFilter() {
  // With nothing to show, only the range or the thread can be to blame.
  const hasSamples = !state.tree.selection.isEmpty;
  const isSearching = state.search !== null || state.searchError !== "";
  const isZoomed = state.view === "flame" && state.zoomPath.length > 0;
  if (hasSamples && isSearching) {
    setSearch("");
  } else if (hasSamples && isZoomed) {
    zoomTo(ROOT_BOX);
  } else if (state.range) {
    setFilters({ range: null });
  } else if (state.threads) {
    setFilters({ threads: null });
  }
}

export function toggleReversed() {
  update({
    view: "flame",
    tree: new CallTree(state.tree.selection, { reversed: !state.tree.reversed }),
    zoomBox: ROOT_BOX,
    zoomPath: [],
    selectedBox: NONE,
    ...NO_MATCHES_LISTED,
  });
  scrollToRow(0);
}

export function toggleFlipped() {
  update({ flipped: !state.flipped });
  scrollToRow(state.tree.boxes.row[state.zoomBox]);
}

/** @param {number} box */
export function selectBox(box) {
  update({ selectedBox: box, selectedMethod: state.tree.boxes.method[box] });
  scrollToRow(state.tree.boxes.row[box]);
}

/** @param {number} method */
export function selectMethod(method) {
  update({ selectedMethod: method, selectedBox: NONE });
}

/**
 * @param {number} box
 * @param {number} boxToSelect
 */
export function zoomTo(box, boxToSelect = box) {
  state.zoomBox = box;
  state.zoomPath = state.tree.pathTo(box);
  selectBox(boxToSelect);
}

/** @param {string} text */
export function setSearch(text) {
  let search = null;
  let searchError = "";
  try {
    if (text !== "") search = new Search(text);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    // Browsers repeat the pattern before the reason.
    const reason = error.message.split(": ").at(-1);
    searchError = `Invalid regex: ${reason}`;
  }
  if (searchInput.value !== text) searchInput.value = text;
  update({ search, searchError, ...NO_MATCHES_LISTED });
}

/** @param {1 | -1} step */
export function stepToMatch(step) {
  if (!state.search) return;
  state.matches ??= state.search.listMatches(state.tree);
  const count = state.matches.length;
  if (count === 0) return;

  if (state.matchIndex === NONE) {
    state.matchIndex = step > 0 ? 0 : count - 1;
  } else {
    state.matchIndex = (state.matchIndex + step + count) % count;
  }
  state.view = "flame";
  const { stack, row } = state.matches[state.matchIndex];
  zoomTo(state.tree.boxOf(stack, row));
}

/** @param {number} method */
export function findInFlame(method) {
  setSearch(exactPattern(profile.functions.name[method]));
  stepToMatch(1);
  focusView();
}

export function focusView() {
  const view = state.view === "flame" ? flameScroller : methodTable;
  view.focus();
}

export function focusSearch() {
  searchInput.focus();
  searchInput.select();
}

export async function copySelectedName() {
  if (state.selectedMethod === NONE) return;
  const name = profile.functions.name[state.selectedMethod];
  try {
    await navigator.clipboard.writeText(name);
    setText("selected", `Copied ${name}`);
  } catch {
    // The clipboard is missing on plain HTTP, and a browser may refuse it anywhere.
    setText("selected", "The browser did not allow copying.");
  }
}
