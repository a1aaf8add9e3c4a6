// The compilations, the machine code and the timeline's strips. These also run in Firefox.
import assert from "node:assert/strict";
import { test } from "node:test";
import { settle } from "./browser.mjs";
import { example, EXAMPLE_SAMPLES, profileOf } from "./profiles.mjs";
import { view } from "./viewer.mjs";

const MARKUP = "<img src=x onerror='window.injected=1'>";
const byC1 = {
  label: "C1",
  kind: 1,
  tier: 3,
  size: 900,
  startMs: 500,
  endMs: 4000,
  fate: "unloaded",
  samples: 0,
};
const byC2 = {
  label: "C2",
  kind: 0,
  tier: 4,
  size: 1200,
  startMs: 2000,
  endMs: null,
  fate: "loaded",
  samples: 50,
};
const jit = {
  findings: [{ method: MARKUP, text: "stays interpreted" }],
  methods: [
    { name: "main", interpreted: 2, compilations: [byC1, byC2] },
    { name: MARKUP, interpreted: 30, compilations: [] },
  ],
  methodCount: 2,
  methodsWithCode: ["main", "parse"],
  caveats: "The JVM may have patched it.",
  compiled: [1, 0, 1, 0, 0, 0, 0, 0, 0, 0],
  pauses: {
    stoppedMs: [0, 2.5, 0, 0, 0, 0, 0, 0, 0, 10],
    endedMs: [0, 2.5, 0, 0, 0, 0, 0, 0, 0, 10],
    longestMs: [0, 2.5, 0, 0, 0, 0, 0, 0, 0, 6],
  },
};
const listings = [
  {
    method: "main",
    compilation: byC2,
    positions: [
      ["main", "Main.java", 3],
      ["parse", "Parser.java", 10],
    ],
    scopes: [[0], [0, 1]],
    rows: [
      [0, 0, 0, 25, "call 0x7f00", MARKUP, null, 1],
      [5, 1, 50, 0, "imul rax, rbx", "", null, 0],
      [9, 1, 0, 0, "jne 0x0005", "", 5, 0],
    ],
  },
];
const data = profileOf(EXAMPLE_SAMPLES, {
  jit,
  listings,
  sourceLines: [{ file: "Parser.java", line: 10, text: MARKUP }],
});

test("the JIT tab has findings and compilations, and leads to the code by keyboard", () =>
  view(
    data,
    async (viewer) => {
      await viewer.press("3");
      assert.equal(await viewer.text("findings"), `${MARKUP} stays interpreted.`);
      assert.deepEqual(await viewer.rows("#histories summary"), [
        "52|2|2||main|graph code",
        `30|30|0||${MARKUP}|`,
      ]);
      await viewer.page.locator("#histories summary").first().focus();
      await viewer.press("Enter");
      await settle(viewer.page);
      assert.deepEqual((await viewer.rows("#histories tr")).slice(1), [
        "0.5 s|C1|3|900|0|unloaded at 4 s",
        "2 s|C2|4|1,200|50|loaded",
      ]);
      await viewer.press("Tab", "Tab", "Enter");
      await settle(viewer.page);
      assert.match(await viewer.page.innerText("#listings summary"), /^main, C2: 50 samples/);
      await viewer.press("3");
      await viewer.page.getByRole("button", { name: "Interpreted" }).click();
      await viewer.reload();
      assert.match((await viewer.rows("#histories summary"))[0], /^30\|30/);
      await viewer.page.getByRole("button", { name: "graph", exact: true }).click();
      assert.equal(await viewer.text("selected"), "85.00% (85 samples) main");
      await viewer.press("3");
      await viewer.search("onerror");
      assert.equal((await viewer.rows("#histories summary")).length, 1);
    },
    { colorScheme: "dark" },
  ));

test("the Code tab shows where a method is inlined, and follows a jump", () =>
  view(data, async (viewer) => {
    await viewer.press("2", "ArrowDown", "4");
    await settle(viewer.page);
    assert.match(await viewer.text("listings"), /^Inlined in main, C2/);
    await viewer.page.click("#host-code");
    assert.deepEqual((await viewer.rows("#listings tr")).slice(1), [
      "|||main:3 ",
      `|25|0x0000*|call 0x7f00  ; ${MARKUP}`,
      `|||parse:10 ${MARKUP}`,
      "50||▸0x0005 |imul rax, rbx",
      "||0x0009 |jne 0x0005",
    ]);
    await viewer.page.click("text=jne 0x0005");
    assert.match(
      await viewer.page.evaluate(() => document.activeElement?.textContent ?? ""),
      /^50▸0x0005/,
    );
    assert.match(await viewer.text("code-note"), /may have patched/);
    assert.equal(await viewer.page.evaluate(() => document.images.length), 0);
  }));

