// What the user can do, whether by key, by button or by pointer.

import { ROOT_BOX } from "page/call-tree.js";
import { byId, setText } from "page/dom.js";
import { searchInput } from "page/elements.js";
import { centreRow, scrollToRow } from "page/flame.js";
import { NONE } from "page/helpers.js";
import { profile } from "page/profile.js";
import { Search } from "page/search.js";
import { matchesOf, state, update, USUAL_CHOICES } from "page/state.js";

/** @import { Match } from "page/search.js" */
/** @import { Choices, Tab } from "page/state.js" */

/** @typedef {Record<string, () => void>} KeyActions What each key does, by `KeyboardEvent.key`. */

/** Undoes one way in which the page is narrowed down. */
export function clearOneFilter() {
  // With nothing to show, neither the search nor the zoom can be to blame.
  const hasSamples = !state.tree.selection.isEmpty;
  if (hasSamples && state.searchText !== "") {
    update({ searchText: "" });
  } else if (hasSamples && state.tab === "flame" && state.zoomPath.length > 0) {
    zoomTo(ROOT_BOX);
  } else if (state.range) {
    update({ range: null });
  } else if (state.hiddenThreads.size > 0) {
    update({ hiddenThreads: USUAL_CHOICES.hiddenThreads });
  } else if (state.span !== NONE) {
    update({ span: NONE });
  } else if (state.spanName !== NONE) {
    chooseSpans(state.latencyBars ? state.spanName : NONE);
  } else if (!hasSamples && state.javaOnly) {
    reshape({ javaOnly: false });
  }
}

/**
 * @param {number} spanName
 * @param {Choices["latencyBars"]} latencyBars
 */
export function chooseSpans(spanName, latencyBars = null) {
  update({ spanName, latencyBars, span: NONE });
}

/** @param {Tab} tab */
export function showTab(tab) {
  if (profile.jit || tab === "flame" || tab === "methods") update({ tab });
}

export function showNextEvent() {
  update({ event: (state.event + 1) % profile.events.length });
}

/**
 * For the changes after which a path through the graph no longer means the same.
 * @param {Partial<Choices>} changes
 */
export function reshape(changes) {
  update({ ...changes, zoomPath: [], selectedPath: null });
  scrollToRow(0);
}

export function toggleFlipped() {
  update({ flipped: !state.flipped });
  scrollToRow(state.tree.boxes.row[state.zoomBox]);
}

/** @param {number} box */
function selecting(box) {
  return { selectedPath: state.tree.pathTo(box), selectedMethod: state.tree.boxes.method[box] };
}

/** @param {number} box */
export function selectBox(box) {
  update(selecting(box));
  scrollToRow(state.tree.boxes.row[box]);
}

/** @param {number} method */
export function selectMethod(method) {
  update({ selectedMethod: method, selectedPath: null });
}

/**
 * @param {number} box
 * @param {number} boxToSelect
 */
export function zoomTo(box, boxToSelect = box) {
  update({ zoomPath: state.tree.pathTo(box), ...selecting(boxToSelect) });
  scrollToRow(state.tree.boxes.row[boxToSelect]);
}

/**
 * @param {Match} match
 * @param {number} matchIndex
 */
function goToMatch({ stack, row }, matchIndex) {
  const box = state.tree.boxOf(stack, row);
  update({ tab: "flame", matchIndex, zoomPath: state.tree.pathTo(box), ...selecting(box) });
  centreRow(row);
}

/** @param {1 | -1} step */
export function stepToMatch(step) {
  const matches = state.search ? matchesOf(state.search, state.tree) : [];
  if (matches.length === 0) return;
  const first = step > 0 ? 0 : matches.length - 1;
  const index =
    state.matchIndex === NONE ? first : (state.matchIndex + step + matches.length) % matches.length;
  goToMatch(matches[index], index);
}

/**
 * Zooms to a method's widest box. The user's search stays as it is.
 * @param {number} wanted
 */
export function findInFlame(wanted) {
  const search = new Search((_, method) => method === wanted, state.tree.selection.stacks);
  const [widest] = search.listMatches(state.tree);
  if (widest) goToMatch(widest, NONE);
  focusView();
}

/** Each tab's view is the element that has its name as its id. */
export function focusView() {
  byId(state.tab).focus();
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
