//! What holds up a whole JVM or a thread without any call of the program's: pauses, safepoints and page faults.

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after};

const LOG: &str = "-Xlog:gc,gc+phases,safepoint:file=gc.log";

/// The microseconds of each pause that the JVM has logged. A safepoint with two collections is one pause.
fn logged_pauses(log: &str) -> Vec<f64> {
    let microseconds_of = |line: &str| {
        1e3 * line
            .rsplit(' ')
            .next()
            .unwrap()
            .trim_end_matches("ms")
            .parse::<f64>()
            .unwrap()
    };
    let sums = log.split("Reaching safepoint").map(|part| {
        let lines = part
            .lines()
            .filter(|line| line.contains(" Pause ") && line.ends_with("ms"));
        lines.map(microseconds_of).sum()
    });
    sums.filter(|&sum| sum > 0.0).collect()
}

/// The microseconds after `label` in the line of each safepoint.
fn logged_safepoints(log: &str, label: &str) -> Vec<f64> {
    let lines = log
        .lines()
        .filter(|line| line.contains("Reaching safepoint"));
    lines.map(|line| number_after(label, line) / 1e3).collect()
}

pub fn facts_in(sandbox: &Sandbox, flags: &str) -> Value {
    let json = sandbox
        .run(args![jitprof(), "report --format json", flags])
        .stdout;
    serde_json::from_str::<Value>(&json).unwrap()["jvms"][0].clone()
}

#[track_caller]
fn assert_stops(found: &Value, logged: &[f64], context: &str) {
    // The JVM's own log takes some of each stop.
    const SLACK_PER_STOP: f64 = 300.0;
    let is_near = |key: &str, truth: f64, stops: usize| {
        (1e6 * found[key].as_f64().unwrap() - truth).abs()
            <= 0.1 * truth + SLACK_PER_STOP * stops as f64
    };
    let count = found["count"].as_u64().unwrap() as usize;
    let longest = logged.iter().copied().fold(0.0, f64::max);
    assert!(
        count.abs_diff(logged.len()) <= 1
            && is_near("seconds", logged.iter().sum(), count)
            && is_near("longest_seconds", longest, count),
        "{context}: {found} for {logged:?}"
    );
}

fn assert_true_pauses(jdk: Jdk, collector: &str) {
    let sandbox = Sandbox::new();
    sandbox.record_truth(
        Route::Command,
        jdk,
        "-e wall",
        &format!("{collector} -Xmx200m {LOG} Stops gc 12"),
    );
    let (log, facts, context) = (
        sandbox.read("gc.log"),
        facts_in(&sandbox, ""),
        format!("{jdk:?} {collector}"),
    );
    let pauses = logged_pauses(&log);
    assert_stops(&facts["gc_pauses"], &pauses, &context);
    assert_stops(
        &facts["safepoints"],
        &logged_safepoints(&log, "Total: "),
        &context,
    );
    assert_stops(
        &facts["time_to_safepoint"],
        &logged_safepoints(&log, "Reaching safepoint: "),
        &context,
    );
    assert!(
        collector.contains(facts["collector"].as_str().unwrap()),
        "{facts}"
    );
    assert_eq!(facts["heap_limit_bytes"], 200 << 20);
    assert!(
        (40 << 20..200 << 20).contains(&facts["heap_used_bytes"].as_u64().unwrap()),
        "{facts}"
    );

    let full = logged_pauses(
        &Vec::from_iter(log.lines().filter(|line| line.contains("Pause Full"))).join("\n"),
    );
    let stacks = sandbox.stacks("--thread worker");
    if !full.is_empty() {
        let paused =
            stacks.count(|stack| stack.contains("Stops.lambda") && stack.ends_with("[gc pause]"));
        assert_near(paused, full.iter().sum(), 10.0, &context);
    }
    stacks.assert_percent(97, |stack| !stack.ends_with("[system call]"));
    // Code that is first seen in a pause is in doubt after it, and one pause has up to 4% of the time.
    stacks.assert_percent(93, |stack| !stack.contains("[unknown caller]"));
}

#[test]
fn pauses_are_as_the_jvm_logs_them() {
    assert_true_pauses(Jdk::V25, "-XX:+UseG1GC");
}

#[test]
fn pauses_are_true_under_every_collector() {
    for jdk in [Jdk::V17, Jdk::V21, Jdk::V25] {
        for flags in jdk.collectors() {
            assert_true_pauses(jdk, &flags.join(" "));
        }
    }
}

#[test]
fn old_jvms_have_their_pauses_too() {
    for jdk in [Jdk::V8, Jdk::V11] {
        let sandbox = Sandbox::new();
        sandbox.record_truth(
            Route::Attach,
            jdk,
            "-e wall",
            "-XX:+UseSerialGC Stops gc 12",
        );
        let facts = facts_in(&sandbox, "");
        assert!(
            facts["version"]
                .as_str()
                .unwrap()
                .starts_with(&jdk.release().to_string()),
            "{facts}"
        );
        let stacks = sandbox.stacks("--thread worker");
        let paused =
            stacks.count(|stack| stack.ends_with("[gc pause]") && stack.contains("Stops.lambda"));
        assert_eq!(stacks.count_ending_in("[idle]"), 0, "{jdk:?}");
        assert_near(
            paused,
            1e6 * facts["gc_pauses"]["seconds"].as_f64().unwrap(),
            12.0,
            &format!("{jdk:?}"),
        );
    }
}

