// Draws the rows of the flame graph that are in view.

import { ROOT_BOX } from "page/call-tree.js";
import { BOX_TEXT_COLOR, changeColor, kindColor, NEUTRAL_COLOR, themeColors } from "page/colors.js";
import { prepareCanvas } from "page/dom.js";
import { flameCanvas } from "page/elements.js";
import { FlameGeometry, ROW_HEIGHT } from "page/flame-geometry.js";
import { NONE } from "page/helpers.js";
import { hasCode } from "page/jit-data.js";
import { spellingsOf } from "page/labels.js";
import { profile } from "page/profile.js";
import { state } from "page/state.js";

/** The space between two boxes. */
const GAP = 1;
const BOX_HEIGHT = ROW_HEIGHT - GAP;
/** A box of at most this width cannot spare a gap beside it. */
const WIDEST_BOX_WITHOUT_GAP = 3;
const NARROWEST_LABELLED_BOX = 26;
const LABEL_PADDING = 4;
const UNDERLINE_HEIGHT = 3;
const OUTLINE_WIDTH = 2;
const CODE_MARK_SIZE = 6;
const FADED_OPACITY = 0.35;
/** A label that is too long loses this share of its length at a time, so that few tries do. */
const LABEL_CUT = 1 / 32;

/** @type {Map<string, {text: string, width: number}[]>} */
const measuredLabels = new Map();

/**
 * The ways to write a name and their widths, longest first.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 */
function labelsFor(context, name) {
  let labels = measuredLabels.get(name);
  if (!labels) {
    labels = spellingsOf(name).map((text) => ({ text, width: context.measureText(text).width }));
    measuredLabels.set(name, labels);
  }
  return labels;
}

/**
 * The longest way to write a name that fits the room, or else the start of the shortest.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
function fitLabel(context, name, room) {
  const labels = labelsFor(context, name);
  const fitting = labels.find(({ width }) => width <= room);
  if (fitting) return fitting.text;

  const shortest = labels[labels.length - 1];
  let length = Math.floor((shortest.text.length * room) / shortest.width);
  while (length > 1) {
    const cut = `${shortest.text.slice(0, length)}…`;
    if (context.measureText(cut).width <= room) return cut;
    length -= Math.ceil(length * LABEL_CUT);
  }
  return "";
}

/** @param {number} box */
function colorOf(box) {
  const { boxes, selection } = state.tree;
  if (profile.isDiff) {
    const before = selection.shareBefore(boxes.before[box]);
    const after = selection.shareAfter(boxes.after[box]);
    return changeColor(before, after, selection.isReal(state.tree.weightOf(box)));
  }
  return box === ROOT_BOX ? NEUTRAL_COLOR : kindColor(boxes.kind[box], boxes.method[box]);
}

/**
 * Whether the search matches any of a run of siblings, or anything beyond them.
 * @param {number} first
 * @param {number} last
 */
function holdsMatch(first, last) {
  const { tree, drawnSearch: search } = state;
  if (!search) return false;
  const row = tree.boxes.row[first];
  const stacks = tree.stacks.subarray(tree.boxes.firstStack[first], tree.boxes.stackEnd[last]);
  return search.hasMatchFrom(tree, stacks, row);
}

/** A painter clears the canvas when it is made, and serves for one picture. */
export class FlamePainter {
  constructor() {
    this.geometry = new FlameGeometry();
    this.theme = themeColors();
    this.context = prepareCanvas(flameCanvas, this.geometry.width, this.geometry.height);
    flameCanvas.style.width = `${this.geometry.width}px`;
    flameCanvas.style.height = `${this.geometry.height}px`;
  }

  paint() {
    if (state.tree.selection.isEmpty) return;
    this.paintAncestors(state.zoomBox);
    this.paintSubtree(state.zoomBox);
    if (state.selectedBox !== NONE) this.outline(state.selectedBox);
  }

  /** @param {number} box */
  paintAncestors(box) {
    const { parent } = state.tree.boxes;
    for (let ancestor = parent[box]; ancestor !== NONE; ancestor = parent[ancestor]) {
      this.paintBox(ancestor);
    }
  }

