// Times the page on a generated profile, from each input to the frame that shows its result.
// The first argument is how many distinct stacks that has. With a commit as the second, this times
// only the opening, in turns with that commit's page of the same profile.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { launchBrowser, openFile, openWindow, settle } from "./browser.mjs";
import { withPageFile } from "./pages.mjs";
import { largeProfile } from "./profiles.mjs";

const [stackCount = "100000", commit] = process.argv.slice(2);
const RUNS = commit ? 11 : 5;

/** @type {Map<string, number[]>} */
const times = new Map();

/**
 * @param {string} step
 * @param {number} milliseconds
 */
function record(step, milliseconds) {
  const earlier = times.get(step) ?? [];
  times.set(step, [...earlier, milliseconds]);
}

/** @param {import("playwright-core").Page} page */
async function timeSteps(page) {
  /** @type {(name: string, act: () => Promise<unknown>) => Promise<void>} */
  const time = async (name, act) => {
    await settle(page);
    const start = performance.now();
    await act();
    await settle(page);
    record(name, performance.now() - start);
  };
  /** @param {string} key */
  const press = (key) => () => page.keyboard.press(key);
  for (const key of [...Array(7).fill("ArrowDown"), "ArrowRight"]) await page.keyboard.press(key);
  await time("zoom", press("Enter"));
  await time("reset zoom", press("0"));
  await page.keyboard.press("/");
  await time("search", () => page.keyboard.insertText("Service1\\d\\."));
  await time("first match", press("Enter"));
  for (const key of ["Escape", "0"]) await page.keyboard.press(key);
  await time("reverse", press("r"));
  for (const key of ["r", "t"]) await page.keyboard.press(key);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await settle(page);
  await page.keyboard.press("ArrowDown");
  await time("thread filter", press("Enter"));
  for (const key of ["Escape", "Escape", "s"]) await page.keyboard.press(key);
  await time("time filter", press("PageDown"));
  await time("clear filter", press("Escape"));
  await time("method table", press("2"));
  await time("callers, lines", press("ArrowDown"));
}

/**
 * @param {string} path
 * @param {string} name
 * @param {typeof timeSteps} [goOn]
 */
async function timePage(path, name, goOn) {
  const { page, problems } = await openFile(window, path);
  await settle(page);
  record(name, await page.evaluate(() => performance.now()));
  await goOn?.(page);
  if (problems.length > 0) throw new Error(problems.join("\n"));
  await page.close();
}

/** @param {string} path */
async function timeInTurns(path) {
  const folder = mkdtempSync(join(tmpdir(), "jitprof-bench-"));
  try {
    const cwd = fileURLToPath(new URL("../..", import.meta.url));
    const archive = join(folder, "sources.tar");
    execFileSync("git", ["archive", "-o", archive, commit, "src", "tests/viewer"], { cwd });
    execFileSync("tar", ["-xf", archive], { cwd: folder });
    const pages = await import(join(folder, "tests/viewer/pages.mjs"));
    const profiles = await import(join(folder, "tests/viewer/profiles.mjs"));
    const theirs = profiles.largeProfile(Number(stackCount));
    // The floor is the time that the browser takes to read the file.
    const inert = join(folder, "inert.html");
    writeFileSync(inert, readFileSync(path, "utf8").replace("<script>", '<script type="text">'));
    await pages.withPageFile(theirs, async (/** @type {string} */ theirPath) => {
      for (let run = 0; run < RUNS; run++) {
        await timePage(theirPath, `load ${commit}`);
        await timePage(path, "load");
        await timePage(inert, "without script");
      }
    });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const data = largeProfile(Number(stackCount));
const browser = await launchBrowser();
const window = await openWindow(browser);
try {
  await withPageFile(data, async (path) => {
    const megabytes = (statSync(path).size / 1e6).toFixed(1);
    const size = `${data.samples.stack.length} stacks, ${data.stacks.up.length} nodes`;
    console.log(`${size}, ${megabytes} MB; median of ${RUNS} fresh pages`);
    if (commit) await timeInTurns(path);
    else for (let run = 0; run < RUNS; run++) await timePage(path, "load", timeSteps);
  });
} finally {
  await browser.close();
}
for (const [name, runs] of times) {
  const median = runs.sort((a, b) => a - b)[Math.floor(RUNS / 2)];
  console.log(`${name.padEnd(16)}${median.toFixed(0).padStart(6)} ms`);
}
