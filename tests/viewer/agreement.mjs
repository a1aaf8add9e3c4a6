// Checks the page's one rule on two real recordings: each figure equals the command's for the same
// selection. It makes seeded selections of events, threads, ranges, patterns and methods, on the
// page of the second recording and on diffs of the two. tests/e2e/page.rs runs it.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs, promisify } from "node:util";
import { launchBrowser, openFile, openWindow, settle, shownSampleCount } from "./browser.mjs";
import { randomSource } from "./profiles.mjs";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {{name: string, amount: number, percent: number}} Part */

const BUCKETS = 240;
const ALL_ROWS = ["--top", "1000000"];
/** @type {Record<string, number>} */
const UNITS = { µs: 1, us: 1, ms: 1e3, s: 1e6, B: 1, KB: 2 ** 10, MB: 2 ** 20, GB: 2 ** 30 };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    selections: { type: "string", default: "20" },
    seed: { type: "string", default: "1" },
  },
});
if (positionals.length !== 3) {
  console.error("usage: node agreement.mjs JITPROF BEFORE AFTER [--selections N] [--seed N]");
  process.exit(2);
}
const [jitprof, before, after] = positionals;
const random = randomSource(Number(values.seed));
let figureCount = 0;

/** @param {number} limit */
const below = (limit) => Math.floor(random() * limit);
/** @type {<T>(list: T[]) => T} The first are the likeliest, since they have the most samples. */
const oneOf = (list) => list[Math.floor(random() ** 2 * list.length)];
/** @param {string} text */
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
/** @param {string} name A name that ends in its library is a pattern of only itself. */
const only = (name) => (/ \[.+\]$/.test(name) ? name : `^${escaped(name)}$`);

/**
 * Null if the flags leave no samples.
 * @param {string[]} words
 */
async function run(...words) {
  try {
    return (await promisify(execFile)(jitprof, words, { maxBuffer: 1 << 30 })).stdout;
  } catch (error) {
    if (/no samples of .* are left/.test(String(error))) return null;
    throw error;
  }
}

/** @param {string[]} flags */
async function report(...flags) {
  const json = await run("report", "-i", after, "--format", "json", ...ALL_ROWS, ...flags);
  return JSON.parse(json ?? "null");
}

/**
 * The value of a text such as `1,024`, `−1.50 ms/s` or `12.50%`, and how far it may be rounded.
 * @param {string} text
 */
function parseFigure(text) {
  const found = /([-−]?)([\d,]+)(?:\.(\d+))? ?([µum]?s\b|[KMG]?B\b)?/.exec(text);
  assert.ok(found, `no figure in "${text}"`);
  const [, sign, whole, decimals = "", unit] = found;
  const scale = UNITS[unit] ?? 1;
  const size = text.startsWith("<") ? 0 : Number(`${whole.replaceAll(",", "")}.${decimals}`);
  return {
    value: (sign ? -size : size) * scale,
    rounding: (0.5001 * scale) / 10 ** decimals.length,
  };
}

/**
 * @param {string} shown
 * @param {number} expected
 * @param {string} what
 * @param {number} roundings How many roundings may lie between the two.
 * @param {number} slack How much more they may differ.
 */
function assertFigure(shown, expected, what, roundings = 1, slack = 0) {
  const { value, rounding } = parseFigure(shown);
  const isEqual = Math.abs(value - expected) <= roundings * rounding + slack;
  assert.ok(isEqual, `${what}: the page has ${shown}, and the command ${expected}`);
  figureCount++;
}

/**
 * The texts of each row's cells. A link stands for the whole name.
 * @param {Page} page
 * @param {string} selector
 */
function rowsOf(page, selector) {
  return page.$$eval(selector, (rows) =>
    rows.map((row) =>
      [...row.children].map(
        (cell) => cell.querySelector("button")?.title || cell.textContent || "",
      ),
    ),
  );
}

/**
 * A name has its library only beside a namesake, which the command's selection may lack.
 * @template {{name: string}} Row
 * @param {Row[]} rows The command's.
 * @param {string} name The page's.
 */
