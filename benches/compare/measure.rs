//! Taking measurements, and printing them.

use std::process::Command;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::dumps::file_size;
use crate::support::process::{Running, heap_kilobytes};
use crate::support::sandbox::Sandbox;

/// How often each long workload runs.
pub fn runs() -> usize {
    match std::env::var("RUNS") {
        Ok(runs) => runs.parse().expect("RUNS must be a number"),
        Err(_) => 3,
    }
}

/// How often each workload runs that takes about a second.
pub fn short_runs() -> usize {
    2 * runs() + 1
}

/// Measures each contender `runs` times, and returns all the results of each. The contenders take
/// turns, so that a drift in the machine's speed hits all alike.
pub fn in_turns<Contender, Figures, const N: usize>(
    runs: usize,
    contenders: [Contender; N],
    mut measure: impl FnMut(&Contender) -> Figures,
) -> [Vec<Figures>; N] {
    let mut results = std::array::from_fn(|_| Vec::new());
    for _ in 0..runs {
        for (contender, own_results) in contenders.iter().zip(&mut results) {
            own_results.push(measure(contender));
        }
    }
    results
}

/// The median of one figure of a contender's results.
pub fn median<Figures>(results: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
    let mut values: Vec<_> = results.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Measures one figure [in turns](in_turns), and returns its median for each contender.
pub fn medians<Contender, const N: usize>(
    runs: usize,
    contenders: [Contender; N],
    measure: impl FnMut(&Contender) -> f64,
) -> [f64; N] {
    in_turns(runs, contenders, measure).map(|results| median(&results, |&value| value))
}

fn silent_command(sandbox: &Sandbox, words: &[String]) -> Command {
    let mut command = sandbox.command(words);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// How long a command takes, with its output thrown away.
pub fn seconds(sandbox: &Sandbox, words: &[String]) -> f64 {
    let start = Instant::now();
    let status = silent_command(sandbox, words).status().unwrap();
    assert!(status.success(), "{words:?}");
    start.elapsed().as_secs_f64()
}

/// The most anonymous memory, in MB, seen while a command runs. Mapped files do not count.
pub fn peak_heap(sandbox: &Sandbox, words: &[String]) -> f64 {
    let mut running = Running::spawn(&mut silent_command(sandbox, words));
    let mut peak_kilobytes = 0;
    while running.is_alive() {
        peak_kilobytes = peak_kilobytes.max(heap_kilobytes(running.pid()).unwrap_or(0));
        std::thread::sleep(Duration::from_micros(500));
    }
    peak_kilobytes as f64 / 1000.0
}

/// The size of the files whose names end in any of `suffixes`.
pub fn megabytes(sandbox: &Sandbox, suffixes: &[&str]) -> f64 {
    let files = suffixes.iter().flat_map(|suffix| sandbox.find(suffix));
    let bytes: u64 = files.map(|path| file_size(&path)).sum();
    bytes as f64 / 1e6
}

/// Runs a command that prints just a number, and returns that.
pub fn printed_number(sandbox: &Sandbox, words: Vec<String>) -> f64 {
    sandbox.run(words).stdout.trim().parse().unwrap()
}

/// What our figures are compared with.
pub struct Peer(pub &'static str);

impl Peer {
    /// Prints our figure, the peer's, and their ratio.
    pub fn compare(&self, what: &str, unit: &str, ours: f64, theirs: f64) {
        let peer = self.0;
        let ratio = ours / theirs;
        println!("{what:<46} {ours:>10.3} {unit:<4} | {theirs:>10.3} {peer:<26} | {ratio:.3}x");
    }
}

/// Prints a figure that has nothing to be compared with.
pub fn print_figure(what: &str, unit: &str, value: f64) {
    println!("{what:<46} {value:>10.3} {unit}");
}
