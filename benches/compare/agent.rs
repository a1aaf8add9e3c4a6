//! What the agent costs, and how right its names are.

use std::time::Duration;

use crate::args;
use crate::measure::{
    PERF_RECORD, figure, javac, medians, megabytes, perf_agent, row, runs, seconds,
};
use crate::support::dumps::loads;
use crate::support::meta::event_times;
use crate::support::perf::{ChurnNames, jit_leaves};
use crate::support::programs::{HOT, java};
use crate::support::{JDKS, Running, Sandbox, agent, child_of, share, signal};

pub fn cost() {
    let libraries = Sandbox::new();
    let [meter, empty, writing] = ["meter_agent", "empty_agent", "writing_agent"]
        .map(|name| format!("-agentpath:{}", libraries.native(name).display()));
    let agents = [empty, writing, perf_agent(), agent("")];
    let [
        [empty, _],
        [writing, _],
        [theirs, their_bytes],
        [ours, our_bytes],
    ] = medians(runs(), |contender| {
        let sandbox = Sandbox::new();
        let output = sandbox.run(args![
            PERF_RECORD,
            javac(args![meter, agents[contender], meter])
        ]);
        let nanoseconds: f64 = output
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix("meter "))
            .unwrap()
            .parse()
            .unwrap();
        [nanoseconds / 1e6, megabytes(&sandbox, &[".dump", ".meta"])]
    });
    figure("CPU of the empty agent", "ms", empty);
    row(
        "agent CPU above that, on all threads",
        "ms",
        ours - empty,
        ("perf's agent", theirs - empty),
    );
    row(
        "  of an agent that only writes the code",
        "ms",
        writing - empty,
        ("perf's agent", theirs - empty),
    );
    row(
        "bytes written",
        "MB",
        our_bytes,
        ("perf's agent", their_bytes),
    );
}

/// How long a method's record takes from its event to the dump, as a reader that polls the file
/// sees it.
pub fn latency() {
    let sandbox = Sandbox::new();
    let mut jvm = sandbox.start(args![java(25), agent(""), "Churn 2000 4000 100"]);
    let dump = sandbox.only_dump();
    let polling_since = jitprof::jitdump::now();
    let mut sizes_and_times = Vec::new();
    while jvm.is_alive() {
        sizes_and_times.push((dump.metadata().unwrap().len(), jitprof::jitdump::now()));
        std::thread::sleep(Duration::from_micros(200));
    }

    let loads = loads(&dump);
    let mut delays = Vec::new();
    for (index, event) in event_times(&dump)
        .into_iter()
        .filter(|&(_, event)| event > polling_since)
    {
        let first_seen = sizes_and_times.partition_point(|&(size, _)| size < loads[index].file_end);
        delays.extend(
            sizes_and_times
                .get(first_seen)
                .map(|&(_, seen)| (seen - event) as f64 / 1e6),
        );
    }
    delays.sort_by(f64::total_cmp);
    figure(
        &format!("from event to readable, median of {}", delays.len()),
        "ms",
        delays[delays.len() / 2],
    );
    figure("  99th percentile", "ms", delays[delays.len() * 99 / 100]);
    figure("  longest", "ms", delays[delays.len() - 1]);
}

pub fn start_up() {
    let sandbox = Sandbox::new();
    let writing = format!("-agentpath:{}", sandbox.native("writing_agent").display());
    let flags = [
        args![],
        args![perf_agent()],
        args![writing],
        args![agent("trampolines=off")],
        args![agent("")],
    ];
    for jdk in JDKS {
        let [[bare], [theirs], [writing], [unwrapped], [ours]] =
            medians(25 * runs(), |contender| {
                [1e3 * seconds(&sandbox, args![java(jdk), flags[contender], "Empty"])]
            });
        row(
            &format!("start-up on JDK {jdk}"),
            "ms",
            ours,
            ("no agent", bare),
        );
        row(
            "  with trampolines=off",
            "ms",
            unwrapped,
            ("no agent", bare),
        );
        row(
            "  with an agent that only writes the code",
            "ms",
            writing,
            ("no agent", bare),
        );
        row("  with perf's agent", "ms", theirs, ("no agent", bare));
    }
}

