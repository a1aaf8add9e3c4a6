// The header, the controls and the legend.

import { setFilters, setSearch } from "page/actions.js";
import { changeColor } from "page/colors.js";
import { byId, element, setText, swatch } from "page/dom.js";
import { searchInput, threadSelect } from "page/elements.js";
import { formatCount, formatInteger, formatTime, formatWeightWithUnit } from "page/format.js";
import { NONE } from "page/helpers.js";
import { profile, totalSampleCount } from "page/profile.js";
import { state } from "page/state.js";
import { listThreadChoices } from "page/threads.js";
import { describeWeight } from "page/tooltip.js";

const threadChoices = listThreadChoices();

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
  const showsFlame = state.view === "flame";
  setPressed("show-flame", showsFlame);
  setPressed("show-methods", !showsFlame);
  setPressed("show-lines", state.linesBesideFlame);
  setPressed("reverse", state.tree.reversed);
  setPressed("flip", state.flipped);
  for (const id of ["reverse", "flip", "show-lines"]) setEnabled(id, showsFlame);
  setEnabled("reset-zoom", showsFlame && state.zoomPath.length > 0);
}

function renderSummary() {
  const { count, weight } = state.tree.selection;
  const shown = count.before + count.after;
  setText("sample-count", formatInteger(shown));

  const noun = totalSampleCount === 1 ? "sample" : "samples";
  const isFiltered = shown !== totalSampleCount;
  const parts = [isFiltered ? `of ${formatInteger(totalSampleCount)} ${noun}` : noun];
  if (profile.isDiff) {
    parts.push(`${formatInteger(count.before)} before, ${formatInteger(count.after)} after`);
  } else if (profile.unit !== "samples") {
    parts.push(formatWeightWithUnit(weight.after));
  }
  if (profile.event) parts.push(profile.event);
  if (profile.durationMs > 0) parts.push(formatTime(profile.durationMs));
  if (profile.otherEvents?.length) parts.push(`also recorded: ${profile.otherEvents.join(", ")}`);
  setText("summary-detail", parts.join(" · "));
}

function searchResult() {
  const { search, searchError, matches, matchIndex, tree } = state;
  if (!search) return { text: searchError, hasMatches: false };
  const matched = search.matchedWeight(tree.selection);
  if (matched.before + matched.after === 0) return { text: "No matches", hasMatches: false };

  let text = `Matched ${describeWeight(tree.selection, matched)}`;
  if (matches && matchIndex !== NONE) {
    text += ` · ${formatInteger(matchIndex + 1)} of ${formatInteger(matches.length)}`;
  }
  return { text, hasMatches: true };
}

function renderSearchResult() {
  const { text, hasMatches } = searchResult();
  const isInvalid = state.searchError !== "";
  setText("search-result", text);
  byId("search-result").classList.toggle("error", isInvalid);
  searchInput.ariaInvalid = String(isInvalid);
  setEnabled("previous-match", hasMatches);
  setEnabled("next-match", hasMatches);
}

export function renderToolbar() {
  renderButtons();
  threadSelect.selectedIndex = threadChoices.findIndex(({ threads }) => threads === state.threads);
  renderSummary();
  renderSearchResult();
}

function legendEntries() {
  if (profile.isDiff) {
    return [
      { label: "only before", color: changeColor(1, 0) },
      { label: "shrank", color: changeColor(1, 0.6) },
      { label: "same", color: changeColor(1, 1) },
      { label: "grew", color: changeColor(0.6, 1) },
      { label: "only after", color: changeColor(0, 1) },
    ];
  }
  const kindsInUse = new Set(profile.frames.kind);
  return profile.kinds.filter((_, kind) => kindsInUse.has(kind));
}

function fillHeader() {
  document.title = `${profile.title} – jitprof`;
  setText("title", profile.title);
  byId("title").title = profile.title;
  byId("notes").hidden = profile.notes.length === 0;
  setText("note-count", formatCount(profile.notes.length, "note"));
  for (const note of profile.notes) byId("note-list").append(element("li", "", note));
}

export function connectToolbar() {
  fillHeader();
  for (const { label, color } of legendEntries()) {
    byId("legend").append(element("li", "", swatch(color), label));
  }
  for (const { label } of threadChoices) threadSelect.add(new Option(label));
  threadSelect.addEventListener("change", () => {
    setFilters({ threads: threadChoices[threadSelect.selectedIndex].threads });
  });
  searchInput.addEventListener("input", () => setSearch(searchInput.value));
}
