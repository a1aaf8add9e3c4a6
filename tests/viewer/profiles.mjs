// Generated profiles, in the form that src/report/html/profile.js describes.

const NO_NODE = -1;

const KINDS = Object.entries({
  C2: "#5cc85c",
  C1: "#a8d8b8",
  compiled: "#7fcf8f",
  inlined: "#58c4cc",
  interpreted: "#c3dc6c",
  native: "#e8807a",
  JVM: "#d8c860",
  kernel: "#eca050",
  other: "#b4b4b4",
}).map(([label, color]) => ({ label, color }));

/** @typedef {string | {name: string, line?: number, kind?: string, file?: string}} Frame */

/**
 * @typedef {object} Sample
 * @property {Frame[]} stack From the root to the leaf.
 * @property {number} count
 * @property {string} [thread]
 * @property {number} [bucket]
 * @property {number} [weight]
 * @property {number} [side]
 */

/** @typedef {ReturnType<typeof emptyProfile>} Profile */

/** @param {string} label */
function kindIndex(label) {
  return KINDS.findIndex((kind) => kind.label === label);
}

function emptyProfile() {
  /** @returns {number[]} */
  const numbers = () => [];
  /** @returns {string[]} */
  const strings = () => [];
  return {
    title: "Example",
    event: "cpu-clock",
    unit: "samples",
    durationMs: 10000,
    buckets: 10,
    notes: strings(),
    kinds: KINDS,
    functions: { name: strings(), file: strings() },
    frames: { function: numbers(), line: numbers(), kind: numbers() },
    stacks: { up: numbers(), frame: numbers() },
    threads: strings(),
    samples: { thread: numbers(), stack: numbers(), bucket: numbers(), count: numbers() },
  };
}

/**
 * Like the two functions after it, this returns the index of the row that it adds.
 * @param {Profile} data
 * @param {{name: string, file: string}} row
 */
function addFunction({ functions }, { name, file }) {
  functions.name.push(name);
  functions.file.push(file);
  return functions.name.length - 1;
}

/**
 * @param {Profile} data
 * @param {{method: number, line: number, kind: string}} row
 */
function addFrame({ frames }, { method, line, kind }) {
  frames.function.push(method);
  frames.line.push(line);
  frames.kind.push(kindIndex(kind));
  return frames.function.length - 1;
}

/**
 * @param {Profile} data
 * @param {{parent: number, frame: number}} row
 */
function addNode({ stacks }, { parent, frame }) {
  const node = stacks.up.length;
  stacks.up.push(parent === NO_NODE ? 0 : node - parent);
  stacks.frame.push(frame);
  return node;
}

/**
 * @param {Sample[]} samples
 * @param {Partial<Profile>} overrides
 */
export function profileOf(samples, overrides = {}) {
  const data = emptyProfile();
  /** @type {Map<string, number>} */
  const known = new Map();
  /**
   * @param {string} key
   * @param {() => number} add Adds the row if the key is new, and returns its index.
   */
  const intern = (key, add) => {
    const index = known.get(key) ?? add();
    known.set(key, index);
    return index;
  };
  for (const { stack, count, thread = "main", bucket = 0 } of samples) {
    let node = NO_NODE;
    for (const entry of stack) {
      const fields = typeof entry === "string" ? { name: entry } : entry;
      const { name, line = 0, kind = "C2", file = "" } = fields;
      const method = intern(`function ${name}`, () => addFunction(data, { name, file }));
      const frame = intern(`frame ${method} ${line} ${kind}`, () =>
        addFrame(data, { method, line, kind }),
      );
      node = intern(`node ${node} ${frame}`, () => addNode(data, { parent: node, frame }));
    }
    if (!data.threads.includes(thread)) data.threads.push(thread);
    data.samples.thread.push(data.threads.indexOf(thread));
    data.samples.stack.push(node);
    data.samples.bucket.push(bucket);
    data.samples.count.push(count);
  }
  /** @param {"weight" | "side"} column */
  const optional = (column) => {
    if (samples[0]?.[column] === undefined) return undefined;
    return samples.map((sample) => sample[column]);
  };
  return {
    ...data,
    samples: { ...data.samples, weight: optional("weight"), side: optional("side") },
    ...overrides,
  };
}

/**
 * Makes a source of repeatable numbers from 0 up to 1, by a linear congruential generator.
 * @param {number} seed
 */
export function randomSource(seed) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
}

const LARGE_STACK_COUNT = 100_000;
const LARGE_METHOD_COUNT = 20_000;
const FRAMES_PER_METHOD = 3;

/** @param {Profile} data */
function addManyMethods(data) {
  const kinds = "C2 C2 C2 inlined inlined C1 interpreted native JVM kernel".split(" ");
  for (let method = 0; method < LARGE_METHOD_COUNT; method++) {
    const simpleName = `Service${Math.floor(method / 8)}`;
    const className = `com.example.module${method % 40}.${simpleName}`;
    addFunction(data, {
      name: `${className}.handle${method}(java.lang.String, int)`,
      file: `${simpleName}.java`,
    });
    for (let variant = 0; variant < FRAMES_PER_METHOD; variant++) {
      const kind = kinds[(method + Math.floor(variant / 2)) % kinds.length];
      addFrame(data, { method, line: 10 + variant, kind });
    }
  }
}

/** 100,000 distinct stacks in about two million nodes; a few are over 1,000 frames deep. */
export function largeProfile() {
  const data = { ...emptyProfile(), title: "Large", durationMs: 60000, buckets: 300 };
  data.threads = Array.from({ length: 16 }, (_, thread) => `worker-${thread}`);
  addManyMethods(data);

  const random = randomSource(1);
  /** @param {number} limit */
  const below = (limit) => Math.floor(random() * limit);
  /** @type {Map<number, number>} */
  const sharedNodes = new Map();

  /** The start of a stack is shared with others. It seldom branches, and then in up to four. */
  const addTrunk = () => {
    const length = 10 + below(20);
    let node = NO_NODE;
    let method = 0;
    for (let depth = 0; depth < length; depth++) {
      const branch = depth < 3 ? 0 : Math.floor(random() ** 12 * 4);
      method = (method * 31 + branch + 1) % LARGE_METHOD_COUNT;
      const key = node * 4 + branch;
      node =
        sharedNodes.get(key) ?? addNode(data, { parent: node, frame: method * FRAMES_PER_METHOD });
      sharedNodes.set(key, node);
    }
    return node;
  };

  for (let stack = 0; stack < LARGE_STACK_COUNT; stack++) {
    let node = addTrunk();
    // The rest of a stack is its own. The power makes the first methods much hotter than the last.
    const tailLength = stack % 10_000 === 0 ? 1200 : 10 + below(15);
    for (let depth = 0; depth < tailLength; depth++) {
      const method = Math.floor(random() ** 4 * LARGE_METHOD_COUNT);
      const frame = method * FRAMES_PER_METHOD + below(FRAMES_PER_METHOD);
      node = addNode(data, { parent: node, frame });
    }
    data.samples.thread.push(below(data.threads.length));
    data.samples.stack.push(node);
    data.samples.bucket.push(below(data.buckets));
    data.samples.count.push(1 + below(5));
  }
  return data;
}
