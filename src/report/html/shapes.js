// The stacks with some of their frames left out. A stack keeps its index in each shape.

import { lazy, NONE } from "page/helpers.js";
import { hasJava, isJavaFrame, markFrames, profile, Role } from "page/profile.js";
import { StackTree } from "page/stack-tree.js";

/**
 * Without the native frames that come before a stack's first Java frame. A gap may hide Java
 * frames, so it stays, as it does for `--java`.
 */
function withoutStartUp() {
  const { stacks, frames } = profile;
  const isFirst = markFrames((frame) => [Role.JAVA, Role.GAP].includes(frames.role[frame]));
  const firstDepths = stacks.outermostDepthsOfRuns(isFirst);
  // The node that names each run's thread, in a report that is split by thread.
  const threadNodes = new Int32Array(stacks.runCount);
  const starts = [];
  const parents = [];
  for (let run = 0; run < stacks.runCount; run++) {
    const start = stacks.runStart[run];
    const above = stacks.runAbove[run];
    if (above === NONE) {
      threadNodes[run] = frames.role[stacks.frame[start]] === Role.THREAD ? start : NONE;
    } else {
      threadNodes[run] = threadNodes[above];
    }

    const framesBeforeFirst = firstDepths[run] - stacks.runDepth[run];
    if (framesBeforeFirst !== 0) {
      starts.push(start);
      parents.push(stacks.runParent[run]);
    }
    if (framesBeforeFirst >= 0) {
      starts.push(start + framesBeforeFirst);
      parents.push(threadNodes[run]);
    }
  }
  return new StackTree({
    ...stacks,
    runStart: new Int32Array(starts),
    runParent: new Int32Array(parents),
  });
}

/** Without any native frame, and without the stacks that have no Java frame. */
function withoutNativeFrames() {
  const { stacks, frames } = profile;
  const keptFrames = new Int32Array(stacks.frame.length);
  let keptCount = 0;
  // For each node, the new node of the nearest frame at or above it that is kept.
  const nearestKept = new Int32Array(stacks.frame.length);
  const starts = [];
  const parents = [];
  for (let run = 0; run < stacks.runCount; run++) {
    let last = stacks.runParent[run] === NONE ? NONE : nearestKept[stacks.runParent[run]];
    const end = stacks.runEnd(run);
    for (let node = stacks.runStart[run]; node < end; node++) {
      if (frames.role[stacks.frame[node]] !== Role.NATIVE) {
        if (last === NONE || last !== keptCount - 1) {
          starts.push(keptCount);
          parents.push(last);
        }
        last = keptCount++;
        keptFrames[last] = stacks.frame[node];
      }
      nearestKept[node] = last;
    }
  }
  const javaDepths = stacks.outermostDepths(isJavaFrame);
  return new StackTree({
    frame: keptFrames.subarray(0, keptCount),
    runStart: new Int32Array(starts),
    runParent: new Int32Array(parents),
    leaf: stacks.leaf.map((leaf, stack) => (javaDepths[stack] === NONE ? NONE : nearestKept[leaf])),
  });
}

const folded = lazy(withoutStartUp);
const javaOnly = lazy(withoutNativeFrames);

/** @param {{javaOnly: boolean, showsStartUp: boolean}} choices */
export function stacksFor(choices) {
  if (!hasJava) return profile.stacks;
  if (choices.javaOnly) return javaOnly();
  return choices.showsStartUp ? profile.stacks : folded();
}
