// The header, the controls and the legend.

import { showEvent } from "page/actions.js";
import { ROOT_BOX } from "page/call-tree.js";
import { changeColor } from "page/colors.js";
import { byId, element, setText, swatch } from "page/dom.js";
import { eventSelect, searchInput } from "page/elements.js";
import {
  formatCount,
  formatInteger,
  formatStart,
  formatTime,
  formatWeightWithUnit,
} from "page/format.js";
import { NONE, rememberLast } from "page/helpers.js";
import { eventHasLabels, frameNouns, hasLabels, labelNouns } from "page/labels.js";
import { hasJava, profile } from "page/profile.js";
import { matchesOf, state, update } from "page/state.js";
import { describeWeight } from "page/tooltip.js";

/** @import { Search } from "page/search.js" */
/** @import { SampleSelection } from "page/selection.js" */
/** @import { Whole } from "page/whole.js" */

/** Deleting after a pause of this length starts another search. */
const PAUSE_MS = 1000;

/** @param {number} event */
function countSamples(event) {
  const { samples } = profile;
  let count = 0;
  for (let sample = 0; sample < samples.event.length; sample++) {
    if (samples.event[sample] === event) count += samples.count[sample];
  }
  return count;
}

const sampleCountOf = rememberLast(countSamples);
/** @type {(search: Search, selection: SampleSelection) => Whole} */
const matchedPartOf = rememberLast((search, selection) => selection.part(search.outermost));

/**
 * @param {string} id
 * @param {boolean} isPressed
 */
function setPressed(id, isPressed) {
  byId(id).ariaPressed = String(isPressed);
}

/**
 * @param {string} id
 * @param {boolean} isEnabled
 */
function setEnabled(id, isEnabled) {
  byId(id).toggleAttribute("disabled", !isEnabled);
}

function renderButtons() {
  const showsFlame = state.tab === "flame";
  const shown = state.tab === "methods" && state.listsLabels ? "labels" : state.tab;
  for (const tab of ["flame", "methods", "labels", "jit", "code"])
    setPressed(`show-${tab}`, shown === tab);
  setText("show-methods", `${frameNouns(state.event).frame}s`);
  setText("show-labels", labelNouns(state.event).plural);
  setEnabled("show-labels", eventHasLabels(state.event));
  setPressed("show-details", state.detailsBesideFlame);
  setPressed("reverse", state.reversed);
  setPressed("flip", state.flipped);
  setPressed("java-only", state.javaOnly);
  setPressed("start-up", state.showsStartUp && !state.javaOnly);
  for (const id of ["reverse", "flip", "show-details"]) setEnabled(id, showsFlame);
  setEnabled("reset-zoom", showsFlame && state.zoomBox !== ROOT_BOX);
  setEnabled("start-up", !state.javaOnly);
}

/** @param {SampleSelection} selection */
function describeSides(selection) {
  const { count, weight, unit } = selection;
  const parts = [`${formatInteger(count.before)} before, ${formatInteger(count.after)} after`];
  if (unit !== "samples" || profile.rateSeconds) {
    const [before, after] = [weight.before, weight.after].map((side) =>
      formatWeightWithUnit(side, unit),
    );
    parts.push(`${before} → ${after}`);
  }
  if (profile.isAbsolute)
    parts.push(`${selection.hasChanged() ? "beyond" : "within"} sampling noise`);
  return parts;
}

function renderSummary() {
  const { count, weight, unit } = state.tree.selection;
  const shown = count.before + count.after;
  setText("sample-count", formatInteger(shown));

  const { name, meaning = "" } = profile.events[state.event];
  const all = sampleCountOf(state.event);
  const noun = all === 1 ? "sample" : "samples";
  const parts = [shown === all ? noun : `of ${formatInteger(all)} ${noun}`];
  if (profile.isDiff) {
    parts.push(...describeSides(state.tree.selection));
  } else if (unit !== "samples") {
    parts.push(`${formatWeightWithUnit(weight.after, unit)} ${meaning}`.trim());
  }
  if (name) parts.push(name);
  if (profile.durationMs > 0) parts.push(formatTime(profile.durationMs));
  if (profile.clock) parts.push(formatStart());
  if (profile.durations) parts.push(profile.durations);
  setText("summary-detail", parts.join(" · "));
  byId("summary").title = byId("summary").textContent ?? "";
}

