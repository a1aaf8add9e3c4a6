// The selected method's callers, callees and hot lines.

import { selectMethod } from "page/actions.js";
import { costCells, costColumns, figures, keysInUse } from "page/columns.js";
import { button, byId, element, setText, wrappable } from "page/dom.js";
import { formatCount } from "page/format.js";
import { NONE, rememberLast } from "page/helpers.js";
import { frameNouns, isLabel, spellingsOf } from "page/labels.js";
import { neighboursOf } from "page/neighbours.js";
import { profile, sourceText } from "page/profile.js";
import { state } from "page/state.js";
import { describeWeight } from "page/tooltip.js";

/** @import { Neighbour } from "page/neighbours.js" */
/** @import { SampleSelection, SideWeights } from "page/selection.js" */
/** @import { Whole } from "page/whole.js" */

const MOST_NEIGHBOURS = 200;
const MOST_HOT_LINES = 500;
const UNKNOWN_LINE = 0;

const panel = byId("details");

/** @param {number} method */
function linkTo(method) {
  const name = profile.functions.name[method];
  const link = button("link", spellingsOf(name).at(-1) ?? name, () => {
    selectMethod(method);
    // The link itself is gone by now.
    panel.focus();
  });
  link.title = name;
  return link;
}

/**
 * @param {string} id
 * @param {Whole} whole
 * @param {Neighbour[]} neighbours
 * @param {string} nameForNone
 */
function fillNeighbours(id, whole, neighbours, nameForNone) {
  const rows = neighbours.slice(0, MOST_NEIGHBOURS).map(({ method, weight }) => {
    const cells = figures.map((figure) => figure.cell("td", whole, weight));
    return element(
      "tr",
      "",
      ...cells,
      element("td", "name", method === NONE ? nameForNone : linkTo(method)),
    );
  });
  if (neighbours.length > MOST_NEIGHBOURS) {
    const blanks = figures.map(() => element("td", ""));
    rows.push(
      element(
        "tr",
        "",
        ...blanks,
        element("td", "name muted", `and ${neighbours.length - MOST_NEIGHBOURS} more`),
      ),
    );
  }
  byId(id).replaceChildren(...rows);
}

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
 * @param {SampleSelection} selection
 * @param {number} method
 */
function fillLines(selection, method) {
  const file = profile.functions.file[method];
  const { keys, lines, costs } = hotLines(selection, method);
  const rows = [];
  for (const key of keys.subarray(0, MOST_HOT_LINES)) {
    const line = lines[key] === UNKNOWN_LINE ? "unknown" : String(lines[key]);
    rows.push(
      element("tr", "", element("td", "name", line), ...costCells("td", selection, costs, key)),
    );
    const text = sourceText(file, lines[key]);
    if (text === "") continue;
    const cell = element("td", "source", text);
    cell.setAttribute("colspan", String(1 + costColumns.length));
    rows.push(element("tr", "", cell));
  }
  byId("lines-rows").replaceChildren(...rows);

  const parts = file ? [file] : [];
  if (keys.length === 0) parts.push("No samples in this selection.");
  if (keys.length > MOST_HOT_LINES)
    parts.push(`The hottest ${MOST_HOT_LINES} of ${formatCount(keys.length, "line")}.`);
  setText("details-note", parts.join(" · "));
  byId("details-tables").hidden = keys.length === 0;
}

/**
 * @param {SampleSelection} selection
 * @param {number} method
 */
function fillDetails(selection, method) {
  if (method === NONE) {
    setText("details-method", "");
    setText("details-total", "");
    setText("details-note", "Select a method to see its callers, callees and lines.");
    byId("details-tables").hidden = true;
    return;
  }
  byId("details-method").replaceChildren(wrappable(profile.functions.name[method]));
  const { whole, callers, callees } = neighboursOf(selection, method);
  setText("details-total", `Total ${describeWeight(selection, whole.weight)}`);
  fillNeighbours("callers", whole, callers, "[root]");
  fillNeighbours("callees", whole, callees, "[self]");
  byId("callee-table").hidden = isLabel[method] === 1;
  byId("line-table").hidden =
    isLabel[method] === 1 || profile.events[state.event].hasHolders === true;
  fillLines(selection, method);
}

const fillDetailsIfChanged = rememberLast(fillDetails);

export function renderDetails() {
  const { caller, callee } = frameNouns(state.event);
  setText("caller-heading", caller);
  setText("callee-heading", callee);
  fillDetailsIfChanged(state.tree.selection, state.selectedMethod);
}

export function connectDetails() {
  for (const side of ["caller", "callee"]) {
    const headings = figures.map(({ heading }) => element("th", "", heading));
    byId(`${side}-heading`).before(...headings);
  }
  const headings = costColumns.map((column) => element("th", "", column.label));
  byId("lines-header").append(element("th", "name", "Line"), ...headings);
}
