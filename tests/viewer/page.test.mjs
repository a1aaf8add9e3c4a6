import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { shownMethodNames, shownSampleCount } from "./browser.mjs";
import { withPageFile } from "./pages.mjs";
import { example, largeProfile, profileOf, randomSource, WHOLE_GRAPH } from "./profiles.mjs";
import { view } from "./viewer.mjs";

/** @param {string} path */
function inspect(path) {
  const script = fileURLToPath(new URL("inspect.mjs", import.meta.url));
  return promisify(execFile)(process.execPath, [script, path]);
}

describe("flame graph", () => {
  test("merges frames by function, zooms on a click and resets", () =>
    view(example, async (viewer) => {
      assert.equal(await viewer.graph(), WHOLE_GRAPH);
      await viewer.click("render");
      assert.equal(await viewer.graph(), "all; main; render; read");
      await viewer.click("main");
      assert.equal(await viewer.graph(), "all; main; parse render; parse read read; parse");
      await viewer.page.click("#reset-zoom");
      assert.equal(await viewer.graph(), WHOLE_GRAPH);
    }));

  test("colours by dominant kind, with shares on hover and a legend of the kinds in use", () =>
    view(example, async (viewer) => {
      assert.deepEqual(await viewer.hover("parse"), [
        "Total|60.00%|60 samples",
        "Self|30.00%|30 samples",
        "C2|83.33%",
        "interpreted|16.67%",
      ]);
      const [red, green] = await viewer.colorOf("parse");
      assert.ok(green > red + 50);
      assert.deepEqual(await viewer.rows("#legend"), ["C2|interpreted|JVM|kernel"]);
      const color = await viewer.colorOf("read");
      assert.ok(color[0] > color[1]);
      await viewer.press("r");
      assert.deepEqual(await viewer.colorOf("read"), color);
    }));

  test("reverses into callers, and flips", () =>
    view(example, async (viewer) => {
      await viewer.page.click("#reverse");
      assert.equal(
        await viewer.graph(),
        "all; parse read gc; main parse render parse; parse main main; main",
      );
      await viewer.press("r", "f");
      assert.equal(await viewer.graph(), WHOLE_GRAPH.split("; ").reverse().join("; "));
      await viewer.click("render");
      await viewer.press("ArrowUp");
      assert.equal(await viewer.text("selected"), "25.00% (25 samples) read");
    }));

  test("works from the keyboard", () =>
    view(example, async (viewer) => {
      await viewer.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight");
      assert.equal(await viewer.text("selected"), "10.00% (10 samples) read");
      await viewer.press("ArrowRight");
      assert.equal(await viewer.text("selected"), "25.00% (25 samples) read");
      await viewer.press("ArrowLeft", "ArrowUp", "ArrowRight", "Enter");
      assert.equal(await viewer.graph(), "all; main; render; read");
      await viewer.press("ArrowUp", "ArrowDown");
      assert.equal(await viewer.text("selected"), "25.00% (25 samples) render");
      await viewer.press("Backspace");
      assert.match(await viewer.graph(), /^all; main; parse render;/);
      await viewer.press("Escape", "?");
      assert.equal(await viewer.graph(), WHOLE_GRAPH);
      assert.ok(await viewer.page.isVisible("#help"));
      await viewer.press("Escape");
      assert.ok(await viewer.page.isHidden("#help"));
    }));

  test("drops arguments, then the package, before truncating", () => {
    const java = "java.util.concurrent.ConcurrentHashMap.get(java.lang.Object, java.lang.Object)";
    const cpp =
      "some::very::long::names::Table<std::pair<int, long> >" +
      "::find(std::pair<int, long> const&) const";
    const stacks = [56, 28, 15, 5].map((count, index) => ({
      stack: [`${index}`, java, cpp],
      count,
    }));
    return view(profileOf(stacks), async (viewer) => {
      const labels = (await viewer.labels()).map(({ text }) => text);
      assert.deepEqual(labels.slice(5, 8), [
        java,
        "java.util.concurrent.ConcurrentHashMap.get",
        "ConcurrentHashMap.get",
      ]);
      assert.match(labels[8], /^Con\w*…$/);
      assert.deepEqual([labels[9], labels[11]], [cpp, "Table::find"]);
    });
  });

  test("draws only the rows in view of a very deep stack", () =>
    view(
      profileOf([{ stack: Array.from({ length: 20000 }, (_, depth) => `f${depth}`), count: 1 }]),
      async (viewer) => {
        assert.ok((await viewer.labels()).length < 50);
        await viewer.search("f19999");
        await viewer.press("Enter");
        assert.match(await viewer.graph(), /f19998; f19999$/);
        assert.ok((await viewer.labels()).length < 50);
        await viewer.press("Escape", "f");
        assert.match(await viewer.graph(), /^f19999; f19998/);
        await viewer.press("f", "r");
        assert.match(await viewer.graph(), /^all; f19999; f19998/);
      },
    ));
});

