//! `jitprof report` and `diff`.

use std::path::PathBuf;

use serde_json::Value;

use crate::agent::SPIN;
use crate::args;
use crate::inject::hot;
use crate::support::programs::{HOT, java, line_of};
use crate::support::{ROOT, Sandbox, agent, collapsed, jitprof, tool};

pub type Stacks = Vec<(Vec<String>, u64)>;

impl Sandbox {
    #[track_caller]
    pub fn stacks(&self, flags: &str) -> Stacks {
        collapsed(
            &self
                .run(args![jitprof(), "report --format collapsed", flags])
                .stdout,
        )
    }

    fn report(&self, output: &str) -> PathBuf {
        self.run(args![jitprof(), "report -t -o", output]);
        self.path(output)
    }

    /// What the page shows in Chromium.
    fn inspect(&self, page: PathBuf) -> Value {
        serde_json::from_str(
            &self
                .run(args![
                    "node",
                    PathBuf::from(ROOT).join("tests/viewer/inspect.mjs"),
                    page
                ])
                .stdout,
        )
        .unwrap()
    }
}

pub fn count(stacks: &Stacks, accepts: impl Fn(&str) -> bool) -> u64 {
    stacks
        .iter()
        .filter(|(stack, _)| accepts(&stack.join(";")))
        .map(|(_, count)| count)
        .sum()
}

pub fn total(stacks: &Stacks) -> u64 {
    count(stacks, |_| true)
}

const CHAIN: &str =
    "demo.Hot.outer(int);demo.Mixer.relay(int);demo.Hot.spin(int);demo.Mixer.mix(long)";

#[test]
fn every_format_counts_what_perf_counts_and_keeps_names_plain() {
    let sandbox = Sandbox::recorded("-g", args![java(17), agent(""), "-XX:-Inline Names"]);
    let samples = sandbox
        .run(args!["perf script -F tid -G"])
        .stdout
        .lines()
        .count() as u64;
    let name = "<.script>'.renamed_method__(long)";

    let stacks = sandbox.stacks("-t");
    assert!(total(&stacks) == samples && count(&stacks, |stack| stack.ends_with(name)) > 50);
    let text = sandbox.run(args![jitprof(), "report -t"]).stdout;
    assert!(text.starts_with(&format!("{samples} samples of cpu-clock")) && text.contains(name));
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'));

    let svg = sandbox.report("a.svg");
    let titles = sandbox
        .run(args![
            "xmllint --xpath",
            "//*[local-name()='title']/text()".to_owned(),
            svg
        ])
        .stdout;
    assert!(
        titles.contains("renamed_method__")
            && sandbox
                .read("a.svg")
                .contains(&format!("({samples} samples)"))
    );

    let page = sandbox.inspect(sandbox.report("a.html"));
    assert!(
        page["samples"] == samples && page["methods"].as_array().unwrap().contains(&name.into()),
        "{page}"
    );

    let top = sandbox
        .run(args![
            tool("go/bin/go"),
            "tool pprof -top -lines",
            sandbox.report("a.pb.gz")
        ])
        .stdout;
    assert!(
        top.contains(&format!("Total samples = {samples}")) && top.contains("Gen0000000.java:"),
        "{top}"
    );

    let firefox: Value = serde_json::from_str(
        &sandbox
            .run(args!["gzip -dc", sandbox.report("a.json.gz")])
            .stdout,
    )
    .unwrap();
    let weights = firefox["threads"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|thread| thread["samples"]["weight"].as_array().unwrap());
    assert_eq!(
        weights.map(|weight| weight.as_u64().unwrap()).sum::<u64>(),
        samples
    );
}

#[test]
fn self_time_agrees_with_perf_on_raw_and_injected_recordings() {
    let sandbox = Sandbox::recorded("-g", hot(21));
    let samples = sandbox.stock_inject("6.1");
    let raw = sandbox.stacks("--no-inline");
    for name in [SPIN, "Interpreter"] {
        let in_perf = samples
            .iter()
            .filter(|sample| sample.names().first() == Some(&name))
            .count() as u64;
        assert_eq!(
            count(&raw, |stack| stack.ends_with(&format!(";{name}"))),
            in_perf
        );
        assert_eq!(
            count(&sandbox.stacks("-i stock.data"), |stack| stack
                .ends_with(&format!(";{name}"))),
            in_perf
        );
    }
    let whole = sandbox.stacks("--kinds");
    assert!(
        count(&whole, |stack| stack.contains("JavaCalls::call_helper")
            && stack.ends_with("spin(int)_[j];demo.Mixer.mix(long)_[i]"))
            > 50
    );
    assert!(count(&whole, |stack| stack.contains("do_syscall_64_[k]")) > 0);
    for flags in ["", "--inline"] {
        sandbox.inject(flags);
        assert_eq!(
            count(&sandbox.stacks("-i ours.data"), |stack| stack
                .ends_with(CHAIN)),
            count(&sandbox.stacks(""), |stack| stack.ends_with(CHAIN))
        );
    }
}

