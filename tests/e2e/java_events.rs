//! What wall-clock, allocation and lock profiles have in common.

use crate::support::jdks::{Jdk, java};
use crate::support::perf::Perf;
use crate::support::process::{Running, agent_threads, signal};
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after, sleep_ms, tool, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(the_jvm_finds_no_fault_with_our_calls);

fn the_jvm_finds_no_fault_with_our_calls(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let threads = if jdk.release() >= 21 { "virtual" } else { "" };
    let flags = "--all --live --virtual-threads --alloc-interval 1K";
    for route in Route::BOTH {
        let recorded = sandbox.record_truth(
            route,
            jdk,
            flags,
            &format!("-Xcheck:jni Contention 500 {threads}"),
        );
        // JDK 8 warns of its own launcher.
        let mut lines = recorded
            .truth
            .lines()
            .filter(|line| !line.contains("CallStaticObjectMethod"));
        assert!(
            lines.all(|line| line.starts_with("monitor ")),
            "{route:?}: {}",
            recorded.truth
        );
        assert!(sandbox.stacks("-e lock").count_ending_in("ReentrantLock") > 0);
    }
}

fn recording_of_all() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.record_truth(
        Route::Command,
        Jdk::V21,
        "--all --alloc-interval 1K",
        "Contention 600",
    );
    sandbox
}

#[test]
fn every_format_has_the_right_unit() {
    let sandbox = recording_of_all();
    assert!(
        sandbox
            .read("a.txt")
            .contains("Other events, for --event: wall, alloc, lock\n")
    );

    let events = [
        ("wall", " s", "wall/microseconds", "tracing-ms", 1000.0),
        ("alloc", "B", "alloc_space/bytes", "bytes", 1.0),
        ("lock", " s", "delay/microseconds", "tracing-ms", 1000.0),
    ];
    for (event, unit, pprof_type, firefox_type, firefox_scale) in events {
        let total = sandbox.stacks(&format!("-e {event}")).total();
        let report = |name: &str| sandbox.run(args![jitprof(), "report -e", event, "-o", name]);

        report("a.txt");
        let text = sandbox.read("a.txt");
        let words: Vec<_> = text.lines().nth(1).unwrap().split(' ').take(2).collect();
        let spelled = words.join(" ");
        let scale = match words[1] {
            "s" => 1e6,
            "KB" => 1024.0,
            "MB" => 1024.0 * 1024.0,
            other => panic!("{other} in {text}"),
        };
        assert!(spelled.ends_with(unit), "{text}");
        assert_near(total, scale * words[0].parse::<f64>().unwrap(), 1.0, event);

        report("a.svg");
        assert!(
            sandbox
                .read("a.svg")
                .contains(&format!("({event}: {spelled})"))
        );

        report("a.pb.gz");
        let raw = sandbox
            .run(args![tool("pprof"), "-raw -symbolize=none a.pb.gz"])
            .stdout;
        let (_, samples) = raw.split_once(&format!("{pprof_type}\n")).unwrap();
        let values = samples.lines().filter_map(|line| {
            line.split_once(": ")?
                .0
                .split_whitespace()
                .nth(1)?
                .parse::<u64>()
                .ok()
        });
        assert_eq!(values.sum::<u64>(), total, "{event}");

        report("a.json.gz");
        let document: serde_json::Value =
            serde_json::from_str(&sandbox.run(args!["zcat a.json.gz"]).stdout).unwrap();
        let mut sum = 0.0;
        for thread in document["threads"].as_array().unwrap() {
            assert_eq!(thread["samples"]["weightType"], firefox_type);
            let weights = thread["samples"]["weight"].as_array().unwrap();
            sum += weights
                .iter()
                .map(|weight| weight.as_f64().unwrap())
                .sum::<f64>();
        }
        assert_near(total, sum * firefox_scale, 1.0, event);

        let diff = sandbox
            .run(args![jitprof(), "diff perf.data perf.data -e", event])
            .stdout;
        assert!(
            diff.starts_with(&format!("{spelled} before, {spelled} after")),
            "{diff}"
        );
    }
}

