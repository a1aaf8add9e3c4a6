//! What is recorded while other programs keep every core busy.

use std::process::Command;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::Running;
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, number_after};

const NANOSECONDS_PER_PERIOD: f64 = 1e6;

/// The kernel's ticks then see as little as a third of a thread that works in short bursts.
#[test]
fn the_timer_gives_a_thread_of_short_bursts_all_its_time() {
    let sandbox = Sandbox::new();
    let cores = std::thread::available_parallelism().unwrap().get();
    let _rivals: Vec<_> = (0..cores)
        .map(|_| Running::spawn(Command::new("sh").args(["-c", "while :; do :; done"])))
        .collect();

    let record = args![jitprof(), "record -o a.txt --sampler timer -F 1000 --"];
    let output = sandbox.run(args![record, java(Jdk::V17), "Shares short 15000"]);
    let periods = sandbox.stacks("").count_with("Shares.steady") as f64;
    let ratio = periods * NANOSECONDS_PER_PERIOD / number_after("steady ", &output.stdout);
    assert!((0.8..1.25).contains(&ratio), "{ratio}");
}
