//! What the agent does on JVMs after JDK 25, by having it take an older one for such a JVM.
//! `scripts/test-new-jdks.sh` runs tests on the real ones.

use crate::args;
use crate::locks::assert_true_waits;
use crate::support::chains::is_possible;
use crate::support::jdks::{Jdk, java};
use crate::support::jitprof;
use crate::support::programs::{REDEFINED_LINE_SHIFT, line_of};
use crate::support::sandbox::Sandbox;
use crate::support::truth::Route;

fn record_as(release: u32) -> Vec<String> {
    args![
        "env",
        format!("JITPROF_ASSUME_RELEASE={release}"),
        jitprof()
    ]
}

fn has_unnamed_frame(stack: &str) -> bool {
    let is_unnamed = |frame: &str| frame.split('_').next() == Some("Interpreter");
    stack.split(';').any(is_unnamed)
}

#[test]
fn interpreted_methods_have_their_names_without_reading_through_an_id() {
    for jdk in [Jdk::V21, Jdk::V25] {
        let sandbox = Sandbox::new();
        let record = args![
            record_as(26),
            "record --sampler perf --stacks full -F 999 -o a.txt --agent-options log=debug --",
            java(jdk)
        ];
        let chains = args!["-Xint -Xcheck:jni Chains", sandbox.native("natives"), "400"];
        let output = sandbox
            .run(args![record, chains])
            .says(0, &["JVMTI and the JVM's metadata"]);
        assert_eq!(output.stdout, "");
        let stacks = sandbox.stacks("--lines -I step1");
        let call = format!(
            "Chains.step1(long):{};Chains.step2(",
            line_of("Chains.java", "step1 calls step2")
        );
        stacks.assert_percent(90, |stack| {
            stack.contains(&call) && !has_unnamed_frame(stack)
        });
        assert!(stacks.iter().all(|stack| is_possible(&stack.frames)));

        sandbox.run(args![record, "-Xint", sandbox.redefine_program(), "2 300"]);
        let redefined = sandbox.stacks("--lines -I renamed_method");
        let line_of_leaf = |stack: &str| stack.rsplit(':').next()?.parse::<u32>().ok();
        let is_moved =
            |stack: &str| line_of_leaf(stack).is_some_and(|line| line > REDEFINED_LINE_SHIFT);
        assert!(
            (50..redefined.total() - 50).contains(&redefined.count(is_moved)),
            "{redefined:#?}"
        );

        let recorded = sandbox.record_truth_with(
            record_as(26),
            Route::Command,
            jdk,
            "-e lock",
            "Contention 1000",
        );
        assert_true_waits(&sandbox, &recorded.truth, "with opaque ids");
    }
}

#[test]
fn a_jvm_that_is_newer_than_we_know_is_told_of_and_nothing_is_guessed() {
    let sandbox = Sandbox::new();
    let chains = args![
        java(Jdk::V25),
        "-XX:CompileCommand=exclude,Chains::step4 Chains",
        sandbox.native("natives"),
        "400"
    ];
    let output = sandbox.run(args![record_as(99), "record -o a.txt --", chains]);
    output.says(0, &["only up to JDK", "Use a later jitprof"]);
    let stacks = sandbox.stacks("--kinds -I step");
    stacks.assert_percent(90, |stack| {
        stack.contains("JavaMain") && has_unnamed_frame(stack)
    });
    assert_eq!(stacks.count_with(")_[0]"), 0);
}
