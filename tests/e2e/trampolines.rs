//! Native methods under the agent.

use std::path::Path;

use crate::support::jdks::{Jdk, java};
use crate::support::needs;
use crate::support::perf::{Perf, Sample};
use crate::support::programs::{REBINDING_THREADS, source};
use crate::support::sandbox::Sandbox;
use crate::support::{ROOT, agent, share};
use crate::{args, on_every_jdk};

on_every_jdk!(
    samples_carry_the_java_name,
    natives_behave_as_without_us,
    binding_again_reuses_the_stub
);

const METHODS: [&str; 3] = [
    "Natives.spin(int) [native]",
    "Natives.spinWide(int, long, long, long, long, long, long, long) [native]",
    "Natives.registered(int) [native]",
];

/// Asserts that the samples in the library have a trampoline with a Java name as their caller.
#[track_caller]
fn assert_named(samples: &[Sample], reaches_caller: impl Fn(&Sample) -> bool) {
    let is_in_library = |sample: &&Sample| {
        let leaf = sample.frames.first();
        leaf.is_some_and(|leaf| leaf.module.ends_with("natives.so"))
    };
    let is_named = |sample: &Sample| {
        let caller = sample.frames.get(1);
        caller.is_some_and(|caller| METHODS.contains(&caller.name.as_str()))
    };
    let in_library: Vec<_> = samples.iter().filter(is_in_library).collect();
    let right = share(&in_library, |sample| {
        is_named(sample) && reaches_caller(sample)
    });
    assert!(right >= 0.99, "{:#?}", in_library.last());
    for method in METHODS {
        assert!(
            in_library.iter().any(|sample| sample.has(method)),
            "{method}"
        );
    }
}

fn trampoline_names(sandbox: &Sandbox) -> Vec<String> {
    sandbox
        .loads()
        .into_iter()
        .filter_map(|load| Some(load.name.strip_suffix(" [native]")?.to_owned()))
        .collect()
}

fn samples_carry_the_java_name(jdk: Jdk) {
    let check = |compiler: &str, mode: &str| {
        let sandbox = Sandbox::new();
        let library = sandbox.build_library(compiler, source("native/natives.c"));
        let jvm = args![java(jdk), mode, agent(""), "Natives", library, "spin 250"];
        assert_named(&sandbox.profile(jvm), Sample::reaches_thread_start);
        let names = trampoline_names(&sandbox);
        assert!(
            names
                .iter()
                .any(|name| name == "java.lang.Object.hashCode()")
        );
    };
    check("cc -O2 -s", "-Xint");
    check("cc -O2 -s", "-Xbatch");
    check("cc -O0 -s", "-Xbatch");
}

#[test]
fn dwarf_unwinding_gets_through() {
    for perf in [Perf::V6_1, Perf::V6_12] {
        let sandbox = Sandbox::new();
        sandbox.record_with(
            perf,
            "--call-graph dwarf,2048",
            args![
                java(Jdk::usual()),
                "-Xint",
                agent(""),
                sandbox.natives_program(),
                "spin 200"
            ],
        );
        assert_named(&sandbox.stock_inject_with(perf), |sample| {
            sample.names().get(2) == Some(&"Interpreter")
        });
    }
}

fn natives_behave_as_without_us(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let program = args![sandbox.natives_program(), "behave"];
    let other = sandbox.native_agent("rebinding_agent");
    let run = |flags: Vec<String>| {
        sandbox
            .run(args![java(jdk), "-Xbatch", flags, program])
            .stdout
    };

    let expected = run(args![other]);
    assert!(
        expected.contains("from C at Natives.fail(Native Method)"),
        "{expected}"
    );
    assert!(expected.contains("kept"), "{expected}");
    assert_eq!(expected.contains("variant 2"), jdk.release() <= 11);
    assert_eq!(run(args![other, agent("")]), expected);
    assert_eq!(run(args![agent(""), other]), expected);
    assert_eq!(
        run(args!["-Xcheck:jni", agent("interpreted")]),
        run(args!["-Xcheck:jni"])
    );
}

fn binding_again_reuses_the_stub(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        java(jdk),
        agent(""),
        sandbox.natives_program(),
        "rebind 300"
    ]);
    assert_eq!(
        output.stdout,
        format!("{} right\n", REBINDING_THREADS * 300)
    );
    // The method is bound to two functions in turn, and each needs one stub.
    let mut names = trampoline_names(&sandbox);
    names.retain(|name| name == "Natives.registered(int)");
    assert_eq!(names.len(), 2);
}

#[test]
fn the_option_selects_methods() {
    let trampolines_with = |option| {
        let sandbox = Sandbox::new();
        sandbox.run(args![
            java(Jdk::usual()),
            agent(option),
            sandbox.natives_program(),
            "spin 1"
        ]);
        let names = trampoline_names(&sandbox);
        names
            .iter()
            .filter(|name| name.starts_with("Natives."))
            .count()
    };
    assert_eq!(trampolines_with("trampolines=Natives.spin*"), 2);
    assert_eq!(trampolines_with("trampolines=off"), 0);
}

#[test]
fn refused_executable_memory_gives_one_warning() {
    let sandbox = Sandbox::new();
    let preloading = sandbox.preloading("refuse_exec");
    let output = sandbox.run(args![
        preloading,
        java(Jdk::usual()),
        agent(""),
        sandbox.natives_program(),
        "rebind 1"
    ]);
    output.assert_one_warning("executable memory");
    assert_eq!(output.stdout, format!("{REBINDING_THREADS} right\n"));
    assert!(trampoline_names(&sandbox).is_empty());
}

#[test]
fn real_jni_libraries_give_the_same_output() {
    let sandbox = Sandbox::new();
    needs::file("/usr/share/java/zstd-jni.jar");
    let class_path = ".:/usr/share/java/zstd-jni.jar:/usr/share/java/lz4-java.jar\
                      :/usr/share/java/xerial-sqlite-jdbc.jar";
    let source = Path::new(ROOT).join("tests/e2e/Libraries.java");
    sandbox.run(args![
        Jdk::usual().tool("javac"),
        "-d . -cp",
        class_path,
        source
    ]);
    let java = args![Jdk::usual().tool("java"), "-cp", class_path];
    let run = |flags| sandbox.run(args![java, flags, "Libraries"]).stdout;
    let expected = run(args!["-Xbatch"]);
    assert_eq!(expected.lines().count(), 3);
    assert_eq!(run(args!["-Xbatch", agent("")]), expected);
    let names = trampoline_names(&sandbox);
    for package in [
        "com.github.luben.zstd.",
        "net.jpountz.lz4.LZ4JNI.",
        "org.sqlite.core.NativeDB.",
    ] {
        assert!(
            names.iter().any(|name| name.starts_with(package)),
            "{package}"
        );
    }
}
