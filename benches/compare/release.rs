//! `report` and `inject` beside those of the last release, on the same recordings, and the end of `record`.

use std::path::PathBuf;

use crate::args;
use crate::measure::{Peer, medians, peak_heap, runs, seconds};
use crate::offline::print_heading;
use crate::support::sandbox::Sandbox;
use crate::support::{agent, jitprof};
use crate::workload::{USUAL_HERTZ, javac, perf_record, remove_images};

const LAST_RELEASE: Peer = Peer("last release");

/// With fewer runs, the noise in a median would hide a difference of 5%.
const FEWEST_RUNS: usize = 15;

pub fn against_last_release() {
    let with_frame_pointers = perf_record(USUAL_HERTZ, javac(args![agent("")]));
    compare_on("javac with frame pointers", with_frame_pointers);

    // Here the cost of each sample shows. At the usual rate, that of reading symbols hides it.
    let with_many_samples = perf_record(10 * USUAL_HERTZ, javac(args![agent("")]));
    compare_on("the same at ten times the rate", with_many_samples);

    let with_full_stacks = args![
        jitprof(),
        "record -o top.txt --sampler perf --stacks full --",
        javac(args![])
    ];
    compare_on("javac with full stacks", with_full_stacks);

    let [ours, theirs] = crate::samplers::seconds_to_page(last_release());
    LAST_RELEASE.compare("from javac's exit to the page", "s", ours, theirs);
}

fn compare_on(name: &str, record: Vec<String>) {
    let sandbox = Sandbox::new();
    sandbox.run(record);
    print_heading(name, &sandbox.run(args![jitprof(), "report"]).stdout);
    compare_command(&sandbox, "report to HTML", "report -o profile.html");
    compare_command(
        &sandbox,
        "report to collapsed stacks",
        "report -o profile.collapsed",
    );
    compare_command(&sandbox, "inject", "inject -i perf.data -o ours.data");
}

fn compare_command(sandbox: &Sandbox, what: &str, arguments: &str) {
    let commands = [
        args![last_release(), arguments],
        args![jitprof(), arguments],
    ];

    // The heap comes first, so that its runs warm the page cache for the timed ones.
    let [their_heap, our_heap] = medians(runs(), commands.clone(), |command| {
        remove_images(sandbox);
        peak_heap(sandbox, command)
    });
    let timed_runs = FEWEST_RUNS.max(7 * runs());
    let [their_time, our_time] = medians(timed_runs, commands, |command| {
        remove_images(sandbox);
        seconds(sandbox, command)
    });

    LAST_RELEASE.compare(&format!("  {what}"), "s", our_time, their_time);
    LAST_RELEASE.compare("    peak heap", "MB", our_heap, their_heap);
}

fn last_release() -> PathBuf {
    let path = std::env::var_os("JITPROF_LAST_RELEASE");
    path.expect("JITPROF_LAST_RELEASE is not set: run this through scripts/bench.sh")
        .into()
}
