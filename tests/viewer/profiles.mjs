// Generated profiles, with plain arrays for columns. pack.mjs gives them the form that a page has.

const NO_NODE = -1;

const KINDS = Object.entries({
  C2: "#53a17d",
  C1: "#d5ecc8",
  compiled: "#8cc4a4",
  inlined: "#5ec1ff",
  interpreted: "#ffd924",
  native: "#e38252",
  JVM: "#af82b8",
  kernel: "#cf9b1f",
  other: "#bab2be",
  "class, call or state": "#b1ebff",
}).map(([label, color]) => ({ label, color }));

/** @typedef {string | {name: string, line?: number, kind?: string, file?: string}} Frame */

/**
 * @typedef {object} Sample
 * @property {Frame[]} stack From the root to the leaf.
 * @property {number} count
 * @property {string} [thread]
 * @property {number} [bucket]
 * @property {number} [weight]
 * @property {number} [until] For a long sample: the first microsecond after it.
 * @property {number} [side]
 * @property {number} [event]
 */

/**
 * @typedef {object} Spans
 * @property {object[]} names
 * @property {number} omittedNames
 * @property {object[]} listed
 * @property {Record<"name" | "bar", number[]>} groups
 * @property {number[][]} groupsOfSamples Each sample gets a set of its own.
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
    /** @type {{name: string, unit: string, label?: string}[]} */
    events: [{ name: "cpu-clock", unit: "samples" }],
    isDiff: false,
    isAbsolute: false,
    rateSeconds: /** @type {number | null} */ (null),
    startMs: 0,
    clock: /** @type {{zeroMs: number, zone: string} | null} */ (null),
    periods: /** @type {{bucket: number, from: number, until: number}[]} */ ([]),
    durationMs: 10000,
    buckets: 10,
    notes: strings(),
    jvms: strings(),
    deadlocks: strings(),
    kinds: KINDS,
    functions: { name: strings(), file: strings() },
    frames: { function: numbers(), line: numbers(), kind: numbers() },
    // Node i's parent is i - up[i], and 0 marks a root. A sample's stack is the node of its leaf.
    stacks: { up: numbers(), frame: numbers() },
    threads: strings(),
    samples: {
      thread: numbers(),
      stack: numbers(),
      bucket: numbers(),
      count: numbers(),
      weight: numbers(),
      until: numbers(),
      side: numbers(),
      event: numbers(),
    },
    /** @type {{file: string, line: number, text: string}[]} */
    sourceLines: [],
    /** @type {object | null} */
    jit: null,
    /** @type {object[]} */
    listings: [],
    /** @type {Spans | undefined} */
    spans: undefined,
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
 * @param {Profile} data
 * @param {Omit<Sample, "stack"> & {node: number}} sample
 */
function addSample({ samples, threads }, sample) {
  const { node, count, thread = "main", bucket = 0, weight = count, side = 0, event = 0 } = sample;
  if (!threads.includes(thread)) threads.push(thread);
  samples.thread.push(threads.indexOf(thread));
  samples.stack.push(node);
  samples.bucket.push(bucket);
  samples.count.push(count);
  samples.weight.push(weight);
  samples.until.push(sample.until ?? 0);
  samples.side.push(side);
  samples.event.push(event);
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
  for (const { stack, ...rest } of samples) {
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
    addSample(data, { node, ...rest });
  }
  return { ...data, isDiff: samples.some(({ side }) => side !== undefined), ...overrides };
}

/** @type {(line: number, kind?: string) => Frame} */
const parse = (line, kind) => ({ name: "parse", file: "Parser.java", line, kind });
const read = { name: "read", kind: "kernel" };

/** @type {Sample[]} */
export const EXAMPLE_SAMPLES = [
  { stack: ["main", parse(10)], count: 30, thread: "main", bucket: 0 },
  { stack: ["main", parse(12, "interpreted"), read], count: 10, thread: "main", bucket: 1 },
  { stack: ["main", parse(11), parse(11), parse(10)], count: 20, thread: "worker-1", bucket: 2 },
  { stack: ["main", "render", read], count: 25, thread: "worker-2", bucket: 8 },
  { stack: [{ name: "gc", kind: "JVM" }], count: 15, thread: "GC", bucket: 9 },
];
export const example = profileOf(EXAMPLE_SAMPLES);
export const WHOLE_GRAPH = "all; main gc; parse render; parse read read; parse";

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

/** Each distinct stack adds about 19 nodes, and a few are over 1,000 frames deep. */
export function largeProfile(stackCount = 100_000) {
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

  for (let stack = 0; stack < stackCount; stack++) {
    let node = addTrunk();
    // The rest of a stack is its own. The power makes the first methods much hotter than the last.
    const tailLength = stack % 10_000 === 0 ? 1200 : 10 + below(15);
    for (let depth = 0; depth < tailLength; depth++) {
      const method = Math.floor(random() ** 4 * LARGE_METHOD_COUNT);
      const frame = method * FRAMES_PER_METHOD + below(FRAMES_PER_METHOD);
      node = addNode(data, { parent: node, frame });
    }
    const thread = data.threads[below(data.threads.length)];
    addSample(data, { node, thread, bucket: below(data.buckets), count: 1 + below(5) });
  }
  return data;
}