describe("search", () => {
  test("matches as the command does", () => {
    /** @type {[string, string, boolean][]} */
    const cases = JSON.parse(readFileSync(new URL("patterns.json", import.meta.url), "utf8"));
    const names = [...new Set(cases.map(([, name]) => name))];
    // Each name has a bit of its own in the number of samples that match.
    const stacks = names.map((name, index) => ({ stack: [name], count: 2 ** index }));
    return view(profileOf(stacks), async (viewer) => {
      for (const [text, name, isMatch] of cases) {
        // Where the command matches nothing, the page goes on to ignore case, and says so.
        const result = (await viewer.search(text)).replace(/.*ignoring case/, "");
        const matched = Number(/\(([\d,]+) sample/.exec(result)?.[1].replace(",", "") ?? 0);
        assert.equal((matched & (2 ** names.indexOf(name))) !== 0, isMatch, `${text} on ${name}`);
      }
    });
  });

  test("counts nested matches once, highlights them and reports a bad regex", () =>
    view(example, async (viewer) => {
      const plain = await viewer.colorOf("parse");
      assert.equal(await viewer.search("(?i)PARSE|read"), "Matched 85.00% (85 samples)");
      assert.notDeepEqual(await viewer.colorOf("parse"), plain);
      assert.equal(await viewer.search("absent"), "No matches");
      assert.match(await viewer.search("(parse"), /^Invalid regex: \w/);
      assert.deepEqual(await viewer.colorOf("parse"), plain);
      await viewer.press("Escape");
      assert.equal(await viewer.text("search-result"), "");
    }));

  test("steps through matches, widest first", () =>
    view(example, async (viewer) => {
      await viewer.press("/", ..."read", "Enter");
      assert.equal(await viewer.graph(), "all; main; render; read");
      assert.match(await viewer.text("search-result"), /1 of 2$/);
      await viewer.page.click("#next-match");
      assert.equal(await viewer.graph(), "all; main; parse; read");
      await viewer.press("n", "N");
      assert.match(await viewer.text("search-result"), /2 of 2$/);
      await viewer.press("r", "/", ..."main", "Shift+Enter");
      assert.equal(await viewer.graph(), "all; read; parse; main");
      assert.match(await viewer.text("search-result"), /4 of 4$/);
    }));
});

describe("filters", () => {
  test("by thread or pool, keeping the zoom", () =>
    view(example, async (viewer) => {
      await viewer.showOnly("worker-*");
      assert.equal(await viewer.graph(), "all; main; render parse; read parse; parse");
      await viewer.click("render");
      await viewer.showOnly("GC");
      assert.equal(await viewer.graph(), "all; gc");
      assert.equal(await shownSampleCount(viewer.page), 15);
      await viewer.showOnly("All threads");
      assert.equal(await viewer.graph(), "all; main; render; read");
    }));

  test("a dragged range filters every view, and an empty one says so", () =>
    view(example, async (viewer) => {
      await viewer.dragTimeline(0.25, 0.15);
      assert.equal(await viewer.text("range"), "1 s – 3 s");
      assert.equal(await viewer.graph(), "all; main; parse; parse read; parse");
      assert.equal(await viewer.search("read"), "Matched 33.33% (10 samples)");
      await viewer.press("Escape", "2", "ArrowDown");
      assert.equal((await viewer.methods())[0], "66.67%|20|100.00%|30|parse");
      assert.equal((await viewer.rows("#lines-rows tr"))[0], "10|66.67%|20|66.67%|20");
      await viewer.dragTimeline(0.45, 0.65);
      assert.match(await viewer.page.innerText("#empty"), /^No samples in this selection/);
      assert.deepEqual(await viewer.methods(), []);
      await viewer.press("1", "ArrowDown", "Enter");
      assert.equal(await viewer.graph(), "");
      await viewer.page.click("#clear-range");
      assert.equal(await viewer.graph(), WHOLE_GRAPH);
      assert.ok(await viewer.page.isHidden("#empty"));
    }));

  test("a folder's periods are drawn and chosen whole, by the time of day", () => {
    const samples = [0, 5].map((bucket) => ({ stack: [`from${bucket}`], count: 10, bucket }));
    const folder = {
      ...profileOf(samples),
      buckets: 10,
      durationMs: 600_000,
      clock: { zeroMs: Date.UTC(2026, 4, 17, 14, 30), zone: "CEST" },
      periods: [0, 5].map((bucket) => ({ bucket, from: bucket, until: bucket + 5 })),
    };
    return view(folder, async (viewer) => {
      assert.match(await viewer.text("summary-detail"), /from 2026-05-17 14:30:00 CEST$/);
      const colors = await viewer.page.$eval("#timeline", (element) => {
        const canvas = /** @type {HTMLCanvasElement} */ (element);
        const colorAt = (/** @type {number} */ x) =>
          canvas
            .getContext("2d")
            ?.getImageData(x * canvas.width, 20, 1, 1)
            .data.join();
        return [0.05, 0.35, 0.95].map(colorAt);
      });
      assert.equal(new Set(colors).size, 1);
      await viewer.dragTimeline(0.65, 0.75);
      assert.equal(await viewer.text("range"), "14:35:00 – 14:40:00");
      assert.equal(await viewer.graph(), "all; from5");
    });
  });

  test("a range can be chosen by keyboard", () =>
    view(example, async (viewer) => {
      await viewer.press("s", "ArrowRight", "Shift+ArrowRight");
      assert.equal(await shownSampleCount(viewer.page), 40);
      await viewer.press("End", "ArrowRight");
      assert.equal(await viewer.text("range"), "8 s – 10 s");
      await viewer.press("Escape");
      assert.equal(await shownSampleCount(viewer.page), 100);
    }));
});

describe("method table", () => {
  test("counts recursion once, sorts and follows the search", () =>
    view(example, async (viewer) => {
      await viewer.page.click("#show-methods");
      assert.deepEqual(await viewer.methods(), [
        "50.00%|50|60.00%|60|parse",
        "35.00%|35|35.00%|35|read",
        "15.00%|15|15.00%|15|gc",
        "0.00%|0|85.00%|85|main",
        "0.00%|0|25.00%|25|render",
      ]);
      /** @param {string} name */
      const sortBy = async (name) => {
        await viewer.page.getByRole("button", { name, exact: false }).last().click();
        return (await shownMethodNames(viewer.page, 10)).join(" ");
      };
      assert.equal(await sortBy("Total %"), "main parse read render gc");
      assert.equal(await sortBy("Total %"), "gc render read parse main");
      assert.equal(await sortBy("Method"), "gc main parse read render");
      await viewer.search("^re");
      assert.deepEqual(await shownMethodNames(viewer.page, 10), ["read", "render"]);
      await viewer.page.dblclick(".method-name >> text=render");
      assert.equal(await viewer.graph(), "all; main; render; read");
      assert.equal(await viewer.page.inputValue("#search"), "^re");
    }));

  test("shows hot lines, from the table and from the graph", () =>
    view(example, async (viewer) => {
      await viewer.press("2");
      await viewer.page.click(".method-name >> text=parse");
      assert.equal(await viewer.text("details-note"), "Parser.java");
      assert.deepEqual(await viewer.rows("#lines-rows tr"), [
        "10|50.00%|50|50.00%|50",
        "11|0.00%|0|20.00%|20",
        "12|0.00%|0|10.00%|10",
      ]);
      await viewer.press("1", "l");
      await viewer.click("gc");
      assert.deepEqual(await viewer.rows("#lines-rows tr"), ["unknown|15.00%|15|15.00%|15"]);
    }));

  test("agrees with a plain count on random recursive stacks", () => {
    const random = randomSource(7);
    const names = [..."abcdefghijkl"];
    const frame = () => ({
      name: names[Math.floor(random() ** 2 * names.length)],
      line: Math.floor(random() * 3),
    });
    const stacks = Array.from({ length: 500 }, () => ({
      stack: Array.from({ length: 1 + random() * 30 }, frame),
      count: 1,
    }));
    /** @param {(stack: {name: string}[]) => boolean} accept */
    const cells = (accept) => {
      const count = stacks.filter(({ stack }) => accept(stack)).length;
      return `${((100 * count) / stacks.length).toFixed(2)}%|${count}`;
    };
    return view(profileOf(stacks), async (viewer) => {
      await viewer.press("r", "ArrowDown", "ArrowDown", "ArrowDown");
      const [share, count] = cells(
        (stack) => stack.at(-1)?.name === "a" && stack.at(-2)?.name === "a",
      ).split("|");
      assert.equal(await viewer.text("selected"), `${share} (${count} samples) a`);
      await viewer.press("2");
      const expected = names.map((name) => {
        const self = cells((stack) => stack.at(-1)?.name === name);
        const total = cells((stack) => stack.some((entry) => entry.name === name));
        return `${self}|${total}|${name}`;
      });
      assert.deepEqual((await viewer.methods()).sort(), expected.sort());
    });
  });
});

test("a diff normalises each side and keeps one-sided frames", () => {
  const sides = [
    { same: 40, slower: 40, faster: 60, gone: 60 },
    { same: 200, slower: 400, faster: 150, added: 250 },
  ];
  const stacks = sides.flatMap((counts, side) =>
    Object.entries(counts).map(([name, count]) => ({ stack: ["main", name], count, side })),
  );
  return view(profileOf(stacks), async (viewer) => {
    assert.equal(await viewer.graph(), "all; main; slower faster same gone added");
    const redness = [];
    for (const name of ["gone", "faster", "same", "slower", "added"]) {
      const [red, , blue] = await viewer.colorOf(name);
      redness.push(red - blue);
    }
    assert.deepEqual(
      redness,
      [...new Set(redness)].sort((a, b) => a - b),
    );
    assert.ok(redness[1] < -40 && Math.abs(redness[2]) < 10 && redness[3] > 40);
    assert.deepEqual((await viewer.hover("slower")).slice(0, 2), [
      "|Before|After|Change",
      "Total|20.00% (40 samples)|40.00% (400 samples)|+20.00 pts, real",
    ]);
    assert.equal(
      await viewer.search("gone"),
      "Matched 30.00% (60 samples) → 0.00% (0 samples): −30.00 pts, real",
    );
    await viewer.press("Escape", "2");
    assert.deepEqual((await viewer.methods()).slice(0, 2), [
      "30.00% 60|0.00% 0|−30.00 pts real|30.00% 60|0.00% 0|−30.00 pts real|gone",
      "0.00% 0|25.00% 250|+25.00 pts real|0.00% 0|25.00% 250|+25.00 pts real|added",
    ]);
  });
});

describe("page", () => {
  test("follows the system's theme until toggled", () =>
    view(example, async ({ page }) => {
      /** @param {boolean} dark */
      const becomes = (dark) =>
        page.waitForFunction(
          (dark) =>
            (getComputedStyle(document.body).backgroundColor !== "rgb(255, 255, 255)") === dark,
          dark,
        );
      await becomes(false);
      await page.emulateMedia({ colorScheme: "dark" });
      await becomes(true);
      await page.click("#theme");
      await becomes(false);
    }));

  test("draws at the screen's density and follows a resize", () =>
    view(
      example,
      async (viewer) => {
        const wide = await viewer.label("gc");
        await viewer.page.setViewportSize({ width: 700, height: 500 });
        await viewer.page.waitForFunction(
          () => (document.getElementById("flame-canvas")?.clientWidth ?? 0) < 700,
        );
        assert.ok((await viewer.label("gc")).x < wide.x * 0.6);
        assert.equal(
          await viewer.canvas.evaluate(
            (canvas) => Number(canvas.getAttribute("width")) / canvas.clientWidth,
          ),
          2,
        );
      },
      { deviceScaleFactor: 2 },
    ));

  test("uses weights, shows notes and hides the timeline without time data", () => {
    const stacks = [
      { stack: ["light"], count: 9, weight: 1000 },
      { stack: ["heavy"], count: 1, weight: 3000 },
    ];
    return view(
      profileOf(stacks, {
        events: [{ name: "cycles", unit: "cycles" }],
        buckets: 0,
        notes: ["3 samples were lost"],
      }),
      async (viewer) => {
        assert.equal(await shownSampleCount(viewer.page), 10);
        assert.equal((await viewer.hover("heavy"))[0], "Total|75.00%|3,000 cycles");
        assert.ok(await viewer.page.isHidden("#timeline"));
        await viewer.page.click("#note-count");
        assert.equal(await viewer.page.innerText("#note-list"), "3 samples were lost");
      },
    );
  });

  for (const { weight, unit, total } of [
    { weight: 1_572_864, unit: "bytes", total: "1.50 MB" },
    { weight: 1_572_864, unit: "microseconds", total: "1.57 s" },
    { weight: 999_999, unit: "microseconds", total: "1.00 s" },
  ]) {
    test(`spells ${weight} ${unit} in a unit that suits their size`, () => {
      const stacks = [{ stack: ["heavy"], count: 1, weight }];
      return view(profileOf(stacks, { events: [{ name: "", unit }] }), async (viewer) => {
        assert.equal((await viewer.hover("heavy"))[0], `Total|100.00%|${total}`);
      });
    });
  }

  test("may load no script or image from outside the file", () =>
    withPageFile(example, async (path) => {
      // These files lie beside the page, so only its policy keeps them out.
      writeFileSync(join(dirname(path), "outside.js"), "window.injected = 1;");
      appendFileSync(path, '<script src="outside.js"></script><img src="outside.png">');
      const refusals = /outside\.js.*Content Security Policy[^]*outside\.png.*Content Security/;
      await assert.rejects(inspect(path), refusals);
    }));

  test("says so when the profile is empty", () =>
    view(profileOf([], { durationMs: 0 }), async (viewer) => {
      await viewer.press(
        "ArrowDown",
        "r",
        "0",
        "l",
        "2",
        "ArrowDown",
        "Enter",
        "/",
        "x",
        "Enter",
        "n",
      );
      assert.equal(await viewer.page.innerText("#empty"), "This profile has no samples.");
    }));

  test("treats hostile names as text", () => {
    const markup =
      "</script><script>window.injected=1</script><img src=x onerror='window.injected=1'>";
    const names = [
      markup,
      "<!--<script>",
      "\"'`${x}\\",
      "two\nlines\u2028\u001b[31m",
      "__proto__",
      "/*SCRIPT*/$&",
      "",
      "(((<<<",
      "x".repeat(5000),
    ];
    const stacks = names.map((name, index) => ({
      stack: [{ name, file: markup }],
      count: 20 - index,
      thread: name,
    }));
    const total = stacks.reduce((sum, { count }) => sum + count, 0);
    const kinds = [{ label: markup, color: "#5cc85c" }];
    return view(
      profileOf(stacks, {
        title: markup,
        events: [{ name: markup, unit: markup }],
        notes: names,
        kinds,
      }),
      async (viewer) => {
        await viewer.press("ArrowDown", "ArrowDown");
        assert.equal(await viewer.page.textContent("#tooltip b"), markup);
        assert.equal(await viewer.text("title"), markup);
        await viewer.press("t");
        assert.equal(await viewer.page.locator("#thread-list label").nth(1).textContent(), markup);
        await viewer.press("Escape", "2");
        assert.deepEqual(await shownMethodNames(viewer.page, 20), names);
        for (const [index, name] of names.entries()) {
          await viewer.press("Home", ...Array(index).fill("ArrowDown"), "Enter");
          const percent = (stacks[index].count / total) * 100;
          assert.ok((await viewer.text("selected")).startsWith(`${percent.toFixed(2)}%`), name);
          await viewer.press("Escape", "2");
        }
        assert.equal(
          await viewer.page.evaluate(() => "injected" in window || document.images.length > 0),
          false,
        );
      },
    );
  });

  test("handles 100,000 stacks", () => {
    const data = largeProfile();
    /** @param {(sample: number) => boolean} accept */
    const countOf = (accept) =>
      data.samples.count.reduce((sum, count, sample) => (accept(sample) ? sum + count : sum), 0);
    /** @param {number} sample */
    const leafMethod = (sample) =>
      data.frames.function[data.stacks.frame[data.samples.stack[sample]]];
    return view(data, async (viewer) => {
      assert.equal(
        await shownSampleCount(viewer.page),
        countOf(() => true),
      );
      assert.match(await viewer.search("handle"), /^Matched 100.00%/);
      await viewer.search("handle19999");
      await viewer.press("Enter");
      assert.match(await viewer.text("selected"), /handle19999/);
      await viewer.press("Escape", "r", "ArrowDown", "ArrowDown");
      const hottest = countOf((sample) => leafMethod(sample) === 0).toLocaleString("en-US");
      assert.ok(
        (await viewer.text("selected")).endsWith(`(${hottest} samples) ${data.functions.name[0]}`),
      );
      await viewer.press("2", "End");
      const rows = await viewer.methods();
      assert.ok(rows.length < 60);
      assert.ok(rows.at(-1)?.endsWith(await viewer.text("details-method")));
      await viewer.dragTimeline(0.001, 0.499);
      assert.equal(
        await shownSampleCount(viewer.page),
        countOf((sample) => data.samples.bucket[sample] < 150),
      );
    });
  });
});

test("inspect.mjs reports a page, and fails on a page error", () => {
  const names = Array.from({ length: 250 }, (_, index) => `method${index}`);
  return withPageFile(
    profileOf(names.map((name, index) => ({ stack: [name], count: 250 - index }))),
    async (path) => {
      const { samples, methods, injected } = JSON.parse((await inspect(path)).stdout);
      assert.deepEqual([samples, methods, injected], [31375, names.slice(0, 200), false]);
      appendFileSync(path, "<script>throw new Error('broken')</script>");
      await assert.rejects(inspect(path), /page error: .*broken/);
    },
  );
});
