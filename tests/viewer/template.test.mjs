// What the Rust side relies on when it assembles a page.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { readSource, scriptNames } from "./profiles.mjs";

test("the template has each placeholder once, in order", () => {
  assert.deepEqual(readSource("page.html").match(/\/\*[A-Z]+\*\//g), ["/*STYLE*/", "/*DATA*/", "/*SCRIPT*/"]);
});

test("the template forbids network loads", () => {
  const policy = /Content-Security-Policy" content="([^"]*)"/.exec(readSource("page.html"))?.[1] ?? "";
  assert.match(policy, /^default-src 'none';/);
  assert.doesNotMatch(policy, /\*|:|'self'/);
});

test("scripts.txt lists every script", () => {
  const present = readdirSync(new URL("../../src/report/html", import.meta.url)).filter((name) => name.endsWith(".js"));
  assert.deepEqual([...scriptNames].sort(), present.sort());
});

test("no source can end its element early or pass for a placeholder", () => {
  for (const name of [...scriptNames, "page.css"]) {
    assert.doesNotMatch(readSource(name), /<\/script|<\/style|<!--|\/\*(STYLE|DATA|SCRIPT)\*\//i, name);
  }
});
