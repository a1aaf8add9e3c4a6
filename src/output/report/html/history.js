// Keeps the URL and the browser's history in step with the user's choices.

import { scrollToRow } from "page/flame.js";
import { choicesOf, parametersOf } from "page/fragment.js";
import { NONE } from "page/helpers.js";
import { onUpdate, state, update } from "page/state.js";

/** Browsers refuse a flood of changes to the history, as a key that is held down would make. */
const QUIET_MS = 100;
/** These change a little at a time, and a series of such changes is one step for Back. */
const GRADUAL = ["search", "range", "latency", "only"];

let written = new URLSearchParams();
/** The parameter that the last step has changed, if it was only one. */
let lastChanged = "";
/** @type {ReturnType<typeof setTimeout> | undefined} */
let pendingWrite;
let isRestoring = false;

/** @param {URLSearchParams} parameters */
function urlOf(parameters) {
  const url = new URL(location.href);
  url.hash = parameters.toString();
  return url;
}

function replaceUrl() {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
  history.replaceState(null, "", urlOf(written));
}

function writeUrl() {
  if (isRestoring) return;
  const parameters = parametersOf(state);
  const names = new Set([...parameters.keys(), ...written.keys()]);
  const changed = [...names].filter((name) => parameters.get(name) !== written.get(name));
  if (changed.length === 0) return;

  const only = changed.length === 1 ? changed[0] : "";
  const goesOn =
    GRADUAL.includes(only) && only === lastChanged && parameters.has(only) && written.has(only);
  // Moving the selection is no step at all.
  if (goesOn || only === "method") {
    written = parameters;
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(replaceUrl, QUIET_MS);
    return;
  }
  if (pendingWrite !== undefined) replaceUrl();
  written = parameters;
  lastChanged = only;
  history.pushState(null, "", urlOf(parameters));
}

function restoreFromUrl() {
  clearTimeout(pendingWrite);
  pendingWrite = undefined;
  const choices = choicesOf(location.hash.slice(1));
  written = parametersOf(choices);
  lastChanged = "";
  const isZoomSelected = choices.selectedMethod === choices.zoomPath.at(-1);
  isRestoring = true;
  update({ ...choices, selectedPath: isZoomSelected ? choices.zoomPath : null, matchIndex: NONE });
  isRestoring = false;
  scrollToRow(state.tree.boxes.row[state.zoomBox]);
}

/** This makes the first update, and so has the page drawn. */
export function connectHistory() {
  onUpdate(writeUrl);
  addEventListener("popstate", restoreFromUrl);
  restoreFromUrl();
}
