// What the user has chosen, and the actions that change it. Each action ends in render().

const systemDarkTheme = matchMedia("(prefers-color-scheme: dark)");

const state = {
  view: /** @type {"flame" | "methods"} */ ("flame"),
  /** Null follows the system. */
  dark: /** @type {boolean | null} */ (null),
  flipped: false,
  linesBesideFlame: false,
  threads: /** @type {Set<number> | null} */ (null),
  range: /** @type {BucketRange | null} */ (null),
  tree: new CallTree(new SampleSelection(null, null), false),
  zoomBox: ROOT_BOX,
  /** The zoom as last chosen, which comes back when a filter that hid it is lifted. */
  zoomPath: /** @type {number[]} */ ([]),
  selectedBox: NONE,
  selectedMethod: NONE,
  search: /** @type {Search | null} */ (null),
  searchError: "",
  /** Listed on the first step to a match. */
  matches: /** @type {Match[] | null} */ (null),
  matchIndex: NONE,
};

function isDark() {
  return state.dark ?? systemDarkTheme.matches;
}

/** @param {Partial<typeof state>} changes */
function update(changes) {
  Object.assign(state, changes);
  render();
}

/** @param {Partial<Pick<typeof state, "threads" | "range">>} filters */
function setFilters(filters) {
  const { threads, range } = { ...state, ...filters };
  const tree = new CallTree(new SampleSelection(threads, range), state.tree.reversed);
  const selectedPath = state.tree.pathTo(state.selectedBox);
  const nearest = tree.follow(selectedPath);
  const selectedBox = nearest !== ROOT_BOX && tree.boxes.row[nearest] === selectedPath.length ? nearest : NONE;
  update({ threads, range, tree, zoomBox: tree.follow(state.zoomPath), selectedBox, matches: null, matchIndex: NONE });
}

function toggleReversed() {
  const tree = new CallTree(state.tree.selection, !state.tree.reversed);
  update({ view: "flame", tree, zoomBox: ROOT_BOX, zoomPath: [], selectedBox: NONE, matches: null, matchIndex: NONE });
  scrollToRow(0);
}

function toggleFlipped() {
  update({ flipped: !state.flipped });
  scrollToRow(state.tree.boxes.row[state.zoomBox]);
}

/** @param {number} box */
function selectBox(box) {
  update({ selectedBox: box, selectedMethod: state.tree.boxes.method[box] });
  scrollToRow(state.tree.boxes.row[box]);
}

/**
 * @param {number} box
 * @param {number} selected
 */
function zoomTo(box, selected = box) {
  state.zoomBox = box;
  state.zoomPath = state.tree.pathTo(box);
  selectBox(selected);
}

/** @param {string} text */
function setSearch(text) {
  let search = null;
  let searchError = "";
  try {
    if (text !== "") search = new Search(text);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    // Browsers repeat the pattern before the reason.
    searchError = `Invalid regex: ${error.message.split(": ").at(-1)}`;
  }
  if (searchInput.value !== text) searchInput.value = text;
  update({ search, searchError, matches: null, matchIndex: NONE });
}

/** @param {1 | -1} step */
function stepToMatch(step) {
  if (!state.search) return;
  state.matches ??= state.search.listMatches(state.tree);
  const count = state.matches.length;
  if (count === 0) return;
  const from = state.matchIndex === NONE && step < 0 ? 0 : state.matchIndex;
  state.matchIndex = (from + step + count) % count;
  state.view = "flame";
  const { stack, row } = state.matches[state.matchIndex];
  zoomTo(state.tree.boxOf(stack, row));
}

/** @param {number} method */
function findInFlame(method) {
  const escaped = profile.functions.name[method]
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
    // A text field drops line breaks.
    .replaceAll("\n", "\\n")
    .replaceAll("\r", "\\r");
  setSearch(`^${escaped}$`);
  stepToMatch(1);
  focusView();
}

/** Undoes one way in which the page is narrowed down. */
function clearOneFilter() {
  // With nothing to show, only the range or the thread can be to blame.
  const hasSamples = !state.tree.selection.isEmpty;
  if (hasSamples && (state.search || state.searchError)) setSearch("");
  else if (hasSamples && state.view === "flame" && state.zoomPath.length > 0) zoomTo(ROOT_BOX);
  else if (state.range) setFilters({ range: null });
  else if (state.threads) setFilters({ threads: null });
}
