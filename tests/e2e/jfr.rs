//! Flight recordings, out and in. The JDK's own reader is the judge of both.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{HOT, SPIN, line_of};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::{Route, assert_near};
use crate::support::{ROOT, jitprof, number_after};

const WITH_JFR: [Jdk; 4] = [Jdk::V11, Jdk::V17, Jdk::V21, Jdk::V25];
const EVERYTHING: &str = "-t --lines --kinds";

impl Sandbox {
    /// The events of one type, as `FlightEvents.java` prints them.
    pub fn events_by_jdk(&self, jdk: Jdk, file: &str, event_type: &str) -> Stacks {
        if !self.path("FlightEvents.class").exists() {
            self.run(args![
                Jdk::V11.tool("javac"),
                "-d .",
                format!("{ROOT}/tests/e2e/FlightEvents.java")
            ]);
        }
        Stacks::parse(
            &self
                .run(args![
                    jdk.tool("java"),
                    "-cp . FlightEvents",
                    file,
                    event_type
                ])
                .stdout,
        )
    }

    pub fn count_in_summary(&self, jdk: Jdk, file: &str, event_type: &str) -> u64 {
        let summary = self.run(args![jdk.tool("jfr"), "summary", file]).stdout;
        let row = summary
            .lines()
            .find(|line| line.split_whitespace().next() == Some(event_type))
            .unwrap();
        row.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    fn report_text(&self, flags: &str) -> String {
        self.run(args![jitprof(), "report", flags]).stdout
    }

    fn samples_in_header(&self, flags: &str) -> u64 {
        number_after("", &self.report_text(flags)) as u64
    }

    /// `settings` are the events to turn on, each with its settings as in a `.jfc` file.
    pub fn record_with_jdk(
        &self,
        jdk: Jdk,
        file: &str,
        settings: &[(&str, &[(&str, &str)])],
        program: &str,
    ) {
        let mut text =
            r#"<?xml version="1.0" encoding="UTF-8"?><configuration version="2.0">"#.to_owned();
        for (event, values) in settings {
            text += &format!(r#"<event name="jdk.{event}"><setting name="enabled">true</setting>"#);
            for (name, value) in *values {
                text += &format!(r#"<setting name="{name}">{value}</setting>"#);
            }
            text += "</event>";
        }
        self.write("ours.jfc", text + "</configuration>");
        self.run(args![
            java(jdk),
            format!("-XX:StartFlightRecording=settings=./ours.jfc,filename={file}"),
            program
        ]);
    }
}

#[test]
fn a_flight_recording_has_all_that_the_recording_had() {
    let sandbox = Sandbox::new();
    let flags = "--all -e page-faults --alloc-interval 1K";
    sandbox.record_truth(Route::Command, Jdk::V21, flags, "Contention 600");
    sandbox
        .run(args![jitprof(), "report -o a.jfr"])
        .says(0, &["wrote a.jfr"]);

    let mut questions = Vec::new();
    for event in ["cpu", "wall", "alloc", "lock", "page-faults"] {
        // The program may have no page fault after its start.
        let part = if event == "page-faults" {
            "--to"
        } else {
            "--from"
        };
        questions.push(format!("-e {event} --format collapsed {EVERYTHING}"));
        questions.push(format!(
            "-e {event} --format collapsed --names jvm --no-inline {part} 200ms"
        ));
        questions.push(format!("-e {event} --top 1000"));
    }
    // Only `--lines` has the lines of native code read, which is slow.
    sandbox.run(args![jitprof(), "report -o lines.jfr --lines"]);
    let answers: Vec<_> = questions
        .iter()
        .map(|flags| {
            sandbox
                .report_text(flags)
                .replace("-i perf.data", "-i a.jfr")
        })
        .collect();
    fs::remove_file(sandbox.path("perf.data")).unwrap();
    fs::remove_dir_all(sandbox.path("perf.data.jitprof")).unwrap();

    for (flags, answer) in questions.iter().zip(answers) {
        let input = if flags.contains("--lines") {
            "lines.jfr"
        } else {
            "a.jfr"
        };
        let again = sandbox.report_text(&format!("-i {input} {flags}"));
        let lacking = answer
            .lines()
            .find(|line| !again.lines().any(|other| other == *line));
        assert_eq!(lacking, None, "{flags}");
        assert_eq!(again.len(), answer.len(), "{flags}");
    }
}

#[test]
fn the_jdks_read_our_flight_recording() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -o hot.jfr --",
        java(Jdk::usual()),
        HOT,
        "400"
    ]);
    let ours = sandbox.stacks(&format!("-i hot.jfr {EVERYTHING}"));
    let line = line_of("demo/Hot.java", "outer calls relay");
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();

