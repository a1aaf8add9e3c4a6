//! The agent's own threads, its queue and its watermarks.

use std::process::Stdio;

use crate::support::churn::{
    COMPILE_AT_ONCE, Churn, ChurnLog, ChurnNames, SMALL_CODE_CACHE, SMALL_HEAP, class_starts,
};
use crate::support::dumps::{file_size, loads};
use crate::support::jdks::{Jdk, java};
use crate::support::meta::watermarks;
use crate::support::output::Output;
use crate::support::perf::RECORD;
use crate::support::process::{Running, agent_threads, child_of, signal, status_field};
use crate::support::programs::{EXIT_CODE, HOT, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, hex, sleep_ms, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(a_watermark_follows_the_code_that_ran_before_it);

/// How many classes `Stalled` runs before its stall, during it, and after it.
const CLASSES_PER_PHASE: u32 = 100;
/// The records of this many classes with long names are more than the queue holds.
const LARGE_CLASSES_TO_FILL_QUEUE: u32 = 700;

/// A set of signals from the `status` of a thread or process, in which signal N is bit N - 1.
fn signal_set(id: u32, field: &str) -> u64 {
    hex(&status_field(id, field).unwrap())
}

#[test]
fn its_threads_are_named_and_take_no_signal() {
    let sandbox = Sandbox::new();
    let bare = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    let ours = sandbox.start(args![
        java(Jdk::usual()),
        agent("log=quiet"),
        HOT,
        UNTIL_KILLED
    ]);
    let threads = agent_threads(ours.pid());
    assert_eq!(
        threads.keys().collect::<Vec<_>>(),
        ["jitprof-poller", "jitprof-writer"]
    );

    // The kernel lets no thread block the first two, and the C library keeps the others for itself.
    let mut unblockable = 0;
    for signal in [libc::SIGKILL, libc::SIGSTOP, 32, 33] {
        unblockable |= 1 << (signal - 1);
    }
    for &thread in threads.values() {
        assert_eq!(signal_set(thread, "SigBlk") | unblockable, u64::MAX);
    }
    let handled = |jvm: &Running| signal_set(jvm.pid(), "SigCgt");
    assert_eq!(handled(&ours), handled(&bare));
}

#[test]
fn a_full_stderr_holds_up_no_thread_of_the_jvm() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&args![
        java(Jdk::usual()),
        agent("log=debug"),
        "Exit exit 1500"
    ]);
    let mut jvm = Running::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()));
    wait_until(|| !jvm.is_alive());
    assert_eq!(jvm.wait().code(), Some(EXIT_CODE));
    let log = std::io::read_to_string(jvm.child.stderr.take().unwrap()).unwrap();
    assert!(
        log.lines().count() < sandbox.loads().len(),
        "the pipe never filled"
    );
}

/// The command that runs `Stalled`. It ends the stall itself, so it would hang if any of its
/// threads waited for the disk.
fn stalled(sandbox: &Sandbox, flags: Vec<String>, large_classes: u32) -> Vec<String> {
    let jvm = args![
        java(Jdk::V25),
        agent("interpreted,log=quiet"),
        flags,
        SMALL_HEAP
    ];
    args![
        sandbox.preloading("stall_writes"),
        jvm,
        "Stalled",
        CLASSES_PER_PHASE,
        large_classes
    ]
}

fn record_compiled_stall(sandbox: &Sandbox, large_classes: u32) -> Output {
    let flags = args![COMPILE_AT_ONCE, SMALL_CODE_CACHE];
    sandbox.record("", stalled(sandbox, flags, large_classes))
}

#[test]
fn a_stalled_disk_holds_up_nothing_and_loses_nothing() {
    let sandbox = Sandbox::new();
    let output = record_compiled_stall(&sandbox, 0);
    output.assert_no_warnings();
    let names = ChurnNames::of(&output.stdout, &sandbox.stock_inject());
    // The classes run for a fixed time, of which a busy machine gives them only a part.
    assert!(names.right > 100, "{names:?}");
    assert_eq!(names.wrong, 0, "{names:?}");
    assert!(names.are_nearly_all_named(), "{names:?}");
}

