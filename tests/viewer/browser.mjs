// Opens pages in the system's Chromium, or in its Firefox if JITPROF_BROWSER says so, and
// reads them as a user would.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium, firefox } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const isFirefox = process.env.JITPROF_BROWSER === "firefox";

/** @param {string} name */
function findProgram(name) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const path = folders.map((folder) => join(folder, name)).find(existsSync);
  if (!path) throw new Error(`${name} is not on PATH`);
  return path;
}

export function launchBrowser() {
  // This channel drives a stock Firefox, by WebDriver BiDi.
  if (isFirefox)
    return firefox.launch({ channel: "moz-firefox", executablePath: findProgram("firefox-esr") });
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ];
  return chromium.launch({ executablePath: findProgram("chromium"), args });
}

/**
 * A new window costs Chromium more than most pages do, so callers open many tabs in one.
 * @param {import("playwright-core").Browser} browser
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function openWindow(browser, options = {}) {
  const window = await browser.newContext({
    viewport: { width: 1280, height: 720 },
    offline: !isFirefox,
    ...options,
  });
  // The window would close with its last tab.
  await window.newPage();
  return window;
}

/**
 * Opens a file in a new tab. The `problems` that this returns go on collecting the page's errors,
 * and its attempts to load anything.
 * @param {import("playwright-core").BrowserContext} window
 * @param {string} path
 * @param {() => void} [initScript]
 */
export async function openFile(window, path, initScript) {
  const url = pathToFileURL(path).href;
  const page = await window.newPage();
  /** @type {string[]} */
  const problems = [];
  page.on("pageerror", (error) => problems.push(`page error: ${error.stack ?? error.message}`));
  // A load that the page's policy blocks shows up here.
  page.on("console", (message) => {
    if (message.type() === "error") problems.push(`console error: ${message.text()}`);
  });
  page.on("request", (request) => {
    if (request.url().split("#")[0] !== url) problems.push(`request: ${request.url()}`);
  });
  if (initScript) await page.addInitScript(initScript);
  await page.goto(url);
  return { page, problems };
}

/**
 * Waits until pending events have run and their result is drawn.
 * @param {Page} page
 */
export function settle(page) {
  return page.evaluate(async () => {
    do await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    while (document.querySelector("[aria-busy=true]"));
  });
}

/** @param {Page} page */
export async function shownSampleCount(page) {
  const text = (await page.textContent("#sample-count")) ?? "";
  if (!/^[\d,]+$/.test(text)) throw new Error("the page shows no sample count");
  return Number(text.replaceAll(",", ""));
}

/**
 * Scrolls through the open method table and collects its names.
 * @param {Page} page
 * @param {number} limit
 */
export function shownMethodNames(page, limit) {
  return page.locator("#methods").evaluate(async (table, limit) => {
    const wanted = Math.min(limit, Number(table.ariaRowCount) - 1);
    /** @type {string[]} */
    const names = [];
    for (;;) {
      const known = names.length;
      const cells = [...table.querySelectorAll(".method-name")];
      for (const cell of cells) {
        // ARIA counts rows from 1, and the header is the first.
        const index = Number(cell.parentElement?.ariaRowIndex) - 2;
        names[index] = cell.textContent ?? "";
      }
      if (names.length >= wanted) return names.slice(0, wanted);
      if (names.length === known) throw new Error("the method table does not scroll");
      cells.at(-1)?.scrollIntoView();
      await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    }
  }, limit);
}
