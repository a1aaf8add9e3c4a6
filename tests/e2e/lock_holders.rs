//! Waits that do not end, deadlocks, and what the holder of a lock does.

use crate::args;
use crate::stalls::facts_in;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after, wait_until};

const LINKS: [&str; 4] = [
    "\"forth\" waits for a Deadlocks$Account that \"back\" holds",
    "\"back\" waits for a Deadlocks$Account that \"forth\" holds",
    "\"booker\" waits for a java.util.concurrent.locks.ReentrantLock that \"auditor\" holds",
    "\"auditor\" waits for a Deadlocks$Ledger that \"booker\" holds",
];

#[track_caller]
fn assert_deadlocks_on_top(text: &str) {
    assert!(
        text.contains("\nFindings\n- Deadlock of 2 threads"),
        "{text}"
    );
    assert_eq!(text.matches("Deadlock of").count(), 2, "{text}");
    for part in LINKS
        .into_iter()
        .chain(["at Deadlocks.transfer(Deadlocks$Account, Deadlocks$Account):3"])
    {
        assert!(text.contains(part), "no {part} in {text}");
    }
}

fn assert_earlier_deadlocks_count(jdk: Jdk, flags: &str, kind: &str) {
    println!("{jdk:?} {flags} {kind}");
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![
        java(jdk),
        flags,
        "-Djdk.virtualThreadScheduler.parallelism=8 Deadlocks",
        kind,
        "100000"
    ]);
    sandbox.run(args![
        jitprof(),
        "record -e lock -d 1s -o a.txt -p",
        jvm.pid()
    ]);
    let text = sandbox.read("a.txt");
    assert_deadlocks_on_top(&text);
    let recorded = 1e6 * number_after(" over ", &text);
    let stacks = sandbox.stacks("");
    assert_eq!(stacks.count_with("[unknown caller]"), 0, "{text}");
    for (method, class, threads) in [
        ("transfer", "$Account", 2.0),
        ("book", "ReentrantLock", 1.0),
        ("audit", "$Ledger", 1.0),
    ] {
        let waited = stacks.count(|stack| {
            stack.contains(&format!("Deadlocks.{method}(")) && stack.ends_with(class)
        });
        assert_near(waited, threads * recorded, 10.0, method);
    }
}

#[test]
fn a_deadlock_from_before_the_recording_is_named_and_counts() {
    assert_earlier_deadlocks_count(Jdk::V8, "-Dunloads=true", "platform");
    assert_earlier_deadlocks_count(Jdk::V25, "-Dunloads=true", "platform");
}

#[test]
fn deadlocks_are_found_on_every_jdk_and_among_virtual_threads() {
    for jdk in Jdk::RECENT {
        for flags in jdk.collectors().into_iter().chain([args!["-Xcheck:jni"]]) {
            assert_earlier_deadlocks_count(jdk, &flags.join(" "), "platform");
        }
    }
    assert_earlier_deadlocks_count(
        Jdk::V21,
        "-XX:+UnlockExperimentalVMOptions -XX:LockingMode=2",
        "platform",
    );
    assert_earlier_deadlocks_count(Jdk::V25, "-XX:+UseCompactObjectHeaders", "platform");
    assert_earlier_deadlocks_count(Jdk::V21, "", "virtual");
    assert_earlier_deadlocks_count(Jdk::V25, "", "virtual");
    assert_earlier_deadlocks_count(Jdk::V25, "-XX:+UseCompactObjectHeaders", "virtual");
}

#[test]
fn a_deadlock_is_in_every_kind_of_report_and_in_each_period_of_a_watch() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(Route::Command, Jdk::V21, "-e wall", "Deadlocks platform 0");
    assert_deadlocks_on_top(&sandbox.read("a.txt"));
    assert_eq!(
        facts_in(&sandbox, "")["deadlocks"][0]["threads"][0]["name"],
        "forth"
    );
    sandbox.run(args![jitprof(), "report -o a.jfr"]);
    assert_deadlocks_on_top(&sandbox.run(args![jitprof(), "report -i a.jfr"]).stdout);

    let jvm = sandbox.start(args![java(Jdk::V21), "Deadlocks platform 100000"]);
    let watch = sandbox.watch(args!["-e lock --every 1s --to profiles -p", jvm.pid()]);
    watch.wait_for("has a deadlock between these threads: forth, back");
    wait_until(|| sandbox.profiles("lock").len() >= 2);
    watch.stop().success();
    assert_deadlocks_on_top(&sandbox.run(args![jitprof(), "report -i profiles"]).stdout);
    assert!(
        sandbox
            .stacks("-i profiles")
            .count_with("Deadlocks.transfer(")
            > 3_000_000
    );
}

fn assert_true_holders(route: Route, jdk: Jdk, kind: &str) {
    let sandbox = Sandbox::new();
    // More of a running virtual holder's time is not sampled, which leaves less room for chance.
    let time = if kind.ends_with("virtual") {
        6000
    } else {
        3500
    };
    let program = format!("-Djdk.virtualThreadScheduler.parallelism=8 Holders {time} {kind}");
    let recorded = sandbox.record_truth(route, jdk, "--holders", &program);
    let context = format!("{jdk:?}, {route:?}, {kind}");
    assert!(
        sandbox.read("a.txt").contains("samples of holders"),
        "{context}"
    );
    let stacks = sandbox.stacks("--holders");
    let [slow, quick] = ["slowQuery", "quickSum"].map(|method| stacks.count_with(method) as f64);
    let [true_slow, true_quick] =
        ["slow ", "quick "].map(|label| number_after(label, &recorded.truth));
    let points = 100.0 * (slow / (slow + quick) - true_slow / (true_slow + true_quick));
    assert!(points.abs() < 10.0, "{context}: off by {points:.1} points");
    stacks.assert_percent(80, |stack| stack.contains("Holders.hold("));
    assert_eq!(stacks.count_with("Holders.outside("), 0, "{context}");
    let of_threads = sandbox.stacks("--holders --threads");
    assert_eq!(of_threads.count_with("[java tid="), 0, "{context}");
    assert_near(
        stacks.total(),
        sandbox.stacks("-e lock").total() as f64,
        15.0,
        &context,
    );

    sandbox.run(args![jitprof(), "report -o a.jfr"]);
    assert_eq!(
        sandbox
            .stacks("-i a.jfr --holders")
            .count_ending_in("Table"),
        stacks.count_ending_in("Table")
    );
}

#[test]
fn the_holders_of_a_monitor_have_their_shares() {
    assert_true_holders(Route::Command, Jdk::V25, "monitor platform");
}

#[test]
fn holders_are_true_for_every_kind_of_lock_and_thread() {
    for jdk in [Jdk::V8, Jdk::V17, Jdk::V21, Jdk::V25] {
        for lock in ["monitor", "lock"] {
            assert_true_holders(Route::Attach, jdk, &format!("{lock} platform"));
            if jdk.release() >= 21 {
                assert_true_holders(Route::Command, jdk, &format!("{lock} virtual"));
            }
        }
    }
}

#[test]
fn a_report_says_how_to_get_holders_that_were_not_recorded() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -e lock -o a.txt --",
        java(Jdk::usual()),
        "Empty"
    ]);
    sandbox
        .try_run(args![jitprof(), "report --holders"])
        .says(1, &["Record with --holders"]);
}
