//! How many stacks are whole, on programs whose stacks are deep and much interpreted.

use crate::args;
use crate::measure::print_figure;
use crate::programs::Program;
use crate::support::jitprof;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::{Stack, Stacks};
use crate::support::words::one_word;
use crate::workload::javac;

const GROOVY_SCRIPT: &str = "def fib; fib = { n -> n < 2 ? n : fib(n - 1) + fib(n - 2) }
    3000.times { i -> (1..200).collect { it * i }.findAll { it % 3 }.sum(0) + fib(12) }
    400.times { new GroovyShell().evaluate('(1..' + (it + 1) + ').sum()') }";

const CLOJURE_SCRIPT: &str =
    "(dotimes [i 4000] (eval `(reduce + (map #(* % ~i) (filter odd? (range 500))))))";

pub fn completeness() {
    let sandbox = Sandbox::new();
    let scalac = Program::scalac();
    for (name, sampler, command) in [
        ("javac", "auto", javac(args![])),
        ("scalac", "auto", scalac.command(args![])),
        ("scalac with the timer", "timer", scalac.command(args![])),
        (
            "Groovy",
            "auto",
            args!["groovy -e", one_word(GROOVY_SCRIPT)],
        ),
        (
            "Clojure",
            "auto",
            args!["clojure -e", one_word(CLOJURE_SCRIPT)],
        ),
    ] {
        sandbox.run(args![
            jitprof(),
            "record -o a.txt --sampler",
            sampler,
            "--",
            command
        ]);
        print_completeness(name, &sandbox.stacks("--thread ^main$"));
    }
}

/// Whether a stack is whole, and shows the launcher at work before it calls `main` or afterwards.
fn is_outside_main(stack: &Stack) -> bool {
    stack.has_frame_with("JavaMain") && !stack.has_frame_with("jni_CallStaticVoidMethod")
}

fn print_completeness(name: &str, stacks: &Stacks) {
    let mut samples = 0;
    let mut samples_reaching_main = 0;
    let mut frames = 0;
    let mut interpreter_frames = 0;
    for stack in stacks.iter().filter(|stack| !is_outside_main(stack)) {
        samples += stack.count;
        if stack.has_frame_with(".main(") {
            samples_reaching_main += stack.count;
        }
        for frame in &stack.frames {
            frames += stack.count;
            if frame == "Interpreter" {
                interpreter_frames += stack.count;
            }
        }
    }

    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
    print_figure(
        &format!("{name}: stacks that reach main"),
        "%",
        percent(samples_reaching_main, samples),
    );
    print_figure(
        "  frames that are a bare Interpreter",
        "%",
        percent(interpreter_frames, frames),
    );
}
