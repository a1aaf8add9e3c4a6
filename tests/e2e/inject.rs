//! `jitprof inject`, read back by stock perf.

use crate::args;
use crate::library::assert_finds;
use crate::support::churn::{Churn, ChurnLog, ChurnNames, SMALL_CODE_CACHE, SMALL_HEAP};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::{Perf, RECORD, Sample, jit_leaves, named_share, samples_with};
use crate::support::process::child_of;
use crate::support::programs::{
    HOT, SPIN, UNTIL_KILLED, hot_in_node, hot_with_agent, line_of, tiny_jit,
};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{agent, jitprof, perf_agent, share};

/// Asserts that the samples of a run of `demo.Hot` have their names.
#[track_caller]
pub fn assert_named(samples: &[Sample]) {
    assert!(named_share(samples) >= 0.99);
    assert!(jit_leaves(samples).filter(|leaf| leaf.name == SPIN).count() > 30);
}

fn agrees_with_stock(perf: Perf) {
    let with_perfs_agent = args![
        java(Jdk::usual()),
        perf_agent(),
        "-XX:+PreserveFramePointer",
        HOT,
        "250"
    ];
    for command in [hot_with_agent(Jdk::V21), with_perfs_agent, hot_in_node()] {
        let sandbox = Sandbox::new();
        sandbox.record_with(perf, "-g", command);
        let summary = sandbox.inject("");
        assert_eq!(summary.stderr.lines().count(), 1, "{summary:?}");
        assert_eq!(sandbox.find(".so").len(), 1, "{summary:?}");

        let ours = sandbox.script_with(perf, "ours.data");
        let stock = sandbox.stock_inject_with(perf);
        assert_eq!(ours.len(), stock.len());
        assert!(jit_leaves(&stock).filter(|leaf| leaf.is_named()).count() > 100);
        for (our_sample, stock_sample) in ours.iter().zip(&stock) {
            for (our_frame, stock_frame) in our_sample.frames.iter().zip(&stock_sample.frames) {
                if stock_frame.is_named() {
                    assert_eq!(
                        our_frame.name, stock_frame.name,
                        "{our_frame:?} {stock_frame:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn agrees_with_perf_6_1() {
    agrees_with_stock(Perf::V6_1);
}

#[test]
fn agrees_with_perf_6_3() {
    agrees_with_stock(Perf::V6_3);
}

#[test]
fn agrees_with_perf_6_12() {
    agrees_with_stock(Perf::V6_12);
}

/// How perf prints the line of a class of `demo` that ends in `comment`.
fn place_of(class: &str, comment: &str) -> String {
    let line = line_of(&format!("demo/{class}.java"), comment);
    format!("{class}.java:{line}")
}

#[test]
fn sorting_by_source_line_works() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::usual()));
    sandbox.inject("");
    // perf keeps or drops a row by the symbol of its first sample. The line of `mix` is also in
    // that method's own code, so the symbol must be part of the key.
    let report =
        "report --stdio --no-children -g none --no-inline --sort symbol,srcline -i ours.data";
    let hot_line = place_of("Mixer", "mix works");
    for perf in [Perf::V6_1, Perf::V6_3, Perf::V6_12] {
        let by_line = sandbox.run(args![perf.program(), report, "--symbols", one_word(SPIN)]);
        assert!(by_line.stdout.contains(&hot_line), "{by_line:?}");
    }
}

fn annotate(sandbox: &Sandbox, perf: Perf, name: &str) -> String {
    let command = args![
        perf.program(),
        "annotate --stdio -i ours.data",
        one_word(name)
    ];
    sandbox.run(command).stdout
}

#[test]
fn annotate_works() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::usual()));
    for perf in [Perf::V6_1, Perf::V6_3] {
        sandbox.inject("");
        assert!(annotate(&sandbox, perf, SPIN).contains("imul"));
    }
    sandbox.inject("--inline");
    assert!(annotate(&sandbox, Perf::V6_1, SPIN).contains("imul"));

    // Debian's perf 6.12 crashes on generated code that calls other code, after stock inject too.
    let sandbox = Sandbox::recorded("", args![tiny_jit(), "dump ."]);
    sandbox.inject("");
    assert!(annotate(&sandbox, Perf::V6_12, "times_five").contains("dec"));
}

#[test]
fn inlined_methods_become_frames() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::V25));
    sandbox.inject("--inline");
    let chain = [
        "demo.Mixer.mix(long)",
        SPIN,
        "demo.Mixer.relay(int)",
        "demo.Hot.outer(int)",
    ];
    let in_mix = |sample: &Sample| sample.names().starts_with(&chain);
    let in_spin_itself = |sample: &Sample| sample.names().starts_with(&chain[1..]);
    for perf in [Perf::V6_1, Perf::V6_12] {
        let mut spinning = sandbox.script_with(perf, "ours.data");
        spinning.retain(|sample| sample.has(SPIN) && sample.frames[0].is_jit());
        assert!(share(&spinning, in_mix) > 0.3);
        assert!(share(&spinning, |sample| in_mix(sample) || in_spin_itself(sample)) > 0.97);
    }

    let samples = sandbox.script_with_lines(Perf::V6_1, "ours.data", in_mix);
    let places = [
        place_of("Mixer", "mix works"),
        place_of("Hot", "spin calls mix"),
        place_of("Mixer", "relay calls spin"),
        place_of("Hot", "outer calls relay"),
    ];
    for (frame, place) in samples[0].frames.iter().zip(places) {
        assert!(frame.source.ends_with(&place), "{frame:?}");
    }
}

