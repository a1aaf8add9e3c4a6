// Helpers for elements and canvases. The names in a profile are untrusted, so they only ever become
// text nodes.

const CANVAS_FONT = "12px system-ui, sans-serif";

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(string | Node)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {string} text
 * @param {() => void} onClick
 */
export function button(className, text, onClick) {
  const made = element("button", className, text);
  made.addEventListener("click", onClick);
  return made;
}

/**
 * @param {string[]} headings
 * @param {string[][]} rows
 */
export function tableOf(headings, rows) {
  /** @type {(tag: string, texts: string[]) => HTMLElement} */
  const rowOf = (tag, texts) => element("tr", "", ...texts.map((text) => element(tag, "", text)));
  const table = element("table", "", rowOf("th", headings));
  for (const row of rows) table.append(rowOf("td", row));
  return table;
}

/**
 * Makes an element in which a long name can wrap between its parts.
 * @param {string} name
 */
export function wrappable(name) {
  const made = element("span", "");
  for (const part of name.split(/(?=\.|::|\()/)) {
    made.append(part, element("wbr", ""));
  }
  return made;
}

/**
 * Makes a small square of a colour.
 * @param {string} color
 */
export function swatch(color) {
  const made = element("span", "swatch");
  made.style.background = color;
  return made;
}

/**
 * Leaves equal text alone, since screen readers announce each write to an output.
 * @param {string} id
 * @param {string} text
 */
export function setText(id, text) {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Clears a canvas and sizes it for the screen's density. Drawing is then in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function prepareCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = CANVAS_FONT;
  context.textBaseline = "middle";
  return context;
}

/** @param {number} position In CSS pixels. */
export function snapToPixel(position) {
  return Math.round(position * devicePixelRatio) / devicePixelRatio;
}
