//! JVMs with known bugs, on which the agent finds code by walking the code heap.

use crate::args;
use crate::support::churn::{Churn, ChurnLog, ChurnNames, SMALL_CODE_CACHE, SMALL_HEAP};
use crate::support::dumps::{Load, has_load, loads};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::RECORD;
use crate::support::programs::{HOT, SPIN, source};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, jitprof, path_starting_with, sleep_ms};

/// JVMTI is the oracle: the same JVM is recorded by its events from the start, and then by a walk.
#[test]
fn a_walk_finds_what_events_do() {
    for jdk in [Jdk::V8, Jdk::V11, Jdk::Old17] {
        let sandbox = Sandbox::new();
        let warm_javac = args!["Warm pauses -d . -g", source("Warm.java")];
        let jvm = sandbox.start(args![java(jdk), agent("dir=events"), warm_javac]);
        sandbox.detach(jvm.pid());
        sandbox.attach(jvm.pid(), "dir=walk");
        sandbox.detach(jvm.pid());

        let loads_in = |folder| loads(&sandbox.path(&format!("{folder}/jit-{}.dump", jvm.pid())));
        let events = loads_in("events");
        let walk = loads_in("walk");
        assert_same_methods(&events, &walk);
        assert_same_stubs(jdk, &events, &walk);
    }
}

fn assert_same_methods(events: &[Load], walk: &[Load]) {
    let is_method = |load: &&Load| load.name.ends_with(')') && load.name.contains('.');
    let mut compared = 0;
    for found in walk.iter().filter(is_method) {
        let in_its_place = events
            .iter()
            .rfind(|load| load.address == found.address && load.end() == found.end());
        // Other code may have had the address earlier, and this method may have been compiled after
        // the first detach.
        if let Some(reported) = in_its_place
            && reported.name == found.name
        {
            assert_same_lines(reported, found);
            compared += 1;
        }
    }
    let methods = walk.iter().filter(|load| !load.lines.is_empty()).count();
    assert!(compared > 500, "{compared} of {methods}");
    assert!(compared * 100 > methods * 80, "{compared} of {methods}");
}

fn assert_same_lines(reported: &Load, found: &Load) {
    assert_eq!(found.lines.len(), reported.lines.len(), "{}", found.name);
    for (ours, theirs) in found.lines.iter().zip(&reported.lines) {
        // An entry starts one byte later after what looks like a call, and the JVM patches calls
        // meanwhile.
        let is_same = ours.address.abs_diff(theirs.address) <= 1
            && ours.file == theirs.file
            && ours.line == theirs.line;
        assert!(is_same, "{}: {ours:?} {theirs:?}", found.name);
    }
}

fn assert_same_stubs(jdk: Jdk, events: &[Load], walk: &[Load]) {
    for name in [
        "Interpreter",
        "call_stub",
        "checkcast_arraycopy",
        "SafepointBlob",
        "_new_instance_Java",
    ] {
        let reported = events.iter().filter(|load| load.name == name);
        let Some(address) = reported.map(|load| load.address).min() else {
            panic!("{jdk:?}: no event for {name}");
        };
        let is_found = walk
            .iter()
            .any(|load| load.name == name && load.address == address);
        assert!(is_found, "{jdk:?}: no {name}");
    }
    assert!(has_load(walk, "I2C/C2I adapters"));
    // JDK 17 reports its stubs itself, and names each one for virtual calls.
    if jdk != Jdk::Old17 {
        assert!(has_load(walk, "vtable chunks"));
    }
}

/// No event tells of the end of a method that a walk has found.
#[test]
fn code_that_a_walk_has_found_is_not_named_once_it_is_gone() {
    for jdk in [Jdk::Old8, Jdk::V8, Jdk::V11, Jdk::Old17] {
        let sandbox = Sandbox::new();
        let churn = Churn {
            classes: 100_000,
            microseconds_each: 30_000,
            unload_every: 5,
            log: ChurnLog::Live,
        };
        let mut jvm = sandbox.start(args![java(jdk), SMALL_CODE_CACHE, SMALL_HEAP, churn]);
        sleep_ms(500);
        sandbox.attach(jvm.pid(), "");
        sandbox.run(args![
            "perf",
            RECORD,
            "-o perf.data -p",
            jvm.pid(),
            "sleep 2"
        ]);
        sandbox.detach(jvm.pid());
        jvm.kill();
        let log = jvm.rest_of_output();
        sandbox.inject("");
        let names = ChurnNames::of(&log, &sandbox.script("ours.data"));
        // On a busy machine the JVM runs less, and a walk of its code comes later.
        assert!(names.right > 150, "{jdk:?}: {names:?}");
        assert_eq!(names.wrong, 0, "{jdk:?}: {names:?}");
        assert!(names.unnamed * 5 < names.total, "{jdk:?}: {names:?}");
    }
}

#[test]
fn a_jdk_8_on_which_method_events_can_crash_is_recorded_without_them() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        jitprof(),
        "record --stacks full -F 999 -o a.txt --",
        java(Jdk::Old8),
        HOT,
        "400"
    ]);
    assert!(!output.stderr.contains("can crash"), "{}", output.stderr);
    // The inlined frame shows that the compilers record scopes between safepoints, as they do for
    // the event.
    let callers = "demo.Hot.main(java.lang.String[]);demo.Hot.outer(int);demo.Mixer.relay(int)";
    let chain = format!("{callers};{SPIN};demo.Mixer.mix");
    assert!(sandbox.stacks("").count_with(&chain) > 50);
}

#[test]
fn doctor_names_the_bugs_that_are_avoided() {
    let path = path_starting_with(&Jdk::Old8.home().join("bin"));
    let report = Sandbox::new()
        .run(args!["env", path, jitprof(), "doctor"])
        .stdout;
    assert!(
        report.contains("avoids its known bugs JDK-8212155, JDK-8305165"),
        "{report}"
    );
}