    for jdk in WITH_JFR {
        let theirs = sandbox.events_by_jdk(jdk, "hot.jfr", "jdk.ExecutionSample");
        assert_eq!(theirs.total(), ours.total());
        assert_eq!(theirs.count_with("demo.Hot.spin:"), ours.count_with(SPIN));
        let compiled_calls = theirs.count(|stack| {
            stack.starts_with("main;") && stack.contains(&format!("demo.Hot.outer:{line}|"))
        });
        assert!(compiled_calls > 50, "{theirs:#?}");
        assert_eq!(theirs.count_with("|Kernel"), ours.count_with("_[k]"));
        assert_eq!(theirs.count_with("|Inlined"), ours.count_with("_[i]"));
        assert!(theirs.count_with("libjvm.so.JavaCalls::call_helper") > 50);
        assert!(
            theirs
                .iter()
                .all(|stack| stack.frames[1].parse::<u64>().unwrap().abs_diff(now) < 300)
        );
    }

    sandbox.record_truth(
        Route::Command,
        Jdk::V21,
        "--all --alloc-interval 1K",
        "Contention 600",
    );
    sandbox.run(args![jitprof(), "report -o all.jfr"]);
    let total_by_jdk = |event_type| {
        sandbox
            .events_by_jdk(Jdk::V25, "all.jfr", event_type)
            .total()
    };
    assert_eq!(
        total_by_jdk("profiler.WallClockSample"),
        sandbox.stacks("-e wall").total()
    );
    assert_eq!(
        total_by_jdk("jdk.ObjectAllocationSample"),
        sandbox.stacks("-e alloc").total()
    );
    let locks = sandbox.stacks("-e lock");
    assert_eq!(
        total_by_jdk("jdk.ThreadPark"),
        locks.count_with("java.util.concurrent.locks.ReentrantLock")
    );
    assert_eq!(
        total_by_jdk("jdk.ThreadPark") + total_by_jdk("jdk.JavaMonitorEnter"),
        locks.total()
    );

    for jdk in WITH_JFR {
        let printed = sandbox
            .run(args![jdk.tool("jfr"), "print --stack-depth 2 all.jfr"])
            .stdout;
        assert!(printed.contains("objectClass = "), "{jdk:?}");
    }
    let view = sandbox
        .run(args![Jdk::V25.tool("jfr"), "view hot-methods hot.jfr"])
        .stdout;
    assert!(view.contains("demo.Mixer."), "{view}");
}

