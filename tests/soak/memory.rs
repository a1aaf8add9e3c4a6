//! Memory must follow the code that is alive, and not all code that there ever was.

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use crate::support::churn::{COMPILE_AT_ONCE, Churn, ChurnLog};
use crate::support::commands::OWN_SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::native_memory::{ALLOCATORS, under_allocator};
use crate::support::process::{heap_kilobytes, signal};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, jitprof, number_after, sleep_ms};
use crate::{args, scaled};

/// With these, the JVM's own memory is the same from the start to the end.
const FIXED_MEMORY: &str =
    "-Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:ReservedCodeCacheSize=8m";
/// How much more memory the JVM may take with our agent than with an empty one.
const ALLOWANCE_KILOBYTES: u64 = 12_000;

struct ChurnRun {
    peak_kilobytes: u64,
    stdout: String,
}

fn run_churn(sandbox: &Sandbox, agent: String, classes: u32) -> ChurnRun {
    let compile_strings_too = "-XX:CompileCommand=compileonly,java.lang.String*::*";
    let flags = args![FIXED_MEMORY, COMPILE_AT_ONCE, compile_strings_too];
    let churn = Churn {
        classes,
        microseconds_each: 0,
        unload_every: 500,
        log: ChurnLog::Never,
    };
    let mut jvm = sandbox.start(args![java(Jdk::V25), agent, flags, churn]);

    let deadline = Instant::now() + Duration::from_secs(scaled(300, 1800).into());
    let mut peak_kilobytes = 0;
    while jvm.is_alive() {
        assert!(Instant::now() < deadline, "{agent} hangs");
        peak_kilobytes = peak_kilobytes.max(heap_kilobytes(jvm.pid()).unwrap_or(0));
        sleep_ms(20);
    }

    let status = jvm.wait();
    let stdout = jvm.rest_of_output();
    assert!(
        status.success(),
        "{agent}: {status}: {stdout}{}",
        sandbox.read("stderr.log")
    );
    ChurnRun {
        peak_kilobytes,
        stdout,
    }
}

/// The dump is too large to hold in memory, so its listing is counted as it passes.
fn count_loads(sandbox: &Sandbox) -> u32 {
    let script = format!(
        "{} dump {} | grep -c '^load'",
        jitprof().display(),
        sandbox.only_dump().display()
    );
    let output = sandbox.run(args!["sh -c", script]);
    output.stdout.trim().parse().unwrap()
}

/// The JVM itself keeps a little for each method that an agent was told of, so an empty agent is
/// the baseline.
#[test]
fn memory_follows_live_code() {
    let sandbox = Sandbox::new();
    let classes = scaled(30_000, 1_000_000);
    let [empty, ours] = std::thread::scope(|scope| {
        let careful = sandbox.native_agent("empty_agent") + "=careful";
        let empty = scope.spawn(|| run_churn(&sandbox, careful, classes));
        let ours = run_churn(&sandbox, agent("log=quiet"), classes);
        [empty.join().unwrap(), ours]
    });
    assert_eq!(ours.stdout.lines().last(), empty.stdout.lines().last());

    sandbox.check_dump(&sandbox.only_dump());
    let loads = count_loads(&sandbox);
    println!(
        "after {loads} loads: {} KB, against {} KB with an empty agent",
        ours.peak_kilobytes, empty.peak_kilobytes
    );
    assert!(loads >= classes);
    assert!(ours.peak_kilobytes < empty.peak_kilobytes + ALLOWANCE_KILOBYTES);
}

/// The recorder remembers a fixed number of the latest methods. By this many classes, it has them.
const CLASSES_TO_SETTLE: usize = 250_000;

#[test]
fn the_recorder_takes_no_more_memory_however_many_classes_pass() {
    const ALLOWANCE_KILOBYTES: u64 = 8000;
    const CLASSES_BETWEEN_LOOKS: usize = 500;

    for sampler in OWN_SAMPLERS {
        let sandbox = Sandbox::new();
        let churn = Churn {
            classes: 10_000_000,
            microseconds_each: 0,
            unload_every: 500,
            log: ChurnLog::Live,
        };
        // Whole copies that wait a second to be unwound take some 40 MB, which would hide a leak.
        // So would the profile, which grows with its distinct stacks: by 3 MB a minute at the usual rate.
        let flags = "record -o a.txt --stack-size 2K -F 199 --sampler";
        let record = args![jitprof(), flags, sampler, "--"];
        let mut record = sandbox.start(args![record, java(Jdk::V17), FIXED_MEMORY, churn]);

        let pid = record.pid();
        let mut class_log = BufReader::new(record.child.stdout.take().unwrap()).lines();
        let mut peak_over = |classes: usize| {
            let looks = class_log
                .by_ref()
                .take(classes)
                .step_by(CLASSES_BETWEEN_LOOKS);
            looks.map(|_| heap_kilobytes(pid).unwrap()).max().unwrap()
        };
        let settled = peak_over(CLASSES_TO_SETTLE);
        let more_classes = scaled(250_000, 750_000);
        let later = peak_over(more_classes as usize);
        signal(pid, "TERM");
        record.wait();

        println!("{sampler}: {settled} KB, and {later} KB over {more_classes} more classes");
        assert!(later < settled + ALLOWANCE_KILOBYTES);
    }
}

