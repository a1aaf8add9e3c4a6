//! The agent's own threads, its queue and its watermarks.

use std::fs;
use std::process::Stdio;

use crate::report::count;
use crate::support::dumps::loads;
use crate::support::meta::watermarks;
use crate::support::perf::{ChurnNames, RECORD, churn_starts};
use crate::support::programs::{HOT, java};
use crate::support::{
    Running, Sandbox, agent, agent_threads, child_of, jitprof, signal, wait_until,
};
use crate::{args, on_every_jdk};

on_every_jdk!(a_watermark_follows_the_code_that_ran_before_it);

/// Each class of `Churn` is compiled before it runs.
const COMPILE_AT_ONCE: &str = "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Gen0*::*";
/// Code soon leaves its addresses to other code.
const SMALL_CODE_CACHE: &str = "-XX:ReservedCodeCacheSize=3m -Xmx32m";

/// A set of signals from a thread's `status`.
fn signals(thread: &str, field: &str) -> u64 {
    let status = fs::read_to_string(format!("{thread}/status")).unwrap();
    u64::from_str_radix(
        status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap()
            .trim(),
        16,
    )
    .unwrap()
}

#[test]
fn its_threads_are_named_and_take_no_signal() {
    let sandbox = Sandbox::new();
    let [bare, ours] = [args![], args![agent("log=quiet")]]
        .map(|flags| sandbox.start(args![java(17), flags, HOT, "60000"]));
    let threads = agent_threads(ours.pid());
    assert_eq!(
        threads.keys().collect::<Vec<_>>(),
        ["jitprof-timer", "jitprof-writer"]
    );
    // The kernel lets no thread block the first two, and the C library keeps the others for itself.
    let unblockable = [libc::SIGKILL, libc::SIGSTOP, 32, 33]
        .iter()
        .fold(0, |set, signal| set | 1 << (signal - 1));
    assert!(
        threads
            .values()
            .all(|thread| signals(thread, "SigBlk:") | unblockable == u64::MAX)
    );
    let handled = |jvm: &Running| signals(&format!("/proc/{}", jvm.pid()), "SigCgt:");
    assert_eq!(handled(&ours), handled(&bare));
}

#[test]
fn a_full_stderr_holds_up_no_thread_of_the_jvm() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&args![java(17), agent("log=debug"), "Exit exit 1500"]);
    let mut jvm = Running(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    wait_until(|| !jvm.is_alive());
    assert_eq!(jvm.0.wait().unwrap().code(), Some(7));
    let logged = std::io::read_to_string(jvm.0.stderr.take().unwrap())
        .unwrap()
        .lines()
        .count();
    assert!(
        logged < loads(&sandbox.only_dump()).len(),
        "the pipe never filled"
    );
}

/// Runs `Stalled` under perf. It ends the stall itself, so it would hang if any of its threads
/// waited for the disk.
fn record_stall(sandbox: &Sandbox, flags: &str, large_classes: u32) -> crate::support::Output {
    let preload = format!("LD_PRELOAD={}", sandbox.native("stall_writes").display());
    let jvm = args![
        java(25),
        agent("interpreted,log=quiet"),
        COMPILE_AT_ONCE,
        SMALL_CODE_CACHE
    ];
    sandbox
        .record(
            "6.1",
            flags,
            args!["env", preload, jvm, "Stalled 100", large_classes],
        )
        .success()
}

#[test]
fn a_stalled_disk_holds_up_nothing_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let output = record_stall(&sandbox, "", 0);
    assert_eq!(output.warnings(), [""; 0]);
    let names = ChurnNames::of(&output.stdout, &sandbox.stock_inject("6.1"));
    assert!(
        names.right > 500 && names.wrong == 0 && names.unnamed == 0,
        "{names:?}"
    );
}

#[test]
fn what_a_full_queue_drops_is_counted_and_never_misnamed() {
    let sandbox = Sandbox::new();
    let output = record_stall(&sandbox, "", 700);
    assert!(
        matches!(output.warnings()[..], [warning] if warning.contains("records were dropped")),
        "{}",
        output.stderr
    );
    sandbox.run(args![jitprof(), "dump --check", sandbox.only_dump()]);
    sandbox.inject("").says(
        0,
        &["the agent dropped", "whose record the agent had dropped"],
    );

    let third_phase = churn_starts(&output.stdout)[201].0;
    for samples in [
        sandbox.script("6.1", "ours.data"),
        sandbox.stock_inject("6.1"),
    ] {
        let names = ChurnNames::of(&output.stdout, &samples);
        assert!(names.wrong == 0 && names.unnamed > 50, "{names:?}");
        let later: Vec<_> = samples
            .into_iter()
            .filter(|sample| sample.nanoseconds > third_phase)
            .collect();
        let names = ChurnNames::of(&output.stdout, &later);
        assert!(
            names.right > 100 && names.unnamed * 20 < names.total,
            "{names:?}"
        );
    }
}

