//! What holds the live objects.

use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after, page_inspector, tool};
use crate::{args, on_every_jdk};

on_every_jdk!(each_kind_of_holder_under_every_collector);

/// An array of `Keepers` is 32 times this interval, so it is as good as always sampled.
const FLAGS: &str = "--live --holders --alloc-interval 8K";
const ARRAY_BYTES: f64 = 262_144.0;

/// The ends of the paths to the arrays of `Keepers`.
const PATHS: [&str; 17] = [
    "static Keepers.HASH",
    "static Keepers.LINKED_HASH",
    "static Keepers.TREE",
    "static Keepers.CONCURRENT",
    "static Keepers.ARRAY",
    "static Keepers.LINKED",
    "static Keepers.DEQUE",
    "static Keepers.SET",
    "static Keepers.chain;Keepers$Link.next;Keepers$Link.value",
    "static Keepers.derived;Keepers$Base.inherited",
    "static Keepers.derived;Keepers$Derived.own",
    "static Keepers$MoreConstants.IN_INTERFACE",
    "static Keepers.near",
    "static Keepers.shared",
    "ClassValue of Keepers$Link",
    "local in Keepers.holdInLocals(java.util.concurrent.CountDownLatch)",
    "java.lang.Thread.threadLocals",
];

#[track_caller]
fn check_each_kind(route: Route, jdk: Jdk, jvm_flags: &str, small_elements: u32) {
    let sandbox = Sandbox::new();
    let mut paths = PATHS.to_vec();
    let mut program = format!("-Xmx1g {jvm_flags} Keepers {small_elements}");
    if jdk.release() >= 21 {
        program += " virtual";
        paths.push("local in Keepers.holdInVirtualThread(java.util.concurrent.CountDownLatch)");
    }
    let recorded = sandbox.record_truth(route, jdk, FLAGS, &program);
    let context = format!("{route:?}, {program}: {}", recorded.said);
    assert_eq!(recorded.truth, "done\n", "{context}");
    assert!(!recorded.said.contains("warning"), "{context}");

    let stacks = sandbox.stacks("--holders");
    let arrays = stacks.iter().filter(|it| it.has_frame_with("float[]"));
    let arrays: Vec<_> = arrays.collect();
    for path in &paths {
        let found = stacks.count_ending_in(&format!("{path};float[]"));
        // The size of a header depends on the collector.
        let context = format!("{path} in {context}{arrays:#?}");
        assert_near(found, ARRAY_BYTES, 0.01, &context);
    }
    // Of the arrays that nothing strong holds, one has a soft reference, and so may survive a collection.
    if stacks.count_ending_in("[not reached];float[]") > 0 {
        assert_near(
            stacks.count_ending_in("[not reached];float[]"),
            ARRAY_BYTES,
            0.01,
            &context,
        );
        paths.push("[not reached]");
    }
    assert_eq!(arrays.len(), paths.len(), "{context}{arrays:#?}");
    assert_eq!(stacks.total(), sandbox.stacks("-e alloc:live").total());
    assert_eq!(stacks.count_with("[unknown holder]"), 0, "{context}");
}

#[test]
fn each_kind_of_holder_is_named() {
    check_each_kind(Route::Attach, Jdk::V25, "-Xcheck:jni", 100);
    check_each_kind(Route::Command, Jdk::V11, "-Xcheck:jni", 100);
}

fn each_kind_of_holder_under_every_collector(jdk: Jdk) {
    if jdk == Jdk::V8 {
        let record = args![jitprof(), "record", FLAGS, "--", java(jdk), "Empty"];
        let output = Sandbox::new().try_run(record);
        output.says(1, &["cannot sample allocations"]);
        return;
    }
    for collector in jdk.collectors() {
        for route in Route::BOTH {
            // Collections of this size are walked without a tag for each element.
            check_each_kind(route, jdk, &collector.join(" "), 50_000);
        }
    }
}

