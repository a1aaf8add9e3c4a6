//! Judges what `guest.sh` has recorded on an arm64 kernel. `scripts/test-arm64.sh` runs both.
//! Each test has the name of its step there.

#[path = "../support/mod.rs"]
mod support;

use std::path::Path;

use support::chains::is_possible;
use support::number_after;
use support::programs::SPIN;
use support::stacks::Stacks;
use support::truth::assert_near;

fn result(name: &str) -> String {
    let folder = std::env::var_os("JITPROF_ARM64_RESULTS").expect("run this through scripts/");
    std::fs::read_to_string(Path::new(&folder).join(name)).expect(name)
}

fn stacks_of(step: &str) -> Stacks {
    Stacks::parse(&result(&format!("{step}.collapsed")))
}

#[test]
fn install_package() {
    let log = result("install_package.log");
    assert!(
        log.contains("Setting up jitprof") && !log.contains("jitprof: error"),
        "{log}"
    );
}

#[test]
fn stock_perf() {
    for script in ["stock_perf.script", "our_inject.script"] {
        let text = result(script);
        let samples = text.split("\n\n").filter(|sample| sample.contains(SPIN));
        let whole = support::share(samples, |sample| {
            sample.contains("demo.Hot.outer(int)") && sample.contains("JavaMain")
        });
        assert!(whole > 0.95, "{script}: {whole}");
    }
    let stacks = stacks_of("stock_perf");
    let called =
        stacks.count(|stack| stack.contains("demo.Hot.outer(int)") && stack.contains(SPIN));
    assert_near(called, stacks.count_with(SPIN) as f64, 3.0, "our report");
}

/// Of the main thread's stacks, those count that are not known to be from before `main`.
fn assert_chains_are_true(step: &str) {
    let stacks = stacks_of(step);
    assert_eq!(
        stacks.iter().find(|stack| !is_possible(&stack.frames)),
        None
    );
    let reaches_main = |stack: &str| stack.contains("JavaMain") && stack.contains("Chains.main(");
    let is_cut = |stack: &str| stack.contains("[unknown caller]") || stack.contains("[truncated]");
    let whole = stacks.count(|stack| reaches_main(stack) && !is_cut(stack));
    let may_be_in_main =
        |stack: &str| stack.starts_with("[main ") && !stack.contains("JNI_CreateJavaVM");
    let cut = stacks.count(|stack| may_be_in_main(stack) && is_cut(stack));
    let percent = 100.0 * whole as f64 / (whole + cut) as f64;
    println!("{step}: {percent:.1}% of {} stacks reach main", whole + cut);
    assert!(whole > 300 && percent >= 97.0);
    let is_doubled = |pair: &[String]| pair[0] == pair[1] && pair[0].starts_with("Java_Natives");
    assert_eq!(
        stacks
            .iter()
            .find(|stack| stack.frames.windows(2).any(is_doubled)),
        None
    );
}

macro_rules! tests_of_chains {
    ($($step:ident),*) => {$(
        #[test]
        fn $step() {
            assert_chains_are_true(stringify!($step));
        }
    )*};
}
tests_of_chains!(
    direct,
    timer,
    perf_binary,
    interpreted,
    signed_returns,
    attach
);

#[test]
fn wall() {
    let (stacks, truth) = (stacks_of("wall"), result("wall.log"));
    let total = number_after("total ", &truth);
    assert_near(stacks.count_with("Waits.request"), total, 15.0, "requests");
    for (method, state) in [
        ("Waits.asleep", "[sleeping]"),
        ("Waits.parked", "[parked]"),
        ("Waits.waiting", "[waiting]"),
        ("Waits.lockedOut", "[blocked]"),
        ("Waits.accepting", "[system call]"),
    ] {
        let is_there = |stack: &str| {
            stack.contains("Thread.run") && stack.contains(method) && stack.ends_with(state)
        };
        assert!(stacks.count(is_there) as f64 > 0.8 * total, "{method}");
    }
    // The JVM has a dozen threads of its own, whose stacks are cut here.
    let idle = stacks.count(|stack| stack.ends_with("[idle]") && !stack.contains("java.lang."));
    assert!(idle as f64 > 8.0 * total, "{idle}");
}

#[test]
fn alloc() {
    let (stacks, each) = (
        stacks_of("alloc"),
        number_after("each ", &result("alloc.log")),
    );
    // Each place gets about 1,000 samples.
    for end in ["small;byte[]", "medium;int[]", "large;char[]"] {
        assert_near(
            stacks.count_ending_in(&format!("Allocations.main;Allocations.{end}")),
            each,
            15.0,
            end,
        );
    }
}

#[test]
fn lock() {
    let (stacks, truth) = (stacks_of("lock"), result("lock.log"));
    let truth = &truth[truth.find("monitor ").expect(&truth)..];
    for (label, method) in [
        ("monitor ", "Contention.enterMonitor"),
        ("lock ", "Contention.takeLock"),
    ] {
        assert_near(
            stacks.count_with(method),
            number_after(label, truth),
            15.0,
            method,
        );
    }
}
