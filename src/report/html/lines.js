// The hot lines of the selected method.

import { costCells, costColumns, keysInUse } from "page/columns.js";
import { byId, element, setText, wrappable } from "page/dom.js";
import { formatCount } from "page/format.js";
import { NONE, rememberLast } from "page/helpers.js";
import { profile } from "page/profile.js";
import { state } from "page/state.js";

/** @import { SampleSelection, SideWeights } from "page/selection.js" */

const MOST_HOT_LINES = 500;
const UNKNOWN_LINE = 0;

/**
 * Gives each distinct line of a method a key, which is its index in `lines`.
 * @param {number} method
 */
function keyLines(method) {
  const { frames } = profile;
  /** @type {Map<number, number>} */
  const keyOfLine = new Map();
  const keyOfFrame = new Int32Array(frames.line.length).fill(NONE);
  for (let frame = 0; frame < keyOfFrame.length; frame++) {
    if (frames.function[frame] !== method) continue;
    const line = frames.line[frame];
    const key = keyOfLine.get(line) ?? keyOfLine.size;
    keyOfLine.set(line, key);
    keyOfFrame[frame] = key;
  }
  return { keyOfFrame, lines: [...keyOfLine.keys()] };
}

/**
 * A method's lines, hottest first, as keys of `lines` and `costs`.
 * @param {SampleSelection} selection
 * @param {number} method
 */
function hotLines(selection, method) {
  const { keyOfFrame, lines } = keyLines(method);
  const costs = selection.costsBy(keyOfFrame, lines.length);
  /** @type {(weights: SideWeights, key: number) => number} */
  const breadth = ({ before, after }, key) => selection.breadth(before[key], after[key]);
  const keys = keysInUse(costs).sort(
    (a, b) =>
      breadth(costs.self, b) - breadth(costs.self, a) ||
      breadth(costs.total, b) - breadth(costs.total, a) ||
      lines[a] - lines[b],
  );
  return { keys, lines, costs };
}

/**
 * @param {number} method
 * @param {number} lineCount
 */
function describeLines(method, lineCount) {
  const file = profile.functions.file[method];
  const parts = file ? [file] : [];
  if (lineCount === 0) parts.push("No samples in this selection.");
  if (lineCount > MOST_HOT_LINES)
    parts.push(`The hottest ${MOST_HOT_LINES} of ${formatCount(lineCount, "line")}.`);
  return parts.join(" · ");
}

/**
 * @param {SampleSelection} selection
 * @param {number} method
 */
function fillLines(selection, method) {
  if (method === NONE) {
    setText("lines-method", "");
    setText("lines-detail", "Select a method to see its lines.");
    byId("lines-table").hidden = true;
    return;
  }
  const { keys, lines, costs } = hotLines(selection, method);
  const rows = Array.from(keys.subarray(0, MOST_HOT_LINES), (key) => {
    const line = lines[key] === UNKNOWN_LINE ? "unknown" : String(lines[key]);
    return element("tr", "", element("td", "", line), ...costCells("td", selection, costs, key));
  });
  byId("lines-method").replaceChildren(wrappable(profile.functions.name[method]));
  setText("lines-detail", describeLines(method, keys.length));
  byId("lines-table").hidden = keys.length === 0;
  byId("lines-rows").replaceChildren(...rows);
}

const fillLinesIfChanged = rememberLast(fillLines);

export function renderLines() {
  fillLinesIfChanged(state.tree.selection, state.selectedMethod);
}

export function connectLines() {
  byId("lines").classList.toggle("diff", profile.isDiff);
  const labels = ["Line", ...costColumns.map((column) => column.label)];
  byId("lines-header").append(...labels.map((label) => element("th", "", label)));
}
