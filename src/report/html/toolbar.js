// The header, the controls and the legend.

const searchInput = /** @type {HTMLInputElement} */ (byId("search"));
const threadSelect = /** @type {HTMLSelectElement} */ (byId("thread"));
const helpDialog = /** @type {HTMLDialogElement} */ (byId("help"));
const totalSampleCount = profile.samples.count.reduce((sum, count) => sum + count, 0);

/** All threads, then pools (names that differ only in their numbers), then each thread; busiest first. */
const threadChoices = (() => {
  const counts = new Float64Array(profile.threads.length);
  profile.samples.thread.forEach((thread, sample) => (counts[thread] += profile.samples.count[sample]));
  const singles = profile.threads
    .map((label, thread) => ({ label, threads: new Set([thread]), count: counts[thread], thread }))
    .filter(({ count }) => count > 0);
  /** @type {Map<string, {label: string, threads: Set<number>, count: number}>} */
  const pools = new Map();
  for (const single of singles) {
    const label = single.label.replace(/\d+/g, "*");
    const pool = pools.get(label) ?? { label, threads: new Set(), count: 0 };
    pool.threads.add(single.thread);
    pool.count += single.count;
    pools.set(label, pool);
  }
  /** @type {(a: {count: number}, b: {count: number}) => number} */
  const busiestFirst = (a, b) => b.count - a.count;
  return [
    { label: "All threads", threads: null },
    ...[...pools.values()]
      .filter(({ threads }) => threads.size > 1)
      .sort(busiestFirst)
      .map(({ label, threads, count }) => ({ label: `${label} (${threads.size} threads, ${formatCount(count, "sample")})`, threads })),
    ...singles.sort(busiestFirst).map(({ label, threads, count }) => ({ label: `${label} (${formatCount(count, "sample")})`, threads })),
  ];
})();

function renderSummary() {
  const { count, weight } = state.tree.selection;
  const shown = count.before + count.after;
  const whole = shown === totalSampleCount ? "" : `of ${formatInteger(totalSampleCount)} `;
  const parts = [
    `${whole}${totalSampleCount === 1 ? "sample" : "samples"}`,
    profile.isDiff ? `${formatInteger(count.before)} before, ${formatInteger(count.after)} after` : "",
    profile.isDiff || profile.unit === "samples" ? "" : `${formatWeight(weight.after)} ${profile.unit}`,
    profile.event,
    profile.durationMs > 0 ? formatTime(profile.durationMs) : "",
  ];
  setText("sample-count", formatInteger(shown));
  setText("summary-detail", parts.filter(Boolean).join(" · "));
}

function renderSearchResult() {
  const { search, searchError, matches, matchIndex, tree } = state;
  const matched = search?.matchedWeight(tree.selection) ?? { before: 0, after: 0 };
  const found = matched.before + matched.after > 0;
  const position = matches && matchIndex !== NONE ? ` · ${formatInteger(matchIndex + 1)} of ${formatInteger(matches.length)}` : "";
  const result = found ? `Matched ${describeWeight(tree.selection, matched)}${position}` : "No matches";
  setText("search-result", search ? result : searchError);
  byId("search-result").classList.toggle("error", searchError !== "");
  searchInput.ariaInvalid = String(searchError !== "");
  for (const id of ["previous-match", "next-match"]) byId(id).toggleAttribute("disabled", !found);
}

function renderToolbar() {
  const pressed = {
    "show-flame": state.view === "flame",
    "show-methods": state.view === "methods",
    "show-lines": state.linesBesideFlame,
    reverse: state.tree.reversed,
    flip: state.flipped,
  };
  for (const [id, isPressed] of Object.entries(pressed)) byId(id).ariaPressed = String(isPressed);
  for (const id of ["reverse", "flip", "show-lines"]) byId(id).toggleAttribute("disabled", state.view !== "flame");
  byId("reset-zoom").toggleAttribute("disabled", state.view !== "flame" || state.zoomPath.length === 0);
  threadSelect.selectedIndex = threadChoices.findIndex(({ threads }) => threads === state.threads);
  renderSummary();
  renderSearchResult();
}

function legendEntries() {
  if (!profile.isDiff) {
    const used = new Set(profile.frames.kind);
    return profile.kinds.filter((_, kind) => used.has(kind));
  }
  return [
    { label: "only before", color: changeColor(1, 0) },
    { label: "shrank", color: changeColor(1, 0.6) },
    { label: "same", color: changeColor(1, 1) },
    { label: "grew", color: changeColor(0.6, 1) },
    { label: "only after", color: changeColor(0, 1) },
  ];
}

function connectToolbar() {
  document.title = `${profile.title} – jitprof`;
  setText("title", profile.title);
  byId("title").title = profile.title;
  byId("notes").hidden = profile.notes.length === 0;
  setText("note-count", formatCount(profile.notes.length, "note"));
  for (const note of profile.notes) byId("note-list").append(element("li", "", note));
  for (const { label, color } of legendEntries()) byId("legend").append(element("li", "", swatch(color), label));
  for (const { label } of threadChoices) threadSelect.add(new Option(label));
  threadSelect.addEventListener("change", () => setFilters({ threads: threadChoices[threadSelect.selectedIndex].threads }));
  searchInput.addEventListener("input", () => setSearch(searchInput.value));
}