#[test]
fn we_read_what_the_jdks_write() {
    const STACK: (&str, &str) = ("stackTrace", "true");
    let settings: [(&str, &[(&str, &str)]); 8] = [
        ("ExecutionSample", &[("period", "2 ms")]),
        ("NativeMethodSample", &[("period", "10 ms")]),
        ("ObjectAllocationInNewTLAB", &[STACK]),
        ("ObjectAllocationOutsideTLAB", &[STACK]),
        ("JavaMonitorEnter", &[STACK, ("threshold", "0 ms")]),
        ("ThreadPark", &[STACK, ("threshold", "0 ms")]),
        ("ActiveSetting", &[]),
        ("JVMInformation", &[("period", "beginChunk")]),
    ];
    for jdk in WITH_JFR {
        let sandbox = Sandbox::new();
        sandbox.record_with_jdk(jdk, "hot.jfr", &settings, &format!("{HOT} 400"));
        sandbox.record_with_jdk(jdk, "locks.jfr", &settings, "Contention 400");
        sandbox.record_with_jdk(jdk, "alloc.jfr", &settings, "Allocations 100");
        sandbox.write(
            "all.jfr",
            ["hot.jfr", "locks.jfr", "alloc.jfr"]
                .map(|file| sandbox.read_bytes(file))
                .concat(),
        );

        let summed = |event_type| sandbox.count_in_summary(jdk, "all.jfr", event_type);
        assert_eq!(
            sandbox.samples_in_header("-i all.jfr"),
            summed("jdk.ExecutionSample")
        );
        let allocations =
            summed("jdk.ObjectAllocationInNewTLAB") + summed("jdk.ObjectAllocationOutsideTLAB");
        assert_eq!(
            sandbox.samples_in_header("-i all.jfr -e alloc"),
            allocations
        );

        check_execution_samples(&sandbox, jdk);
        check_locks(&sandbox, jdk);
        assert!(
            sandbox
                .stacks("-i alloc.jfr -e alloc")
                .count_ending_in("Allocations.large();char[]")
                > 50 << 20
        );
    }
}

fn check_execution_samples(sandbox: &Sandbox, jdk: Jdk) {
    let theirs = sandbox.events_by_jdk(jdk, "hot.jfr", "jdk.ExecutionSample");
    let ours = sandbox.stacks(&format!("-i hot.jfr {EVERYTHING}"));
    let line = line_of("demo/Hot.java", "outer calls relay");
    let calls = ours.count(|stack| {
        stack.starts_with("[main tid=") && stack.contains(&format!("demo.Hot.outer(int):{line}_["))
    });
    assert!(calls > 20, "{ours:#?}");
    assert_eq!(calls, theirs.count_with(&format!("demo.Hot.outer:{line}|")));
    assert_eq!(ours.count_with("_[i]"), theirs.count_with("|Inlined"));
    let text = sandbox.report_text("-i hot.jfr");
    assert!(
        text.contains("not sampled  GC") && !text.contains("CPU time"),
        "{text}"
    );
}

fn check_locks(sandbox: &Sandbox, jdk: Jdk) {
    let locks = sandbox.stacks("-i locks.jfr -e lock");
    let monitors = sandbox.events_by_jdk(jdk, "locks.jfr", "jdk.JavaMonitorEnter");
    let parked = locks.count_ending_in(";java.util.concurrent.locks.ReentrantLock");
    assert_near(
        locks.total() - parked,
        monitors.total() as f64,
        0.1,
        "monitors",
    );
    let parks = sandbox.events_by_jdk(jdk, "locks.jfr", "jdk.ThreadPark");
    assert_near(
        parked,
        parks.count_with("ReentrantLock.lock:") as f64,
        0.1,
        "parks",
    );
    assert!(
        !locks
            .frames()
            .any(|frame| frame.contains("0x") || frame.contains("$$Lambda$")),
        "{locks:#?}"
    );
}

