// Shows the flame graph, and scrolls it.

import { byId } from "page/dom.js";
import { flameScroller } from "page/elements.js";
import { ROW_HEIGHT, scrolledDistance } from "page/flame-geometry.js";
import { FlamePainter } from "page/flame-paint.js";
import { clamp, rememberLast } from "page/helpers.js";
import { state } from "page/state.js";

/** @import { CallTree } from "page/call-tree.js" */

/** This many rows are kept in view beyond the selected one. */
const MARGIN_ROWS = 2;

/** @type {(tree: CallTree, box: number) => number} */
const rowCount = rememberLast((tree, box) => tree.rowCount(box));

export function renderFlame() {
  flameScroller.classList.toggle("flipped", state.flipped);
  const stacksHeight = rowCount(state.tree, state.zoomBox) * ROW_HEIGHT;
  // The room beyond the stacks lets any box that is zoomed to be brought to the middle.
  const centredHeight =
    scrollThatCentres(state.tree.boxes.row[state.zoomBox]) + flameScroller.clientHeight;
  byId("flame-extent").style.height = `${Math.max(stacksHeight, Math.floor(centredHeight))}px`;
  new FlamePainter().paint();
}

/** @param {number} row */
export function scrollToRow(row) {
  const scrolled = scrolledDistance();
  const withRowAtEnd = (row + 1 + MARGIN_ROWS) * ROW_HEIGHT - flameScroller.clientHeight;
  const withRowAtStart = Math.max(0, row - MARGIN_ROWS) * ROW_HEIGHT;
  // A row that is far out of view goes to the start, which leaves room for what it calls.
  const isFarOut = withRowAtEnd - scrolled > (MARGIN_ROWS + 1) * ROW_HEIGHT;
  const wanted = isFarOut ? withRowAtStart : clamp(scrolled, withRowAtEnd, withRowAtStart);
  scrollFlameTo(wanted);
}

/** @param {number} row */
export function centreRow(row) {
  scrollFlameTo(Math.max(0, scrollThatCentres(row)));
}

/** @param {number} row */
function scrollThatCentres(row) {
  return (row + 0.5) * ROW_HEIGHT - flameScroller.clientHeight / 2;
}

/** @param {number} distance From the root. */
export function scrollFlameTo(distance) {
  if (distance === scrolledDistance()) return;
  flameScroller.scrollTop = state.flipped ? -distance : distance;
  renderFlame();
}
