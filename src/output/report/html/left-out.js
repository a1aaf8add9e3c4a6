// Leaving out the stacks that have some frame, as the command's `-X` does.

import { focusView } from "page/actions.js";
import { button, byId } from "page/dom.js";
import { NONE, rememberLast } from "page/helpers.js";
import { patternOfOnly } from "page/pattern.js";
import { profile, symbolOf } from "page/profile.js";
import { methodsMatching } from "page/search.js";
import { state, update } from "page/state.js";

const IDLE = "[idle]";
const hasIdleTime = profile.functions.name.includes(IDLE);

/** @param {string} pattern */
function leftOutWith(pattern) {
  return [...new Set([...state.leftOut, pattern])];
}

/** @param {string} pattern */
function bringBack(pattern) {
  update({ leftOut: state.leftOut.filter((other) => other !== pattern) });
}

export function toggleIdleTime() {
  if (state.leftOut.includes(IDLE)) bringBack(IDLE);
  else if (hasIdleTime) update({ leftOut: leftOutWith(IDLE) });
}

/**
 * Its name, unless that would match others too.
 * @param {number} method
 */
function patternOf(method) {
  const name = profile.functions.name[method];
  try {
    if (methodsMatching(name).every((matches, other) => !matches || other === method)) return name;
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
  return patternOfOnly(symbolOf(method));
}

/** Leaves out what the search matches, or else the selected method. */
export function leaveOutChosen() {
  if (state.search) {
    update({ leftOut: leftOutWith(state.searchPattern), searchText: "" });
  } else if (state.selectedMethod !== NONE) {
    const leftOut = leftOutWith(patternOf(state.selectedMethod));
    update({ leftOut, selectedMethod: NONE, selectedPath: null });
  }
}

/** @param {string[]} patterns */
function fillList(patterns) {
  const buttons = patterns.map((pattern) => {
    const made = button("", `without ${pattern}`, () => {
      bringBack(pattern);
      focusView();
    });
    made.title = `As -X '${pattern}'. Click to bring it back`;
    return made;
  });
  byId("left-out").replaceChildren(...buttons);
}

const fillListIfChanged = rememberLast(fillList);

export function renderLeftOut() {
  byId("no-idle").hidden = !hasIdleTime;
  byId("no-idle").ariaPressed = String(state.leftOut.includes(IDLE));
  byId("leave-out").toggleAttribute("disabled", !state.search && state.selectedMethod === NONE);
  fillListIfChanged(state.leftOut);
}
