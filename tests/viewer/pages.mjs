// Builds pages from the sources as the report's html/mod.rs does, so the tests need no Rust.
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pack } from "./pack.mjs";

const SOURCES = new URL("../../src/output/report/html/", import.meta.url);

export const scriptNames = readdirSync(SOURCES).filter((name) => name.endsWith(".js"));

/** @param {string} name */
export function readSource(name) {
  return readFileSync(new URL(name, SOURCES), "utf8");
}

/** @param {boolean} hasSpans */
function importMap(hasSpans) {
  /** @type {Record<string, string>} */
  const imports = {};
  for (const name of scriptNames) {
    if (name.startsWith("span-") && !hasSpans) continue;
    const source = `${readSource(name)}//# sourceURL=page/${name}`;
    imports[`page/${name}`] = `data:text/javascript,${encodeURIComponent(source)}`;
  }
  return JSON.stringify({ imports });
}

/** @param {import("./profiles.mjs").Profile} data */
function buildPage(data) {
  const hasSpans = data.spans !== undefined;
  /** @type {Record<string, string>} */
  const parts = {
    STYLE: readSource("page.css") + (hasSpans ? readSource("spans.css") : ""),
    SPANS: hasSpans ? readSource("spans.html") : "",
    DATA: JSON.stringify(pack(data)).replaceAll("<", "\\u003c"),
    IMPORTS: importMap(hasSpans),
  };
  return readSource("page.html").replace(/\/\*([A-Z]+)\*\//g, (_, part) => parts[part]);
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