function findRow(rows, name) {
  const plain = name.replace(/ \[[^\]]*\]$/, "");
  return rows.find((row) => row.name === name) ?? rows.find((row) => row.name === plain);
}

/**
 * @param {string[][]} rows Each is a share, an amount and a name.
 * @param {Part[]} parts
 * @param {string} what
 */
function assertParts(rows, parts, what) {
  const weighty = parts.filter(({ amount }) => amount > 0);
  assert.equal(rows.length > 0, weighty.length > 0, what);
  for (const [share, amount, name] of rows.filter(([share]) => share !== "")) {
    const part = findRow(parts, name);
    assert.ok(part, `${what}: the command lacks ${name}`);
    assertFigure(share, part.percent, `${what}, share of ${name}`);
    assertFigure(amount, part.amount, `${what}, amount of ${name}`);
  }
}

/**
 * Playwright's own click takes many frames.
 * @param {Page} page
 * @param {string} selector
 */
function click(page, selector, index = 0) {
  return page.$$eval(
    selector,
    (all, index) => /** @type {HTMLElement} */ (all[index]).click(),
    index,
  );
}

/**
 * @param {Page} page
 * @param {Record<string, string>} choices
 */
async function openView(page, choices) {
  const fragment = new URLSearchParams({ tab: "methods", ...choices }).toString();
  await page.evaluate((text) => location.assign(`#${text}`), fragment);
  await settle(page);
  await page.focus("#methods");
}

/**
 * May leave a method out, and then choose a thread or a pool. Returns the flags for the same.
 * @param {Page} page
 * @param {(threads: string[][], flags: string[]) => Promise<void>} [checkThreads]
 */
async function narrowDown(page, checkThreads) {
  const flags = [];
  const rowCount = (await rowsOf(page, "#method-rows > *")).length;
  if (rowCount > 0 && random() < 0.4) {
    await click(page, "#method-rows > *", oneOf([...Array(rowCount).keys()]));
    await page.keyboard.press("x");
  }
  if (random() < 0.4) await page.keyboard.press("i");
  for (const text of await page.locator("#left-out button").allTextContents())
    flags.push("-X", text.replace(/^without /, ""));

  await page.keyboard.press("t");
  const threads = (await rowsOf(page, "#thread-list .thread")).slice(1);
  await checkThreads?.(threads, flags);
  if (threads.length > 0 && random() < 0.5) {
    const thread = oneOf(threads);
    await click(page, "#thread-list .thread button", 1 + threads.indexOf(thread));
    flags.push("--thread", threadPattern(thread[0]));
  }
  await page.keyboard.press("Escape");
  return flags;
}

/** @param {string} name Of a thread or a pool. */
function threadPattern(name) {
  return `^${escaped(name).replaceAll("\\*", "\\d+")}$`;
}

/**
 * @param {string[][]} threads
 * @param {string[]} flags
 */
async function checkThreadAmounts(threads, flags) {
  /** @type {{name: string, self: number}[]} */
  const expected = (await report(...flags, "--by", "thread"))?.by_self ?? [];
  for (const [name, amount] of threads) {
    const members = expected.filter((thread) => new RegExp(threadPattern(name)).test(thread.name));
    const sum = members.reduce((sum, thread) => sum + thread.self, 0);
    assertFigure(amount, sum, `thread ${name}`);
  }
}

/**
 * @param {Page} page
 * @param {string[]} flags
 */
