//! Our own samplers, against programs that know the true answer.

use std::collections::BTreeSet;

use crate::record::spinning;
use crate::support::commands::OWN_SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::perf::{Perf, samples_with};
use crate::support::process::status_field;
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::assert_near;
use crate::support::{agent, jitprof, needs, number_after};
use crate::{args, on_every_jdk};

on_every_jdk!(threads_have_their_whole_names);

/// The names of the threads that have run `NamedThreads.spin`.
fn spinning_threads(sandbox: &Sandbox) -> BTreeSet<String> {
    let stacks = sandbox.stacks("-t -I NamedThreads.spin");
    let name_of = |root: &str| root[1..root.rfind(" tid=").unwrap()].to_owned();
    stacks.iter().map(|stack| name_of(stack.root())).collect()
}

fn threads_have_their_whole_names(jdk: Jdk) {
    let names = [
        "fourteen-bytes\u{e9} and more",
        "http-nio-8080-exec-1",
        "http-nio-8080-exec-2",
        "main",
        "renamed-while-it-was-running",
    ];
    let expected = BTreeSet::from(names.map(String::from));
    let sandbox = Sandbox::new();
    let checked_jvm = args![java(jdk), "-Xcheck:jni NamedThreads"];
    for sampler in OWN_SAMPLERS {
        let output = sandbox.record_full_stacks_by(sampler, args![checked_jvm, "700"]);
        // JDK 8 warns of its own launcher.
        let mut lines = output
            .stdout
            .lines()
            .filter(|line| !line.contains("CallStaticObjectMethod"));
        assert!(lines.all(|line| line == "ready"), "{output:?}");
        assert_eq!(spinning_threads(&sandbox), expected, "{sampler}");

        let jvm = sandbox.start(args![checked_jvm, UNTIL_KILLED]);
        sandbox.run(args![
            jitprof(),
            "record -d 700ms --sampler",
            sampler,
            "-p",
            jvm.pid()
        ]);
        assert_eq!(spinning_threads(&sandbox), expected, "{sampler}, running");
    }
    let stock = sandbox.run(args!["perf script -G -F comm"]).stdout;
    assert!(stock.contains("http-nio-8080-exec-2"));
}

/// Asserts that the small threads of `Shares` have their true share of its work's samples.
#[track_caller]
fn assert_true_share(stacks: &Stacks, printed: &str, context: &str) {
    let share = |small: f64, steady: f64| 100.0 * small / (small + steady);
    let truth = share(
        number_after("small ", printed),
        number_after("steady ", printed),
    );
    let count = |method| stacks.count_with(method) as f64;
    let found = share(count("Shares.small"), count("Shares.steady"));
    // Without the remedy, the small threads get next to nothing. This leaves room for the noise of
    // a few hundred samples; the benchmark has the exact figures.
    assert!(
        (found - truth).abs() < 12.0,
        "{context}: {found:.1}%, not {truth:.1}%"
    );
}

#[test]
fn threads_that_run_little_get_their_share() {
    let sandbox = Sandbox::new();
    for (sampler, frequency) in [("direct", 199), ("timer", 997)] {
        for threads in ["pool", "short"] {
            let record = args![
                jitprof(),
                "record -o a.txt --sampler",
                sampler,
                "-F",
                frequency
            ];
            let output = sandbox.run(args![
                record,
                "--",
                java(Jdk::usual()),
                "Shares",
                threads,
                "5000"
            ]);
            assert_true_share(
                &sandbox.stacks(""),
                &output.stdout,
                &format!("{sampler}, {threads}"),
            );
        }
    }

    let mut jvm = sandbox.start(args![java(Jdk::usual()), "Shares pool 5000"]);
    sandbox.run(args![jitprof(), "record -o a.txt -F 199 -p", jvm.pid()]);
    assert_true_share(&sandbox.stacks(""), &jvm.rest_of_output(), "running");
}

