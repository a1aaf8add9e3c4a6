// The Code tab: the instructions of the selected method, with their samples.

import { button, byId, element, setText, tableOf } from "page/dom.js";
import { formatCount, formatInteger, formatTime } from "page/format.js";
import { NONE, rememberLast } from "page/helpers.js";
import { describeFate, describeScope, listingsOf } from "page/jit-data.js";
import { profile, sourceText } from "page/profile.js";
import { state } from "page/state.js";

/** @import { JitData, Listing, Row } from "page/jit-data.js" */

const HEADINGS = ["Self", "In calls", "Offset", "Instruction"];

/** @param {number} offset */
function formatOffset(offset) {
  return `0x${offset.toString(16).padStart(4, "0")}`;
}

/** @param {HTMLElement | undefined} row */
function goTo(row) {
  if (!row) return;
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

/**
 * Rows for the frames in which a scope differs from the one before it.
 * @param {Listing} listing
 * @param {number[]} scope
 * @param {number[]} before
 */
function scopeRows({ positions }, scope, before) {
  /** @type {(depth: number, ...parts: (string | Node)[]) => HTMLElement} */
  const comment = (depth, ...parts) => {
    const cell = element("td", "scope", ...parts);
    cell.style.paddingLeft = `${depth + 0.5}em`;
    return element("tr", "", ...HEADINGS.slice(1).map(() => element("td", "")), cell);
  };
  if (scope.length === 0) return [comment(0, "no source line")];
  const differing = scope.findIndex((position, depth) => position !== before[depth]);
  const first = differing === NONE ? scope.length - 1 : differing;
  return scope.slice(first).map((position, index) => {
    const [method, file, line] = positions[position];
    return comment(
      first + index,
      line === 0 ? method : `${method}:${line}`,
      element("b", "", ` ${sourceText(file, line)}`),
    );
  });
}

/** The instructions of one listing, as a table. */
class InstructionTable {
  /** @param {Listing} listing */
  constructor(listing) {
    this.targets = new Set(listing.rows.map((row) => row[6]));
    this.hottest = listing.rows.reduce(
      (best, row) => (row[2] > best[2] ? row : best),
      listing.rows[0],
    );
    /** @type {Map<number, HTMLElement>} */
    this.rowsByOffset = new Map();
    this.table = tableOf(HEADINGS, []);

    let lastScope = NONE;
    for (const row of listing.rows) {
      const [offset, scope] = row;
      if (scope !== lastScope)
        this.table.append(
          ...scopeRows(listing, listing.scopes[scope], listing.scopes[lastScope] ?? []),
        );
      lastScope = scope;
      const made = this.instructionRow(row);
      this.rowsByOffset.set(offset, made);
      this.table.append(made);
    }
  }

  /** @param {Row} row */
  instructionRow([offset, , samples, callSamples, text, note, target, mayBePatched]) {
    const arrow = this.targets.has(offset) ? "▸" : "";
    const place = arrow + formatOffset(offset) + (mayBePatched ? "*" : " ");
    const code =
      target === null ? text : button("link", text, () => goTo(this.rowsByOffset.get(target)));
    const row = element(
      "tr",
      "instruction",
      ...[samples, callSamples].map((count) =>
        element("td", "", count === 0 ? "" : formatInteger(count)),
      ),
      element("td", "muted", place),
      element("td", "", code, element("span", "muted", note === "" ? "" : `  ; ${note}`)),
    );
    // From this, page.css tints the row.
    if (samples > 0) row.style.setProperty("--heat", (samples / this.hottest[2]).toFixed(2));
    return row;
  }
}

/**
 * @param {Listing} listing
 * @param {string | null} selected The selected method, if any.
 */
function entryFor(listing, selected) {
  const { label, tier, size, startMs, samples } = listing.compilation;
  const host = selected !== null && listing.method !== selected ? "Inlined in " : "";
  const facts = [
    `tier ${tier}`,
    formatCount(size, "byte"),
    `compiled at ${formatTime(startMs)}`,
    describeFate(listing.compilation),
  ].join(", ");
  const title = element(
    "b",
    "",
    `${host}${listing.method}, ${label}: ${formatCount(samples, "sample")}`,
  );
  const entry = element(
    "details",
    "",
    element("summary", "", title, element("span", "muted", ` ${facts}`)),
  );
  const fill = () => {
    const { table, rowsByOffset, hottest } = new InstructionTable(listing);
    entry.append(
      button("link", "Go to the hottest instruction", () => goTo(rowsByOffset.get(hottest[0]))),
      table,
    );
  };
  entry.addEventListener("toggle", fill, { once: true });
  return entry;
}

/**
 * @param {JitData} jit
 * @param {number} method
 */
function fillMachineCode(jit, method) {
  const name = method === NONE ? null : profile.functions.name[method];
  const own = name === null ? [] : listingsOf(name);
  const entries =
    own.length > 0
      ? own.map((listing) => entryFor(listing, name))
      : jit.listings.map((listing) => entryFor(listing, null));
  entries[0]?.setAttribute("open", "");
  byId("listings").replaceChildren(...entries);

  const parts = [];
  if (name !== null && own.length === 0) parts.push(`The page has no machine code of ${name}.`);
  parts.push(
    "This tab has the code with the most samples; jitprof annotate shows any.",
    describeScope(),
    jit.caveats,
  );
  setText("code-note", parts.join(" "));
}

const fillMachineCodeIfChanged = rememberLast(fillMachineCode);

export function renderMachineCode() {
  if (profile.jit) fillMachineCodeIfChanged(profile.jit, state.selectedMethod);
}
