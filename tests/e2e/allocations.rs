//! Allocation profiles.

use crate::support::jdks::{Jdk, java};
use crate::support::programs::line_of;
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after};
use crate::{args, on_every_jdk};

on_every_jdk!(
    each_place_has_its_true_bytes,
    sizes_that_take_turns_have_their_true_bytes,
    the_leak_is_on_top_under_every_collector
);

fn each_place_has_its_true_bytes(jdk: Jdk) {
    if jdk == Jdk::V8 {
        return says_before_anything_runs_that_it_cannot();
    }
    let sandbox = Sandbox::new();
    for route in Route::BOTH {
        // Each place gets about 8,000 samples, so 5% is over four standard deviations.
        let recorded = sandbox.record_truth(
            route,
            jdk,
            "-e alloc",
            "-XX:+UseParallelGC -Xmx1g Allocations 4000",
        );
        let each = number_after("each ", &recorded.truth);
        let stacks = sandbox.stacks("--names short");
        for end in ["small;byte[]", "medium;int[]", "large;char[]"] {
            let stack = format!("Allocations.main;Allocations.{end}");
            assert_near(
                stacks.count(|found| found == stack),
                each,
                5.0,
                &format!("{route:?}, {end}"),
            );
        }

        let text = sandbox.read("a.txt");
        let row = text
            .lines()
            .find(|line| line.ends_with("  byte[]"))
            .unwrap();
        let objects = row.split_whitespace().nth(3).unwrap().parse().unwrap();
        assert_near(objects, each / 64.0, 5.0, row);
        let line = format!(
            "Allocations.small():{};byte[]",
            line_of("Allocations.java", "small")
        );
        assert_eq!(
            sandbox.stacks("--lines").count_ending_in(&line),
            stacks.count_ending_in("small;byte[]")
        );
    }
}

/// Left to itself, the JVM gives the small ones up to three times their bytes (JDK-8356372).
fn sizes_that_take_turns_have_their_true_bytes(jdk: Jdk) {
    if jdk == Jdk::V8 {
        return assert_jdk_8_refuses("-e alloc");
    }
    let sandbox = Sandbox::new();
    let mut cases = vec![
        (Route::Command, "MixedSizes 4200 8 64"),
        (Route::Attach, "MixedSizes 4200 1 512"),
        (Route::Command, "-Dthreads=platform MixedSizes 1400 2 64"),
    ];
    if jdk.release() >= 21 {
        cases.push((Route::Command, "-Dthreads=virtual MixedSizes 1400 2 64"));
    }
    for (route, program) in cases {
        let program = format!("-XX:+UseG1GC -Xmx256m {program}");
        let recorded = sandbox.record_truth(route, jdk, "-e alloc", &program);
        let stacks = sandbox.stacks("");
        // Each size gets over 900 samples, so 15% is over four standard deviations.
        for size in ["large", "small"] {
            assert_near(
                stacks.count_with(&format!("MixedSizes.{size}")),
                number_after(&format!("{size} "), &recorded.truth),
                15.0,
                &format!("{size} of {program}"),
            );
        }
    }
}

#[track_caller]
fn assert_jdk_8_refuses(flags: &str) {
    let record = args![jitprof(), "record", flags, "--", java(Jdk::V8), "Empty"];
    Sandbox::new()
        .try_run(record)
        .says(1, &["cannot sample allocations"]);
}

fn says_before_anything_runs_that_it_cannot() {
    let sandbox = Sandbox::new();
    let record = args![jitprof(), "record -o a.txt -e alloc"];
    let output = sandbox.try_run(args![record, "--", java(Jdk::V8), "Allocations 1"]);
    assert_eq!(
        output
            .says(1, &["JDK 8 cannot sample allocations", "--all"])
            .stdout,
        ""
    );

    let jvm = sandbox.start(args![java(Jdk::V8), "-Dgate=never Allocations 1"]);
    sandbox
        .try_run(args![record, "-p", jvm.pid()])
        .says(1, &["JDK 8 cannot sample allocations"]);

    for route in Route::BOTH {
        let recorded = sandbox.record_truth(route, Jdk::V8, "--all", "Contention 500");
        assert_eq!(
            recorded
                .said
                .matches("allocations are not recorded")
                .count(),
            1
        );
        assert_eq!(
            sandbox.run(args!["perf evlist"]).stdout,
            "cpu-clock\nwall\nlock\n"
        );
        assert!(sandbox.stacks("-e lock").total() > 0);
    }

    // We cannot know which JVM a script will start, so its agent says it.
    let script = args!["env", java(Jdk::V8), "Contention 300"];
    let output = sandbox.run(args![jitprof(), "record -o a.txt --all --", script]);
    output.says(0, &["allocations are not recorded"]);
}

