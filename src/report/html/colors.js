// The colours of boxes, and the theme's colours for canvases.

const UNCHANGED_RGB = [222, 222, 226];
const GREW_RGB = [244, 92, 80];
const SHRANK_RGB = [84, 144, 248];
const BOX_TEXT_COLOR = "#12151a";
const SHADES = [-0.08, -0.04, 0, 0.07, 0.14, 0.21];

/**
 * @param {number[]} from
 * @param {number[]} to
 * @param {number} amount
 */
function mixColors(from, to, amount) {
  return `rgb(${from.map((channel, index) => Math.round(channel + (to[index] - channel) * amount)).join()})`;
}

const kindShades = profile.kinds.map(({ color }) => {
  const base = [1, 3, 5].map((start) => parseInt(color.slice(start, start + 2), 16));
  return SHADES.map((shade) => mixColors(base, shade < 0 ? [0, 0, 0] : [255, 255, 255], Math.abs(shade)));
});

/**
 * The shade depends on the name alone, so a method looks the same in every profile.
 * @param {number} kind
 * @param {number} method
 */
function kindColor(kind, method) {
  const name = profile.functions.name[method];
  let hash = 0;
  for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 16777619);
  return kindShades[kind][(hash >>> 8) % SHADES.length];
}

/**
 * The intensity is the relative change, so that a box's amount of colour follows the absolute one.
 * @param {number} before A share.
 * @param {number} after A share.
 */
function changeColor(before, after) {
  const change = (after - before) / (Math.max(before, after) || 1);
  return mixColors(UNCHANGED_RGB, change > 0 ? GREW_RGB : SHRANK_RGB, Math.abs(change) ** 0.75);
}

function themeColors() {
  const style = getComputedStyle(document.documentElement);
  /** @param {string} name */
  const read = (name) => style.getPropertyValue(`--${name}`);
  return {
    text: read("text"),
    muted: read("muted"),
    border: read("border"),
    accent: read("accent"),
    accentWash: read("accent-wash"),
    bar: read("bar"),
    match: read("match"),
  };
}
