// The colours of boxes, and the theme's colours for canvases.

import { profile } from "page/profile.js";

/** @typedef {number[]} Rgb Red, green and blue, from 0 to 255. */

const BLACK = [0, 0, 0];
const WHITE = [255, 255, 255];
const UNCHANGED = [222, 222, 226];
const GREW = [244, 92, 80];
const SHRANK = [84, 144, 248];

/**
 * How far each shade of a colour lies towards black, if negative, or else towards white. They stay
 * close, since lightness is part of what tells the kinds apart.
 */
const SHADES = [-0.02, 0, 0.03, 0.06, 0.09];
/** An exponent below 1 makes small changes easier to see. */
const CHANGE_EXPONENT = 0.75;
/** A change that may be mere chance keeps this much of its colour. */
const INTENSITY_OF_NOISE = 0.25;
const FNV_PRIME = 16777619;

/** Boxes are light in both themes, so their labels are always dark. */
export const BOX_TEXT_COLOR = "#12151a";

/**
 * @param {Rgb} from
 * @param {Rgb} to
 * @param {number} amount From 0 to 1.
 */
function mixColors(from, to, amount) {
  const channels = from.map((channel, index) => channel + (to[index] - channel) * amount);
  return `rgb(${channels.map(Math.round).join()})`;
}

/** @param {string} color Such as "#5cc85c". */
function shadesOf(color) {
  const base = [1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16));
  return SHADES.map((shade) => mixColors(base, shade < 0 ? BLACK : WHITE, Math.abs(shade)));
}

const shadesOfKind = profile.kinds.map((kind) => shadesOf(kind.color));

/**
 * The shade depends on the name alone, so a method looks the same in every profile.
 * @param {number} kind
 * @param {number} method
 */
export function kindColor(kind, method) {
  const name = profile.functions.name[method];
  let hash = 0;
  for (let index = 0; index < name.length; index++) {
    hash = Math.imul(hash ^ name.charCodeAt(index), FNV_PRIME);
  }
  // The lowest bits of this hash are the least mixed.
  return shadesOfKind[kind][(hash >>> 8) % SHADES.length];
}

/**
 * The intensity follows the relative change. A box's width follows its size, so the amount of
 * colour on the screen then follows the absolute change.
 * @param {number} before A share.
 * @param {number} after A share.
 * @param {boolean} isReal Whether the change is beyond sampling noise.
 */
export function changeColor(before, after, isReal = true) {
  const larger = Math.max(before, after);
  const change = larger > 0 ? (after - before) / larger : 0;
  const intensity = Math.abs(change) ** CHANGE_EXPONENT * (isReal ? 1 : INTENSITY_OF_NOISE);
  return mixColors(UNCHANGED, change > 0 ? GREW : SHRANK, intensity);
}

export const NEUTRAL_COLOR = changeColor(0, 0);

/** Reads the present theme's colours from page.css. */
export function themeColors() {
  const style = getComputedStyle(document.documentElement);
  return {
    text: style.getPropertyValue("--text"),
    muted: style.getPropertyValue("--muted"),
    border: style.getPropertyValue("--border"),
    accent: style.getPropertyValue("--accent"),
    accentWash: style.getPropertyValue("--accent-wash"),
    bar: style.getPropertyValue("--bar"),
    warning: style.getPropertyValue("--warning"),
    match: style.getPropertyValue("--match"),
  };
}
