// The hot lines of the selected method.

const MOST_HOT_LINES = 500;

/**
 * A method's lines, hottest first, as keys of `lines` and `costs`.
 * @param {SampleSelection} selection
 * @param {number} method
 */
function hotLines(selection, method) {
  /** @type {Map<number, number>} */
  const keyOfLine = new Map();
  const keyOfFrame = profile.frames.line.map((line, frame) => {
    if (profile.frames.function[frame] !== method) return NONE;
    const key = keyOfLine.get(line) ?? keyOfLine.size;
    keyOfLine.set(line, key);
    return key;
  });
  const lines = [...keyOfLine.keys()];
  const costs = selection.costsBy(keyOfFrame, lines.length);
  /** @type {(weights: SideWeights, a: number, b: number) => number} */
  const heavierFirst = ({ before, after }, a, b) => selection.breadth(before[b], after[b]) - selection.breadth(before[a], after[a]);
  const keys = keysInUse(costs).sort((a, b) => heavierFirst(costs.self, a, b) || heavierFirst(costs.total, a, b) || lines[a] - lines[b]);
  return { keys, lines, costs };
}

const renderLines = rememberLast((/** @type {SampleSelection} */ selection, /** @type {number} */ method) => {
  if (method === NONE) {
    setText("lines-method", "");
    setText("lines-detail", "Select a method to see its lines.");
    byId("lines-table").hidden = true;
    return;
  }
  const { keys, lines, costs } = hotLines(selection, method);
  const details = [
    profile.functions.file[method],
    keys.length === 0 ? "No samples in this selection." : "",
    keys.length > MOST_HOT_LINES ? `The hottest ${MOST_HOT_LINES} of ${formatCount(keys.length, "line")}.` : "",
  ];
  const rows = Array.from(keys.subarray(0, MOST_HOT_LINES), (key) =>
    element(
      "tr",
      "",
      element("td", "", lines[key] === 0 ? "unknown" : String(lines[key])),
      ...costColumns.map((column) => costCell("td", column, column.value(selection, costs, key))),
    ),
  );
  byId("lines-method").replaceChildren(wrappable(profile.functions.name[method]));
  setText("lines-detail", details.filter(Boolean).join(" · "));
  byId("lines-table").hidden = keys.length === 0;
  byId("lines-rows").replaceChildren(...rows);
});

function connectLines() {
  byId("lines").classList.toggle("diff", profile.isDiff);
  byId("lines-header").append(...["Line", ...costColumns.map(({ label }) => label)].map((label) => element("th", "", label)));
}
