// From a profile as the tests write it to the form that src/report/html/profile.js describes.

/** @import { Profile } from "./profiles.mjs" */

const BASE = 31;
const LAST_ZERO = "]".charCodeAt(0);
const EARLIER_ZERO = "=".charCodeAt(0);

const JAVA_KINDS = ["C2", "C1", "compiled", "inlined", "interpreted"];
const ROLES = { native: 0, java: 1, gap: 2, thread: 3, label: 4 };

/** @param {number[]} numbers */
function packColumn(numbers) {
  /** @param {number} number */
  const digitCount = (number) => {
    let count = 1;
    for (let rest = number; rest >= BASE; rest = Math.floor(rest / BASE)) count++;
    return count;
  };
  const digits = Buffer.alloc(numbers.reduce((sum, number) => sum + digitCount(number), 0));
  let end = 0;
  for (const number of numbers) {
    const start = end;
    end += digitCount(number);
    let rest = number;
    for (let place = end - 1; place >= start; place--) {
      digits[place] = (place === end - 1 ? LAST_ZERO : EARLIER_ZERO) + (rest % BASE);
      rest = Math.floor(rest / BASE);
    }
  }
  return { length: numbers.length, digits: digits.toString("latin1") };
}

/** @param {Record<string, number[]>} columns */
function packTable(columns) {
  return Object.fromEntries(
    Object.entries(columns).map(([name, column]) => [name, packColumn(column)]),
  );
}

/**
 * @param {Profile} data
 * @param {number} frame
 */
function roleOf({ kinds, frames, functions }, frame) {
  const kind = kinds[frames.kind[frame]].label;
  const name = functions.name[frames.function[frame]];
  if (JAVA_KINDS.includes(kind)) return ROLES.java;
  if (kind === "class or state") return ROLES.label;
  if (kind !== "other") return ROLES.native;
  return name.includes(" tid=") ? ROLES.thread : ROLES.gap;
}

/** @param {Profile} data */
export function pack(data) {
  const { stacks, frames, samples, ...rest } = data;
  const runStart = [];
  for (const [node, up] of stacks.up.entries()) {
    if (up !== 1) runStart.push(node);
  }
  const leaf = [...new Set(samples.stack)].sort((a, b) => a - b);
  const stackOfLeaf = new Map(leaf.map((node, stack) => [node, stack]));
  return {
    ...rest,
    frames: packTable({ ...frames, role: frames.kind.map((_, frame) => roleOf(data, frame)) }),
    tree: packTable({
      frame: stacks.frame,
      runStart,
      runUp: runStart.map((node) => stacks.up[node]),
      leaf,
    }),
    samples: packTable({
      ...samples,
      stack: samples.stack.map((node) => stackOfLeaf.get(node) ?? 0),
    }),
  };
}
