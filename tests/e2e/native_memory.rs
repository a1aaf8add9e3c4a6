//! `-e nativemem`, with programs that know what they leak.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::native_memory::{ALLOCATORS, under_allocator};
use crate::support::process::{Running, mappings, signal};
use crate::support::programs::classes;
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Recorded, Route, assert_near};
use crate::support::{jitprof, number_after, tool, wait_until};

const LIVE: &str = "-e nativemem --live";
/// Each block of `NativeLeaks` is larger than this, so all are sampled unless the agent falls behind.
const LIVE_EXACTLY: &str = "--nativemem-interval 4K --live";
const LEAK: &str = "NativeLeaks.leak(";
const CHURN: &str = "NativeLeaks.churn(";

fn leaking(sandbox: &Sandbox, flags: &str, kind: &str, count: u32) -> String {
    let library = sandbox.native_memory_library(flags);
    let jars = match kind {
        "rocksdb" => format!(
            "-cp {}:{}",
            classes().display(),
            tool("jars/rocksdbjni-11.8.1.jar").display()
        ),
        _ => String::new(),
    };
    format!(
        "{jars} -Dpause=1 -Dlibrary={} NativeLeaks {kind} {count}",
        library.display()
    )
}

#[track_caller]
fn assert_leak_is_true(sandbox: &Sandbox, truth: &str, percent: f64, context: &str) {
    let stacks = sandbox.stacks("");
    let leaked = number_after("leaked ", truth);
    assert_near(stacks.count_with(LEAK), leaked, percent, context);
    let churned = stacks.count_with(CHURN) as f64;
    assert!(
        churned < leaked / 20.0,
        "{context}: {churned} bytes of churn"
    );
}

fn memory_facts(sandbox: &Sandbox) -> Value {
    let json = sandbox.run(args![jitprof(), "report --format json"]).stdout;
    serde_json::from_str::<Value>(&json).unwrap()["jvms"][0]["memory"].clone()
}

#[test]
fn a_leaked_deflater_has_its_true_bytes_and_its_whole_stack() {
    for (route, jdk) in [(Route::Command, Jdk::V25), (Route::Attach, Jdk::V8)] {
        let sandbox = Sandbox::new();
        let program = leaking(&sandbox, "", "deflater", 100);
        let recorded = sandbox.record_truth(route, jdk, LIVE_EXACTLY, &program);
        assert_leak_is_true(&sandbox, &recorded.truth, 15.0, "deflater");
        sandbox
            .stacks("-I NativeLeaks.leak")
            .assert_percent(95, |stack| {
                stack.contains("Thread.run(")
                    && stack.contains("Deflater_init")
                    && stack.ends_with("alloc")
            });
        let later = sandbox.run(args![jitprof(), "report --format text"]).stdout;
        let body = |text: &str| text.split_once('\n').unwrap().1.to_owned();
        assert_eq!(body(&sandbox.read("a.txt")), body(&later));
    }
}

/// Returns the line in which `NativeLeaks` tells what it has leaked.
fn wait_for_leak(jvm: &mut Running) -> String {
    let lines = BufReader::new(jvm.child.stdout.as_mut().unwrap()).lines();
    lines
        .map(Result::unwrap)
        .find(|line| line.starts_with("leaked "))
        .unwrap()
}

/// With the default interval, and a JVM that is killed once it has leaked.
fn killed_while_recorded(sandbox: &Sandbox, program: &str) -> String {
    let mut jvm = sandbox.start(args![java(Jdk::V25), "-Dgate=gate", program]);
    let log = std::fs::File::create(sandbox.path("record.log")).unwrap();
    let record = args![jitprof(), "record -o a.txt", LIVE, "-p", jvm.pid()];
    let mut recorder = Running::spawn(sandbox.command(&record).stderr(log));
    wait_until(|| sandbox.read("record.log").contains("until Ctrl-C"));
    sandbox.write("gate", "");
    let truth = wait_for_leak(&mut jvm);
    std::thread::sleep(std::time::Duration::from_millis(300));
    signal(jvm.pid(), "KILL");
    assert!(recorder.wait().success(), "{}", sandbox.read("record.log"));
    truth
}

