// What the rows of the tables are called. The last frame of a stack may be no method but a "label":
// a class, a lock, a call or a thread's state.

import { lazy } from "page/helpers.js";
import { abbreviations } from "page/names.js";
import { profile, Role } from "page/profile.js";

/** A 1 for each function that is a label. */
export const isLabel = new Uint8Array(profile.functions.name.length);
for (let frame = 0; frame < profile.frames.role.length; frame++) {
  if (profile.frames.role[frame] === Role.LABEL) isLabel[profile.frames.function[frame]] = 1;
}

export const hasLabels = isLabel.includes(1);

/** @param {number} event */
export function eventHasLabels(event) {
  return hasLabels && (profile.events.length === 1 || Boolean(profile.events[event].label));
}

/**
 * Such as "Class" and "Classes". An event without labels borrows the words of one that has some.
 * @param {number} event
 */
export function labelNouns(event) {
  const { events } = profile;
  const noun = events[event].label || events.find(({ label }) => label)?.label || "label";
  const singular = noun[0].toUpperCase() + noun.slice(1);
  return { singular, plural: singular + (noun.endsWith("s") ? "es" : "s") };
}

/**
 * What the frames of an event are called, and those before and after one.
 * @param {number} event
 */
export function frameNouns(event) {
  return profile.events[event].hasHolders
    ? { frame: "Holder", caller: "Held by", callee: "Holds" }
    : { frame: "Method", caller: "Callers", callee: "Callees" };
}

/** @param {string} name */
function stemOf(name) {
  return name.slice(0, name.indexOf("(") + 1);
}

const overloadedStems = lazy(() => {
  const seen = new Set();
  const repeated = new Set();
  for (const name of profile.functions.name) {
    const stem = stemOf(name);
    (seen.has(stem) ? repeated : seen).add(stem);
  }
  return repeated;
});

/**
 * The ways to write a name, from the longest to the shortest that still tells overloads apart.
 * @param {string} name
 */
export function spellingsOf(name) {
  const stem = stemOf(name);
  return abbreviations(name, stem !== "" && overloadedStems().has(stem));
}
