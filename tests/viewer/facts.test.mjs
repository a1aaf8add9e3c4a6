// The JVM's facts and its deadlocks.
import assert from "node:assert/strict";
import { test } from "node:test";
import { example, WHOLE_GRAPH } from "./profiles.mjs";
import { view } from "./viewer.mjs";

const jvms = ["JVM 7, JDK 21.0.4, collector G1", "  heap               12.00 MB allowed"];
const deadlocks = [
  "Deadlock of 2 threads in JVM 7",
  '  "<img src=x>" waits for a Deadlocks$Account that "back" holds',
  "      at Deadlocks.transfer(Deadlocks$Account, Deadlocks$Account):33",
  '  "back" waits for a Deadlocks$Account that "<img src=x>" holds',
];

test("the JVM button shows the facts, and Esc closes them and keeps the filters", () =>
  view({ ...example, jvms }, async (viewer) => {
    assert.ok(await viewer.page.isHidden("#deadlocks"));
    assert.ok(await viewer.page.isHidden("#jvms"));
    await viewer.search("parse");
    await viewer.page.click("#show-jvms");
    assert.ok(await viewer.page.isVisible("#jvms"));
    assert.equal(await viewer.page.innerText("#jvms"), jvms.join("\n"));
    await viewer.press("Escape");
    assert.ok(await viewer.page.isHidden("#jvms"));
    assert.equal(await viewer.page.inputValue("#search"), "parse");
  }));

test("a deadlock is a banner that opens to its threads, as text, above a graph that fits", () =>
  view({ ...example, deadlocks }, async (viewer) => {
    assert.ok(await viewer.page.isHidden("#show-jvms"));
    assert.equal(await viewer.page.innerText("#deadlocks"), deadlocks[0]);
    await viewer.press("f");
    await viewer.page.focus("#deadlock-heading");
    await viewer.press("Enter");
    assert.equal(await viewer.page.innerText("#deadlock-text"), deadlocks.slice(1).join("\n"));

    assert.equal(await viewer.graph(), WHOLE_GRAPH.split("; ").reverse().join("; "));
    const room = await viewer.page.locator("#flame").boundingBox();
    assert.ok(room && (await viewer.label("all")).y < room.height, "the root is cut off");
  }));
