//! What `jit` says of deoptimisations and of megamorphic calls.

use serde_json::{Value, json};

use crate::support::jdks::{Jdk, java};
use crate::support::programs::line_of;
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(
    planted_traps_have_their_reasons_and_lines,
    counts_from_before_an_attach_are_told_apart,
    only_calls_with_several_receivers_are_megamorphic,
);

const TRAPPED: &str =
    "-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Trapped::with* Trapped";
/// The compiled method, the one that has the bytecode, and the reason.
const PLANTED: [(&str, &str, &str); 3] = [
    ("withBranch", "withBranch", "unstable_if"),
    ("withCall", "inlined", "class_check"),
    ("withNull", "withNull", "null_check"),
];

fn deoptimisations_of(sandbox: &Sandbox, method: &str) -> Value {
    sandbox.compilations(&format!("Trapped.{method}"))[0]["deoptimisations"].clone()
}

/// Returns what is counted for each of [`PLANTED`].
fn assert_planted(sandbox: &Sandbox, jdk: Jdk) -> [Value; 3] {
    PLANTED.map(|(host, method, reason)| {
        let counted = deoptimisations_of(sandbox, host);
        let [traps] = &counted["traps"].as_array().expect(host)[..] else {
            panic!("{counted}");
        };
        let line = (jdk != Jdk::V8).then(|| line_of("Trapped.java", reason));
        assert_eq!(counted["count"], 1, "{counted}");
        assert_eq!(traps["reason"], reason);
        assert_eq!(traps["lines"], json!(Vec::from_iter(line)));
        assert!(traps["method"].as_str().unwrap().contains(method));
        counted
    })
}

fn planted_traps_have_their_reasons_and_lines(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let logging = "-XX:+UnlockDiagnosticVMOptions -XX:+LogCompilation -XX:LogFile=jit.log";
    sandbox.record_java(jdk, &format!("{logging} {TRAPPED}"));
    let log = sandbox.read("jit.log");
    for (counted, (_, method, reason)) in assert_planted(&sandbox, jdk).iter().zip(PLANTED) {
        let taken = log.split("<uncommon_trap thread=").skip(1).filter(|trap| {
            let (heading, frames) = trap.split_once('\n').unwrap();
            heading.contains(&format!("reason='{reason}'"))
                && frames.lines().next().unwrap().contains(method)
        });
        // The interpreter counts each of the ten exceptions too.
        let thrown = if reason == "null_check" { 10 } else { 0 };
        assert_eq!(counted["traps"][0]["count"], taken.count() + thrown);
        assert_eq!(counted["earlier"], 0);
    }
    assert_eq!(deoptimisations_of(&sandbox, "withNothing"), Value::Null);
    let text = sandbox.answer("jit Trapped.withBranch");
    assert!(
        text.contains("  Deoptimised 1 time\n  1 trap: unstable_if"),
        "{text}"
    );
}

#[test]
fn reasons_and_lines_are_those_of_jfr() {
    let (sandbox, jdk) = (Sandbox::new(), Jdk::V25);
    let flight = "-XX:StartFlightRecording=filename=a.jfr";
    sandbox.record_java(jdk, &format!("{flight} {TRAPPED}"));
    let print = args![
        jdk.tool("jfr"),
        "print --json --events Deoptimization a.jfr"
    ];
    let printed: Value = serde_json::from_str(&sandbox.run(print).stdout).unwrap();
    let events = printed["recording"]["events"].as_array().unwrap();
    for (counted, (_, method, _)) in assert_planted(&sandbox, jdk).iter().zip(PLANTED) {
        let mut values = events.iter().map(|event| &event["values"]);
        let theirs = values.find(|its| its["method"]["name"] == method).unwrap();
        assert_eq!(counted["traps"][0]["reason"], theirs["reason"]);
        assert_eq!(counted["traps"][0]["lines"][0], theirs["lineNumber"]);
    }
}

fn counts_from_before_an_attach_are_told_apart(jdk: Jdk) {
    for flags in ["", "--no-agent"] {
        let sandbox = Sandbox::new();
        let jvm = sandbox.start(args![java(jdk), "-Dlinger=60000", TRAPPED, "go"]);
        let wait_for = |file: &str| wait_until(|| sandbox.path(file).exists());
        wait_for("go.awaited");
        sandbox.run(args![jitprof(), "start -o a.txt", flags, "-p", jvm.pid()]);
        let has_read = || {
            let output = sandbox.try_run(args![jitprof(), "jit"]);
            output.stdout.contains("last read")
        };
        wait_until(has_read);
        sandbox.write("go", "");
        wait_for("go.done");
        sandbox.run(args![jitprof(), "stop -p", jvm.pid()]);

        let [branch, call, null] = assert_planted(&sandbox, jdk);
        for (counted, earlier) in [(branch, 1), (call, 0), (null, 0)] {
            assert_eq!(counted["earlier"], earlier, "{counted}");
            assert_eq!(counted["traps"][0]["earlier"], earlier, "{counted}");
        }
        let text = sandbox.answer("jit Trapped.withBranch");
        assert!(text.contains("1 time (before the recording)"), "{text}");
    }
}

fn only_calls_with_several_receivers_are_megamorphic(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let record = args![jitprof(), "record -F 4999 -o a.txt --", java(jdk)];
    sandbox.run(args![record, "-Xbatch Receivers 1000"]);
    let compilations = sandbox.compilations("Receivers");
    let calls = compilations
        .iter()
        .flat_map(|one| one["megamorphic_calls"].as_array().unwrap());
    let mut lines = Vec::from_iter(calls.map(|call| call["line"].as_u64().unwrap() as u32));
    lines.sort_unstable();
    lines.dedup();
    let planted = ["four by vtable", "four by itable"].map(|it| line_of("Receivers.java", it));
    assert_eq!(lines, planted);

    let text = sandbox.answer("jit Receivers.count");
    let finding = format!("has a megamorphic call at line {}, with", planted[1]);
    assert!(text.contains(&finding), "{text}");
    for class in ["Dot", "Line", "Triangle", "Square"] {
        assert!(text.contains(&format!("${class}.corners()")), "{text}");
    }
    // The callees are hot and trivial, so C1's code is their best.
    let text = sandbox.answer("jit");
    assert!(!text.contains("stays in C1's code"), "{text}");
}

#[test]
fn what_was_not_measured_is_said_to_be_unknown() {
    let sandbox = Sandbox::new();
    let record = args![jitprof(), "record --sampler perf --stacks fp -o a.txt --"];
    sandbox.run(args![record, java(Jdk::usual()), "Receivers 100"]);
    let text = sandbox.answer("jit");
    assert!(text.contains("Deoptimisations were not read"), "{text}");
    assert!(text.contains("megamorphic calls are unknown"), "{text}");
    let first = &sandbox.compilations("Receivers.count")[0];
    assert!(first["deoptimisations"].is_null() && first["megamorphic_calls"].is_null());
}
