//! What sampling native memory adds to a loop of `malloc` and `free`.

use crate::args;
use crate::measure::{Peer, in_turns, median, print_figure, short_runs};
use crate::support::dumps::file_size;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, number_after};
use crate::workload::async_profiler;

/// The loop makes this many pairs of calls, for blocks of 1,000 bytes on average.
const PAIRS: f64 = 1e6;
const PEER: Peer = Peer("async-profiler");

pub fn costs() {
    let sandbox = Sandbox::new();
    let program = format!("{} pairs", sandbox.native_habits());
    // Both tools then tell a leak from churn: ours with --live, and the peer by its record of frees.
    let ours = |flags: &str| {
        args![
            jitprof(),
            "record -o a.txt --live",
            flags,
            "--",
            java(Jdk::V21)
        ]
    };
    for interval in ["512k", "64k"] {
        let peer = async_profiler(&format!("nativemem={interval},file=peer.jfr"));
        let contenders = [
            java(Jdk::V21),
            ours(&format!("--nativemem-interval {interval}")),
            ours("-e nativemem"),
            args![java(Jdk::V21), peer],
        ];
        let results = in_turns(short_runs(), contenders, |command| {
            let output = sandbox.run(args![command.clone(), program.as_str()]);
            number_after("pairs ", &output.stdout) / PAIRS
        });
        let [bare, own, by_default, of_peer] = results.map(|times| median(&times, |&time| time));
        print_figure("a pair of calls", "ns", bare);
        PEER.compare(
            &format!("added to it, at {interval}"),
            "ns",
            own - bare,
            of_peer - bare,
        );
        print_figure("added to it, by default", "ns", by_default - bare);

        let record = format!("record -o a.txt --nativemem-interval {interval} --");
        sandbox.run(args![
            jitprof(),
            record.as_str(),
            java(Jdk::V21),
            program.as_str()
        ]);
        let kept = sandbox
            .all_files()
            .into_iter()
            .filter(|path| path.starts_with(sandbox.path("perf.data.jitprof")));
        let own_size: u64 = kept
            .chain([sandbox.path("perf.data")])
            .map(|path| file_size(&path))
            .sum();
        let peer_size = file_size(&sandbox.path("peer.jfr"));
        PEER.compare(
            "the files, with every sample",
            "MB",
            own_size as f64 / 1e6,
            peer_size as f64 / 1e6,
        );
    }
}
