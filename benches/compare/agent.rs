//! What the agent costs.

use std::time::Duration;

use crate::args;
use crate::measure::{
    Peer, in_turns, median, medians, megabytes, print_figure, printed_number, runs, seconds,
    short_runs,
};
use crate::support::churn::{Churn, ChurnLog};
use crate::support::dumps::{file_size, loads};
use crate::support::jdks::{Jdk, java};
use crate::support::meta::compile_events;
use crate::support::sandbox::Sandbox;
use crate::support::{agent, number_after, perf_agent};
use crate::workload::{USUAL_HERTZ, javac, perf_record};

const NO_AGENT: Peer = Peer("no agent");
pub const PERFS_AGENT: Peer = Peer("perf's agent");

struct AgentCost {
    cpu_milliseconds: f64,
    megabytes_written: f64,
}

pub fn cost() {
    let libraries = Sandbox::new();
    let meter = libraries.native_agent("meter_agent");
    let agents = [
        libraries.native_agent("empty_agent"),
        libraries.native_agent("writing_agent"),
        perf_agent(),
        agent(""),
    ];
    let [empty, writing, theirs, ours] = in_turns(runs(), agents, |agent| {
        let sandbox = Sandbox::new();
        // The JVM calls agents in order, so the two meters bracket each callback of this one.
        let output = sandbox.run(perf_record(USUAL_HERTZ, javac(args![meter, *agent, meter])));
        let nanoseconds = output
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix("meter "));
        AgentCost {
            cpu_milliseconds: nanoseconds.unwrap().parse::<f64>().unwrap() / 1e6,
            megabytes_written: megabytes(&sandbox, &[".dump", ".meta"]),
        }
    });

    let baseline = median(&empty, |cost| cost.cpu_milliseconds);
    let cpu = |costs| median(costs, |cost: &AgentCost| cost.cpu_milliseconds) - baseline;
    let written = |costs| median(costs, |cost: &AgentCost| cost.megabytes_written);
    print_figure("CPU of the empty agent", "ms", baseline);
    PERFS_AGENT.compare(
        "agent CPU above that, on all threads",
        "ms",
        cpu(&ours),
        cpu(&theirs),
    );
    PERFS_AGENT.compare(
        "  of an agent that only writes the code",
        "ms",
        cpu(&writing),
        cpu(&theirs),
    );
    PERFS_AGENT.compare("bytes written", "MB", written(&ours), written(&theirs));
}

/// One look at the dump while it grows.
struct Poll {
    dump_size: u64,
    time: u64,
}

/// How long a method's record takes from its event to the dump, as a reader that polls the file
/// sees it.
pub fn latency() {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 2000,
        microseconds_each: 4000,
        unload_every: 100,
        log: ChurnLog::Never,
    };
    let mut jvm = sandbox.start(args![java(Jdk::V25), agent(""), churn]);
    let dump = sandbox.only_dump();
    let polling_since = jitprof::jitdump::now();
    let mut polls = Vec::new();
    while jvm.is_alive() {
        polls.push(Poll {
            dump_size: file_size(&dump),
            time: jitprof::jitdump::now(),
        });
        std::thread::sleep(Duration::from_micros(200));
    }

    let loads = loads(&dump);
    let mut delays = Vec::new();
    for event in compile_events(&dump) {
        if event.time <= polling_since {
            continue;
        }
        let record_end = loads[event.code_index].file_end;
        let polls_too_early = polls.partition_point(|poll| poll.dump_size < record_end);
        if let Some(first_to_see_it) = polls.get(polls_too_early) {
            delays.push((first_to_see_it.time - event.time) as f64 / 1e6);
        }
    }
    delays.sort_by(f64::total_cmp);
    let count = delays.len();
    print_figure(
        &format!("from event to readable, median of {count}"),
        "ms",
        delays[count / 2],
    );
    print_figure("  99th percentile", "ms", delays[count * 99 / 100]);
    print_figure("  longest", "ms", delays[count - 1]);
}

pub fn start_up() {
    let sandbox = Sandbox::new();
    let agents = [
        args![],
        args![perf_agent()],
        args![sandbox.native_agent("empty_agent")],
        args![sandbox.native_agent("writing_agent")],
        args![agent("trampolines=off")],
        args![agent("")],
    ];
    // A start takes a twentieth of a second, and the differences are a few milliseconds.
    let starts = 25 * runs();
    for jdk in Jdk::RECENT {
        let times = medians(starts, agents.clone(), |agent| {
            1e3 * seconds(&sandbox, &args![java(jdk), *agent, "Empty"])
        });
        let [bare, theirs, empty, writing, unwrapped, ours] = times;
        for (what, time) in [
            (&*format!("start-up on JDK {}", jdk.release()), ours),
            ("  with trampolines=off", unwrapped),
            ("  with an agent that only writes the code", writing),
            ("  with perf's agent", theirs),
            ("  with no agent", bare),
        ] {
            Peer("only the events on").compare(what, "ms", time, empty);
        }
    }
}

pub fn native_calls() {
    let sandbox = Sandbox::new();
    let program = args![sandbox.natives_program(), "time 1000000"];
    for jdk in [Jdk::V17, Jdk::V25] {
        let [unwrapped, wrapped] = medians(short_runs(), ["trampolines=off", ""], |options| {
            printed_number(&sandbox, args![java(jdk), agent(options), program])
        });
        let what = format!("an empty JNI call on JDK {}", jdk.release());
        Peer("unwrapped").compare(&what, "ns", wrapped, unwrapped);
    }
}

/// What does not show as the agent's own time.
pub fn unseen_costs() {
    let sandbox = Sandbox::new();
    steady_state(&sandbox);
    code_cache_use(&sandbox);
    virtual_thread_switches(&sandbox);
}

fn steady_state(sandbox: &Sandbox) {
    let agents = [args![], args![agent("framepointers=off")], args![agent("")]];
    let [bare, without, with] = medians(runs(), agents, |agent| {
        let output = sandbox.run(args![java(Jdk::V25), *agent, "-Xbatch Steady"]);
        number_after("best ", &output.stdout)
    });
    NO_AGENT.compare("steady state, a round of Steady", "ms", with, bare);
    NO_AGENT.compare("  with framepointers=off", "ms", without, bare);
}

fn code_cache_use(sandbox: &Sandbox) {
    let agents = [
        args![],
        args![agent("lines=off,inlines=off")],
        args![agent("")],
    ];
    let [bare, without, with] = medians(runs(), agents, |agent| {
        let flags = args![*agent, "-XX:+PrintCodeCache -XX:-SegmentedCodeCache"];
        number_after(" max_used=", &sandbox.run(javac(flags)).stdout)
    });
    NO_AGENT.compare("most code cache in use by javac", "KB", with, bare);
    NO_AGENT.compare("  with lines=off,inlines=off", "KB", without, bare);
}

fn virtual_thread_switches(sandbox: &Sandbox) {
    for jdk in [Jdk::V21, Jdk::V25] {
        let [bare, ours] = medians(runs(), [args![], args![agent("")]], |agent| {
            printed_number(sandbox, args![java(jdk), *agent, "VirtualThreads switch"])
        });
        let what = format!("a virtual-thread switch on JDK {}", jdk.release());
        NO_AGENT.compare(&what, "ns", ours, bare);
    }
}
