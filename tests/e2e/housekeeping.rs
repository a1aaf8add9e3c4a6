//! `jitprof doctor` and `clean`.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::signal;
use crate::support::programs::{HOT, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, jitprof};

#[test]
fn doctor_names_each_fault() {
    let sandbox = Sandbox::new();
    let healthy = sandbox.run(args![jitprof(), "doctor"]).stdout;
    let passed = healthy.lines().filter(|line| line.starts_with("ok "));
    assert_eq!(passed.count(), 5);
    assert!(healthy.contains("these work here: direct, perf, timer. record uses direct"));

    let broken = "env -u JAVA_HOME PATH=/absent JITDUMPDIR=/dev/null";
    let output = sandbox
        .try_run(args![broken, jitprof(), "doctor"])
        .says(1, &["2 of 5"]);
    for remedy in ["apt install linux-perf", "Install a JDK", "JITDUMPDIR"] {
        assert!(output.stdout.contains(remedy), "{output:?}");
    }

    let completions = sandbox.run(args![jitprof(), "completions bash"]).stdout;
    assert!(completions.contains("agent-path"));
    let offer_for = |flag: &str| {
        let (_, after) = completions.split_once(&format!(" {flag})\n")).unwrap();
        after.split_once(";;").unwrap().0
    };
    assert!(offer_for("--output").contains("compgen -f"));
    assert!(!offer_for("--from").contains("compgen -f"));
    assert!(offer_for("--event").contains("cpu wall alloc lock"));

    let diff_help = sandbox.run(args![jitprof(), "diff -h"]).stdout;
    assert!(diff_help.contains("collapsed]"), "{diff_help}");
    assert!(!diff_help.contains("jfr"), "{diff_help}");
}

#[test]
fn clean_removes_only_our_finished_dumps() {
    let sandbox = Sandbox::recorded("", args![java(Jdk::usual()), agent(""), HOT, "50"]);
    sandbox.inject("");
    let finished = sandbox.only_dump();
    let _in_container = sandbox.start(args![
        "unshare --pid --kill-child --mount-proc",
        java(Jdk::usual()),
        agent(""),
        "-Xint",
        HOT,
        UNTIL_KILLED
    ]);
    let stopped = sandbox.start(args![
        java(Jdk::usual()),
        agent("limit=100k"),
        HOT,
        UNTIL_KILLED
    ]);
    signal(stopped.pid(), "STOP");
    sandbox.write(
        ".debug/jit/java-jit-20200101.theirs/jit-99.dump",
        "another agent's",
    );
    let before = sandbox.all_files();

    assert_eq!(sandbox.run(args![jitprof(), "clean"]).stdout, "");
    let dry_run = sandbox.run(args![jitprof(), "clean --older-than 0 --dry-run"]);
    assert_eq!(dry_run.stdout.trim(), finished.to_str().unwrap());
    assert_eq!(sandbox.all_files().len(), before.len());
    sandbox.run(args![jitprof(), "clean --older-than 0"]);
    assert!(!finished.parent().unwrap().exists());
    // The dump, its meta file and its image are gone.
    assert_eq!(sandbox.all_files().len(), before.len() - 3);
}

#[test]
fn clean_keeps_the_newest_dumps_that_fit_in_a_size() {
    let sandbox = Sandbox::new();
    let size_of_all_files = || -> u64 {
        let files = sandbox.all_files();
        let ours = files
            .iter()
            .filter(|file| file.to_string_lossy().contains("/jit-"));
        ours.map(|file| file.metadata().unwrap().len()).sum()
    };
    let run_jvm = || sandbox.run(args![java(Jdk::usual()), agent(""), "Empty"]);
    let clean = |size: u64| {
        sandbox
            .run(args![jitprof(), "clean --max-size", size.to_string()])
            .stdout
    };

    run_jvm();
    let (oldest, its_size) = (sandbox.only_dump(), size_of_all_files());
    run_jvm();
    run_jvm();
    let total = size_of_all_files();

    assert_eq!(clean(total), "");
    assert_eq!(clean(total - 1).trim(), oldest.to_str().unwrap());
    assert_eq!(size_of_all_files(), total - its_size);
}
