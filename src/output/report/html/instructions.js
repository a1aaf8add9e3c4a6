// The instructions of one listing, as a table.

import { button, element, tableOf } from "page/dom.js";
import { formatCount, formatInteger } from "page/format.js";
import { NONE } from "page/helpers.js";
import { sourceText } from "page/profile.js";

/** @import { Excerpt, Listing, Row } from "page/listings.js" */

const HEADINGS = ["Self", "In calls", "Offset", "Instruction"];

/** @param {number} offset */
function formatOffset(offset) {
  return `0x${offset.toString(16).padStart(4, "0")}`;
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

export class InstructionTable {
  /**
   * @param {Excerpt} excerpt
   * @param {boolean} showsHostCode
   * @param {(row: Row) => void} goTo Follows a jump.
   */
  constructor(excerpt, showsHostCode, goTo) {
    const { listing } = excerpt;
    this.excerpt = excerpt;
    this.goTo = goTo;
    this.targets = new Set(listing.rows.map((row) => row[6]));
    /** @type {Map<number, HTMLElement>} */
    this.rowsByOffset = new Map();
    this.table = tableOf(HEADINGS, []);

    let lastScope = NONE;
    let skipped = 0;
    for (const row of listing.rows) {
      const [offset, scope] = row;
      if (!showsHostCode && !excerpt.has(row)) {
        skipped++;
        continue;
      }
      this.addGap(skipped);
      skipped = 0;
      if (scope !== lastScope)
        this.table.append(
          ...scopeRows(listing, listing.scopes[scope], listing.scopes[lastScope] ?? []),
        );
      lastScope = scope;
      const made = this.instructionRow(row);
      this.rowsByOffset.set(offset, made);
      this.table.append(made);
    }
    this.addGap(skipped);
  }

  /** @param {number} count */
  addGap(count) {
    if (count === 0) return;
    const blanks = HEADINGS.slice(1).map(() => element("td", ""));
    const text = `⋯ ${formatCount(count, "instruction")} of other methods`;
    this.table.append(element("tr", "muted", ...blanks, element("td", "", text)));
  }

  /** @param {Row} row */
  instructionRow(row) {
    const [offset, , samples, callSamples, text, note, target, mayBePatched] = row;
    const { listing, has, hottest, isInlined } = this.excerpt;
    const arrow = this.targets.has(offset) ? "▸" : "";
    const place = arrow + formatOffset(offset) + (mayBePatched ? "*" : " ");
    const jump = () => this.goTo(listing.rows.find((other) => other[0] === target) ?? row);
    const made = element(
      "tr",
      "instruction",
      ...[samples, callSamples].map((count) =>
        element("td", "", count === 0 ? "" : formatInteger(count)),
      ),
      element("td", "muted", place),
      element(
        "td",
        "",
        target === null ? text : button("link", text, jump),
        element("span", "muted", note === "" ? "" : `  ; ${note}`),
      ),
    );
    made.dataset.offset = String(offset);
    if (isInlined) made.classList.add(has(row) ? "inlined" : "muted");
    // From this, page.css tints the row.
    if (hottest && samples > 0 && has(row))
      made.style.setProperty("--heat", (samples / hottest[2]).toFixed(2));
    return made;
  }
}
