//! `inject` and `report`, beside stock perf and samply.

use crate::args;
use crate::measure::{
    Peer, in_turns, median, medians, peak_heap, print_figure, printed_number, runs, seconds,
    short_runs,
};
use crate::support::churn::{COMPILE_AT_ONCE, Churn, ChurnLog};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::Perf;
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{agent, jitprof, path_starting_with, tool};
use crate::workload::{USUAL_HERTZ, javac, perf_record, remove_images};

const STOCK_INJECT: Peer = Peer("perf inject -j");

fn stock_inject() -> Vec<String> {
    args!["perf inject -j -i perf.data -o stock.data"]
}

fn our_inject() -> Vec<String> {
    args![jitprof(), "inject -i perf.data -o ours.data"]
}

pub fn report_to_html() -> Vec<String> {
    args![jitprof(), "report -o profile.html"]
}

struct InjectCost {
    seconds: f64,
    files_created: f64,
    /// This includes the dump.
    megabytes_on_disk: f64,
}

fn inject_cost(sandbox: &Sandbox, inject: &[String]) -> InjectCost {
    let shell_number = |script| printed_number(sandbox, args!["sh -c", one_word(script)]);
    // Replacing a large file takes the file system longer than making one.
    sandbox.run(args!["rm -f", inject[inject.len() - 1]]);
    remove_images(sandbox);
    let files_before = shell_number("find .debug | wc -l");
    let seconds = seconds(sandbox, inject);
    InjectCost {
        seconds,
        files_created: shell_number("find .debug | wc -l") - files_before,
        megabytes_on_disk: shell_number("du -sB1 .debug | cut -f1") / 1e6,
    }
}

/// The median costs of stock inject, and then of ours.
fn inject_costs(sandbox: &Sandbox, runs: usize) -> [InjectCost; 2] {
    let commands = [stock_inject(), our_inject()];
    let results = in_turns(runs, commands, |command| inject_cost(sandbox, command));
    results.map(|costs| InjectCost {
        seconds: median(&costs, |cost| cost.seconds),
        files_created: median(&costs, |cost| cost.files_created),
        megabytes_on_disk: median(&costs, |cost| cost.megabytes_on_disk),
    })
}

pub fn inject_and_report() {
    let sandbox = Sandbox::new();
    sandbox.run(perf_record(USUAL_HERTZ, javac(args![agent("")])));

    let [stock, ours] = inject_costs(&sandbox, runs());
    STOCK_INJECT.compare("inject", "s", ours.seconds, stock.seconds);
    STOCK_INJECT.compare("files created", "", ours.files_created, stock.files_created);
    STOCK_INJECT.compare(
        "disk, with the dump",
        "MB",
        ours.megabytes_on_disk,
        stock.megabytes_on_disk,
    );
    let our_heap = peak_heap(&sandbox, &our_inject());
    let stock_heap = peak_heap(&sandbox, &stock_inject());
    STOCK_INJECT.compare("inject's peak heap", "MB", our_heap, stock_heap);

    compare_reports(&sandbox, stock.seconds);
    time_sorting_by_line(&sandbox);
}

fn compare_reports(sandbox: &Sandbox, stock_inject_seconds: f64) {
    let commands = [
        args!["perf script -i stock.data"],
        args![jitprof(), "report -o profile.collapsed"],
        args![
            tool("samply/bin/samply"),
            "import --save-only -o samply.json.gz perf.data"
        ],
        report_to_html(),
    ];
    let [script, to_collapsed, samply, to_html] =
        medians(short_runs(), commands, |command| seconds(sandbox, command));
    let stock = stock_inject_seconds + script;
    Peer("inject -j and script").compare("report to collapsed stacks", "s", to_collapsed, stock);
    Peer("samply import").compare("report to HTML", "s", to_html, samply);
    print_figure(
        "report's peak heap",
        "MB",
        peak_heap(sandbox, &report_to_html()),
    );
}

fn time_sorting_by_line(sandbox: &Sandbox) {
    const BY_LINE: &str =
        "report --stdio --no-children -g none --no-inline --sort srcline -i ours.data";
    /// GNU addr2line takes minutes over libjvm.so, whoever injected. This stand-in answers only for
    /// the images.
    const ADDR2LINE_FOR_IMAGES: &str = r#"#!/bin/sh
case $2 in *jitted-*) ;; *) set -- -e /bin/true -i -f ;; esac
exec /usr/bin/addr2line "$@"
"#;

    let stand_in = sandbox.write("bin/addr2line", ADDR2LINE_FOR_IMAGES);
    sandbox.run(args!["chmod +x", stand_in]);
    let path = path_starting_with(&sandbox.path("bin"));
    let java_only = seconds(sandbox, &args!["env", path, "perf", BY_LINE]);
    print_figure("perf report --sort srcline, for Java code", "s", java_only);

    let with_llvm = args![Perf::V6_12.program(), BY_LINE, "--addr2line llvm-addr2line"];
    let all_code = seconds(sandbox, &with_llvm);
    print_figure(
        "  for all code, perf 6.12 and llvm-addr2line",
        "s",
        all_code,
    );
}

/// Time and memory as methods, and then samples, grow tenfold.
pub fn scale() {
    let with_methods = |classes| {
        let churn = Churn {
            classes,
            microseconds_each: 150,
            unload_every: 1000,
            log: ChurnLog::Never,
        };
        perf_record(
            USUAL_HERTZ,
            args![java(Jdk::V25), agent(""), COMPILE_AT_ONCE, churn],
        )
    };
    // These run once, because stock inject takes most of a minute over the larger.
    measure_scale("10,000 methods", with_methods(10_000), 1);
    measure_scale("100,000 methods", with_methods(100_000), 1);

    let javac_at = |hertz| perf_record(hertz, javac(args![agent("")]));
    measure_scale("javac", javac_at(USUAL_HERTZ), runs());
    measure_scale(
        "javac at ten times the rate",
        javac_at(10 * USUAL_HERTZ),
        runs(),
    );

    for hertz in [199, 1990] {
        let sandbox = Sandbox::new();
        sandbox.run(args![
            jitprof(),
            "record -o top.txt --sampler perf --stacks full -F",
            hertz,
            "--",
            javac(args![])
        ]);
        print_heading("javac with full stacks", &sandbox.read("top.txt"));
        print_report_cost(&sandbox);
    }
}

fn measure_scale(name: &str, record: Vec<String>, inject_runs: usize) {
    let sandbox = Sandbox::new();
    sandbox.run(record);
    let [stock, ours] = inject_costs(&sandbox, inject_runs);
    print_heading(name, &sandbox.run(args![jitprof(), "report"]).stdout);
    STOCK_INJECT.compare("  inject", "s", ours.seconds, stock.seconds);
    print_figure(
        "  inject's peak heap",
        "MB",
        peak_heap(&sandbox, &our_inject()),
    );
    print_report_cost(&sandbox);
}

/// The first line of a text report gives the number of samples.
pub fn print_heading(name: &str, text_report: &str) {
    println!("{name}: {}", text_report.lines().next().unwrap());
}

fn print_report_cost(sandbox: &Sandbox) {
    let report = report_to_html();
    print_figure("  report to HTML", "s", seconds(sandbox, &report));
    print_figure("  report's peak heap", "MB", peak_heap(sandbox, &report));
}
