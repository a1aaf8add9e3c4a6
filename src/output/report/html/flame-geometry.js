// Where the flame graph's boxes are on its canvas.

import { snapToPixel } from "page/dom.js";
import { flameScroller } from "page/elements.js";
import { clamp } from "page/helpers.js";
import { state } from "page/state.js";

export const ROW_HEIGHT = 18;
const NARROWEST_BOX = 1;

/** How far the graph is scrolled away from its root. */
export function scrolledDistance() {
  // A flipped scroller counts from the bottom, in negative numbers.
  return Math.abs(flameScroller.scrollTop);
}

/**
 * Converts between boxes and CSS pixels, for the zoom, size and scroll at the time of its making.
 * A "position" is in the tree's own units, those of a box's `left` and `breadth`.
 */
export class FlameGeometry {
  constructor() {
    this.boxes = state.tree.boxes;
    this.flipped = state.flipped;
    this.width = flameScroller.clientWidth;
    this.height = flameScroller.clientHeight;
    this.scrolled = scrolledDistance();
    this.origin = this.boxes.left[state.zoomBox];
    this.scale = this.width / this.boxes.breadth[state.zoomBox];
    this.firstRow = Math.floor(this.scrolled / ROW_HEIGHT);
    this.lastRow = Math.floor((this.scrolled + this.height) / ROW_HEIGHT);
  }

  /** @param {number} box */
  isWideEnough(box) {
    return this.boxes.breadth[box] * this.scale >= NARROWEST_BOX;
  }

  /** @param {number} position */
  xOf(position) {
    return snapToPixel(clamp((position - this.origin) * this.scale, 0, this.width));
  }

  /** @param {number} box */
  leftOf(box) {
    return this.xOf(this.boxes.left[box]);
  }

  /** @param {number} box */
  rightOf(box) {
    return this.xOf(this.boxes.left[box] + this.boxes.breadth[box]);
  }

  /** @param {number} box */
  topOf(box) {
    const offset = this.boxes.row[box] * ROW_HEIGHT - this.scrolled;
    return snapToPixel(this.flipped ? this.height - offset - ROW_HEIGHT : offset);
  }

  /** @param {number} x */
  positionAt(x) {
    return this.origin + x / this.scale;
  }

  /** @param {number} y */
  rowAt(y) {
    const offset = this.flipped ? this.height - y : y;
    return Math.floor((offset + this.scrolled) / ROW_HEIGHT);
  }
}
