//! Reading a large flight recording, beside the JDK's own tool.

use crate::args;
use crate::measure::{Peer, medians, peak_heap, print_figure, runs, seconds};
use crate::support::jdks::Jdk;
use crate::support::jitprof;
use crate::support::sandbox::Sandbox;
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
    let theirs = args![Jdk::V25.tool("jfr"), "view hot-methods large.jfr"];
    let [our_time, their_time] =
        medians(runs(), [&ours, &theirs], |words| seconds(&sandbox, words));
    Peer("jfr view hot-methods").compare("time to the hot methods", "s", our_time, their_time);

    let heap_for_one = peak_heap(&sandbox, &args![jitprof(), "report -i one.jfr"]);
    Peer("one copy of its stacks").compare(
        "peak heap",
        "MB",
        peak_heap(&sandbox, &ours),
        heap_for_one,
    );
}
