// Which functions and stacks a search matches, and where they are in the graph.

import { ROOT_BOX } from "page/call-tree.js";
import { NONE } from "page/helpers.js";
import { escapeForRegex, matcherFor } from "page/pattern.js";
import { profile, sampledStacks } from "page/profile.js";

/** @import { CallTree } from "page/call-tree.js" */
/** @import { SampleSelection } from "page/selection.js" */

/**
 * A match names its box by a stack and a row, since the box may not have been built yet.
 * @typedef {{stack: number, row: number, breadth: number}} Match
 */

/**
 * The text of a search that finds just this name.
 * @param {string} name
 */
export function exactPattern(name) {
  const escaped = escapeForRegex(name)
    // A text field drops line breaks.
    .replaceAll("\n", "\\n")
    .replaceAll("\r", "\\r");
  return `^${escaped}$`;
}

/**
 * For each node, the depths of the first and of the last match on the way to it from the root.
 * @param {Uint8Array} matchesMethod
 */
function matchDepths(matchesMethod) {
  const { count, parent, depth, frame } = profile.nodes;
  const methodOfFrame = profile.frames.function;
  const outermost = new Int32Array(count);
  const innermost = new Int32Array(count);
  for (let node = 0; node < count; node++) {
    const above = parent[node];
    const own = matchesMethod[methodOfFrame[frame[node]]] ? depth[node] : NONE;
    if (above === NONE) {
      outermost[node] = own;
      innermost[node] = own;
    } else {
      outermost[node] = outermost[above] === NONE ? own : outermost[above];
      innermost[node] = own === NONE ? innermost[above] : own;
    }
  }
  return { outermost, innermost };
}

export class Search {
  /**
   * @param {string} text
   * @throws {SyntaxError} If the text is no regular expression.
   */
  constructor(text) {
    const matches = matcherFor(text);
    this.matchesMethod = Uint8Array.from(profile.functions.name, (name) => Number(matches(name)));
    const { outermost, innermost } = matchDepths(this.matchesMethod);
    /** For each stack, the depth of the match that is nearest to the root, or NONE. */
    this.outermost = sampledStacks.leaf.map((leaf) => outermost[leaf]);
    /** For each stack, the depth of the match that is nearest to the leaf, or NONE. */
    this.innermost = sampledStacks.leaf.map((leaf) => innermost[leaf]);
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
    const matched = { before: 0, after: 0 };
    for (let stack = 0; stack < sampledStacks.count; stack++) {
      if (!this.matchesStack(stack)) continue;
      matched.before += stackWeights.before[stack];
      matched.after += stackWeights.after[stack];
    }
    return matched;
  }

  /**
   * @param {CallTree} tree
   * @param {number} stack One with a match.
   */
  firstMatchRow(tree, stack) {
    return tree.rowOfDepth(stack, tree.reversed ? this.innermost[stack] : this.outermost[stack]);
  }

  /**
   * @param {CallTree} tree
   * @param {number} stack One with a match.
   */
  lastMatchRow(tree, stack) {
    return tree.rowOfDepth(stack, tree.reversed ? this.outermost[stack] : this.innermost[stack]);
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
      if (!stacks.some((stack) => this.matchesStack(stack))) continue;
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
