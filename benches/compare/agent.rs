//! What the agent costs, and how right its names are.

use crate::args;
use crate::measure::{PERF_RECORD, figure, javac, medians, megabytes, perf_agent, row, runs, seconds};
use crate::support::perf::{churn_errors, jit_leaves};
use crate::support::programs::{HOT, java};
use crate::support::{JDKS, Running, Sandbox, agent, child_of, share, signal};

pub fn cost() {
    let libraries = Sandbox::new();
    let [meter, empty, writing] = ["meter_agent", "empty_agent", "writing_agent"]
        .map(|name| format!("-agentpath:{}", libraries.native(name).display()));
    let agents = [empty, writing, perf_agent(), agent("")];
    let [[empty, _], [writing, _], [theirs, their_bytes], [ours, our_bytes]] = medians(runs(), |contender| {
        let sandbox = Sandbox::new();
        let output = sandbox.run(args![PERF_RECORD, javac(args![meter, agents[contender], meter])]);
        let nanoseconds: f64 =
            output.stderr.lines().find_map(|line| line.strip_prefix("meter ")).unwrap().parse().unwrap();
        [nanoseconds / 1e6, megabytes(&sandbox, &[".dump", ".meta"])]
    });
    figure("CPU of the empty agent", "ms", empty);
    row("agent CPU above that, on all threads", "ms", ours - empty, ("perf's agent", theirs - empty));
    row("  of an agent that only writes the code", "ms", writing - empty, ("perf's agent", theirs - empty));
    row("bytes written", "MB", our_bytes, ("perf's agent", their_bytes));
}

pub fn start_up() {
    let sandbox = Sandbox::new();
    let writing = format!("-agentpath:{}", sandbox.native("writing_agent").display());
    let flags = [args![], args![perf_agent()], args![writing], args![agent("trampolines=off")], args![agent("")]];
    for jdk in JDKS {
        let [[bare], [theirs], [writing], [unwrapped], [ours]] =
            medians(25 * runs(), |contender| [1e3 * seconds(&sandbox, args![java(jdk), flags[contender], "Empty"])]);
        row(&format!("start-up on JDK {jdk}"), "ms", ours, ("no agent", bare));
        row("  with trampolines=off", "ms", unwrapped, ("no agent", bare));
        row("  with an agent that only writes the code", "ms", writing, ("no agent", bare));
        row("  with perf's agent", "ms", theirs, ("no agent", bare));
    }
}

pub fn accuracy() {
    let agents = [perf_agent(), agent("")];
    for jdk in [17, 25] {
        let [[theirs], [ours]] = medians(runs(), |contender| {
            let sandbox = Sandbox::new();
            let _busy = [(); 2]
                .map(|()| Running(sandbox.command(&args!["sh -c", "while :; do :; done".to_owned()]).spawn().unwrap()));
            let output = sandbox.record(
                "6.1",
                "",
                args![java(jdk), agents[contender], "-XX:ReservedCodeCacheSize=3m -Xmx32m Churn 1000 4000 20 log"],
            );
            let (total, wrong) = churn_errors(&output.success().stdout, &sandbox.stock_inject("6.1"));
            [100.0 * wrong as f64 / total as f64]
        });
        row(&format!("unnamed or misnamed under churn, JDK {jdk}"), "%", ours, ("perf's agent", theirs));
    }
    let [[theirs], [ours]] = medians(runs(), |contender| {
        let sandbox = Sandbox::new();
        let mut perf = sandbox.start(args![PERF_RECORD, java(25), agents[contender], HOT, "60000"]);
        std::thread::sleep(std::time::Duration::from_secs(2));
        signal(child_of(perf.pid()), "KILL");
        perf.0.wait().unwrap();
        [100.0 * share(jit_leaves(&sandbox.stock_inject("6.1")), |leaf| leaf.is_named())]
    });
    row("JIT samples named after SIGKILL", "%", ours, ("perf's agent", theirs));
}

fn printed_number(sandbox: &Sandbox, words: Vec<String>) -> [f64; 1] {
    [sandbox.run(words).stdout.trim().parse().unwrap()]
}

pub fn native_calls() {
    let sandbox = Sandbox::new();
    let (library, options) = (sandbox.native("natives"), ["trampolines=off", ""]);
    for jdk in [17, 25] {
        let [[bare], [wrapped]] = medians(2 * runs() + 1, |contender| {
            printed_number(&sandbox, args![java(jdk), agent(options[contender]), "Natives", library, "time 1000000"])
        });
        row(&format!("an empty JNI call on JDK {jdk}"), "ns", wrapped, ("unwrapped", bare));
    }
}

/// What does not show as the agent's own time.
pub fn unseen_costs() {
    let (sandbox, flags) = (Sandbox::new(), [args![], args![agent("framepointers=off")], args![agent("")]]);
    let [bare, without, with] = medians(runs(), |contender| {
        let output = sandbox
            .run(args![java(25), flags[contender], "-XX:+PrintCodeCache -XX:-SegmentedCodeCache -Xbatch Steady"])
            .stdout;
        let number_after = |text: &str| {
            output
                .split(text)
                .nth(1)
                .unwrap()
                .split(|c: char| !c.is_ascii_digit() && c != '.')
                .next()
                .unwrap()
                .parse()
                .unwrap()
        };
        [number_after("best "), number_after(" used=")]
    });
    row("steady state, a round of Steady", "ms", with[0], ("no agent", bare[0]));
    row("  with framepointers=off", "ms", without[0], ("no agent", bare[0]));
    row("code cache in use after it", "KB", with[1], ("no agent", bare[1]));
    for jdk in [21, 25] {
        let [[bare], [ours]] = medians(runs(), |contender| {
            printed_number(&sandbox, args![java(jdk), flags[2 * contender], "VirtualThreads switch"])
        });
        row(&format!("a virtual-thread switch on JDK {jdk}"), "ns", ours, ("no agent", bare));
    }
}
