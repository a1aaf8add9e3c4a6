// The embedded profile, unpacked into typed arrays. A "node" is an entry of its prefix tree of stacks.

/**
 * @typedef {object} ProfileData
 * @property {string} title
 * @property {string} event
 * @property {string} unit What a weight counts.
 * @property {number} durationMs
 * @property {number} buckets Equal time slices; 0 without time data.
 * @property {string[]} notes
 * @property {{label: string, color: string}[]} kinds
 * @property {{name: string[], file: string[]}} functions
 * @property {{function: number[], line: number[], kind: number[]}} frames
 * @property {{up: number[], frame: number[]}} stacks Node i's parent is i - up[i]; 0 marks a root.
 * @property {string[]} threads
 * @property {{thread: number[], stack: number[], bucket: number[], count: number[], weight?: number[], side?: number[]}} samples
 */

/** Stands for a missing node, box, function or depth. */
const NONE = -1;

/** @param {ProfileData["stacks"]} stacks */
function unpackNodes({ up, frame }) {
  const count = up.length;
  const parent = new Int32Array(count);
  const depth = new Int32Array(count);
  // Skew-binary jump pointers reach any ancestor in logarithmic time.
  const jump = new Int32Array(count);
  for (let node = 0; node < count; node++) {
    if (up[node] === 0) {
      parent[node] = NONE;
      jump[node] = node;
      continue;
    }
    const above = node - up[node];
    const far = jump[above];
    parent[node] = above;
    depth[node] = depth[above] + 1;
    jump[node] = depth[above] - depth[far] === depth[far] - depth[jump[far]] ? jump[far] : above;
  }
  return { count, parent, depth, jump, frame: new Int32Array(frame) };
}

function loadProfile() {
  const source = /** @type {HTMLElement} */ (document.getElementById("profile"));
  const { stacks, frames, samples, ...rest } = /** @type {ProfileData} */ (JSON.parse(source.textContent ?? ""));
  source.remove();
  return {
    ...rest,
    isDiff: samples.side !== undefined,
    nodes: unpackNodes(stacks),
    frames: {
      function: new Int32Array(frames.function),
      line: new Int32Array(frames.line),
      kind: new Int32Array(frames.kind),
    },
    samples: {
      thread: new Int32Array(samples.thread),
      stack: new Int32Array(samples.stack),
      bucket: new Int32Array(samples.bucket),
      count: new Float64Array(samples.count),
      weight: new Float64Array(samples.weight ?? samples.count),
      // A plain profile is a diff's "after" side alone, so both take the same paths.
      isAfter: samples.side ? new Uint8Array(samples.side) : new Uint8Array(samples.stack.length).fill(1),
    },
  };
}

const profile = loadProfile();

/**
 * @param {number} node
 * @param {number} wantedDepth At most the node's own depth.
 */
function ancestorAt(node, wantedDepth) {
  const { parent, depth, jump } = profile.nodes;
  while (depth[node] > wantedDepth) node = depth[jump[node]] >= wantedDepth ? jump[node] : parent[node];
  return node;
}

/**
 * @template T
 * @param {() => T} compute
 * @returns {() => T}
 */
function lazy(compute) {
  /** @type {T | undefined} */
  let value;
  return () => (value ??= compute());
}

/** The nodes in depth-first order, in which a subtree is `size[node]` consecutive places. */
const depthFirstOrder = lazy(() => {
  const { count, parent } = profile.nodes;
  const size = new Int32Array(count).fill(1);
  for (let node = count - 1; node >= 0; node--) {
    if (parent[node] !== NONE) size[parent[node]] += size[node];
  }
  const order = new Int32Array(count);
  // Indexed by parent + 1, so that the roots share slot 0.
  const nextChildPlace = new Int32Array(count + 1);
  for (let node = 0; node < count; node++) {
    const place = nextChildPlace[parent[node] + 1];
    nextChildPlace[parent[node] + 1] += size[node];
    nextChildPlace[node + 1] = place + 1;
    order[place] = node;
  }
  return { order, size };
});
