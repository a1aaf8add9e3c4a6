// The sampled stacks, as a tree in which they share their outer frames.
//
// A "node" is a frame on one path from a root. Nearly every node's parent is the node just before
// it, so the tree is kept as "runs" of such nodes, and only a run knows its parent. A profile has
// about as many runs as stacks, which is far fewer than its nodes.

import { NONE } from "page/helpers.js";

/**
 * @typedef {object} TreeColumns
 * @property {Int32Array} frame For each node.
 * @property {Int32Array} runStart The first node of each run, in ascending order.
 * @property {Int32Array} runParent The parent of that node. NONE for a root.
 * @property {Int32Array} leaf The node at which each stack ends. NONE for one that is left out.
 */

export class StackTree {
  /** @param {TreeColumns} columns */
  constructor({ frame, runStart, runParent, leaf }) {
    this.frame = frame;
    this.runStart = runStart;
    this.runParent = runParent;
    this.leaf = leaf;
    this.stackCount = leaf.length;
    this.runCount = runStart.length;

    /** The run that holds each run's parent. */
    this.runAbove = new Int32Array(this.runCount).fill(NONE);
    /** The depth of each run's first node. A root has 0. */
    this.runDepth = new Int32Array(this.runCount);
    this.linkRuns();

    this.leafRun = new Int32Array(this.stackCount);
    /** How many frames each stack has. */
    this.length = new Int32Array(this.stackCount);
    /** What readPath() fills. */
    this.path = new Int32Array(this.measureStacks());
  }

  linkRuns() {
    for (let run = 0; run < this.runCount; run++) {
      const parent = this.runParent[run];
      if (parent === NONE) continue;
      const above = this.runOf(parent);
      this.runAbove[run] = above;
      this.runDepth[run] = this.depthOf(above, parent) + 1;
    }
  }

  /** Returns the length of the longest. */
  measureStacks() {
    let longest = 0;
    let run = 0;
    for (let stack = 0; stack < this.stackCount; stack++) {
      const leaf = this.leaf[stack];
      if (leaf === NONE) continue;
      // Most stacks end in the run after that of the stack before.
      const isNext = leaf >= this.runEnd(run) && leaf < this.runEnd(run + 1);
      run = isNext ? run + 1 : this.runOf(leaf);
      this.leafRun[stack] = run;
      this.length[stack] = this.depthOf(run, leaf) + 1;
      longest = Math.max(longest, this.length[stack]);
    }
    return longest;
  }

  /** @param {number} node */
  runOf(node) {
    let first = 0;
    let last = this.runCount - 1;
    while (first < last) {
      const middle = (first + last + 1) >> 1;
      if (this.runStart[middle] <= node) {
        first = middle;
      } else {
        last = middle - 1;
      }
    }
    return first;
  }

  /**
   * The node after a run's last.
   * @param {number} run
   */
  runEnd(run) {
    return run + 1 < this.runCount ? this.runStart[run + 1] : this.frame.length;
  }

  /**
   * @param {number} run
   * @param {number} node One of that run.
   */
  depthOf(run, node) {
    return this.runDepth[run] + node - this.runStart[run];
  }

  /**
   * @param {number} stack
   * @param {number} depth Less than its length.
   */
  frameAt(stack, depth) {
    let run = this.leafRun[stack];
    while (this.runDepth[run] > depth) run = this.runAbove[run];
    return this.frame[this.runStart[run] + depth - this.runDepth[run]];
  }

  /**
   * Puts a stack's frames in `path`, root first, and returns how many there are.
   * @param {number} stack
   */
  readPath(stack) {
    const { frame, path } = this;
    let depth = this.length[stack] - 1;
    for (let run = this.leafRun[stack]; depth >= 0; run = this.runAbove[run]) {
      const top = this.runDepth[run];
      const nodeAtDepthZero = this.runStart[run] - top;
      for (; depth >= top; depth--) path[depth] = frame[nodeAtDepthZero + depth];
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
    for (let run = this.leafRun[stack]; depth >= 0; run = this.runAbove[run]) {
      const top = this.runDepth[run];
      const nodeAtDepthZero = this.runStart[run] - top;
      for (; depth >= top; depth--) {
        if (isMarked[this.frame[nodeAtDepthZero + depth]]) return depth;
      }
    }
    return NONE;
  }

  /**
   * For each run, the depth of the first marked frame on the way from the root to its end, or NONE.
   * @param {Uint8Array} isMarked For each frame.
   */
  outermostDepthsOfRuns(isMarked) {
    const { frame, runAbove, runDepth, runStart } = this;
    const depths = new Int32Array(this.runCount);
    for (let run = 0; run < this.runCount; run++) {
      const inherited = runAbove[run] === NONE ? NONE : depths[runAbove[run]];
      if (inherited !== NONE && inherited < runDepth[run]) {
        depths[run] = inherited;
        continue;
      }
      const end = this.runEnd(run);
      let node = runStart[run];
      while (node < end && isMarked[frame[node]] === 0) node++;
      depths[run] = node < end ? this.depthOf(run, node) : NONE;
    }
    return depths;
  }

  /**
   * For each stack, the depth of its marked frame that is nearest to its root, or NONE.
   * @param {Uint8Array} isMarked For each frame.
   */
  outermostDepths(isMarked) {
    const ofRun = this.outermostDepthsOfRuns(isMarked);
    const depths = new Int32Array(this.stackCount);
    for (let stack = 0; stack < this.stackCount; stack++) {
      const depth = ofRun[this.leafRun[stack]];
      depths[stack] = depth < this.length[stack] ? depth : NONE;
    }
    return depths;
  }
}
