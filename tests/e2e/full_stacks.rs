//! Whole stacks, against programs whose call chains are known.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::chains::is_possible;
use crate::support::churn::{Churn, ChurnLog, SMALL_HEAP};
use crate::support::commands::SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::meta::{MethodBody, MethodName, interpreted_methods};
use crate::support::perf::{Perf, samples_with};
use crate::support::programs::{REDEFINED_LINE_SHIFT, line_of};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::{agent, jitprof};
use crate::{args, on_every_jdk};

on_every_jdk!(
    no_sample_shows_an_impossible_caller,
    interpreted_methods_follow_unloading_and_redefinition
);

/// Asserts that nearly all samples within a step reach down to the start of the thread.
fn assert_steps_are_whole(stacks: &Stacks, mode: &str) {
    let in_steps = stacks.count_with(".step");
    let whole = stacks.count(|stack| {
        stack.contains(".step")
            && stack.contains("JavaMain")
            && stack.contains("Chains.main(")
            && !stack.contains("[unknown caller]")
    });
    let broken = stacks.iter().filter(|stack| stack.root().starts_with('['));
    let commonest = broken.max_by_key(|stack| stack.count);
    assert!(in_steps > 200, "{mode}: only {in_steps} samples");
    assert!(
        whole * 100 >= in_steps * 96,
        "{mode}: {whole} of {in_steps}: {commonest:?}"
    );
}

fn no_sample_shows_an_impossible_caller(jdk: Jdk) {
    for sampler in SAMPLERS {
        check_chains(jdk, sampler);
    }
}

fn check_chains(jdk: Jdk, sampler: &str) {
    let sandbox = Sandbox::new();
    let library = sandbox.native("natives");
    for mode in [
        "-Xint",
        "-XX:TieredStopAtLevel=1",
        "-XX:-TieredCompilation -Xbatch",
        "-XX:-Inline",
        "-XX:CompileCommand=exclude,Chains::step4",
    ] {
        sandbox.record_full_stacks_by(sampler, args![java(jdk), mode, "Chains", library, "600"]);
        let mode = &format!("{sampler}, {mode}");
        let stacks = sandbox.stacks("");
        let impossible = stacks.iter().find(|stack| !is_possible(&stack.frames));
        assert_eq!(impossible, None, "{mode}");
        assert_steps_are_whole(&stacks, mode);
        for hard_call in [
            "Chains$Reflective.step3",
            "Chains$Handled.step3",
            "[native];Java_Natives_callBack",
        ] {
            let crossing =
                stacks.count(|stack| stack.contains(hard_call) && stack.contains("Chains.main("));
            assert!(crossing > 0, "{mode}: {hard_call}");
        }
    }
}

#[test]
fn stock_perf_shows_whole_stacks_after_inject() {
    // The timer's samples weigh more than one, which perf shows as their period.
    for sampler in ["direct", "perf"] {
        check_stock_perf_after_inject(sampler);
    }
}

fn check_stock_perf_after_inject(sampler: &str) {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks_by(
        sampler,
        args![
            java(Jdk::V21),
            "-Xint Chains",
            sandbox.native("natives"),
            "400"
        ],
    );
    let call = format!(
        "Chains.step1(long):{};Chains.step2(int)",
        line_of("Chains.java", "step1 calls step2")
    );
    let stacks = sandbox.stacks("--lines -I step2");
    assert!(stacks.count_with(&call) * 100 >= stacks.total() * 98);

    sandbox.inject("");
    let events = sandbox.run(args!["perf evlist -v -i ours.data"]).stdout;
    assert!(!events.contains("STACK_USER"));
    for perf in [Perf::V6_1, Perf::V6_12] {
        let samples = sandbox.script_with(perf, "ours.data");
        for sample in &samples {
            let mut root_first = sample.names();
            root_first.reverse();
            assert!(is_possible(&root_first), "{root_first:#?}");
        }
        // The first sample on each processor may weigh 2.
        let shown = samples_with(&samples, "Chains.step2(int)") as u64;
        assert!(
            stacks.total().abs_diff(shown) * 100 <= shown,
            "{shown} of {}",
            stacks.total()
        );
    }
}

