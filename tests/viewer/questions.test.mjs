// Choosing what to see, and finding the way back to it. These also run in Firefox.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { settle, shownSampleCount } from "./browser.mjs";
import { example, EXAMPLE_SAMPLES, profileOf, WHOLE_GRAPH } from "./profiles.mjs";
import { view } from "./viewer.mjs";

/** @param {string} name */
const native = (name) => ({ name, kind: "native" });
const bytes = { name: "byte[]", kind: "class, call or state" };
const twoEvents = profileOf(
  [
    ...EXAMPLE_SAMPLES,
    { stack: ["main", "render", bytes], count: 2, weight: 3 << 20, event: 1, bucket: 4 },
  ],
  {
    events: [
      { name: "cpu-clock", unit: "samples" },
      { name: "alloc", unit: "bytes", label: "class" },
    ],
  },
);

describe("the URL", () => {
  test("restores the event, threads, range, zoom, search and tab on a reload", () =>
    view(twoEvents, async (viewer) => {
      await viewer.page.selectOption("#event", "alloc");
      await viewer.showOnly("main");
      await viewer.dragTimeline(0.35, 0.55);
      await viewer.click("render");
      await viewer.search("r");
      await viewer.search("re&n#d");
      await viewer.page.click("#show-methods");
      const shown = async () => [
        await viewer.page.inputValue("#event"),
        await viewer.text("threads"),
        await viewer.text("range"),
        await viewer.page.inputValue("#search"),
        await viewer.page.isVisible("#methods"),
      ];
      await viewer.url();
      await viewer.page.reload();
      assert.deepEqual(await shown(), ["alloc", "main", "3 s – 6 s", "re&n#d", true]);
      await viewer.press("1");
      assert.equal(await viewer.text("selected"), "100.00% (3.00 MB) render");
      assert.ok(await viewer.page.isEnabled("#reset-zoom"));
    }));

  test("follows Back and Forward, with a typed search as one step", () =>
    view(example, async (viewer) => {
      await viewer.showOnly("worker-*");
      await viewer.click("render");
      await viewer.press("/", ..."read");
      await viewer.url();
      await viewer.go(-1);
      assert.equal(await viewer.page.inputValue("#search"), "");
      assert.equal(await viewer.graph(), "all; main; render; read");
      await viewer.go(-2);
      assert.equal(await viewer.graph(), WHOLE_GRAPH);
      assert.equal(await viewer.text("threads"), "All threads");
      await viewer.page.click("#threads");
      await settle(viewer.page);
      assert.ok(await viewer.page.getByRole("checkbox", { name: "GC" }).isChecked());
      await viewer.go(3);
      assert.equal(await viewer.page.inputValue("#search"), "read");
      assert.equal(await viewer.text("threads"), "worker-*");
      assert.ok(!(await viewer.page.getByRole("checkbox", { name: "GC" }).isChecked()));
    }));

  test("takes a pasted link, and passes over what a hostile one holds", () =>
    view(example, async (viewer) => {
      await viewer.openFragment("reverse=1&hide=1-3");
      assert.equal(await viewer.graph(), "all; parse read; main parse; main");

      const markup = "<img src=x onerror='window.injected=1'>";
      const numbers = "hide=0-99999999999.-1.x&range=7-2&zoom=1e9.__proto__&method=999";
      await viewer.openFragment(
        `tab=__proto__&event=%&${numbers}&search=${encodeURIComponent(markup)}`,
      );
      assert.equal(await viewer.graph(), WHOLE_GRAPH);
      assert.equal(await viewer.page.inputValue("#search"), markup);
      assert.equal(await viewer.page.evaluate(() => document.images.length), 0);
    }));
});

