// What the user can do, whether by key, by button or by pointer.

import { ROOT_BOX } from "page/call-tree.js";
import { byId, setText } from "page/dom.js";
import { searchInput } from "page/elements.js";
import { centreRow, scrollToRow } from "page/flame.js";
import { NONE } from "page/helpers.js";
import { eventHasLabels } from "page/labels.js";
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
  } else if (hasSamples && state.tab === "flame" && state.zoomBox !== ROOT_BOX) {
    zoomTo(ROOT_BOX);
  } else if (state.range) {
    update({ range: null });
  } else if (state.hiddenThreads.size > 0) {
    update({ hiddenThreads: USUAL_CHOICES.hiddenThreads });
  } else if (state.leftOut.length > 0) {
    update({ leftOut: state.leftOut.slice(0, -1) });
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
 * @param {string} [gesture]
 */
export function chooseSpans(spanName, latencyBars = null, gesture) {
  update({ spanName, latencyBars, span: NONE }, gesture);
}

/** @param {Tab} tab */
export function showTab(tab) {
  if (profile.jit || tab === "flame" || tab === "methods") update({ tab });
}

/** @param {boolean} listsLabels */
export function showTable(listsLabels) {
  if (!listsLabels || eventHasLabels(state.event)) update({ tab: "methods", listsLabels });
}

/**
 * The zoom stays if the event has that box. Otherwise the whole graph is shown.
 * @param {number} event
 */
export function showEvent(event) {
  update({ event, listsLabels: state.listsLabels && eventHasLabels(event) });
  if (state.tab === "flame") scrollToRow(state.tree.boxes.row[state.zoomBox]);
}

export function toggleDetails() {
  update({ detailsBesideFlame: !state.detailsBesideFlame });
  // In a narrow window, the panel takes the lower rows of the graph.
  if (state.selectedBox !== NONE) scrollToRow(state.tree.boxes.row[state.selectedBox]);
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

/**
 * @param {number} box
 * @param {string} [gesture]
 */
export function selectBox(box, gesture) {
  update(selecting(box), gesture);
  scrollToRow(state.tree.boxes.row[box]);
}

/**
 * @param {number} method
 * @param {string} [gesture]
 */
export function selectMethod(method, gesture) {
  update({ selectedMethod: method, selectedPath: null }, gesture);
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
 * Shows the start-up frames if matches are folded away among them.
 * @param {Search} counted
 * @param {Search} drawn The same search, in the stacks that the graph draws.
 * @returns {string} The gesture with which the next update is the same step.
 */
function unfoldMatches(counted, drawn) {
  const isFolded = state.tree.stacks.some(
    (stack) => counted.matchesStack(stack) && !drawn.matchesStack(stack),
  );
  if (!isFolded) return "";
  update({ showsStartUp: true, zoomPath: [], selectedPath: null }, "unfolding");
  return "unfolding";
}

/**
 * @param {Match} match
 * @param {number} matchIndex
 * @param {string} gesture
 */
function goToMatch({ stack, row }, matchIndex, gesture) {
  const box = state.tree.boxOf(stack, row);
  update(
    { tab: "flame", matchIndex, zoomPath: state.tree.pathTo(box), ...selecting(box) },
    gesture,
  );
  centreRow(row);
}

/** @param {1 | -1} step */
export function stepToMatch(step) {
  if (!state.search || !state.drawnSearch) return;
  const gesture = unfoldMatches(state.search, state.drawnSearch);
  const matches = matchesOf(state.drawnSearch, state.tree);
  if (matches.length === 0) return;
  const first = step > 0 ? 0 : matches.length - 1;
  const index =
    state.matchIndex === NONE ? first : (state.matchIndex + step + matches.length) % matches.length;
  goToMatch(matches[index], index, gesture);
}

/**
 * Zooms to a method's widest box. The user's search stays as it is.
 * @param {number} wanted
 */
export function findInFlame(wanted) {
  const methods = new Uint8Array(profile.functions.name.length);
  methods[wanted] = 1;
  const inGraph = () => new Search(methods, state.tree.shape);
  const gesture = unfoldMatches(new Search(methods, state.tree.selection.stacks), inGraph());
  const [widest] = inGraph().listMatches(state.tree);
  if (widest) goToMatch(widest, NONE, gesture);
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
