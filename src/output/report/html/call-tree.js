// The flame graph's boxes: stacks merged by function, from the root or from the leaf.
//
// A box owns a run of `stacks`, and splits that run among its children the first time they are
// asked for. Only what is looked at is ever built; a whole reversed tree could need a box for
// every frame of every stack.

import { growBoxColumns, newBoxColumns } from "page/box-columns.js";
import { indexOfLargest, NONE, sumOf } from "page/helpers.js";
import { profile } from "page/profile.js";
import { newSideWeights, weightAt } from "page/selection.js";

/** @import { SampleSelection } from "page/selection.js" */
/** @import { StackTree } from "page/stack-tree.js" */
/** @import { Weight } from "page/whole.js" */

export const ROOT_BOX = 0;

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
    this.stackBreadth = new Float64Array(stackCount);
    this.stacks = this.listStacks();
    this.boxes = newBoxColumns();
    this.boxCount = 0;

    // In these, groupStacks() leaves its groups for expand(). A group is a linked list of the
    // bundles that go on to the same method. A "bundle" is stacks with consecutive numbers that
    // share their next frame, and its first stack stands for it.
    this.bundleEnd = new Int32Array(stackCount);
    this.bundleFrame = new Int32Array(stackCount);
    this.nextInGroup = new Int32Array(stackCount);
    this.groupHead = new Int32Array(profile.functions.name.length).fill(NONE);
    this.groupBreadth = new Float64Array(profile.functions.name.length);
    this.kindBreadth = new Float64Array(profile.kinds.length);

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

  /** Fills in their breadths, and returns those that have any. */
  listStacks() {
    const { selection, stackBreadth } = this;
    const { before, after } = selection.stackWeights;
    const stacks = new Int32Array(stackBreadth.length);
    let count = 0;
    for (let stack = 0; stack < stacks.length; stack++) {
      stackBreadth[stack] = selection.breadth(before[stack], after[stack]);
      if (stackBreadth[stack] > 0) stacks[count++] = stack;
    }
    return stacks.subarray(0, count);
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
   * The end of the bundle that starts at a place of `stacks`.
   * @param {number} start
   * @param {number} end The end of the box's run.
   * @param {number} row The box's.
   */
  endOfBundle(start, end, row) {
    const { stacks } = this;
    const { shared } = this.shape;
    let place = start + 1;
    if (this.reversed) return place;
    while (place < end && stacks[place] === stacks[place - 1] + 1 && shared[stacks[place]] > row)
      place++;
    return place;
  }

  /**
   * Groups a box's stacks by their next method. Those that end at the box are moved to the start of
   * its run. Returns the methods, widest first, and the place from which the run is now free.
   * @param {number} box
   */
  groupStacks(box) {
    const { stacks, stackBreadth, groupHead, groupBreadth } = this;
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
      const size = this.endOfBundle(place, end, row) - place;
      this.bundleEnd[first] = first + size;
      this.bundleFrame[first] = frame;
      this.nextInGroup[first] = groupHead[method];
      groupHead[method] = first;
      groupBreadth[method] += sumOf(stackBreadth, first, first + size);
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
    const { boxes, stacks, kindBreadth } = this;
    const { before, after, variance } = this.selection.stackWeights;
    const method = boxes.method[box];
    let place = start;
    kindBreadth.fill(0);
    for (let first = this.groupHead[method]; first !== NONE; first = this.nextInGroup[first]) {
      const end = this.bundleEnd[first];
      for (let stack = first; stack < end; stack++) stacks[place++] = stack;
      if (profile.isDiff) {
        boxes.before[box] += sumOf(before, first, end);
        boxes.variance[box] += sumOf(variance, first, end);
      }
      boxes.after[box] += sumOf(after, first, end);
      const kind = profile.frames.kind[this.bundleFrame[first]];
      kindBreadth[kind] += sumOf(this.stackBreadth, first, end);
    }
    this.groupHead[method] = NONE;
    boxes.firstStack[box] = start;
    boxes.stackEnd[box] = place;
    boxes.kind[box] = indexOfLargest(kindBreadth);
    boxes.breadth[box] = this.groupBreadth[method];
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
      kindShares[kind] += (100 * this.stackBreadth[stack]) / this.boxes.breadth[box];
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
