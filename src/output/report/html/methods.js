// The method table. Only the rows in view exist as elements.

import { findInFlame, selectMethod } from "page/actions.js";
import { costCells, costColumns, figures } from "page/columns.js";
import { byId, element, swatch } from "page/dom.js";
import { methodTable } from "page/elements.js";
import { clamp, NONE, rememberLast } from "page/helpers.js";
import { hasCode } from "page/jit-data.js";
import { frameNouns, labelNouns } from "page/labels.js";
import { isSortedBySize, listedMethods, methodSort, sortMethodsBy } from "page/method-order.js";
import { ARGUMENT_PACKAGE, withoutArguments, withoutPackage } from "page/names.js";
import { profile } from "page/profile.js";
import { NO_STEP, state } from "page/state.js";

/** @import { KeyActions } from "page/actions.js" */

/** A row of a diff has two lines. */
const ROW_HEIGHT = profile.isDiff ? 36 : 24;
/** This many rows exist beyond each edge of the view, so that scrolling shows no blanks. */
const SPARE_ROWS = 8;
/** ARIA counts rows from 1, and the header is the first. */
const FIRST_ARIA_ROW = 2;

const methodRows = byId("method-rows");

const headers = Array.from({ length: costColumns.length + 1 }, () => {
  const header = element("div", "", element("button", ""));
  header.role = "columnheader";
  return header;
});

/**
 * Splits a name into its packages, which are muted and give way first, and the rest.
 * @param {string} name
 */
function nameParts(name) {
  const bare = withoutArguments(name);
  const short = withoutPackage(bare);
  const start = bare.endsWith(short) ? bare.length - short.length : 0;
  const parts = [name.slice(0, start), ...name.slice(start).split(ARGUMENT_PACKAGE)];
  return parts.map((part, index) => element("span", index % 2 === 0 ? "muted" : "", part));
}

/** @param {number} method */
function nameCell(method) {
  const name = profile.functions.name[method];
  const kind = profile.kinds[state.tree.selection.methodKinds()[method]];
  const cell = element("div", "method-name", ...nameParts(name));
  if (!profile.isDiff) cell.prepend(swatch(kind.color));
  cell.classList.toggle("has-code", hasCode(method));
  cell.title = `${name}\n${kind.label}`;
  return cell;
}

/** A label calls nothing, so its total would repeat its self. */
function shownCostCount() {
  return state.listsLabels ? figures.length : costColumns.length;
}

/** @param {number} method */
function rowId(method) {
  return `method-${method}`;
}

/**
 * @param {number} method
 * @param {number} index The row's place in the table.
 */
function methodRow(method, index) {
  const { selection } = state.tree;
  const costs = costCells("div", selection, selection.methodCosts(), method);
  const cells = [...costs.slice(0, shownCostCount()), nameCell(method)];
  for (const cell of cells) cell.role = "gridcell";
  const row = element("div", "", ...cells);
  row.id = rowId(method);
  row.role = "row";
  row.ariaRowIndex = String(FIRST_ARIA_ROW + index);
  row.style.top = `${index * ROW_HEIGHT}px`;
  return row;
}

/**
 * @param {Int32Array} methods
 * @param {number} first
 * @param {number} end
 */
function fillRows(methods, first, end) {
  const inView = methods.subarray(first, end);
  const rows = Array.from(inView, (method, offset) => methodRow(method, first + offset));
  methodRows.replaceChildren(...rows);
}

/** @param {Int32Array} methods */
function resetScroll(methods) {
  methodRows.style.height = `${methods.length * ROW_HEIGHT}px`;
  methodTable.ariaRowCount = String(methods.length + 1);
  methodTable.scrollTop = 0;
}

// Keeping the rows when only the selection changes lets a double click land on one element.
const fillRowsIfChanged = rememberLast(fillRows);
const resetScrollIfChanged = rememberLast(resetScroll);

function markSelectedRow() {
  const selectedId = rowId(state.selectedMethod);
  for (const row of methodRows.children) row.ariaSelected = String(row.id === selectedId);
  const isInView = document.getElementById(selectedId) !== null;
  methodTable.setAttribute("aria-activedescendant", isInView ? selectedId : "");
}

function renderHeaders() {
  const sort = methodSort();
  const order = isSortedBySize() ? "other" : sort.order;
  const texts = costColumns.map(({ label, figure }) =>
    state.listsLabels ? figure.heading : label,
  );
  texts.push(state.listsLabels ? labelNouns(state.event).singular : frameNouns(state.event).frame);
  for (const [column, header] of headers.entries()) {
    header.children[0].textContent = texts[column];
    header.hidden = column >= shownCostCount() && column < costColumns.length;
    header.ariaSort = column === sort.column ? order : null;
  }
}

export function renderMethods() {
  const methods = listedMethods();
  resetScrollIfChanged(methods);
  const { scrollTop, clientHeight } = methodTable;
  const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  const end = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS;
  fillRowsIfChanged(methods, first, end);
  markSelectedRow();
  renderHeaders();
}

/** @param {number} index */
function scrollIntoView(index) {
  const withRowAtTop = index * ROW_HEIGHT;
  // The sticky header takes one row of the view.
  const withRowAtBottom = withRowAtTop + 2 * ROW_HEIGHT - methodTable.clientHeight;
  methodTable.scrollTop = clamp(methodTable.scrollTop, withRowAtBottom, withRowAtTop);
}

/** @returns {KeyActions} */
export function methodKeys() {
  const methods = listedMethods();
  if (methods.length === 0) return {};
  const current = methods.indexOf(state.selectedMethod);
  const page = Math.floor(methodTable.clientHeight / ROW_HEIGHT) - 1;
  /** @param {number} distance */
  const moveBy = (distance) => {
    const index = clamp(current + distance, 0, methods.length - 1);
    scrollIntoView(index);
    selectMethod(methods[index], NO_STEP);
  };
  return {
    ArrowUp: () => moveBy(-1),
    ArrowDown: () => moveBy(1),
    PageUp: () => moveBy(-page),
    PageDown: () => moveBy(page),
    Home: () => moveBy(-methods.length),
    End: () => moveBy(methods.length),
    Enter: () => findInFlame(methods[Math.max(0, current)]),
  };
}

/** @param {MouseEvent} event */
function methodUnderPointer(event) {
  const row = /** @type {Element} */ (event.target).closest("[role=row]");
  return row ? listedMethods()[Number(row.ariaRowIndex) - FIRST_ARIA_ROW] : NONE;
}

export function connectMethods() {
  methodTable.style.setProperty("--row-height", `${ROW_HEIGHT}px`);
  for (const [column, header] of headers.entries()) {
    byId("method-header").append(header);
    header.addEventListener("click", () => sortMethodsBy(column));
  }
  methodTable.addEventListener("scroll", renderMethods);
  methodRows.addEventListener("click", (event) => selectMethod(methodUnderPointer(event)));
  methodRows.addEventListener("dblclick", () => {
    if (state.selectedMethod !== NONE) findInFlame(state.selectedMethod);
  });
}
