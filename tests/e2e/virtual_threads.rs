//! Virtual threads in CPU, wall-clock, allocation and lock profiles.

use crate::args;
use crate::locks::assert_true_waits;
use crate::support::jdks::Jdk;
use crate::support::jdks::java;
use crate::support::jitprof;
use crate::support::number_after;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::{Route, assert_near};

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
        (Route::Command, "direct --virtual-threads"),
        (Route::Attach, "timer --virtual-threads"),
    ];
    for jdk in JDKS {
        for (route, sampler) in ways {
            let flags = format!("--all --alloc-interval 64K --sampler {sampler}");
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
fn frozen_frames_are_there_by_default_and_their_gap_is_marked_without_the_agent() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(Route::Command, Jdk::V25, "", "Handlers 700");
    assert_right_handlers(&sandbox.stacks("-t -I workFor"));

    let recorded = sandbox.record_truth(Route::Command, Jdk::V21, "--no-agent", "Handlers 500");
    assert!(
        recorded.said.contains("frames on the heap"),
        "{}",
        recorded.said
    );
    let stacks = sandbox.stacks("-I workFor");
    stacks.assert_percent(100, |stack| {
        stack.contains("[unknown caller]") || stack.contains("Handlers.handle")
    });
}

#[test]
fn frozen_frames_are_found_however_the_heap_is_laid_out() {
    let sandbox = Sandbox::new();
    for jdk in JDKS {
        let own = if jdk == Jdk::V21 {
            "-XX:+UseZGC -XX:+ZGenerational"
        } else {
            "-XX:+UseCompactObjectHeaders"
        };
        let others =
            [own, "-XX:-UseCompressedOops", "-Xint", "-Xcheck:jni"].map(|flags| args![flags]);
        for flags in jdk.collectors().into_iter().chain(others) {
            let program = format!("{} -Xmx256m Handlers 1000", flags.join(" "));
            let recorded = sandbox.record_truth(Route::Command, jdk, "-e cpu,wall", &program);
            println!("{jdk:?} {program}");
            assert!(!recorded.truth.contains("WARNING"), "{}", recorded.truth);
            let stacks = sandbox.stacks("-e cpu -I workFor");
            let fits = |stack: &str, handler: &Handler| {
                stack.contains(handler.method) == stack.contains(handler.work)
            };
            stacks.assert_percent(95, |stack| stack.contains("Handlers.handle"));
            stacks.assert_percent(100, |stack| {
                !stack.contains("Handlers.handle")
                    || HANDLERS.iter().all(|handler| fits(stack, handler))
            });
        }
    }
}

fn each_part_of_a_request_has_its_true_time(jdk: Jdk, route: Route) {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_truth(route, jdk, "-e wall", "Requests 2500");
    let stacks = sandbox.stacks("-t -I Requests.handle");
    let parts = [
        ("compute", "[running]"),
        ("nap", "[sleeping]"),
        ("query", "[parked]"),
        ("guarded", "[parked]"),
    ];
    let truth_of = |part: &str| number_after(&format!("{part} "), &recorded.truth);
    let truth: f64 = parts.iter().map(|(part, _)| truth_of(part)).sum();
    assert_near(stacks.total(), truth, 10.0, "all parts");
    for (part, state) in parts {
        let frame = format!("Requests.{part}(");
        let time = stacks.count_with(&frame);
        let points = 100.0 * (time as f64 / stacks.total() as f64 - truth_of(part) / truth);
        assert!(points.abs() < 5.0, "{part} is off by {points:.1} points");
        let in_state = stacks.count(|stack| stack.contains(&frame) && stack.ends_with(state));
        assert!(
            2 * in_state > time,
            "{part}: {in_state} of {time} in {state}"
        );
    }
    stacks.assert_percent(99, |stack| {
        stack.starts_with("[r\u{e9}qu\u{113}st tid=") && !stack.contains("ForkJoinWorkerThread")
    });
}

/// Forty threads that only compute share two carriers at most, so nearly all their time is the wait for one.
#[test]
fn a_thread_that_waits_for_a_carrier_is_runnable() {
    let sandbox = Sandbox::new();
    let program = "-Djdk.virtualThreadScheduler.parallelism=2 Yielders 1000";
    sandbox.record_truth(Route::Command, Jdk::V25, "-e wall", program);
    let stacks = sandbox.stacks("-I Yielders.work");
    stacks.assert_percent(85, |stack| stack.ends_with("[runnable]"));
}

#[test]
fn parked_threads_have_their_true_time_from_the_start() {
    each_part_of_a_request_has_its_true_time(Jdk::V25, Route::Command);
}

#[test]
fn parked_threads_have_their_true_time_after_an_attach() {
    each_part_of_a_request_has_its_true_time(Jdk::V21, Route::Attach);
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
