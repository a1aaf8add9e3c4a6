// The JIT tab: each method's compilations in time.

import { focusView } from "page/actions.js";
import { button, byId, element, setText, tableOf, wrappable } from "page/dom.js";
import { formatCount, formatInteger, formatTime } from "page/format.js";
import { clamp, NONE, rememberLast } from "page/helpers.js";
import { describeFate, describeScope, listingsOf } from "page/jit-data.js";
import { profile } from "page/profile.js";
import { state, update } from "page/state.js";

/** @import { Compilation, JitData, MethodHistory } from "page/jit-data.js" */
/** @import { Search } from "page/search.js" */

const MOST_SHOWN = 200;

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

/** @param {string} name */
function linkToCode(name) {
  const selectedMethod = profile.functions.name.indexOf(name);
  if (selectedMethod === NONE || listingsOf(name).length === 0) return "";
  return button("link", "Machine code", () => {
    update({ tab: "code", selectedMethod, selectedPath: null });
    focusView();
  });
}

/** @param {MethodHistory} history */
function entryFor(history) {
  const { name, interpreted, compilations } = history;
  const samples = compilations.reduce((sum, compilation) => sum + compilation.samples, interpreted);
  const summary = element(
    "summary",
    "",
    element("span", "figure", formatInteger(samples)),
    element("span", "figure", formatInteger(interpreted)),
    element("span", "figure", formatInteger(compilations.length)),
    track(compilations),
    wrappable(name),
  );
  const entry = element("details", "", summary);
  const fill = () =>
    entry.append(
      compilations.length > 0 ? compilationTable(history) : "It was not compiled.",
      linkToCode(name),
    );
  entry.addEventListener("toggle", fill, { once: true });
  return entry;
}

/**
 * @param {JitData} jit
 * @param {Search | null} search
 */
function fillCompilations(jit, search) {
  const findings = jit.findings.map(({ method, text }) =>
    element("li", "", element("b", "", method ?? ""), ` ${text}.`),
  );
  byId("findings").replaceChildren(...findings);

  const matching = jit.methods.filter(({ name }) => search?.matchesName(name, NONE) ?? true);
  const shown = matching.slice(0, MOST_SHOWN);
  byId("histories").replaceChildren(...shown.map(entryFor));

  const parts = [`${formatInteger(shown.length)} of ${formatCount(jit.methodCount, "method")}.`];
  if (jit.methods.length < jit.methodCount) {
    parts.push(`The search covers ${formatInteger(jit.methods.length)}; jitprof jit has all.`);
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
  if (profile.jit) fillCompilationsIfChanged(profile.jit, state.search);
}
