//! Attaching to a warm JVM.

use std::time::Duration;

use crate::args;
use crate::measure::{javac_arguments, medians, row, runs, seconds};
use crate::support::programs::{java, jdk_tool};
use crate::support::{Sandbox, jitprof};

pub fn attach() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(25), "Warm pauses", javac_arguments()]);
    // Lets the compilers finish their queues.
    std::thread::sleep(Duration::from_secs(5));
    let commands = [
        args![
            jdk_tool(25, "jcmd"),
            jvm.pid(),
            "Compiler.perfmap",
            sandbox.path("perf.map")
        ],
        args![jitprof(), "attach", jvm.pid()],
    ];
    let [theirs, ours] = medians(2 * runs() + 1, |contender| {
        sandbox.write("pauses", "");
        let time = seconds(&sandbox, commands[contender].clone());
        std::thread::sleep(Duration::from_millis(50));
        let longest = sandbox
            .read("pauses")
            .lines()
            .map(|line| line.parse::<f64>().unwrap())
            .fold(0.0, f64::max);
        sandbox.run(args![jitprof(), "detach", jvm.pid()]);
        [time, longest / 1e6]
    });
    row(
        "attach to warm javac",
        "s",
        ours[0],
        ("jcmd Compiler.perfmap", theirs[0]),
    );
    row(
        "longest pause of an application thread",
        "ms",
        ours[1],
        ("jcmd Compiler.perfmap", theirs[1]),
    );
}
