// Which functions and stacks a search matches, and where they are in the graph.

import { ROOT_BOX } from "page/call-tree.js";
import { NONE } from "page/helpers.js";
import { matcherFor, readingsOf } from "page/pattern.js";
import { markFrames, profile, symbolOf } from "page/profile.js";

/** @import { CallTree } from "page/call-tree.js" */
/** @import { StackTree } from "page/stack-tree.js" */

/**
 * A match names its box by a stack and a row, since the box may not have been built yet.
 * @typedef {{stack: number, row: number, breadth: number}} Match
 */

/**
 * A 1 for each function that a pattern matches, as for the command's `-I` and `-X`.
 * @param {string} pattern
 * @throws {SyntaxError}
 */
export function methodsMatching(pattern) {
  const matches = matcherFor(pattern);
  return Uint8Array.from(profile.functions.name, (name, method) =>
    Number(name === pattern || matches(symbolOf(method))),
  );
}

/**
 * The pattern that a search stands for. It ignores case if it would otherwise match nothing.
 * @param {string} text Without spaces around it.
 * @throws {SyntaxError}
 */
export function interpretSearch(text) {
  const [strict, ...lenient] = readingsOf(text);
  const usual = { pattern: strict, methods: methodsMatching(strict) };
  for (const pattern of usual.methods.includes(1) ? [] : lenient) {
    try {
      const methods = methodsMatching(pattern);
      if (methods.includes(1)) return { pattern, methods };
    } catch (error) {
      // The start of a name need not be a regular expression.
      if (!(error instanceof SyntaxError)) throw error;
    }
  }
  return usual;
}

export class Search {
  /**
   * @param {Uint8Array} matchesMethod A 1 for each function that matches.
   * @param {StackTree} stacks
   */
  constructor(matchesMethod, stacks) {
    const { frames } = profile;
    this.stacks = stacks;
    this.matchesMethod = matchesMethod;
    this.matchesFrame = markFrames((frame) => this.matchesMethod[frames.function[frame]] === 1);
    /** For each stack, the depth of the match that is nearest to the root, or NONE. */
    this.outermost = stacks.outermostDepths(this.matchesFrame);
  }

  /** @param {number} stack */
  matchesStack(stack) {
    return this.outermost[stack] !== NONE;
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