pub fn accuracy() {
    let agents = [perf_agent(), agent("")];
    for jdk in [17, 25] {
        let [[theirs], [ours]] = medians(runs(), |contender| {
            let sandbox = Sandbox::new();
            let _busy = [(); 2].map(|()| {
                Running(
                    sandbox
                        .command(&args!["sh -c", "while :; do :; done".to_owned()])
                        .spawn()
                        .unwrap(),
                )
            });
            let output = sandbox.record(
                "6.1",
                "",
                args![
                    java(jdk),
                    agents[contender],
                    "-XX:ReservedCodeCacheSize=3m -Xmx32m Churn 1000 4000 20 log"
                ],
            );
            let names = ChurnNames::of(&output.success().stdout, &sandbox.stock_inject("6.1"));
            [100.0 * (names.unnamed + names.wrong) as f64 / names.total as f64]
        });
        row(
            &format!("unnamed or misnamed under churn, JDK {jdk}"),
            "%",
            ours,
            ("perf's agent", theirs),
        );
    }
    let [[theirs], [ours]] = medians(runs(), |contender| {
        let sandbox = Sandbox::new();
        let mut perf = sandbox.start(args![
            PERF_RECORD,
            java(25),
            agents[contender],
            HOT,
            "60000"
        ]);
        std::thread::sleep(Duration::from_secs(2));
        signal(child_of(perf.pid()), "KILL");
        perf.0.wait().unwrap();
        [100.0
            * share(jit_leaves(&sandbox.stock_inject("6.1")), |leaf| {
                leaf.is_named()
            })]
    });
    row(
        "JIT samples named after SIGKILL",
        "%",
        ours,
        ("perf's agent", theirs),
    );
}

fn printed_number(sandbox: &Sandbox, words: Vec<String>) -> [f64; 1] {
    [sandbox.run(words).stdout.trim().parse().unwrap()]
}

pub fn native_calls() {
    let sandbox = Sandbox::new();
    let (library, options) = (sandbox.native("natives"), ["trampolines=off", ""]);
    for jdk in [17, 25] {
        let [[bare], [wrapped]] = medians(2 * runs() + 1, |contender| {
            printed_number(
                &sandbox,
                args![
                    java(jdk),
                    agent(options[contender]),
                    "Natives",
                    library,
                    "time 1000000"
                ],
            )
        });
        row(
            &format!("an empty JNI call on JDK {jdk}"),
            "ns",
            wrapped,
            ("unwrapped", bare),
        );
    }
}

fn number_after(label: &str, output: &str) -> [f64; 1] {
    let rest = output.split(label).nth(1).unwrap();
    let number = rest
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .next()
        .unwrap();
    [number.parse().unwrap()]
}

/// What does not show as the agent's own time.
pub fn unseen_costs() {
    let (sandbox, flags) = (
        Sandbox::new(),
        [args![], args![agent("framepointers=off")], args![agent("")]],
    );
    let [[bare], [without], [with]] = medians(runs(), |contender| {
        number_after(
            "best ",
            &sandbox
                .run(args![java(25), flags[contender], "-Xbatch Steady"])
                .stdout,
        )
    });
    row(
        "steady state, a round of Steady",
        "ms",
        with,
        ("no agent", bare),
    );
    row(
        "  with framepointers=off",
        "ms",
        without,
        ("no agent", bare),
    );

    let agents = [
        args![],
        args![agent("lines=off,inlines=off")],
        args![agent("")],
    ];
    let [[bare], [without], [with]] = medians(runs(), |contender| {
        let flags = args![
            agents[contender],
            "-XX:+PrintCodeCache -XX:-SegmentedCodeCache"
        ];
        number_after(" max_used=", &sandbox.run(javac(flags)).stdout)
    });
    row(
        "most code cache in use by javac",
        "KB",
        with,
        ("no agent", bare),
    );
    row(
        "  with lines=off,inlines=off",
        "KB",
        without,
        ("no agent", bare),
    );
    for jdk in [21, 25] {
        let [[bare], [ours]] = medians(runs(), |contender| {
            printed_number(
                &sandbox,
                args![java(jdk), flags[2 * contender], "VirtualThreads switch"],
            )
        });
        row(
            &format!("a virtual-thread switch on JDK {jdk}"),
            "ns",
            ours,
            ("no agent", bare),
        );
    }
}
