// The stacks with some of their frames left out. A stack keeps its index in each shape.

import { lazy, NONE } from "page/helpers.js";
import { hasJava, isJavaFrame, markFrames, profile, Role } from "page/profile.js";
import { StackTree } from "page/stack-tree.js";

const hasThreadFrames = profile.frames.role.includes(Role.THREAD);

/**
 * 1 if a stack starts with its thread's name, as in a report that is split by thread, or else 0.
 * @param {number} stack
 */
function threadFramesOf(stack) {
  if (!hasThreadFrames) return 0;
  return Number(profile.frames.role[profile.stacks.frameAt(stack, 0)] === Role.THREAD);
}

/**
 * Without the native frames that come before a stack's first Java frame. A gap may hide Java
 * frames, so it stays, as it does for `--java`.
 */
function withoutStartUp() {
  const { stacks, frames } = profile;
  const isFirst = markFrames(
    (frame) => frames.role[frame] === Role.JAVA || frames.role[frame] === Role.GAP,
  );
  const firstDepths = stacks.outermostDepths(isFirst);
  if (firstDepths.every((first) => first <= 0)) return stacks;
  const length = new Int32Array(stacks.stackCount);
  const shared = new Int32Array(stacks.stackCount);
  let ownCount = 0;
  for (let stack = 0; stack < stacks.stackCount; stack++) {
    const first = firstDepths[stack];
    const threadFrames = threadFramesOf(stack);
    const dropped = first === NONE ? 0 : first - threadFrames;
    const dropsSame = stack > 0 && first === firstDepths[stack - 1] && first < stacks.shared[stack];
    length[stack] = stacks.length[stack] - dropped;
    shared[stack] = dropsSame
      ? stacks.shared[stack] - dropped
      : Math.min(stacks.shared[stack], threadFrames);
    ownCount += length[stack] - shared[stack];
  }
  return new StackTree({ length, shared, frame: copyOwnFrames({ length, shared }, ownCount) });
}

/**
 * The own frames of stacks that have lost their first frames, apart from a thread's name.
 * @param {{length: Int32Array, shared: Int32Array}} shortened
 * @param {number} ownCount
 */
function copyOwnFrames({ length, shared }, ownCount) {
  const { stacks } = profile;
  const frame = new Int32Array(ownCount);
  let place = 0;
  for (let stack = 0; stack < stacks.stackCount; stack++) {
    const dropped = stacks.length[stack] - length[stack];
    // Nearly all are the stack's own frames as they were, which lie side by side.
    const firstUnchanged = Math.max(shared[stack], stacks.shared[stack] - dropped, 1);
    for (let depth = shared[stack]; depth < firstUnchanged; depth++) {
      const isThread = depth === 0 && threadFramesOf(stack) === 1;
      frame[place++] = stacks.frameAt(stack, isThread ? 0 : depth + dropped);
    }
    const offset = stacks.offset[stack] + dropped;
    for (let depth = firstUnchanged; depth < length[stack]; depth++) {
      frame[place++] = stacks.frame[offset + depth];
    }
  }
  return frame;
}

/** Without any native frame, and without the stacks that have no Java frame. */
function withoutNativeFrames() {
  const { stacks, frames } = profile;
  const length = new Int32Array(stacks.stackCount);
  const shared = new Int32Array(stacks.stackCount);
  const keptFrames = new Int32Array(stacks.frame.length);
  let keptCount = 0;
  // For each depth, how many of the present stack's frames before that depth are kept.
  const keptBefore = new Int32Array(stacks.path.length + 1);
  for (let stack = 0; stack < stacks.stackCount; stack++) {
    for (let depth = stacks.shared[stack]; depth < stacks.length[stack]; depth++) {
      const frame = stacks.frameAt(stack, depth);
      const isKept = frames.role[frame] !== Role.NATIVE;
      if (isKept) keptFrames[keptCount++] = frame;
      keptBefore[depth + 1] = keptBefore[depth] + Number(isKept);
    }
    shared[stack] = keptBefore[stacks.shared[stack]];
    length[stack] = keptBefore[stacks.length[stack]];
  }
  const javaDepths = stacks.outermostDepths(isJavaFrame);
  return new StackTree({
    length,
    shared,
    frame: keptFrames.subarray(0, keptCount),
    isLeftOut: new Uint8Array(javaDepths.map((depth) => Number(depth === NONE))),
  });
}

const folded = lazy(withoutStartUp);
const javaOnly = lazy(withoutNativeFrames);

/**
 * The stacks that all figures are of.
 * @param {{javaOnly: boolean}} choices
 */
export function countedStacks(choices) {
  return hasJava && choices.javaOnly ? javaOnly() : profile.stacks;
}

/**
 * The stacks that the graph draws. Folding the start-up frames away changes no figure.
 * @param {{javaOnly: boolean, showsStartUp: boolean}} choices
 */
export function drawnStacks(choices) {
  return hasJava && !choices.javaOnly && !choices.showsStartUp ? folded() : countedStacks(choices);
}