fn the_leak_is_on_top_under_every_collector(jdk: Jdk) {
    if jdk == Jdk::V8 {
        return assert_jdk_8_refuses("--live");
    }
    let sandbox = Sandbox::new();
    for collector in jdk.collectors() {
        for route in Route::BOTH {
            let program = format!("-Xmx256m {} Allocations 500", collector.join(" "));
            let recorded =
                sandbox.record_truth(route, jdk, "--live --alloc-interval 32K", &program);
            let context = format!("{route:?}, {collector:?}");
            let stacks = sandbox.stacks("-e alloc -I Allocations.(small|medium|large|leak)");
            let leaked = stacks.count_ending_in("Allocations.leak();long[]");
            // The leak gets about 130 samples.
            assert_near(
                leaked,
                number_after("leaked ", &recorded.truth),
                45.0,
                &context,
            );
            assert!(leaked * 10 > stacks.total() * 9, "{context}: {stacks:?}");
        }
    }
}

/// Each of the pool's threads has drawn its first sample before the interval is set.
#[test]
fn older_threads_have_their_true_bytes_at_any_interval() {
    let sandbox = Sandbox::new();
    // The bound is over four standard deviations for both.
    for (interval, kilobytes) in [("16M", 12_000), ("1K", 512)] {
        let flags = format!("-e alloc --alloc-interval {interval}");
        let program = format!("-XX:+UseParallelGC -Xmx1g AllocatingPool 400 {kilobytes}");
        let recorded = sandbox.record_truth(Route::Attach, Jdk::V25, &flags, &program);
        let found = sandbox.stacks("").count_with("AllocatingPool.allocate");
        assert_near(
            found,
            number_after("total ", &recorded.truth),
            25.0,
            interval,
        );
    }
}

#[test]
fn a_program_does_not_begin_before_its_recording() {
    let sandbox = Sandbox::new();
    // The script stops jitprof for longer than the program runs, as a busy machine might.
    let script = "kill -STOP $PPID\n(sleep 0.6; kill -CONT $PPID) &\nexec \"$@\"\n";
    sandbox.write("hold-up.sh", script);
    sandbox.run(args![
        jitprof(),
        "record -e alloc -o a.txt -- sh hold-up.sh",
        java(Jdk::V21),
        "-Dballast=16000000 Work 1 1"
    ]);
    let stacks = sandbox.stacks("--names short");
    assert_near(
        stacks.count_ending_in("Work.main;byte[]"),
        16e6,
        1.0,
        "ballast",
    );
}

#[test]
fn a_program_does_not_wait_for_a_delayed_recording() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record --delay 1900ms -e cpu,alloc -o a.txt --",
        java(Jdk::V21),
        "-Dballast=16000000 Work 5000 1"
    ]);
    assert!(sandbox.stacks("").count_with("Work.parse") > 0);
    // This fails if there is no allocation sample at all.
    let report = sandbox.try_run(args![
        jitprof(),
        "report -e alloc --names short --format collapsed"
    ]);
    assert!(
        !report.stdout.contains("Work.main;byte[]"),
        "{}",
        report.stdout
    );
}

/// A major collection frees no method unless a class is unloaded or has been redefined.
#[test]
fn stacks_are_whole_however_often_the_jvm_collects() {
    let sandbox = Sandbox::new();
    let record = "record -e alloc --alloc-interval 1K -o a.txt --";
    let jvm = args![java(Jdk::usual()), "-XX:+UseSerialGC Collected 500"];
    sandbox.run(args![jitprof(), record, jvm]);
    let stacks = sandbox.stacks("--thread main");
    assert!(stacks.count_with("Collected.callMany(") > 0, "{stacks:?}");
    assert_eq!(stacks.count_with("[unknown caller]"), 0, "{stacks:?}");
}
