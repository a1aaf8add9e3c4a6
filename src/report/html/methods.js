// The method table. Only the rows in view exist as elements.

/** As in page.css. */
const METHOD_ROW_HEIGHT = 24;
const METHOD_OVERSCAN_ROWS = 8;
const methodTable = byId("methods");
const methodRows = byId("method-rows");

/** @typedef {{column: Column | null, descending: boolean}} MethodSort No column means by name. */

/** @type {MethodSort} */
let methodSort = { column: costColumns.find(({ type }) => type === "change") ?? costColumns[0], descending: true };

const sortedMethods = rememberLast((/** @type {SampleSelection} */ selection, /** @type {MethodSort} */ { column, descending }) => {
  const names = profile.functions.name;
  const costs = selection.methodCosts();
  const { before, after } = costs.total;
  const direction = descending ? -1 : 1;
  /** @type {(a: number, b: number) => number} */
  const byName = (a, b) => Number(names[a] > names[b]) - Number(names[a] < names[b]);
  if (!column) return keysInUse(costs).sort((a, b) => direction * byName(a, b));
  // Changes sort by size, since a large gain matters as much as a large loss.
  const values = after.map((_, method) => Math.abs(column.value(selection, costs, method)));
  const breadths = after.map((weight, method) => selection.breadth(before[method], weight));
  return keysInUse(costs).sort((a, b) => direction * (values[a] - values[b]) || breadths[b] - breadths[a] || byName(a, b));
});

const filterMethods = rememberLast((/** @type {Int32Array} */ methods, /** @type {Search | null} */ search) =>
  search ? methods.filter((method) => search.matchesMethod[method]) : methods,
);

function listedMethods() {
  return filterMethods(sortedMethods(state.tree.selection, methodSort), state.search);
}

const methodHeaders = [...costColumns, null].map((column) => {
  const header = element("div", "", element("button", "", column?.label ?? "Method"));
  header.role = "columnheader";
  return { column, header };
});

/** @param {string} name */
function nameParts(name) {
  const bare = withoutArguments(name);
  const short = withoutPackage(bare);
  const start = bare.endsWith(short) ? bare.length - short.length : 0;
  return [element("span", "muted", name.slice(0, start)), element("span", "", name.slice(start))];
}

/**
 * @param {number} method
 * @param {number} index
 */
function methodRow(method, index) {
  const { selection } = state.tree;
  const name = profile.functions.name[method];
  const kind = profile.kinds[selection.methodKinds()[method]];
  const nameCell = element("div", "method-name", profile.isDiff ? "" : swatch(kind.color), ...nameParts(name));
  nameCell.title = `${name}\n${kind.label}`;
  const cells = [...costColumns.map((column) => costCell("div", column, column.value(selection, selection.methodCosts(), method))), nameCell];
  for (const cell of cells) cell.role = "gridcell";
  const row = element("div", "", ...cells);
  row.id = `method-${method}`;
  row.role = "row";
  row.ariaRowIndex = String(index + 2);
  row.style.top = `${index * METHOD_ROW_HEIGHT}px`;
  return row;
}

// Keeping the rows when only the selection changes lets a double click land on one element.
const fillMethodRows = rememberLast((/** @type {Int32Array} */ methods, /** @type {number} */ first, /** @type {number} */ end) => {
  methodRows.replaceChildren(...Array.from(methods.subarray(first, end), (method, offset) => methodRow(method, first + offset)));
});

const resetMethodScroll = rememberLast((/** @type {Int32Array} */ methods) => {
  methodRows.style.height = `${methods.length * METHOD_ROW_HEIGHT}px`;
  methodTable.ariaRowCount = String(methods.length + 1);
  methodTable.scrollTop = 0;
});

function renderMethods() {
  const methods = listedMethods();
  resetMethodScroll(methods);
  const { scrollTop, clientHeight } = methodTable;
  const first = Math.max(0, Math.floor(scrollTop / METHOD_ROW_HEIGHT) - METHOD_OVERSCAN_ROWS);
  fillMethodRows(methods, first, Math.ceil((scrollTop + clientHeight) / METHOD_ROW_HEIGHT) + METHOD_OVERSCAN_ROWS);
  const selectedId = `method-${state.selectedMethod}`;
  for (const row of methodRows.children) row.ariaSelected = String(row.id === selectedId);
  methodTable.setAttribute("aria-activedescendant", document.getElementById(selectedId) ? selectedId : "");
  const order = methodSort.descending ? "descending" : "ascending";
  for (const { column, header } of methodHeaders) header.ariaSort = column === methodSort.column ? order : null;
}

/** @returns {Record<string, () => void>} */
function methodKeys() {
  const methods = listedMethods();
  if (methods.length === 0) return {};
  const current = methods.indexOf(state.selectedMethod);
  const page = Math.floor(methodTable.clientHeight / METHOD_ROW_HEIGHT) - 1;
  /** @param {number} distance */
  const moveBy = (distance) => () => {
    const index = clamp(current + distance, 0, methods.length - 1);
    const top = index * METHOD_ROW_HEIGHT;
    // The sticky header takes one row of the view.
    methodTable.scrollTop = clamp(methodTable.scrollTop, top + 2 * METHOD_ROW_HEIGHT - methodTable.clientHeight, top);
    update({ selectedMethod: methods[index], selectedBox: NONE });
  };
  return {
    ArrowUp: moveBy(-1),
    ArrowDown: moveBy(1),
    PageUp: moveBy(-page),
    PageDown: moveBy(page),
    Home: moveBy(-methods.length),
    End: moveBy(methods.length),
    Enter: () => findInFlame(methods[Math.max(0, current)]),
  };
}

/** @param {MouseEvent} event */
function methodUnderPointer(event) {
  const row = /** @type {Element} */ (event.target).closest("[role=row]");
  return row ? listedMethods()[Number(row.ariaRowIndex) - 2] : NONE;
}

function connectMethods() {
  for (const { column, header } of methodHeaders) {
    byId("method-header").append(header);
    header.addEventListener("click", () => {
      methodSort = { column, descending: column === methodSort.column ? !methodSort.descending : column !== null };
      renderMethods();
    });
  }
  methodTable.addEventListener("scroll", renderMethods);
  methodRows.addEventListener("click", (event) => update({ selectedMethod: methodUnderPointer(event), selectedBox: NONE }));
  methodRows.addEventListener("dblclick", () => {
    if (state.selectedMethod !== NONE) findInFlame(state.selectedMethod);
  });
}
