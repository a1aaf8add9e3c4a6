// The elements of page.html that several modules use.

import { byId } from "page/dom.js";

export const flameCanvas = /** @type {HTMLCanvasElement} */ (byId("flame-canvas"));
/** This lies over the flame graph's canvas, and takes its scrolling, its clicks and its focus. */
export const flameScroller = byId("flame");
export const methodTable = byId("methods");
export const searchInput = /** @type {HTMLInputElement} */ (byId("search"));
export const eventSelect = /** @type {HTMLSelectElement} */ (byId("event"));
export const timelineCanvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
