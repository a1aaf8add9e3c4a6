// A box in words: the tooltip under the pointer and the line in the footer.

const tooltip = byId("tooltip");
const TOOLTIP_OFFSET = 14;
const TOOLTIP_NAME_LIMIT = 600;

/**
 * @param {CallTree} tree
 * @param {number} box
 */
function boxName(tree, box) {
  return box === ROOT_BOX ? "all" : profile.functions.name[tree.boxes.method[box]];
}

/**
 * @param {SampleSelection} selection
 * @param {{before: number, after: number}} weight
 */
function weightCells(selection, weight) {
  const before = selection.shareBefore(weight.before);
  const after = selection.shareAfter(weight.after);
  return profile.isDiff
    ? [formatShare(before), formatShare(after), formatChange(after - before)]
    : [formatShare(after), `${formatWeight(weight.after)} ${profile.unit}`];
}

/**
 * @param {SampleSelection} selection
 * @param {{before: number, after: number}} weight
 */
function describeWeight(selection, weight) {
  const cells = weightCells(selection, weight);
  return profile.isDiff ? `${cells[0]} → ${cells[1]} (${cells[2]})` : `${cells[0]} (${cells[1]})`;
}

/**
 * @param {CallTree} tree
 * @param {number} box
 */
function boxWeight({ boxes }, box) {
  return { before: boxes.before[box], after: boxes.after[box] };
}

/** @param {(string | Node)[][]} rows */
function tooltipTable(rows) {
  return element("table", "", ...rows.map((cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)))));
}

const fillTooltip = rememberLast((/** @type {CallTree} */ tree, /** @type {number} */ box) => {
  const { self, kindShares } = tree.details(box);
  const name = boxName(tree, box);
  const weightRows = [["Total", ...weightCells(tree.selection, boxWeight(tree, box))]];
  // Among callers, self weight is always zero.
  if (!tree.reversed && box !== ROOT_BOX) weightRows.push(["Self", ...weightCells(tree.selection, self)]);
  if (profile.isDiff) weightRows.unshift(["", "Before", "After", "Change"]);
  const kindRows = profile.kinds
    .map((kind, index) => ({ ...kind, share: kindShares[index] }))
    .filter(({ share }) => share > 0)
    .sort((a, b) => b.share - a.share)
    .map(({ label, color, share }) => [element("span", "", profile.isDiff ? "" : swatch(color), label), formatShare(share)]);
  tooltip.replaceChildren(
    element("b", "", wrappable(name.length > TOOLTIP_NAME_LIMIT ? `${name.slice(0, TOOLTIP_NAME_LIMIT)}…` : name)),
    element("p", "muted", box === ROOT_BOX ? "" : profile.functions.file[tree.boxes.method[box]]),
    tooltipTable(weightRows),
    tooltipTable(kindRows),
  );
});

/**
 * @param {number} box
 * @param {number} x In the window.
 * @param {number} y In the window.
 */
function showTooltip(box, x, y) {
  fillTooltip(state.tree, box);
  tooltip.hidden = false;
  const { offsetWidth, offsetHeight } = tooltip;
  const fitsBelow = y + TOOLTIP_OFFSET + offsetHeight < innerHeight;
  tooltip.style.left = `${clamp(x + TOOLTIP_OFFSET, 0, innerWidth - offsetWidth - 4)}px`;
  tooltip.style.top = `${Math.max(0, fitsBelow ? y + TOOLTIP_OFFSET : y - TOOLTIP_OFFSET - offsetHeight)}px`;
}

/**
 * For the keyboard: in the graph's emptiest corner, where it does not hide the next frame.
 * @param {number} box
 */
function showDockedTooltip(box) {
  fillTooltip(state.tree, box);
  tooltip.hidden = false;
  const { right, top, bottom } = flameCanvas.getBoundingClientRect();
  tooltip.style.left = `${Math.max(0, right - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${state.flipped ? top : bottom - tooltip.offsetHeight}px`;
}

function hideTooltip() {
  tooltip.hidden = true;
}

function describeSelected() {
  const { tree, selectedBox, selectedMethod } = state;
  if (state.view === "methods") return selectedMethod === NONE ? "" : profile.functions.name[selectedMethod];
  if (selectedBox === NONE) return "";
  return `${describeWeight(tree.selection, boxWeight(tree, selectedBox))} ${boxName(tree, selectedBox)}`;
}
