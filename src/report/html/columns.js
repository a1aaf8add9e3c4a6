// The numeric columns that the method table and the hot lines share.

import { element } from "page/dom.js";
import { formatChange, formatShare, formatWeight } from "page/format.js";
import { profile } from "page/profile.js";

/** @import { Costs, SampleSelection } from "page/selection.js" */

/**
 * @typedef {object} Column
 * @property {string} label
 * @property {"weight" | "share" | "change"} type
 * @property {(selection: SampleSelection, costs: Costs, key: number) => number} value
 */

/**
 * @param {keyof Costs} cost
 * @param {string} label
 * @returns {Column[]}
 */
function columnsFor(cost, label) {
  /** @type {Column["value"]} */
  const weight = (selection, costs, key) => costs[cost].after[key];
  /** @type {Column["value"]} */
  const before = (selection, costs, key) => selection.shareBefore(costs[cost].before[key]);
  /** @type {Column["value"]} */
  const after = (selection, costs, key) => selection.shareAfter(costs[cost].after[key]);
  /** @type {Column["value"]} */
  const change = (selection, costs, key) =>
    after(selection, costs, key) - before(selection, costs, key);

  if (profile.isAbsolute) {
    /** @type {Column["value"]} */
    const weightBefore = (selection, costs, key) => costs[cost].before[key];
    return [
      { label: `${label} before`, type: "weight", value: weightBefore },
      { label: `${label} after`, type: "weight", value: weight },
      { label: `${label} change`, type: "change", value: change },
    ];
  }
  if (profile.isDiff) {
    return [
      { label: `${label} before`, type: "share", value: before },
      { label: `${label} after`, type: "share", value: after },
      { label: `${label} change`, type: "change", value: change },
    ];
  }
  return [
    { label: `${label} %`, type: "share", value: after },
    { label, type: "weight", value: weight },
  ];
}

export const costColumns = [...columnsFor("self", "Self"), ...columnsFor("total", "Total")];

/**
 * Makes the cells of one key's row.
 * @param {string} tag
 * @param {SampleSelection} selection
 * @param {Costs} costs
 * @param {number} key
 */
export function costCells(tag, selection, costs, key) {
  return costColumns.map((column) =>
    costCell(tag, column.type, column.value(selection, costs, key)),
  );
}

/**
 * @param {string} tag
 * @param {Column["type"]} type
 * @param {number} value
 */
function costCell(tag, type, value) {
  if (type === "weight") return element(tag, "muted", formatWeight(value));
  if (type === "change") {
    const text = formatChange(value);
    if (text === formatChange(0)) return element(tag, "muted", text);
    return element(tag, value > 0 ? "grew" : "shrank", text);
  }
  const cell = element(tag, value === 0 ? "muted" : "share", formatShare(value));
  // From this, page.css draws a bar under the number.
  cell.style.setProperty("--share", value.toFixed(4));
  return cell;
}

/**
 * The keys that have any weight.
 * @param {Costs} costs
 */
export function keysInUse({ total }) {
  const keys = Int32Array.from(total.after.keys());
  return keys.filter((key) => total.before[key] + total.after[key] > 0);
}