async function checkTables(page, flags) {
  const expected = await report(...flags);
  const rows = await rowsOf(page, "#method-rows > *");
  if (!expected) {
    assert.deepEqual(rows, []);
    return;
  }
  assert.equal(await shownSampleCount(page), expected.samples, "samples");
  const methods = [...expected.by_self, ...expected.by_total];
  if (expected.by_self.length > 0) assertFigure(rows[0][1], expected.by_self[0].self, "the top");
  for (const row of rows) {
    // The command leaves out most rows without self time, and no namesake may stand in for those.
    const hasSelf = parseFigure(row[1]).value > 0;
    const method = hasSelf ? findRow(methods, row[4]) : methods.find(({ name }) => name === row[4]);
    // The command's table by total has only Java methods.
    const fields = method ? ["self_percent", "self", "total_percent", "total"] : ["self_percent"];
    for (const [column, field] of fields.entries())
      assertFigure(row[column], method?.[field] ?? 0, `${field} of ${row[4]}`);
  }
  const longest = /longest (.*)/.exec((await page.textContent("#strips")) ?? "")?.[1] ?? "0";
  const pauses = expected.jvms[0]?.gc_pauses;
  if (pauses && flags.includes("--from"))
    assertFigure(longest, 1e6 * (pauses.longest_seconds ?? 0), "the longest pause");

  if (rows.length > 0) await checkMethod(page, flags, rows, expected.amount);
  if (expected.labels.length === 0) return;
  await click(page, "#show-labels");
  assertParts(await rowsOf(page, "#method-rows > *"), expected.labels, "labels");
}

/**
 * Selects a method, and then searches for it or for frames that start a thread.
 * @param {Page} page
 * @param {string[]} flags
 * @param {string[][]} rows
 * @param {number} whole
 */
async function checkMethod(page, flags, rows, whole) {
  const index = below(rows.length);
  const pattern = only(rows[index][4]);
  const search = random() < 0.5 ? pattern : oneOf(["call_stub", "start_thread|Thread", "java"]);
  const [callers, callees, included] = await Promise.all([
    report(...flags, "--callers", pattern),
    report(...flags, "--callees", pattern),
    report(...flags, "-I", search),
  ]);
  await click(page, "#method-rows > *", index);
  await page.fill("#search", pattern);
  // No pattern tells a function of the kernel from one of the same name in a library.
  if ((await rowsOf(page, "#method-rows > *")).length === 1) {
    assertParts(await rowsOf(page, "#callers tr"), callers.callers, `callers of ${pattern}`);
    assertParts(await rowsOf(page, "#callees tr"), callees.callees, `callees of ${pattern}`);
  }

  await page.fill("#search", search);
  const result = (await page.textContent("#search-result")) ?? "";
  if (included) {
    const [share, amount] = result.split("(");
    assertFigure(share.replace("Matched ", ""), (100 * included.amount) / whole, `-I ${search}`);
    assertFigure(amount, included.amount, `-I ${search}`);
  } else {
    assert.match(result, /No matches|ignoring case/, search);
  }
  await page.fill("#search", "");
}

/**
 * @param {Page} page
 * @param {string} event
 * @param {boolean} hasRange
 */
async function checkSelection(page, event, hasRange) {
  const first = random() < 0.2 ? 0 : below(BUCKETS);
  const last = first + Math.floor(random() ** 3 * (BUCKETS - first));
  await openView(page, { event, range: hasRange ? `${first}-${last}` : "" });
  const times = (await page.getAttribute("#range", "title"))?.split(" ").filter(Boolean) ?? [];
  const flags = ["-e", event, ...times];
  const narrowed = await narrowDown(page, (threads, more) =>
    checkThreadAmounts(threads, [...flags, ...more]),
  );
  console.log("report", ...flags, ...narrowed);
  await checkTables(page, [...flags, ...narrowed]);
}

/** @param {Page} page */
async function checkCode(page) {
  await openView(page, {});
  const names = await page.locator(".method-name.has-code").allTextContents();
  if (names.length === 0) return;
  const index = below(names.length);
  await click(page, ".method-name.has-code", index);
  await click(page, "#show-code");
  await settle(page);
  const text = (await run("annotate", "--full", "-i", after, only(names[index]))) ?? "";
  const headings = await page.locator("#listings summary b").allTextContents();
  assert.notDeepEqual(headings, [], names[index]);
  for (const heading of headings) {
    assert.ok(text.includes(heading.replace(/(?<=\d),(?=\d{3})/g, "")), heading);
    figureCount++;
  }
}

/**
 * The rows of a diff's text, by measure and name: before, after, change and verdict.
 * @param {string} text
 */
