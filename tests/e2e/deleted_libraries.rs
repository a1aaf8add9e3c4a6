//! Native libraries that a program unpacks, loads and deletes.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::perf::samples_with;
use crate::support::programs::{UNTIL_KILLED, source};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, jitprof};

/// The filter for the samples in the library, with its symbols or without them.
const IN_LIBRARY: &str = "-I crunch|unpacked\\.so";
const CALLERS: &str = "Unpacked.work(boolean);Unpacked.burn(int);";

/// The program `Unpacked`, which deletes its library `when` it is told to, and then spends its time
/// in the native `method`.
pub fn unpacked(sandbox: &Sandbox, when: &str, milliseconds: u32, method: &str) -> Vec<String> {
    let library = sandbox.build_library("cc -O2 -fomit-frame-pointer", source("native/unpacked.c"));
    args!["Unpacked", library, when, milliseconds, method]
}

fn has_symbols_and_callers(stack: &str) -> bool {
    stack.contains(CALLERS)
        && stack.contains("Java_Unpacked_burn;crunch")
        && !stack.contains("[unknown")
}

#[test]
fn a_deleted_library_is_kept_with_the_recording_of_a_command() {
    for when in ["at-once", "at-exit"] {
        let sandbox = Sandbox::new();
        let jvm = args![java(Jdk::V21), unpacked(&sandbox, when, 600, "burn")].join(" ");
        sandbox.record_full_stacks(args!["sh -c", format!("{jvm}; true")]);
        sandbox
            .stacks(IN_LIBRARY)
            .assert_percent(99, has_symbols_and_callers);
        sandbox.inject("");
        assert!(samples_with(&sandbox.script("ours.data"), "crunch") > 50);
    }
}

/// A JVM of many threads, which loads its library late and deletes it as it exits.
fn crowded(sandbox: &Sandbox) -> Vec<String> {
    let mut program = unpacked(sandbox, "at-exit", 600, "burn");
    program[0] = "Crowded".to_owned();
    args![java(Jdk::usual()), program]
}

#[test]
fn a_late_library_is_kept_from_a_command_that_is_costly_to_look_at() {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(crowded(&sandbox));
    sandbox
        .stacks(IN_LIBRARY)
        .assert_percent(99, has_symbols_and_callers);
}

#[test]
fn a_late_library_is_kept_from_a_running_jvm_that_is_costly_to_look_at() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(crowded(&sandbox));
    sandbox.run(args![jitprof(), "record -F 999 -o a.txt -p", jvm.pid()]);
    sandbox
        .stacks(IN_LIBRARY)
        .assert_percent(99, has_symbols_and_callers);
}

#[test]
fn a_deleted_library_is_read_from_a_running_jvm() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![
        java(Jdk::usual()),
        unpacked(&sandbox, "at-once", UNTIL_KILLED, "burn")
    ]);
    sandbox.attach(jvm.pid(), "interpreted");
    sandbox.record(
        &format!("--call-graph dwarf -p {}", jvm.pid()),
        args!["sleep 0.3"],
    );
    sandbox
        .stacks(IN_LIBRARY)
        .assert_percent(99, has_symbols_and_callers);

    sandbox.run(args![jitprof(), "record -d 300ms -F 999 -p", jvm.pid()]);
    drop(jvm);
    sandbox
        .stacks(IN_LIBRARY)
        .assert_percent(99, has_symbols_and_callers);
}

#[test]
fn without_the_right_to_open_it_a_deleted_library_is_rebuilt_from_memory() {
    let sandbox = Sandbox::new();
    let program = unpacked(&sandbox, "at-once", 600, "burn");
    // Root without these capabilities is refused `/proc/PID/map_files` as any user is, and may
    // still sample.
    let unprivileged = "setpriv --bounding-set -sys_admin,-checkpoint_restore";
    sandbox.run(args![
        unprivileged,
        jitprof(),
        "record --stacks full -F 999 -o a.txt --",
        java(Jdk::usual()),
        program
    ]);
    sandbox
        .stacks(IN_LIBRARY)
        .assert_percent(99, has_symbols_and_callers);
    let kept = sandbox.find("unpacked.so");
    let sections = sandbox.run(args!["readelf -S", kept[0]]).stdout;
    assert!(!sections.contains(".symtab"), "this is the file itself");
}

#[test]
fn a_library_that_is_gone_for_good_stands_on_its_java_callers_beyond_a_gap() {
    for mode in ["-Xint", "-Xbatch"] {
        let sandbox = Sandbox::new();
        let jvm = args![
            java(Jdk::usual()),
            agent("interpreted,framepointers=off"),
            mode,
            unpacked(&sandbox, "at-once", 400, "burn")
        ];
        sandbox.record("--call-graph dwarf", jvm);
        let expected =
            format!("{CALLERS}Unpacked.burn(int) [native];[unknown caller];[unpacked.so]");
        sandbox.stacks(IN_LIBRARY).assert_percent(99, |stack| {
            stack.contains(&expected) && stack.contains("Unpacked.main")
        });
    }
}
