//! JVMs on musl, as in Alpine. No JDK that was built for musl is at hand, so one for glibc runs on Debian's musl.

use crate::args;
use crate::support::jdks::{Jdk, java, jni_includes};
use crate::support::process::mappings;
use crate::support::programs::{UNTIL_KILLED, source};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, agent_library, jitprof};

const WORK: &str = "Watched.work(";

fn build_for_musl(sandbox: &Sandbox, program: &str) {
    let source = source(&format!("native/{program}.c"));
    sandbox.run(args![
        "musl-gcc -rdynamic -o",
        program,
        jni_includes(),
        source
    ]);
}

/// The words for `env`, or for after its other variables.
fn java_on_musl(sandbox: &Sandbox) -> Vec<String> {
    build_for_musl(sandbox, "musl_java");
    sandbox.run(args![
        "musl-gcc -shared -o ld-linux-x86-64.so.2 -xc /dev/null"
    ]);
    let home = Jdk::V25.home().canonicalize().unwrap();
    let folders = format!("LD_LIBRARY_PATH={0}/lib/server:{0}/lib:.", home.display());
    args![folders, "./musl_java", java(Jdk::V25)[1..].to_vec()]
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox, flags: &str) {
    let stacks = sandbox.stacks(flags);
    stacks.assert_percent(97, |stack| !stack.contains("[unknown caller]"));
    stacks.assert_percent(30, |stack| {
        stack.contains("Watched.main(") && stack.contains(WORK)
    });
}

#[test]
fn the_agent_needs_nothing_that_musl_lacks() {
    let sandbox = Sandbox::new();
    build_for_musl(&sandbox, "other_jvm");
    sandbox
        .run(args!["./other_jvm", agent_library()])
        .assert_one_warning("not HotSpot");
}

#[test]
fn a_command_has_whole_stacks_under_each_sampler() {
    let sandbox = Sandbox::new();
    let java = java_on_musl(&sandbox);
    for sampler in ["direct", "timer"] {
        let record = args![jitprof(), "record -o a.txt --sampler", sampler];
        sandbox.run(args![record, "-- env", java.clone(), "Watched work 500"]);
        assert_whole(&sandbox, "");
    }
}

#[test]
fn a_running_jvm_is_recorded_and_watched() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![
        "env",
        java_on_musl(&sandbox),
        "Watched work",
        UNTIL_KILLED
    ]);
    sandbox.run(args![
        jitprof(),
        "record -e cpu,wall -d 1s -o a.txt -p",
        jvm.pid()
    ]);
    let mappings = mappings(jvm.pid());
    assert!(
        mappings.contains("libjitprof") && !mappings.contains("libc.so.6"),
        "{mappings}"
    );
    assert_whole(&sandbox, "-e cpu");
    let waiting = sandbox.stacks("-e wall --thread Finalizer");
    assert_eq!(
        waiting.count(|stack| stack.contains("Finalizer") && !stack.contains("[unknown")),
        waiting.total().max(1),
        "{waiting:#?}"
    );

    let watch = sandbox.watch(args!["-F 500 -d 1s --to profiles -p", jvm.pid()]);
    watch.wait().success().assert_no_warnings();
    assert_whole(&sandbox, "-i profiles");
}

/// The agent carries its own unwinder, which asks the C library where the unwind tables are.
#[test]
fn a_panic_is_caught_under_either_c_library() {
    let sandbox = Sandbox::new();
    for (compiler, java) in [("cc", java(Jdk::V25)), ("musl-gcc", java_on_musl(&sandbox))] {
        sandbox.run(args![
            compiler,
            "-shared -fPIC -o date.so",
            source("native/hide_date.c")
        ]);

        let program = args![agent(""), "Watched work 100"];
        sandbox
            .run(args!["env LD_PRELOAD=./date.so", java, program])
            .assert_one_warning("internal error");
    }
}

/// musl's `calloc` and `aligned_alloc` call its `malloc`.
#[test]
fn a_block_of_native_memory_counts_once() {
    let sandbox = Sandbox::new();
    let java = java_on_musl(&sandbox);
    let library = sandbox.build_library("musl-gcc -O1", source("native/native_memory.c"));
    for call in ["calloc", "aligned_alloc"] {
        let program = format!("-Dlibrary={} NativeLeaks {call} 20", library.display());
        sandbox.run(args![
            jitprof(),
            "record -o a.txt -e nativemem -- env",
            java.clone(),
            program
        ]);
        let blocks = sandbox.stacks("-I NativeLeaks.allocate").total() / 100_000;
        assert!((220..225).contains(&blocks), "{blocks} by {call}");
    }
}
