// What the user has chosen, and what follows from that. The views only read it, and actions.js has
// the ways to change it.

import { CallTree, ROOT_BOX } from "page/call-tree.js";
import { NONE, rememberLast } from "page/helpers.js";
import { profile } from "page/profile.js";
import { interpretSearch, methodsMatching, Search } from "page/search.js";
import { SampleSelection } from "page/selection.js";
import { countedStacks, drawnStacks } from "page/shapes.js";
import { markSpanSets } from "page/spans.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @import { StackTree } from "page/stack-tree.js" */

/** @typedef {"flame" | "methods" | "jit" | "code"} Tab */
/** @typedef {{column: number, order: "descending" | "ascending"}} Sort */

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
 * @property {string[]} leftOut Patterns, each like one `-X` of the command.
 * @property {boolean} javaOnly
 * @property {boolean} showsStartUp
 * @property {boolean} reversed
 * @property {boolean} flipped Whether the root is at the bottom.
 * @property {boolean} detailsBesideFlame
 * @property {number[]} zoomPath It stays while a filter hides its end.
 * @property {number} selectedMethod
 * @property {number[] | null} selectedPath
 * @property {string} searchText
 * @property {boolean} listsLabels Whether the table has classes, locks or states, and no methods.
 * @property {Sort | null} sort The table's, if not the usual.
 * @property {Sort | null} jitSort The same for the JIT tab.
 * @property {number | null} listing The one that is open, or NONE. Null opens the first.
 * @property {number} instruction The offset that is marked in it, or NONE.
 * @property {boolean} showsHostCode Whether the code around an inlined method is shown.
 */

/**
 * @typedef {object} PassingChoices
 * @property {boolean | null} dark Null follows the system.
 * @property {number} matchIndex Which match the user has stepped to.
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
  leftOut: [],
  javaOnly: false,
  showsStartUp: false,
  reversed: false,
  flipped: false,
  detailsBesideFlame: false,
  zoomPath: [],
  selectedMethod: NONE,
  selectedPath: null,
  searchText: "",
  listsLabels: false,
  sort: null,
  jitSort: null,
  listing: null,
  instruction: NONE,
  showsHostCode: false,
};

/** The gesture of a change that is no step for Back, such as moving the selection by a key. */
export const NO_STEP = "no step";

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

/** @type {(selection: SampleSelection, shape: StackTree, reversed: boolean) => CallTree} */
const treeOf = rememberLast(
  (selection, shape, reversed) => new CallTree(selection, { shape, reversed }),
);

/**
 * As with `-X`, a frame leaves its stack out even if the page does not show that frame.
 * @param {StackTree} stacks
 * @param {string[]} patterns
 */
function leaveOut(stacks, patterns) {
  return patterns.reduce(
    (rest, pattern) =>
      rest.leavingOut(new Search(methodsMatching(pattern), profile.stacks).outermost),
    stacks,
  );
}

const stacksWithout = rememberLast(leaveOut);

/**
 * @param {string} text
 * @param {StackTree} counted
 * @param {StackTree} drawn
 */
function makeSearches(text, counted, drawn) {
  const none = { search: null, drawnSearch: null, searchPattern: "", searchError: "" };
  if (text === "") return none;
  try {
    const { pattern, methods } = interpretSearch(text);
    const search = new Search(methods, counted);
    const drawnSearch = drawn === counted ? search : new Search(methods, drawn);
    return { ...none, search, drawnSearch, searchPattern: pattern };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    // Browsers repeat the pattern before the reason.
    return { ...none, searchError: `Invalid regex: ${error.message.split(": ").at(-1)}` };
  }
}

const searchesOf = rememberLast(makeSearches);

/** @param {SharedChoices} choices */
function consequencesOf(choices) {
  const { event, hiddenThreads, range, selectedPath } = choices;
  const [counted, drawn] = [countedStacks(choices), drawnStacks(choices)];
  const stacks = stacksWithout(counted, choices.leftOut);
  const spanSets = spanSetsOf(choices.spanName, choices.latencyBars, choices.span);
  const selection = selectionOf(event, stacks, hiddenThreads, range, spanSets);
  const tree = treeOf(selection, drawn, choices.reversed);
  const zoomBox = tree.follow(choices.zoomPath);
  return {
    spanSets,
    tree,
    // The part of the path that is left would be a zoom that nobody chose.
    zoomBox: zoomBox === NONE ? ROOT_BOX : zoomBox,
    selectedBox: selectedPath ? tree.follow(selectedPath) : NONE,
    ...searchesOf(choices.searchText.trim(), counted, drawn),
  };
}

/** @type {Choices & ReturnType<typeof consequencesOf>} */
export const state = {
  ...USUAL_CHOICES,
  dark: null,
  matchIndex: NONE,
  ...consequencesOf(USUAL_CHOICES),
};

/** @type {((gesture: string) => void)[]} */
const listeners = [];

/** @param {(gesture: string) => void} listener It is called after each update. */
export function onUpdate(listener) {
  listeners.push(listener);
}

/**
 * @param {Partial<Choices>} changes
 * @param {string} gesture Updates in a row that name the same gesture are one step for Back.
 */
export function update(changes, gesture = "") {
  const { tree, search, selectedMethod } = state;
  if ((changes.selectedMethod ?? selectedMethod) !== selectedMethod) {
    Object.assign(state, { listing: null, instruction: NONE });
  }
  Object.assign(state, changes);
  Object.assign(state, consequencesOf(state));
  if (state.tree !== tree || state.search !== search) state.matchIndex = NONE;
  for (const listener of listeners) listener(gesture);
}

/**
 * Numbers start from the largest and names from A. Choosing the same column again turns that round.
 * @param {Sort | null} present
 * @param {number} column
 * @param {boolean} isOfNames
 * @returns {Sort}
 */
export function nextSort(present, column, isOfNames) {
  const isDescending = column === present?.column ? present.order === "ascending" : !isOfNames;
  return { column, order: isDescending ? "descending" : "ascending" };
}

/** @type {(search: Search, tree: CallTree) => import("page/search.js").Match[]} */
export const matchesOf = rememberLast((search, tree) => search.listMatches(tree));

export const systemDarkTheme = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return state.dark ?? systemDarkTheme.matches;
}
