// From a profile as the tests write it to the form that the page's profile.js describes.

/** @import { Profile, Spans } from "./profiles.mjs" */

const JAVA_KINDS = ["C2", "C1", "compiled", "inlined", "interpreted"];
const ROLES = { native: 0, java: 1, gap: 2, thread: 3, label: 4 };

/** @param {number[]} numbers */
function packColumn(numbers) {
  const planes = [];
  let rest = Float64Array.from(numbers);
  while (rest.some((number) => number > 0)) {
    // A byte array keeps the lowest byte of each number.
    planes.unshift(Buffer.from(new Uint8Array(rest)).toString("base64"));
    rest = rest.map((number) => Math.floor(number / 256));
  }
  return { length: numbers.length, planes };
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
  if (kind === "class, call or state") return ROLES.label;
  if (kind !== "other") return ROLES.native;
  return name.includes(" tid=") ? ROLES.thread : ROLES.gap;
}

/**
 * Lists the sampled stacks depth first, and gives the row of the stack that ends at each node.
 * @param {Profile} data
 */
function listStacks({ stacks: { up, frame }, samples }) {
  const NONE = -1;
  const sampled = new Set(samples.stack);
  // The last place holds the first root.
  const firstChild = new Int32Array(up.length + 1).fill(NONE);
  const nextSibling = new Int32Array(up.length);
  for (let node = up.length - 1; node >= 0; node--) {
    if (!sampled.has(node) && firstChild[node] === NONE) continue;
    const parent = up[node] === 0 ? up.length : node - up[node];
    nextSibling[node] = firstChild[parent];
    firstChild[parent] = node;
  }

  /** @type {Record<"length" | "shared" | "frame", number[]>} */
  const columns = { length: [], shared: [], frame: [] };
  const rowOfNode = new Int32Array(up.length);
  const pending = [{ node: firstChild[up.length], depth: 0 }];
  let shared = 0;
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { node, depth } = next;
    if (node === NONE) continue;
    pending.push({ node: nextSibling[node], depth }, { node: firstChild[node], depth: depth + 1 });
    shared = Math.min(shared, depth);
    columns.frame.push(frame[node]);
    if (!sampled.has(node)) continue;
    rowOfNode[node] = columns.length.length;
    columns.length.push(depth + 1);
    columns.shared.push(shared);
    shared = depth + 1;
  }
  return { columns, rowOfNode };
}

/** @param {Spans} spans */
function packSpans({ groups, groupsOfSamples, ...rest }) {
  const set = groupsOfSamples.flatMap((members, sample) => members.map(() => sample));
  const members = packTable({ set, group: groupsOfSamples.flat() });
  return { ...rest, groups: packTable(groups), members };
}

/** @param {Profile} data */
export function pack(data) {
  const { frames, samples, spans } = data;
  const { columns, rowOfNode } = listStacks(data);
  return {
    ...data,
    listings: undefined,
    functions: { ...data.functions, added: packColumn(data.functions.name.map(() => 0)) },
    frames: packTable({ ...frames, role: frames.kind.map((_, frame) => roleOf(data, frame)) }),
    stacks: packTable(columns),
    samples: packTable({
      ...samples,
      stack: samples.stack.map((node) => rowOfNode[node]),
      grain: !data.isDiff
        ? []
        : samples.weight.map((weight, row) => Math.round((65536 * weight) / samples.count[row])),
      ...(spans && { spanSet: [...samples.stack.keys()] }),
    }),
    spans: spans && packSpans(spans),
  };
}
