//! What recording costs, and whether small threads get their share.

use std::path::PathBuf;
use std::time::SystemTime;

use crate::args;
use crate::measure::{Peer, in_turns, median, medians, megabytes, print_figure, runs};
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{jitprof, number_after};
use crate::workload::{JFR, javac};

struct RecordingCost {
    seconds: f64,
    /// Of the JVM alone. The kernel charges it for taking its samples.
    cpu_seconds: f64,
    /// Of the process that has started the JVM, up to the JVM's exit.
    recorder_cpu_seconds: f64,
    /// From the JVM's exit until the command has ended.
    seconds_to_report: f64,
    megabytes: f64,
}

struct Contender {
    name: &'static str,
    recorder: Vec<String>,
    jvm_flags: Vec<String>,
}

impl Contender {
    fn recorded(name: &'static str, flags: &str) -> Self {
        Self {
            name,
            recorder: args![jitprof(), "record", flags, "--"],
            jvm_flags: args![],
        }
    }

    fn alone(name: &'static str, jvm_flags: Vec<String>) -> Self {
        Self {
            name,
            recorder: args![],
            jvm_flags,
        }
    }
}

pub fn costs() {
    let contenders = [
        Contender::alone("no profiler", args![]),
        Contender::recorded("the default", ""),
        Contender::alone("JFR", args![JFR]),
        Contender::recorded("--sampler timer", "--sampler timer"),
        Contender::recorded("--sampler perf", "--sampler perf"),
    ];
    let names = contenders.each_ref().map(|contender| contender.name);
    let results = in_turns(runs(), contenders, run_javac);

    let bare = &results[0];
    for (name, costs) in names.iter().zip(&results).skip(1) {
        let compare = |what: &str, figure: fn(&RecordingCost) -> f64| {
            Peer(names[0]).compare(what, "s", median(costs, figure), median(bare, figure));
        };
        compare(&format!("javac under {name}"), |cost| cost.seconds);
        compare("  the JVM's CPU time", |cost| cost.cpu_seconds);
        // Both times are of the same run, so the machine's drift leaves their ratio alone.
        if ["the default", "--sampler timer"].contains(name) {
            let share = |cost: &RecordingCost| cost.recorder_cpu_seconds / cost.cpu_seconds;
            print_figure(
                "  jitprof's own CPU time, against the JVM's",
                "%",
                100.0 * median(costs, share),
            );
        }
        if *name != "JFR" {
            print_figure("  perf.data", "MB", median(costs, |cost| cost.megabytes));
            print_figure(
                "  from its exit to the page",
                "s",
                median(costs, |cost| cost.seconds_to_report),
            );
        }
    }
}

/// From the exit of javac until the default `record` has written its page, for this build and for
/// `other`.
pub fn seconds_to_page(other: PathBuf) -> [f64; 2] {
    let ours = Contender::recorded("ours", "");
    let theirs = Contender {
        recorder: args![other, "record --"],
        ..Contender::recorded("theirs", "")
    };
    medians(runs(), [ours, theirs], |contender| {
        run_javac(contender).seconds_to_report
    })
}

fn run_javac(contender: &Contender) -> RecordingCost {
    // The clock is inside the recording, so that it leaves out the sampler's start and the report.
    let timing = r#"TIMEFORMAT='elapsed %R user %U system %S'
        { time "$@" &>/dev/null; } 2>times
        awk '{ total += $1 } END { print "recorder", total / 1e9 }' /proc/$PPID/task/*/schedstat >>times"#;
    let sandbox = Sandbox::new();
    sandbox.run(args![
        contender.recorder,
        "bash -c",
        one_word(timing),
        "-",
        javac(contender.jvm_flags.clone())
    ]);
    let end = SystemTime::now();
    let exit = sandbox
        .path("times")
        .metadata()
        .unwrap()
        .modified()
        .unwrap();
    let times = sandbox.read("times");
    RecordingCost {
        seconds: number_after("elapsed ", &times),
        cpu_seconds: number_after("user ", &times) + number_after("system ", &times),
        recorder_cpu_seconds: number_after("recorder ", &times),
        seconds_to_report: end.duration_since(exit).unwrap().as_secs_f64(),
        megabytes: megabytes(&sandbox, &["perf.data"]),
    }
}

pub fn shares() {
    for threads in ["pool", "short"] {
        for (sampler, frequency) in [
            ("direct", 199),
            ("direct", 997),
            ("timer", 997),
            ("perf", 199),
        ] {
            let sandbox = Sandbox::new();
            let record = args![
                jitprof(),
                "record -o a.txt --sampler",
                sampler,
                "-F",
                frequency
            ];
            let printed = sandbox
                .run(args![
                    record,
                    "--",
                    java(Jdk::V17),
                    "Shares",
                    threads,
                    "10000"
                ])
                .stdout;
            let stacks = sandbox.stacks("");
            let share = |small: f64, steady: f64| 100.0 * small / (small + steady);
            let truth = share(
                number_after("small ", &printed),
                number_after("steady ", &printed),
            );
            let count = |method| stacks.count_with(method) as f64;
            let found = share(count("Shares.small"), count("Shares.steady"));
            let what = format!("{threads} threads, {sampler} at {frequency} Hz");
            Peer("their true CPU time").compare(&what, "%", found, truth);
        }
    }
}
