//! `record` collects its profile while it records. That report must be the one that `report` makes later.

use std::fs;
use std::process::Stdio;

use crate::args;
use crate::support::churn::{COMPILE_AT_ONCE, Churn, ChurnLog};
use crate::support::jdks::{Jdk, java};
use crate::support::process::Running;
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, wait_until};

/// The recording is moved away while it is written, so `record` cannot make its report by reading it.
#[track_caller]
fn assert_equals_later_report(sandbox: &Sandbox, file: &str, shape: &str, what: Vec<String>) {
    let shape = args!["--title same -o", file, shape];
    let _ = fs::remove_file(sandbox.path("perf.data"));
    let record = args![jitprof(), "record", shape.clone(), what];
    let log = fs::File::create(sandbox.path("record.log")).unwrap();
    let mut recorder = Running::spawn(sandbox.command(&record).stdout(Stdio::null()).stderr(log));
    wait_until(|| fs::rename(sandbox.path("perf.data"), sandbox.path("away.data")).is_ok());
    assert!(recorder.child.wait().unwrap().success(), "{record:?}");
    let at_once = sandbox.read_bytes(file);

    fs::rename(sandbox.path("away.data"), sandbox.path("perf.data")).unwrap();
    fs::rename(sandbox.path(file), sandbox.path("at-once")).unwrap();
    sandbox.run(args![jitprof(), "report", shape]);
    assert!(sandbox.stacks("").total() > 20, "{record:?}");
    assert!(at_once == sandbox.read_bytes(file), "{record:?}");
}

#[test]
fn a_commands_report_equals_a_later_one() {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 600,
        microseconds_each: 150,
        unload_every: 100,
        log: ChurnLog::Never,
    };
    let churning = args!["--", java(Jdk::V25), COMPILE_AT_ONCE, churn];
    assert_equals_later_report(&sandbox, "a.html", "", churning);
    let virtual_threads = args![
        "--all --virtual-threads --",
        java(Jdk::V25),
        "Contention 300 virtual"
    ];
    assert_equals_later_report(&sandbox, "a.jfr", "", virtual_threads);
    let timed = args!["--all --sampler timer --", java(Jdk::V8), "Contention 300"];
    assert_equals_later_report(&sandbox, "a.html", "-t -X Thread.sleep", timed);
}

#[test]
fn a_running_jvms_report_equals_a_later_one() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), "Watched mixed"]);
    for (file, shape, flags) in [
        ("a.html", "", "--all"),
        ("a.json.gz", "--lines", "--sampler timer"),
        ("a.txt", "", "-e cpu,wall --stacks fp"),
    ] {
        assert_equals_later_report(
            &sandbox,
            file,
            shape,
            args![flags, "-d 500ms -p", jvm.pid()],
        );
    }
}
