//! The flight recordings of async-profiler and of Datadog's profiler, and the traps in the JDK's own.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::output::Output;
use crate::support::sandbox::Sandbox;
use crate::support::truth::assert_near;
use crate::support::{ROOT, jitprof, number_after, tool};

pub const ASYNC_PROFILER: &str = "libasyncProfiler.so";
const DATADOG: &str = "libjavaProfiler.so";
const MEGABYTE: f64 = (1 << 20) as f64;

impl Sandbox {
    /// Records `program` into `a.jfr`, without a network. Returns what the program prints.
    pub fn record_with_agent(&self, library: &str, options: &str, program: &str) -> String {
        let library = tool(library);
        let flag = format!(
            "-agentpath:{}=start,{options},jfr,file=a.jfr",
            library.display()
        );
        let command = args!["unshare --net", java(Jdk::V21), flag, program];
        self.run(command).stdout
    }

    pub fn try_report(&self, flags: &str) -> Output {
        self.try_run(args![jitprof(), "report", flags])
    }
}

#[test]
fn async_profilers_recording_reads_as_in_its_own_converter() {
    let sandbox = Sandbox::new();
    let options = "event=cpu,interval=1ms,wall=5ms,alloc=1k,lock=0";
    let truth = sandbox.record_with_agent(ASYNC_PROFILER, options, "Contention 400");
    let ours = |event: &str| sandbox.stacks(&format!("-i a.jfr -e {event}"));
    sandbox
        .try_report("-i a.jfr -e cpu")
        .success()
        .assert_no_warnings();

    let (cpu, theirs) = (ours("cpu"), sandbox.converted("a.jfr", "--cpu"));
    assert_eq!(cpu.total(), theirs.total());
    assert_eq!(
        cpu.count_with("Contention."),
        theirs.count_with("Contention.")
    );
    let theirs = sandbox.converted("a.jfr", "--wall");
    assert_eq!(ours("wall").total(), 5000 * theirs.total());
    let theirs = sandbox.converted("a.jfr", "--alloc --total");
    assert_eq!(ours("alloc").total(), theirs.total());

    let locks = ours("lock");
    let monitor = locks.count_ending_in(";Contention$Ledger");
    assert_near(monitor, number_after("monitor ", &truth), 10.0, "monitor");
    let lock = locks.count_ending_in(";java.util.concurrent.locks.ReentrantLock");
    assert_near(lock, number_after("lock ", &truth), 20.0, "lock");
}

#[test]
fn events_with_stacks_that_are_not_read_are_named() {
    let sandbox = Sandbox::new();
    sandbox.record_with_agent(DATADOG, "nativemem=1024", "Contention 50");
    let remedy = [
        "datadog.NativeMemoryAllocation (",
        "jfr print --events",
        "record cpu",
    ];
    sandbox.try_report("-i a.jfr").says(1, &remedy);
    let printed = sandbox.run(args![
        Jdk::V21.tool("jfr"),
        "print --events datadog.NativeMemoryAllocation a.jfr"
    ]);
    assert!(printed.stdout.contains("stackTrace"));

    sandbox.record_with_agent(DATADOG, "nativemem=1024,wall=5ms,filter=", "Contention 50");
    let output = sandbox.try_report("-i a.jfr").success();
    output.assert_one_warning("not read: datadog.NativeMemoryAllocation (");
}

#[test]
fn datadogs_cpu_and_allocation_samples_are_read_once() {
    let sandbox = Sandbox::new();
    let jdk = "-XX:StartFlightRecording=settings=profile,filename=jdk.jfr";
    let program = format!("{jdk} Allocations 300");
    sandbox.record_with_agent(DATADOG, "cpu=5ms,memory=262144:a", &program);

    let cpu = sandbox.stacks("-i a.jfr -e cpu");
    let samples = sandbox.events_by_jdk(Jdk::V21, "a.jfr", "datadog.ExecutionSample");
    assert_eq!(cpu.total(), samples.total());
    assert!(cpu.count_with("Allocations.main(java.lang.String[])") > 0);
    let report = sandbox.try_report("-i a.jfr -e cpu").success();
    let seconds = number_after("\n", &report.stdout);
    assert!(
        (seconds - 0.005 * cpu.total() as f64).abs() < 0.01,
        "{report:?}"
    );

    let allocations = sandbox.stacks("-i a.jfr -e alloc");
    for site in ["small();byte[]", "medium();int[]", "large();char[]"] {
        assert_near(
            allocations.count_ending_in(site),
            300.0 * MEGABYTE,
            15.0,
            site,
        );
    }

    // The agent joins the two recordings like this.
    let both = ["jdk.jfr", "a.jfr"].map(|file| sandbox.read_bytes(file));
    sandbox.write("both.jfr", both.concat());
    assert_eq!(
        sandbox.stacks("-i both.jfr -e alloc").total(),
        allocations.total()
    );
    let output = sandbox.try_report("-i both.jfr -e alloc").success();
    output.assert_one_warning("jdk.ObjectAllocationSample");
}