#[test]
fn each_kind_of_leak_is_on_top_even_if_the_jvm_is_killed() {
    for kind in ["deflater", "direct", "arena", "map", "rocksdb"] {
        let sandbox = Sandbox::new();
        let program = leaking(&sandbox, "", kind, 4000);
        let recorded = sandbox.record_truth(Route::Command, Jdk::V25, LIVE, &program);
        assert_leak_is_true(&sandbox, &recorded.truth, 15.0, kind);
        let truth = killed_while_recorded(&sandbox, &program);
        assert_leak_is_true(&sandbox, &truth, 15.0, &format!("{kind}, killed"));
        let stacks = sandbox.stacks("");
        assert!(2 * stacks.count_with(LEAK) > stacks.total(), "{kind}");
        assert!(
            memory_facts(&sandbox)["unfreed_bytes"].as_f64().unwrap()
                > 0.8 * number_after("leaked ", &truth)
        );
    }
}

#[test]
fn every_call_is_seen_however_its_library_is_linked() {
    let calls = [
        "malloc",
        "calloc",
        "realloc",
        "aligned_alloc",
        "posix_memalign",
        "pointer",
        "mmap",
        "mremap",
        "unseen_free",
    ];
    for flags in [
        "-Wl,-z,lazy",
        "-fno-plt -Wl,-z,now,-z,relro,--hash-style=sysv",
    ] {
        for call in calls {
            let sandbox = Sandbox::new();
            let program = leaking(&sandbox, flags, call, 40);
            let recorded =
                sandbox.record_truth(Route::Command, Jdk::usual(), LIVE_EXACTLY, &program);
            assert_leak_is_true(
                &sandbox,
                &recorded.truth,
                5.0,
                &format!("{call} with {flags}"),
            );
        }
    }
}

#[test]
fn without_live_all_that_was_allocated_counts() {
    let sandbox = Sandbox::new();
    let program = format!("-Dvirtual=true {}", leaking(&sandbox, "", "malloc", 40));
    sandbox.record_truth(Route::Command, Jdk::V21, "-e nativemem,cpu", &program);
    let stacks = sandbox.stacks("-I NativeLeaks.allocate");
    assert_near(stacks.count_with(CHURN), 40.0 * 10.0 * 1e5, 10.0, "churn");
    stacks.assert_percent(95, |stack| {
        stack.contains("VirtualThread.run(") && stack.ends_with("allocate;malloc")
    });
}

fn record_habits(sandbox: &Sandbox, before: Vec<String>, habits: &str) -> Recorded {
    let record = args![jitprof(), "record -o a.txt", LIVE_EXACTLY, "--"];
    let output = sandbox.run(args![
        record,
        before,
        java(Jdk::usual()),
        sandbox.native_habits().as_str(),
        habits
    ]);
    Recorded {
        truth: output.stdout,
        said: output.stderr,
    }
}

/// Under glibc if `before` is empty.
fn assert_habits_are_kept(before: Vec<String>) {
    let sandbox = Sandbox::new();
    let habits = "signals forks errors handovers unloads failed_realloc late_library";
    let recorded = record_habits(&sandbox, before.clone(), habits);
    let expected = "signals 300 forks 5 errors 200 handovers 0 unloads 400 failed_realloc 30000000 late_library 1";
    assert!(
        recorded.truth.contains(expected),
        "{before:?}: {}",
        recorded.truth
    );
    assert!(
        !recorded.said.contains("another"),
        "{before:?}: {}",
        recorded.said
    );
    let stacks = sandbox.stacks("");
    assert_eq!(
        stacks.count_with(";failed_realloc;"),
        30_000_000,
        "{before:?}"
    );
    assert_eq!(
        stacks.count_with(";swap_blocks;") + stacks.count_with(";forks;"),
        0,
        "{before:?}"
    );
    assert_near(
        stacks.count_with(";late_library;"),
        4e7,
        1.0,
        "the late library",
    );
}

