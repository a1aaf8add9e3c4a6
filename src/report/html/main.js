// Puts the views together, routes the keys and starts the page.

function emptyMessage() {
  if (totalSampleCount === 0) return "This profile has no samples.";
  if (state.tree.selection.isEmpty) return "No samples in this selection. Press Esc to widen it.";
  if (state.view === "methods" && listedMethods().length === 0) return "No method matches the search.";
  return "";
}

function render() {
  const showsFlame = state.view === "flame";
  const showsLines = !showsFlame || state.linesBesideFlame;
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  byId("flame-panel").hidden = !showsFlame;
  methodTable.hidden = showsFlame;
  byId("lines").hidden = !showsLines;
  setText("empty", emptyMessage());
  byId("empty").hidden = emptyMessage() === "";
  setText("selected", describeSelected());
  hideTooltip();
  renderToolbar();
  renderTimeline();
  if (showsLines) renderLines(state.tree.selection, state.selectedMethod);
  if (showsFlame) renderFlame();
  else renderMethods();
}

function focusView() {
  (state.view === "flame" ? flameScroller : methodTable).focus();
}

function copySelectedName() {
  if (state.selectedMethod === NONE) return;
  const name = profile.functions.name[state.selectedMethod];
  // The clipboard is missing on plain HTTP, which throws, and may be refused, which rejects.
  Promise.resolve()
    .then(() => navigator.clipboard.writeText(name))
    .then(
      () => setText("selected", `Copied ${name}`),
      () => setText("selected", "The browser did not allow copying."),
    );
}

/** @type {{key: string, button?: string, run: () => void, movesFocus?: boolean}[]} */
const commands = [
  { key: "1", button: "show-flame", run: () => update({ view: "flame" }) },
  { key: "2", button: "show-methods", run: () => update({ view: "methods" }) },
  { key: "r", button: "reverse", run: toggleReversed },
  { key: "f", button: "flip", run: toggleFlipped },
  { key: "l", button: "show-lines", run: () => update({ linesBesideFlame: !state.linesBesideFlame }) },
  { key: "0", button: "reset-zoom", run: () => zoomTo(ROOT_BOX) },
  { key: "n", button: "next-match", run: () => stepToMatch(1) },
  { key: "N", button: "previous-match", run: () => stepToMatch(-1) },
  { key: "d", button: "theme", run: () => update({ dark: !isDark() }) },
  { key: "c", run: copySelectedName },
  { key: "Escape", run: clearOneFilter },
  { key: "?", button: "show-help", run: () => helpDialog.showModal(), movesFocus: true },
  { key: "/", run: focusSearch, movesFocus: true },
  { key: "t", run: () => threadSelect.focus(), movesFocus: true },
  { key: "s", run: () => timelineCanvas.focus(), movesFocus: true },
];

/** @param {(typeof commands)[number]} command */
function runCommand({ run, movesFocus }) {
  run();
  if (!movesFocus) focusView();
}

function focusSearch() {
  searchInput.focus();
  searchInput.select();
}

/**
 * @param {boolean} backwards
 * @returns {Record<string, () => void>}
 */
function searchKeys(backwards) {
  return {
    Enter() {
      if (state.searchError) return;
      if (state.view === "flame") stepToMatch(backwards ? -1 : 1);
      else focusView();
    },
    ArrowDown: focusView,
    Escape() {
      setSearch("");
      focusView();
    },
  };
}

/**
 * What the keys do, given where the focus is.
 * @param {KeyboardEvent} event
 * @returns {Record<string, (() => void) | undefined>}
 */
function activeKeys({ target, shiftKey }) {
  if (target === searchInput) return searchKeys(shiftKey);
  // Letters pick from the list.
  if (target === threadSelect) return { Escape: focusView };
  const everywhere = Object.fromEntries(commands.map((command) => [command.key, () => runCommand(command)]));
  if (target === timelineCanvas) return { ...everywhere, ...timelineKeys(shiftKey) };
  if (target === byId("lines")) return everywhere;
  const viewKeys = state.view === "flame" ? flameKeys() : methodKeys();
  if (target instanceof Element && target.matches("button, summary")) delete viewKeys.Enter;
  return { ...everywhere, ...viewKeys };
}

/** Moving the window to another screen changes the density without a resize. */
function watchPixelDensity() {
  const onChange = () => {
    render();
    watchPixelDensity();
  };
  matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", onChange, { once: true });
}

function start() {
  connectToolbar();
  connectTimeline();
  connectFlame();
  connectMethods();
  connectLines();
  for (const command of commands) {
    if (command.button) byId(command.button).addEventListener("click", () => runCommand(command));
  }
  document.addEventListener("keydown", (event) => {
    if (helpDialog.open || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = activeKeys(event)[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener("resize", render);
  systemDarkTheme.addEventListener("change", render);
  watchPixelDensity();
  render();
}

start();