/**
 * A listing of `main`, with `parse` inlined at each odd offset.
 * @param {Record<number, number>} samples By offset.
 */
function longListing(samples) {
  const rowAt = (/** @type {number} */ at) => [at, at % 2, samples[at] ?? 0, 0, "nop", "", null, 0];
  return { ...listings[0], rows: Array.from({ length: 200 }, (_, offset) => rowAt(offset)) };
}

test("a method has only its own code, and a link has the hottest of all its listings", () => {
  const two = [longListing({ 2: 542, 3: 2, 5: 2 }), longListing({ 0: 9, 151: 3 })];
  return view({ ...data, listings: two }, async (viewer) => {
    await viewer.hover("parse");
    assert.match(await viewer.text("tooltip"), /machine code$/);
    await viewer.click("parse");
    await viewer.press("4");
    await settle(viewer.page);
    assert.deepEqual(await viewer.page.locator("#listings summary b").allTextContents(), [
      "Inlined in main, C2: 4 samples",
      "Inlined in main, C2: 3 samples",
    ]);
    assert.equal(await viewer.page.locator(".instruction").count(), 100);
    assert.equal(await viewer.page.locator(".instruction.inlined").count(), 100);
    await viewer.page.click("#hottest");
    const place = await viewer.bounds("[aria-current]");
    await viewer.reload();
    assert.deepEqual(await viewer.rows("[aria-current]"), ["3||0x0097 |nop"]);
    assert.ok(Math.abs((await viewer.bounds("[aria-current]")).y - place.y) <= 1);

    await viewer.press("1", "0");
    await viewer.hover("render");
    assert.doesNotMatch(await viewer.text("tooltip"), /machine code/);
    await viewer.click("render");
    await viewer.press("4");
    assert.equal(await viewer.text("listings"), "");
    assert.match(await viewer.text("code-note"), /^The page has no machine code of this method/);
  });
});

test("the timeline tells of tiers, compilations and pauses, for the whole or a range", () =>
  view(data, async (viewer) => {
    assert.equal(
      await viewer.text("strips"),
      "interpreted 11.8% · C2 88.2% · 2 compilations · GC pauses 12.5 ms, longest 6.0 ms",
    );
    await viewer.press("s", "ArrowRight", "ArrowRight");
    assert.equal(
      await viewer.text("strips"),
      "interpreted 100.0% · 0 compilations · GC pauses 2.5 ms, longest 2.5 ms",
    );
    const isPainted = await viewer.page.locator("#timeline").evaluate((canvas) => {
      const context = /** @type {HTMLCanvasElement} */ (canvas).getContext("2d");
      /** @type {(bucket: number, y: number) => boolean} */
      const hasPaint = (bucket, y) =>
        context?.getImageData((canvas.clientWidth * (bucket + 0.5)) / 10, y, 1, 1).data[3] !== 0;
      const [compiled, paused] = [74, 94];
      return [
        hasPaint(2, compiled),
        hasPaint(9, compiled),
        hasPaint(2, paused),
        hasPaint(9, paused),
      ];
    });
    assert.deepEqual(isPainted, [true, false, false, true]);
    const scales = ["Samples|30", "Java tiers|100%", "Compiling|1", "GC pauses|10.0 ms"];
    assert.deepEqual(await viewer.rows("#timeline-labels > *"), scales);
    const { width } = await viewer.bounds("#timeline");
    await viewer.page.hover("#timeline", { position: { x: 0.95 * width, y: 90 } });
    assert.deepEqual(await viewer.rows("#tooltip > *"), [
      "9 s – 10 s|15 samples|0 compilations|GC pauses 10.0 ms, longest 6.0 ms",
    ]);
  }));

test("what was not recorded is not shown as none", () =>
  view(example, async (viewer) => {
    await viewer.press("3");
    assert.ok(await viewer.page.isVisible("#flame"));
    assert.ok(await viewer.page.isHidden("#pauses-label"));
    assert.doesNotMatch(await viewer.text("strips"), /GC|compilation/);
  }));