#[test]
fn signals_forks_unloads_and_failures_go_as_without_us() {
    assert_habits_are_kept(Vec::new());
}

#[test]
fn other_allocators_are_hooked_too() {
    for allocator in ALLOCATORS {
        // mimalloc is written in C, and its `new` aborts where it should throw.
        if !allocator.contains("mimalloc") {
            assert_habits_are_kept(under_allocator(allocator));
        }
        for kind in ["malloc", "posix_memalign", "rocksdb"] {
            let sandbox = Sandbox::new();
            let program = leaking(&sandbox, "-Wl,-z,lazy", kind, 1000);
            let record = args![jitprof(), "record -o a.txt", LIVE_EXACTLY, "--"];
            let output = sandbox.run(args![
                record,
                under_allocator(allocator),
                java(Jdk::V21),
                program.as_str()
            ]);
            assert_leak_is_true(
                &sandbox,
                &output.stdout,
                10.0,
                &format!("{kind} under {allocator}"),
            );
        }
    }
}

/// Such a library gets glibc's `malloc` while all others have jemalloc's, and would crash if it got both.
#[test]
fn a_library_with_another_allocator_is_left_alone() {
    let sandbox = Sandbox::new();
    let recorded = record_habits(&sandbox, under_allocator(ALLOCATORS[0]), "deep_binding");
    assert!(
        recorded.truth.contains("deep_binding 3"),
        "{}",
        recorded.truth
    );
    assert!(
        recorded.said.contains("another allocator"),
        "{}",
        recorded.said
    );
}

#[test]
fn the_growth_is_accounted_for() {
    let sandbox = Sandbox::new();
    let program = format!(
        "-XX:+UseSerialGC -Xms1g -Xmn500m {} heap pool half_touched fragments",
        sandbox.native_habits()
    );
    let Recorded { truth, .. } = sandbox.record_truth(Route::Command, Jdk::usual(), LIVE, &program);
    let memory = memory_facts(&sandbox);
    let small_blocks = 5000.0 * 2000.0;
    for (field, truth) in [
        ("java_heap_bytes", number_after("heap ", &truth)),
        (
            "unfreed_resident_bytes",
            number_after("half_touched ", &truth) + small_blocks,
        ),
        (
            "unfreed_bytes",
            2.0 * number_after("half_touched ", &truth) + small_blocks,
        ),
        (
            "kept_by_allocator_bytes",
            number_after("fragments ", &truth),
        ),
        ("unexplained_bytes", number_after("pool ", &truth)),
    ] {
        let found = memory[field].as_f64().unwrap();
        assert!(
            (found - truth).abs() < 2e7,
            "{field} should be {truth}: {memory}"
        );
    }
    assert!(sandbox.read("a.txt").contains("kept by malloc"));
}

#[test]
fn the_java_heap_is_no_native_memory_under_any_collector() {
    for (jdk, collector) in [
        (Jdk::V8, "Parallel"),
        (Jdk::V11, "G1"),
        (Jdk::V17, "Z"),
        (Jdk::V25, "Z"),
        (Jdk::V25, "Shenandoah"),
    ] {
        let sandbox = Sandbox::new();
        let program = format!(
            "-XX:+Use{collector}GC -Xms8m {} heap",
            sandbox.native_habits()
        );
        sandbox.record_truth(Route::Command, jdk, LIVE, &program);
        let memory = memory_facts(&sandbox);
        let [heap, unfreed] = ["java_heap_bytes", "unfreed_resident_bytes"]
            .map(|field| memory[field].as_f64().unwrap());
        assert!(
            (9e7..3e8).contains(&heap) && unfreed < 4e7,
            "{jdk:?} {collector}: {memory}"
        );
    }
}

