//! How true async-profiler and we are, on the programs that mislead a plain sampler.

use crate::args;
use crate::measure::Peer;
use crate::support::jdks::{Jdk, java};
use crate::support::number_after;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::Route;
use crate::workload::async_profiler;

const PEER: Peer = Peer("async-profiler");

/// A profile, and what its program has printed.
struct Run {
    stacks: Stacks,
    truth: String,
}

fn ours(jdk: Jdk, flags: &str, program: &str) -> Run {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_truth(Route::Command, jdk, flags, program);
    Run {
        stacks: sandbox.stacks(""),
        truth: recorded.truth,
    }
}

fn theirs(jdk: Jdk, options: &str, program: &str) -> Run {
    let sandbox = Sandbox::new();
    let agent = async_profiler(&format!("{options},total,collapsed,file=peer.txt"));
    let truth = sandbox.run(args![java(jdk), agent, program]).stdout;
    Run {
        stacks: Stacks::parse(&sandbox.read("peer.txt")),
        truth,
    }
}

pub fn truth() {
    short_threads();
    mixed_sizes();
}

/// Each figure is the tasks' time against a steady thread's, divided by the true ratio.
fn short_threads() {
    let figure = |run: Run| {
        let truth = |label| number_after(label, &run.truth);
        let count = |method| run.stacks.count_with(method) as f64;
        let found = (count("Tasks.firstHalf") + count("Tasks.secondHalf")) / count("Tasks.steady");
        found / ((truth("first ") + truth("second ")) / truth("steady "))
    };
    for microseconds in [100, 300, 1050, 1850, 8100] {
        let program = format!("Tasks {microseconds} 5000");
        let peer = figure(theirs(Jdk::V21, "event=cpu,interval=1ms", &program));
        for sampler in ["direct", "timer"] {
            let own = figure(ours(Jdk::V21, &format!("--sampler {sampler}"), &program));
            let what = format!("threads of {microseconds} µs, {sampler}");
            PEER.compare(&what, "x", own, peer);
        }
    }
}

/// Each figure is the bytes of one size, divided by the true bytes.
fn mixed_sizes() {
    let program = "-XX:+UseG1GC -Xmx256m MixedSizes 16000 8 64";
    for jdk in [Jdk::V11, Jdk::V17, Jdk::V21, Jdk::V25] {
        let runs = [
            ours(jdk, "-e alloc", program),
            theirs(jdk, "event=alloc", program),
        ];
        for size in ["small", "large"] {
            let [own, peer] = runs.each_ref().map(|run| {
                let found = run.stacks.count_with(&format!("MixedSizes.{size}"));
                found as f64 / number_after(&format!("{size} "), &run.truth)
            });
            let what = format!("JDK {}: {size} arrays, in turns", jdk.release());
            PEER.compare(&what, "x", own, peer);
        }
    }
}
