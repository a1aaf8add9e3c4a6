// What users set out to do, step by step, on profiles whose answers are known. These also run in
// Firefox.
import assert from "node:assert/strict";
import { test } from "node:test";
import { settle, shownSampleCount } from "./browser.mjs";
import { example, EXAMPLE_SAMPLES, profileOf, WHOLE_GRAPH } from "./profiles.mjs";
import { view } from "./viewer.mjs";

/** @param {string} name */
const state = (name) => ({ name, kind: "class, call or state" });
const take = { name: "take", kind: "interpreted" };
/** A worker waits for all 10 s, and main runs for half of the third second. */
const wall = profileOf(
  [
    {
      stack: [take, state("[idle]")],
      count: 1,
      weight: 10e6,
      until: 10e6 + 1,
      bucket: 9,
      thread: "worker",
    },
    { stack: ["serve", state("[running]")], count: 50, weight: 500_000, bucket: 2 },
  ],
  { events: [{ name: "wall", unit: "microseconds", label: "state" }] },
);

test("a range of wall-clock time has its part of a long wait, which can be left out", () =>
  view(wall, async (viewer) => {
    assert.equal(await viewer.text("strips"), "C2 100.0%");
    assert.equal(await viewer.text("weight-scale"), "1.50 s");
    await viewer.dragTimeline(0.25, 0.35);
    assert.match(await viewer.text("summary"), /^51 samples · 2.50 s/);
    const flags = await viewer.page.getAttribute("#range", "title");
    assert.equal(flags, "--from 2.000000000s --to 4.000000000s");
    await viewer.press("t");
    const threads = ["All threads|2.50 s|only", "worker|2.00 s|only", "main|500.00 ms|only"];
    assert.deepEqual(await viewer.rows("#thread-list .thread"), threads);
    await viewer.press("Escape", "5");
    assert.deepEqual(await viewer.methods(), [
      "80.00%|2.00 s|[idle]",
      "20.00%|500.00 ms|[running]",
    ]);
    await viewer.page.click("#no-idle");
    assert.deepEqual(await viewer.methods(), ["100.00%|500.00 ms|[running]"]);
  }));

test("any frame can be left out, and a search forgives case and spaces", () =>
  view(example, async (viewer) => {
    assert.equal(await viewer.search(" render "), "Matched 25.00% (25 samples)");
    assert.equal(await viewer.search("RENDER"), "Matched 25.00% (25 samples), ignoring case");
    await viewer.page.click("#leave-out");
    await viewer.click("gc");
    await viewer.press("x");
    await viewer.reload();
    assert.deepEqual(await viewer.rows("#left-out"), ["without (?i)RENDER|without gc"]);
    assert.equal(await shownSampleCount(viewer.page), 60);
    await viewer.page.click("#left-out button");
    assert.equal(await shownSampleCount(viewer.page), 85);
  }));

test("folded start-up frames count in a search and among callers, and unfold for a match", () => {
  const start = { name: "start_thread", kind: "native" };
  const data = profileOf([
    { stack: [start, "main"], count: 39 },
    { stack: [start, { name: "collect", kind: "JVM" }], count: 1 },
    { stack: ["other"], count: 60 },
  ]);
  return view(data, async (viewer) => {
    await viewer.press("l");
    await viewer.click("main");
    assert.deepEqual(await viewer.rows("#callers tr"), ["100.00%|39|start_thread"]);
    assert.equal(await viewer.search("start_thread"), "Matched 40.00% (40 samples)");
    await viewer.press("Enter");
    assert.equal(await viewer.text("selected"), "40.00% (40 samples) start_thread");
  });
});

test("a sorted, scrolled table is reloaded as it was, and the panel covers no clicked row", () => {
  const samples = Array.from({ length: 300 }, (_, n) => ({ stack: [`m${n}`], count: 1 + n }));
  return view(profileOf(samples), async (viewer) => {
    await viewer.page.setViewportSize({ width: 800, height: 600 });
    await viewer.press("2");
    await viewer.page.getByRole("button", { name: "Self %" }).click();
    await viewer.page.$eval("#methods", (table) => table.scrollTo(0, 2400));
    await settle(viewer.page);
    const table = await viewer.bounds("#methods");
    await viewer.page.mouse.click(400, table.y + table.height - 20);
    assert.deepEqual(await viewer.bounds("#methods"), table);
    const rows = await viewer.methods();
    assert.match(rows[0], /m92$/);
    await viewer.reload();
    assert.deepEqual(await viewer.methods(), rows);
  });
});

