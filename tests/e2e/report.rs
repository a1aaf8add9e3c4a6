//! `jitprof report` and `diff`.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::perf_map_path;
use crate::support::programs::{HOT, SPIN, hot_with_agent, line_of, source};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{agent, jitprof, page_inspector, tool};

/// The stack in which `demo.Hot` spends most of its time.
const CHAIN: &str =
    "demo.Hot.outer(int);demo.Mixer.relay(int);demo.Hot.spin(int);demo.Mixer.mix(long)";
/// A method of `Names` whose name would break careless markup.
const AWKWARD_NAME: &str = "<.script>'.renamed_method__(long)";

/// Reports by thread into a file whose name chooses the format, and returns its path.
fn report_to(sandbox: &Sandbox, output: &str) -> PathBuf {
    sandbox.run(args![jitprof(), "report -t -o", output]);
    sandbox.path(output)
}

/// What a page shows in Chromium.
fn inspect(sandbox: &Sandbox, page: PathBuf) -> Value {
    let output = sandbox.run(args![page_inspector(), page]);
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn every_format_counts_what_perf_counts_and_keeps_names_plain() {
    let sandbox = Sandbox::recorded(
        "-g",
        args![java(Jdk::usual()), agent(""), "-XX:-Inline Names"],
    );
    let line_for_each_sample = sandbox.run(args!["perf script -F tid -G"]).stdout;
    let samples = line_for_each_sample.lines().count() as u64;
    check_collapsed(&sandbox, samples);
    check_text(&sandbox, samples);
    check_svg(&sandbox, samples);
    check_html(&sandbox, samples);
    check_pprof(&sandbox, samples);
    check_firefox(&sandbox, samples);
}

fn check_collapsed(sandbox: &Sandbox, samples: u64) {
    let stacks = sandbox.stacks("-t");
    assert_eq!(stacks.total(), samples);
    assert!(stacks.count_ending_in(AWKWARD_NAME) > 50);
}

fn check_text(sandbox: &Sandbox, samples: u64) {
    let text = sandbox.run(args![jitprof(), "report -t"]).stdout;
    assert!(text.starts_with(&format!("{samples} samples of cpu-clock")));
    assert!(text.contains(AWKWARD_NAME));
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
}

fn check_svg(sandbox: &Sandbox, samples: u64) {
    let svg = report_to(sandbox, "a.svg");
    let all_titles = one_word("//*[local-name()='title']/text()");
    let titles = sandbox
        .run(args!["xmllint --xpath", all_titles, svg])
        .stdout;
    assert!(titles.contains("renamed_method__"));
    assert!(
        sandbox
            .read("a.svg")
            .contains(&format!("({samples} samples)"))
    );
}

fn check_html(sandbox: &Sandbox, samples: u64) {
    let page = inspect(sandbox, report_to(sandbox, "a.html"));
    assert_eq!(page["samples"], samples, "{page}");
    let methods = page["methods"].as_array().unwrap();
    assert!(methods.contains(&AWKWARD_NAME.into()), "{page}");
}

fn check_pprof(sandbox: &Sandbox, samples: u64) {
    let profile = report_to(sandbox, "a.pb.gz");
    let top = sandbox
        .run(args![tool("pprof"), "-top -lines", profile])
        .stdout;
    assert!(top.contains(&format!("Total samples = {samples}")), "{top}");
    assert!(top.contains("Gen0000000.java:"), "{top}");
}

fn check_firefox(sandbox: &Sandbox, samples: u64) {
    let json = sandbox
        .run(args!["gzip -dc", report_to(sandbox, "a.json.gz")])
        .stdout;
    let profile: Value = serde_json::from_str(&json).unwrap();
    let mut total = 0;
    for thread in profile["threads"].as_array().unwrap() {
        for weight in thread["samples"]["weight"].as_array().unwrap() {
            total += weight.as_u64().unwrap();
        }
    }
    assert_eq!(total, samples);
}

#[test]
fn self_time_agrees_with_perf_on_raw_and_injected_recordings() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::V21));
    let samples = sandbox.stock_inject();
    let raw = sandbox.stacks("--no-inline");
    let injected_by_perf = sandbox.stacks("-i stock.data");
    for name in [SPIN, "Interpreter"] {
        let in_perf = samples
            .iter()
            .filter(|sample| sample.names().first() == Some(&name))
            .count() as u64;
        let as_leaf = format!(";{name}");
        assert_eq!(raw.count_ending_in(&as_leaf), in_perf);
        assert_eq!(injected_by_perf.count_ending_in(&as_leaf), in_perf);
    }

    let with_kinds = sandbox.stacks("--kinds");
    let whole = with_kinds.count(|stack| {
        stack.contains("JavaCalls::call_helper")
            && stack.ends_with("spin(int)_[j];demo.Mixer.mix(long)_[i]")
    });
    assert!(whole > 50);
    assert!(with_kinds.count_with("do_syscall_64_[k]") > 0);

    for flags in ["", "--inline"] {
        sandbox.inject(flags);
        assert_eq!(
            sandbox.stacks("-i ours.data").count_ending_in(CHAIN),
            sandbox.stacks("").count_ending_in(CHAIN)
        );
    }
}

