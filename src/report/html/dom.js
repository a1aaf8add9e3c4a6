// Helpers for elements and canvases. Names in a profile are untrusted, so they only become text nodes.

const CANVAS_FONT = "12px system-ui, sans-serif";

/** @param {string} id */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(string | Node)} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * A long name that wraps between its parts.
 * @param {string} name
 */
function wrappable(name) {
  const made = element("span", "");
  for (const part of name.split(/(?=\.|::|\()/)) made.append(part, element("wbr", ""));
  return made;
}

/** @param {string} color */
function swatch(color) {
  const made = element("span", "swatch");
  made.style.background = color;
  return made;
}

/**
 * Leaves equal text alone, since screen readers announce each write to an output.
 * @param {string} id
 * @param {string} text
 */
function setText(id, text) {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Clears a canvas and sizes it for the screen's density. Drawing is then in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
function prepareCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = CANVAS_FONT;
  context.textBaseline = "middle";
  return context;
}

/** @param {number} position In CSS pixels. */
function snapToPixel(position) {
  return Math.round(position * devicePixelRatio) / devicePixelRatio;
}

/**
 * @param {number} value
 * @param {number} lowest
 * @param {number} highest
 */
function clamp(value, lowest, highest) {
  return Math.max(lowest, Math.min(highest, value));
}

/**
 * Remembers the last result for as long as the arguments stay the same.
 * @template {unknown[]} Inputs
 * @template Result
 * @param {(...inputs: Inputs) => Result} compute
 * @returns {(...inputs: Inputs) => Result}
 */
function rememberLast(compute) {
  /** @type {{inputs: Inputs, result: Result} | undefined} */
  let last;
  return (...inputs) => {
    if (!last || last.inputs.some((input, index) => input !== inputs[index])) last = { inputs, result: compute(...inputs) };
    return last.result;
  };
}