fn assert_culprit(tool: fn(&Sandbox) -> Vec<String>, route: Route, jdk: Jdk) {
    let sandbox = Sandbox::new();
    let log = if jdk.release() >= 17 { LOG } else { "" };
    sandbox.record_truth_with(
        tool(&sandbox),
        route,
        jdk,
        "-e ttsp,wall",
        &format!("-XX:+UseSerialGC {log} Stops slow 12"),
    );
    let truth = match log {
        "" => {
            1e6 * facts_in(&sandbox, "")["time_to_safepoint"]["seconds"]
                .as_f64()
                .unwrap()
        }
        _ => logged_safepoints(&sandbox.read("gc.log"), "Reaching safepoint: ")
            .iter()
            .sum(),
    };
    // A thread dump takes little time once the threads have stopped.
    let in_all = 1e6
        * facts_in(&sandbox, "")["safepoints"]["seconds"]
            .as_f64()
            .unwrap();
    assert_near(in_all as u64, truth, 20.0, "whole safepoints");
    let stacks = sandbox.stacks("-e ttsp");
    assert_near(stacks.total(), truth, 10.0, &format!("{jdk:?}, {route:?}"));
    stacks.assert_percent(90, |stack| stack.contains("Stops.longLoop("));
    let of_main = sandbox.stacks("-e wall -I getAllStackTraces");
    of_main.assert_percent(70, |stack| stack.ends_with("[safepoint]"));

    sandbox.run(args![jitprof(), "report -o a.jfr"]);
    assert_eq!(
        sandbox
            .stacks("-i a.jfr -e ttsp")
            .count_with("Stops.longLoop("),
        stacks.count_with("Stops.longLoop(")
    );
}

#[test]
fn ttsp_names_the_code_that_holds_up_a_safepoint() {
    assert_culprit(|_| args![jitprof()], Route::Command, Jdk::V21);
}

#[test]
fn ttsp_works_on_old_jvms_and_where_only_the_agent_may_read() {
    assert_culprit(|_| args![jitprof()], Route::Attach, Jdk::V8);
    assert_culprit(|_| args![jitprof()], Route::Command, Jdk::V11);
    assert_culprit(|_| args![jitprof()], Route::Command, Jdk::V17);
    assert_culprit(
        |sandbox| args![sandbox.preloading("refuse_memory"), jitprof()],
        Route::Attach,
        Jdk::V25,
    );
}

#[test]
fn a_wait_for_a_mapped_file_is_a_page_fault() {
    // The folder for temporary files may be in memory.
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (sandbox, file) = (Sandbox::new(), on_disk.path().join("cold"));
    sandbox.run(args![
        "dd if=/dev/urandom bs=1M count=300 conv=fsync",
        format!("of={}", file.display())
    ]);
    sandbox.run(args![
        "dd iflag=nocache count=0",
        format!("if={}", file.display())
    ]);
    let recorded = sandbox.record_truth(
        Route::Command,
        Jdk::usual(),
        "-e wall",
        &format!("ColdFile {}", file.display()),
    );
    let stacks = sandbox.stacks("--thread main");
    let waited = number_after("waited ", &recorded.truth);
    assert_near(
        stacks.count_ending_in("[page fault]"),
        waited,
        35.0,
        "all faults",
    );
    assert!(
        stacks.count(|stack| stack.contains("ColdFile.lookUp(") && stack.ends_with("[page fault]"))
            as f64
            > waited / 2.0
    );
}

#[test]
fn every_report_has_the_facts_and_none_has_a_secret() {
    let sandbox = Sandbox::new();
    let program = args![
        java(Jdk::V21),
        "-Dpassword=hunter2 -XX:+UseSerialGC -Xmx200m Stops gc 2 hunter2"
    ];
    for sampler in ["perf", "direct"] {
        sandbox.run(args![
            jitprof(),
            "record --title t -o a.txt --sampler",
            sampler,
            "--",
            program
        ]);
        let text = sandbox.read("a.txt");
        for part in [
            "JDK 21.0.",
            "collector Serial",
            "200.00 MB allowed",
            ", the longest ",
        ] {
            assert!(text.contains(part), "{sampler}: no {part} in {text}");
        }
    }
    let facts = facts_in(&sandbox, "");
    assert!(
        facts["gc_pauses"]["count"].as_u64().unwrap() >= 2,
        "{facts}"
    );
    for file in ["a.jfr", "a.pb.gz", "a.html", "a.json"] {
        sandbox.run(args![jitprof(), "report -o", file]);
        assert!(
            !String::from_utf8_lossy(&sandbox.read_bytes(file)).contains("hunter2"),
            "{file}"
        );
    }
    assert_eq!(facts_in(&sandbox, "-i a.jfr"), facts);
    assert_eq!(facts_in(&sandbox, "-i a.pb.gz"), facts);
    assert!(sandbox.read("a.html").contains("collector Serial"));
    let printed = sandbox
        .run(args![
            Jdk::V21.tool("jfr"),
            "print --events jitprof.JVM a.jfr"
        ])
        .stdout;
    assert!(printed.contains("collector Serial"), "{printed}");

    sandbox.run(args![
        jitprof(),
        "record --no-agent -o a.txt --",
        java(Jdk::V21),
        "-XX:-UsePerfData Watched work 100"
    ]);
    let facts = facts_in(&sandbox, "");
    assert!(
        ["gc_pauses", "safepoints", "heap_used_bytes"]
            .iter()
            .all(|key| facts[key].is_null()),
        "{facts}"
    );
}

#[test]
fn the_agents_thread_does_not_hold_up_the_exit() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(Route::Command, Jdk::V21, "-e wall,lock", "Stops gc 1");
    // An exit that waits for a thread does so at a safepoint, for 0.3 s.
    assert!(
        sandbox
            .stacks("-e wall --thread worker")
            .count_ending_in("[safepoint]")
            < 250_000
    );
}
