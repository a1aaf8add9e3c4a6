// Opens a page written by jitprof and prints what it shows as one line of JSON.
import { parseArgs } from "node:util";
import {
  launchBrowser,
  openFile,
  openWindow,
  settle,
  shownMethodNames,
  shownSampleCount,
} from "./browser.mjs";

const MOST_METHODS = 200;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { screenshot: { type: "string" }, dark: { type: "boolean" }, keys: { type: "string" } },
});
if (positionals.length !== 1) {
  console.error(
    "usage: node inspect.mjs PAGE.html [--screenshot OUT.png] [--dark] [--keys KEY,...]",
  );
  process.exit(2);
}

const browser = await launchBrowser();
try {
  const window = await openWindow(browser, { colorScheme: values.dark ? "dark" : "light" });
  const { page, problems } = await openFile(window, positionals[0]);
  const failOnProblems = () => {
    if (problems.length > 0) throw new Error(problems.join("\n"));
  };
  for (const key of values.keys?.split(",") ?? []) await page.keyboard.press(key);
  await settle(page);
  failOnProblems();
  const title = await page.textContent("#title");
  const text = await page.innerText("body");
  if (values.screenshot) await page.screenshot({ path: values.screenshot });
  const samples = await shownSampleCount(page);
  await page.click("#show-methods");
  const methods = await shownMethodNames(page, MOST_METHODS);
  const injected = await page.evaluate(() => "injected" in globalThis);
  failOnProblems();
  console.log(JSON.stringify({ title, text, samples, methods, injected }));
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
} finally {
  await browser.close();
}
