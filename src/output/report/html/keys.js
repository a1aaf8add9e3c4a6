// What the keys do, and the buttons that do the same.

import {
  clearOneFilter,
  copySelectedName,
  focusSearch,
  focusView,
  reshape,
  showEvent,
  showTab,
  showTable,
  stepToMatch,
  toggleDetails,
  toggleFlipped,
  zoomTo,
} from "page/actions.js";
import { ROOT_BOX } from "page/call-tree.js";
import { byId } from "page/dom.js";
import { searchInput, timelineCanvas } from "page/elements.js";
import { flameKeys } from "page/flame-input.js";
import { leaveOutChosen, toggleIdleTime } from "page/left-out.js";
import { goToHottest } from "page/machine-code.js";
import { methodKeys } from "page/methods.js";
import { profile } from "page/profile.js";
import { isDark, state, update } from "page/state.js";
import { openThreadList, threadList, threadListKeys } from "page/thread-list.js";
import { timelineInput } from "page/timeline.js";

/** @import { KeyActions } from "page/actions.js" */

/**
 * @typedef {object} Command
 * @property {string} key
 * @property {string} [button] The id of a button that runs it too.
 * @property {() => void} run
 * @property {boolean} [movesFocus] Any other command hands the focus back to the view.
 */

const helpDialog = /** @type {HTMLDialogElement} */ (byId("help"));

/** @type {Command[]} */
const COMMANDS = [
  { key: "1", button: "show-flame", run: () => showTab("flame") },
  { key: "2", button: "show-methods", run: () => showTable(false) },
  { key: "3", button: "show-jit", run: () => showTab("jit") },
  { key: "4", button: "show-code", run: () => showTab("code") },
  { key: "5", button: "show-labels", run: () => showTable(true) },
  { key: "e", run: () => showEvent((state.event + 1) % profile.events.length) },
  { key: "i", button: "no-idle", run: toggleIdleTime },
  { key: "x", button: "leave-out", run: leaveOutChosen },
  { key: "h", button: "hottest", run: goToHottest, movesFocus: true },
  { key: "r", button: "reverse", run: () => reshape({ tab: "flame", reversed: !state.reversed }) },
  { key: "f", button: "flip", run: toggleFlipped },
  { key: "j", button: "java-only", run: () => reshape({ javaOnly: !state.javaOnly }) },
  { key: "u", button: "start-up", run: () => reshape({ showsStartUp: !state.showsStartUp }) },
  { key: "l", button: "show-details", run: toggleDetails },
  { key: "m", run: focusDetails, movesFocus: true },
  { key: "0", button: "reset-zoom", run: () => zoomTo(ROOT_BOX) },
  { key: "n", button: "next-match", run: () => stepToMatch(1) },
  { key: "N", button: "previous-match", run: () => stepToMatch(-1) },
  { key: "d", button: "theme", run: () => update({ dark: !isDark() }) },
  { key: "c", run: copySelectedName },
  { key: "Escape", run: clearOneFilter },
  { key: "?", button: "show-help", run: () => helpDialog.showModal(), movesFocus: true },
  { key: "/", run: focusSearch, movesFocus: true },
  { key: "t", run: openThreadList, movesFocus: true },
  { key: "s", run: () => timelineCanvas.focus(), movesFocus: true },
];

/**
 * The controls that take the arrows for themselves, each with its own keys.
 * @type {Map<EventTarget | null, (shiftKey: boolean) => KeyActions>}
 */
const keysOfControls = new Map();

/** @param {Command} command */
export function addCommand(command) {
  COMMANDS.push(command);
}

/**
 * @param {HTMLElement} control
 * @param {(shiftKey: boolean) => KeyActions} keys
 */
export function setKeysOf(control, keys) {
  keysOfControls.set(control, keys);
}

function focusDetails() {
  if (state.tab === "flame" && !state.detailsBesideFlame) toggleDetails();
  byId("details").focus();
}

/** @param {Command} command */
function runCommand({ run, movesFocus }) {
  run();
  if (!movesFocus) focusView();
}

/** @returns {KeyActions} */
function commandKeys() {
  return Object.fromEntries(COMMANDS.map((command) => [command.key, () => runCommand(command)]));
}

/**
 * @param {boolean} backwards
 * @returns {KeyActions}
 */
function searchKeys(backwards) {
  return {
    Enter() {
      if (state.searchError) return;
      if (state.tab === "flame") {
        stepToMatch(backwards ? -1 : 1);
      } else {
        focusView();
      }
    },
    ArrowDown: focusView,
    Escape() {
      update({ searchText: "" });
      focusView();
    },
  };
}

/**
 * What the keys do, given where the focus is.
 * @param {KeyboardEvent} event
 * @returns {Partial<KeyActions>}
 */
function activeKeys({ target, shiftKey }) {
  if (threadList.matches(":popover-open")) return threadListKeys();
  // The browser closes these on Escape.
  if (["note-list", "jvms"].some((id) => byId(id).matches(":popover-open"))) return {};
  if (target === searchInput) return searchKeys(shiftKey);
  const controlKeys = keysOfControls.get(target);
  if (controlKeys) return { ...commandKeys(), ...controlKeys(shiftKey) };
  // A drop-down list keeps the letters, which pick from it.
  if (target instanceof HTMLSelectElement) return { Escape: focusView };
  // These keep the arrows, which scroll them.
  if (target instanceof Node && byId("details").contains(target))
    return { ...commandKeys(), Escape: focusView };
  if (state.tab === "jit" || state.tab === "code") return commandKeys();

  const viewKeys = state.tab === "flame" ? flameKeys() : methodKeys();
  const isPressedByEnter = target instanceof Element && target.matches("button, summary");
  if (isPressedByEnter) delete viewKeys.Enter;
  return { ...commandKeys(), ...viewKeys };
}

/** @param {KeyboardEvent} event */
function onKeyDown(event) {
  const isForTheBrowser = event.isComposing || event.ctrlKey || event.metaKey || event.altKey;
  if (helpDialog.open || isForTheBrowser) return;
  const action = activeKeys(event)[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

export function connectKeys() {
  for (const command of COMMANDS) {
    if (command.button) byId(command.button).addEventListener("click", () => runCommand(command));
  }
  setKeysOf(timelineCanvas, (shiftKey) => timelineInput.keys(shiftKey));
  document.addEventListener("keydown", onKeyDown);
}