test("Back undoes one caller, one range or one search", () =>
  view(example, async (viewer) => {
    await viewer.press("2", "ArrowDown", "ArrowDown");
    for (let clicks = 0; clicks < 2; clicks++) await viewer.page.click("#callers button");
    await viewer.go(-1);
    assert.equal(await viewer.text("details-method"), "render");
    await viewer.go(-1);
    assert.equal(await viewer.text("details-method"), "read");

    await viewer.dragTimeline(0.05, 0.15);
    await viewer.dragTimeline(0.75, 0.95);
    await viewer.go(-1);
    assert.equal(await viewer.text("range"), "0 s – 2 s");

    await viewer.press("/", ..."read", "Control+a", ..."gc");
    await viewer.go(-1);
    assert.equal(await viewer.page.inputValue("#search"), "read");
  }));

test("an event without the zoomed box shows its whole graph, and the zoom comes back", () => {
  const events = ["cpu-clock", "other"].map((name) => ({ name, unit: "samples" }));
  const others = [["main", "parse"], ["gc"]].map((stack) => ({ stack, count: 1, event: 1 }));
  return view(profileOf([...EXAMPLE_SAMPLES, ...others], { events }), async (viewer) => {
    assert.equal(await viewer.graph(), WHOLE_GRAPH);
    await viewer.click("render");
    await viewer.press("e");
    assert.equal(await viewer.graph(), "all; main gc; parse");
    await viewer.press("e");
    assert.equal(await viewer.graph(), "all; main; render; read");
  });
});

test("the selected box is never under the tooltip, and shows in a dark diff", () => {
  const stack = Array.from({ length: 40 }, (_, depth) => `f${depth}`);
  return view(profileOf([0, 1].map((side) => ({ stack, count: 9, side }))), async (viewer) => {
    await viewer.page.setViewportSize({ width: 800, height: 400 });
    await settle(viewer.page);
    await viewer.press("d", "ArrowDown");
    const graph = await viewer.bounds("#flame");
    for (let depth = 0; depth < 16; depth += 4) {
      await viewer.press(...Array(depth === 0 ? 1 : 4).fill("ArrowDown"));
      const y = graph.y + (await viewer.label(`f${depth}`)).y;
      const tooltip = await viewer.bounds("#tooltip");
      assert.ok(y + 9 <= tooltip.y || y - 9 >= tooltip.y + tooltip.height, `f${depth}`);
    }
    const { x, y } = await viewer.label("f12");
    const edge = await viewer.canvas.evaluate(
      (canvas, at) => {
        const context = /** @type {HTMLCanvasElement} */ (canvas).getContext("2d");
        return context?.getImageData(at.x + 100, at.y - 8, 1, 1).data[0] ?? 255;
      },
      { x, y },
    );
    assert.ok(edge < 60, "a dark line lies on the light box");
  });
});

test("a diff tells real changes from noise, sorts regressions first, and gives rates", async () => {
  const sides = [
    { slower: 100, faster: 800, same: 100 },
    { slower: 300, faster: 590, same: 110 },
  ];
  const samples = sides.flatMap((counts, side) =>
    Object.entries(counts).map(([name, count]) => ({ stack: [name], count, side })),
  );
  /** @param {import("./viewer.mjs").Viewer} viewer */
  const changes = async (viewer) => (await viewer.methods()).map((row) => row.split("|")[2]);
  await view(profileOf(samples), async (viewer) => {
    await viewer.press("2");
    assert.deepEqual(await changes(viewer), [
      "−21.00 pts real",
      "+20.00 pts real",
      "+1.00 pts noise",
    ]);
    await viewer.page.getByRole("button", { name: "Self change" }).click();
    assert.deepEqual(await changes(viewer), [
      "+20.00 pts real",
      "+1.00 pts noise",
      "−21.00 pts real",
    ]);
  });
  await view(profileOf(samples, { isAbsolute: true, rateSeconds: 10 }), async (viewer) => {
    await viewer.press("2");
    assert.deepEqual(await changes(viewer), ["−21.00/s real", "+20.00/s real", "+1.00/s noise"]);
    assert.match(await viewer.text("summary"), /1,000 before, 1,000 after.*within sampling noise/);
  });
});

test("overloads keep their arguments, and a half is rounded as by the command", () => {
  const overloads = ["java.lang.String", "int"].map((type) => `com.example.Log.add(${type})`);
  const data = profileOf(
    overloads.map((name, n) => ({ stack: [name, "put"], count: 31 - 30 * n })),
  );
  return view(data, async (viewer) => {
    await viewer.press("2", "ArrowDown");
    const callers = ["96.88%|31|Log.add(String)", "3.12%|1|Log.add(int)"];
    assert.deepEqual(await viewer.rows("#callers tr"), callers);
  });
});
