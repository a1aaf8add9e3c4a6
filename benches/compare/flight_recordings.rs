//! Reading a large flight recording, beside the JDK's own tool and async-profiler's converter.

use crate::args;
use crate::measure::{Peer, medians, peak_heap, print_figure, runs, seconds};
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, tool};
use crate::workload::javac;

const SIZE: usize = 100_000_000;
const DENSE_JFR: &str = "-XX:FlightRecorderOptions:stackdepth=256 \
                         -XX:StartFlightRecording=settings=profile,jdk.ExecutionSample#period=1ms,filename=one.jfr";

pub fn reading() {
    let sandbox = Sandbox::new();
    sandbox.run(javac(args![DENSE_JFR]));
    // A recording is its chunks in a row, so this is what a longer run of the same work gives.
    let one = sandbox.read_bytes("one.jfr");
    let large = one.repeat(SIZE.div_ceil(one.len()));
    print_figure("size of the file", "MB", large.len() as f64 / 1e6);
    sandbox.write("large.jfr", large);

    let ours = args![jitprof(), "report -i large.jfr"];
    let commands = [
        ours.clone(),
        args![Jdk::V25.tool("jfr"), "view hot-methods large.jfr"],
        args![jitprof(), "report -i large.jfr -o ours.collapsed"],
        args![
            java(Jdk::V25),
            "-jar",
            tool("jars/jfr-converter-4.5.jar"),
            "-o collapsed large.jfr theirs.collapsed"
        ],
    ];
    let [our_table, their_table, our_stacks, their_stacks] =
        medians(runs(), commands, |words| seconds(&sandbox, words));
    Peer("jfr view hot-methods").compare("time to the hot methods", "s", our_table, their_table);
    Peer("async-profiler's converter").compare(
        "to collapsed stacks",
        "s",
        our_stacks,
        their_stacks,
    );

    let heap_for_one = peak_heap(&sandbox, &args![jitprof(), "report -i one.jfr"]);
    Peer("one copy of its stacks").compare(
        "peak heap",
        "MB",
        peak_heap(&sandbox, &ours),
        heap_for_one,
    );
}
