// Which functions and stacks a search matches, and where they are in the graph.

import { ROOT_BOX } from "page/call-tree.js";
import { NONE } from "page/helpers.js";
import { markFrames, profile } from "page/profile.js";

/** @import { CallTree } from "page/call-tree.js" */
/** @import { SampleSelection } from "page/selection.js" */
/** @import { StackTree } from "page/stack-tree.js" */

/**
 * A match names its box by a stack and a row, since the box may not have been built yet.
 * @typedef {{stack: number, row: number, breadth: number}} Match
 */

export class Search {
  /**
   * @param {(name: string, method: number) => boolean} matchesName
   * @param {StackTree} stacks
   */
  constructor(matchesName, stacks) {
    const { functions, frames } = profile;
    this.stacks = stacks;
    this.matchesName = matchesName;
    this.matchesMethod = Uint8Array.from(functions.name, (name, method) =>
      Number(matchesName(name, method)),
    );
    this.matchesFrame = markFrames((frame) => this.matchesMethod[frames.function[frame]] === 1);
    /** For each stack, the depth of the match that is nearest to the root, or NONE. */
    this.outermost = stacks.outermostDepths(this.matchesFrame);
  }

  /** @param {number} stack */
  matchesStack(stack) {
    return this.outermost[stack] !== NONE;
  }

  /**
   * The weight of the stacks with a match, each counted once.
   * @param {SampleSelection} selection
   */
  matchedWeight({ stackWeights }) {
    let before = 0;
    let after = 0;
    for (let stack = 0; stack < this.outermost.length; stack++) {
      if (!this.matchesStack(stack)) continue;
      before += stackWeights.before[stack];
      after += stackWeights.after[stack];
    }
    return { before, after };
  }

  /**
   * @param {CallTree} tree
   * @param {number} stack One with a match.
   */
  firstMatchRow(tree, stack) {
    const depth = tree.reversed
      ? this.stacks.innermostDepth(stack, this.matchesFrame)
      : this.outermost[stack];
    return tree.rowOfDepth(stack, depth);
  }

  /**
   * Whether any stack in a part of the tree's list has its outermost match in a row or beyond it.
   * @param {CallTree} tree
   * @param {Int32Array} stacks
   * @param {number} row
   */
  hasMatchFrom(tree, stacks, row) {
    for (let place = 0; place < stacks.length; place++) {
      const stack = stacks[place];
      if (this.matchesStack(stack) && tree.rowOfDepth(stack, this.outermost[stack]) >= row)
        return true;
    }
    return false;
  }

  /**
   * The matching boxes that are not inside another, widest first.
   * @param {CallTree} tree
   */
  listMatches(tree) {
    const { boxes } = tree;
    /** @type {Match[]} */
    const matches = [];
    const pending = [ROOT_BOX];
    for (let box = pending.pop(); box !== undefined; box = pending.pop()) {
      const stacks = tree.stacksOf(box);
      if (!this.hasMatchFrom(tree, stacks, 0)) continue;
      const isMatch = box !== ROOT_BOX && this.matchesMethod[boxes.method[box]];
      // A lone stack cannot branch, so the boxes down to its match need not be built.
      if (isMatch || stacks.length === 1) {
        const row = this.firstMatchRow(tree, stacks[0]);
        matches.push({ stack: stacks[0], row, breadth: boxes.breadth[box] });
        continue;
      }
      tree.expand(box);
      for (let child = boxes.childEnd[box] - 1; child >= boxes.firstChild[box]; child--) {
        pending.push(child);
      }
    }
    return matches.sort((a, b) => b.breadth - a.breadth);
  }
}