#[test]
fn filters_and_labels() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::usual()));
    let all = sandbox.stacks("");
    let spinning = all.count_with(SPIN);
    assert_eq!(sandbox.stacks("-I Hot.spin").total(), spinning);
    assert_eq!(
        sandbox.stacks("-X *Hot.spin*").total(),
        all.total() - spinning
    );
    assert_eq!(
        sandbox.stacks("--to 150ms").total() + sandbox.stacks("--from 0.15").total(),
        all.total()
    );
    for stack in sandbox.stacks("-t --thread Compiler").iter() {
        // The kernel cuts a thread's name at 15 bytes.
        assert!(stack.root().contains(" CompilerThre tid="), "{stack:?}");
    }

    let short_names = sandbox.stacks("--names short");
    assert!(short_names.count_ending_in("Hot.spin;Mixer.mix") > 50);
    let jvm_names = sandbox.stacks("--names jvm");
    assert!(jvm_names.count_ending_in("Ldemo/Mixer|mix(J)J") > 50);
    let call = format!(
        "demo.Hot.outer(int):{};demo.Mixer.relay(int):{};",
        line_of("demo/Hot.java", "outer calls relay"),
        line_of("demo/Mixer.java", "relay calls spin")
    );
    assert!(sandbox.stacks("--lines").count_with(&call) * 100 > spinning * 90);

    sandbox
        .try_run(args![jitprof(), "report --pid 1"])
        .says(1, &["no samples", "filters"]);
    sandbox
        .try_run(args![jitprof(), "report -o profile.pdf"])
        .says(2, &["profile.pdf", ".html", "--format"]);
    sandbox
        .try_run(args![jitprof(), "report --format text -o perf.data"])
        .says(2, &["never changed"]);
}

#[test]
fn events_are_kept_apart_and_counters_are_weighted() {
    let sandbox = Sandbox::recorded("-g -e page-faults", hot_with_agent(Jdk::usual()));
    sandbox
        .run(args![jitprof(), "report"])
        .says(0, &["showing only cpu-clock", "--event"]);
    sandbox
        .try_run(args![jitprof(), "report -e cycles"])
        .says(1, &["cpu-clock, page-faults"]);
    let listing = sandbox.run(args!["perf script -G -F period,event"]).stdout;
    let periods_of = |event| -> Vec<u64> {
        listing
            .lines()
            .filter(|line| line.contains(event))
            .map(|line| line.split_whitespace().next().unwrap().parse().unwrap())
            .collect()
    };
    let ticks = periods_of("cpu-clock").len() as u64;
    assert_eq!(sandbox.stacks("").total(), ticks);
    let faults: u64 = periods_of("page-faults").iter().sum();
    assert_eq!(sandbox.stacks("--event page-faults").total(), faults);
}

