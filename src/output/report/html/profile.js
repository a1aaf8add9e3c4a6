// The embedded profile, unpacked into typed arrays.
//
// Each table is a set of columns, and the tables refer to each other by index. A "frame" is a
// function with a line and a kind of code. The other modules say "method" for the index of a
// function, and "stack" for the index of one of the distinct stacks that were sampled.

import { byId } from "page/dom.js";
import { NO_ROWS, unpackAmounts, unpackIndices } from "page/packed.js";
import { StackTree } from "page/stack-tree.js";

/** @import { JitData } from "page/jit-data.js" */
/** @import { Packed } from "page/packed.js" */
/** @import { SpanData } from "page/spans.js" */

/** What a frame is. A label ends a stack, and is a class or a thread's state. */
export const Role = { NATIVE: 0, JAVA: 1, GAP: 2, THREAD: 3, LABEL: 4 };

/**
 * `sample_columns.rs` says what "until" and "grain" are.
 * @typedef {"event" | "side" | "thread" | "stack" | "bucket" | "count" | "weight" | "until"
 *   | "grain"} SampleColumn
 */

/**
 * @typedef {object} PageEvent
 * @property {string} name
 * @property {string} unit What a weight counts.
 * @property {string} [label] What the last frame of a stack names, if that is no code.
 * @property {string} [meaning] The words that follow its total.
 * @property {boolean} [hasHolders] Its stacks are paths through the heap, and no code.
 */

/**
 * @typedef {object} ProfileData
 * @property {string} title
 * @property {PageEvent[]} events
 * @property {boolean} isDiff
 * @property {boolean} isAbsolute A diff compares weights, and not shares.
 * @property {number | null} rateSeconds If a diff compares rates, the time that its weights are of.
 * @property {string | null} durations How long the sides of a diff last, in words.
 * @property {number} startMs When its time starts, counted from the recording's start.
 * @property {number} durationMs
 * @property {number} buckets How many equal slices the time is cut into, or 0 without time data.
 * @property {{zeroMs: number, zone: string} | null} clock The time of day at which times read zero.
 * @property {{bucket: number, from: number, until: number}[]} periods For a watch's folder: the
 *   time that the samples of a bucket cover, in buckets and in order.
 * @property {string[]} notes
 * @property {string[]} jvms The facts of each JVM, as the lines of the text report.
 * @property {string[]} deadlocks The same for their deadlocks.
 * @property {{label: string, color: string}[]} kinds
 * @property {{name: string[], file: string[], added: Packed}} functions A name may end in an added
 *   library, line or kind, of which `added` is the length.
 * @property {Record<"function" | "line" | "kind" | "role", Packed>} frames
 * @property {Record<"length" | "shared" | "frame", Packed>} stacks
 * @property {string[]} threads
 * @property {Record<SampleColumn, Packed> & {spanSet?: Packed}} samples In a diff, side 0 is before
 *   and 1 is after.
 * @property {{file: string, line: number, text: string}[]} sourceLines
 * @property {JitData | null} jit
 * @property {SpanData} [spans]
 */

export const profile = loadProfile();

function loadProfile() {
  const source = byId("profile");
  const data = /** @type {ProfileData} */ (JSON.parse(source.textContent ?? ""));
  source.remove();
  const { stacks, frames, samples, ...rest } = data;
  return {
    ...rest,
    functions: { ...data.functions, added: unpackIndices(data.functions.added) },
    stacks: new StackTree({
      length: unpackIndices(stacks.length),
      shared: unpackIndices(stacks.shared),
      frame: unpackIndices(stacks.frame),
    }),
    frames: {
      function: unpackIndices(frames.function),
      line: unpackIndices(frames.line),
      kind: unpackIndices(frames.kind),
      role: unpackIndices(frames.role),
    },
    samples: {
      event: unpackIndices(samples.event),
      // A plain profile is treated as the "after" side of a diff, so that one code serves both.
      isAfter: data.isDiff
        ? unpackIndices(samples.side)
        : new Int32Array(samples.side.length).fill(1),
      thread: unpackIndices(samples.thread),
      stack: unpackIndices(samples.stack),
      bucket: unpackIndices(samples.bucket),
      count: unpackAmounts(samples.count),
      weight: unpackAmounts(samples.weight),
      until: unpackAmounts(samples.until),
      grain: unpackAmounts(samples.grain),
      spanSet: unpackIndices(samples.spanSet ?? NO_ROWS),
    },
  };
}

/**
 * A 1 for each frame that is accepted.
 * @param {(frame: number) => boolean} accept
 */
export function markFrames(accept) {
  const isMarked = new Uint8Array(profile.frames.function.length);
  for (let frame = 0; frame < isMarked.length; frame++) isMarked[frame] = Number(accept(frame));
  return isMarked;
}

export const isJavaFrame = markFrames((frame) => profile.frames.role[frame] === Role.JAVA);
export const hasJava = isJavaFrame.includes(1);

/**
 * A method's name without what the report has added. Patterns and listings go by this.
 * @param {number} method
 */
export function symbolOf(method) {
  const name = profile.functions.name[method];
  return name.slice(0, name.length - profile.functions.added[method]);
}

const sourceLines = new Map(
  profile.sourceLines.map(({ file, line, text }) => [`${line} ${file}`, text]),
);

/**
 * Empty if it is unknown.
 * @param {string} file
 * @param {number} line
 */
export function sourceText(file, line) {
  return sourceLines.get(`${line} ${file}`) ?? "";
}
