// Which methods the table lists, and in what order.

import { CHANGE, costColumns, keysInUse, USUAL_COLUMN } from "page/columns.js";
import { rememberLast } from "page/helpers.js";
import { isLabel } from "page/labels.js";
import { profile } from "page/profile.js";
import { weightAt } from "page/selection.js";
import { nextSort, state, update } from "page/state.js";

/** @import { Search } from "page/search.js" */
/** @import { SampleSelection } from "page/selection.js" */
/** @import { Sort } from "page/state.js" */

/** The column of names follows those of costs. */
const NAME_COLUMN = costColumns.length;
/** @type {Sort} */
const USUAL_SORT = { column: USUAL_COLUMN, order: "descending" };

/** A diff starts with the largest changes in either direction, as the text does. */
export function isSortedBySize() {
  return state.sort === null && costColumns[USUAL_COLUMN].figure === CHANGE;
}

export function methodSort() {
  return state.sort ?? USUAL_SORT;
}

/**
 * A column of changes gives the regressions first, and then the gains.
 * @param {number} column
 */
export function sortMethodsBy(column) {
  update({
    sort: nextSort(isSortedBySize() ? null : methodSort(), column, column === NAME_COLUMN),
  });
}

/**
 * @param {number} a
 * @param {number} b
 */
function compareNames(a, b) {
  const names = profile.functions.name;
  if (names[a] === names[b]) return 0;
  return names[a] < names[b] ? -1 : 1;
}

/**
 * @param {SampleSelection} selection
 * @param {Sort} sort
 * @param {boolean} isBySize
 */
function sortMethods(selection, { column, order }, isBySize) {
  const costs = selection.methodCosts();
  const methods = keysInUse(costs);
  const direction = order === "descending" ? -1 : 1;
  if (column === NAME_COLUMN) return methods.sort((a, b) => direction * compareNames(a, b));

  const { before, after } = costs.total;
  const { cost, figure } = costColumns[column];
  const signed = after.map((_, method) => figure.value(selection, weightAt(costs[cost], method)));
  const values = isBySize ? signed.map(Math.abs) : signed;
  const breadths = after.map((weight, method) => selection.breadth(before[method], weight));
  return methods.sort(
    (a, b) =>
      direction * (values[a] - values[b]) || breadths[b] - breadths[a] || compareNames(a, b),
  );
}

/**
 * @param {Int32Array} methods
 * @param {Search | null} search
 * @param {boolean} listsLabels
 */
function filterMethods(methods, search, listsLabels) {
  return methods.filter(
    (method) =>
      isLabel[method] === Number(listsLabels) && (!search || search.matchesMethod[method]),
  );
}

const sortedMethods = rememberLast(sortMethods);
const filteredMethods = rememberLast(filterMethods);

/** Returns the same array for as long as the filters, the sort and the search stay the same. */
export function listedMethods() {
  const sorted = sortedMethods(state.tree.selection, methodSort(), isSortedBySize());
  return filteredMethods(sorted, state.search, state.listsLabels);
}
