// The pointer and the keys in the flame graph.

import { selectBox, zoomTo } from "page/actions.js";
import { ROOT_BOX } from "page/call-tree.js";
import { flameScroller } from "page/elements.js";
import { FlameGeometry } from "page/flame-geometry.js";
import { renderFlame } from "page/flame.js";
import { NONE } from "page/helpers.js";
import { NO_STEP, state } from "page/state.js";
import { hideTooltip, showBoxTooltip, showDockedTooltip } from "page/tooltip.js";

/** @import { KeyActions } from "page/actions.js" */

/** @typedef {1 | -1} Step To the right or to the left. */

/** @param {MouseEvent} event */
function boxUnderPointer(event) {
  const { tree } = state;
  const { boxes } = tree;
  const geometry = new FlameGeometry();
  const bounds = flameScroller.getBoundingClientRect();
  const x = event.clientX - bounds.left;
  const row = geometry.rowAt(event.clientY - bounds.top);
  if (tree.selection.isEmpty || x >= geometry.width || row < 0) return NONE;

  const position = geometry.positionAt(x);
  let box = state.zoomBox;
  while (boxes.row[box] > row) box = boxes.parent[box];
  while (box !== NONE && boxes.row[box] < row) {
    if (!geometry.isWideEnough(box)) return NONE;
    box = tree.findChild(box, (child) => position < boxes.left[child] + boxes.breadth[child]);
  }
  return box;
}

/**
 * @param {number} box Any but the root.
 * @param {Step} step
 */
function nextSibling(box, step) {
  const { boxes } = state.tree;
  const parent = boxes.parent[box];
  const sibling = box + step;
  return sibling >= boxes.firstChild[parent] && sibling < boxes.childEnd[parent] ? sibling : NONE;
}

/**
 * The first visible box of a row that one meets when stepping through a subtree.
 * @param {number} top The subtree's root.
 * @param {number} row
 * @param {Step} step
 * @param {FlameGeometry} geometry
 */
function firstVisibleInRow(top, row, step, geometry) {
  const { tree } = state;
  const { boxes } = tree;
  const pending = [top];
  for (let box = pending.pop(); box !== undefined; box = pending.pop()) {
    if (!geometry.isWideEnough(box)) continue;
    if (boxes.row[box] === row) return box;
    tree.expand(box);
    const first = boxes.firstChild[box];
    const last = boxes.childEnd[box] - 1;
    // The child that is pushed last is visited first.
    for (let index = 0; index <= last - first; index++) {
      pending.push(step > 0 ? last - index : first + index);
    }
  }
  return NONE;
}

/**
 * The next box in the same row, within the zoom: a sibling, or else a visible cousin.
 * @param {number} box
 * @param {Step} step
 */
function boxBeside(box, step) {
  const { boxes } = state.tree;
  const row = boxes.row[box];
  const zoomRow = boxes.row[state.zoomBox];
  if (row <= zoomRow) return NONE;
  const sibling = nextSibling(box, step);
  if (sibling !== NONE) return sibling;

  const geometry = new FlameGeometry();
  for (let above = boxes.parent[box]; boxes.row[above] > zoomRow; above = boxes.parent[above]) {
    for (let aunt = nextSibling(above, step); aunt !== NONE; aunt = nextSibling(aunt, step)) {
      const cousin = firstVisibleInRow(aunt, row, step, geometry);
      if (cousin !== NONE) return cousin;
    }
  }
  return NONE;
}

/**
 * The widest child of a box. On the way from the root to the zoom, it is the one that is drawn.
 * @param {number} box
 */
function boxWithin(box) {
  const { tree, zoomBox } = state;
  const row = tree.boxes.row[box];
  if (row < tree.boxes.row[zoomBox]) return tree.follow(tree.pathTo(zoomBox).slice(0, row + 1));
  return tree.findChild(box, () => true);
}

/** @param {(box: number) => number} neighbourOf */
function moveSelection(neighbourOf) {
  const box = state.selectedBox === NONE ? state.zoomBox : neighbourOf(state.selectedBox);
  if (box === NONE) return;
  selectBox(box, NO_STEP);
  showDockedTooltip(box);
}

/** @returns {KeyActions} */
export function flameKeys() {
  if (state.tree.selection.isEmpty) return {};
  const { boxes } = state.tree;
  const outwards = () => moveSelection((box) => boxes.parent[box]);
  const inwards = () => moveSelection(boxWithin);
  const selected = state.selectedBox === NONE ? state.zoomBox : state.selectedBox;
  const aroundZoom = state.zoomBox === ROOT_BOX ? ROOT_BOX : boxes.parent[state.zoomBox];
  return {
    ArrowUp: state.flipped ? inwards : outwards,
    ArrowDown: state.flipped ? outwards : inwards,
    ArrowLeft: () => moveSelection((box) => boxBeside(box, -1)),
    ArrowRight: () => moveSelection((box) => boxBeside(box, 1)),
    Enter: () => zoomTo(selected),
    Backspace: () => zoomTo(aroundZoom, selected),
  };
}

/** @param {MouseEvent} event */
function onMouseMove(event) {
  const box = boxUnderPointer(event);
  if (box === NONE) {
    flameScroller.style.cursor = "";
    hideTooltip();
  } else {
    flameScroller.style.cursor = "pointer";
    showBoxTooltip(box, event);
  }
}

/** @param {MouseEvent} event */
function onClick(event) {
  const box = boxUnderPointer(event);
  if (box === NONE) return;
  if (event.shiftKey) {
    selectBox(box);
  } else {
    zoomTo(box);
  }
}

export function connectFlame() {
  flameScroller.addEventListener("scroll", renderFlame);
  flameScroller.addEventListener("wheel", hideTooltip, { passive: true });
  flameScroller.addEventListener("mouseleave", hideTooltip);
  flameScroller.addEventListener("mousemove", onMouseMove);
  flameScroller.addEventListener("click", onClick);
}