#[test]
fn past_the_limit_of_followed_blocks_the_weights_stay_true() {
    let sandbox = Sandbox::new();
    let program = format!("{} many_blocks", sandbox.native_habits());
    let recorded = sandbox.record_truth(
        Route::Command,
        Jdk::usual(),
        "--nativemem-interval 1 --live",
        &program,
    );
    let found = sandbox.stacks("").count_with(";many_blocks;");
    assert_near(
        found,
        number_after("many_blocks ", &recorded.truth),
        10.0,
        "many blocks",
    );
}

/// The words of the libraries' data that lead into the agent, and the lines of their mappings.
fn traces_of_hooks(pid: u32) -> (usize, Vec<String>) {
    use std::os::unix::fs::FileExt;

    let (maps, memory) = (
        mappings(pid),
        std::fs::File::open(format!("/proc/{pid}/mem")).unwrap(),
    );
    let range_of = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap());
        start..end
    };
    let agent = maps
        .lines()
        .find(|line| line.contains("r-xp") && line.contains("libjitprof"));
    let agent = agent.map(range_of).unwrap_or_default();
    let lines = Vec::from_iter(
        maps.lines()
            .filter(|line| line.ends_with("/libjava.so"))
            .map(String::from),
    );
    let mut count = 0;
    for range in lines
        .iter()
        .filter(|line| line.contains("r--p") || line.contains("rw-p"))
        .map(|line| range_of(line))
    {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read_exact_at(&mut bytes, range.start).unwrap();
        count += bytes
            .as_chunks()
            .0
            .iter()
            .filter(|&&word| agent.contains(&u64::from_ne_bytes(word)))
            .count();
    }
    (count, lines)
}

#[test]
fn the_jvm_is_as_it_was_once_the_last_recording_has_ended() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "-Dgate=never NativeLeaks malloc 1"]);
    let before = traces_of_hooks(jvm.pid());
    let start = |name: &str| {
        let log = std::fs::File::create(sandbox.path(name)).unwrap();
        let files = format!("-o {name}.txt --data {name}.data");
        let recorder = Running::spawn(
            sandbox
                .command(&args![
                    jitprof(),
                    "record -e nativemem",
                    files.as_str(),
                    "-p",
                    jvm.pid()
                ])
                .stderr(log),
        );
        wait_until(|| sandbox.read(name).contains("until Ctrl-C"));
        recorder
    };
    let (mut first, mut second) = (start("first"), start("second"));
    signal(first.pid(), "INT");
    first.wait();
    assert!(traces_of_hooks(jvm.pid()).0 > 0);
    second.kill();
    wait_until(|| traces_of_hooks(jvm.pid()) == before);
}

#[test]
fn async_profiler_may_hook_the_same_calls_before_or_after_us() {
    let library = tool("libasyncProfiler.so");
    for is_first in [true, false] {
        let sandbox = Sandbox::new();
        let options = "start,nativemem=64k,file=peer.jfr";
        let at_start = if is_first {
            format!("-agentpath:{}={options}", library.display())
        } else {
            String::new()
        };
        let mut jvm = sandbox.start(args![
            java(Jdk::V21),
            at_start.as_str(),
            "-Dgate=gate",
            leaking(&sandbox, "", "deflater", 100).as_str()
        ]);
        let log = std::fs::File::create(sandbox.path("record.log")).unwrap();
        let mut recorder = Running::spawn(
            sandbox
                .command(&args![jitprof(), "record -o a.txt", LIVE, "-p", jvm.pid()])
                .stderr(log),
        );
        wait_until(|| sandbox.read("record.log").contains("until Ctrl-C"));
        let ask_peer = |options: &str| {
            sandbox.run(args![
                Jdk::V21.tool("jcmd"),
                jvm.pid(),
                "JVMTI.agent_load",
                library,
                format!("\"{options}\"")
            ])
        };
        if !is_first {
            ask_peer(options);
        }
        sandbox.write("gate", "");
        wait_until(|| sandbox.read("record.log").contains("another tool's hooks"));
        signal(recorder.pid(), "INT");
        recorder.wait();
        ask_peer("stop");
        wait_for_leak(&mut jvm);
        assert!(jvm.is_alive());
    }
}
