//! A property: whatever its signature, a native method gives the same result through a trampoline.

use std::fs;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::args;
use crate::support::agent;
use crate::support::jdks::Jdk;
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;

const RANDOM_METHODS: usize = 60;
/// The JVM's limit on the parameters of a method. `this` takes a slot too.
const MOST_SLOTS: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
enum JavaType {
    Boolean,
    Byte,
    Char,
    Short,
    Int,
    Long,
    Float,
    Double,
    String,
    IntArray,
    Void,
}

impl JavaType {
    /// The types that serve both as parameters and as results.
    const COMMON: [Self; 9] = [
        Self::Boolean,
        Self::Byte,
        Self::Char,
        Self::Short,
        Self::Int,
        Self::Long,
        Self::Float,
        Self::Double,
        Self::String,
    ];

    fn in_java(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Byte => "byte",
            Self::Char => "char",
            Self::Short => "short",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "String",
            Self::IntArray => "int[]",
            Self::Void => "void",
        }
    }

    fn in_c(self) -> String {
        match self {
            Self::Void => "void".into(),
            Self::String | Self::IntArray => "jobject".into(),
            primitive => format!("j{}", primitive.in_java()),
        }
    }

    fn slots(self) -> usize {
        match self {
            Self::Long | Self::Double => 2,
            _ => 1,
        }
    }
}

#[derive(Clone, Debug)]
struct Parameter {
    kind: JavaType,
    /// The value that is passed is made from this.
    seed: i64,
}

impl Parameter {
    fn java_value(&self) -> String {
        let seed = self.seed;
        let kind = self.kind.in_java();
        let length = seed.unsigned_abs() as usize % 20;
        match self.kind {
            JavaType::Boolean => (seed % 2 == 0).to_string(),
            JavaType::String => format!("\"{}\"", "x".repeat(length)),
            JavaType::IntArray => format!("new int[{length}]"),
            // Eighths are exact, so the C code can turn them back into integers.
            JavaType::Float | JavaType::Double => format!("({kind}) ({} / 8.0)", seed % 100_000),
            _ => format!("({kind}) {seed}L"),
        }
    }

    /// A C expression that makes an integer of the argument `name`.
    fn c_integer(&self, name: &str) -> String {
        match self.kind {
            JavaType::String => format!("(*e)->GetStringLength(e, {name})"),
            JavaType::IntArray => format!("(*e)->GetArrayLength(e, {name})"),
            JavaType::Float | JavaType::Double => format!("(long) ({name} * 8)"),
            _ => name.to_owned(),
        }
    }
}

#[derive(Clone, Debug)]
struct Signature {
    is_static: bool,
    result: JavaType,
    parameters: Vec<Parameter>,
}

impl Signature {
    fn returning_void(is_static: bool, parameters: Vec<Parameter>) -> Self {
        Self {
            is_static,
            result: JavaType::Void,
            parameters,
        }
    }

    fn slots(&self) -> usize {
        let of_parameters: usize = self
            .parameters
            .iter()
            .map(|parameter| parameter.kind.slots())
            .sum();
        of_parameters + usize::from(!self.is_static)
    }

