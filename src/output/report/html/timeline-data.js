// What the timeline shows of each bucket.

import { NONE, rememberLast } from "page/helpers.js";
import { overPeriods } from "page/periods.js";
import { markFrames, profile, Role } from "page/profile.js";
import { addToBuckets } from "page/sample-times.js";
import { newSideWeights, passingSamples } from "page/selection.js";
import { state } from "page/state.js";

/** @import { Search } from "page/search.js" */
/** @import { StackTree } from "page/stack-tree.js" */

/**
 * The kinds in which Java code runs, slowest first. Where our agent has told the tiers, code that
 * is merely "compiled" is a wrapper around native code, and its caller's tier counts.
 */
export const TIERS = (
  profile.jit ? ["interpreted", "C1", "C2"] : ["interpreted", "C1", "compiled", "C2"]
)
  .map((label) => profile.kinds.findIndex((kind) => kind.label === label))
  .filter((kind) => kind !== NONE);

const RUNNING = "[running]";

/** @param {number} stack One that ends in a thread's state. */
function isRunning(stack) {
  const { stacks, frames, functions } = profile;
  const leaf = stacks.frameAt(stack, stacks.length[stack] - 1);
  return frames.role[leaf] !== Role.LABEL || functions.name[frames.function[leaf]] === RUNNING;
}

/**
 * For each stack of a running thread, the place in TIERS of its innermost Java frame that is not
 * inlined. For any other, NONE: a thread that waits stays in its frames, whatever is compiled.
 * @param {number} event
 */
function findTiers(event) {
  const { stacks, frames } = profile;
  const hasTier = markFrames((frame) => TIERS.includes(frames.kind[frame]));
  const tiers = new Int8Array(stacks.stackCount).fill(NONE);
  const { label } = profile.events[event];
  if (label === "lock") return tiers;
  for (let stack = 0; stack < stacks.stackCount; stack++) {
    if (label === "state" && !isRunning(stack)) continue;
    const depth = stacks.innermostDepth(stack, hasTier);
    if (depth !== NONE) tiers[stack] = TIERS.indexOf(frames.kind[stacks.frameAt(stack, depth)]);
  }
  return tiers;
}

/** This is the same for all filters, so that none of them moves the graph. */
const hasTiers = !profile.isDiff && TIERS.some((kind) => profile.frames.kind.includes(kind));
const tiersOf = rememberLast(findTiers);

/**
 * @param {number} event
 * @param {StackTree} stacks
 * @param {Set<number>} hiddenThreads
 * @param {Uint8Array | null} spanSets
 */
function sumBuckets(event, stacks, hiddenThreads, spanSets) {
  const { stack, isAfter } = profile.samples;
  const samples = passingSamples({ event, stacks, hiddenThreads, range: null, spanSets });
  const all = newSideWeights(profile.buckets);
  const byTier = TIERS.map(() => new Float64Array(profile.buckets));
  const tiers = tiersOf(event);
  for (let place = 0; place < samples.length; place++) {
    const sample = samples[place];
    addToBuckets(isAfter[sample] ? all.after : all.before, sample);
    const tier = tiers[stack[sample]];
    if (tier !== NONE) addToBuckets(byTier[tier], sample);
  }
  return { samples, all: drawn(all), byTier: hasTiers ? byTier.map(overPeriods) : null };
}

/**
 * @param {Int32Array} samples
 * @param {Search | null} search
 */
function sumMatches(samples, search) {
  const { stack, isAfter } = profile.samples;
  const matched = newSideWeights(profile.buckets);
  if (!search) return matched;
  for (let place = 0; place < samples.length; place++) {
    const sample = samples[place];
    if (search.matchesStack(stack[sample]))
      addToBuckets(isAfter[sample] ? matched.after : matched.before, sample);
  }
  return drawn(matched);
}

/** @param {ReturnType<typeof newSideWeights>} weights */
function drawn({ before, after }) {
  return { before: overPeriods(before), after: overPeriods(after) };
}

const bucketSums = rememberLast(sumBuckets);
const matchSums = rememberLast(sumMatches);

/** A strip that is null was not measured, and is not shown. */
export function timelineData() {
  const { samples, all, byTier } = bucketSums(
    state.event,
    state.tree.selection.stacks,
    state.hiddenThreads,
    state.spanSets,
  );
  return {
    all,
    matched: matchSums(samples, state.search),
    byTier,
    compiled: profile.jit?.compiled ?? null,
    pauses: profile.jit?.pauses ?? null,
  };
}