#[test]
fn a_copy_that_runs_out_ends_in_a_marker() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        jitprof(),
        "record --stacks full --stack-size 512 -F 999 --",
        java(Jdk::usual()),
        "-Xint Chains",
        sandbox.native("natives"),
        "300"
    ]);
    output.says(0, &["cut short", "--stack-size"]);
    for stack in sandbox.stacks("-I step6").iter() {
        assert_eq!(stack.root(), "[truncated]");
        assert!(is_possible(&stack.frames), "{stack:#?}");
    }
}

fn interpreted_methods_follow_unloading_and_redefinition(jdk: Jdk) {
    for sampler in SAMPLERS {
        check_interpreted_methods(jdk, sampler);
    }
}

fn check_interpreted_methods(jdk: Jdk, sampler: &str) {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 60,
        microseconds_each: 8000,
        unload_every: 2,
        log: ChurnLog::Never,
    };
    sandbox.record_full_stacks_by(sampler, args![java(jdk), "-Xint", SMALL_HEAP, churn]);
    let stacks = sandbox.stacks("-I renamed_method");
    // A generated class is named `Gen` and seven digits.
    let numbers: BTreeSet<_> = stacks
        .frames()
        .filter_map(|frame| frame.strip_prefix("Gen")?.get(..7))
        .collect();
    assert!(numbers.len() > 40, "{numbers:?}");

    // With two swaps, the first version runs twice and the moved one once.
    sandbox.record_full_stacks_by(
        sampler,
        args![java(jdk), "-Xint", sandbox.redefine_program(), "2 400"],
    );
    let stacks = sandbox.stacks("--lines -I Churn.run");
    let count_at = |line| stacks.count_ending_in(&format!("renamed_method__(long):{line}"));
    let line = line_of("Gen0000000.java", "the template works");
    let first = count_at(line);
    let moved = count_at(line + REDEFINED_LINE_SHIFT);
    assert!(first > moved, "{stacks:#?}");
    assert!(moved > 20, "{stacks:#?}");
    // A redefinition frees methods, so where we read them from outside, the round that has one is in doubt.
    let percent = if sampler == "perf" { 2 } else { 20 };
    assert!(
        stacks.count_with("Interpreter") * 100 < stacks.total() * percent,
        "{stacks:#?}"
    );
}

fn method_table_on_jdk_8(flags: &str, expected_source: &str) -> BTreeMap<MethodName, MethodBody> {
    let sandbox = Sandbox::new();
    sandbox
        .run(args![
            java(Jdk::V8),
            flags,
            agent("interpreted,log=debug"),
            "Names"
        ])
        .says(
            0,
            &[&format!("the method table comes from {expected_source}")],
        );
    let mut methods = interpreted_methods(&sandbox.only_dump());
    // These names stand for different code from run to run.
    methods.retain(|method, _| !method.class.contains("LambdaForm$"));
    methods
}

#[test]
fn jdk_8s_metadata_gives_the_table_that_jvmti_does() {
    let from_metadata = method_table_on_jdk_8("", "the JVM's metadata");
    let from_jvmti = method_table_on_jdk_8("-Xcheck:jni", "JVMTI");
    assert!(from_jvmti.len() > 5000);
    assert!(
        from_jvmti
            .keys()
            .any(|method| method.name.contains('\u{1f600}'))
    );
    for (method, body) in &from_jvmti {
        assert_eq!(from_metadata.get(method), Some(body), "{method:?}");
    }
}

#[test]
fn a_virtual_threads_stack_starts_at_its_entry_or_on_its_carrier() {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(args![java(Jdk::V25), "VirtualThreads 100000"]);
    let stacks = sandbox.stacks("-I renamed_method");
    assert!(stacks.total() > 50);
    for stack in stacks.iter() {
        let has_carrier = stack.has_frame_with("ForkJoinWorkerThread.run");
        assert!(
            has_carrier
                || stack
                    .root()
                    .starts_with("jdk.internal.vm.Continuation.enter(")
                || stack.root() == "[unknown caller]",
            "{stack:#?}"
        );
    }
}
