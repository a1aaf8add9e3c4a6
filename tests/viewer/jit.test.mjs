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
        "52|2|2||main",
        `30|30|0||${MARKUP}`,
      ]);
      await viewer.press("Tab", "Enter");
      await settle(viewer.page);
      assert.deepEqual((await viewer.rows("#histories tr")).slice(1), [
        "0.5 s|C1|3|900|0|unloaded at 4 s",
        "2 s|C2|4|1,200|50|loaded",
      ]);
      await viewer.press("Tab", "Enter");
      assert.match(await viewer.page.innerText("#listings summary"), /^main, C2: 50 samples/);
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
  }));

test("what was not recorded is not shown as none", () =>
  view(example, async (viewer) => {
    await viewer.press("3");
    assert.ok(await viewer.page.isVisible("#flame"));
    assert.ok(await viewer.page.isHidden("#pauses-label"));
    assert.doesNotMatch(await viewer.text("strips"), /GC|compilation/);
  }));
