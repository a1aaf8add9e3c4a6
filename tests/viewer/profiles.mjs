// Generated profiles, and pages built from them the way jitprof builds its own.
import { readFileSync } from "node:fs";

export const KINDS = Object.entries({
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

/** @param {string} name */
export function readSource(name) {
  return readFileSync(new URL(`../../src/report/html/${name}`, import.meta.url), "utf8");
}

export const scriptNames = readSource("scripts.txt").trim().split("\n");

/** @param {object} data */
export function buildPage(data) {
  /** @type {Record<string, string>} */
  const parts = {
    STYLE: readSource("page.css"),
    DATA: JSON.stringify(data).replaceAll("<", "\\u003c"),
    SCRIPT: ['"use strict";', ...scriptNames.map(readSource)].join("\n"),
  };
  return readSource("page.html").replace(/\/\*(STYLE|DATA|SCRIPT)\*\//g, (_, part) => parts[part]);
}

/** @typedef {string | {name: string, line?: number, kind?: string, file?: string}} Frame */
/** @typedef {{stack: Frame[], count: number, thread?: string, bucket?: number, weight?: number, side?: number}} Sample Root first. */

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
 * @param {Sample[]} samples
 * @param {Partial<ReturnType<typeof emptyProfile>>} overrides
 */
export function profileOf(samples, overrides = {}) {
  const data = emptyProfile();
  /** @type {Map<string, number>} */
  const known = new Map();
  /**
   * @param {string} key
   * @param {() => number} append Returns the table's new length.
   */
  const intern = (key, append) => {
    const index = known.get(key) ?? append() - 1;
    known.set(key, index);
    return index;
  };
  for (const { stack, count, thread = "main", bucket = 0 } of samples) {
    let node = -1;
    for (const entry of stack) {
      const { name, line = 0, kind = "C2", file = "" } = typeof entry === "string" ? { name: entry } : entry;
      const method = intern(`function ${name}`, () => {
        data.functions.file.push(file);
        return data.functions.name.push(name);
      });
      const frame = intern(`frame ${method} ${line} ${kind}`, () => {
        data.frames.line.push(line);
        data.frames.kind.push(KINDS.findIndex(({ label }) => label === kind));
        return data.frames.function.push(method);
      });
      node = intern(`node ${node} ${frame}`, () => {
        data.stacks.up.push(node < 0 ? 0 : data.stacks.up.length - node);
        return data.stacks.frame.push(frame);
      });
    }
    data.samples.thread.push(intern(`thread ${thread}`, () => data.threads.push(thread)));
    data.samples.stack.push(node);
    data.samples.bucket.push(bucket);
    data.samples.count.push(count);
  }
  /** @param {"weight" | "side"} column */
  const optional = (column) => (samples[0]?.[column] === undefined ? undefined : samples.map((sample) => sample[column]));
  return { ...data, samples: { ...data.samples, weight: optional("weight"), side: optional("side") }, ...overrides };
}

/**
 * Repeatable numbers from 0 up to 1.
 * @param {number} seed
 */
export function randomSource(seed) {
  return () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

/** 100,000 distinct stacks in about two million nodes; a few are over 1,000 frames deep. */
export function largeProfile() {
  const stackCount = 100000;
  const methodCount = 20000;
  const framesPerMethod = 3;
  const random = randomSource(1);
  /** @param {number} limit */
  const below = (limit) => Math.floor(random() * limit);
  const data = { ...emptyProfile(), title: "Large", durationMs: 60000, buckets: 300 };
  for (let method = 0; method < methodCount; method++) {
    data.functions.name.push(`com.example.module${method % 40}.Service${method >> 3}.handle${method}(java.lang.String, int)`);
    data.functions.file.push(`Service${method >> 3}.java`);
    for (let variant = 0; variant < framesPerMethod; variant++) {
      data.frames.function.push(method);
      data.frames.line.push(10 + variant);
      data.frames.kind.push([0, 0, 0, 3, 3, 1, 4, 5, 6, 7][(method + (variant >> 1)) % 10]);
    }
  }
  data.threads = Array.from({ length: 16 }, (_, thread) => `worker-${thread}`);
  /** @type {(parent: number, frame: number) => number} */
  const addNode = (parent, frame) => {
    data.stacks.up.push(parent < 0 ? 0 : data.stacks.up.length - parent);
    return data.stacks.frame.push(frame) - 1;
  };
  /** @type {Map<number, number>} */
  const sharedNodes = new Map();
  for (let stack = 0; stack < stackCount; stack++) {
    // A trunk shared with other stacks, then a tail of its own.
    let node = -1;
    let method = 0;
    for (let depth = 0, length = 10 + below(20); depth < length; depth++) {
      const branch = depth < 3 ? 0 : Math.floor(random() ** 12 * 4);
      method = (method * 31 + branch + 1) % methodCount;
      const key = node * 4 + branch;
      node = sharedNodes.get(key) ?? addNode(node, method * framesPerMethod);
      sharedNodes.set(key, node);
    }
    for (let left = stack % 10000 === 0 ? 1200 : 10 + below(15); left > 0; left--) {
      node = addNode(node, Math.floor(random() ** 4 * methodCount) * framesPerMethod + below(framesPerMethod));
    }
    data.samples.thread.push(below(data.threads.length));
    data.samples.stack.push(node);
    data.samples.bucket.push(below(data.buckets));
    data.samples.count.push(1 + below(5));
  }
  return data;
}