fn check_form_of_recording(perf: Perf, flags: &str) {
    let sandbox = Sandbox::new();
    sandbox.record_with(perf, flags, hot_with_agent(Jdk::usual()));
    sandbox.inject("--inline").assert_no_warnings();
    let samples = sandbox.script_with(perf, "ours.data");
    assert!(samples_with(&samples, SPIN) > 100, "{flags}");
    assert!(named_share(&samples) >= 0.99, "{flags}");
}

#[test]
fn every_form_of_recording() {
    check_form_of_recording(Perf::V6_1, "-g -z");
    check_form_of_recording(Perf::V6_12, "-z");
    check_form_of_recording(Perf::V6_1, "--threads -g");
    check_form_of_recording(Perf::V6_1, "--threads -z");
    check_form_of_recording(Perf::V6_1, "--buildid-mmap -d");
    check_form_of_recording(Perf::V6_1, "-e task-clock/call-graph=fp/ --sample-cpu");
}

#[test]
fn pipes_in_and_out() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::usual()));
    let check_pipeline = |pipeline: String| {
        let script = format!("{pipeline} | cat > ours.data");
        sandbox.run(args!["bash -o pipefail -c", script]);
        assert_named(&sandbox.script("ours.data"));
    };
    let jitprof = jitprof().display().to_string();
    check_pipeline(format!("{jitprof} inject -i perf.data -o -"));

    let jvm = hot_with_agent(Jdk::usual()).join(" ");
    for flags in ["-g", "-z"] {
        // The JVM's output must stay out of the pipe.
        let record = format!("perf {RECORD} {flags} -o - -- sh -c '{jvm} >&2'");
        check_pipeline(format!("{record} | {jitprof} inject -i - -o -"));
    }
}

#[test]
fn an_image_is_replaced_only_by_the_same_image() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::usual()));
    sandbox.inject("");
    sandbox.inject("");
    assert_eq!(sandbox.find(".so").len(), 1);

    // This image has stand-ins, and the output of the earlier runs still needs the one without.
    sandbox.inject("--inline");
    assert_eq!(sandbox.find(".so").len(), 2);
}

#[test]
fn two_jvms_get_an_image_each() {
    let first = hot_with_agent(Jdk::V8).join(" ");
    let second = hot_with_agent(Jdk::V25).join(" ");
    let sandbox = Sandbox::recorded("-g", args!["sh -c", format!("{first} & {second}; wait")]);
    sandbox.inject("");
    assert_named(&sandbox.script("ours.data"));
    assert_eq!(sandbox.find(".so").len(), 2);
}

#[test]
fn a_jvm_in_a_pid_namespace_exited_or_running() {
    let sandbox = Sandbox::recorded(
        "-g",
        args![
            "unshare --pid --fork --mount-proc",
            hot_with_agent(Jdk::usual())
        ],
    );
    sandbox.inject("");
    assert_named(&sandbox.script("ours.data"));

    // This one's dump is on a mount that only it can see.
    let sandbox = Sandbox::new();
    let script = one_word(r#"mkdir private; mount -t tmpfs none private; exec "$@""#);
    let container = sandbox.start(args![
        "unshare --pid --kill-child --mount-proc sh -c",
        script,
        "-",
        java(Jdk::usual()),
        agent("dir=private"),
        HOT,
        UNTIL_KILLED
    ]);
    sandbox.record(
        &format!("-g -p {}", child_of(container.pid())),
        args!["sleep 0.4"],
    );
    sandbox.inject("");
    assert_named(&sandbox.script("ours.data"));
}

#[test]
fn reused_addresses_with_and_without_the_clock() {
    let churn = Churn {
        classes: 200,
        microseconds_each: 10_000,
        unload_every: 20,
        log: ChurnLog::AtEnd,
    };
    let jvm = args![
        java(Jdk::V25),
        agent(""),
        SMALL_CODE_CACHE,
        SMALL_HEAP,
        churn
    ];
    let sandbox = Sandbox::new();
    let log = sandbox.record("", jvm.clone()).stdout;
    sandbox.inject("");
    let names = ChurnNames::of(&log, &sandbox.script("ours.data"));
    assert!(names.total > 200, "{names:?}");
    assert_eq!(names.wrong, 0, "{names:?}");
    assert!(names.are_nearly_all_named(), "{names:?}");

    let without_clock = RECORD.replace("-k mono", "");
    sandbox.run(args![
        "perf",
        without_clock.as_str(),
        "-o perf.data --",
        jvm
    ]);
    sandbox
        .inject("")
        .says(0, &["Add -k mono", "at reused addresses"]);
    let samples = sandbox.script("ours.data");
    assert!(jit_leaves(&samples).any(|leaf| leaf.name == "Interpreter"));
    assert!(jit_leaves(&samples).any(|leaf| !leaf.is_named()));
}

#[test]
fn moved_code_keeps_its_name() {
    let sandbox = Sandbox::recorded("", args![tiny_jit(), "dump ."]);
    sandbox.inject("");
    assert_finds(
        &sandbox.script("ours.data"),
        &["times_five", "times_seven", "times_eleven"],
    );
}
