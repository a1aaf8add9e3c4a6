// Puts the views together and starts the page.

import { byId, setText } from "page/dom.js";
import { methodTable } from "page/elements.js";
import { connectFlame } from "page/flame-input.js";
import { renderFlame } from "page/flame.js";
import { connectKeys } from "page/keys.js";
import { connectLines, renderLines } from "page/lines.js";
import { listedMethods } from "page/method-order.js";
import { connectMethods, renderMethods } from "page/methods.js";
import { totalSampleCount } from "page/profile.js";
import { isDark, onUpdate, state, systemDarkTheme } from "page/state.js";
import { connectTimeline, renderTimeline } from "page/timeline.js";
import { connectToolbar, renderToolbar } from "page/toolbar.js";
import { describeSelected, hideTooltip } from "page/tooltip.js";

/** Says why the view shows nothing, if that is so. */
function emptyMessage() {
  if (totalSampleCount === 0) return "This profile has no samples.";
  if (state.tree.selection.isEmpty) return "No samples in this selection. Press Esc to widen it.";
  if (state.view === "methods" && listedMethods().length === 0)
    return "No method matches the search.";
  return "";
}

function render() {
  const showsFlame = state.view === "flame";
  const showsLines = !showsFlame || state.linesBesideFlame;
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  byId("flame-panel").hidden = !showsFlame;
  methodTable.hidden = showsFlame;
  byId("lines").hidden = !showsLines;

  const message = emptyMessage();
  setText("empty", message);
  byId("empty").hidden = message === "";
  setText("selected", describeSelected());

  hideTooltip();
  renderToolbar();
  renderTimeline();
  if (showsLines) renderLines();
  if (showsFlame) {
    renderFlame();
  } else {
    renderMethods();
  }
}

/** Moving the window to another screen changes the density without a resize. */
function watchPixelDensity() {
  const presentDensity = matchMedia(`(resolution: ${devicePixelRatio}dppx)`);
  const onChange = () => {
    render();
    watchPixelDensity();
  };
  presentDensity.addEventListener("change", onChange, { once: true });
}

connectToolbar();
connectTimeline();
connectFlame();
connectMethods();
connectLines();
connectKeys();

onUpdate(render);
addEventListener("resize", render);
systemDarkTheme.addEventListener("change", render);
watchPixelDensity();
render();