#[test]
fn datadogs_wall_clock_samples_stand_for_the_threads_that_it_skips() {
    let sandbox = Sandbox::new();
    // The JVM has about 25 threads, of which each tick samples 8.
    let options = "wall=10ms,walltpt=8,filter=";
    sandbox.record_with_agent(DATADOG, options, "Contention 1000");
    let wall = sandbox.stacks("-i a.jfr");
    assert_near(
        wall.count_with("Contention.repeat("),
        6e6,
        35.0,
        "six threads",
    );
    let is_blocked = |stack: &str| stack.contains(".enterMonitor(") && stack.ends_with("[blocked]");
    assert!(wall.count(is_blocked) > 0);
}

/// The megabytes in `during` and in `once` of `LateRecording.java`, and in all.
fn megabytes_of_late_recording(jdk: Jdk, manner: &str) -> [f64; 3] {
    let sandbox = Sandbox::new();
    let program = format!("{ROOT}/tests/e2e/LateRecording.java");
    let small_buffers = "-XX:TLABSize=64k -XX:-ResizeTLAB -XX:TieredStopAtLevel=1";
    sandbox.run(args![jdk.tool("java"), small_buffers, program, manner]);
    let output = sandbox.try_report("-i late.jfr -e alloc").success();
    assert!(!output.stderr.contains("not read"), "{output:?}");
    let stacks = sandbox.stacks("-i late.jfr -e alloc");
    [".during(", ".once(", ""].map(|part| stacks.count_with(part) as f64 / MEGABYTE)
}

#[test]
fn what_was_allocated_before_a_recording_is_not_in_it() {
    let cases = [
        (Jdk::V17, "platform", 50.0),
        (Jdk::V25, "virtual", 50.0),
        // Nothing says that the new thread has no past.
        (Jdk::V21, "bare", 0.0),
    ];
    for (jdk, manner, by_newcomer) in cases {
        let found @ [during, once, all] = megabytes_of_late_recording(jdk, manner);
        assert!((during - 100.0).abs() < 2.0, "{manner}: {found:?}");
        assert!((once - by_newcomer).abs() < 1.0, "{manner}: {found:?}");
        assert!(all - during - once < 20.0, "{manner}: {found:?}");
    }
}

#[test]
fn threads_that_park_only_for_work_offer_no_lock_event() {
    let sandbox = Sandbox::new();
    let settings: [(&str, &[(&str, &str)]); 2] = [
        ("ObjectAllocationOutsideTLAB", &[("stackTrace", "true")]),
        (
            "ThreadPark",
            &[("stackTrace", "true"), ("threshold", "0 ms")],
        ),
    ];
    sandbox.record_with_jdk(Jdk::V17, "a.jfr", &settings, "-XX:-UseTLAB BriefWaits 100");
    assert!(sandbox.count_in_summary(Jdk::V17, "a.jfr", "jdk.ThreadPark") > 0);
    let output = sandbox.try_report("-i a.jfr").success();
    assert!(!output.stdout.contains("Other events"), "{output:?}");
    assert!(!output.stderr.contains("showing only"), "{output:?}");
    sandbox
        .try_report("-i a.jfr -e lock")
        .says(1, &["Choose from: alloc"]);
}

#[test]
fn another_version_of_the_format_has_a_remedy_that_works() {
    let sandbox = Sandbox::new();
    let settings: [(&str, &[(&str, &str)]); 1] =
        [("ObjectAllocationOutsideTLAB", &[("stackTrace", "true")])];
    sandbox.record_with_jdk(Jdk::V8, "a.jfr", &settings, "-XX:-UseTLAB Allocations 1");
    assert_eq!(
        sandbox
            .stacks("-i a.jfr")
            .count_ending_in("Allocations.large();char[]"),
        1 << 20
    );

    let mut bytes = sandbox.read_bytes("a.jfr");
    for (version, parts) in [
        (
            [0, 0, 0, 9],
            ["version 0.9", "JDK 7 and 8", "OpenJDK 8u272"],
        ),
        (
            [0, 1, 0, 0],
            ["version 1.0", "JDK 9 and 10", "Mission Control"],
        ),
        (
            [0, 3, 0, 0],
            ["version 3.0", "newer than", "a newer jitprof"],
        ),
    ] {
        bytes[4..8].copy_from_slice(&version);
        sandbox.write("other.jfr", &bytes);
        let output = sandbox.try_report("-i other.jfr").says(1, &parts);
        assert!(!output.stderr.contains("Copy"), "{output:?}");
    }
}