function searchResult() {
  const { search, drawnSearch, searchError, matchIndex, tree } = state;
  if (!search || !drawnSearch) return { text: searchError, hasMatches: false };
  const matched = matchedPartOf(search, tree.selection);
  if (matched.isEmpty) return { text: "No matches", hasMatches: false };

  let text = `Matched ${describeWeight(tree.selection, matched.weight)}`;
  if (state.searchPattern !== state.searchText.trim()) text += ", ignoring case";
  if (matchIndex !== NONE) {
    const count = matchesOf(drawnSearch, tree).length;
    text += ` · ${formatInteger(matchIndex + 1)} of ${formatInteger(count)}`;
  }
  return { text, hasMatches: true };
}

function renderSearchResult() {
  const { text, hasMatches } = searchResult();
  const isInvalid = state.searchError !== "";
  setText("search-result", text);
  if (searchInput.value !== state.searchText) searchInput.value = state.searchText;
  byId("search-result").classList.toggle("error", isInvalid);
  searchInput.ariaInvalid = String(isInvalid);
  setEnabled("previous-match", hasMatches);
  setEnabled("next-match", hasMatches);
}

export function renderToolbar() {
  renderButtons();
  eventSelect.selectedIndex = state.event;
  renderSummary();
  renderSearchResult();
}

function legendEntries() {
  if (profile.isDiff) {
    return [
      { label: "only before", color: changeColor(1, 0) },
      { label: "shrank", color: changeColor(1, 0.6) },
      { label: "same or noise", color: changeColor(1, 1) },
      { label: "grew", color: changeColor(0.6, 1) },
      { label: "only after", color: changeColor(0, 1) },
    ];
  }
  return profile.kinds.filter((_, kind) => profile.frames.kind.includes(kind));
}

function fillHeader() {
  document.title = `${profile.title} – jitprof`;
  setText("title", profile.title);
  byId("title").title = profile.title;
  byId("show-jvms").hidden = profile.jvms.length === 0;
  setText("jvms", profile.jvms.join("\n"));
  byId("deadlocks").hidden = profile.deadlocks.length === 0;
  setText("deadlock-heading", profile.deadlocks[0] ?? "");
  setText("deadlock-text", profile.deadlocks.slice(1).join("\n"));
  byId("note-count").hidden = profile.notes.length === 0;
  setText("note-count", formatCount(profile.notes.length, "note"));
  for (const note of profile.notes) byId("note-list").append(element("li", "", note));
  byId("note-list").addEventListener("click", () => {
    // A click that ends a selection of text is none.
    if (getSelection()?.isCollapsed) byId("note-list").hidePopover();
  });
}

/** One search is one step for Back, however many keys it takes. */
function connectSearch() {
  let searches = 0;
  let lastEditMs = 0;
  searchInput.addEventListener("focus", () => searches++);
  searchInput.addEventListener("beforeinput", ({ inputType, timeStamp }) => {
    const { selectionStart, selectionEnd, value } = searchInput;
    const replacesAll = value !== "" && selectionStart === 0 && selectionEnd === value.length;
    const startsOver = inputType.startsWith("delete") && timeStamp - lastEditMs > PAUSE_MS;
    if (replacesAll || startsOver) searches++;
    lastEditMs = timeStamp;
  });
  searchInput.addEventListener("input", () =>
    update({ searchText: searchInput.value }, `search ${searches}`),
  );
}

export function connectToolbar() {
  fillHeader();
  for (const { label, color } of legendEntries()) {
    byId("legend").append(element("li", "", swatch(color), label));
  }
  if (profile.jit?.methodsWithCode.length)
    byId("legend").append(element("li", "has-code", "machine code"));
  byId("show-labels").hidden = !hasLabels;
  document.body.classList.toggle("diff", profile.isDiff);
  document.body.classList.toggle("rates", Boolean(profile.rateSeconds));
  byId("java-controls").hidden = !hasJava;
  byId("jit-tabs").hidden = !profile.jit;

  eventSelect.hidden = profile.events.length === 1;
  for (const { name } of profile.events) eventSelect.add(new Option(name));
  eventSelect.addEventListener("change", () => showEvent(eventSelect.selectedIndex));
  connectSearch();
}
