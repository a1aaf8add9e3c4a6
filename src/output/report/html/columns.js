// The cells in which tables give a weight.

import { element } from "page/dom.js";
import { formatChange, formatShare, formatWeight, formatWeightChange } from "page/format.js";
import { profile } from "page/profile.js";
import { weightAt } from "page/selection.js";

/** @import { Costs, SampleSelection, Weight } from "page/selection.js" */

/**
 * One way of giving a weight.
 * @typedef {object} Figure
 * @property {string} label It follows the name of what is weighed.
 * @property {(selection: SampleSelection, weight: Weight) => number} value
 * @property {(tag: string, selection: SampleSelection, weight: Weight) => HTMLElement} cell
 */

/**
 * @param {string} tag
 * @param {number} share
 */
function shareCell(tag, share) {
  const cell = element(tag, share === 0 ? "muted" : "share", formatShare(share));
  // From this, page.css draws a bar under the number.
  cell.style.setProperty("--share", share.toFixed(4));
  return cell;
}

/**
 * @param {SampleSelection} selection
 * @param {Weight} weight
 */
function changeInShare(selection, { before, after }) {
  return selection.shareAfter(after) - selection.shareBefore(before);
}

/**
 * A diff gives each side's share, with its weight below that.
 * @param {keyof Weight} side
 * @returns {Figure}
 */
function sideFigure(side) {
  /** @type {Figure["value"]} */
  const value = (selection, weight) =>
    weight[side] === 0 ? 0 : weight[side] / selection.whole[side];
  return {
    label: side,
    value,
    cell(tag, selection, weight) {
      const amount = formatWeight(weight[side], selection.unit);
      if (profile.isAbsolute) return element(tag, "", amount);
      return element(
        tag,
        "",
        formatShare(value(selection, weight)),
        element("small", "", ` ${amount}`),
      );
    },
  };
}

/** @type {Figure} */
const CHANGE = {
  label: "change",
  value: changeInShare,
  cell(tag, selection, weight) {
    const change = changeInShare(selection, weight);
    const text = profile.isAbsolute
      ? formatWeightChange(weight.after - weight.before, selection.unit)
      : formatChange(change);
    if (formatChange(change) === formatChange(0)) return element(tag, "muted", text);
    return element(tag, change > 0 ? "grew" : "shrank", text);
  },
};

/** @type {Figure} */
const SHARE = {
  label: "%",
  value: (selection, { after }) => selection.shareAfter(after),
  cell: (tag, selection, { after }) => shareCell(tag, selection.shareAfter(after)),
};

/** @type {Figure} */
const AMOUNT = {
  label: "",
  value: (_, { after }) => after,
  cell: (tag, { unit }, { after }) => element(tag, "muted", formatWeight(after, unit)),
};

export const figures = profile.isDiff
  ? [sideFigure("before"), sideFigure("after"), CHANGE]
  : [SHARE, AMOUNT];

/**
 * @param {keyof Costs} cost
 * @param {string} name
 */
function columnsFor(cost, name) {
  return figures.map((figure) => ({ cost, figure, label: `${name} ${figure.label}`.trim() }));
}

export const costColumns = [...columnsFor("self", "Self"), ...columnsFor("total", "Total")];

/** The column by which a table starts sorted. */
export const USUAL_COLUMN = Math.max(0, figures.indexOf(CHANGE));

/**
 * Makes the cells of one key's row.
 * @param {string} tag
 * @param {SampleSelection} selection
 * @param {Costs} costs
 * @param {number} key
 */
export function costCells(tag, selection, costs, key) {
  return costColumns.map(({ cost, figure }) =>
    figure.cell(tag, selection, weightAt(costs[cost], key)),
  );
}

/**
 * The keys that have any weight.
 * @param {Costs} costs
 */
export function keysInUse({ total }) {
  const keys = Int32Array.from(total.after.keys());
  return keys.filter((key) => total.before[key] + total.after[key] > 0);
}
