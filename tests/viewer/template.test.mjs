// What the Rust side relies on when it assembles a page, and how the modules fit together.
import assert from "node:assert/strict";
import { test } from "node:test";
import { EXPORT, IMPORT, readSource, scriptNames } from "./pages.mjs";

test("the template has each placeholder once, in order", () => {
  const placeholders = readSource("page.html").match(/\/\*[A-Z]+\*\//g);
  assert.deepEqual(placeholders, [
    "/*STYLE*/",
    "/*SPANS*/",
    "/*DATA*/",
    "/*LISTINGS*/",
    "/*MODULES*/",
  ]);
});

test("the template forbids network loads", () => {
  const policy =
    /Content-Security-Policy"\s+content="([^"]*)"/.exec(readSource("page.html"))?.[1] ?? "";
  assert.match(policy, /^default-src 'none';/);
  for (const directive of policy.split(";")) {
    const [name, ...sources] = directive.trim().split(/\s+/);
    // None of these can name anything outside the file.
    for (const source of sources) assert.match(source, /^('none'|'unsafe-inline')$/, name);
  }
});

test("the markup and the style are ASCII, which browsers read fastest", () => {
  for (const name of ["page.html", "page.css", "spans.html", "spans.css"])
    assert.doesNotMatch(readSource(name), /[\u0080-\uffff]/, name);
});

test("the style cannot end its element early", () => {
  assert.doesNotMatch(readSource("page.css") + readSource("spans.css"), /<\/style/i);
});

test("the modules keep to what script.rs understands, and cannot end their element", () => {
  for (const name of scriptNames) {
    const rest = readSource(name).replace(IMPORT, "").replace(EXPORT, "");
    assert.doesNotMatch(rest, /^(import|export)\b|<\/script|<!--/im, name);
  }
});

// In a cycle, whether a module sees another's constants would depend on the order of the imports.
test("main.js and span-panel.js reach every module, and no imports form a cycle", () => {
  const reached = new Set();
  /**
   * @param {string} name
   * @param {string[]} importers
   */
  function visit(name, importers) {
    const path = [...importers, name];
    assert.ok(!importers.includes(name), path.join(" imports "));
    if (reached.has(name)) return;
    reached.add(name);
    for (const [, imported] of readSource(name).matchAll(/ from "page\/(.+)";$/gm))
      visit(imported, path);
  }
  visit("main.js", []);
  assert.deepEqual(reached, new Set(scriptNames.filter((name) => !name.startsWith("span-"))));
  visit("span-panel.js", []);
  assert.deepEqual(reached, new Set(scriptNames));
});
