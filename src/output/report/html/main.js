// Puts the views together and starts the page.

import { connectCompilations, renderCompilations } from "page/compilations.js";
import { connectDetails, renderDetails } from "page/details.js";
import { byId, setText } from "page/dom.js";
import { connectFlame } from "page/flame-input.js";
import { renderFlame } from "page/flame.js";
import { connectHistory } from "page/history.js";
import { connectKeys } from "page/keys.js";
import { renderLeftOut } from "page/left-out.js";
import { connectMachineCode, renderMachineCode } from "page/machine-code.js";
import { listedMethods } from "page/method-order.js";
import { connectMethods, renderMethods } from "page/methods.js";
import { profile } from "page/profile.js";
import { isDark, onUpdate, state, systemDarkTheme } from "page/state.js";
import { connectThreadList, renderThreadList } from "page/thread-list.js";
import { connectTimeline, renderTimeline } from "page/timeline.js";
import { connectToolbar, renderToolbar } from "page/toolbar.js";
import { describeSelected, hideTooltip } from "page/tooltip.js";

const TABS = {
  flame: { panel: byId("flame-panel"), render: renderFlame },
  methods: { panel: byId("methods"), render: renderMethods },
  jit: { panel: byId("jit"), render: renderCompilations },
  code: { panel: byId("code"), render: renderMachineCode },
};

/** Says why the view shows nothing, if that is so. */
function emptyMessage() {
  if (state.tab === "jit" || state.tab === "code") return "";
  if (profile.samples.count.length === 0) return "This profile has no samples.";
  if (state.tree.selection.isEmpty) return "No samples in this selection. Press Esc to widen it.";
  if (state.tab === "methods" && listedMethods().length === 0)
    return state.search ? "Nothing here matches the search." : "This event has none.";
  return "";
}

function render() {
  const showsDetails =
    state.tab === "methods" || (state.tab === "flame" && state.detailsBesideFlame);
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  for (const [tab, { panel }] of Object.entries(TABS)) panel.hidden = tab !== state.tab;
  byId("details").hidden = !showsDetails;

  const message = emptyMessage();
  setText("empty", message);
  byId("empty").hidden = message === "";
  setText("selected", describeSelected());

  hideTooltip();
  renderToolbar();
  renderLeftOut();
  renderThreadList();
  renderTimeline();
  if (showsDetails) renderDetails();
  TABS[state.tab].render();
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
connectThreadList();
connectTimeline();
connectFlame();
connectMethods();
connectDetails();
connectCompilations();
connectMachineCode();
connectKeys();

onUpdate(render);
addEventListener("resize", render);
// An open banner takes room from the graph.
byId("deadlocks").addEventListener("toggle", render);
systemDarkTheme.addEventListener("change", render);
watchPixelDensity();
connectHistory();