describe("a method's details", () => {
  test("merge its callers and callees over all its places, and lead on by keyboard", () =>
    view(example, async (viewer) => {
      await viewer.press("2", "ArrowDown", "ArrowDown");
      assert.equal(await viewer.text("details-method"), "read");
      assert.deepEqual(await viewer.rows("#callers tr"), ["71.43%|25|render", "28.57%|10|parse"]);
      assert.equal(await viewer.text("details-total"), "Total 35.00% (35 samples)");
      assert.equal((await viewer.rows("#details thead tr"))[0], "Share|Amount|Callers");
      await viewer.press("m", "Tab", "Tab", "Enter");
      assert.deepEqual(await viewer.rows("#callers tr"), ["100.00%|60|main"]);
      assert.deepEqual(await viewer.rows("#callees tr"), ["83.33%|50|[self]", "16.67%|10|read"]);
    }));

  test("show source text as text", () => {
    const text = "if (a < b) <script>window.injected=1</script>";
    const sourceLines = [{ file: "Parser.java", line: 10, text }];
    return view(profileOf(EXAMPLE_SAMPLES, { sourceLines }), async (viewer) => {
      await viewer.press("2", "ArrowDown");
      assert.deepEqual((await viewer.rows("#lines-rows tr")).slice(0, 3), [
        "10|50.00%|50|50.00%|50",
        text,
        "11|0.00%|0|20.00%|20",
      ]);
    });
  });

  test("give its total in the reversed graph", () =>
    view(example, async (viewer) => {
      await viewer.press("r");
      assert.deepEqual((await viewer.hover("parse")).slice(0, 2), [
        "Total|60.00%|60 samples",
        "Self|50.00%|50 samples",
      ]);
      assert.deepEqual((await viewer.hover("main")).slice(0, 2), [
        "This path|30.00%|30 samples",
        "Total|85.00%|85 samples",
      ]);
    }));
});

describe("choosing what to see", () => {
  test("each event is in its own unit", () =>
    view(twoEvents, async (viewer) => {
      assert.equal(await shownSampleCount(viewer.page), 100);
      await viewer.press("e", "2");
      assert.match(await viewer.text("summary"), /^2 samples · 3.00 MB · alloc/);
      assert.deepEqual(await viewer.methods(), [
        "100.00%|3.00 MB|100.00%|3.00 MB|render",
        "0.00%|0 B|100.00%|3.00 MB|main",
      ]);
      await viewer.page.getByRole("button", { name: "Classes" }).click();
      assert.deepEqual(await viewer.methods(), ["100.00%|3.00 MB|byte[]"]);
    }));

  test("threads are combined and excluded, also by keyboard", () =>
    view(example, async (viewer) => {
      await viewer.press("t");
      assert.deepEqual(await viewer.rows("#thread-list .thread"), [
        "All threads|100 samples|only",
        "worker-*|45 samples|only",
        "main|40 samples|only",
        "GC|15 samples|only",
      ]);
      await viewer.press("ArrowDown", "ArrowDown", "Enter");
      await settle(viewer.page);
      await viewer.press("ArrowDown", "Space");
      assert.equal(await shownSampleCount(viewer.page), 75);
      assert.equal(await viewer.text("threads"), "3 of 4 threads");
      await viewer.press("ArrowDown", "Enter", "ArrowDown", "Space");
      assert.equal(await shownSampleCount(viewer.page), 60);
      await viewer.press("Escape", "Escape");
      assert.equal(await shownSampleCount(viewer.page), 100);
    }));

  test("a thread of a diff has both its sides", () => {
    const data = profileOf([
      { stack: ["work"], count: 10, side: 0, thread: "before" },
      { stack: ["work"], count: 30, side: 1, thread: "after" },
      { stack: ["gc"], count: 5, side: 1, thread: "GC" },
    ]);
    return view({ ...data, threads: ["main", "main", "GC"] }, async (viewer) => {
      await viewer.showOnly("main");
      assert.match(await viewer.text("summary"), /10 before, 30 after/);
    });
  });

  test("start-up frames are folded, and native frames can be left out", () => {
    const thread = { name: "[main tid=1]", kind: "other" };
    const start = [thread, native("clone"), native("call_stub")];
    const data = profileOf([
      { stack: [...start, "main", native("jni"), "callback"], count: 40 },
      { stack: [...start, "main", native("write")], count: 30 },
      { stack: [thread, native("clone"), native("collect")], count: 20 },
      { stack: [thread, { name: "[truncated]", kind: "other" }, native("jni"), "deep"], count: 10 },
    ]);
    return view(data, async (viewer) => {
      assert.equal(
        await viewer.graph(),
        "all; [main tid=1]; main clone [truncated]; jni write collect jni; callback deep",
      );
      await viewer.press("u");
      assert.match(
        await viewer.graph(),
        /^all; \[main tid=1\]; clone \[truncated\]; call_stub collect jni; main/,
      );
      await viewer.press("j");
      assert.equal(await viewer.graph(), "all; [main tid=1]; main [truncated]; callback deep");
      assert.deepEqual((await viewer.hover("main")).slice(0, 2), [
        "Total|87.50%|70 samples",
        "Self|37.50%|30 samples",
      ]);
    });
  });
});

