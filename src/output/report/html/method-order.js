// Which methods the table lists, and in what order.

import { costColumns, keysInUse, USUAL_COLUMN } from "page/columns.js";
import { rememberLast } from "page/helpers.js";
import { profile } from "page/profile.js";
import { weightAt } from "page/selection.js";
import { state, update } from "page/state.js";

/** @import { Search } from "page/search.js" */
/** @import { SampleSelection } from "page/selection.js" */

/** The column of names follows those of costs. */
const NAME_COLUMN = costColumns.length;
const USUAL_SORT = { column: USUAL_COLUMN, descending: true };

export function methodSort() {
  return state.sort ?? USUAL_SORT;
}

/**
 * Numbers start from the largest and names from A. Choosing the same column again turns that round.
 * @param {number} column
 */
export function sortMethodsBy(column) {
  const present = methodSort();
  const descending = column === present.column ? !present.descending : column !== NAME_COLUMN;
  update({ sort: { column, descending } });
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
 * @param {typeof USUAL_SORT} sort
 */
function sortMethods(selection, { column, descending }) {
  const costs = selection.methodCosts();
  const methods = keysInUse(costs);
  const direction = descending ? -1 : 1;
  if (column === NAME_COLUMN) return methods.sort((a, b) => direction * compareNames(a, b));

  const { before, after } = costs.total;
  // Changes sort by size, since a large gain matters as much as a large loss.
  const { cost, figure } = costColumns[column];
  const values = after.map((_, method) =>
    Math.abs(figure.value(selection, weightAt(costs[cost], method))),
  );
  const breadths = after.map((weight, method) => selection.breadth(before[method], weight));
  return methods.sort(
    (a, b) =>
      direction * (values[a] - values[b]) || breadths[b] - breadths[a] || compareNames(a, b),
  );
}

/**
 * @param {Int32Array} methods
 * @param {Search | null} search
 */
function filterMethods(methods, search) {
  return search ? methods.filter((method) => search.matchesMethod[method]) : methods;
}

const sortedMethods = rememberLast(sortMethods);
const filteredMethods = rememberLast(filterMethods);

/** Returns the same array for as long as the filters, the sort and the search stay the same. */
export function listedMethods() {
  return filteredMethods(sortedMethods(state.tree.selection, methodSort()), state.search);
}
