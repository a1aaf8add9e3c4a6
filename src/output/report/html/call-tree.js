// The flame graph's boxes: stacks merged by function, from the root or from the leaf.
//
// A box owns a run of `stacks`, and splits that run among its children the first time they are
// asked for. Only what is looked at is ever built; a whole reversed tree could need a box for
// every frame of every stack.

import { growBoxColumns, newBoxColumns } from "page/box-columns.js";
import { indexOfLargest, NONE, sumOf } from "page/helpers.js";
import { profile } from "page/profile.js";
import { newSideWeights, weightAt } from "page/selection.js";
import { StackRuns } from "page/stack-runs.js";

/** @import { SampleSelection } from "page/selection.js" */
/** @import { StackTree } from "page/stack-tree.js" */
/** @import { Weight } from "page/whole.js" */

export const ROOT_BOX = 0;

const kindBreadth = new Float64Array(profile.kinds.length);

export class CallTree {
  /**
   * @param {SampleSelection} selection
   * @param {{shape: StackTree, reversed: boolean}} look The shape is the selection's stacks as they
   *   are drawn. A reversed tree starts from the leaves.
   */
  constructor(selection, { shape, reversed }) {
    const { stackCount } = shape;
    this.shape = shape;
    this.selection = selection;
    this.reversed = reversed;
    this.stackLength = shape.length;
    this.runs = new StackRuns(selection, shape);
    this.stacks = this.runs.listed;
    /** @type {ReturnType<typeof newBoxColumns>} */
    this.boxes = newBoxColumns(this.stacks.length + 1);
    /** @type {number} */
    this.boxCount = 0;

    // In these, groupStacks() leaves its groups for expand(). A group is a linked list of the
    // bundles that go on to the same method. A "bundle" is stacks with consecutive numbers that
    // share their next frame, and its first stack stands for it.
    this.bundleEnd = new Int32Array(stackCount);
    this.bundleFrame = new Int32Array(stackCount);
    this.nextInGroup = new Int32Array(stackCount);
    this.groupHead = new Int32Array(profile.functions.name.length).fill(NONE);
    this.groupBreadth = new Float64Array(profile.functions.name.length);

    this.addBox(NONE, NONE);
    this.boxes.stackEnd[ROOT_BOX] = this.stacks.length;
    this.boxes.before[ROOT_BOX] = selection.weight.before;
    this.boxes.after[ROOT_BOX] = selection.weight.after;
    this.boxes.variance[ROOT_BOX] = selection.weight.variance;
    this.boxes.breadth[ROOT_BOX] = selection.breadth(
      selection.weight.before,
      selection.weight.after,
    );
  }

  /**
   * @param {number} first A stack.
   * @param {number} end
   */
  breadthOf(first, end) {
    const { before, after } = this.runs;
    return this.selection.breadth(before[end] - before[first], after[end] - after[first]);
  }

  /**
   * May replace the columns of `boxes`, so callers must not hold on to a column.
   * @param {number} parent
   * @param {number} method
   */
  addBox(parent, method) {
    const { boxes } = this;
    const box = this.boxCount++;
    if (box === boxes.row.length) growBoxColumns(boxes);
    boxes.method[box] = method;
    boxes.parent[box] = parent;
    boxes.row[box] = parent === NONE ? 0 : boxes.row[parent] + 1;
    boxes.firstChild[box] = NONE;
    return box;
  }

  /** @param {number} box */
  nameOf(box) {
    return box === ROOT_BOX ? "all" : profile.functions.name[this.boxes.method[box]];
  }

  /**
   * @param {number} box
   * @returns {Weight}
   */
  weightOf(box) {
    return weightAt(this.boxes, box);
  }

  /**
   * @param {number} stack
   * @param {number} depth Counted from 0 at the stack's root.
   */
  rowOfDepth(stack, depth) {
    return this.reversed ? this.stackLength[stack] - depth : depth + 1;
  }

  /**
   * @param {number} stack
   * @param {number} row From 1 to the stack's length.
   */
  frameAt(stack, row) {
    const depth = this.reversed ? this.stackLength[stack] - row : row - 1;
    return this.shape.frameAt(stack, depth);
  }

  /** @param {number} box */
  stacksOf(box) {
    return this.stacks.subarray(this.boxes.firstStack[box], this.boxes.stackEnd[box]);
  }

  /**
   * Groups a box's stacks by their next method. Those that end at the box are moved to the start of
   * its run. Returns the methods, widest first, and the place from which the run is now free.
   * @param {number} box
   */
  groupStacks(box) {
    const { stacks, groupHead, groupBreadth } = this;
    const row = this.boxes.row[box];
    const end = this.boxes.stackEnd[box];
    const methods = [];
    let freePlace = this.boxes.firstStack[box];
    let place = freePlace;
    while (place < end) {
      const first = stacks[place];
      if (this.stackLength[first] === row) {
        stacks[freePlace++] = first;
        place++;
        continue;
      }
      const frame = this.frameAt(first, row + 1);
      const method = profile.frames.function[frame];
      if (groupHead[method] === NONE) {
        methods.push(method);
        groupBreadth[method] = 0;
      }
      const size = this.reversed ? 1 : this.runs.endOfRun(first, row) - first;
      this.bundleEnd[first] = first + size;
      this.bundleFrame[first] = frame;
      this.nextInGroup[first] = groupHead[method];
      groupHead[method] = first;
      groupBreadth[method] += this.breadthOf(first, first + size);
      place += size;
    }
    methods.sort((a, b) => groupBreadth[b] - groupBreadth[a] || a - b);
    return { methods, freePlace };
  }