#[test]
fn the_map_that_keeps_one_in_ten_is_the_widest_branch_in_every_format() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_truth(Route::Command, Jdk::V21, FLAGS, "TwoMaps 50000");
    assert!(recorded.said.contains("for up to 10s"));
    assert_eq!(
        sandbox.run(args!["perf evlist"]).stdout,
        "alloc:live\nalloc:holders\n"
    );
    let stacks = sandbox.stacks("--holders");
    stacks.assert_percent(90, |path| path.starts_with("static TwoMaps.FAILED;"));
    let bodies = "static TwoMaps.FAILED;TwoMaps$Request.body;byte[]";
    let found = stacks.count(|path| path == bodies);
    // The leak gets about 2,000 samples.
    assert_near(
        found,
        number_after("leaked ", &recorded.truth),
        10.0,
        bodies,
    );

    let text = sandbox.read("a.txt");
    let tree = text.lines().skip_while(|&line| line != "What holds it");
    let names: Vec<_> = tree.skip(2).take(3).map(|row| &row[36..]).collect();
    let expected = [
        "static TwoMaps.FAILED",
        "  TwoMaps$Request.body",
        "    byte[]",
    ];
    assert_eq!(names, expected, "{text}");

    for file in ["a.jfr", "a.pb.gz", "a.svg", "a.json", "a.html"] {
        sandbox.run(args![jitprof(), "report --holders -o", file]);
    }
    for file in ["a.jfr", "a.pb.gz"] {
        let again = sandbox.stacks(&format!("--holders -i {file}"));
        assert_eq!(again.count(|path| path == bodies), found, "{file}");
    }
    let jfr = args![Jdk::V21.tool("jfr"), "print --events HeldObject a.jfr"];
    let pprof = args![tool("pprof"), "-top -sample_index held_space a.pb.gz"];
    // The keys select the widest box below the root.
    let page = args![page_inspector(), "a.html --keys ArrowDown,ArrowDown"];
    let shown = sandbox.run(page).stdout;
    assert!(shown.contains("MB) static TwoMaps.FAILED"), "{shown}");
    assert!(shown.contains("Holders"), "{shown}");
    let texts = [jfr, pprof].map(|reader| sandbox.run(reader).stdout);
    for text in texts
        .into_iter()
        .chain(["a.svg", "a.json"].map(|file| sandbox.read(file)))
    {
        assert!(text.contains("static TwoMaps.FAILED"), "{text}");
    }
    sandbox
        .try_run(args![jitprof(), "report --holders -e lock -o b.txt"])
        .says(1, &["no holders of locks"]);
}

#[test]
fn what_the_pause_has_not_reached_is_marked_and_still_counts() {
    let sandbox = Sandbox::new();
    for route in Route::BOTH {
        let flags = "--live --holders --holders-pause 1ms --alloc-interval 16K";
        let recorded = sandbox.record_truth(route, Jdk::V17, flags, "FullHeap 32 16");
        for part in ["for up to 1ms", "Raise --holders-pause"] {
            assert!(recorded.said.contains(part), "{}", recorded.said);
        }
        let stacks = sandbox.stacks("--holders");
        stacks.assert_percent(50, |path| path.starts_with("[not reached];"));
        // The heap has about 2,000 samples, and the program has allocated more than it keeps.
        assert_near(stacks.total(), f64::from(32 << 20), 15.0, "all");
    }
}

#[test]
fn a_large_heap_has_whole_paths() {
    let sandbox = Sandbox::new();
    // The map has more entries than the walk may have tags.
    let flags = "--live --holders --holders-pause 2m";
    sandbox.record_truth(Route::Attach, Jdk::V21, flags, "-Xmx1g FullHeap 400 16");
    let stacks = sandbox.stacks("--holders");
    stacks.assert_percent(98, |path| path.starts_with("static FullHeap.SESSIONS;"));
    assert_eq!(stacks.count_with("[unknown holder]"), 0);
    // A session's payload and its name's bytes have the same class and the same size.
    for path in [
        "Session.payload;byte[]",
        "Session.name;java.lang.String.value;byte[]",
    ] {
        assert_near(stacks.count_ending_in(path), 80e6, 40.0, path);
    }
}
