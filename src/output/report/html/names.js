// Shorter ways to write the name of a Java method or of a C++ function.

/** @param {string} name */
export function withoutArguments(name) {
  const close = name.lastIndexOf(")");
  if (close < 0) return name;
  // Parentheses in the middle, as in "(anonymous namespace)::f", are no argument list.
  const afterParentheses = name.slice(close).replace(/\[.*/, "");
  if (/::|\.\D/.test(afterParentheses)) return name;

  let nesting = 0;
  for (let index = close; index > 0; index--) {
    if (name[index] === ")") nesting++;
    if (name[index] === "(") nesting--;
    if (nesting === 0) return name.slice(0, index);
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
export function withoutPackage(name) {
  if (name.includes("::")) return withoutTemplates(name).split("::").slice(-2).join("::");
  // Cutting at the class leaves "libc.so.6" and "copy.isra.0" whole.
  const parts = name.split(".");
  const classIndex = parts.findIndex((part) => /^[A-Z]|\$/.test(part));
  const hasPackageAndMethod = classIndex > 0 && classIndex < parts.length - 1;
  return hasPackageAndMethod ? parts.slice(classIndex).join(".") : name;
}

/** The package of a class among a method's arguments. */
export const ARGUMENT_PACKAGE = /(?<=[( ])((?:[a-z_]\w*\.)+)(?=[A-Z])/g;

/**
 * The ways to write a name, from the longest to the shortest.
 * @param {string} name
 * @param {boolean} isOverloaded Whether only its arguments tell it from another.
 */
export function abbreviations(name, isOverloaded) {
  const bare = withoutArguments(name);
  const kept = isOverloaded ? name.slice(bare.length).replace(ARGUMENT_PACKAGE, "") : "";
  return [...new Set([name, bare + kept, withoutPackage(bare) + kept])];
}
