//! `-prof jitprof.Jmh`, under the real JMH.

use std::path::Path;

use crate::support::jdks::{Jdk, javac_for_all};
use crate::support::output::Output;
use crate::support::sandbox::Sandbox;
use crate::support::{ROOT, jitprof, path_starting_with, tool};
use crate::{args, on_every_jdk};

const RESULTS: &str = "jitprof-results/jitprof.example.Phases";

/// A sandbox with the library and its example benchmarks, in `classes`.
fn with_benchmarks() -> Sandbox {
    let sandbox = Sandbox::new();
    let sources = Path::new(ROOT).join("java/src");
    let folders = vec![
        sources.join("main"),
        sources.join("test/java/jitprof/example"),
    ];
    let found = sandbox.run(args!["find", folders, "-name *.java"]).stdout;
    let files: Vec<_> = found.lines().map(String::from).collect();
    sandbox.run(args!["mkdir classes"]);
    let processor = "-processor org.openjdk.jmh.generators.BenchmarkProcessor";
    sandbox.run(args![
        javac_for_all(),
        "-g -d classes -cp",
        class_path(),
        processor,
        files
    ]);
    sandbox
}

fn class_path() -> String {
    format!("classes:{}/*", tool("jmh").display())
}

/// `path` sets `PATH`. The tests run side by side, which JMH's lock would forbid.
fn run_jmh(sandbox: &Sandbox, jdk: Jdk, path: String, flags: Vec<String>) -> Output {
    let own_registry = format!("TMPDIR={}", sandbox.path("").display());
    sandbox.try_run(args![
        "env",
        path,
        own_registry,
        jdk.tool("java"),
        "-Djmh.ignoreLock=true -cp",
        class_path(),
        "org.openjdk.jmh.Main -wi 2 -w 200ms -i 2 -r 300ms",
        flags
    ])
}

fn path_with_jitprof() -> String {
    path_starting_with(jitprof().parent().unwrap())
}

on_every_jdk!(the_profile_has_only_the_measured_iterations);

fn the_profile_has_only_the_measured_iterations(jdk: Jdk) {
    let sandbox = with_benchmarks();
    let flags = args!["mix -f 1 -foe true -prof jitprof.Jmh"];
    let output = run_jmh(&sandbox, jdk, path_with_jitprof(), flags).success();
    let text = &output.stdout;
    let (methods, code) = text.split_once("Hot machine code").expect(text);
    assert!(methods.contains("Hot Java methods") && methods.contains("Phases.byShifting(long)"));
    assert!(code.contains("Phases.byShifting(long):"), "{text}");
    assert!(code.contains("\nRegion 1: ") && code.contains("\nLeft out: "));
    assert!(code.contains(" shr ") || code.contains(" lsr "), "{text}");
    assert!(
        !text.contains("jitprof: warning") && !text.contains("dynamically"),
        "{text}"
    );

    let stem = format!("{RESULTS}.mix-thrpt-variant=shift/fork-1");
    let stacks = sandbox.stacks(&format!("-i {stem}.data --thread jmh-worker"));
    stacks.assert_percent(80, |stack| stack.contains("Phases.byShifting("));
    assert_eq!(stacks.count_with("onlyInWarmUp"), 0);
    let page = sandbox.read(&format!("{stem}.html"));
    assert!(page.contains("jitprof.example.Phases.mix thrpt variant=shift"));
}

#[test]
fn each_variant_and_fork_has_a_recording_that_diff_takes() {
    let sandbox = with_benchmarks();
    let profiler = format!("jitprof.Jmh:command={};flags=-F 1999", jitprof().display());
    let flags = args![
        "mix -wf 1 -f 2 -p variant=shift,../divide -foe true -prof",
        profiler
    ];
    run_jmh(
        &sandbox,
        Jdk::usual(),
        "PATH=/usr/bin:/bin".to_owned(),
        flags,
    )
    .success();

    let mut recordings = sandbox.find(".data");
    recordings.sort();
    let names: Vec<_> = recordings
        .iter()
        .map(|path| path.file_name().unwrap())
        .collect();
    assert_eq!(
        names,
        ["fork-1.data", "fork-2.data", "fork-1.data", "fork-2.data"]
    );
    assert_eq!(sandbox.find(".html").len(), 4);
    let (divide, shift) = (recordings[0].clone(), recordings[2].clone());
    assert!(divide.to_str().unwrap().contains("variant=.._divide-"));

    let table = sandbox
        .run(args![jitprof(), "diff --top 2", shift, divide])
        .stdout;
    for (method, sign) in [("byShifting", '-'), ("byDividing", '+')] {
        let row = table
            .lines()
            .find(|row| row.contains(method))
            .expect(&table);
        assert!(row.contains(sign), "{table}");
    }
}

#[test]
fn a_benchmark_that_throws_does_not_hinder_the_next() {
    let sandbox = with_benchmarks();
    // Without forks, the two share one JVM.
    let flags = args!["failing mix -f 0 -prof jitprof.Jmh"];
    let text = run_jmh(&sandbox, Jdk::usual(), path_with_jitprof(), flags).stdout;
    assert!(
        text.contains("planted") && text.contains("Hot machine code"),
        "{text}"
    );
    assert_eq!(sandbox.find(".json").len(), 0);
}

#[test]
fn a_missing_command_or_a_wrong_flag_is_explained() {
    let sandbox = with_benchmarks();
    let flags = args!["mix -f 1 -prof jitprof.Jmh"];
    run_jmh(&sandbox, Jdk::usual(), "PATH=/nowhere".to_owned(), flags)
        .says(1, &["not on PATH", "jitprof.Jmh:command=FILE"]);

    let flags = args!["mix -f 1 -foe true -prof jitprof.Jmh:flags=--wrong"];
    let output = run_jmh(&sandbox, Jdk::usual(), path_with_jitprof(), flags).says(1, &[]);
    assert!(
        output.stdout.contains("unexpected argument '--wrong'"),
        "{output:?}"
    );
}
