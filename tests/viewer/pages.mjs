// Builds pages from the sources as the report's html/mod.rs does, so the tests need no Rust.
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { deflateSync } from "node:zlib";
import { pack } from "./pack.mjs";

const SOURCES = new URL("../../src/output/report/html/", import.meta.url);

export const scriptNames = readdirSync(SOURCES).filter((name) => name.endsWith(".js"));

/** @param {string} name */
export function readSource(name) {
  return readFileSync(new URL(name, SOURCES), "utf8");
}

export const IMPORT = /^import (\{[\w\s,]+\}) from ("page\/[\w-]+\.js");$/gm;
export const EXPORT = /^export (?=(?:const|class|function|async function) (\w+))/gm;

/**
 * As `script.rs` does it.
 * @param {string} name
 */
function asFunction(name) {
  const source = readSource(name);
  const exported = [...source.matchAll(EXPORT)].map((match) => match[1]);
  const body = source.replace(IMPORT, "const $1 = load($2);").replace(EXPORT, "");
  return `define("page/${name}", (function () {\n${body}return { ${exported.join(", ")} };\n}));\n`;
}

/** @param {boolean} hasSpans */
function modules(hasSpans) {
  const names = scriptNames.filter((name) => hasSpans || !name.startsWith("span-"));
  return names.map(asFunction).join("");
}

/** @param {import("./profiles.mjs").Profile} data */
function buildPage(data) {
  const hasSpans = data.spans !== undefined;
  /** @type {Record<string, string>} */
  const parts = {
    STYLE: readSource("page.css") + (hasSpans ? readSource("spans.css") : ""),
    SPANS: hasSpans ? readSource("spans.html") : "",
    DATA: JSON.stringify(pack(data)).replaceAll("<", "\\u003c"),
    LISTINGS: deflateSync(JSON.stringify(data.listings)).toString("base64"),
    MODULES: modules(hasSpans),
  };
  const page = readSource("page.html").replace(/\/\*([A-Z]+)\*\//g, (_, part) => parts[part]);
  // Only the scripts and the data have such characters.
  return page.replace(
    /[\u0080-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/**
 * Writes a profile's page to a temporary file for the length of a call.
 * @template T
 * @param {import("./profiles.mjs").Profile} data
 * @param {(path: string) => Promise<T>} use
 */
export async function withPageFile(data, use) {
  const folder = mkdtempSync(join(tmpdir(), "jitprof-viewer-"));
  try {
    const path = join(folder, "profile.html");
    writeFileSync(path, buildPage(data));
    return await use(path);
  } finally {
    rmSync(folder, { recursive: true });
  }
}
