//! Timing, medians and the workloads.

use std::process::Stdio;
use std::time::Instant;

use crate::args;
use crate::support::programs::java;
use crate::support::{Sandbox, tool};

pub const PERF_RECORD: &str =
    "perf record -q -k mono -e cpu-clock -g -F 999 --no-bpf-event -o perf.data --";

/// How often each long workload runs.
pub fn runs() -> usize {
    std::env::var("RUNS").map_or(3, |runs| runs.parse().expect("RUNS must be a number"))
}

pub fn perf_agent() -> String {
    format!("-agentpath:{}", tool("libperf-jvmti.so").display())
}

/// JDK 25's javac compiling the module `java.xml`.
pub fn javac(jvm_flags: Vec<String>) -> Vec<String> {
    args![
        java(25),
        jvm_flags,
        "com.sun.tools.javac.Main",
        javac_arguments()
    ]
}

pub fn javac_arguments() -> Vec<String> {
    let sources = tool("javac-workload");
    args![
        "-nowarn -d out --patch-module",
        format!("java.xml={}/java.xml", sources.display()),
        format!("@{}/files", sources.display())
    ]
}

/// Takes turns among the contenders, so that drift hits all alike. Gives the median of each figure
/// of each.
pub fn medians<const N: usize, const M: usize>(
    runs: usize,
    mut measure: impl FnMut(usize) -> [f64; M],
) -> [[f64; M]; N] {
    let rounds: Vec<[[f64; M]; N]> = (0..runs)
        .map(|_| std::array::from_fn(&mut measure))
        .collect();
    std::array::from_fn(|contender| {
        std::array::from_fn(|figure| {
            let mut values: Vec<_> = rounds
                .iter()
                .map(|round| round[contender][figure])
                .collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        })
    })
}

/// With the output thrown away.
pub fn seconds(sandbox: &Sandbox, words: Vec<String>) -> f64 {
    let start = Instant::now();
    let status = sandbox
        .command(&words)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    assert!(status.success(), "{words:?}");
    start.elapsed().as_secs_f64()
}

/// The most anonymous memory, in MB, seen while a command runs. Mapped files do not count.
pub fn peak_heap(sandbox: &Sandbox, words: Vec<String>) -> f64 {
    let (mut child, mut peak) = (
        sandbox
            .command(&words)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
        0,
    );
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(crate::support::status_number(child.id(), "RssAnon").unwrap_or(0));
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    peak as f64 / 1000.0
}

pub fn megabytes(sandbox: &Sandbox, suffixes: &[&str]) -> f64 {
    suffixes
        .iter()
        .flat_map(|suffix| sandbox.find(suffix))
        .map(|path| path.metadata().unwrap().len())
        .sum::<u64>() as f64
        / 1e6
}

/// Prints our figure, the peer's, and their ratio.
pub fn row(what: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64)) {
    println!(
        "{what:<46} {ours:>10.3} {unit:<4} | {theirs:>10.3} {peer:<26} | {:.3}x",
        ours / theirs
    );
}

pub fn figure(what: &str, unit: &str, value: f64) {
    println!("{what:<46} {value:>10.3} {unit}");
}
