// How much of a sample lies in a range of buckets, as the command's `chosen_time.rs` has it.
//
// Most samples lie in one bucket. One of wall-clock time can be "long": its weight is microseconds
// that end with it, and for a thread that does not move they reach back through many buckets.

import { profile } from "page/profile.js";

/** @typedef {{first: number, last: number}} BucketRange Both ends are included. */

const { samples, buckets } = profile;

/**
 * @param {BucketRange} range
 * @param {number} bucket
 */
export function isInRange(range, bucket) {
  return bucket >= range.first && bucket <= range.last;
}

/**
 * When a bucket starts, in nanoseconds of the recording.
 * @param {number} bucket
 */
export function nanosecondsAt(bucket) {
  const [start, duration] = [profile.startMs, profile.durationMs].map((ms) => Math.round(ms * 1e6));
  return start + Math.ceil((bucket * duration) / buckets);
}

/** The same in whole microseconds, for each bucket and for the end. */
const edges = Float64Array.from({ length: buckets + 1 }, (_, bucket) =>
  Math.floor(nanosecondsAt(bucket) / 1000),
);

/** @param {number} sample */
function isLong(sample) {
  return samples.until[sample] > 0;
}

/**
 * @param {number} sample A long one.
 * @param {number} first
 * @param {number} last
 */
function overlap(sample, first, last) {
  const count = Math.max(1, samples.count[sample]);
  const end = samples.until[sample] - 1;
  const start = end - samples.weight[sample] / count;
  return count * Math.max(0, Math.min(end, edges[last + 1]) - Math.max(start, edges[first]));
}

/**
 * @param {number} sample
 * @param {BucketRange} range
 */
export function touches(sample, range) {
  if (isInRange(range, samples.bucket[sample])) return true;
  return isLong(sample) && overlap(sample, range.first, range.last) > 0;
}

/**
 * The first samples also stand for time before the first bucket, which only the whole has.
 * @param {number} sample One that touches the range.
 * @param {BucketRange | null} range
 */
export function weightIn(sample, range) {
  const isWhole = !range || range.last - range.first + 1 === buckets;
  if (isWhole || !isLong(sample)) return samples.weight[sample];
  return overlap(sample, range.first, range.last);
}

/**
 * Adds a sample's weight to the buckets in which it lies.
 * @param {Float64Array} sums
 * @param {number} sample
 */
export function addToBuckets(sums, sample) {
  const last = samples.bucket[sample];
  if (!isLong(sample)) {
    sums[last] += samples.weight[sample];
    return;
  }
  for (let bucket = last; bucket >= 0; bucket--) {
    const weight = overlap(sample, bucket, bucket);
    if (weight === 0 && bucket < last) return;
    sums[bucket] += weight;
  }
}
