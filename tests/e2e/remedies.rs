//! Following the advice that messages give. Each test causes a failure, and then does as it is
//! told.

use std::fs;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::output::Output;
use crate::support::process::{Running, child_of, signal};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, needs, wait_until};

/// Records a short run of a JVM. `prefix` is a command that runs jitprof under some limit.
fn record(sandbox: &Sandbox, prefix: &[String], flags: &str) -> Output {
    let jvm = args![java(Jdk::usual()), HOT, "250"];
    sandbox.try_run(args![
        prefix.to_vec(),
        jitprof(),
        "record -o a.txt",
        flags,
        "--",
        jvm
    ])
}

#[track_caller]
fn assert_profiled(sandbox: &Sandbox, output: Output) {
    output.success();
    assert!(sandbox.stacks("").count_with(SPIN) > 0);
}

#[track_caller]
fn assert_lacks(output: &Output, wrong_advice: &str) {
    assert!(!output.stderr.contains(wrong_advice), "{}", output.stderr);
}

#[test]
fn perf_under_a_seccomp_filter() {
    let sandbox = Sandbox::new();
    let confined = sandbox.preloading("refuse_perf_events");
    let refused = record(&sandbox, &confined, "--sampler perf");
    assert_lacks(&refused, "perf_event_paranoid");
    refused.says(1, &["seccomp", "--sampler timer"]);
    assert_profiled(&sandbox, record(&sandbox, &confined, "--sampler timer"));
}

#[test]
fn a_perf_that_is_killed() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    let log = fs::File::create(sandbox.path("record.log")).unwrap();
    let words = args![jitprof(), "record --sampler perf -p", jvm.pid()];
    let mut recorder = Running::spawn(sandbox.command(&words).stderr(log));
    wait_until(|| sandbox.read("record.log").contains("recording JVM"));
    signal(child_of(recorder.pid()), "KILL");
    recorder.wait();

    let said = sandbox.read("record.log");
    assert!(said.contains("perf was killed by SIGKILL"), "{said}");
    assert!(said.contains("--sampler direct"), "{said}");
    assert!(!said.contains("higher -F"), "{said}");
    let direct = args![jitprof(), "record --sampler direct -d 300ms -p", jvm.pid()];
    assert_profiled(&sandbox, sandbox.try_run(direct));
}

#[test]
fn perf_under_a_cap_on_memory() {
    // Nobody else may lock as much.
    needs::root();
    let sandbox = Sandbox::new();
    // How much jitprof and perf need to start depends on their builds, but these buffers never fit.
    let flags = "--sampler perf --perf-arg=-m256M";
    let capped = args!["prlimit", format!("--as={}", 256 << 20)];
    let refused = record(&sandbox, &capped, flags);
    assert_lacks(&refused, "perf_event_paranoid");
    refused.says(1, &["ulimit -v 262144"]);
    assert_profiled(&sandbox, record(&sandbox, &[], flags));
}

#[test]
fn perf_without_locked_memory() {
    let sandbox = Sandbox::for_ordinary_user();
    // The kernel's own allowance is for each user, so we take one that no other test has.
    let limited = "prlimit --memlock=0 setpriv --reuid 4322 --regid 4322 --clear-groups ./jitprof";
    let record_with = |pages: &str| {
        let flags = format!("record -o a.txt --sampler perf --perf-arg=-m{pages} --");
        let jvm = args!["java -cp java-tests", HOT, "250"];
        sandbox.try_run(args![limited, flags.as_str(), jvm])
    };
    record_with("8M").says(1, &["ulimit -l", "--perf-arg=-m16"]);
    assert_profiled(&sandbox, record_with("16"));
}

#[test]
fn a_perf_that_is_there_and_does_not_run() {
    let sandbox = Sandbox::new();
    let script = sandbox.write(
        "broken",
        "#!/bin/sh\necho cannot map a library >&2\nexit 127\n",
    );
    sandbox.run(args!["chmod +x", script]);
    let with_broken = args!["env PERF=./broken"];
    record(&sandbox, &with_broken, "").says(1, &["does not run: cannot map a library", "set PERF"]);
    let capped = args![with_broken, "prlimit", format!("--as={}", 1 << 30)];
    let refused = record(&sandbox, &capped, "");
    assert_lacks(&refused, "Install");
    refused.says(1, &["ulimit -v"]);
    assert_profiled(&sandbox, record(&sandbox, &args!["env PERF=perf"], ""));
}

#[test]
fn tool_options_that_are_too_long_for_jdk_8() {
    let sandbox = Sandbox::new();
    let long_flag = format!("-Dlong={}", "x".repeat(1000));
    let record = args![jitprof(), "record -o a.txt --", java(Jdk::V8)];
    let variable = format!("JAVA_TOOL_OPTIONS={long_flag}");
    sandbox
        .try_run(args!["env", variable, record, HOT, "250"])
        .says(1, &["JDK 8 ignores it", "command line"]);
    assert_profiled(
        &sandbox,
        sandbox.try_run(args![record, long_flag, HOT, "250"]),
    );
}

#[test]
fn a_jvm_that_refuses_to_be_attached() {
    let sandbox = Sandbox::new();
    for flag in [
        "-XX:+DisableAttachMechanism",
        "-XX:-EnableDynamicAgentLoading",
    ] {
        let command = args![java(Jdk::V21), flag, HOT];
        let jvm = sandbox.start(args![command, UNTIL_KILLED]);
        sandbox
            .try_run(args![jitprof(), "record -e alloc -d 100ms -p", jvm.pid()])
            .says(1, &["under jitprof record -- COMMAND"]);
        drop(jvm);
        let restarted = args![jitprof(), "record -o a.txt --", command, "250"];
        assert_profiled(&sandbox, sandbox.try_run(restarted));
    }
}

#[test]
fn a_delay_or_a_range_that_is_too_late() {
    let sandbox = Sandbox::new();
    let record = |delay| {
        let flags = args!["record -o a.txt --delay", delay];
        sandbox.try_run(args![
            jitprof(),
            flags,
            "--",
            java(Jdk::usual()),
            HOT,
            "500"
        ])
    };
    let too_late = record("1h").says(1, &["ended before --delay", "Shorten the delay"]);
    assert!(!too_late.stderr.contains("started no JVM"), "{too_late:?}");
    record("10ms").says(0, &["wrote a.txt"]);

    let report = |from| sandbox.try_run(args![jitprof(), "report -o a.txt --from", from]);
    report("1h").says(1, &["it lasts ", "Choose times within it"]);
    report("10ms").says(0, &["wrote a.txt"]);
}

#[test]
fn an_old_kernel_gets_a_warning_and_a_profile() {
    let sandbox = Sandbox::new();
    let output = record(&sandbox, &args!["setarch --uname-2.6"], "--sampler timer");
    assert_profiled(&sandbox, output.says(0, &["before Linux"]));
}

#[test]
fn a_kernel_that_lacks_files_of_threads() {
    let sandbox = Sandbox::new();
    let lacking = |file| {
        args![
            sandbox.preloading("hide_proc_file"),
            format!("HIDDEN={file}")
        ]
    };
    let refused = record(&sandbox, &lacking("syscall"), "-e wall");
    assert_lacks(&refused, "as root");
    assert!(refused.stderr.contains("gVisor"), "{refused:?}");
    assert_profiled(
        &sandbox,
        record(&sandbox, &lacking("syscall"), "-e cpu,lock"),
    );

    let estimated = record(&sandbox, &lacking("schedstat"), "-e wall");
    assert_profiled(&sandbox, estimated.says(0, &["only an estimate"]));
}
