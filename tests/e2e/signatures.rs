//! A property: whatever its signature, a native method gives the same result through a trampoline.

use std::fmt::Write;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::args;
use crate::support::dumps::loads;
use crate::support::programs::jdk_tool;
use crate::support::{JDKS, Sandbox, agent};

const TYPES: [&str; 10] = [
    "boolean", "byte", "char", "short", "int", "long", "float", "double", "String", "int[]",
];
const RANDOM_METHODS: usize = 60;

#[derive(Clone, Debug)]
struct Signature {
    is_static: bool,
    result: &'static str,
    parameters: Vec<(&'static str, i64)>,
}

fn signatures() -> Vec<Signature> {
    let parameter = || (prop::sample::select(&TYPES[..]), any::<i64>());
    let parameters = prop_oneof![
        prop::collection::vec(parameter(), 0..24),
        prop::collection::vec(parameter(), 0..255)
    ];
    let strategy = prop::collection::vec((any::<bool>(), parameters), RANDOM_METHODS);
    let mut all = strategy
        .new_tree(&mut TestRunner::deterministic())
        .unwrap()
        .current();
    // The limits: 255 slots of one type.
    all.extend(
        ["int", "float", "double", "String"]
            .map(|kind| (true, (0..255).map(|n| (kind, n * 77_777)).collect())),
    );
    let results = TYPES[..9].iter().chain(&["void"]).cycle();
    (all.into_iter().zip(results))
        .map(|((is_static, mut parameters), &result)| {
            let mut slots = usize::from(!is_static);
            parameters.retain(|&(kind, _)| {
                slots += if matches!(kind, "long" | "double") {
                    2
                } else {
                    1
                };
                slots <= 255
            });
            Signature {
                is_static,
                result,
                parameters,
            }
        })
        .collect()
}

fn java_value((kind, seed): (&str, i64)) -> String {
    match kind {
        "boolean" => (seed % 2 == 0).to_string(),
        "String" => format!("\"{}\"", "x".repeat(seed.unsigned_abs() as usize % 20)),
        "int[]" => format!("new int[{}]", seed.unsigned_abs() % 20),
        "float" | "double" => format!("({kind}) ({} / 8.0)", seed % 100_000),
        _ => format!("({kind}) {seed}L"),
    }
}

fn c_type(kind: &str) -> String {
    match kind {
        "void" => "void".into(),
        "String" | "int[]" => "jobject".into(),
        _ => format!("j{kind}"),
    }
}

/// Each function hashes its arguments, and the stack's alignment, into `last` and into its result.
fn c_source(signatures: &[Signature]) -> String {
    let mut c = "#include <jni.h>\nstatic unsigned long last;\nJNIEXPORT jlong Java_Sigs_last(JNIEnv *e, jclass c) { return last; }\n".to_owned();
    for (n, signature) in signatures.iter().enumerate() {
        let parameters: String = signature
            .parameters
            .iter()
            .enumerate()
            .map(|(i, (kind, _))| format!(", {} a{i}", c_type(kind)))
            .collect();
        writeln!(
            c,
            "JNIEXPORT {} Java_Sigs_m{n}(JNIEnv *e, jobject self{parameters}) {{",
            c_type(signature.result)
        )
        .unwrap();
        c += "unsigned long h = (unsigned long) __builtin_frame_address(0) % 16 + (*e)->IsInstanceOf(e, self, (*e)->FindClass(e, \"Sigs\"));\n";
        for (i, (kind, _)) in signature.parameters.iter().enumerate() {
            let value = match *kind {
                "String" => format!("(*e)->GetStringLength(e, a{i})"),
                "int[]" => format!("(*e)->GetArrayLength(e, a{i})"),
                "float" | "double" => format!("(long) (a{i} * 8)"),
                _ => format!("a{i}"),
            };
            writeln!(c, "h = h * 1000003 + {value};").unwrap();
        }
        let result = match signature.result {
            "void" => "",
            "boolean" => "h & 1",
            "String" => "(*e)->NewStringUTF(e, &\"abcdefgh\"[h % 8])",
            _ => "h >> 1",
        };
        writeln!(c, "last = h; return {result}; }}").unwrap();
    }
    c
}

fn java_source(signatures: &[Signature]) -> String {
    let mut java = "public class Sigs { static native long last();\n".to_owned();
    for (
        n,
        Signature {
            is_static,
            result,
            parameters,
        },
    ) in signatures.iter().enumerate()
    {
        let declared: Vec<_> = parameters
            .iter()
            .enumerate()
            .map(|(i, (kind, _))| format!("{kind} a{i}"))
            .collect();
        writeln!(
            java,
            "{} native {result} m{n}({});",
            if *is_static { "static" } else { "" },
            declared.join(", ")
        )
        .unwrap();
        let call = format!(
            "m{n}({})",
            parameters
                .iter()
                .copied()
                .map(java_value)
                .collect::<Vec<_>>()
                .join(", ")
        );
        let body = match *result {
            "void" => format!("{call}; return \"\" + last();"),
            "char" => format!("return (int) {call} + \" \" + last();"),
            _ => format!("return {call} + \" \" + last();"),
        };
        writeln!(java, "String call{n}() {{ {body} }}").unwrap();
    }
    // The first round binds each method, and the second finds it bound.
    java += "public static void main(String[] args) { System.load(args[0]); for (int round = 0; round < 2; round++) {\n";
    (0..signatures.len())
        .for_each(|n| writeln!(java, "System.out.println(new Sigs().call{n}());").unwrap());
    java + "}}}"
}

/// Builds the generated program, and compares its runs on each of `jvms`.
pub fn check(sandbox: &Sandbox, compiler: &str, jvms: &[Vec<String>], agent: &str) {
    let signatures = signatures();
    let library: PathBuf =
        sandbox.build_library(compiler, sandbox.write("sigs.c", c_source(&signatures)));
    sandbox.run(args![
        jdk_tool(8, "javac"),
        sandbox.write("Sigs.java", java_source(&signatures))
    ]);
    for jvm in jvms {
        let run = |flags: Vec<String>| sandbox.run(args![*jvm, flags, "Sigs", library]).stdout;
        let expected = run(args!["-Xint"]);
        assert_eq!(expected.lines().count(), 2 * signatures.len());
        for mode in [
            "-Xint",
            "-Xcomp -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Sigs::* -XX:TieredStopAtLevel=1",
        ] {
            assert_eq!(
                run(args![mode, agent.to_owned()]),
                expected,
                "{jvm:?} {mode}"
            );
            let names: Vec<_> = loads(&sandbox.only_dump())
                .into_iter()
                .map(|load| load.name)
                .filter(|name| name.starts_with("Sigs.m"))
                .collect();
            let (stubs, wrappers): (Vec<_>, Vec<_>) =
                names.iter().partition(|name| name.ends_with("[native]"));
            assert_eq!(stubs.len(), signatures.len());
            assert_eq!(
                wrappers.len() >= signatures.len() / 2,
                mode != "-Xint",
                "{jvm:?} {mode}: {} wrappers",
                wrappers.len()
            );
            std::fs::remove_file(sandbox.only_dump()).unwrap();
        }
    }
}

#[test]
fn every_signature_passes_through() {
    check(
        &Sandbox::new(),
        "cc -O1",
        &JDKS.map(|jdk| args![jdk_tool(jdk, "java")]),
        &agent(""),
    );
}
