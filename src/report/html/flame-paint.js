// Draws the rows of the flame graph that are in view.

const FLAME_ROW_HEIGHT = 18;
const NARROWEST_BOX = 1;
const NARROWEST_LABELLED_BOX = 26;
const LABEL_PADDING = 4;
const flameCanvas = /** @type {HTMLCanvasElement} */ (byId("flame-canvas"));
const flameScroller = byId("flame");

/** Converts between boxes and canvas positions for the present zoom, size and scroll. */
function flameGeometry() {
  const { tree, zoomBox, flipped } = state;
  const { boxes } = tree;
  const { clientWidth: width, clientHeight: height } = flameScroller;
  // A flipped scroller counts from the bottom, in negative numbers.
  const scrolled = Math.abs(flameScroller.scrollTop);
  const origin = boxes.left[zoomBox];
  const scale = width / boxes.breadth[zoomBox];
  /** @param {number} position */
  const xOf = (position) => snapToPixel(clamp((position - origin) * scale, 0, width));
  return {
    width,
    height,
    firstRow: Math.floor(scrolled / FLAME_ROW_HEIGHT),
    lastRow: Math.floor((scrolled + height) / FLAME_ROW_HEIGHT),
    /** @param {number} box */
    isWideEnough: (box) => boxes.breadth[box] * scale >= NARROWEST_BOX,
    /** @param {number} box */
    leftOf: (box) => xOf(boxes.left[box]),
    /** @param {number} box */
    rightOf: (box) => xOf(boxes.left[box] + boxes.breadth[box]),
    /** @param {number} box */
    topOf(box) {
      const offset = boxes.row[box] * FLAME_ROW_HEIGHT - scrolled;
      return snapToPixel(flipped ? height - offset - FLAME_ROW_HEIGHT : offset);
    },
    /** @param {number} x */
    positionAt: (x) => origin + x / scale,
    /** @param {number} y */
    rowAt: (y) => Math.floor(((flipped ? height - y : y) + scrolled) / FLAME_ROW_HEIGHT),
  };
}

/** @type {Map<string, {text: string, width: number}[]>} */
const measuredLabels = new Map();

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
function fitLabel(context, name, room) {
  let labels = measuredLabels.get(name);
  if (!labels) {
    labels = abbreviations(name).map((text) => ({ text, width: context.measureText(text).width }));
    measuredLabels.set(name, labels);
  }
  const fitting = labels.find(({ width }) => width <= room);
  if (fitting) return fitting.text;
  const { text, width } = labels[labels.length - 1];
  for (let length = Math.floor((text.length * room) / width); length > 1; length -= Math.ceil(length / 32)) {
    const cut = `${text.slice(0, length)}…`;
    if (context.measureText(cut).width <= room) return cut;
  }
  return "";
}

class FlamePainter {
  constructor() {
    this.geometry = flameGeometry();
    this.theme = themeColors();
    this.context = prepareCanvas(flameCanvas, this.geometry.width, this.geometry.height);
    flameCanvas.style.width = `${this.geometry.width}px`;
    flameCanvas.style.height = `${this.geometry.height}px`;
  }

  paint() {
    const { tree, zoomBox } = state;
    const { boxes } = tree;
    if (tree.selection.isEmpty) return;
    for (let box = boxes.parent[zoomBox]; box !== NONE; box = boxes.parent[box]) this.paintBox(box);
    const pending = [zoomBox];
    for (let box = pending.pop(); box !== undefined; box = pending.pop()) {
      this.paintBox(box);
      if (boxes.row[box] >= this.geometry.lastRow) continue;
      tree.expand(box);
      const end = boxes.childEnd[box];
      let child = boxes.firstChild[box];
      while (child < end && this.geometry.isWideEnough(child)) pending.push(child++);
      if (child < end) this.paintSlivers(child, end - 1);
    }
    if (state.selectedBox !== NONE) this.outline(state.selectedBox);
  }

  /** @param {number} box */
  colorOf(box) {
    const { boxes, selection } = state.tree;
    if (profile.isDiff) return changeColor(selection.shareBefore(boxes.before[box]), selection.shareAfter(boxes.after[box]));
    return box === ROOT_BOX ? changeColor(0, 0) : kindColor(boxes.kind[box], boxes.method[box]);
  }

  /** @param {number} box */
  paintBox(box) {
    const { context, geometry, theme } = this;
    const { tree, search, zoomBox } = state;
    const row = tree.boxes.row[box];
    if (row < geometry.firstRow || row > geometry.lastRow) return;
    const x = geometry.leftOf(box);
    const y = geometry.topOf(box);
    const span = geometry.rightOf(box) - x;
    const width = span > 3 ? span - 1 : span;
    const matches = box !== ROOT_BOX && search?.matchesMethod[tree.boxes.method[box]] === 1;
    const faded = search ? !matches : row < tree.boxes.row[zoomBox];
    context.globalAlpha = faded ? 0.35 : 1;
    // In a diff the colour is the finding, so there a match is underlined instead.
    context.fillStyle = matches && !profile.isDiff ? theme.match : this.colorOf(box);
    context.fillRect(x, y, width, FLAME_ROW_HEIGHT - 1);
    context.globalAlpha = 1;
    if (matches && profile.isDiff) {
      context.fillStyle = theme.match;
      context.fillRect(x, y + FLAME_ROW_HEIGHT - 4, width, 3);
    }
    if (width < NARROWEST_LABELLED_BOX) return;
    context.fillStyle = faded ? theme.text : BOX_TEXT_COLOR;
    context.fillText(fitLabel(context, boxName(tree, box), width - 2 * LABEL_PADDING), x + LABEL_PADDING, y + FLAME_ROW_HEIGHT / 2);
  }

  /**
   * One strip for siblings too narrow to draw, which would otherwise pass for their parent's self time.
   * @param {number} first
   * @param {number} last
   */
  paintSlivers(first, last) {
    const { context, geometry, theme } = this;
    const { tree, search } = state;
    const row = tree.boxes.row[first];
    if (row < geometry.firstRow) return;
    const x = geometry.leftOf(first);
    const hidesMatch =
      search !== null &&
      tree.stacks
        .subarray(tree.boxes.firstStack[first], tree.boxes.stackEnd[last])
        .some((stack) => search.matchesStack(stack) && search.lastMatchRow(tree, stack) >= row);
    context.fillStyle = theme.border;
    context.fillRect(x, geometry.topOf(first), geometry.rightOf(last) - x, FLAME_ROW_HEIGHT - 1);
    if (!hidesMatch) return;
    context.fillStyle = theme.match;
    context.fillRect(x, geometry.topOf(first) + FLAME_ROW_HEIGHT - 4, Math.max(1, geometry.rightOf(last) - x), 3);
  }

  /** @param {number} box */
  outline(box) {
    const { context, geometry } = this;
    const x = geometry.leftOf(box);
    context.strokeStyle = this.theme.text;
    context.lineWidth = 2;
    context.strokeRect(x + 1, geometry.topOf(box), Math.max(1, geometry.rightOf(box) - x - 2), FLAME_ROW_HEIGHT - 1);
  }
}
