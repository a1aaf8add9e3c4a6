// The panel in which the user chooses spans. Only a page with spans has it, so `page.html` starts
// it, and no other module imports it.

import { chooseSpans, focusView } from "page/actions.js";
import { byId, element, setText } from "page/dom.js";
import { formatCount, formatMoment } from "page/format.js";
import { NONE } from "page/helpers.js";
import { addCommand, setKeysOf } from "page/keys.js";
import { profile } from "page/profile.js";
import { RangeInput } from "page/range-input.js";
import { describeBars, describeLatencies, formatLatency } from "page/span-format.js";
import { histogram, renderHistogram } from "page/span-histogram.js";
import { connectSpanList, renderSpanList, spanList } from "page/span-list.js";
import { spans } from "page/spans.js";
import { onUpdate, state } from "page/state.js";

const nameSelect = /** @type {HTMLSelectElement} */ (byId("span-name"));

const latencyInput = new RangeInput({
  element: histogram,
  sliceCount: () => spans.names[state.spanName]?.counts.length ?? 0,
  range: () => state.latencyBars,
  choose: (bars, gesture) => chooseSpans(state.spanName, bars, gesture),
  render,
});

function describeChoice() {
  if (state.spanName === NONE) return "";
  if (state.span !== NONE) {
    const { latency, startMs, trace } = spans.listed[state.span];
    const span = `One span of ${formatLatency(latency)} at ${formatMoment(startMs)}`;
    return trace ? `${span}, trace ${trace}` : span;
  }
  const bars = latencyInput.shownRange();
  return bars ? describeBars(spans.names[state.spanName], bars) : "Drag to select latencies.";
}

function render() {
  const hasName = state.spanName !== NONE;
  nameSelect.value = String(state.spanName);
  setText("span-choice", describeChoice());
  byId("clear-spans").hidden = !hasName;
  byId("span-latencies").hidden = !hasName;
  if (!hasName) return;
  renderHistogram(spans.names[state.spanName], latencyInput.shownRange());
  renderSpanList();
}

function connectNames() {
  nameSelect.add(new Option("All samples", String(NONE)));
  for (const [index, name] of spans.names.entries())
    nameSelect.add(new Option(`${name.name} · ${describeLatencies(name)}`, String(index)));
  if (profile.spans?.omittedNames) {
    const more = formatCount(profile.spans.omittedNames, "more name");
    const note = new Option(`${more}: use report --span`);
    note.disabled = true;
    nameSelect.add(note);
  }
  nameSelect.addEventListener("change", () => chooseSpans(Number(nameSelect.value)));
  byId("clear-spans").addEventListener("click", () => {
    chooseSpans(NONE);
    focusView();
  });
}

function connectKeys() {
  addCommand({ key: "p", run: () => nameSelect.focus(), movesFocus: true });
  setKeysOf(histogram, (shiftKey) => latencyInput.keys(shiftKey));
  setKeysOf(spanList, () => ({ Enter: focusView }));
  const help = "Choose a span's name; Tab goes on to its latencies, and then to single spans";
  const keys = document.querySelector("#help dl");
  keys?.append(element("dt", "", element("kbd", "", "p")), element("dd", "", help));
}

connectNames();
latencyInput.connect();
connectSpanList();
connectKeys();
// This listener comes before the one of main.js, which draws in the room that the panel leaves.
onUpdate(render);