  /** @param {number} top */
  paintSubtree(top) {
    const { tree } = state;
    const { boxes } = tree;
    const pending = [top];
    for (let box = pending.pop(); box !== undefined; box = pending.pop()) {
      this.paintBox(box);
      if (boxes.row[box] >= this.geometry.lastRow) continue;
      tree.expand(box);
      const end = boxes.childEnd[box];
      let child = boxes.firstChild[box];
      while (child < end && this.geometry.isWideEnough(child)) {
        pending.push(child);
        child++;
      }
      if (child < end) this.paintSlivers(child, end - 1);
    }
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
    const width = span > WIDEST_BOX_WITHOUT_GAP ? span - GAP : span;
    const isMatch = box !== ROOT_BOX && search?.matchesMethod[tree.boxes.method[box]] === 1;
    const isFaded = search ? !isMatch : row < tree.boxes.row[zoomBox];

    context.globalAlpha = isFaded ? FADED_OPACITY : 1;
    // In a diff the colour is the finding, so there a match is underlined instead.
    context.fillStyle = isMatch && !profile.isDiff ? theme.match : colorOf(box);
    context.fillRect(x, y, width, BOX_HEIGHT);
    context.globalAlpha = 1;
    if (isMatch && profile.isDiff) this.underline(x, y, width);

    if (width < NARROWEST_LABELLED_BOX) return;
    const label = fitLabel(context, tree.nameOf(box), width - 2 * LABEL_PADDING);
    context.fillStyle = isFaded ? theme.text : BOX_TEXT_COLOR;
    context.fillText(label, x + LABEL_PADDING, y + ROW_HEIGHT / 2);
    if (hasCode(tree.boxes.method[box])) this.markCode(x + width, y);
  }

  /**
   * Turns down the top right corner of a box whose method has machine code on the page.
   * @param {number} right
   * @param {number} top
   */
  markCode(right, top) {
    const { context } = this;
    context.beginPath();
    context.moveTo(right - CODE_MARK_SIZE, top);
    context.lineTo(right, top);
    context.lineTo(right, top + CODE_MARK_SIZE);
    context.fill();
  }

  /**
   * Draws one strip for the siblings that are too narrow to draw. An empty space would pass for
   * their parent's self time.
   * @param {number} first
   * @param {number} last
   */
  paintSlivers(first, last) {
    const { context, geometry } = this;
    if (state.tree.boxes.row[first] < geometry.firstRow) return;
    const x = geometry.leftOf(first);
    const y = geometry.topOf(first);
    const width = geometry.rightOf(last) - x;
    context.fillStyle = this.theme.border;
    context.fillRect(x, y, width, BOX_HEIGHT);
    if (holdsMatch(first, last)) this.underline(x, y, Math.max(1, width));
  }

  /**
   * Marks a match along the lower edge of a box.
   * @param {number} x
   * @param {number} y The box's top.
   * @param {number} width
   */
  underline(x, y, width) {
    this.context.fillStyle = this.theme.match;
    this.context.fillRect(x, y + BOX_HEIGHT - UNDERLINE_HEIGHT, width, UNDERLINE_HEIGHT);
  }

  /**
   * Boxes are light in both themes, and the page may be dark, so a line of each kind goes round.
   * @param {number} box
   */
  outline(box) {
    const { context, geometry } = this;
    const [x, y] = [geometry.leftOf(box), geometry.topOf(box)];
    const width = Math.max(2 * OUTLINE_WIDTH, geometry.rightOf(box) - x - GAP);
    /** @type {(color: string, inset: number) => void} */
    const stroke = (color, inset) => {
      context.strokeStyle = color;
      context.strokeRect(x + inset, y + inset, width - 2 * inset, BOX_HEIGHT - 2 * inset);
    };
    context.lineWidth = OUTLINE_WIDTH;
    stroke("#ffffff", -OUTLINE_WIDTH / 2);
    stroke(BOX_TEXT_COLOR, OUTLINE_WIDTH / 2);
  }
}
