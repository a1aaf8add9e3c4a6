//! Our own samplers, where the machine refuses something or the recording is cut short.

use std::fs;

use crate::args;
use crate::record::spinning;
use crate::support::commands::OWN_SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, agent_threads, child_of, signal};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::{AS_ORDINARY_USER, Sandbox};
use crate::support::{jitprof, number_after, sleep_ms, wait_until};

/// A `java` that an ordinary user may run, with the programs that such a user's sandbox has.
const USERS_JAVA: &str = "/usr/bin/java -cp java-tests";

fn is_whole(stack: &str) -> bool {
    stack.contains("JavaMain;") && stack.contains("demo.Hot.main(") && !stack.contains("[unknown")
}

#[test]
fn without_perf_events_an_ordinary_user_gets_the_timer() {
    let sandbox = Sandbox::for_ordinary_user();
    let confined = args![
        AS_ORDINARY_USER,
        sandbox.preloading("refuse_perf_events"),
        "PATH=/absent"
    ];
    let record = |flags: Vec<String>| sandbox.try_run(args![confined, "./jitprof record", flags]);

    let output = record(args!["--", USERS_JAVA, HOT, "1000"]).success();
    assert_eq!(output.stderr.matches("so using --sampler timer").count(), 1);
    output.says(0, &["no kernel frames", "seccomp"]);
    sandbox
        .stacks("-I demo.Hot.outer")
        .assert_percent(97, is_whole);

    let jvm = sandbox.start(args![confined, USERS_JAVA, HOT, UNTIL_KILLED]);
    record(args!["-d 1s -p", jvm.pid()]).says(0, &["so using --sampler timer"]);
    sandbox
        .stacks("-I demo.Hot.outer")
        .assert_percent(97, is_whole);

    record(args!["--sampler direct -- /bin/true"])
        .says(1, &["perf_event_open is refused", "--sampler timer"]);
    record(args!["-e faults -- /bin/true"]).says(1, &["perf_event_open is refused", "--cap-add"]);
    let doctor = sandbox
        .try_run(args![confined, "JAVA_HOME=/usr ./jitprof doctor"])
        .success();
    assert!(
        doctor
            .stdout
            .contains("these work here: timer. record uses timer"),
        "{doctor:?}"
    );
}

/// Some kernels refuse perf events to every ordinary user, so these tests take rights from root.
const WITHOUT_LOCKED_MEMORY: &str = "setpriv --bounding-set -ipc_lock prlimit --memlock=0 --";

#[test]
fn the_least_locked_memory_is_enough_for_one_recording() {
    let sandbox = Sandbox::new();
    // The kernel's own allowance is for each user, so we take one that no other test has.
    let limited = args![
        "setpriv --ruid 4321",
        WITHOUT_LOCKED_MEMORY,
        jitprof(),
        "record"
    ];
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    let log = fs::File::create(sandbox.path("first.log")).unwrap();
    let words = args![limited, "-o a.collapsed --sampler direct -p", jvm.pid()];
    let mut first = Running::spawn(sandbox.command(&words).stderr(log));
    wait_until(|| sandbox.read("first.log").contains("recording JVM"));

    let second = args![
        limited,
        "-o b.txt --data second.data -d 300ms -p",
        jvm.pid()
    ];
    sandbox
        .try_run(args![second, "--sampler direct"])
        .says(1, &["lock enough memory", "ulimit -l"]);
    sandbox.run(second).says(0, &["so using --sampler timer"]);

    signal(first.pid(), "TERM");
    assert!(first.wait().success());
    assert!(spinning(&sandbox, "a.collapsed") > 50);
}

#[test]
fn too_few_descriptors_name_the_number_that_is_enough() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), "Shares pool", UNTIL_KILLED]);
    let record = |limit: u64| {
        let limited = args!["prlimit", format!("--nofile={limit}")];
        sandbox.try_run(args![
            limited,
            jitprof(),
            "record --sampler direct -d 500ms -p",
            jvm.pid()
        ])
    };
    let refused = record(500).says(1, &["open files", "--sampler timer"]);
    let enough = number_after("ulimit -n ", &refused.stderr);
    record(enough as u64).success();
    assert!(sandbox.stacks("").count_with("Shares.steady") > 0);
}

#[test]
fn a_full_disk_keeps_what_was_recorded() {
    let sandbox = Sandbox::new();
    let script = "mkdir small; mount -t tmpfs -o size=4m none small; \
                  (sleep 1.5; cat /dev/zero >small/filler) & \"$@\"; status=$?; \
                  rm small/filler; cp -r small/. .; exit $status";
    let record = args![jitprof(), "record -o a.collapsed --data small/perf.data --"];
    let in_namespace = args!["unshare --mount sh -c", script.to_owned(), "-"];
    let output = sandbox.run(args![in_namespace, record, java(Jdk::usual()), HOT, "3000"]);
    assert_eq!(output.stdout, "ready\ndone\n");
    output.says(0, &["has ended early", "No space left", "--data"]);
    assert!(spinning(&sandbox, "a.collapsed") > 50);
    assert!(sandbox.stacks("").count_with(SPIN) > 50);
}

#[test]
fn a_jvm_that_is_killed_keeps_its_samples() {
    for sampler in OWN_SAMPLERS {
        let sandbox = Sandbox::new();
        let record = args![jitprof(), "record -o a.collapsed --sampler", sampler, "--"];
        let mut record = sandbox.start(args![record, java(Jdk::usual()), HOT, UNTIL_KILLED]);
        sleep_ms(700);
        signal(child_of(record.pid()), "KILL");
        assert_eq!(record.wait().code(), Some(128 + libc::SIGKILL));
        sandbox
            .stacks("-I demo.Hot.outer")
            .assert_percent(97, is_whole);
    }
}

#[test]
fn when_we_are_killed_the_jvm_runs_on_and_the_recording_opens() {
    for sampler in OWN_SAMPLERS {
        let sandbox = Sandbox::new();
        let mut jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
        let words = args![jitprof(), "record --sampler", sampler, "-p", jvm.pid()];
        let log = fs::File::create(sandbox.path("record.log")).unwrap();
        let record = Running::spawn(sandbox.command(&words).stderr(log));
        wait_until(|| sandbox.read("record.log").contains("recording JVM"));
        sleep_ms(1200);
        drop(record);

        wait_until(|| agent_threads(jvm.pid()).is_empty());
        assert_eq!(
            fs::read_to_string(format!("/proc/{}/timers", jvm.pid())).unwrap(),
            ""
        );
        assert!(jvm.is_alive());
        sandbox
            .run(args![jitprof(), "report"])
            .says(0, &["did not finish this recording"]);
        sandbox
            .stacks("-I demo.Hot.outer")
            .assert_percent(97, is_whole);
        assert!(!sandbox.script("perf.data").is_empty());
    }
}

#[test]
fn lost_samples_are_counted() {
    for sampler in OWN_SAMPLERS {
        let sandbox = Sandbox::new();
        let record = args![jitprof(), "record -o a.txt --sampler", sampler, "--"];
        let mut record = sandbox.start(args![record, java(Jdk::usual()), "-Xint Deep 500 3000"]);
        signal(record.pid(), "STOP");
        sleep_ms(2000);
        signal(record.pid(), "CONT");
        assert!(record.wait().success());
        let report = sandbox
            .run(args![jitprof(), "report"])
            .says(0, &["samples were lost", "-F"]);
        let lost = number_after("warning: ", &report.stderr);
        assert!((100.0..2500.0).contains(&lost), "{report:?}");
    }
}
