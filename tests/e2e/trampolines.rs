//! Native methods under the agent.

use std::path::PathBuf;

use crate::support::dumps::loads;
use crate::support::perf::Sample;
use crate::support::programs::{java, jdk_tool, source};
use crate::support::{Sandbox, agent, share};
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

#[track_caller]
fn assert_named(samples: &[Sample], reaches_caller: impl Fn(&Sample) -> bool) {
    let in_library: Vec<_> = samples
        .iter()
        .filter(|sample| {
            sample
                .frames
                .first()
                .is_some_and(|leaf| leaf.module.ends_with("natives.so"))
        })
        .collect();
    assert!(
        share(&in_library, |sample| METHODS
            .contains(sample.names().get(1).unwrap_or(&""))
            && reaches_caller(sample))
            >= 0.99,
        "{:#?}",
        in_library.last()
    );
    assert!(
        METHODS
            .iter()
            .all(|method| in_library.iter().any(|sample| sample.has(method)))
    );
}

fn trampoline_names(sandbox: &Sandbox) -> Vec<String> {
    loads(&sandbox.only_dump())
        .into_iter()
        .filter_map(|load| Some(load.name.strip_suffix(" [native]")?.to_owned()))
        .collect()
}

fn samples_carry_the_java_name(jdk: u32) {
    for (compiler, mode) in [
        ("cc -O2 -s", "-Xint"),
        ("cc -O2 -s", "-Xbatch"),
        ("cc -O0 -s", "-Xbatch"),
    ] {
        let sandbox = Sandbox::new();
        let library = sandbox.build_library(compiler, source("native/natives.c"));
        assert_named(
            &sandbox.profile(args![
                java(jdk),
                mode,
                agent(""),
                "Natives",
                library,
                "spin 250"
            ]),
            |sample| sample.has("start_thread"),
        );
        assert!(trampoline_names(&sandbox).contains(&"java.lang.Object.hashCode()".to_owned()));
    }
}

#[test]
fn dwarf_unwinding_gets_through() {
    for version in ["6.1", "6.12"] {
        let sandbox = Sandbox::new();
        sandbox
            .record(
                version,
                "--call-graph dwarf,2048",
                args![
                    java(17),
                    "-Xint",
                    agent(""),
                    "Natives",
                    sandbox.native("natives"),
                    "spin 200"
                ],
            )
            .success();
        assert_named(&sandbox.stock_inject(version), |sample| {
            sample.names().get(2) == Some(&"Interpreter")
        });
    }
}

fn natives_behave_as_without_us(jdk: u32) {
    let sandbox = Sandbox::new();
    let (library, other) = (
        sandbox.native("natives"),
        format!("-agentpath:{}", sandbox.native("rebinding_agent").display()),
    );
    let run = |flags: Vec<String>| {
        sandbox
            .run(args![
                java(jdk),
                "-Xbatch",
                flags,
                "Natives",
                library,
                "behave"
            ])
            .stdout
    };

    let expected = run(args![other]);
    assert!(
        expected.contains("from C at Natives.fail(Native Method)") && expected.contains("kept"),
        "{expected}"
    );
    assert_eq!(expected.contains("variant 2"), jdk <= 11);
    assert_eq!(run(args![other, agent("")]), expected);
    assert_eq!(run(args![agent(""), other]), expected);
    assert_eq!(
        run(args!["-Xcheck:jni", agent("interpreted")]),
        run(args!["-Xcheck:jni"])
    );
}

fn binding_again_reuses_the_stub(jdk: u32) {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        java(jdk),
        agent(""),
        "Natives",
        sandbox.native("natives"),
        "rebind 300"
    ]);
    assert_eq!(output.stdout, "2400 right\n");
    assert_eq!(
        trampoline_names(&sandbox)
            .iter()
            .filter(|name| *name == "Natives.registered(int)")
            .count(),
        2
    );
}

#[test]
fn the_option_selects_methods() {
    for (option, expected) in [("trampolines=Natives.spin*", 2), ("trampolines=off", 0)] {
        let sandbox = Sandbox::new();
        sandbox.run(args![
            java(17),
            agent(option),
            "Natives",
            sandbox.native("natives"),
            "spin 1"
        ]);
        assert_eq!(
            trampoline_names(&sandbox)
                .iter()
                .filter(|name| name.starts_with("Natives."))
                .count(),
            expected
        );
    }
}

#[test]
fn refused_executable_memory_gives_one_warning() {
    let sandbox = Sandbox::new();
    let preload = format!("LD_PRELOAD={}", sandbox.native("refuse_exec").display());
    let output = sandbox.run(args![
        "env",
        preload,
        java(17),
        agent(""),
        "Natives",
        sandbox.native("natives"),
        "rebind 1"
    ]);
    assert!(
        matches!(output.warnings()[..], [warning] if warning.contains("executable memory")),
        "{output:?}"
    );
    assert_eq!(
        (&*output.stdout, trampoline_names(&sandbox).len()),
        ("8 right\n", 0)
    );
}

#[test]
fn real_jni_libraries_give_the_same_output() {
    let sandbox = Sandbox::new();
    let class_path = ".:/usr/share/java/zstd-jni.jar:/usr/share/java/lz4-java.jar:/usr/share/java/xerial-sqlite-jdbc.jar";
    sandbox.run(args![
        jdk_tool(17, "javac"),
        "-d . -cp",
        class_path,
        PathBuf::from(crate::support::ROOT).join("tests/e2e/Libraries.java")
    ]);
    let run = |flags| {
        sandbox
            .run(args![
                jdk_tool(17, "java"),
                "-cp",
                class_path,
                flags,
                "Libraries"
            ])
            .stdout
    };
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