#[test]
fn the_newer_events_of_jdk_25_are_read() {
    let sandbox = Sandbox::new();
    let settings: [(&str, &[(&str, &str)]); 3] = [
        (
            "CPUTimeSample",
            &[("throttle", "5ms"), ("stackTrace", "true")],
        ),
        (
            "ObjectAllocationSample",
            &[("throttle", "1000/s"), ("stackTrace", "true")],
        ),
        ("ObjectAllocationInNewTLAB", &[]),
    ];
    sandbox.record_with_jdk(Jdk::V25, "a.jfr", &settings, "Allocations 2000");
    for (event, event_type) in [
        ("cpu", "jdk.CPUTimeSample"),
        ("alloc", "jdk.ObjectAllocationSample"),
    ] {
        let flags = format!("-i a.jfr -e {event}");
        assert_eq!(
            sandbox.samples_in_header(&flags),
            sandbox.count_in_summary(Jdk::V25, "a.jfr", event_type)
        );
    }
    let cpu_time = sandbox.events_by_jdk(Jdk::V25, "a.jfr", "jdk.CPUTimeSample");
    let found = sandbox.stacks("-i a.jfr -e cpu").total();
    assert_near(found, cpu_time.total() as f64, 0.1, "cpu");

    // The first sample also weighs what the JVM allocated before the recording.
    let allocations = sandbox.events_by_jdk(Jdk::V25, "a.jfr", "jdk.ObjectAllocationSample");
    let earlier = allocations.total() - sandbox.stacks("-i a.jfr -e alloc").total();
    assert!((1 << 20..64 << 20).contains(&earlier), "{earlier}");
}

#[test]
fn check_and_diff_take_flight_recordings_however_they_come() {
    let sandbox = Sandbox::new();
    for (file, rounds) in [("before.jfr", "400 400"), ("after.jfr", "1600 400")] {
        sandbox.run(args![
            jitprof(),
            "record -o",
            file,
            "--",
            java(Jdk::usual()),
            "Work",
            rounds
        ]);
    }
    sandbox.run(args!["gzip -k before.jfr"]);
    let check = |input: &str| {
        sandbox.try_run(args![
            jitprof(),
            "check --max-growth 60% --baseline before.jfr.gz -i",
            input
        ])
    };
    let verdict = check("after.jfr").says(3, &[]).stdout;
    for part in ["FAIL  Work.mix(int[])", "under Work.parse(int)"] {
        assert!(verdict.contains(part), "{verdict}");
    }
    check("perf.data").says(3, &[]);
    check("before.jfr").success();
    let diff = sandbox
        .run(args![jitprof(), "diff before.jfr after.jfr --absolute"])
        .stdout;
    assert!(
        diff.lines()
            .any(|row| row.contains(" real  Work.parse(int)")),
        "{diff}"
    );

    let whole = sandbox.read_bytes("before.jfr");
    let half = &whole[..whole.len() / 2];
    sandbox.write("cut.jfr", half);
    check("cut.jfr").says(1, &["cut.jfr", "cut short", "Copy the file again"]);
    sandbox.write("one-and-a-half.jfr", [&whole, half].concat());
    let partial = sandbox.run(args![
        jitprof(),
        "report --format collapsed -i one-and-a-half.jfr"
    ]);
    partial.assert_one_warning("cut short");
    assert_eq!(
        Stacks::parse(&partial.stdout).total(),
        sandbox.stacks("-i before.jfr").total()
    );

    sandbox.record_with_jdk(Jdk::V17, "bare.jfr", &[("JVMInformation", &[])], "Empty");
    check("bare.jfr").says(1, &["without samples", "settings=profile"]);
}

#[test]
fn a_stack_that_the_jdk_has_cut_is_marked_and_the_remedy_works() {
    let sandbox = Sandbox::new();
    let settings: [(&str, &[(&str, &str)]); 1] = [("ExecutionSample", &[("period", "2 ms")])];
    let report = || {
        sandbox.run(args![
            jitprof(),
            "report -i a.jfr --format collapsed -I Deep"
        ])
    };

    sandbox.record_with_jdk(Jdk::V21, "a.jfr", &settings, "Deep 300 400");
    let cut = report();
    assert!(cut.stdout.contains("[truncated];Deep."), "{}", cut.stdout);
    cut.assert_one_warning("-XX:FlightRecorderOptions:stackdepth=2048");

    sandbox.record_with_jdk(
        Jdk::V21,
        "a.jfr",
        &settings,
        "-XX:FlightRecorderOptions:stackdepth=2048 Deep 300 400",
    );
    report().assert_no_warnings();
}
