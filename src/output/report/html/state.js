// What the user has chosen, and what follows from that. The views only read it, and actions.js has
// the ways to change it.

import { CallTree, ROOT_BOX } from "page/call-tree.js";
import { NONE, rememberLast } from "page/helpers.js";
import { matcherFor } from "page/pattern.js";
import { Search } from "page/search.js";
import { SampleSelection } from "page/selection.js";
import { stacksFor } from "page/shapes.js";
import { markSpanSets } from "page/spans.js";

/** @import { BucketRange } from "page/selection.js" */
/** @import { StackTree } from "page/stack-tree.js" */

/** @typedef {"flame" | "methods" | "jit" | "code"} Tab */

/**
 * The choices that the URL holds. A "path" is the methods from the graph's root to a box.
 * @typedef {object} SharedChoices
 * @property {Tab} tab
 * @property {number} event
 * @property {Set<number>} hiddenThreads
 * @property {BucketRange | null} range Null lets every time pass.
 * @property {number} spanName NONE lets every sample pass.
 * @property {BucketRange | null} latencyBars The chosen bars of that name's histogram.
 * @property {number} span The listed span that is shown alone, or NONE.
 * @property {boolean} javaOnly
 * @property {boolean} showsStartUp
 * @property {boolean} reversed
 * @property {boolean} flipped Whether the root is at the bottom.
 * @property {boolean} detailsBesideFlame
 * @property {number[]} zoomPath It stays while a filter hides its end.
 * @property {number} selectedMethod
 * @property {string} searchText
 */

/**
 * @typedef {object} PassingChoices
 * @property {boolean | null} dark Null follows the system.
 * @property {number[] | null} selectedPath
 * @property {number} matchIndex Which match the user has stepped to.
 * @property {{column: number, descending: boolean} | null} sort The table's, if not the usual.
 */

/** @typedef {SharedChoices & PassingChoices} Choices */

/** @type {SharedChoices} */
export const USUAL_CHOICES = {
  tab: "flame",
  event: 0,
  hiddenThreads: new Set(),
  range: null,
  spanName: NONE,
  latencyBars: null,
  span: NONE,
  javaOnly: false,
  showsStartUp: false,
  reversed: false,
  flipped: false,
  detailsBesideFlame: false,
  zoomPath: [],
  selectedMethod: NONE,
  searchText: "",
};

/**
 * @param {number} event
 * @param {StackTree} stacks
 * @param {Set<number>} hiddenThreads
 * @param {BucketRange | null} range
 * @param {Uint8Array | null} spanSets
 */
function select(event, stacks, hiddenThreads, range, spanSets) {
  return new SampleSelection({ event, stacks, hiddenThreads, range, spanSets });
}

const selectionOf = rememberLast(select);
const spanSetsOf = rememberLast(markSpanSets);

/** @type {(selection: SampleSelection, reversed: boolean) => CallTree} */
const treeOf = rememberLast((selection, reversed) => new CallTree(selection, { reversed }));

/**
 * @param {string} text
 * @param {StackTree} stacks
 */
function makeSearch(text, stacks) {
  try {
    return { search: text === "" ? null : new Search(matcherFor(text), stacks), searchError: "" };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    // Browsers repeat the pattern before the reason.
    return { search: null, searchError: `Invalid regex: ${error.message.split(": ").at(-1)}` };
  }
}

const searchOf = rememberLast(makeSearch);

/** @param {Choices} choices */
function consequencesOf(choices) {
  const { event, hiddenThreads, range, selectedPath } = choices;
  const stacks = stacksFor(choices);
  const spanSets = spanSetsOf(choices.spanName, choices.latencyBars, choices.span);
  const tree = treeOf(selectionOf(event, stacks, hiddenThreads, range, spanSets), choices.reversed);
  const nearest = tree.follow(selectedPath ?? []);
  return {
    spanSets,
    tree,
    zoomBox: tree.follow(choices.zoomPath),
    selectedBox: tree.boxes.row[nearest] === selectedPath?.length ? nearest : NONE,
    ...searchOf(choices.searchText, stacks),
  };
}

/** @type {Choices & ReturnType<typeof consequencesOf>} */
export const state = {
  ...USUAL_CHOICES,
  dark: null,
  selectedPath: null,
  matchIndex: NONE,
  sort: null,
  spanSets: null,
  tree: treeOf(
    selectionOf(0, stacksFor(USUAL_CHOICES), USUAL_CHOICES.hiddenThreads, null, null),
    false,
  ),
  zoomBox: ROOT_BOX,
  selectedBox: NONE,
  search: null,
  searchError: "",
};

/** @type {(() => void)[]} */
const listeners = [];

/** @param {() => void} listener It is called after each update. */
export function onUpdate(listener) {
  listeners.push(listener);
}

/** @param {Partial<Choices>} changes */
export function update(changes) {
  const { tree, search } = state;
  Object.assign(state, changes);
  Object.assign(state, consequencesOf(state));
  if (state.tree !== tree || state.search !== search) state.matchIndex = NONE;
  for (const listener of listeners) listener();
}

/** @type {(search: Search, tree: CallTree) => import("page/search.js").Match[]} */
export const matchesOf = rememberLast((search, tree) => search.listMatches(tree));

export const systemDarkTheme = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return state.dark ?? systemDarkTheme.matches;
}