#[test]
fn the_header_gives_the_cpu_time_that_was_used() {
    let sandbox = Sandbox::new();
    for sampler in OWN_SAMPLERS {
        let timed = args![
            "bash -c",
            r#"TIMEFORMAT='user %U system %S'; time "$@""#.to_owned(),
            "-"
        ];
        let output =
            sandbox.record_full_stacks_by(sampler, args![timed, java(Jdk::usual()), HOT, "1500"]);
        let used = number_after("user ", &output.stderr) + number_after("system ", &output.stderr);
        let header = sandbox.read("a.txt");
        let seconds = number_after(" s\n", &header);
        assert!(
            (0.8..1.2).contains(&(seconds / used)),
            "{sampler}: {used} s: {header}"
        );
        let cores = seconds / number_after("over ", &header);
        assert!(
            (number_after("CPU time, or ", &header) - cores).abs() < 0.03,
            "{header}"
        );
    }
}

#[test]
fn a_stack_that_is_too_deep_never_gets_the_wrong_caller() {
    let sandbox = Sandbox::new();
    // An interpreted frame of `descend` takes about 100 bytes.
    let deep = args![java(Jdk::V21), "-Xint Deep 1200 600"];
    let is_marked = |stack: &str| stack.starts_with("[truncated];");
    let is_right = |stack: &str| {
        stack.contains("Deep.fromLeft") == stack.contains("Deep.workForLeft")
            && stack.contains("Deep.main")
    };

    let output = sandbox.record_full_stacks_by("direct --no-agent", deep.clone());
    output.says(0, &["are cut short", "--sampler timer"]);
    sandbox.stacks("-I workFor").assert_percent(100, is_marked);

    for sampler in ["direct", "timer"] {
        sandbox.record_full_stacks_by(sampler, deep.clone());
        let stacks = sandbox.stacks("-I workFor");
        stacks.assert_percent(95, is_right);
        stacks.assert_percent(100, |stack| is_right(stack) || stack.starts_with('['));
        stacks.assert_percent(25, |stack| stack.contains("workForLeft"));
        stacks.assert_percent(25, |stack| stack.contains("workForRight"));
    }
}

#[test]
fn the_timer_takes_a_stack_size_above_the_kernels_limit() {
    let sandbox = Sandbox::new();
    // This stack takes more than 80K, and less than 256K.
    let deep = args![java(Jdk::V21), "-Xint Deep 1200 400"];

    sandbox
        .record_full_stacks_by("timer --stack-size 80K", deep.clone())
        .says(0, &["81920 bytes", "up to 256K"]);
    sandbox
        .stacks("-I workFor")
        .assert_percent(100, |stack| stack.starts_with("[truncated];"));

    sandbox.record_full_stacks_by("timer --stack-size 256K", deep);
    sandbox
        .stacks("-I workFor")
        .assert_percent(95, |stack| stack.contains("Deep.main"));
}

#[test]
fn stock_perf_names_the_compiled_frames_of_our_recordings() {
    let sandbox = Sandbox::new();
    let check = |perf| {
        let samples = sandbox.stock_inject_with(perf);
        let is_whole = |names: Vec<&str>| names.starts_with(&[SPIN, "demo.Hot.outer(int)"]);
        let whole = samples
            .iter()
            .filter(|sample| is_whole(sample.names()))
            .count();
        assert!(
            whole > 30 && whole * 100 >= samples_with(&samples, SPIN) * 90,
            "{perf:?}: {whole}"
        );
    };
    for (sampler, perf) in [("direct", Perf::V6_1), ("timer", Perf::V6_12)] {
        sandbox.record_full_stacks_by(sampler, args![java(Jdk::usual()), HOT, "600"]);
        assert!(
            !sandbox
                .run(args!["perf evlist -v"])
                .stdout
                .contains("STACK_USER")
        );
        check(perf);

        let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
        sandbox.run(args![
            jitprof(),
            "record -d 600ms --sampler",
            sampler,
            "-p",
            jvm.pid()
        ]);
        check(perf);
    }
}

