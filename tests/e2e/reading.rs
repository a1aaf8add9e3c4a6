//! Code that is named from the JVM's memory, with an agent and without one.

use crate::support::churn::{Churn, ChurnLog, ChurnNames, SMALL_CODE_CACHE};
use crate::support::dumps::has_load;
use crate::support::jdks::{Jdk, java};
use crate::support::jitprof;
use crate::support::process::{mappings, signal};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED, classes};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::{args, on_every_jdk};

on_every_jdk!(
    no_name_is_wrong_under_any_collector,
    a_jvm_that_refuses_attach_needs_no_agent
);

fn is_whole_and_named(stack: &str) -> bool {
    stack.contains("JavaMain;") && stack.contains("demo.Hot.main(") && !stack.contains("[unknown")
}

fn no_name_is_wrong_under_any_collector(jdk: Jdk) {
    for collector in jdk.collectors() {
        for agent in ["", "--no-agent"] {
            let sandbox = Sandbox::new();
            let churn = Churn {
                classes: 120,
                microseconds_each: 5000,
                unload_every: 10,
                log: ChurnLog::AtEnd,
            };
            let jvm = args![
                java(jdk),
                collector.clone(),
                SMALL_CODE_CACHE,
                "-Xmx128m",
                churn
            ];
            let log = sandbox
                .run(args![jitprof(), "record -o a.txt", agent, "--", jvm])
                .stdout;
            sandbox.inject("");
            let names = ChurnNames::of(&log, &sandbox.script("ours.data"));
            assert!(
                names.wrong == 0 && names.right > 100,
                "{collector:?} {agent}: {names:?}"
            );
        }
    }
}

fn a_jvm_that_refuses_attach_needs_no_agent(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![
        java(jdk),
        "-XX:+DisableAttachMechanism",
        HOT,
        UNTIL_KILLED
    ]);
    for flag in ["--no-agent", ""] {
        let output = sandbox.run(args![
            jitprof(),
            "record -d 400ms -e cpu,wall -o a.txt",
            flag,
            "-p",
            jvm.pid()
        ]);
        assert_eq!(
            output.stderr.matches("without the agent").count(),
            usize::from(flag.is_empty()),
            "{output:?}"
        );
        sandbox
            .stacks("-e cpu -I demo.Hot.spin|unknown")
            .assert_percent(97, is_whole_and_named);
        sandbox
            .stacks(&format!("-e wall -I {SPIN}"))
            .assert_percent(97, is_whole_and_named);
        assert!(sandbox.stacks("-e wall").count_with("Reference") > 0);
    }
    assert!(!mappings(jvm.pid()).contains("libjitprof"));
}

#[test]
fn a_jvm_that_is_stopped_has_its_stacks() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), HOT, UNTIL_KILLED]);
    signal(jvm.pid(), "STOP");
    sandbox.run(args![
        jitprof(),
        "record -d 300ms -e wall --no-agent -o a.txt -p",
        jvm.pid()
    ]);
    assert!(
        sandbox
            .stacks("")
            .count_with("Finalizer$FinalizerThread.run(")
            > 0
    );
}

#[test]
fn a_jvm_that_writes_a_class_archive_runs_without_the_agent() {
    let sandbox = Sandbox::new();
    // An archive is made only of classes in jars.
    sandbox.run(args![
        Jdk::V21.tool("jar"),
        "cf a.jar -C",
        classes(),
        "demo"
    ]);
    let jvm = args![
        Jdk::V21.tool("java"),
        "-cp a.jar -XX:+AutoCreateSharedArchive -XX:SharedArchiveFile=a.jsa -Xlog:disable",
        HOT,
        "300"
    ];
    sandbox
        .run(args![jitprof(), "record -o a.txt --", jvm])
        .says(0, &["without the agent", "AutoCreateSharedArchive"]);
    sandbox
        .stacks(&format!("-I {SPIN}"))
        .assert_percent(97, is_whole_and_named);
}

#[test]
fn the_agent_serves_the_memory_that_we_may_not_read() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), HOT, UNTIL_KILLED]);
    let record = args![
        sandbox.preloading("refuse_memory"),
        jitprof(),
        "record -d 400ms -o a.txt -p",
        jvm.pid()
    ];
    sandbox
        .try_run(args![record.clone(), "--no-agent"])
        .says(1, &["CAP_SYS_PTRACE"]);
    sandbox.run(record);
    sandbox
        .stacks("-I demo.Hot.spin|unknown")
        .assert_percent(97, is_whole_and_named);
}

#[test]
fn a_held_service_thread_costs_no_names() {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(args![java(Jdk::V11), "HeldService 500"]);
    let stacks = sandbox.stacks("-I renamed_method|unknown");
    stacks.assert_percent(97, |stack| {
        stack.contains("HeldService.main(") && !stack.contains("[unknown")
    });
}

#[test]
fn only_the_code_that_was_sampled_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(args![
        java(Jdk::usual()),
        "-Xcomp -XX:TieredStopAtLevel=1",
        HOT,
        "100"
    ]);
    let listed = sandbox
        .run(args![jitprof(), "jit --json ."])
        .stdout
        .lines()
        .count();
    let loads = sandbox.loads();
    assert!(
        has_load(&loads, SPIN) && 2 * loads.len() < listed,
        "{} of {listed}",
        loads.len()
    );
}

#[test]
fn recompiling_gives_an_inlined_method_its_time() {
    for jdk in [Jdk::V8, Jdk::V25] {
        let sandbox = Sandbox::new();
        let jvm = sandbox.start(args![java(jdk), "Inlined"]);
        let record = args![jitprof(), "record -d 1s -o a.txt -p", jvm.pid()];
        sandbox
            .run(record.clone())
            .assert_one_warning("--recompile");
        sandbox
            .stacks("-I Inlined.main")
            .assert_percent(90, |stack| !stack.contains("Inlined.hot("));
        let absent = args![jitprof(), "check --absent Inlined.absent"];
        sandbox
            .try_run(absent.clone())
            .says(1, &["cannot judge", "--recompile"]);
        sandbox
            .run(args![jitprof(), "top -d 1s -p", jvm.pid()])
            .assert_one_warning("--recompile");
        sandbox
            .run(args![record, "--recompile"])
            .assert_no_warnings();
        // When C2 unrolls the loop, it gives some of the callee's instructions to the caller's line: up to 40% of the samples.
        sandbox
            .stacks("-I Inlined.main")
            .assert_percent(45, |stack| stack.contains("Inlined.hot("));
        sandbox.run(absent);
    }
}

/// The sweeper's thread takes turns as it starts, and a JVM whose recorder comes late has run much by then.
#[test]
fn the_start_of_the_sweeper_puts_no_code_in_doubt() {
    let sandbox = Sandbox::new();
    let stop_recorder = "kill -STOP $PPID; (sleep 0.3; kill -CONT $PPID) & exec \"$@\"";
    let jvm = args![java(Jdk::V17), "-Dtimes=300 Parent true"];
    sandbox.run(args![
        jitprof(),
        "record -o a.txt -F 299 -- sh -c",
        one_word(stop_recorder),
        "-",
        jvm
    ]);
    let stacks = sandbox.stacks("-I JavaMain");
    assert!(stacks.total() > 10, "{stacks:?}");
    assert_eq!(stacks.count_with("[unknown code]"), 0, "{stacks:?}");
}
