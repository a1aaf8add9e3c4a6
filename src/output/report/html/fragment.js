// The user's choices as the fragment of a URL. A fragment may come from anyone, so what makes no
// sense in this profile is passed over.

import { costColumns } from "page/columns.js";
import { NONE } from "page/helpers.js";
import { JIT_COLUMNS } from "page/jit-data.js";
import { matcherFor } from "page/pattern.js";
import { profile } from "page/profile.js";
import { isInBars, spans } from "page/spans.js";
import { USUAL_CHOICES } from "page/state.js";

/** @import { BucketRange } from "page/sample-times.js" */
/** @import { SharedChoices, Sort, Tab } from "page/state.js" */

/** @type {Tab[]} */
const TABS = profile.jit ? ["flame", "methods", "jit", "code"] : ["flame", "methods"];

/** Each choice that is on or off, by its name in a fragment. */
const SWITCHES = /** @type {const} */ ([
  ["java", "javaOnly"],
  ["start-up", "showsStartUp"],
  ["reverse", "reversed"],
  ["flip", "flipped"],
  ["details", "detailsBesideFlame"],
  ["labels", "listsLabels"],
  ["host", "showsHostCode"],
]);

/** Each pattern costs a pass over all stacks. */
const MOST_LEFT_OUT = 100;

/**
 * Such as `0.3-5`.
 * @param {Set<number>} numbers
 */
function spellSet(numbers) {
  const parts = [];
  for (const first of [...numbers].sort((a, b) => a - b)) {
    if (numbers.has(first - 1)) continue;
    let last = first;
    while (numbers.has(last + 1)) last++;
    parts.push(first === last ? `${first}` : `${first}-${last}`);
  }
  return parts.join(".");
}

/** @param {BucketRange} range */
function spellRange({ first, last }) {
  return `${first}-${last}`;
}

/** @param {SharedChoices} choices */
export function parametersOf(choices) {
  const { tab, event, hiddenThreads, range, zoomPath, selectedMethod, searchText } = choices;
  const parameters = new URLSearchParams();
  if (tab !== USUAL_CHOICES.tab) parameters.set("tab", tab);
  if (event !== USUAL_CHOICES.event) parameters.set("event", profile.events[event].name);
  if (hiddenThreads.size > 0) parameters.set("hide", spellSet(hiddenThreads));
  if (range) parameters.set("range", spellRange(range));
  if (choices.spanName !== NONE) parameters.set("span", spans.names[choices.spanName].name);
  if (choices.latencyBars) parameters.set("latency", spellRange(choices.latencyBars));
  if (choices.span !== NONE) parameters.set("only", String(choices.span));
  for (const [name, choice] of SWITCHES) {
    if (choices[choice]) parameters.set(name, "1");
  }
  for (const pattern of choices.leftOut) parameters.append("without", pattern);
  if (searchText !== "") parameters.set("search", searchText);
  if (selectedMethod !== NONE) parameters.set("method", String(selectedMethod));
  if (zoomPath.length > 0) parameters.set("zoom", zoomPath.join("."));
  const { selectedPath, sort, jitSort, listing, instruction } = choices;
  if (selectedPath?.length && selectedPath.join() !== zoomPath.join())
    parameters.set("box", selectedPath.join("."));
  if (sort) parameters.set("sort", `${sort.column}.${sort.order}`);
  if (jitSort) parameters.set("jit-sort", `${jitSort.column}.${jitSort.order}`);
  if (listing !== null) parameters.set("listing", String(listing));
  if (instruction !== NONE) parameters.set("at", String(instruction));
  return parameters;
}

/**
 * NONE unless the text is a whole number below the limit.
 * @param {string} text
 * @param {number} limit
 */
function parseIndex(text, limit) {
  return /^\d+$/.test(text) && Number(text) < limit ? Number(text) : NONE;
}

/**
 * From `3-5` or `3`.
 * @param {string} text
 * @param {number} limit
 */
function parseRange(text, limit) {
  const [first, last = first] = text.split("-").map((part) => parseIndex(part, limit));
  return first !== NONE && first <= last ? { first, last } : null;
}

/** @param {string} text */
function parsePath(text) {
  const path = text.split(".").map((part) => parseIndex(part, profile.functions.name.length));
  return path.includes(NONE) ? null : path;
}

/**
 * @param {string} text
 * @param {number} columnCount
 * @returns {Sort | null}
 */
function parseSort(text, columnCount) {
  const [number, order] = text.split(".");
  const column = parseIndex(number, columnCount);
  const isOrder = order === "descending" || order === "ascending";
  return column !== NONE && isOrder ? { column, order } : null;
}

/** @param {string[]} texts */
function parsePatterns(texts) {
  const patterns = texts.slice(0, MOST_LEFT_OUT).filter((text) => {
    try {
      return text !== "" && matcherFor(text);
    } catch {
      return false;
    }
  });
  return patterns.length > 0 ? patterns : USUAL_CHOICES.leftOut;
}

/** @param {string} text */
function parseThreads(text) {
  /** @type {Set<number>} */
  const threads = new Set();
  let next = 0;
  for (const range of text.split(".").map((part) => parseRange(part, profile.threads.length))) {
    if (!range) continue;
    // The ranges ascend, and insisting on that bounds the work.
    for (next = Math.max(next, range.first); next <= range.last; next++) threads.add(next);
  }
  return threads.size > 0 ? threads : USUAL_CHOICES.hiddenThreads;
}

/** @param {URLSearchParams} parameters */
function parseSpans(parameters) {
  const spanName = spans.names.findIndex(({ name }) => name === parameters.get("span"));
  if (spanName === NONE) return {};
  const barCount = spans.names[spanName].counts.length;
  const latencyBars = parseRange(parameters.get("latency") ?? "", barCount);
  const span = parseIndex(parameters.get("only") ?? "", spans.listed.length);
  return { spanName, latencyBars, span: isInBars(span, spanName, latencyBars) ? span : NONE };
}

/**
 * @param {string} fragment Without its `#`.
 * @returns {SharedChoices}
 */
export function choicesOf(fragment) {
  const parameters = new URLSearchParams(fragment);
  /** @param {string} name */
  const text = (name) => parameters.get(name) ?? "";
  const zoomPath = parsePath(text("zoom")) ?? [];
  const selectedMethod = parseIndex(text("method"), profile.functions.name.length);
  const selectedPath = parsePath(text("box")) ?? zoomPath;
  const choices = {
    ...USUAL_CHOICES,
    tab: TABS.find((tab) => tab === text("tab")) ?? USUAL_CHOICES.tab,
    event: Math.max(
      0,
      profile.events.findIndex(({ name }) => name === text("event")),
    ),
    hiddenThreads: parseThreads(text("hide")),
    range: parseRange(text("range"), profile.buckets),
    ...parseSpans(parameters),
    leftOut: parsePatterns(parameters.getAll("without")),
    zoomPath,
    selectedMethod,
    selectedPath: selectedPath.at(-1) === selectedMethod ? selectedPath : null,
    searchText: text("search"),
    sort: parseSort(text("sort"), costColumns.length + 1),
    jitSort: parseSort(text("jit-sort"), JIT_COLUMNS.length),
    listing: parameters.has("listing") ? parseIndex(text("listing"), Infinity) : null,
    instruction: parseIndex(text("at"), Infinity),
  };
  for (const [name, choice] of SWITCHES) choices[choice] = text(name) === "1";
  return choices;
}
