// The graph of random profiles in each of its shapes, against one that is made from whole stacks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { profileOf, randomSource } from "./profiles.mjs";
import { view } from "./viewer.mjs";

/** @typedef {{name: string, kind: string}} Frame */
/** @typedef {{stack: Frame[], count: number}} Sample */

const SEEDS = 6;
/** With this few, each box is wide enough for its label. */
const STACKS = 16;

const THREADS = ["x tid=1", "y tid=2"].map((name) => ({ name, kind: "other" }));
const NATIVE = ["m", "n"].map((name) => ({ name, kind: "native" }));
const JAVA = ["A", "B"].map((name) => ({ name, kind: "C2" }));
const GAP = { name: "[?]", kind: "other" };

/**
 * Each count is another power of 2 above a common amount, so no two siblings are equally wide.
 * @param {number} seed
 * @returns {Sample[]}
 */
function randomSamples(seed) {
  const random = randomSource(seed);
  /** @param {Frame[]} frames */
  const oneOf = (frames) => frames[Math.floor(random() * frames.length)];
  /** @type {(frames: Frame[], most: number) => Frame[]} */
  const someOf = (frames, most) =>
    Array.from({ length: Math.floor(random() * (most + 1)) }, () => oneOf(frames));
  return Array.from({ length: STACKS }, (_, index) => ({
    stack: [
      ...(seed % 2 === 0 ? [oneOf(THREADS)] : []),
      ...someOf(NATIVE, 2),
      ...someOf([...JAVA, ...JAVA, ...NATIVE, GAP], 3),
      oneOf([...JAVA, ...NATIVE]),
    ],
    count: 2 ** STACKS + 2 ** index,
  }));
}

/** @param {Frame[]} stack */
function withoutStartUp(stack) {
  const first = stack.findIndex((frame) => JAVA.includes(frame) || frame === GAP);
  return stack.filter((frame, depth) => depth >= first || THREADS.includes(frame));
}

/** @param {Frame[]} stack */
function javaOnly(stack) {
  const hasJava = stack.some((frame) => JAVA.includes(frame));
  return hasJava ? stack.filter((frame) => !NATIVE.includes(frame)) : [];
}

/**
 * What `Viewer.graph` should give.
 * @param {Sample[]} samples
 * @param {(stack: Frame[]) => Frame[]} reshape
 */
function graphOf(samples, reshape) {
  const rows = [["all"]];
  /** @param {Sample[]} group */
  const countOf = (group) => group.reduce((sum, { count }) => sum + count, 0);
  /**
   * @param {Sample[]} group Those that pass through one box.
   * @param {number} depth That of its children.
   */
  function addChildren(group, depth) {
    const goingOn = group.filter(({ stack }) => stack.length > depth);
    const frames = [...new Set(goingOn.map(({ stack }) => stack[depth]))];
    const children = frames.map((frame) => goingOn.filter(({ stack }) => stack[depth] === frame));
    for (const child of children.sort((a, b) => countOf(b) - countOf(a))) {
      rows[depth + 1] ??= [];
      rows[depth + 1].push(child[0].stack[depth].name);
      addChildren(child, depth + 1);
    }
  }
  const reshaped = samples.map(({ stack, count }) => ({ stack: reshape(stack), count }));
  addChildren(reshaped, 0);
  return rows.map((row) => row.join(" ")).join("; ");
}

for (let seed = 1; seed <= SEEDS; seed++) {
  const samples = randomSamples(seed);
  test(`every shape of the random profile ${seed} has the boxes of its stacks`, () =>
    view(profileOf(samples), async (viewer) => {
      const shapes = [
        { key: "u", reshape: (/** @type {Frame[]} */ stack) => stack },
        { key: "u", reshape: withoutStartUp },
        { key: "j", reshape: javaOnly },
      ];
      for (const { key, reshape } of shapes) {
        await viewer.press(key);
        assert.equal(await viewer.graph(), graphOf(samples, reshape));
        await viewer.press("r");
        const reversed = graphOf(samples, (stack) => [...reshape(stack)].reverse());
        assert.equal(await viewer.graph(), reversed);
        await viewer.press("r");
      }
    }));
}
