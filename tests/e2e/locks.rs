//! Lock profiles.

use crate::on_every_jdk;
use crate::support::jdks::Jdk;
use crate::support::number_after;
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};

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
    let periods = sandbox.run(crate::args!["perf script -G -F period"]).stdout;
    let shortest = periods
        .split_whitespace()
        .map(|word| word.parse::<u64>().unwrap())
        .min();
    assert!(shortest.unwrap() >= 10_000);
    assert!(sandbox.stacks("").count_ending_in(MONITOR) > 500_000);
}
