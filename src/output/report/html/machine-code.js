// The Code tab: the instructions of the selected method, with their samples.

import { focusView, selectMethod } from "page/actions.js";
import { byId, element, setText } from "page/dom.js";
import { formatCount, formatTime } from "page/format.js";
import { NONE, rememberLast } from "page/helpers.js";
import { InstructionTable } from "page/instructions.js";
import { describeFate, describeScope } from "page/jit-data.js";
import { excerptsOf, loadedListings, loadListings } from "page/listings.js";
import { profile, symbolOf } from "page/profile.js";
import { NO_STEP, state, update } from "page/state.js";

/** @import { Excerpt, Row } from "page/listings.js" */

const panel = byId("code");
const excerptsOfName = rememberLast(excerptsOf);

function selectedName() {
  return state.selectedMethod === NONE ? null : symbolOf(state.selectedMethod);
}

function shownExcerpts() {
  const listings = loadedListings();
  return listings ? excerptsOfName(listings, selectedName()) : [];
}

function openExcerpt() {
  return shownExcerpts().find(({ index }) => state.listing === null || index === state.listing);
}

/**
 * @param {Excerpt} excerpt
 * @param {Row} row
 */
function goTo(excerpt, row) {
  const showsHostCode = state.showsHostCode || !excerpt.has(row);
  update({ listing: excerpt.index, instruction: row[0], showsHostCode });
  const shown = tableOf(excerpt, showsHostCode).rowsByOffset.get(row[0]);
  if (!shown) return;
  shown.tabIndex = -1;
  shown.focus({ preventScroll: true });
  shown.scrollIntoView({ block: "center" });
}

/** Of all the listings that are shown. */
export function goToHottest() {
  if (state.tab !== "code") return;
  /** @param {Excerpt} excerpt */
  const peakOf = ({ hottest }) => hottest?.[2] ?? 0;
  const [excerpt] = shownExcerpts().toSorted((a, b) => peakOf(b) - peakOf(a));
  if (excerpt?.hottest) goTo(excerpt, excerpt.hottest);
}

/** @type {(excerpt: Excerpt, showsHostCode: boolean) => InstructionTable} */
const tableOf = rememberLast(
  (excerpt, showsHostCode) =>
    new InstructionTable(excerpt, showsHostCode, (row) => goTo(excerpt, row)),
);

/** @param {Excerpt} excerpt */
function entryFor(excerpt) {
  const { listing, isInlined, samples, index } = excerpt;
  const { label, tier, size, startMs } = listing.compilation;
  const facts = [
    `tier ${tier}`,
    formatCount(size, "byte"),
    `compiled at ${formatTime(startMs)}`,
    describeFate(listing.compilation),
  ].join(", ");
  const host = isInlined ? "Inlined in " : "";
  const title = `${host}${listing.method}, ${label}: ${formatCount(samples, "sample")}`;
  const summary = element(
    "summary",
    "",
    element("b", "", title),
    element("span", "muted", ` ${facts}`),
  );
  summary.addEventListener("click", (event) => {
    event.preventDefault();
    update({ listing: excerpt === openExcerpt() ? NONE : index, instruction: NONE });
    summary.scrollIntoView({ block: "nearest" });
  });
  return element("details", "", summary);
}

/** @param {Excerpt[]} excerpts */
function fillEntries(excerpts) {
  const entries = excerpts.map(entryFor);
  byId("listings").replaceChildren(...entries);
  panel.scrollTop = 0;
  return entries;
}

const entriesOf = rememberLast(fillEntries);

/** @param {Excerpt[]} excerpts */
function renderHeading(excerpts) {
  const name = selectedName();
  const samples = excerpts.reduce((sum, excerpt) => sum + excerpt.samples, 0);
  const sums = `${formatCount(samples, "sample")} in ${formatCount(excerpts.length, "listing")}`;
  const isEmpty = excerpts.length === 0;
  setText("code-heading", name ?? "The hottest code");
  setText("code-sums", isEmpty ? "" : sums);
  byId("hottest").hidden = isEmpty;
  byId("host-code").hidden = !excerpts.some(({ isInlined }) => isInlined);
  byId("host-code").ariaPressed = String(state.showsHostCode);
  byId("all-code").hidden = name === null;

  const notes = [
    "The page has the code with the most samples of its own, and marks those methods with ◥.",
    "jitprof annotate shows any compiled method.",
  ];
  if (isEmpty)
    notes.unshift(`The page has no machine code${name === null ? "" : " of this method"}.`);
  else notes.push(describeScope(), profile.jit?.caveats ?? "");
  setText("code-note", notes.join(" "));
}

export function renderMachineCode() {
  const isLoaded = loadedListings() !== null;
  panel.ariaBusy = String(!isLoaded);
  if (!isLoaded) {
    loadListings().then(renderMachineCode);
    return;
  }
  const excerpts = shownExcerpts();
  renderHeading(excerpts);
  const open = openExcerpt();
  const shown = open && tableOf(open, state.showsHostCode);
  for (const [place, entry] of entriesOf(excerpts).entries()) {
    const isOpen = excerpts[place] === open;
    entry.toggleAttribute("open", isOpen);
    if (isOpen && entry.lastChild === shown?.table) continue;
    entry.querySelector("table")?.remove();
    if (isOpen && shown) entry.append(shown.table);
  }
  panel.querySelector("[aria-current]")?.removeAttribute("aria-current");
  shown?.rowsByOffset.get(state.instruction)?.setAttribute("aria-current", "true");
}

export function connectMachineCode() {
  byId("listings").addEventListener("click", ({ target }) => {
    if (!(target instanceof Element) || target.matches("button")) return;
    const offset = target.closest("tr")?.dataset.offset;
    if (offset) update({ listing: openExcerpt()?.index, instruction: Number(offset) }, NO_STEP);
  });
  byId("host-code").addEventListener("click", () => {
    update({ showsHostCode: !state.showsHostCode });
    panel.querySelector("[aria-current], .inlined")?.scrollIntoView({ block: "center" });
  });
  byId("all-code").addEventListener("click", () => {
    selectMethod(NONE);
    focusView();
  });
}
