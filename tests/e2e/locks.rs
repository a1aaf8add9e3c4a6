//! Lock profiles.

use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, signal};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after, sleep_ms, tool, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(each_lock_has_its_true_waiting_time);

const MONITOR: &str = "Contention$Ledger";
const LOCK: &str = "java.util.concurrent.locks.ReentrantLock";

#[track_caller]
pub fn assert_true_waits(sandbox: &Sandbox, truth: &str, context: &str) {
    assert!(truth.starts_with("monitor "), "{context}: {truth}");
    let stacks = sandbox.stacks("-e lock");
    for (label, method, class) in [
        ("monitor ", "Contention.enterMonitor", MONITOR),
        ("lock ", "Contention.takeLock", LOCK),
    ] {
        let waited = stacks.count(|stack| stack.contains(method) && stack.ends_with(class));
        assert_near(
            waited,
            number_after(label, truth),
            10.0,
            &format!("{context}, {class}"),
        );
    }
    // The worker waits for work all the time, and only for a moment for its queue's lock.
    assert!(stacks.count_with("awaitWork") < 100_000, "{context}");
}

fn each_lock_has_its_true_waiting_time(jdk: Jdk) {
    let sandbox = Sandbox::new();
    for route in Route::BOTH {
        let recorded = sandbox.record_truth(route, jdk, "-e lock", "Contention 1500");
        assert_true_waits(&sandbox, &recorded.truth, &format!("{route:?}"));
    }
}

#[test]
fn a_threshold_leaves_out_the_shorter_waits() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(
        Route::Command,
        Jdk::V21,
        "--lock-threshold 10ms",
        "Contention 1000",
    );
    let periods = sandbox.run(args!["perf script -G -F period"]).stdout;
    let shortest = periods
        .split_whitespace()
        .map(|word| word.parse::<u64>().unwrap())
        .min();
    assert!(shortest.unwrap() >= 10_000);
    assert!(sandbox.stacks("").count_ending_in(MONITOR) > 500_000);
}

/// async-profiler sees `java.util.concurrent` as we do, by binding `Unsafe.park` to its own function.
#[test]
fn another_profiler_and_we_both_see_parks() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), "Contention 600000"]);
    let peer = |command: &str| {
        let load = args![Jdk::usual().tool("jcmd"), jvm.pid(), "JVMTI.agent_load"];
        sandbox.run(args![
            load,
            tool("libasyncProfiler.so"),
            format!("\"{command}\"")
        ]);
    };
    let stop_peer = || {
        peer("stop,collapsed,file=theirs.txt");
        let theirs = Stacks::parse(&sandbox.read("theirs.txt"));
        assert!(theirs.count_with("takeLock") > 0, "{theirs:?}");
    };
    let sees_parks = |flags: &str| {
        let stacks = sandbox.stacks(flags);
        assert!(stacks.count_ending_in(LOCK) > 50_000, "{flags}: {stacks:?}");
    };
    let record = args![jitprof(), "record -e lock -o a.txt -p", jvm.pid()];

    // It comes and goes during our recording.
    let log = std::fs::File::create(sandbox.path("record.log")).unwrap();
    let mut recorder = Running::spawn(sandbox.command(&record).stderr(log));
    wait_until(|| sandbox.read("record.log").contains("until Ctrl-C"));
    let began = std::time::Instant::now();
    peer("start,lock=0");
    sleep_ms(400);
    stop_peer();
    let after_peer = format!("--from {}ms", began.elapsed().as_millis() + 100);
    sleep_ms(700);
    signal(recorder.pid(), "INT");
    assert!(recorder.wait().success());
    sees_parks(&after_peer);

    // We come and go during its recording.
    peer("start,lock=0");
    sandbox.run(args![record, "-d 500ms"]);
    sees_parks("");
    stop_peer();

    sandbox.run(args![record, "-d 500ms"]);
    sees_parks("");
}

/// Its wrapper and our hook would call each other until the stack overflows.
#[test]
fn an_agent_that_wraps_every_binding_of_park_comes_to_no_harm() {
    let sandbox = Sandbox::new();
    let program = format!(
        "{} Contention 300",
        sandbox.native_agent("park_wrapping_agent")
    );
    for route in Route::BOTH {
        let recorded = sandbox.record_truth(route, Jdk::usual(), "-e lock", &program);
        assert!(recorded.truth.starts_with("monitor "), "{}", recorded.truth);
        assert!(
            recorded.said.contains("another agent wraps"),
            "{}",
            recorded.said
        );
        assert!(sandbox.stacks("").count_ending_in(MONITOR) > 0);
    }
}
