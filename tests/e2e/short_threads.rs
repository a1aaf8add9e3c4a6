//! A thread for each task, at lengths below, at and between the periods of the samples.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::cpu_time;
use crate::support::programs::UNTIL_KILLED;
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{number_after, wait_until};

/// In thousandths of a period.
const LENGTHS: [u32; 7] = [300, 700, 1050, 1450, 1850, 3100, 8100];
/// A regular timer alone is furthest off at these.
const WORST_LENGTHS: [u32; 2] = [1050, 1850];

/// Asserts that the tasks have their true time. One sample weighs `period` microseconds.
#[track_caller]
fn assert_true_time(sandbox: &Sandbox, input: &str, period: f64, truth: &str, context: &str) {
    let stacks = sandbox.stacks(input);
    let periods = |label| number_after(label, truth) / period;
    // A hypervisor's thefts count for the direct sampler's clock, so the steady thread is the scale.
    let scale = stacks.count_with("Tasks.steady") as f64 / periods("steady ");
    let tasks = stacks.count_with("Half(");
    assert_near(
        tasks,
        scale * (periods("first ") + periods("second ")),
        10.0,
        context,
    );
}

fn check_record(sampler: &str, route: Route, program: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let flags = format!("-F 1000 --sampler {sampler}");
    let truth = sandbox
        .record_truth(route, Jdk::usual(), &flags, program)
        .truth;
    assert_true_time(
        &sandbox,
        "",
        1000.0,
        &truth,
        &format!("{sampler}, {program}"),
    );
    (sandbox, truth)
}

fn check_watch(sampler: &str, hertz: u32, length: u32, milliseconds: u32) {
    let sandbox = Sandbox::new();
    let program = args!["-Dgate=gate Tasks", length * 1000 / hertz, milliseconds];
    let mut jvm = sandbox.start(args![java(Jdk::usual()), program]);
    let flags = args!["--every 1s --to profiles -F", hertz, "--sampler", sampler];
    let watch = sandbox.watch(args![flags, "-p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    sandbox.write("gate", "");
    let mut truth = String::new();
    BufReader::new(jvm.child.stdout.as_mut().unwrap())
        .read_line(&mut truth)
        .unwrap();
    watch.stop().success();
    let context = format!("watch, {sampler}, {length}");
    assert_true_time(
        &sandbox,
        "-i profiles",
        1e6 / f64::from(hertz),
        &truth,
        &context,
    );
}

#[test]
fn the_worst_lengths_have_their_true_time() {
    for length in WORST_LENGTHS {
        let program = format!("Tasks {length} 2000");
        let (sandbox, truth) = check_record("direct", Route::Command, &program);
        // The regular timer would find every task in its second half.
        let first = sandbox.stacks("").count_with("Tasks.firstHalf");
        assert_near(
            first,
            number_after("first ", &truth) / 1000.0,
            15.0,
            &program,
        );
    }
    check_record("timer", Route::Attach, "Tasks 1050 2500");
    check_watch("direct", 1000, 1850, 2500);
}

#[test]
fn every_length_has_its_true_time() {
    for sampler in ["direct", "timer"] {
        for length in LENGTHS {
            check_record(sampler, Route::Command, &format!("Tasks {length} 4000"));
        }
        for length in WORST_LENGTHS {
            check_watch(sampler, 99, length, 15_000);
        }
        check_record(sampler, Route::Attach, "-Dlinger=200 Tasks 500 4000");
    }
}

/// About an eighth of this program's time goes to starting and ending threads, outside their timers.
#[test]
fn the_timers_samples_add_up_to_the_time_of_the_process() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), "Shares short", UNTIL_KILLED]);
    let watch = sandbox.watch(args!["--to profiles -F 1000 --sampler timer -p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    let before = cpu_time(jvm.pid());
    wait_until(|| cpu_time(jvm.pid()) - before > Duration::from_secs(3));
    let milliseconds = (cpu_time(jvm.pid()) - before).as_millis() as f64;
    watch.stop().success();
    let stacks = sandbox.stacks("-i profiles");
    assert_near(stacks.total(), milliseconds, 6.0, "all");
    assert!(stacks.count_with("[not sampled]") < stacks.total() / 4);
}
