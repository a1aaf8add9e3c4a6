// Choosing a range of equally wide slices of a plot, by dragging or by keys.

import { focusView } from "page/actions.js";
import { clamp } from "page/helpers.js";

/** @import { KeyActions } from "page/actions.js" */
/** @import { BucketRange } from "page/sample-times.js" */

/** Page Up and Page Down cross the plot in this many steps. */
const PAGES = 10;
const MAIN_BUTTON = 0;
/** A pointer that has moved fewer pixels has only clicked. */
const SHORTEST_DRAG = 4;

/**
 * @typedef {object} Plot
 * @property {HTMLElement} element
 * @property {() => number} sliceCount
 * @property {() => BucketRange | null} range
 * @property {(range: BucketRange | null, gesture?: string) => void} choose
 * @property {() => void} render
 * @property {(range: BucketRange) => BucketRange} [widen] Adjusts a dragged range.
 */

export class RangeInput {
  /** @param {Plot} plot */
  constructor(plot) {
    this.plot = plot;
    /**
     * The range that is being dragged out from the slice `anchor`. There is none until the pointer
     * has moved, and the filter follows on release.
     * @type {{anchor: number, startX: number, range: BucketRange | null} | null}
     */
    this.drag = null;
    /** All that the keys do in one visit is one step for Back. */
    this.visits = 0;
  }

  connect() {
    const { element } = this.plot;
    element.addEventListener("focus", () => this.visits++);
    element.addEventListener("pointerdown", (event) => this.startDrag(event));
    element.addEventListener("pointermove", (event) => this.continueDrag(event));
    element.addEventListener("pointerup", () => this.finishDrag());
    element.addEventListener("pointercancel", () => this.cancelDrag());
  }

  shownRange() {
    return this.drag?.range ?? this.plot.range();
  }

  /** @param {BucketRange} range */
  chooseByKey(range) {
    this.plot.choose(range, `${this.plot.element.id} ${this.visits}`);
  }

  /**
   * Without a range, this makes one that starts at the first slice.
   * @param {number} distance In slices.
   */
  moveEnd(distance) {
    const { first, last } = this.plot.range() ?? { first: 0, last: -1 };
    this.chooseByKey({ first, last: clamp(last + distance, first, this.plot.sliceCount() - 1) });
  }

  /** @param {number} distance In slices. */
  move(distance) {
    const range = this.plot.range();
    if (!range) {
      this.moveEnd(distance);
      return;
    }
    const shift = clamp(distance, -range.first, this.plot.sliceCount() - 1 - range.last);
    this.chooseByKey({ first: range.first + shift, last: range.last + shift });
  }

  /**
   * @param {boolean} resize Whether to move the range's end alone.
   * @returns {KeyActions}
   */
  keys(resize) {
    /** @param {number} distance */
    const moveBy = (distance) => (resize ? this.moveEnd(distance) : this.move(distance));
    const count = this.plot.sliceCount();
    const page = Math.ceil(count / PAGES);
    return {
      ArrowLeft: () => moveBy(-1),
      ArrowRight: () => moveBy(1),
      PageUp: () => moveBy(-page),
      PageDown: () => moveBy(page),
      Home: () => moveBy(-count),
      End: () => moveBy(count),
      Enter: focusView,
      Escape: () => (this.plot.range() ? this.plot.choose(null) : focusView()),
    };
  }

  /** @param {PointerEvent} event */
  sliceUnderPointer(event) {
    const { left, width } = this.plot.element.getBoundingClientRect();
    const count = this.plot.sliceCount();
    return clamp(Math.floor(((event.clientX - left) / width) * count), 0, count - 1);
  }

  /** @param {PointerEvent} event */
  startDrag(event) {
    if (event.button !== MAIN_BUTTON) return;
    this.drag = { anchor: this.sliceUnderPointer(event), startX: event.clientX, range: null };
    this.plot.element.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  continueDrag(event) {
    const { drag, plot } = this;
    if (!drag || (!drag.range && Math.abs(event.clientX - drag.startX) < SHORTEST_DRAG)) return;
    const slice = this.sliceUnderPointer(event);
    const range = { first: Math.min(drag.anchor, slice), last: Math.max(drag.anchor, slice) };
    drag.range = plot.widen?.(range) ?? range;
    plot.render();
  }

  /** A mere click leaves no range. */
  finishDrag() {
    if (!this.drag) return;
    const { range } = this.drag;
    this.drag = null;
    this.plot.choose(range);
  }

  cancelDrag() {
    this.drag = null;
    this.plot.render();
  }
}
