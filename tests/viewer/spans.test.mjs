// Choosing spans by their name and their latency.
import assert from "node:assert/strict";
import { test } from "node:test";
import { shownSampleCount } from "./browser.mjs";
import { example, profileOf } from "./profiles.mjs";
import { view } from "./viewer.mjs";

/** @import { Viewer } from "./viewer.mjs" */

const MS = 1e6;
const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const MARKUP = "</script><img src=x onerror=injected=1>&a=#";

// The groups: three listed requests, a listed query in the slowest, and the unlisted requests.
const [SLOWEST, SLOW, QUICK, QUERY, UNLISTED] = [0, 1, 2, 3, 4];

const samples = [
  { stack: ["serve", "lock"], count: 40, thread: "a", bucket: 1, groups: [SLOWEST] },
  { stack: ["serve", "query"], count: 5, thread: "b", bucket: 1, groups: [SLOWEST, QUERY] },
  { stack: ["serve", "lock"], count: 20, thread: "b", bucket: 6, groups: [SLOW] },
  { stack: ["serve", "parse"], count: 2, thread: "a", bucket: 7, groups: [QUICK] },
  { stack: ["serve", "parse"], count: 13, thread: "a", bucket: 8, groups: [UNLISTED] },
  { stack: ["serve", "buffer"], count: 1, weight: 2048, event: 1, groups: [SLOW] },
  { stack: ["gc"], count: 20, thread: "GC", bucket: 9, groups: [] },
];

const shop = profileOf(samples, {
  events: [
    { name: "wall", unit: "samples" },
    { name: "alloc", unit: "bytes" },
  ],
  spans: {
    names: [
      {
        name: "GET /cart",
        median: 9.5 * MS,
        p99: 9.9 * MS,
        longest: 13.456 * MS,
        edges: [9, 10, 11, 12.5, 14].map((edge) => edge * MS),
        counts: [1200, 0, 3, 1],
      },
      { name: MARKUP, median: 950, p99: 950, longest: 950, edges: [900, 1000], counts: [1] },
    ],
    omittedNames: 3,
    listed: [
      { latency: 13.456 * MS, startMs: 1500, trace: TRACE },
      { latency: 12 * MS, startMs: 6000, trace: "" },
      { latency: 9.9 * MS, startMs: 7000, trace: "" },
      { latency: 950, startMs: 1501, trace: TRACE },
    ],
    groups: { name: [0, 0, 0, 1, 0], bar: [3, 2, 0, 0, 0] },
    groupsOfSamples: samples.map(({ groups }) => groups),
  },
});

/**
 * @param {Viewer} viewer
 * @param {string} id
 */
async function optionsOf(viewer, id) {
  const texts = await viewer.page.locator(`#${id} option`).allTextContents();
  return texts.map((text) => text.replace(/\s+/g, " ").trim());
}

/** @param {Viewer} viewer */
async function choice(viewer) {
  return `${await shownSampleCount(viewer.page)}: ${await viewer.text("span-choice")}`;
}

test("a name, a range of latencies and one span each narrow the samples", () =>
  view(shop, async (viewer) => {
    assert.deepEqual(await optionsOf(viewer, "span-name"), [
      "All samples",
      "GET /cart · 1,204 spans · median 9.5 ms · p99 9.9 ms · longest 13.5 ms",
      `${MARKUP} · 1 span · median 950 ns · p99 950 ns · longest 950 ns`,
      "3 more names: use report --span",
    ]);
    assert.ok(await viewer.page.isHidden("#latencies"));
    await viewer.page.selectOption("#span-name", { index: 1 });
    assert.equal(await choice(viewer), "80: Drag to select latencies.");
    assert.deepEqual(await viewer.rows("#latencies"), ["9 ms|10 ms|11 ms|12.5 ms"]);
    assert.equal((await optionsOf(viewer, "span-list"))[0], "All together, or one of 3 listed:");

    await viewer.drag("latencies", 0.9, 0.6);
    assert.equal(await choice(viewer), "65: 4 spans slower than 11 ms");
    assert.equal(await viewer.graph(), "all; serve; lock query");
    assert.deepEqual(await optionsOf(viewer, "span-list"), [
      "All together, or one that has samples:",
      `13.5 ms at 1.5 s 45 samples ${TRACE}`,
      "12 ms at 6 s 20 samples",
    ]);

    await viewer.page.selectOption("#span-list", { index: 1 });
    assert.equal(await choice(viewer), `45: One span of 13.5 ms at 1.5 s, trace ${TRACE}`);
    await viewer.press("2");
    assert.match((await viewer.methods())[0], /88\.89%.*lock$/);
    await viewer.page.click("#clear-spans");
    assert.equal(await choice(viewer), "100: ");
  }));

test("the keys choose spans, and Esc widens the choice step by step", () =>
  view(shop, async (viewer) => {
    await viewer.press("p", "ArrowDown", "Tab", "ArrowRight");
    assert.equal(await choice(viewer), "15: 1,200 spans up to 10 ms");
    await viewer.press("ArrowRight", "Shift+ArrowRight");
    assert.equal(await choice(viewer), "20: 3 spans slower than 10 ms, up to 12.5 ms");
    await viewer.press("Shift+End", "Tab", "ArrowDown", "ArrowDown", "Enter");
    assert.equal(await choice(viewer), "20: One span of 12 ms at 6 s");
    for (const count of [65, 80, 100]) {
      await viewer.press("Escape");
      assert.equal(await shownSampleCount(viewer.page), count);
    }
  }));

test("spans combine with the threads, the time range and the event", () =>
  view(shop, async (viewer) => {
    const rows = async () => (await optionsOf(viewer, "span-list")).slice(1);
    await viewer.openFragment("span=GET+/cart&latency=2-3");
    await viewer.showOnly("b");
    assert.equal(await shownSampleCount(viewer.page), 25);
    await viewer.dragTimeline(0.05, 0.35);
    assert.equal(await viewer.graph(), "all; serve; query");
    assert.deepEqual(await rows(), [`13.5 ms at 1.5 s 5 samples ${TRACE}`]);

    await viewer.openFragment("span=GET+/cart&event=alloc");
    assert.deepEqual(await rows(), ["12 ms at 6 s 2.00 KB"]);
    await viewer.drag("latencies", 0.8, 0.9);
    assert.match(await viewer.text("empty"), /^No samples in this selection/);
  }));

test("the URL holds the choice, and what makes no sense in it is passed over", () =>
  view(shop, async (viewer) => {
    await viewer.page.selectOption("#span-name", { index: 2 });
    await viewer.drag("latencies", 0.2, 0.8);
    await viewer.page.selectOption("#span-list", { index: 1 });
    await viewer.page.reload();
    assert.equal(await choice(viewer), `5: One span of 950 ns at 1.5 s, trace ${TRACE}`);
    assert.equal(await viewer.page.evaluate(() => document.images.length), 0);
    await viewer.go(-1);
    assert.equal(await choice(viewer), "5: 1 span");

    await viewer.openFragment(`span=GET+/cart&latency=1-4&only=${QUERY}`);
    assert.equal(await choice(viewer), "80: Drag to select latencies.");
    await viewer.openFragment("span=missing&latency=0-1&only=0");
    assert.equal(await choice(viewer), "100: ");
  }));

test("a page without spans has nothing of them", () =>
  view(example, async (viewer) => {
    await viewer.openFragment("span=&latency=0-1&only=0");
    await viewer.press("p", "?");
    assert.equal(await shownSampleCount(viewer.page), 100);
    assert.doesNotMatch(await viewer.page.innerText("body"), /span/i);
  }));
