// The numeric columns that the method table and the hot lines share.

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
  const before = (selection, costs, key) => selection.shareBefore(costs[cost].before[key]);
  /** @type {Column["value"]} */
  const after = (selection, costs, key) => selection.shareAfter(costs[cost].after[key]);
  if (!profile.isDiff) {
    return [
      { label: `${label} %`, type: "share", value: after },
      { label, type: "weight", value: (_, costs, key) => costs[cost].after[key] },
    ];
  }
  return [
    { label: `${label} before`, type: "share", value: before },
    { label: `${label} after`, type: "share", value: after },
    { label: `${label} change`, type: "change", value: (...row) => after(...row) - before(...row) },
  ];
}

const costColumns = [...columnsFor("self", "Self"), ...columnsFor("total", "Total")];

/**
 * @param {string} tag
 * @param {Column} column
 * @param {number} value
 */
function costCell(tag, { type }, value) {
  if (type === "weight") return element(tag, "muted", formatWeight(value));
  if (type === "change") {
    const text = formatChange(value);
    const direction = value > 0 ? "grew" : "shrank";
    return element(tag, text === formatChange(0) ? "muted" : direction, text);
  }
  const cell = element(tag, value === 0 ? "muted" : "share", formatShare(value));
  cell.style.setProperty("--share", value.toFixed(4));
  return cell;
}

/**
 * The keys that have any weight.
 * @param {Costs} costs
 */
function keysInUse({ total }) {
  return Int32Array.from(total.after, (_, key) => key).filter((key) => total.before[key] + total.after[key] > 0);
}
