// The flame graph's scrolling, pointer and keys.

/** Rows kept in view beyond the selected one. */
const SCROLL_MARGIN_ROWS = 2;

const zoomedRowCount = rememberLast((/** @type {CallTree} */ tree, /** @type {number} */ box) => tree.rowCount(box));

function renderFlame() {
  flameScroller.classList.toggle("flipped", state.flipped);
  byId("flame-extent").style.height = `${zoomedRowCount(state.tree, state.zoomBox) * FLAME_ROW_HEIGHT}px`;
  new FlamePainter().paint();
}

/** @param {number} row */
function scrollToRow(row) {
  const scrolled = Math.abs(flameScroller.scrollTop);
  const least = (row + 1 + SCROLL_MARGIN_ROWS) * FLAME_ROW_HEIGHT - flameScroller.clientHeight;
  const most = Math.max(0, row - SCROLL_MARGIN_ROWS) * FLAME_ROW_HEIGHT;
  // A row far out of view goes to the start, which leaves room for what it calls.
  const wanted = least - scrolled > FLAME_ROW_HEIGHT * (SCROLL_MARGIN_ROWS + 1) ? most : clamp(scrolled, least, most);
  if (wanted === scrolled) return;
  flameScroller.scrollTop = state.flipped ? -wanted : wanted;
  renderFlame();
}

/** @param {MouseEvent} event */
function boxUnderPointer(event) {
  const { tree } = state;
  const { boxes } = tree;
  const geometry = flameGeometry();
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
 * The next box in a row within the zoom: a sibling, or else a visible cousin.
 * @param {number} box
 * @param {1 | -1} step
 */
function boxBeside(box, step) {
  const { tree, zoomBox } = state;
  const { boxes } = tree;
  const { isWideEnough } = flameGeometry();
  const row = boxes.row[box];
  for (let from = box; boxes.row[from] > boxes.row[zoomBox]; from = boxes.parent[from]) {
    const parent = boxes.parent[from];
    for (let sibling = from + step; sibling >= boxes.firstChild[parent] && sibling < boxes.childEnd[parent]; sibling += step) {
      if (from === box) return sibling;
      const pending = [sibling];
      for (let next = pending.pop(); next !== undefined; next = pending.pop()) {
        if (!isWideEnough(next)) continue;
        if (boxes.row[next] === row) return next;
        tree.expand(next);
        const first = boxes.firstChild[next];
        const last = boxes.childEnd[next] - 1;
        for (let index = 0; index <= last - first; index++) pending.push(step > 0 ? last - index : first + index);
      }
    }
  }
  return NONE;
}

/**
 * The widest child, or above the zoom the only one that is drawn.
 * @param {number} box
 */
function boxWithin(box) {
  const { tree, zoomBox } = state;
  const row = tree.boxes.row[box];
  return row < tree.boxes.row[zoomBox] ? tree.follow(tree.pathTo(zoomBox).slice(0, row + 1)) : tree.findChild(box, () => true);
}

/** @param {(box: number) => number} neighbourOf */
function moveSelection(neighbourOf) {
  const box = state.selectedBox === NONE ? state.zoomBox : neighbourOf(state.selectedBox);
  if (box === NONE) return;
  selectBox(box);
  showDockedTooltip(box);
}

/** @returns {Record<string, () => void>} */
function flameKeys() {
  if (state.tree.selection.isEmpty) return {};
  const { boxes } = state.tree;
  const outwards = () => moveSelection((box) => boxes.parent[box]);
  const inwards = () => moveSelection(boxWithin);
  const selected = state.selectedBox === NONE ? state.zoomBox : state.selectedBox;
  return {
    ArrowUp: state.flipped ? inwards : outwards,
    ArrowDown: state.flipped ? outwards : inwards,
    ArrowLeft: () => moveSelection((box) => boxBeside(box, -1)),
    ArrowRight: () => moveSelection((box) => boxBeside(box, 1)),
    Enter: () => zoomTo(selected),
    Backspace: () => zoomTo(Math.max(ROOT_BOX, boxes.parent[state.zoomBox]), selected),
  };
}

function connectFlame() {
  flameScroller.addEventListener("scroll", renderFlame);
  flameScroller.addEventListener("wheel", hideTooltip, { passive: true });
  flameScroller.addEventListener("mouseleave", hideTooltip);
  flameScroller.addEventListener("mousemove", (event) => {
    const box = boxUnderPointer(event);
    flameScroller.style.cursor = box === NONE ? "" : "pointer";
    if (box === NONE) hideTooltip();
    else showTooltip(box, event.clientX, event.clientY);
  });
  flameScroller.addEventListener("click", (event) => {
    const box = boxUnderPointer(event);
    if (box === NONE) return;
    if (event.shiftKey) selectBox(box);
    else zoomTo(box);
  });
}
