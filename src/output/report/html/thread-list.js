// The list in which the user combines and excludes threads.

import { button, byId, element, setText } from "page/dom.js";
import { formatWeight, formatWeightWithUnit } from "page/format.js";
import { clamp, rememberLast } from "page/helpers.js";
import { profile } from "page/profile.js";
import { state, update } from "page/state.js";
import { listThreads } from "page/threads.js";

/** @import { KeyActions } from "page/actions.js" */
/** @import { Filters } from "page/selection.js" */
/** @import { ThreadGroup } from "page/threads.js" */

export const threadList = byId("thread-list");
const allThreads = [...profile.threads.keys()];

/**
 * @param {Filters["event"]} event
 * @param {Filters["stacks"]} stacks
 * @param {Filters["range"]} range
 * @param {Filters["spanSets"]} spanSets
 */
function listGroups(event, stacks, range, spanSets) {
  return listThreads({ event, stacks, range, spanSets });
}

const groupsOf = rememberLast(listGroups);

function presentGroups() {
  return groupsOf(state.event, state.tree.selection.stacks, state.range, state.spanSets);
}

/** @type {Map<HTMLInputElement, number[]>} */
const threadsOfCheckbox = new Map();

/**
 * @param {number[]} threads
 * @param {Set<number>} hidden
 */
function shownCount(threads, hidden) {
  return threads.filter((thread) => !hidden.has(thread)).length;
}

/** @param {number[]} threads */
function toggle(threads) {
  const hiddenThreads = new Set(state.hiddenThreads);
  const areAllShown = shownCount(threads, hiddenThreads) === threads.length;
  for (const thread of threads) {
    if (areAllShown) {
      hiddenThreads.add(thread);
    } else {
      hiddenThreads.delete(thread);
    }
  }
  update({ hiddenThreads });
}

/** @param {number[]} threads */
function showOnly(threads) {
  const hiddenThreads = new Set(allThreads);
  for (const thread of threads) hiddenThreads.delete(thread);
  update({ hiddenThreads });
}

/**
 * @param {ThreadGroup} group
 * @returns {HTMLElement}
 */
function entryFor({ name, threads, before, after, members }) {
  const checkbox = document.createElement("input");
  checkbox.type = "checkbox";
  checkbox.addEventListener("change", () => toggle(threads));
  threadsOfCheckbox.set(checkbox, threads);

  const only = button("link", "only", () => showOnly(threads));
  only.ariaLabel = `Only ${name}`;
  const { unit } = state.tree.selection;
  const earlier = profile.isDiff ? `${formatWeight(before, unit)} → ` : "";
  const amount = element("span", "muted", earlier + formatWeightWithUnit(after, unit));
  const row = element(
    "div",
    "thread",
    element("label", "", checkbox, element("span", "", name)),
    amount,
    only,
  );
  return members.length === 0 ? row : element("div", "", row, membersOfPool(members));
}

/**
 * A pool can have thousands, so their rows are made only when it is opened.
 * @param {ThreadGroup[]} members
 */
function membersOfPool(members) {
  const folder = element("details", "", element("summary", "muted", `${members.length} threads`));
  const fill = () => {
    for (const member of members) folder.append(entryFor(member));
    renderThreadList();
  };
  folder.addEventListener("toggle", fill, { once: true });
  return folder;
}

/** @param {ThreadGroup[]} groups */
function fillList(groups) {
  threadsOfCheckbox.clear();
  const before = groups.reduce((sum, group) => sum + group.before, 0);
  const after = groups.reduce((sum, group) => sum + group.after, 0);
  threadList.replaceChildren(
    entryFor({ name: "All threads", threads: allThreads, before, after, members: [] }),
  );
  for (const group of groups) threadList.append(entryFor(group));
}

const fillListIfChanged = rememberLast(fillList);

function describeChoice() {
  const { hiddenThreads } = state;
  if (hiddenThreads.size === 0) return "All threads";
  /** @param {ThreadGroup} group */
  const isShown = ({ threads }) => shownCount(threads, hiddenThreads) > 0;
  const groups = presentGroups();
  const singles = groups.flatMap((group) => (group.members.length > 0 ? group.members : [group]));
  const shown = singles.filter(isShown);
  if (shown.length === 1) return shown[0].name;
  const [pool, ...others] = groups.filter(isShown);
  if (others.length === 0 && pool?.members.length === shown.length) return pool.name;
  return `${shown.length} of ${singles.length} threads`;
}

export function renderThreadList() {
  setText("threads", describeChoice());
  if (!threadList.matches(":popover-open")) return;
  fillListIfChanged(presentGroups());
  for (const [checkbox, threads] of threadsOfCheckbox) {
    const shown = shownCount(threads, state.hiddenThreads);
    checkbox.checked = shown === threads.length;
    checkbox.indeterminate = shown > 0 && shown < threads.length;
  }
}

export function openThreadList() {
  threadList.showPopover();
  onOpen();
}

function onOpen() {
  renderThreadList();
  const { left, bottom } = byId("threads").getBoundingClientRect();
  threadList.style.left = `${clamp(left, 0, innerWidth - threadList.offsetWidth)}px`;
  threadList.style.top = `${bottom}px`;
  if (!threadList.contains(document.activeElement)) threadList.querySelector("input")?.focus();
}

/** @returns {KeyActions} */
export function threadListKeys() {
  /** @type {HTMLElement[]} */
  const all = [...threadList.querySelectorAll(/** @type {"input"} */ ("input, summary"))];
  const stops = all.filter((stop) => stop.checkVisibility());
  const current = stops.findIndex((stop) => stop === document.activeElement);
  /** @param {number} step */
  const move = (step) => stops[clamp(current + step, 0, stops.length - 1)].focus();
  const threads = threadsOfCheckbox.get(/** @type {HTMLInputElement} */ (stops[current]));
  /** @type {KeyActions} */
  const keys = { ArrowUp: () => move(-1), ArrowDown: () => move(1) };
  if (threads) keys.Enter = () => showOnly(threads);
  return keys;
}

export function connectThreadList() {
  threadList.addEventListener("toggle", () => {
    if (threadList.matches(":popover-open")) onOpen();
  });
}
