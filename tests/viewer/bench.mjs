// Times the page on a generated profile, from each input to the frame that shows its result.
// The argument is how many distinct stacks that has.
import { statSync } from "node:fs";
import { launchBrowser, openFile, settle } from "./browser.mjs";
import { withPageFile } from "./pages.mjs";
import { largeProfile } from "./profiles.mjs";

const RUNS = 5;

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
  await settle(page);
  record("load", await page.evaluate(() => performance.now()));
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

const data = largeProfile(Number(process.argv[2] ?? 100_000));
const browser = await launchBrowser();
try {
  await withPageFile(data, async (path) => {
    const megabytes = (statSync(path).size / 1e6).toFixed(1);
    const size = `${data.samples.stack.length} stacks, ${data.stacks.up.length} nodes`;
    console.log(`${size}, ${megabytes} MB; median of ${RUNS} fresh pages`);
    for (let run = 0; run < RUNS; run++) {
      const { page, problems } = await openFile(browser, path);
      await timeSteps(page);
      if (problems.length > 0) throw new Error(problems.join("\n"));
      await page.close();
    }
  });
} finally {
  await browser.close();
}
for (const [name, runs] of times) {
  const median = runs.sort((a, b) => a - b)[Math.floor(RUNS / 2)];
  console.log(`${name.padEnd(16)}${median.toFixed(0).padStart(6)} ms`);
}
