//! Attaching to a warm JVM.

use crate::args;
use crate::measure::{Peer, in_turns, median, seconds, short_runs};
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, sleep_ms};
use crate::workload::javac_arguments;

const JCMD: Peer = Peer("jcmd Compiler.perfmap");

struct AttachCost {
    seconds: f64,
    longest_pause_ms: f64,
}

pub fn attach() {
    let sandbox = Sandbox::new();
    // `Warm` runs javac, and then appends the nanoseconds between its ticks to the file `pauses`.
    let jvm = sandbox.start(args![java(Jdk::V25), "Warm pauses", javac_arguments()]);
    // This lets the compilers finish their queues.
    sleep_ms(5000);

    let commands = [
        args![
            Jdk::V25.tool("jcmd"),
            jvm.pid(),
            "Compiler.perfmap",
            sandbox.path("perf.map")
        ],
        args![jitprof(), "attach", jvm.pid()],
    ];
    let [theirs, ours] = in_turns(short_runs(), commands, |command| {
        sandbox.write("pauses", "");
        let seconds = seconds(&sandbox, command);
        // A pause is written down only after it has ended.
        sleep_ms(50);
        let pauses = sandbox.read("pauses");
        let nanoseconds = pauses.lines().map(|line| line.parse::<f64>().unwrap());
        let longest_pause_ms = nanoseconds.fold(0.0, f64::max) / 1e6;
        sandbox.detach(jvm.pid());
        AttachCost {
            seconds,
            longest_pause_ms,
        }
    });

    let time = |costs| median(costs, |cost: &AttachCost| cost.seconds);
    let pause = |costs| median(costs, |cost: &AttachCost| cost.longest_pause_ms);
    JCMD.compare("attach to warm javac", "s", time(&ours), time(&theirs));
    JCMD.compare(
        "longest pause of an application thread",
        "ms",
        pause(&ours),
        pause(&theirs),
    );
}