#[test]
fn a_process_with_only_a_perf_map() {
    let sandbox = Sandbox::recorded(
        "-g",
        args![java(Jdk::usual()), agent("jitdump=off,perfmap"), HOT, "250"],
    );
    let stacks = sandbox.stacks("");
    let pid = sandbox.script("perf.data")[0].pid;
    fs::remove_file(perf_map_path(pid)).unwrap();
    assert!(stacks.count_ending_in("demo.Hot.outer(int);demo.Hot.spin(int)") > 100);
}

#[test]
fn a_replaced_library_gives_no_names_rather_than_wrong_ones() {
    let sandbox = Sandbox::new();
    let jvm = args![
        java(Jdk::usual()),
        agent(""),
        sandbox.natives_program(),
        "spin 200"
    ];
    sandbox.record("-g --buildid-mmap", jvm);
    let into_library = "Natives.spin(int);Natives.spin(int) [native];Java_Natives_spin";
    assert!(sandbox.stacks("").count_ending_in(into_library) > 20);

    sandbox.build_library("cc -O0", source("native/natives.c"));
    sandbox
        .run(args![jitprof(), "report"])
        .says(0, &["no symbols for", "natives.so"]);
    assert_eq!(sandbox.stacks("").count_with("Java_Natives"), 0);
}

#[test]
fn diff_normalises_and_reads_untidy_files() {
    const HEADING_LINES: usize = 4;
    const FULL_BLUE: &str = "#4b4bf5";
    const ANY_RED: &str = "#f5";

    let sandbox = Sandbox::new();
    sandbox.write("before", "main;slow one 10\nmain;gone 10\nmain;same 20\n");
    sandbox.write(
        "after",
        "\u{feff}main;slow one  150\r\n\r\nmain;same 200 \r\nmain;new\t50\r\n",
    );
    let table = sandbox.run(args![jitprof(), "diff before after"]).stdout;
    let rows: Vec<_> = table
        .lines()
        .skip(HEADING_LINES)
        .take(3)
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        rows,
        [
            "-25.00% 25.00% 0.00% gone",
            "+12.50% 0.00% 12.50% new",
            "+12.50% 25.00% 37.50% slow one"
        ]
    );
    sandbox.run(args![jitprof(), "diff before after -o diff.svg"]);
    let svg = sandbox.read("diff.svg");
    let has_box = |name, colour| {
        svg.lines()
            .any(|line| line.contains(name) && line.contains(colour))
    };
    assert!(has_box("gone", FULL_BLUE));
    assert!(has_box("slow one", ANY_RED));

    sandbox.run(args![jitprof(), "diff before after -o diff.html"]);
    let page = inspect(&sandbox, sandbox.path("diff.html"));
    assert_eq!(page["methods"][0], "gone");

    sandbox.write("broken", "a;b 1\na;b one\n");
    sandbox
        .try_run(args![jitprof(), "diff before broken"])
        .says(1, &["broken", "line 2"]);
    sandbox.record("-g", hot_with_agent(Jdk::usual()));
    let with_recording = sandbox.run(args![jitprof(), "diff before perf.data"]);
    assert!(with_recording.stdout.contains("demo.Mixer.mix(long)"));
}

#[test]
fn a_dump_that_is_cut_short_while_it_is_read_gives_a_message() {
    let sandbox = Sandbox::recorded("-g", args![java(Jdk::usual()), agent(""), HOT, "50"]);
    let preloading = sandbox.preloading("cut_dump");
    let before = sandbox.all_files();
    let dump = sandbox.only_dump().display().to_string();
    sandbox
        .try_run(args![preloading, jitprof(), "report -o a.html"])
        .says(1, &[&dump, "was cut short"]);
    assert_eq!(sandbox.all_files(), before);
}
