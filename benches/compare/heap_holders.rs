//! Finding what holds the objects of a large heap, beside a dump of that heap.

use std::io::{BufRead, BufReader};
use std::time::Instant;

use crate::args;
use crate::measure::{Peer, in_turns, median, print_figure, runs, seconds};
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, signal};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, wait_until};

const HEAP_DUMP: Peer = Peer("jcmd GC.heap_dump");
const JDK: Jdk = Jdk::V25;
const MEGABYTES: u32 = 4096;

struct Figures {
    /// From the end of the recording until the report is written.
    seconds: f64,
    dump_seconds: f64,
    percent_found: f64,
}

pub fn beside_heap_dump() {
    for payload in [16, 1024, 16 << 10] {
        let [results] = in_turns(runs(), [payload], |&payload| measure(payload));
        HEAP_DUMP.compare(
            &format!("holders of 4 GB, payloads of {payload} bytes"),
            "s",
            median(&results, |figures| figures.seconds),
            median(&results, |figures| figures.dump_seconds),
        );
        let found = median(&results, |figures| figures.percent_found);
        print_figure("  the map's share", "%", found);
    }
}

/// Both get the same heap, which is filled while we record. The pause is long enough for a whole walk.
fn measure(payload: u32) -> Figures {
    let sandbox = Sandbox::new();
    let program = args![
        "-XX:+UseG1GC -Xmx7g -Dgate=gate FullHeap",
        MEGABYTES,
        payload
    ];
    let mut jvm = sandbox.start(args![java(JDK), program]);
    let flags = "--live --holders --holders-pause 10m -o a.txt -p";
    let log = std::fs::File::create(sandbox.path("log")).unwrap();
    let mut record = sandbox.command(&args![jitprof(), "record", flags, jvm.pid()]);
    let mut recorder = Running::spawn(record.stderr(log));
    wait_until(|| sandbox.read("log").contains("until Ctrl-C"));
    sandbox.write("gate", "");
    let mut output = BufReader::new(jvm.child.stdout.as_mut().unwrap());
    output.read_line(&mut String::new()).unwrap();

    let start = Instant::now();
    signal(recorder.pid(), "INT");
    assert!(recorder.child.wait().unwrap().success());
    let ours = start.elapsed().as_secs_f64();
    let dump = args![
        JDK.tool("jcmd"),
        jvm.pid(),
        "GC.heap_dump",
        sandbox.path("a.hprof")
    ];
    let stacks = sandbox.stacks("--holders");
    Figures {
        seconds: ours,
        dump_seconds: seconds(&sandbox, &dump),
        percent_found: 100.0 * stacks.count_with("FullHeap.SESSIONS") as f64
            / stacks.total() as f64,
    }
}
