// Keeps the URL and the browser's history in step with the user's choices, and with how far
// the view is scrolled.

import { byId } from "page/dom.js";
import { scrollFlameTo, scrollToRow } from "page/flame.js";
import { choicesOf, parametersOf } from "page/fragment.js";
import { NONE } from "page/helpers.js";
import { loadListings } from "page/listings.js";
import { NO_STEP, onUpdate, state, update } from "page/state.js";

/** Browsers refuse a flood of changes to the history, as a key that is held down would make. */
const QUIET_MS = 100;
const RESTORING = "restoring";

/** The view that the present entry of the history is to have. */
const entry = { choices: "", scroll: 0 };
let lastGesture = "";
/** The URL that the entry has now. */
let writtenUrl = "";
/** @type {ReturnType<typeof setTimeout> | undefined} */
let pendingWrite;

/** A flipped graph counts from the bottom, in negative numbers. */
function presentScroll() {
  return Math.round(Math.abs(byId(state.tab).scrollTop));
}

function urlOfEntry() {
  const parameters = new URLSearchParams(entry.choices);
  if (entry.scroll > 0) parameters.set("scroll", String(entry.scroll));
  const url = new URL(location.href);
  url.hash = parameters.toString();
  return url;
}

function cancelWrite() {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
}

function replaceUrl() {
  cancelWrite();
  // The user may just have gone elsewhere, of which the page hears a moment later.
  if (location.href !== writtenUrl) return;
  history.replaceState(null, "", urlOfEntry());
  writtenUrl = location.href;
}

/** @param {Partial<typeof entry>} changes */
function amendEntry(changes) {
  Object.assign(entry, changes);
  cancelWrite();
  pendingWrite = setTimeout(replaceUrl, QUIET_MS);
}

/** @param {string} gesture */
function writeUrl(gesture) {
  const view = { choices: parametersOf(state).toString(), scroll: presentScroll() };
  if (gesture === RESTORING || view.choices === entry.choices) return;
  const goesOn = gesture === NO_STEP || (gesture !== "" && gesture === lastGesture);
  lastGesture = gesture;
  if (goesOn) {
    amendEntry(view);
    return;
  }
  if (pendingWrite !== undefined) replaceUrl();
  Object.assign(entry, view);
  history.pushState(null, "", urlOfEntry());
  writtenUrl = location.href;
}

function writeScroll() {
  const scroll = presentScroll();
  if (scroll !== entry.scroll) amendEntry({ scroll });
}

async function restoreFromUrl() {
  cancelWrite();
  // A place in a listing exists only once that is drawn.
  if (choicesOf(location.hash.slice(1)).tab === "code") await loadListings();
  const fragment = location.hash.slice(1);
  const choices = choicesOf(fragment);
  const scroll = Number(new URLSearchParams(fragment).get("scroll")) || 0;
  lastGesture = "";
  writtenUrl = location.href;
  update({ ...choices, matchIndex: NONE }, RESTORING);
  if (state.tab === "flame") {
    scrollFlameTo(scroll);
    if (scroll === 0) scrollToRow(state.tree.boxes.row[state.zoomBox]);
  } else {
    byId(state.tab).scrollTop = scroll;
  }
  Object.assign(entry, { choices: parametersOf(choices).toString(), scroll: presentScroll() });
}

/** This makes the first update, and so has the page drawn. */
export function connectHistory() {
  history.scrollRestoration = "manual";
  onUpdate(writeUrl);
  addEventListener("popstate", restoreFromUrl);
  addEventListener("scroll", writeScroll, { capture: true });
  restoreFromUrl();
}
