// Numbers as text.

import { profile } from "page/profile.js";

/** Larger weights, such as cycle counts, would overflow a column if they were written out. */
const SMALLEST_COMPACT_WEIGHT = 1e7;
/** A smaller share would round to 0.00%. */
const SMALLEST_SHOWN_SHARE = 0.00005;

const integerFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const compactFormat = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumSignificantDigits: 4,
});

/** @param {number} value */
export function formatInteger(value) {
  return integerFormat.format(value);
}

/** @param {number} weight */
export function formatWeight(weight) {
  return weight < SMALLEST_COMPACT_WEIGHT ? formatInteger(weight) : compactFormat.format(weight);
}

/**
 * @param {number} count
 * @param {string} noun In the singular.
 */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share From 0 to 1. */
export function formatShare(share) {
  if (share > 0 && share < SMALLEST_SHOWN_SHARE) return "<0.01%";
  return `${(share * 100).toFixed(2)}%`;
}

/** @param {number} change A difference of two shares. */
export function formatChange(change) {
  const points = Math.abs(change * 100).toFixed(2);
  if (points === "0.00") return "0.00%";
  const sign = change > 0 ? "+" : "−";
  return `${sign}${points}%`;
}

/**
 * The unit and the precision follow the profile's length, so that all of its times look alike.
 * @param {number} milliseconds
 */
export function formatTime(milliseconds) {
  if (profile.durationMs < 1000) return `${rounded(milliseconds, 2)} ms`;
  const decimals = profile.durationMs < 10_000 ? 3 : 2;
  return `${rounded(milliseconds / 1000, decimals)} s`;
}

/**
 * @param {number} value
 * @param {number} decimals
 */
function rounded(value, decimals) {
  return Number(value.toFixed(decimals));
}
