// The tooltip, and a box in words: for that and for the line in the footer.

import { ROOT_BOX } from "page/call-tree.js";
import { describeChange, verdictOf } from "page/columns.js";
import { byId, element, swatch, wrappable } from "page/dom.js";
import { flameCanvas } from "page/elements.js";
import { FlameGeometry, ROW_HEIGHT } from "page/flame-geometry.js";
import { formatShare, formatWeightWithUnit } from "page/format.js";
import { clamp, NONE, rememberLast } from "page/helpers.js";
import { hasCode } from "page/jit-data.js";
import { profile } from "page/profile.js";
import { weightAt } from "page/selection.js";
import { state } from "page/state.js";

/** @import { CallTree } from "page/call-tree.js" */
/** @import { SampleSelection } from "page/selection.js" */
/** @import { Weight } from "page/whole.js" */

const DISTANCE_FROM_POINTER = 14;
const DISTANCE_FROM_EDGE = 4;
const LONGEST_NAME = 600;

const tooltip = byId("tooltip");

/**
 * In a diff, the two sides and their change. Otherwise, the share and the weight itself.
 * @param {SampleSelection} selection
 * @param {Weight} weight
 */
function weightCells(selection, weight) {
  const { unit } = selection;
  const before = selection.shareBefore(weight.before);
  const after = selection.shareAfter(weight.after);
  const amounts = [weight.before, weight.after].map((amount) => formatWeightWithUnit(amount, unit));
  if (!profile.isDiff) return [formatShare(after), amounts[1]];
  const verdict = verdictOf(selection, weight);
  const change = describeChange(selection, weight) + (verdict && `, ${verdict}`);
  if (profile.isAbsolute) return [...amounts, change];
  return [
    `${formatShare(before)} (${amounts[0]})`,
    `${formatShare(after)} (${amounts[1]})`,
    change,
  ];
}

/**
 * @param {SampleSelection} selection
 * @param {Weight} weight
 */
export function describeWeight(selection, weight) {
  if (profile.isDiff) {
    const [before, after, change] = weightCells(selection, weight);
    return `${before} → ${after}: ${change}`;
  }
  const [share, amount] = weightCells(selection, weight);
  return `${share} (${amount})`;
}

export function describeSelected() {
  const { tree, selectedBox, selectedMethod } = state;
  if (state.tab !== "flame" || selectedBox === NONE)
    return selectedMethod === NONE ? "" : profile.functions.name[selectedMethod];
  const weight = describeWeight(tree.selection, tree.weightOf(selectedBox));
  return `${weight} ${tree.nameOf(selectedBox)}`;
}

/** @param {(string | Node)[]} cells */
export function tableRow(cells) {
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

/**
 * @param {CallTree} tree
 * @param {number} box
 * @param {Weight} self
 */
function weightTable(tree, box, self) {
  const table = element("table", "");
  if (profile.isDiff) table.append(tableRow(["", "Before", "After", "Change"]));
  /** @type {(label: string, weight: Weight) => void} */
  const addRow = (label, weight) =>
    table.append(tableRow([label, ...weightCells(tree.selection, weight)]));
  if (tree.reversed && box !== ROOT_BOX) {
    // Here a box has only the samples that end in one way, so the method's own figures are others.
    const costs = tree.selection.methodCosts();
    if (tree.boxes.row[box] > 1) addRow("This path", tree.weightOf(box));
    addRow("Total", weightAt(costs.total, tree.boxes.method[box]));
    addRow("Self", weightAt(costs.self, tree.boxes.method[box]));
  } else {
    addRow("Total", tree.weightOf(box));
    if (box !== ROOT_BOX) addRow("Self", self);
  }
  return table;
}

/** @param {Float64Array} kindShares */
function kindTable(kindShares) {
  const kinds = profile.kinds
    .map((kind, index) => ({ ...kind, share: kindShares[index] }))
    .filter(({ share }) => share > 0)
    .sort((a, b) => b.share - a.share);
  const table = element("table", "");
  for (const { label, color, share } of kinds) {
    const name = element("span", "", label);
    if (!profile.isDiff) name.prepend(swatch(color));
    table.append(tableRow([name, formatShare(share)]));
  }
  return table;
}

/**
 * @param {CallTree} tree
 * @param {number} box
 */
function describeBox(tree, box) {
  const { self, kindShares } = tree.details(box);
  const name = tree.nameOf(box);
  const shownName = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}…` : name;
  const file = box === ROOT_BOX ? "" : profile.functions.file[tree.boxes.method[box]];
  const hint = hasCode(tree.boxes.method[box]) ? "Select it and press 4 for its machine code" : "";
  return element(
    "div",
    "",
    element("b", "", wrappable(shownName)),
    element("p", "muted", file),
    weightTable(tree, box, self),
    kindTable(kindShares),
    element("p", "muted", hint),
  );
}

const descriptionOf = rememberLast(describeBox);

/** @param {HTMLElement} content */
function open(content) {
  if (tooltip.firstChild !== content) tooltip.replaceChildren(content);
  tooltip.hidden = false;
}

/**
 * @param {number} box
 * @param {MouseEvent} event
 */
export function showBoxTooltip(box, event) {
  showTooltip(descriptionOf(state.tree, box), event);
}

/**
 * @param {HTMLElement} content
 * @param {MouseEvent} event
 */
export function showTooltip(content, { clientX: x, clientY: y }) {
  open(content);
  const { offsetWidth, offsetHeight } = tooltip;
  const rightmost = innerWidth - offsetWidth - DISTANCE_FROM_EDGE;
  const below = y + DISTANCE_FROM_POINTER;
  const above = y - DISTANCE_FROM_POINTER - offsetHeight;
  const fitsBelow = below + offsetHeight < innerHeight;
  tooltip.style.left = `${clamp(x + DISTANCE_FROM_POINTER, 0, rightmost)}px`;
  tooltip.style.top = `${Math.max(0, fitsBelow ? below : above)}px`;
}

/**
 * Shows the tooltip for a user of the keyboard. It goes in the graph's emptiest corner, where it
 * does not hide the next frame. If the box is there, it goes to the side of the box's callers.
 * @param {number} box
 */
export function showDockedTooltip(box) {
  open(descriptionOf(state.tree, box));
  const { right, top, bottom } = flameCanvas.getBoundingClientRect();
  const height = tooltip.offsetHeight;
  // A row on each side of the box stays in view too.
  const freeFrom = top + new FlameGeometry().topOf(box) - ROW_HEIGHT;
  const freeUntil = freeFrom + 3 * ROW_HEIGHT;
  const docked = state.flipped ? top : bottom - height;
  const isClear = docked >= freeUntil || docked + height <= freeFrom;
  const goesBelow = state.flipped ? freeUntil + height <= innerHeight : freeFrom < height;
  const aside = goesBelow ? freeUntil : freeFrom - height;
  tooltip.style.left = `${Math.max(0, right - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${isClear ? docked : aside}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