function parseDiff(text) {
  /** @type {Map<string, string[]>} */
  const rows = new Map();
  const amount = String.raw`[-+]?[\d.]+(?: [a-zA-Z]{1,2})?(?:/s)?`;
  const absolute = new RegExp(`^ *(${amount}) +\\S+ +(${amount}) +(${amount}) +(real|noise)  (.+)`);
  const real = new RegExp(`^ *(self|total) +\\S+ +${amount} +${amount}  (.+)`);
  let measure = "";
  for (const line of text.split("\n")) {
    measure = /^Largest changes in (\w+)/.exec(line)?.[1] ?? measure;
    const [, change, before, after, verdict, name] =
      absolute.exec(line) ?? /^ *([-+]\S+%) +(\S+%) +(\S+%)() {2}(.+)/.exec(line) ?? [];
    if (name) rows.set(`${measure} ${name}`, [before, after, change, verdict || "noise"]);
    const [, realMeasure, realName] = real.exec(line) ?? [];
    rows.get(`${realMeasure} ${realName}`)?.splice(3, 1, "real");
  }
  return rows;
}

/**
 * @param {Page} page
 * @param {string[]} flags Those with which the page was written.
 */
async function checkDiff(page, flags) {
  await openView(page, {});
  const narrowed = await narrowDown(page);
  console.log("diff", ...flags, ...narrowed);
  const text = await run("diff", before, after, ...ALL_ROWS, ...flags, ...narrowed);
  if (text === null) {
    assert.match((await page.textContent("#summary")) ?? "", / 0 (before|after)| 0 [µB]/);
    return;
  }
  const expected = parseDiff(text);
  for (const row of await rowsOf(page, "#method-rows > *")) {
    for (const [index, measure] of ["self", "total"].entries()) {
      const [key, cells] = [`${measure} ${row[6]}`, row.slice(3 * index, 3 * index + 3)];
      const figures = expected.get(key);
      if (!figures) {
        const isUnchanged = parseFigure(cells[2]).value === 0;
        assert.ok(isUnchanged || (measure === "total" && flags.includes("--absolute")), key);
        continue;
      }
      // Scaling a stretch rounds each bin to a microsecond, and the page's bins are finer than the
      // text's. That is up to a thousandth of a CPU sample, and more than the last digit of a rate.
      const larger = Math.max(...figures.slice(0, 2).map((figure) => parseFigure(figure).value));
      const [roundings, slack] = flags.includes("--to") ? [5, larger / 1000 + 10] : [0, 0];
      for (const [column, cell] of cells.entries())
        assertFigure(cell, parseFigure(figures[column]).value, key, roundings, slack);
      assert.ok(cells[2].endsWith(figures[3]), `${key}: ${cells[2]}, and not ${figures[3]}`);
    }
  }
}

const folder = mkdtempSync(join(tmpdir(), "jitprof-agreement-"));
const browser = await launchBrowser();
const window = await openWindow(browser, { viewport: { width: 1280, height: 1200 } });

/**
 * @param {string[]} words The command that writes the page.
 * @param {(page: Page) => Promise<void>} check
 */
async function withPage(words, check) {
  const path = join(folder, "page.html");
  if ((await run(...words, "-o", path)) === null) return;
  const { page, problems } = await openFile(window, path);
  await check(page);
  assert.deepEqual(problems, []);
  await page.close();
}

try {
  const count = Number(values.selections);
  /** @type {string[]} */
  let events = [];
  await withPage(["report", "-i", after], async (page) => {
    events = await page.locator("#event option").allTextContents();
    for (let round = 0; round < count; round++) {
      const event = events[round % events.length];
      await checkSelection(
        page,
        event,
        (event === "wall" && round < events.length) || random() < 0.7,
      );
      if (round % 4 === 0) await checkCode(page);
    }
  });
  const manners = [[], ["--absolute", "--baseline-to", "0.2s", "--to", "0.3s"], ["--absolute"]];
  for (let round = 0; round < count / 4; round++) {
    const flags = ["-e", events[round % events.length], ...manners[round % manners.length]];
    await withPage(["diff", before, after, ...flags], async (page) => {
      for (let selection = 0; selection < 2; selection++) await checkDiff(page, flags);
    });
  }
  assert.ok(figureCount > 0, "no figure was compared");
  console.log(`${figureCount} figures agree`);
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}
