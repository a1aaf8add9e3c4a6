// The sampled stacks, in the order of a depth-first walk through their tree.
//
// A stack has its outermost frames in common with the stack before it, and those are its "shared"
// frames. The rest are its "own", and only they are stored. A root frame has the depth 0.

import { NONE } from "page/helpers.js";

/**
 * @typedef {object} TreeColumns
 * @property {Int32Array} length How many frames each stack has.
 * @property {Int32Array} shared How many of those are shared.
 * @property {Int32Array} frame The own frames of one stack after another, outermost first.
 * @property {Uint8Array} [isLeftOut] A 1 for each stack whose samples do not count.
 */

export class StackTree {
  /** @param {TreeColumns} columns */
  constructor({ length, shared, frame, isLeftOut }) {
    this.length = length;
    this.shared = shared;
    this.frame = frame;
    this.stackCount = length.length;
    this.isLeftOut = isLeftOut ?? new Uint8Array(this.stackCount);

    /** The stack that owns each stack's innermost shared frame, or NONE. */
    this.above = new Int32Array(this.stackCount);
    /** A depth plus this is where `frame` has a stack's own frame of that depth. */
    this.offset = new Int32Array(this.stackCount);
    /** What readPath() fills. */
    this.path = new Int32Array(this.linkStacks());
  }

  /** Fills `above` and `offset`, and returns the length of the longest stack. */
  linkStacks() {
    const { length, shared, above, offset } = this;
    let longest = 0;
    let place = 0;
    for (let stack = 0; stack < length.length; stack++) {
      let owner = stack - 1;
      while (owner !== NONE && shared[owner] >= shared[stack]) owner = above[owner];
      above[stack] = owner;
      offset[stack] = place - shared[stack];
      place += length[stack] - shared[stack];
      longest = Math.max(longest, length[stack]);
    }
    return longest;
  }

  /**
   * The same stacks, of which some more do not count.
   * @param {Int32Array} depths NONE for each stack that is to stay as it is.
   */
  leavingOut(depths) {
    const isLeftOut = this.isLeftOut.map((was, stack) => was || Number(depths[stack] !== NONE));
    return new StackTree({
      length: this.length,
      shared: this.shared,
      frame: this.frame,
      isLeftOut,
    });
  }

  /**
   * @param {number} stack
   * @param {number} depth Less than its length.
   */
  frameAt(stack, depth) {
    let owner = stack;
    while (this.shared[owner] > depth) owner = this.above[owner];
    return this.frame[this.offset[owner] + depth];
  }

  /**
   * Puts a stack's frames in `path`, root first, and returns how many there are.
   * @param {number} stack
   */
  readPath(stack) {
    const { frame, path } = this;
    let depth = this.length[stack] - 1;
    for (let owner = stack; depth >= 0; owner = this.above[owner]) {
      const firstOwn = this.shared[owner];
      const offset = this.offset[owner];
      for (; depth >= firstOwn; depth--) path[depth] = frame[offset + depth];
    }
    return this.length[stack];
  }

  /**
   * The depth of a stack's marked frame that is nearest to its leaf, or NONE.
   * @param {number} stack
   * @param {Uint8Array} isMarked For each frame.
   */
  innermostDepth(stack, isMarked) {
    let depth = this.length[stack] - 1;
    for (let owner = stack; depth >= 0; owner = this.above[owner]) {
      const firstOwn = this.shared[owner];
      const offset = this.offset[owner];
      for (; depth >= firstOwn; depth--) {
        if (isMarked[this.frame[offset + depth]]) return depth;
      }
    }
    return NONE;
  }

  /**
   * For each stack, the depth of its marked frame that is nearest to its root, or NONE.
   * @param {Uint8Array} isMarked For each frame.
   */
  outermostDepths(isMarked) {
    const { length, shared, frame, offset } = this;
    const depths = new Int32Array(this.stackCount);
    let found = NONE;
    for (let stack = 0; stack < depths.length; stack++) {
      const isShared = found !== NONE && found < shared[stack];
      if (!isShared) {
        const end = offset[stack] + length[stack];
        let place = offset[stack] + shared[stack];
        while (place < end && isMarked[frame[place]] === 0) place++;
        found = place < end ? place - offset[stack] : NONE;
      }
      depths[stack] = found;
    }
    return depths;
  }
}