#[test]
fn cleaning_the_dumps_costs_a_recording_no_names() {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(args![java(Jdk::usual()), agent(""), HOT, "300"]);
    let report = || {
        sandbox
            .run(args![jitprof(), "report --format collapsed --lines"])
            .stdout
    };
    let before = report();
    assert!(before.contains("demo.Hot.main(java.lang.String[]):"));
    assert!(
        sandbox
            .run(args![jitprof(), "clean --older-than 0"])
            .stdout
            .contains(".dump")
    );
    assert_eq!(report(), before);
}

#[test]
fn a_later_recording_leaves_an_injected_one_its_names() {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(args![java(Jdk::usual()), HOT, "300"]);
    sandbox.inject("");
    sandbox.record_full_stacks(args![java(Jdk::usual()), "Empty"]);
    assert!(samples_with(&sandbox.script("ours.data"), SPIN) > 50);
}

#[test]
fn several_events_and_frame_pointers_need_no_perf() {
    // Another user's events have other names.
    needs::root();
    let sandbox = Sandbox::new();
    let record = "record -o a.collapsed --stacks fp -e cpu-clock,page-faults --";
    sandbox.run(args![
        "env PATH=/absent",
        jitprof(),
        record,
        java(Jdk::usual()),
        HOT,
        "300"
    ]);
    assert!(spinning(&sandbox, "a.collapsed") > 50);
    let faults = sandbox.stacks("-e page-faults");
    assert!(faults.count_with("create_vm") > 500, "{faults:?}");
    assert!(faults.count_with(SPIN) * 10 < faults.total());
    assert_eq!(
        sandbox.run(args!["perf evlist"]).stdout,
        "cpu-clock\npage-faults\n"
    );
}

#[test]
fn page_faults_that_come_in_bursts_count_where_they_happen() {
    for sampler in ["direct", "perf"] {
        let sandbox = Sandbox::new();
        let record =
            "record -o a.txt -e page-faults --stacks full --stack-size 4K -F 997 --sampler";
        sandbox.run(args![
            jitprof(),
            record,
            sampler,
            "--",
            java(Jdk::usual()),
            "Faults"
        ]);
        let faults = sandbox.stacks("");
        for (method, truth) in [("Faults.often(", 6000.0), ("Faults.seldom(", 2000.0)] {
            assert_near(faults.count_with(method), truth, 20.0, sampler);
        }
    }
}

#[test]
fn the_timer_ends_no_blocking_call_early() {
    let sandbox = Sandbox::new();
    let program = args![
        java(Jdk::V21),
        "Blocking",
        sandbox.native("blocking"),
        "2000"
    ];
    let output = sandbox.record_full_stacks_by("timer", program);
    assert_eq!(output.stdout, "0 ended early\n");
    assert!(sandbox.stacks("").count_with("waitsEndedEarly") > 0);
}

#[test]
fn only_the_timer_installs_a_signal_handler() {
    let sandbox = Sandbox::new();
    let plain = sandbox.start(args![java(Jdk::V21), HOT, UNTIL_KILLED]);
    let caught_by = |pid| status_field(pid, "SigCgt").unwrap();
    let usual = caught_by(plain.pid());
    drop(plain);

    let jvm = sandbox.start(args![java(Jdk::V21), agent(""), HOT, UNTIL_KILLED]);
    let record = |sampler| {
        sandbox.run(args![
            jitprof(),
            "record -d 300ms -p",
            jvm.pid(),
            "--sampler",
            sampler
        ])
    };
    record("direct");
    assert_eq!(caught_by(jvm.pid()), usual);
    record("timer");
    let bits = |mask: &str| u64::from_str_radix(mask, 16).unwrap();
    let added = bits(&caught_by(jvm.pid())) & !bits(&usual);
    assert_eq!(added.count_ones(), 1);
    assert!(added.trailing_zeros() as i32 >= libc::SIGRTMIN());
}