#[test]
fn stock_perf_reads_them_and_names_their_frames_after_an_inject() {
    let sandbox = recording_of_all();
    sandbox.inject("");
    for event in ["wall", "alloc", "lock"] {
        let before = sandbox.stacks(&format!("-e {event}"));
        let after = sandbox.stacks(&format!("-e {event} -i ours.data"));
        assert_eq!(after.total(), before.total());
        assert_eq!(
            after.count_with("Contention.takeLock"),
            before.count_with("Contention.takeLock")
        );
    }

    let waited = sandbox
        .stacks("-e lock")
        .count_with("Contention.enterMonitor");
    for perf in [Perf::V6_1, Perf::V6_12] {
        let script = sandbox.run(args![
            perf.program(),
            "script -i ours.data -F event,period,ip,sym"
        ]);
        assert_eq!(script.stderr, "", "{perf:?}");
        let is_wait =
            |sample: &&str| sample.contains(" lock:") && sample.contains("Contention.enterMonitor");
        let periods = script
            .stdout
            .split("\n\n")
            .filter(is_wait)
            .map(|sample| number_after("", sample.trim()));
        assert_eq!(periods.sum::<f64>() as u64, waited, "{perf:?}");
    }
}

#[test]
fn overlapping_recordings_each_get_what_they_asked_for() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "Contention 60000"]);
    let record = |flags: &str| args![jitprof(), "record -p", jvm.pid(), flags];
    let mut first =
        Running::spawn(&mut sandbox.command(&record("-e lock -d 3s --data long.data -o long.txt")));
    wait_until(|| agent_threads(jvm.pid()).contains_key("jitprof-sampler"));
    sandbox.run(record("--lock-threshold 10ms -e wall -d 1s -o a.txt"));
    assert!(first.child.wait().unwrap().success());

    // Three threads want each lock, so nearly two are waiting for it at any time.
    let long = sandbox.stacks("-i long.data");
    assert!(long.count_with("enterMonitor") > 4_000_000 && long.count_with("takeLock") > 3_500_000);
    let short = sandbox.stacks("-e lock");
    assert!(short.count_with("takeLock") * 2 < short.count_with("enterMonitor"));
}

#[test]
fn another_agent_can_sample_allocations_once_a_recording_has_ended_or_was_killed() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "Contention 60000"]);
    let probe = sandbox.native("sampling_agent");
    let can_sample = || {
        let load = args![
            Jdk::V21.tool("jcmd"),
            jvm.pid(),
            "JVMTI.agent_load",
            probe.clone()
        ];
        sandbox.run(load).stdout.contains("return code: 0")
    };
    for ending in ["INT", "KILL"] {
        let record = args![jitprof(), "record --all -o a.txt -p", jvm.pid()];
        let recorder = Running::spawn(&mut sandbox.command(&record));
        wait_until(|| agent_threads(jvm.pid()).contains_key("jitprof-sampler"));
        sleep_ms(500);
        assert!(!can_sample());
        signal(recorder.pid(), ending);
        wait_until(|| agent_threads(jvm.pid()).is_empty());
        assert!(can_sample());
    }
}

#[test]
fn flags_that_cannot_go_together_are_a_wrong_call() {
    let sandbox = Sandbox::new();
    let cases = [
        ("-e wall --sampler perf", "Drop --sampler perf"),
        ("--all --perf-arg=-m64", "--perf-arg"),
        ("-e lock,sched:sched_switch", "record it apart"),
        ("--live --agent-options jitdump=off", "Drop jitdump=off"),
        ("--virtual-threads --stacks fp", "Drop --stacks fp"),
        ("--alloc-interval 0", "from 1 to 1G"),
    ];
    for (flags, remedy) in cases {
        sandbox
            .try_run(args![jitprof(), "record", flags, "-- touch ran"])
            .says(2, &[remedy]);
        assert!(sandbox.all_files().is_empty(), "{flags}");
    }
}

#[test]
fn an_event_without_samples_says_why() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -e cpu --lock-threshold 1m -o a.txt --",
        java(Jdk::usual()),
        "Contention 200"
    ]);
    sandbox
        .try_run(args![jitprof(), "report -e lock"])
        .says(0, &["No thread waited for a lock"]);
}