    /// The C function of the method `m{number}`. It hashes its arguments, and the stack's
    /// alignment, into `last` and into its result.
    fn c_function(&self, number: usize) -> String {
        let mut parameters = String::new();
        let mut hashing = String::new();
        for (index, parameter) in self.parameters.iter().enumerate() {
            let name = format!("a{index}");
            parameters += &format!(", {} {name}", parameter.kind.in_c());
            hashing += &format!("h = h * 1000003 + {};\n", parameter.c_integer(&name));
        }
        let result_type = self.result.in_c();
        let result = match self.result {
            JavaType::Void => "",
            JavaType::Boolean => "h & 1",
            JavaType::String => r#"(*e)->NewStringUTF(e, &"abcdefgh"[h % 8])"#,
            _ => "h >> 1",
        };
        format!(
            r#"JNIEXPORT {result_type} Java_Sigs_m{number}(JNIEnv *e, jobject self{parameters}) {{
                unsigned long h = (unsigned long) __builtin_frame_address(0) % 16;
                h += (*e)->IsInstanceOf(e, self, (*e)->FindClass(e, "Sigs"));
                {hashing}
                last = h;
                return {result};
            }}
            "#
        )
    }

    /// The native method `m{number}`, and `call{number}`, which calls it and describes the result.
    fn java_methods(&self, number: usize) -> String {
        let mut declared = Vec::new();
        let mut values = Vec::new();
        for (index, parameter) in self.parameters.iter().enumerate() {
            declared.push(format!("{} a{index}", parameter.kind.in_java()));
            values.push(parameter.java_value());
        }
        let declared = declared.join(", ");
        let call = format!("m{number}({})", values.join(", "));
        let body = match self.result {
            JavaType::Void => format!(r#"{call}; return "" + last();"#),
            JavaType::Char => format!(r#"return (int) {call} + " " + last();"#),
            _ => format!(r#"return {call} + " " + last();"#),
        };
        let modifier = if self.is_static { "static" } else { "" };
        let result = self.result.in_java();
        format!(
            "{modifier} native {result} m{number}({declared});
            String call{number}() {{ {body} }}
            "
        )
    }
}

/// Signatures with short and long lists of parameters, which are the same in every run.
fn random_signatures() -> Vec<Signature> {
    let kinds = [&JavaType::COMMON[..], &[JavaType::IntArray]].concat();
    let parameter = (prop::sample::select(kinds), any::<i64>())
        .prop_map(|(kind, seed)| Parameter { kind, seed });
    let parameters = prop_oneof![
        prop::collection::vec(parameter.clone(), 0..24),
        prop::collection::vec(parameter, 0..MOST_SLOTS)
    ];
    let signature = (any::<bool>(), parameters)
        .prop_map(|(is_static, parameters)| Signature::returning_void(is_static, parameters));
    let all = prop::collection::vec(signature, RANDOM_METHODS);
    all.new_tree(&mut TestRunner::deterministic())
        .unwrap()
        .current()
}

fn signatures() -> Vec<Signature> {
    let mut all = random_signatures();
    // These fill every slot with one type.
    for kind in [
        JavaType::Int,
        JavaType::Float,
        JavaType::Double,
        JavaType::String,
    ] {
        let seeds = (0..MOST_SLOTS as i64).map(|index| index * 77_777);
        let parameters = seeds.map(|seed| Parameter { kind, seed }).collect();
        all.push(Signature::returning_void(true, parameters));
    }

    let results = JavaType::COMMON.into_iter().chain([JavaType::Void]).cycle();
    for (signature, result) in all.iter_mut().zip(results) {
        signature.result = result;
        while signature.slots() > MOST_SLOTS {
            signature.parameters.pop();
        }
    }
    all
}

fn c_source(signatures: &[Signature]) -> String {
    let mut source = String::from(
        "#include <jni.h>
        static unsigned long last;
        JNIEXPORT jlong Java_Sigs_last(JNIEnv *e, jclass c) { return last; }
        ",
    );
    for (number, signature) in signatures.iter().enumerate() {
        source += &signature.c_function(number);
    }
    source
}

fn java_source(signatures: &[Signature]) -> String {
    let mut methods = String::new();
    let mut calls = String::new();
    for (number, signature) in signatures.iter().enumerate() {
        methods += &signature.java_methods(number);
        calls += &format!("System.out.println(new Sigs().call{number}());\n");
    }
    // The first round binds each method, and the second finds it bound.
    format!(
        "public class Sigs {{
            static native long last();
            {methods}
            public static void main(String[] args) {{
                System.load(args[0]);
                for (int round = 0; round < 2; round++) {{ {calls} }}
            }}
        }}"
    )
}

/// Builds the generated program, and compares its runs with and without `agent` on each of `jvms`.
pub fn check_signatures(sandbox: &Sandbox, compiler: &str, jvms: &[Vec<String>], agent: &str) {
    const INTERPRETED: &str = "-Xint";
    const COMPILED: &str = "-Xcomp -XX:CompileCommand=quiet \
                            -XX:CompileCommand=compileonly,Sigs::* -XX:TieredStopAtLevel=1";

    let signatures = signatures();
    let library = sandbox.build_library(compiler, sandbox.write("sigs.c", c_source(&signatures)));
    let program = sandbox.write("Sigs.java", java_source(&signatures));
    sandbox.run(args![Jdk::V8.tool("javac"), program]);

    for jvm in jvms {
        let run = |flags: Vec<String>| sandbox.run(args![*jvm, flags, "Sigs", library]).stdout;
        let expected = run(args![INTERPRETED]);
        assert_eq!(expected.lines().count(), 2 * signatures.len());
        for mode in [INTERPRETED, COMPILED] {
            assert_eq!(
                run(args![mode, one_word(agent)]),
                expected,
                "{jvm:?} {mode}"
            );

            let mut loads = sandbox.loads();
            loads.retain(|load| load.name.starts_with("Sigs.m"));
            let trampolines = loads
                .iter()
                .filter(|load| load.name.ends_with("[native]"))
                .count();
            assert_eq!(trampolines, signatures.len());
            // The other loads are the JVM's compiled wrappers, which show that the mode took
            // effect.
            let wrappers = loads.len() - trampolines;
            let has_wrappers = wrappers >= signatures.len() / 2;
            assert_eq!(
                has_wrappers,
                mode == COMPILED,
                "{jvm:?} {mode}: {wrappers} wrappers"
            );
            fs::remove_file(sandbox.only_dump()).unwrap();
        }
    }
}

#[test]
fn every_signature_passes_through() {
    let jvms = Jdk::RECENT.map(|jdk| args![jdk.tool("java")]);
    check_signatures(&Sandbox::new(), "cc -O1", &jvms, &agent(""));
}
