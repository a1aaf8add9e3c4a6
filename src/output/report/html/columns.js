// The cells in which tables give a weight.

import { element } from "page/dom.js";
import { formatChange, formatShare, formatWeight, formatWeightChange } from "page/format.js";
import { profile } from "page/profile.js";
import { weightAt } from "page/selection.js";

/** @import { Costs, SampleSelection } from "page/selection.js" */
/** @import { Weight, Whole } from "page/whole.js" */

/**
 * One way of giving a weight.
 * @typedef {object} Figure
 * @property {string} label It follows the name of what is weighed.
 * @property {string} heading It stands alone.
 * @property {(whole: Whole, weight: Weight) => number} value
 * @property {(tag: string, whole: Whole, weight: Weight) => HTMLElement} cell
 */

/**
 * @param {string} tag
 * @param {number} share
 */
function shareCell(tag, share) {
  const cell = element(tag, share === 0 ? "muted" : "share", formatShare(share));
  // From this, page.css draws a bar under the number.
  cell.style.setProperty("--share", (share / 100).toFixed(4));
  return cell;
}

/**
 * A diff gives each side's share, with its weight below that.
 * @param {"before" | "after"} side
 * @param {string} heading
 * @returns {Figure}
 */
function sideFigure(side, heading) {
  /** @type {Figure["value"]} */
  const value = (whole, { before, after }) =>
    side === "before" ? whole.shareBefore(before) : whole.shareAfter(after);
  return {
    label: side,
    heading,
    value,
    cell(tag, whole, weight) {
      const amount = formatWeight(weight[side], whole.unit);
      if (profile.isAbsolute) return element(tag, "", amount);
      return element(
        tag,
        "",
        formatShare(value(whole, weight)),
        element("small", "", ` ${amount}`),
      );
    },
  };
}

/**
 * @param {Whole} whole
 * @param {Weight} weight
 */
export function describeChange(whole, weight) {
  return profile.isAbsolute
    ? formatWeightChange(weight.after - weight.before, whole.unit)
    : formatChange(whole.changeOf(weight));
}

/**
 * In the words of the text report. Empty if nothing has changed.
 * @param {Whole} whole
 * @param {Weight} weight
 */
export function verdictOf(whole, weight) {
  if (whole.changeOf(weight) === 0) return "";
  return whole.isReal(weight) ? "real" : "noise";
}

/** @type {Figure} */
export const CHANGE = {
  label: "change",
  heading: "Change",
  value: (whole, weight) => whole.changeOf(weight),
  cell(tag, whole, weight) {
    const verdict = verdictOf(whole, weight);
    const direction = whole.changeOf(weight) > 0 ? "grew" : "shrank";
    const cell = element(
      tag,
      verdict === "real" ? direction : "muted",
      describeChange(whole, weight),
    );
    if (verdict) cell.append(element("small", "", ` ${verdict}`));
    return cell;
  },
};

/** @type {Figure} */
const SHARE = {
  label: "%",
  heading: "Share",
  value: (whole, { after }) => whole.shareAfter(after),
  cell: (tag, whole, { after }) => shareCell(tag, whole.shareAfter(after)),
};

/** @type {Figure} */
const AMOUNT = {
  label: "",
  heading: "Amount",
  value: (_, { after }) => after,
  cell: (tag, { unit }, { after }) => element(tag, "muted", formatWeight(after, unit)),
};

export const figures = profile.isDiff
  ? [sideFigure("before", "Before"), sideFigure("after", "After"), CHANGE]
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
