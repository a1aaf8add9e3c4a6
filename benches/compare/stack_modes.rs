//! The two ways to take stacks, at their default rates.

use crate::args;
use crate::measure::{
    Peer, in_turns, median, medians, megabytes, peak_heap, print_figure, runs, seconds,
};
use crate::offline::report_to_html;
use crate::support::jitprof;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::{Stack, Stacks};
use crate::support::words::one_word;
use crate::workload::javac;

struct RecordingCost {
    seconds: f64,
    megabytes_per_second: f64,
}

pub fn stack_modes() {
    let sandbox = Sandbox::new();
    let recording = |mode: &str| {
        args![
            jitprof(),
            "record -t -o profile.collapsed --stacks",
            mode,
            "--"
        ]
    };
    let recorders = [args![], recording("fp"), recording("full")];
    let [bare, fp, full] = in_turns(runs(), recorders, |recorder| run_javac(&sandbox, recorder));

    let bare_seconds = median(&bare, |cost| cost.seconds);
    print_recording_cost("fp", &fp, bare_seconds);
    print_recording_cost("full", &full, bare_seconds);
    // The last run had full stacks, so the sandbox now holds its recording and its profile.
    print_completeness(&Stacks::parse(&sandbox.read("profile.collapsed")));
    compare_with_perf_script(&sandbox);
}

fn run_javac(sandbox: &Sandbox, recorder: &[String]) -> RecordingCost {
    // The clock is inside the recording, so that it leaves out perf's start and the report.
    let timing = r#"TIMEFORMAT=%R; { time "$@" 2>/dev/null; } 2>elapsed"#;
    sandbox.run(args![
        recorder.to_vec(),
        "bash -c",
        one_word(timing),
        "-",
        javac(args![])
    ]);
    let seconds: f64 = sandbox.read("elapsed").trim().parse().unwrap();
    RecordingCost {
        seconds,
        megabytes_per_second: megabytes(sandbox, &["perf.data"]) / seconds,
    }
}

fn print_recording_cost(mode: &str, costs: &[RecordingCost], bare_seconds: f64) {
    let what = format!("javac under record --stacks {mode}");
    let seconds = median(costs, |cost| cost.seconds);
    Peer("not recorded").compare(&what, "s", seconds, bare_seconds);
    print_figure(
        "  recorded",
        "MB/s",
        median(costs, |cost| cost.megabytes_per_second),
    );
}

/// The root of each stack is the name of its thread.
fn print_completeness(stacks: &Stacks) {
    let reaches_main = |stack: &Stack| stack.has_frame_with("Main.main(");
    let main_thread = stacks
        .iter()
        .find(|stack| reaches_main(stack))
        .unwrap()
        .root();

    let mut samples = 0;
    let mut samples_reaching_main = 0;
    let mut frames = 0;
    let mut interpreter_frames = 0;
    for stack in stacks.iter().filter(|stack| stack.root() == main_thread) {
        samples += stack.count;
        if reaches_main(stack) {
            samples_reaching_main += stack.count;
        }
        for frame in &stack.frames[1..] {
            frames += stack.count;
            if frame == "Interpreter" {
                interpreter_frames += stack.count;
            }
        }
    }

    let percent = |part: u64, whole: u64| 100.0 * part as f64 / whole as f64;
    print_figure(
        "  main thread's stacks that reach main",
        "%",
        percent(samples_reaching_main, samples),
    );
    print_figure(
        "  its frames that are a bare Interpreter",
        "%",
        percent(interpreter_frames, frames),
    );
}

fn compare_with_perf_script(sandbox: &Sandbox) {
    let commands = [args!["perf script --no-inline"], report_to_html()];
    let [script, report] = medians(runs(), commands, |command| seconds(sandbox, command));
    Peer("perf script --no-inline").compare("  report to HTML", "s", report, script);

    // By default perf also asks addr2line about every native frame. Status 124 is a timeout.
    let cut_short = one_word("timeout 10 perf script || [ $? = 124 ]");
    let plain_script = seconds(sandbox, &args!["sh -c", cut_short]);
    Peer("perf script, cut at 10 s").compare("  report to HTML", "s", report, plain_script);
    print_figure(
        "  report's peak heap",
        "MB",
        peak_heap(sandbox, &report_to_html()),
    );
}