  /**
   * Gives a new box the group of its method, and puts those stacks in `stacks` from a place on.
   * @param {number} box
   * @param {number} start
   */
  takeGroup(box, start) {
    const { boxes, stacks } = this;
    const { before, after } = this.runs;
    const { variance } = this.selection.stackWeights;
    const method = boxes.method[box];
    let place = start;
    for (let first = this.groupHead[method]; first !== NONE; first = this.nextInGroup[first]) {
      const end = this.bundleEnd[first];
      // A long bundle is mostly in its place already.
      if (stacks[place] !== first) {
        for (let stack = first; stack < end; stack++) stacks[place + stack - first] = stack;
      }
      place += end - first;
      boxes.before[box] += before[end] - before[first];
      boxes.after[box] += after[end] - after[first];
      if (profile.isAbsolute) boxes.variance[box] += sumOf(variance, first, end);
    }
    boxes.kind[box] = this.dominantKind(this.groupHead[method]);
    this.groupHead[method] = NONE;
    boxes.firstStack[box] = start;
    boxes.stackEnd[box] = place;
    boxes.breadth[box] = this.groupBreadth[method];
  }

  /** @param {number} head The first bundle of a group. */
  dominantKind(head) {
    const { kind } = profile.frames;
    if (this.nextInGroup[head] === NONE) return kind[this.bundleFrame[head]];
    kindBreadth.fill(0);
    for (let first = head; first !== NONE; first = this.nextInGroup[first]) {
      kindBreadth[kind[this.bundleFrame[first]]] += this.breadthOf(first, this.bundleEnd[first]);
    }
    return indexOfLargest(kindBreadth);
  }

  /**
   * Makes sure that a box's children exist. They are consecutive, widest first.
   * @param {number} box
   */
  expand(box) {
    const { boxes } = this;
    if (boxes.firstChild[box] !== NONE) return;
    const { methods, freePlace } = this.groupStacks(box);
    let place = freePlace;
    let left = boxes.left[box];
    boxes.firstChild[box] = this.boxCount;
    for (const method of methods) {
      const child = this.addBox(box, method);
      this.takeGroup(child, place);
      boxes.left[child] = left;
      left += boxes.breadth[child];
      place = boxes.stackEnd[child];
    }
    boxes.childEnd[box] = this.boxCount;
  }

  /**
   * @param {number} box
   * @param {(child: number) => boolean} accept
   */
  findChild(box, accept) {
    this.expand(box);
    for (let child = this.boxes.firstChild[box]; child < this.boxes.childEnd[box]; child++) {
      if (accept(child)) return child;
    }
    return NONE;
  }

  /**
   * The functions from the root to a box, which name it in the tree of another selection too.
   * @param {number} box
   */
  pathTo(box) {
    const path = [];
    for (let step = box; step > ROOT_BOX; step = this.boxes.parent[step]) {
      path.push(this.boxes.method[step]);
    }
    return path.reverse();
  }

  /**
   * The box at the end of a path, or NONE if this tree lacks it.
   * @param {number[]} path
   */
  follow(path) {
    let box = ROOT_BOX;
    for (const method of path) {
      box = this.findChild(box, (child) => this.boxes.method[child] === method);
      if (box === NONE) break;
    }
    return box;
  }

  /**
   * @param {number} stack
   * @param {number} row
   */
  boxOf(stack, row) {
    const frames = Array.from({ length: row }, (_, index) => this.frameAt(stack, index + 1));
    return this.follow(frames.map((frame) => profile.frames.function[frame]));
  }

  /**
   * What is too costly to keep for every box: its self weight, and its shares by kind.
   * @param {number} box
   */
  details(box) {
    const row = this.boxes.row[box];
    const self = newSideWeights(1);
    const kindShares = new Float64Array(profile.kinds.length);
    for (const stack of box === ROOT_BOX ? [] : this.stacksOf(box)) {
      const kind = profile.frames.kind[this.frameAt(stack, row)];
      kindShares[kind] += (100 * this.breadthOf(stack, stack + 1)) / this.boxes.breadth[box];
      const leafRow = this.rowOfDepth(stack, this.stackLength[stack] - 1);
      if (row === leafRow) this.selection.addStack(self, 0, stack);
    }
    return { self: weightAt(self, 0), kindShares };
  }

  /**
   * How many rows the stacks through a box need.
   * @param {number} box
   */
  rowCount(box) {
    let longest = 0;
    const stacks = this.stacksOf(box);
    for (let place = 0; place < stacks.length; place++)
      longest = Math.max(longest, this.stackLength[stacks[place]]);
    // The root box has a row too.
    return longest + 1;
  }
}
