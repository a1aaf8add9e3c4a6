// The embedded profile, unpacked into typed arrays.
//
// Each table is a set of columns, and the tables refer to each other by index. A "frame" is a
// function with a line and a kind of code. A "node" is an entry of the prefix tree of stacks, and
// always comes after its parent. The other modules say "method" for the index of a function.

import { byId } from "page/dom.js";
import { lazy, NONE } from "page/helpers.js";

/**
 * @typedef {object} ProfileData
 * @property {string} title
 * @property {string} event
 * @property {string[]} [otherEvents] Those that the recording has beside it.
 * @property {string} unit What a weight counts.
 * @property {boolean} [isAbsolute] A diff compares weights, and not shares.
 * @property {number} durationMs
 * @property {number} buckets How many equal slices the time is cut into, or 0 without time data.
 * @property {string[]} notes
 * @property {{label: string, color: string}[]} kinds
 * @property {{name: string[], file: string[]}} functions
 * @property {{function: number[], line: number[], kind: number[]}} frames
 * @property {{up: number[], frame: number[]}} stacks Node i's parent is i - up[i]; 0 marks a root.
 * @property {string[]} threads
 * @property {SampleData} samples
 */

/**
 * @typedef {object} SampleData
 * @property {number[]} thread
 * @property {number[]} stack The node of the stack's leaf.
 * @property {number[]} bucket
 * @property {number[]} count
 * @property {number[]} [weight] Without this column, the weight is the count.
 * @property {number[]} [side] Only a diff has this column: 0 is before, and 1 is after.
 */

export const profile = loadProfile();

export const totalSampleCount = profile.samples.count.reduce((sum, count) => sum + count, 0);

/** The nodes in depth-first order, in which a subtree takes `size[node]` consecutive places. */
export const depthFirstOrder = lazy(sortNodesDepthFirst);

/** The distinct stacks that were sampled. Other modules say "stack" for an index into these. */
export const sampledStacks = findSampledStacks();

function loadProfile() {
  const source = byId("profile");
  const data = /** @type {ProfileData} */ (JSON.parse(source.textContent ?? ""));
  source.remove();
  const { stacks, frames, samples, ...rest } = data;
  return {
    ...rest,
    isDiff: samples.side !== undefined,
    nodes: unpackNodes(stacks),
    frames: {
      function: new Int32Array(frames.function),
      line: new Int32Array(frames.line),
      kind: new Int32Array(frames.kind),
    },
    samples: unpackSamples(samples),
  };
}

/** @param {ProfileData["stacks"]} stacks */
function unpackNodes({ up, frame }) {
  const count = up.length;
  const parent = new Int32Array(count);
  const depth = new Int32Array(count);
  // These are skew-binary jump pointers, by which ancestorAt() takes logarithmic time. Where two
  // jumps of equal length follow each other from a node's parent, the node jumps over both.
  const jump = new Int32Array(count);
  for (let node = 0; node < count; node++) {
    if (up[node] === 0) {
      parent[node] = NONE;
      jump[node] = node;
      continue;
    }
    const above = node - up[node];
    parent[node] = above;
    depth[node] = depth[above] + 1;

    const afterOneJump = jump[above];
    const afterTwoJumps = jump[afterOneJump];
    const firstLength = depth[above] - depth[afterOneJump];
    const secondLength = depth[afterOneJump] - depth[afterTwoJumps];
    jump[node] = firstLength === secondLength ? afterTwoJumps : above;
  }
  return { count, parent, depth, jump, frame: new Int32Array(frame) };
}

/** @param {SampleData} samples */
function unpackSamples({ thread, stack, bucket, count, weight, side }) {
  return {
    thread: new Int32Array(thread),
    stack: new Int32Array(stack),
    bucket: new Int32Array(bucket),
    count: new Float64Array(count),
    weight: new Float64Array(weight ?? count),
    // A plain profile is treated as the "after" side of a diff, so that one code serves both.
    isAfter: side ? new Uint8Array(side) : new Uint8Array(stack.length).fill(1),
  };
}

function findSampledStacks() {
  const leafOfSample = profile.samples.stack;
  const stackOfLeaf = new Int32Array(profile.nodes.count).fill(NONE);
  const stackOfSample = new Int32Array(leafOfSample.length);
  const leaves = [];
  for (let sample = 0; sample < leafOfSample.length; sample++) {
    const leaf = leafOfSample[sample];
    if (stackOfLeaf[leaf] === NONE) {
      stackOfLeaf[leaf] = leaves.length;
      leaves.push(leaf);
    }
    stackOfSample[sample] = stackOfLeaf[leaf];
  }
  return { count: leaves.length, leaf: new Int32Array(leaves), ofSample: stackOfSample };
}

function sortNodesDepthFirst() {
  const { count, parent } = profile.nodes;
  const size = new Int32Array(count).fill(1);
  for (let node = count - 1; node >= 0; node--) {
    if (parent[node] !== NONE) size[parent[node]] += size[node];
  }
  const order = new Int32Array(count);
  // This is indexed by parent + 1, so that the roots, whose parent is NONE, share slot 0.
  const nextChildPlace = new Int32Array(count + 1);
  for (let node = 0; node < count; node++) {
    const place = nextChildPlace[parent[node] + 1];
    nextChildPlace[parent[node] + 1] += size[node];
    nextChildPlace[node + 1] = place + 1;
    order[place] = node;
  }
  return { order, size };
}

/**
 * @param {number} node
 * @param {number} wantedDepth At most the node's own depth.
 */
export function ancestorAt(node, wantedDepth) {
  const { parent, depth, jump } = profile.nodes;
  let ancestor = node;
  while (depth[ancestor] > wantedDepth) {
    const canJump = depth[jump[ancestor]] >= wantedDepth;
    ancestor = canJump ? jump[ancestor] : parent[ancestor];
  }
  return ancestor;
}