#[test]
fn what_a_full_queue_drops_is_counted_and_never_misnamed() {
    let sandbox = Sandbox::new();
    let output = record_compiled_stall(&sandbox, LARGE_CLASSES_TO_FILL_QUEUE);
    output.assert_one_warning("records were dropped");
    sandbox.check_dump(&sandbox.only_dump());
    sandbox.inject("").says(
        0,
        &["the agent dropped", "whose record the agent had dropped"],
    );

    // The log has one more line between the first two phases, for the large classes.
    let lines_before = 2 * CLASSES_PER_PHASE as usize + 1;
    let third_phase = class_starts(&output.stdout)[lines_before].nanoseconds;
    for samples in [sandbox.script("ours.data"), sandbox.stock_inject()] {
        let names = ChurnNames::of(&output.stdout, &samples);
        assert_eq!(names.wrong, 0, "{names:?}");
        assert!(names.unnamed > 50, "{names:?}");
        let later: Vec<_> = samples
            .into_iter()
            .filter(|sample| sample.nanoseconds > third_phase)
            .collect();
        let names = ChurnNames::of(&output.stdout, &later);
        assert!(names.right > 100, "{names:?}");
        assert!(names.unnamed * 100 < names.total * 5, "{names:?}");
    }
}

#[test]
fn a_dropped_class_does_not_leave_its_methods_to_an_earlier_one() {
    let sandbox = Sandbox::new();
    let jvm = stalled(&sandbox, args!["-Xint"], LARGE_CLASSES_TO_FILL_QUEUE);
    let log = sandbox.record("--call-graph dwarf,2048", jvm).stdout;
    sandbox.inject("");
    let names = ChurnNames::of(&log, &sandbox.script("ours.data"));
    assert!(names.right > 500, "{names:?}");
    assert_eq!(names.wrong, 0, "{names:?}");
    let stacks = sandbox.stacks("-I Churn.run");
    assert!(stacks.count_ending_in(";Interpreter") > 100);
}

#[test]
fn a_jvm_that_is_killed_during_a_stall_gets_no_names_beyond_its_files() {
    let sandbox = Sandbox::new();
    let preloading = sandbox.preloading("stall_writes");
    let mut perf = sandbox.start(args![
        "perf",
        RECORD,
        "-o perf.data --",
        preloading,
        java(Jdk::usual()),
        agent(""),
        HOT,
        UNTIL_KILLED
    ]);
    wait_until(|| watermarks(&sandbox.only_dump()).len() > 2);
    sandbox.write("stalled", "");
    sleep_ms(3000);
    signal(child_of(perf.pid()), "KILL");
    perf.wait();
    sandbox.inject("").says(0, &["after the agent had stopped"]);
}

#[test]
fn a_killed_jvm_has_its_samples_named_and_none_wrongly() {
    for jdk in [Jdk::V11, Jdk::V25] {
        let sandbox = Sandbox::new();
        let churn = Churn {
            classes: 100_000,
            microseconds_each: 3000,
            unload_every: 20,
            log: ChurnLog::Live,
        };
        let jvm = args![
            java(jdk),
            agent(""),
            COMPILE_AT_ONCE,
            SMALL_CODE_CACHE,
            SMALL_HEAP,
            churn
        ];
        let mut perf = sandbox.start(args!["perf", RECORD, "-o perf.data --", jvm]);
        sleep_ms(3000);
        signal(child_of(perf.pid()), "KILL");
        let log = perf.rest_of_output();
        perf.wait();
        sandbox.inject("");
        let names = ChurnNames::of(&log, &sandbox.script("ours.data"));
        // What was compiled in the last 10 ms may be missing too.
        assert!(names.right > 500, "{names:?}");
        assert_eq!(names.wrong, 0, "{names:?}");
        assert!(names.are_nearly_all_named(), "{names:?}");
    }
}

/// Each class of `Churn` has been compiled and has run by the time the next begins.
fn a_watermark_follows_the_code_that_ran_before_it(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 300,
        microseconds_each: 3000,
        unload_every: 1000,
        log: ChurnLog::AtEnd,
    };
    let log = sandbox
        .run(args![java(jdk), agent(""), COMPILE_AT_ONCE, churn])
        .stdout;
    let starts = class_starts(&log);
    let dump = sandbox.only_dump();
    let loads = loads(&dump);
    let watermarks = watermarks(&dump);

    let second_start = starts[1].nanoseconds;
    let last_start = starts[churn.classes as usize - 1].nanoseconds;
    let meanwhile = watermarks
        .iter()
        .filter(|mark| second_start < mark.time && mark.time < last_start);
    assert!(meanwhile.count() >= 3);

    for (start, next) in starts.iter().zip(&starts[1..]) {
        let load = loads.iter().find(|load| load.name.starts_with(start.class));
        for mark in watermarks
            .iter()
            .filter(|mark| next.nanoseconds < mark.time)
        {
            let is_on_record = load.is_some_and(|load| load.file_end <= mark.dump_size);
            assert!(is_on_record, "{mark:?} is ahead of {}", start.class);
        }
    }
    assert_eq!(watermarks.last().unwrap().dump_size, file_size(&dump));
}
