// Who calls a method and what it calls, over all its places. The figures are those of `--callers`
// and `--callees`: of its outermost and its innermost call, so it is never its own neighbour.
// Shares are of the method's total.

import { NONE } from "page/helpers.js";
import { markFrames, profile, Role } from "page/profile.js";
import { newSideWeights, weightAt } from "page/selection.js";

/** @import { SampleSelection, SideWeights } from "page/selection.js" */
/** @import { Weight, Whole } from "page/whole.js" */

/** @typedef {{method: number, weight: Weight}} Neighbour NONE is no neighbour. */

/**
 * @param {SampleSelection} selection
 * @param {number} method
 * @returns {{whole: Whole, callers: Neighbour[], callees: Neighbour[]}} The heaviest come first.
 */
export function neighboursOf(selection, method) {
  const { stacks } = selection;
  const { frames } = profile;
  const noNeighbour = profile.functions.name.length;
  /** @type {(stack: number, depth: number) => number} */
  const keyAt = (stack, depth) => {
    if (depth < 0 || depth >= stacks.length[stack]) return noNeighbour;
    const frame = stacks.frameAt(stack, depth);
    const isMethod = frames.role[frame] !== Role.THREAD && frames.role[frame] !== Role.LABEL;
    return isMethod ? frames.function[frame] : noNeighbour;
  };

  const isOwn = markFrames((frame) => frames.function[frame] === method);
  const outermost = stacks.outermostDepths(isOwn);
  const whole = selection.part(outermost);
  const callers = newSideWeights(noNeighbour + 1);
  const callees = newSideWeights(noNeighbour + 1);
  for (let stack = 0; stack < stacks.stackCount; stack++) {
    if (outermost[stack] === NONE || !selection.hasWeight(stack)) continue;
    selection.addStack(callers, keyAt(stack, outermost[stack] - 1), stack);
    selection.addStack(callees, keyAt(stack, stacks.innermostDepth(stack, isOwn) + 1), stack);
  }

  /** @param {SideWeights} sums */
  const listed = (sums) => {
    /** @param {number} key */
    const breadthOf = (key) => whole.breadth(sums.before[key], sums.after[key]);
    const keys = [...sums.after.keys()].filter((key) => breadthOf(key) > 0);
    keys.sort((a, b) => breadthOf(b) - breadthOf(a));
    return keys.map((key) => ({
      method: key === noNeighbour ? NONE : key,
      weight: weightAt(sums, key),
    }));
  };
  return { whole, callers: listed(callers), callees: listed(callees) };
}
