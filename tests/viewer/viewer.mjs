// The tests' handle on a page. It sees what a user sees: text, canvas labels and pixels.
import assert from "node:assert/strict";
import { after, before } from "node:test";
import { launchBrowser, openFile, openWindow, settle } from "./browser.mjs";
import { withPageFile } from "./pages.mjs";

/** @typedef {{text: string, x: number, y: number}} Label */

/** @type {import("playwright-core").Browser} */
let browser;
/** @type {import("playwright-core").BrowserContext} */
let usualWindow;
before(async () => {
  browser = await launchBrowser();
  usualWindow = await openWindow(browser);
});
after(() => browser.close());

/** Runs in the page, and keeps on each canvas the labels drawn since it was last cleared. */
function recordLabels() {
  const { fillText, scale } = CanvasRenderingContext2D.prototype;
  /** @type {(this: CanvasRenderingContext2D, x: number, y: number) => void} */
  CanvasRenderingContext2D.prototype.scale = function (x, y) {
    Reflect.set(this.canvas, "labels", []);
    scale.call(this, x, y);
  };
  /** @type {(this: CanvasRenderingContext2D, text: string, x: number, y: number) => void} */
  CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
    Reflect.get(this.canvas, "labels").push({ text, x, y });
    fillText.call(this, text, x, y);
  };
}

export class Viewer {
  /** @param {import("playwright-core").Page} page */
  constructor(page) {
    this.page = page;
    this.canvas = page.locator("#flame-canvas");
  }

  /** @param {...string} keys */
  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** @param {string} id */
  async text(id) {
    return (await this.page.textContent(`#${id}`)) ?? "";
  }

  /** @param {string} pattern */
  async search(pattern) {
    await this.page.fill("#search", pattern);
    return this.text("search-result");
  }

  /** @returns {Promise<Label[]>} From top to bottom, then left to right. */
  async labels() {
    await settle(this.page);
    /** @type {Label[]} */
    const labels = await this.canvas.evaluate((canvas) => Reflect.get(canvas, "labels"));
    return labels.sort((a, b) => a.y - b.y || a.x - b.x);
  }

  /** The graph's labels, with "; " between rows. */
  async graph() {
    /** @type {Map<number, string[]>} */
    const rows = new Map();
    for (const { text, y } of await this.labels()) rows.set(y, [...(rows.get(y) ?? []), text]);
    return [...rows.values()].map((row) => row.join(" ")).join("; ");
  }

  /** @param {string} text */
  async label(text) {
    const found = (await this.labels()).find((label) => label.text === text);
    assert.ok(found, `no box is labelled ${text}`);
    return found;
  }

  /** @param {string} text */
  async hover(text) {
    const { x, y } = await this.label(text);
    await this.page.hover("#flame", { position: { x, y } });
    return this.rows("#tooltip tr");
  }

  /** @param {string} text */
  async click(text) {
    const { x, y } = await this.label(text);
    await this.page.click("#flame", { position: { x, y } });
  }

  /**
   * The red, green, blue and alpha of a box, taken just to the left of its label.
   * @param {string} text
   */
  async colorOf(text) {
    const label = await this.label(text);
    return this.canvas.evaluate((canvas, { x, y }) => {
      const context = /** @type {HTMLCanvasElement} */ (canvas).getContext("2d");
      const pixel = context?.getImageData((x - 2) * devicePixelRatio, y * devicePixelRatio, 1, 1);
      return [...(pixel?.data ?? [])];
    }, label);
  }

  /**
   * The text of each row, with "|" between its cells.
   * @param {string} selector
   */
  rows(selector) {
    return this.page
      .locator(selector)
      .evaluateAll((rows) =>
        rows.map((row) => [...row.children].map((cell) => cell.textContent).join("|")),
      );
  }

  /** Waits until the URL has caught up with the view, and returns it. */
  async url() {
    await this.page.waitForTimeout(250);
    return this.page.evaluate(() => location.href);
  }

  /** @param {string} fragment */
  async openFragment(fragment) {
    await this.page.evaluate((text) => location.assign(`#${text}`), fragment);
    await settle(this.page);
  }

  /** @param {number} steps Below zero for Back. */
  async go(steps) {
    await this.page.evaluate(
      (delta) =>
        new Promise((done) => {
          addEventListener("popstate", () => setTimeout(done), { once: true });
          history.go(delta);
        }),
      steps,
    );
  }

  /** @param {string} name */
  async showOnly(name) {
    await this.page.click("#threads");
    await this.page.getByRole("button", { name: `Only ${name}`, exact: true }).click();
    await this.press("Escape");
  }

  /** Reloads the page once the URL has caught up with the view. */
  async reload() {
    await this.url();
    await this.page.reload();
    await this.page.waitForSelector("#sample-count:not(:empty)");
    await settle(this.page);
  }

  /** @param {string} selector */
  async bounds(selector) {
    const bounds = await this.page.locator(selector).first().boundingBox();
    assert.ok(bounds, selector);
    return bounds;
  }

  methods() {
    return this.rows("#method-rows > *");
  }

  /**
   * @param {number} from A fraction of the timeline's width.
   * @param {number} to
   */
  dragTimeline(from, to) {
    return this.drag("timeline", from, to);
  }

  /**
   * @param {string} id
   * @param {number} from A fraction of the element's width.
   * @param {number} to
   */
  async drag(id, from, to) {
    const bounds = await this.page.locator(`#${id}`).boundingBox();
    assert.ok(bounds);
    await this.page.mouse.move(bounds.x + bounds.width * from, bounds.y + 10);
    await this.page.mouse.down();
    await this.page.mouse.move(bounds.x + bounds.width * to, bounds.y + 10);
    await this.page.mouse.up();
  }
}

/**
 * Runs checks on a profile's page, and fails on any page error or request.
 * @param {import("./profiles.mjs").Profile} data
 * @param {(viewer: Viewer) => Promise<void>} check
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export function view(data, check, options) {
  return withPageFile(data, async (path) => {
    const window = options ? await openWindow(browser, options) : usualWindow;
    const { page, problems } = await openFile(window, path, recordLabels);
    try {
      await check(new Viewer(page));
    } finally {
      await (options ? window : page).close();
      assert.deepEqual(problems, []);
    }
  });
}
