// The JIT tab: each method's compilations in time.

import { findInFlame, focusView } from "page/actions.js";
import { button, byId, element, setText, tableOf, wrappable } from "page/dom.js";
import { formatCount, formatInteger, formatTime } from "page/format.js";
import { clamp, lazy, NONE, rememberLast } from "page/helpers.js";
import { describeFate, describeScope, hasCode, JIT_COLUMNS } from "page/jit-data.js";
import { matcherFor } from "page/pattern.js";
import { profile, symbolOf } from "page/profile.js";
import { nextSort, state, update } from "page/state.js";

/** @import { Compilation, JitData, MethodHistory } from "page/jit-data.js" */
/** @import { Sort } from "page/state.js" */

const MOST_SHOWN = 200;
/** @type {Sort} */
const USUAL_SORT = { column: 0, order: "descending" };
const TRACK_COLUMN = JIT_COLUMNS.indexOf("In time");
const NAME_COLUMN = JIT_COLUMNS.indexOf("Method");

const methodOfSymbol = lazy(
  () => new Map(profile.functions.name.map((_, method) => [symbolOf(method), method])),
);

/**
 * What each column shows, or sorts by.
 * @param {MethodHistory} history
 * @returns {[number, number, number, number, string]}
 */
function valuesOf({ name, interpreted, compilations }) {
  const samples = compilations.reduce((sum, compilation) => sum + compilation.samples, interpreted);
  return [
    samples,
    interpreted,
    compilations.length,
    compilations.at(-1)?.startMs ?? -Infinity,
    name,
  ];
}

/** @param {number} milliseconds */
function percentOfTimeline(milliseconds) {
  return 100 * clamp((milliseconds - profile.startMs) / profile.durationMs, 0, 1);
}

/**
 * A bar for each, from its start until it is unloaded. Later ones lie on top.
 * @param {Compilation[]} compilations
 */
function track(compilations) {
  const bars = element("span", "track");
  for (const { kind, startMs, endMs } of compilations) {
    const bar = element("span", "");
    bar.style.left = `${percentOfTimeline(startMs)}%`;
    bar.style.right = `${100 - percentOfTimeline(endMs ?? Infinity)}%`;
    bar.style.background = profile.kinds[kind].color;
    bars.append(bar);
  }
  return bars;
}

/** @param {MethodHistory} history */
function compilationTable({ compilations }) {
  const rows = compilations.map((compilation) => [
    formatTime(compilation.startMs),
    compilation.label,
    String(compilation.tier),
    formatInteger(compilation.size),
    formatInteger(compilation.samples),
    describeFate(compilation),
  ]);
  return tableOf(["Start", "Compiler", "Tier", "Bytes", "Samples", "Fate"], rows);
}

/**
 * A method that is in no stack has neither a box nor code.
 * @param {string | null} name
 */
function linksTo(name) {
  const method = methodOfSymbol().get(name ?? "") ?? NONE;
  const links = element("span", "links");
  if (method === NONE) return links;
  links.append(button("link", "graph", () => findInFlame(method)));
  const showCode = () => {
    update({ tab: "code", selectedMethod: method, selectedPath: null });
    focusView();
  };
  if (hasCode(method)) links.append(" ", button("link", "code", showCode));
  return links;
}

/** @param {MethodHistory} history */
function entryFor(history) {
  const { name, compilations } = history;
  const counts = /** @type {number[]} */ (valuesOf(history).slice(0, TRACK_COLUMN));
  const summary = element(
    "summary",
    "",
    ...counts.map((count) => element("span", "figure", formatInteger(count))),
    track(compilations),
    wrappable(name),
    linksTo(name),
  );
  const entry = element("details", "", summary);
  const fill = () =>
    entry.append(compilations.length > 0 ? compilationTable(history) : "It was not compiled.");
  entry.addEventListener("toggle", fill, { once: true });
  return entry;
}

/**
 * @param {MethodHistory[]} methods
 * @param {Sort} sort
 */
function sorted(methods, { column, order }) {
  const direction = order === "descending" ? -1 : 1;
  return methods
    .map((history) => ({ history, value: valuesOf(history)[column] }))
    .sort((a, b) => direction * (Number(a.value > b.value) - Number(a.value < b.value)))
    .map(({ history }) => history);
}

/**
 * @param {JitData} jit
 * @param {string} pattern
 * @param {Sort} sort
 */
function fillCompilations(jit, pattern, sort) {
  const findings = jit.findings.map(({ method, text }) =>
    element("li", "", element("b", "", method ?? ""), ` ${text}.`, linksTo(method)),
  );
  byId("findings").replaceChildren(...findings);
  for (const [column, header] of [...byId("histories-header").children].entries()) {
    header.ariaSort = column === sort.column ? sort.order : null;
  }

  const matches = matcherFor(pattern);
  const matching = jit.methods.filter(({ name }) => matches(name));
  const shown = sorted(matching, sort).slice(0, MOST_SHOWN);
  byId("histories").replaceChildren(...shown.map(entryFor));

  const parts = [`${formatInteger(shown.length)} of ${formatCount(jit.methodCount, "method")}.`];
  if (jit.methods.length < jit.methodCount) {
    parts.push(`Search and sort cover ${formatInteger(jit.methods.length)}; jitprof jit has all.`);
  }
  parts.push(
    describeScope(),
    "The JVM does not tell when it deoptimises,",
    "so code may be out of use before it is replaced or unloaded.",
  );
  setText("jit-note", parts.join(" "));
}

const fillCompilationsIfChanged = rememberLast(fillCompilations);

export function renderCompilations() {
  if (profile.jit)
    fillCompilationsIfChanged(profile.jit, state.searchPattern, state.jitSort ?? USUAL_SORT);
}

export function connectCompilations() {
  for (const [column, heading] of JIT_COLUMNS.entries()) {
    const sortByThis = () =>
      update({ jitSort: nextSort(state.jitSort ?? USUAL_SORT, column, column === NAME_COLUMN) });
    const className = column < TRACK_COLUMN ? "figure" : "";
    const header = element("span", className, button("", heading, sortByThis));
    header.classList.toggle("track", column === TRACK_COLUMN);
    byId("histories-header").append(header);
  }
}
