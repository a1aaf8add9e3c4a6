//! Virtual threads in CPU, allocation and lock profiles.

use crate::args;
use crate::locks::assert_true_waits;
use crate::support::jdks::Jdk;
use crate::support::jdks::java;
use crate::support::jitprof;
use crate::support::number_after;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::Route;

const JDKS: [Jdk; 2] = [Jdk::V21, Jdk::V25];

struct Handler {
    thread: &'static str,
    method: &'static str,
    work: &'static str,
}

const HANDLERS: [Handler; 2] = [
    Handler {
        thread: "[orders tid=",
        method: "handleOrder",
        work: "workForOrder",
    },
    Handler {
        thread: "[searches tid=",
        method: "handleSearch",
        work: "workForSearch",
    },
];

#[track_caller]
fn assert_right_handlers(stacks: &Stacks) {
    let is_right = |stack: &str| {
        HANDLERS.iter().any(|handler| {
            stack.starts_with(handler.thread)
                && stack.contains(handler.method)
                && stack.contains(handler.work)
        })
    };
    let is_wrong = |stack: &str| {
        HANDLERS.iter().any(|handler| {
            (stack.starts_with(handler.thread) || stack.contains(handler.method))
                && !stack.contains(handler.work)
        })
    };
    stacks.assert_percent(95, is_right);
    stacks.assert_percent(100, |stack| !is_wrong(stack));
}

#[test]
fn a_resumed_thread_has_its_own_handler_and_its_name() {
    let sandbox = Sandbox::new();
    let ways = [
        (Route::Command, "direct"),
        (Route::Attach, "direct"),
        (Route::Attach, "timer"),
    ];
    for jdk in JDKS {
        for (route, sampler) in ways {
            let flags = format!("--all --virtual-threads --alloc-interval 64K --sampler {sampler}");
            let recorded = sandbox.record_truth(route, jdk, &flags, "Handlers 2000");
            for event in ["cpu", "wall", "alloc"] {
                assert_right_handlers(&sandbox.stacks(&format!("-t -I workFor -e {event}")));
            }

            let share = |orders: f64, searches: f64| 100.0 * orders / (orders + searches);
            let truth = share(
                number_after("orders ", &recorded.truth),
                number_after("searches ", &recorded.truth),
            );
            let stacks = sandbox.stacks("-e cpu -I workFor");
            let found = share(
                stacks.count_with("handleOrder") as f64,
                stacks.count_with("handleSearch") as f64,
            );
            assert!(
                (found - truth).abs() < 10.0,
                "{jdk:?}, {route:?}, {sampler}: {found:.1}%, not {truth:.1}%"
            );
        }
    }
}

#[test]
fn without_the_flag_the_gap_is_marked_and_the_flag_is_named() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_truth(
        Route::Command,
        Jdk::V21,
        "-e cpu,alloc --alloc-interval 64K",
        "Handlers 1000",
    );
    assert!(
        recorded.said.contains("--virtual-threads"),
        "{}",
        recorded.said
    );
    let stacks = sandbox.stacks("-e cpu -I workFor");
    stacks.assert_percent(100, |stack| {
        stack.contains("[unknown caller]") || stack.contains("Handlers.handle")
    });
    assert_right_handlers(&sandbox.stacks("-e alloc -t -I workFor"));
}

#[test]
fn their_waits_for_locks_count() {
    let sandbox = Sandbox::new();
    for jdk in JDKS {
        for route in Route::BOTH {
            // On JDK 21 a wait for a monitor holds a carrier, and the others must not wait for one.
            let program = "-Djdk.virtualThreadScheduler.parallelism=8 Contention 1500 virtual";
            let recorded = sandbox.record_truth(route, jdk, "-e lock", program);
            assert_true_waits(&sandbox, &recorded.truth, &format!("{jdk:?}, {route:?}"));
            let stacks = sandbox.stacks("-t -I takeLock");
            stacks.assert_percent(100, |stack| stack.starts_with("[locker tid="));
        }
    }
}

#[test]
fn a_wait_as_the_carrier_has_the_virtual_threads_frames() {
    let sandbox = Sandbox::new();
    let jvm = args![
        java(Jdk::V21),
        "-Djdk.virtualThreadScheduler.parallelism=6 Sleepers 1000"
    ];
    sandbox.run(args![
        jitprof(),
        "record -e lock --lock-threshold 0 -o a.txt --",
        jvm
    ]);
    let stacks = sandbox.stacks("-I DelayedWorkQueue.offer");
    stacks.assert_percent(100, |stack| {
        stack.contains("Sleepers.napUntil(") && stack.contains("Unsafe.park(")
    });
}
