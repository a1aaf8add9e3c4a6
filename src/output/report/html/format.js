// Numbers as text.

import { lazy } from "page/helpers.js";
import { profile } from "page/profile.js";

/** Larger weights, such as cycle counts, would overflow a column if they were written out. */
const SMALLEST_COMPACT_WEIGHT = 1e7;
/** A smaller share would round to 0.00%. */
const SMALLEST_SHOWN_SHARE = 0.005;

/** Making a format loads the browser's locale data, which takes longer than drawing a graph. */
const compactFormat = lazy(
  () => new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 }),
);

/** @param {number} value */
export function formatInteger(value) {
  return value.toFixed(0).replace(/\B(?=(\d{3})+$)/g, ",");
}

/**
 * Rounds as the command does. Unlike `toFixed`, that takes an exact half to the even digit.
 * @param {number} value Not negative.
 */
export function withTwoDecimals(value) {
  // Of the halves, a binary number can only be one of .125, .375, .625 and .875.
  const roundsDown = (value * 8) % 4 === 1;
  return (roundsDown ? value - 0.001 : value).toFixed(2);
}

/**
 * For the units whose weights are spelled with one: each name is `step` times the one before.
 * @type {Map<string, {step: number, names: string[]}>}
 */
const SCALES = new Map([
  ["microseconds", { step: 1000, names: ["µs", "ms", "s"] }],
  ["bytes", { step: 1024, names: ["B", "KB", "MB", "GB", "TB"] }],
]);

/**
 * In a diff of two stretches, this is for each second.
 * @param {number} weight
 * @param {string} unit
 */
export function formatWeight(weight, unit) {
  if (!profile.rateSeconds) return formatAmount(weight, unit);
  const rate = weight / profile.rateSeconds;
  return `${SCALES.has(unit) ? formatAmount(Math.round(rate), unit) : withTwoDecimals(rate)}/s`;
}

/**
 * A time or a size comes with its unit. Any other weight is a bare number.
 * @param {number} weight
 * @param {string} unit
 */
function formatAmount(weight, unit) {
  const scale = SCALES.get(unit);
  if (!scale) {
    return weight < SMALLEST_COMPACT_WEIGHT
      ? formatInteger(weight)
      : compactFormat().format(weight);
  }
  let value = weight;
  let position = 0;
  // Otherwise a value just below the step would be rounded up to it.
  const largest = scale.step - 0.005;
  while (value >= largest && position + 1 < scale.names.length) {
    value /= scale.step;
    position++;
  }
  return `${position === 0 ? value.toFixed(0) : withTwoDecimals(value)} ${scale.names[position]}`;
}

/**
 * @param {number} weight
 * @param {string} unit
 */
export function formatWeightWithUnit(weight, unit) {
  if (SCALES.has(unit)) return formatWeight(weight, unit);
  if (profile.rateSeconds) return formatWeight(weight, unit).replace("/", ` ${unit}/`);
  return `${formatWeight(weight, unit)} ${unit === "samples" && weight === 1 ? "sample" : unit}`;
}

/**
 * @param {number} change
 * @param {string} unit
 */
export function formatWeightChange(change, unit) {
  return (change < 0 ? "−" : "+") + formatWeight(Math.abs(change), unit);
}

/**
 * @param {number} count
 * @param {string} noun In the singular.
 */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share In percent. */
export function formatShare(share) {
  if (share > 0 && share < SMALLEST_SHOWN_SHARE) return "<0.01%";
  return `${withTwoDecimals(share)}%`;
}

/** @param {number} change A difference of two shares, which is given in percentage points. */
export function formatChange(change) {
  const points = withTwoDecimals(Math.abs(change));
  if (points === "0.00") return "0.00 pts";
  const sign = change > 0 ? "+" : "−";
  return `${sign}${points} pts`;
}

/**
 * The unit and the precision follow the profile's length, so that all of its times look alike.
 * @param {number} milliseconds
 */
export function formatTime(milliseconds) {
  if (profile.startMs + profile.durationMs < 1000) return `${rounded(milliseconds, 2)} ms`;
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

/**
 * A moment of the profile: the time of day if it has a clock, and otherwise the time since its
 * start.
 * @param {number} milliseconds
 */
export function formatMoment(milliseconds) {
  if (!profile.clock) return formatTime(milliseconds);
  const [day, time] = clockAt(milliseconds);
  const isOneDay = clockAt(profile.startMs)[0] === clockAt(profile.startMs + profile.durationMs)[0];
  return isOneDay ? time : `${day.slice("YYYY-".length)} ${time}`;
}

/** When the profile starts, with its date and its zone. Empty if it has no clock. */
export function formatStart() {
  return profile.clock ? `from ${clockAt(profile.startMs).join(" ")} ${profile.clock.zone}` : "";
}

/**
 * The day, and the time to the second.
 * @param {number} milliseconds
 */
function clockAt(milliseconds) {
  const date = new Date(Math.round((profile.clock?.zeroMs ?? 0) + milliseconds));
  return date.toISOString().split(/[T.]/, 2);
}
