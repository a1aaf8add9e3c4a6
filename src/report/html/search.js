// Which functions and stacks a search matches, and where they are in the graph.

/** @typedef {{stack: number, row: number, breadth: number}} Match Names a box that may not be built yet. */

class Search {
  /**
   * @param {string} text
   * @throws {SyntaxError} If the text is no regular expression.
   */
  constructor(text) {
    const pattern = new RegExp(text, "i");
    // The literal test lets a pasted name, parentheses and all, find itself.
    const matchesMethod = Uint8Array.from(profile.functions.name, (name) => Number(name.includes(text) || pattern.test(name)));
    const { count, parent, depth, frame } = profile.nodes;
    const methodOfFrame = profile.frames.function;
    const outermost = new Int32Array(count);
    const innermost = new Int32Array(count);
    for (let node = 0; node < count; node++) {
      const above = parent[node];
      const own = matchesMethod[methodOfFrame[frame[node]]] ? depth[node] : NONE;
      outermost[node] = above === NONE || outermost[above] === NONE ? own : outermost[above];
      innermost[node] = above === NONE || own !== NONE ? own : innermost[above];
    }
    this.matchesMethod = matchesMethod;
    /** Per sampled stack, the depth of the match nearest the root, or NONE. */
    this.outermost = sampledStacks.leaf.map((leaf) => outermost[leaf]);
    /** Likewise nearest the leaf. */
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
    return tree.reversed ? tree.stackLength[stack] - this.innermost[stack] : this.outermost[stack] + 1;
  }

  /**
   * @param {CallTree} tree
   * @param {number} stack One with a match.
   */
  lastMatchRow(tree, stack) {
    return tree.reversed ? tree.stackLength[stack] - this.outermost[stack] : this.innermost[stack] + 1;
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
      // A lone stack cannot branch, so the boxes down to its match need not be built.
      if (stacks.length === 1 || (box !== ROOT_BOX && this.matchesMethod[boxes.method[box]])) {
        matches.push({ stack: stacks[0], row: this.firstMatchRow(tree, stacks[0]), breadth: boxes.breadth[box] });
        continue;
      }
      tree.expand(box);
      for (let child = boxes.childEnd[box] - 1; child >= boxes.firstChild[box]; child--) pending.push(child);
    }
    return matches.sort((a, b) => b.breadth - a.breadth);
  }
}
