// What a user writes to name methods. The command's `profile/pattern.rs` has the same rules.

const IGNORING_CASE = "(?i)";

/**
 * Such as `[idle]` or `[unknown caller]`. As a class of characters it would match nearly any name.
 * @param {string} text
 */
function isBracketedName(text) {
  return /^\[([a-z ]{4,}|.*( tid=|\.so).*)\]$/.test(text);
}

/** @param {string} text */
function escapeForRegex(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

/**
 * Also takes `*HashMap*` and `Outer$Inner`, which can mean nothing else.
 * @param {string} text
 */
function expressionFor(text) {
  if (text.startsWith("*")) return new RegExp(escapeForRegex(text).replaceAll("\\*", ".*"));
  const source = text.replace(/(?<!\\)\$(?=[\p{L}\p{N}$])/gu, "\\$");
  if (source.startsWith(IGNORING_CASE)) return new RegExp(source.slice(IGNORING_CASE.length), "i");
  return new RegExp(source);
}

/**
 * A pattern matches a name that holds its text as it stands, or a match of it as a regular
 * expression.
 * @param {string} text
 * @returns {(name: string) => boolean}
 * @throws {SyntaxError} If the text is neither a name nor a regular expression.
 */
export function matcherFor(text) {
  /** @type {RegExp | null} */
  let expression = null;
  try {
    if (!isBracketedName(text) && !text.includes("operator++")) expression = expressionFor(text);
  } catch (error) {
    // The start of a name, such as `parse(` or `main(int[])`, need not be a regular expression.
    if (!text.includes("[]") && !/^[\p{L}_$.<]/u.test(text)) throw error;
  }
  return (name) => name.includes(text) || (expression?.test(name) ?? false);
}

/**
 * What a user may have meant by a search, from the strictest reading on.
 * @param {string} text
 */
export function readingsOf(text) {
  const asName = IGNORING_CASE + escapeForRegex(text).replaceAll("\\*", ".*");
  const isName = isBracketedName(text.toLowerCase()) || text.startsWith("*");
  return isName ? [text, asName] : [text, IGNORING_CASE + text, asName];
}

/** @param {string} name */
export function patternOfOnly(name) {
  return `^${escapeForRegex(name)}$`;
}