#[test]
fn a_dropped_class_does_not_leave_its_methods_to_an_earlier_one() {
    let sandbox = Sandbox::new();
    let preload = format!("LD_PRELOAD={}", sandbox.native("stall_writes").display());
    let jvm = args![
        "env",
        preload,
        java(25),
        agent("interpreted,log=quiet"),
        "-Xint -Xmx32m Stalled 100 700"
    ];
    let log = sandbox
        .record("6.1", "--call-graph dwarf,2048", jvm)
        .success()
        .stdout;
    sandbox.inject("");
    let names = ChurnNames::of(&log, &sandbox.script("6.1", "ours.data"));
    assert!(names.right > 500 && names.wrong == 0, "{names:?}");
    assert!(
        count(&sandbox.stacks("-I Churn.run"), |stack| stack
            .ends_with(";Interpreter"))
            > 100
    );
}

#[test]
fn a_jvm_that_is_killed_during_a_stall_gets_no_names_beyond_its_files() {
    let sandbox = Sandbox::new();
    let preload = format!("LD_PRELOAD={}", sandbox.native("stall_writes").display());
    let mut perf = sandbox.start(args![
        "perf",
        RECORD,
        "-o perf.data -- env",
        preload,
        java(17),
        agent(""),
        HOT,
        "60000"
    ]);
    wait_until(|| watermarks(&sandbox.only_dump()).len() > 2);
    sandbox.write("stalled", "");
    std::thread::sleep(std::time::Duration::from_secs(3));
    signal(child_of(perf.pid()), "KILL");
    perf.0.wait().unwrap();
    sandbox.inject("").says(0, &["after the agent had stopped"]);
}

#[test]
fn a_killed_jvm_has_its_samples_named_and_none_wrongly() {
    for jdk in [11, 25] {
        let sandbox = Sandbox::new();
        let churn = args![
            java(jdk),
            agent(""),
            COMPILE_AT_ONCE,
            SMALL_CODE_CACHE,
            "Churn 100000 3000 20 live"
        ];
        let mut perf = sandbox.start(args!["perf", RECORD, "-o perf.data --", churn]);
        std::thread::sleep(std::time::Duration::from_secs(3));
        signal(child_of(perf.pid()), "KILL");
        let log = std::io::read_to_string(perf.0.stdout.take().unwrap()).unwrap();
        perf.0.wait().unwrap();
        sandbox.inject("");
        let names = ChurnNames::of(&log, &sandbox.script("6.1", "ours.data"));
        // What was compiled in the last 10 ms may be missing, which in so short a run is more than
        // one in a thousand.
        assert!(
            names.right > 500 && names.wrong == 0 && names.unnamed <= 30,
            "{names:?}"
        );
    }
}

/// Each class of `Churn` has been compiled and has run by the time the next begins.
fn a_watermark_follows_the_code_that_ran_before_it(jdk: u32) {
    let sandbox = Sandbox::new();
    let log = sandbox
        .run(args![
            java(jdk),
            agent(""),
            COMPILE_AT_ONCE,
            "Churn 300 3000 1000 log"
        ])
        .stdout;
    let (dump, starts) = (sandbox.only_dump(), churn_starts(&log));
    let (loads, watermarks) = (loads(&dump), watermarks(&dump));
    assert!(
        watermarks
            .iter()
            .filter(|mark| starts[1].0 < mark.time && mark.time < starts[299].0)
            .count()
            >= 3
    );
    for mark in &watermarks {
        for pair in starts.windows(2).filter(|pair| pair[1].0 < mark.time) {
            let load = loads.iter().find(|load| load.name.starts_with(pair[0].1));
            assert!(
                load.is_some_and(|load| load.file_end <= mark.dump_size),
                "{mark:?} is ahead of {}",
                pair[0].1
            );
        }
    }
    assert_eq!(
        watermarks.last().unwrap().dump_size,
        dump.metadata().unwrap().len()
    );
}
