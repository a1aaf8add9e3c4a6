// Numbers and names as text.

const integerFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const compactFormat = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });

/** @param {number} value */
function formatInteger(value) {
  return integerFormat.format(value);
}

/** @param {number} weight Cycle counts would overflow a column if written out. */
function formatWeight(weight) {
  return weight < 1e7 ? formatInteger(weight) : compactFormat.format(weight);
}

/**
 * @param {number} count
 * @param {string} noun
 */
function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share From 0 to 1. */
function formatShare(share) {
  return share > 0 && share < 0.00005 ? "<0.01%" : `${(share * 100).toFixed(2)}%`;
}

/** @param {number} change A difference of two shares. */
function formatChange(change) {
  const points = Math.abs(change * 100).toFixed(2);
  return points === "0.00" ? "0.00%" : `${change > 0 ? "+" : "−"}${points}%`;
}

/** @param {number} milliseconds */
function formatTime(milliseconds) {
  if (profile.durationMs < 1000) return `${Number(milliseconds.toFixed(2))} ms`;
  return `${Number((milliseconds / 1000).toFixed(profile.durationMs < 10000 ? 3 : 2))} s`;
}

/** @param {string} name */
function withoutArguments(name) {
  const close = name.lastIndexOf(")");
  // Parentheses in the middle, as in "(anonymous namespace)::f", are no argument list.
  if (close < 0 || /::|\.\D/.test(name.slice(close).replace(/\[.*/, ""))) return name;
  let nesting = 0;
  for (let index = close; index > 0; index--) {
    if (name[index] === ")") nesting++;
    else if (name[index] === "(" && --nesting === 0) return name.slice(0, index);
  }
  return name;
}

/** @param {string} name */
function withoutTemplates(name) {
  let nesting = 0;
  let kept = "";
  for (const character of name) {
    if (character === "<") nesting++;
    else if (character === ">" && nesting > 0) nesting--;
    else if (nesting === 0) kept += character;
  }
  // Unbalanced brackets belong to an operator.
  return nesting === 0 ? kept : name;
}

/** @param {string} name Without arguments. */
function withoutPackage(name) {
  if (name.includes("::")) return withoutTemplates(name).split("::").slice(-2).join("::");
  // Cutting at the class leaves "libc.so.6" and "copy.isra.0" whole.
  const parts = name.split(".");
  const classIndex = parts.findIndex((part) => /^[A-Z]|\$/.test(part));
  return classIndex > 0 && classIndex < parts.length - 1 ? parts.slice(classIndex).join(".") : name;
}

/**
 * Ever shorter ways to write a name.
 * @param {string} name
 */
function abbreviations(name) {
  const bare = withoutArguments(name);
  return [...new Set([name, bare, withoutPackage(bare)])];
}