/// What a JVM holds between two recordings.
#[derive(Debug)]
struct Holdings {
    heap_kilobytes: u64,
    code_kilobytes: f64,
    descriptors: usize,
}

impl Holdings {
    fn of(sandbox: &Sandbox, jdk: Jdk, pid: u32) -> Self {
        let code_cache = sandbox
            .run(args![jdk.tool("jcmd"), pid, "Compiler.codecache"])
            .stdout;
        Self {
            heap_kilobytes: heap_kilobytes(pid).unwrap(),
            code_kilobytes: number_after(" used=", &code_cache),
            descriptors: std::fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .count(),
        }
    }
}

#[test]
fn recording_all_events_again_and_again_leaves_nothing_behind() {
    const WARM_UP: u32 = 5;
    const HEAP_ALLOWANCE_KILOBYTES: u64 = 4000;
    const CODE_ALLOWANCE_KILOBYTES: f64 = 20.0;

    let jdks: &[Jdk] = if crate::is_long() {
        &[Jdk::V11, Jdk::V17, Jdk::V21, Jdk::V25]
    } else {
        &[Jdk::V21]
    };
    for &jdk in jdks {
        let sandbox = Sandbox::new();
        // All code is compiled as it first runs, so the code cache has no reason of its own to
        // grow.
        let flags =
            "-Xcomp -XX:TieredStopAtLevel=1 -Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC";
        let jvm = sandbox.start(args![java(jdk), flags, "Contention 3600000"]);
        let holdings_after = |recordings: u32| {
            for _ in 0..recordings {
                let record = "record --all --live --alloc-interval 1K -d 100ms -o a.txt -e lock -p";
                sandbox.run(args![jitprof(), record, jvm.pid()]);
            }
            Holdings::of(&sandbox, jdk, jvm.pid())
        };

        let before = holdings_after(WARM_UP);
        let after = holdings_after(scaled(15, 200));
        println!("{jdk:?}: from {before:?} to {after:?}");
        assert!(after.heap_kilobytes < before.heap_kilobytes + HEAP_ALLOWANCE_KILOBYTES);
        assert!(after.code_kilobytes < before.code_kilobytes + CODE_ALLOWANCE_KILOBYTES);
        assert_eq!(after.descriptors, before.descriptors);
    }
}

/// Hooks come and go while the program forks, unloads libraries, and allocates in signal handlers.
#[test]
fn recording_native_memory_again_and_again_leaves_nothing_behind() {
    const WARM_UP: u32 = 10;
    const HEAP_ALLOWANCE_KILOBYTES: u64 = 8000;

    for allocator in [args![]].into_iter().chain(ALLOCATORS.map(under_allocator)) {
        let sandbox = Sandbox::new();
        let flags = "-Xint -Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC -Dforever=true";
        let program = format!(
            "{} signals forks errors handovers unloads",
            sandbox.native_habits()
        );
        let mut jvm = sandbox.start(args![
            allocator.clone(),
            java(Jdk::V21),
            flags,
            program.as_str()
        ]);
        let pid = jvm.pid();
        let holdings_after = |recordings: u32| {
            for _ in 0..recordings {
                let record = "record -e nativemem,nativemem:live -d 100ms -o a.txt -p";
                sandbox.run(args![jitprof(), record, pid]);
            }
            Holdings::of(&sandbox, Jdk::V21, pid)
        };

        let before = holdings_after(WARM_UP);
        let after = holdings_after(scaled(15, 200));
        println!("{allocator:?}: from {before:?} to {after:?}");
        assert!(after.heap_kilobytes < before.heap_kilobytes + HEAP_ALLOWANCE_KILOBYTES);
        // The program has its plugin open for a moment.
        assert!(after.descriptors.abs_diff(before.descriptors) <= 1 && jvm.is_alive());
    }
}
