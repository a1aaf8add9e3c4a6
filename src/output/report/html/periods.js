// The periods of a watch's folder. A sample is in the bucket in which its period starts.

import { profile } from "page/profile.js";

/** @import { BucketRange } from "page/sample-times.js" */

/**
 * Spreads each bucket's weight evenly over the time of its periods.
 * @param {Float64Array} weights
 */
export function overPeriods(weights) {
  if (profile.periods.length === 0) return weights;
  const spread = new Float64Array(weights.length);
  for (const { bucket, from, until } of profile.periods) {
    if (until <= from) spread[bucket] += weights[bucket];
    for (let edge = from; edge < until; edge = Math.floor(edge) + 1) {
      const part = (Math.min(Math.floor(edge) + 1, until) - edge) / (until - from);
      spread[Math.floor(edge)] += weights[bucket] * part;
    }
  }
  return spread;
}

/**
 * Widens a range to whole periods, since nothing is known of a part of one.
 * @param {BucketRange} range
 */
export function wholePeriods({ first, last }) {
  const periodAt = (/** @type {number} */ place) =>
    profile.periods.findLast(({ bucket, until }) => bucket <= place && place + 1 <= until);
  const following = profile.periods.find(({ bucket }) => bucket > last)?.bucket ?? profile.buckets;
  const end = Math.min(following, Math.ceil(periodAt(last)?.until ?? 0));
  return { first: periodAt(first)?.bucket ?? first, last: Math.max(last, end - 1) };
}