describe("the controls", () => {
  test("a match is brought to the middle of the view", () => {
    const stack = Array.from({ length: 200 }, (_, depth) => `f${depth}.`);
    return view(profileOf([{ stack, count: 1 }]), async (viewer) => {
      const height = await viewer.canvas.evaluate((canvas) => canvas.clientHeight);
      for (const name of ["f30.", "f199."]) {
        await viewer.search(name.replace(".", "\\."));
        await viewer.press("Enter");
        assert.ok(Math.abs((await viewer.label(name)).y - height / 2) < 18, name);
      }
      assert.match(await viewer.text("selected"), /\(1 sample\)/);
    });
  });

  test("a click on the timeline sets no range, and its times are the recording's", () =>
    view({ ...example, startMs: 4500 }, async (viewer) => {
      await viewer.page.click("#timeline");
      assert.equal(await shownSampleCount(viewer.page), 100);
      const labels = await viewer.page
        .locator("#timeline")
        .evaluate((canvas) => Reflect.get(canvas, "labels"));
      assert.equal(labels[0].text, "5 s");
      await viewer.dragTimeline(0.05, 0.15);
      assert.equal(await viewer.text("range"), "4.5 s – 6.5 s");
      assert.equal(await viewer.text("strips"), "interpreted 25.0% · C2 75.0%");
    }));

  test("Escape or a click closes the notes", () =>
    view({ ...example, notes: ["3 samples were lost"] }, async (viewer) => {
      const closings = [
        () => viewer.press("Escape"),
        () => viewer.page.click("#title"),
        () => viewer.page.click("#note-list"),
      ];
      for (const close of closings) {
        await viewer.page.click("#note-count");
        assert.ok(await viewer.page.isVisible("#note-list"));
        await close();
        assert.ok(await viewer.page.isHidden("#note-list"));
      }
    }));

  for (const [width, height] of [
    [800, 600],
    [1024, 768],
    [1280, 720],
  ]) {
    test(`names and the match count can be read at ${width}x${height}`, () => {
      const name = "com.example.orders.OrderBook.match(com.example.Order)";
      const sides = [0, 1].map((side) => ({ stack: ["main", name], count: 123_456 + side, side }));
      return view(profileOf(sides), async (viewer) => {
        await viewer.page.setViewportSize({ width, height });
        const graph = await viewer.bounds("main");
        await viewer.search("match");
        await viewer.press("Enter");
        await viewer.page.click("#show-methods");
        await viewer.press("ArrowDown");
        for (const selector of [
          "#search-result",
          ".method-name > :nth-child(2)",
          "#details-method",
        ]) {
          const isWhole = await viewer.page.locator(selector).evaluate((shown) => {
            const { right, bottom } = shown.getBoundingClientRect();
            return (
              shown.scrollWidth <= shown.clientWidth + 1 &&
              right <= innerWidth &&
              bottom <= innerHeight
            );
          });
          assert.ok(isWhole, selector);
        }
        await viewer.press("x", "t", "ArrowDown", "Enter", "Escape");
        assert.deepEqual(await viewer.bounds("main"), graph, "the toolbar moves nothing");
      });
    });
  }
});
