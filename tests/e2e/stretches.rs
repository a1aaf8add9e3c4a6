//! Comparing stretches of a JVM whose load never changes, which differ only in their lengths.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{HOT, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, number_after};

/// `before` and `after` are the flags of `check` that name each side.
#[track_caller]
fn assert_no_growth(sandbox: &Sandbox, before: &str, after: &str) -> String {
    let check = args![
        jitprof(),
        "check -I demo.Hot --max-growth 30%",
        before,
        after
    ];
    let verdict = sandbox.run(check).stdout;
    assert!(
        verdict.contains("are compared for each second"),
        "{verdict}"
    );
    // One thread is busy.
    let rates = ["from ", " to "].map(|label| number_after(label, &verdict));
    let is_a_core = |rate: f64| (750.0..1000.0).contains(&rate) || (1.0..1.1).contains(&rate);
    assert!(rates.into_iter().all(is_a_core), "{verdict}");
    verdict
}

#[test]
fn stretches_of_a_folder_compare_for_each_second() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    let flags = args!["-F 997 --every 1s -d 3s --to profiles -p", jvm.pid()];
    sandbox.watch(flags).wait().success();

    let first = "--baseline profiles --baseline-to 0.5s";
    assert_no_growth(&sandbox, first, "-i profiles");
    let diff = args![
        jitprof(),
        "diff --absolute profiles profiles --baseline-from 0s --from 0.5s"
    ];
    let table = sandbox.run(diff).stdout;
    assert!(
        table.contains("s/s before") && table.contains("the stretches last"),
        "{table}"
    );

    let inside = sandbox.stacks("-i profiles --from 1.4s --to 1.6s");
    let second = sandbox.profiles("_cpu").remove(1);
    let period = sandbox.stacks(&format!("-i {}", second.display()));
    assert_eq!(inside.total(), period.total());
    assert_no_growth(
        &sandbox,
        &format!("--baseline {}", second.display()),
        "-i profiles",
    );
}

#[test]
fn recordings_of_a_running_jvm_compare_for_each_second_in_every_format() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    for (name, duration) in [("short", "500ms"), ("long", "1500ms")] {
        let files = format!("--data {name}.data -o {name}.jfr");
        sandbox.run(args![
            jitprof(),
            "record",
            &*files,
            "-d",
            duration,
            "-p",
            jvm.pid()
        ]);
        sandbox.run(args![
            jitprof(),
            "report",
            &*format!("-i {name}.data -o {name}.pb.gz")
        ]);
    }
    for extension in ["data", "jfr", "pb.gz"] {
        let before = format!("--baseline short.{extension}");
        let verdict = assert_no_growth(&sandbox, &before, &format!("-i long.{extension}"));
        assert!(
            verdict.contains("last 0.5") && verdict.contains("and 1.5"),
            "{verdict}"
        );
    }
    assert_no_growth(
        &sandbox,
        "--baseline long.data --baseline-to 400ms",
        "-i long.data",
    );
}

#[test]
fn whole_runs_compare_as_totals() {
    let sandbox = Sandbox::new();
    for (name, milliseconds) in [("short", 400), ("long", 1200)] {
        let files = format!("--data {name}.data -o {name}.jfr --");
        sandbox.run(args![
            jitprof(),
            "record",
            &*files,
            java(Jdk::usual()),
            HOT,
            milliseconds
        ]);
    }
    for sides in [
        "--baseline short.data -i long.data --from 100ms",
        "--baseline short.jfr -i long.jfr",
    ] {
        let check = args![jitprof(), "check -I demo.Hot --max-growth 30%", sides];
        let verdict = sandbox.try_run(check).says(3, &[]).stdout;
        assert!(verdict.contains("the runs last"), "{verdict}");
    }
    assert_no_growth(
        &sandbox,
        "--baseline long.data --baseline-from 800ms",
        "-i long.data --from 400ms",
    );
}

#[test]
fn a_recording_lasts_longer_than_its_samples_do() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    sandbox.run(args![
        jitprof(),
        "record -e lock -d 700ms -o a.jfr -p",
        jvm.pid()
    ]);
    for input in ["perf.data", "a.jfr"] {
        let report = sandbox.run(args![jitprof(), "report -e lock -i", input]);
        let seconds = number_after("0 samples of lock over ", &report.stdout);
        assert!((0.7..2.0).contains(&seconds), "{report:?}");
    }
}