#[test]
fn filters_and_labels() {
    let sandbox = Sandbox::recorded("-g", hot(17));
    let all = sandbox.stacks("");
    let spinning = count(&all, |stack| stack.contains(SPIN));
    assert_eq!(total(&sandbox.stacks("-I Hot.spin")), spinning);
    assert_eq!(
        total(&sandbox.stacks("-X *Hot.spin*")),
        total(&all) - spinning
    );
    assert_eq!(
        total(&sandbox.stacks("--to 150ms")) + total(&sandbox.stacks("--from 0.15")),
        total(&all)
    );
    assert!(
        sandbox
            .stacks("-t --thread Compiler")
            .iter()
            .all(|(stack, _)| stack[0].contains(" CompilerThre tid="))
    );
    assert!(
        count(&sandbox.stacks("--names short"), |stack| stack
            .ends_with("Hot.spin;Mixer.mix"))
            > 50
    );
    assert!(
        count(&sandbox.stacks("--names jvm"), |stack| stack
            .ends_with("Ldemo/Mixer|mix(J)J"))
            > 50
    );
    let call = format!(
        "demo.Hot.outer(int):{};demo.Mixer.relay(int):{};",
        line_of("demo/Hot.java", "outer calls relay"),
        line_of("demo/Mixer.java", "relay calls spin")
    );
    assert!(count(&sandbox.stacks("--lines"), |stack| stack.contains(&call)) * 10 > spinning * 9);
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
    let sandbox = Sandbox::recorded("-g -e page-faults", hot(17));
    sandbox
        .run(args![jitprof(), "report"])
        .says(0, &["showing only cpu-clock", "--event"]);
    sandbox
        .try_run(args![jitprof(), "report -e cycles"])
        .says(1, &["cpu-clock, page-faults"]);
    let listing = sandbox.run(args!["perf script -G -F period,event"]).stdout;
    let periods = |event| {
        listing
            .lines()
            .filter(move |line| line.contains(event))
            .map(|line| {
                line.split_whitespace()
                    .next()
                    .unwrap()
                    .parse::<u64>()
                    .unwrap()
            })
    };
    assert_eq!(
        total(&sandbox.stacks("")),
        periods("cpu-clock").count() as u64
    );
    assert_eq!(
        total(&sandbox.stacks("--event page-faults")),
        periods("page-faults").sum::<u64>()
    );
}

#[test]
fn a_process_with_only_a_perf_map() {
    let sandbox = Sandbox::recorded(
        "-g",
        args![java(17), agent("jitdump=off,perfmap"), HOT, "250"],
    );
    let stacks = sandbox.stacks("");
    std::fs::remove_file(format!(
        "/tmp/perf-{}.map",
        sandbox.script("6.1", "perf.data")[0].pid
    ))
    .unwrap();
    assert!(
        count(&stacks, |stack| stack
            .ends_with("demo.Hot.outer(int);demo.Hot.spin(int)"))
            > 100
    );
}

#[test]
fn a_replaced_library_gives_no_names_rather_than_wrong_ones() {
    let sandbox = Sandbox::new();
    sandbox
        .record(
            "6.1",
            "-g --buildid-mmap",
            args![
                java(17),
                agent(""),
                "Natives",
                sandbox.native("natives"),
                "spin 200"
            ],
        )
        .success();
    assert!(
        count(&sandbox.stacks(""), |stack| stack.ends_with(
            "Natives.spin(int);Natives.spin(int) [native];Java_Natives_spin"
        )) > 20
    );
    sandbox.build_library(
        "cc -O0",
        crate::support::programs::source("native/natives.c"),
    );
    sandbox
        .run(args![jitprof(), "report"])
        .says(0, &["no symbols for", "natives.so"]);
    assert_eq!(
        count(&sandbox.stacks(""), |stack| stack.contains("Java_Natives")),
        0
    );
}

#[test]
fn diff_normalises_and_reads_untidy_files() {
    let sandbox = Sandbox::new();
    sandbox.write("before", "main;slow one 10\nmain;gone 10\nmain;same 20\n");
    sandbox.write(
        "after",
        "\u{feff}main;slow one  150\r\n\r\nmain;same 200 \r\nmain;new\t50\r\n",
    );
    let table = sandbox.run(args![jitprof(), "diff before after"]).stdout;
    let rows: Vec<_> = table
        .lines()
        .skip(4)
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
    assert!(
        svg.lines()
            .any(|line| line.contains("gone") && line.contains("#4b4bf5"))
            && svg
                .lines()
                .any(|line| line.contains("slow one") && line.contains("#f5"))
    );
    sandbox.run(args![jitprof(), "diff before after -o diff.html"]);
    assert_eq!(
        sandbox.inspect(sandbox.path("diff.html"))["methods"][0],
        "gone"
    );

    sandbox.write("broken", "a;b 1\na;b one\n");
    sandbox
        .try_run(args![jitprof(), "diff before broken"])
        .says(1, &["broken", "line 2"]);
    sandbox.record("6.1", "-g", hot(17)).success();
    assert!(
        sandbox
            .run(args![jitprof(), "diff before perf.data"])
            .stdout
            .contains("demo.Mixer.mix(long)")
    );
}

#[test]
fn a_dump_that_is_cut_short_while_it_is_read_gives_a_message() {
    let sandbox = Sandbox::recorded("-g", args![java(17), agent(""), HOT, "50"]);
    let preload = format!("LD_PRELOAD={}", sandbox.native("cut_dump").display());
    let before = sandbox.find("");
    let dump = sandbox.only_dump().display().to_string();
    sandbox
        .try_run(args!["env", preload, jitprof(), "report -o a.html"])
        .says(1, &[&dump, "was cut short"]);
    assert_eq!(sandbox.find(""), before);
}
