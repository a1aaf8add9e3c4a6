//! `inject` and `report`, beside stock perf and samply.

use crate::args;
use crate::measure::{
    PERF_RECORD, figure, javac, medians, megabytes, peak_heap, row, runs, seconds,
};
use crate::support::programs::java;
use crate::support::{Sandbox, agent, collapsed, jitprof, tool};

const INJECT: &str = "inject -i perf.data -o ours.data";
const STOCK_INJECT: &str = "perf inject -j -i perf.data -o stock.data";

fn remove_images(sandbox: &Sandbox) {
    sandbox.run(args!["sh -c", "find .debug/jit -name 'jitted-*' -delete; find .debug -mindepth 1 -maxdepth 1 ! -name jit -exec rm -r {} +; sync".to_owned()]);
}

/// Seconds, files made, and megabytes on disk with the dump: of stock inject, and then of ours.
fn compare_inject(sandbox: &Sandbox, runs: usize) -> [[f64; 3]; 2] {
    let count = |script: &str| {
        sandbox
            .run(args!["sh -c", script.to_owned()])
            .stdout
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    medians(runs, |contender| {
        remove_images(sandbox);
        let before = count("find .debug | wc -l");
        let time = seconds(
            sandbox,
            [args![STOCK_INJECT], args![jitprof(), INJECT]][contender].clone(),
        );
        [
            time,
            count("find .debug | wc -l") - before,
            count("du -sB1 .debug | cut -f1") / 1e6,
        ]
    })
}

pub fn inject_and_report() {
    let sandbox = Sandbox::new();
    sandbox.run(args![PERF_RECORD, javac(args![agent("")])]);
    let [stock, ours] = compare_inject(&sandbox, runs());
    for (position, (what, unit)) in [
        ("inject", "s"),
        ("files created", ""),
        ("disk, with the dump", "MB"),
    ]
    .into_iter()
    .enumerate()
    {
        row(
            what,
            unit,
            ours[position],
            ("perf inject -j", stock[position]),
        );
    }
    row(
        "inject's peak heap",
        "MB",
        peak_heap(&sandbox, args![jitprof(), INJECT]),
        ("perf inject -j", peak_heap(&sandbox, args![STOCK_INJECT])),
    );

    let commands = [
        args!["perf script -i stock.data"],
        args![jitprof(), "report -o profile.collapsed"],
        args![
            tool("samply/bin/samply"),
            "import --save-only -o samply.json.gz perf.data"
        ],
        args![jitprof(), "report -o profile.html"],
    ];
    let [[script], [to_collapsed], [samply], [to_html]] = medians(2 * runs() + 1, |contender| {
        [seconds(&sandbox, commands[contender].clone())]
    });
    row(
        "report to collapsed stacks",
        "s",
        to_collapsed,
        ("inject -j and script", stock[0] + script),
    );
    row("report to HTML", "s", to_html, ("samply import", samply));
    figure(
        "report's peak heap",
        "MB",
        peak_heap(&sandbox, commands[3].clone()),
    );

    // GNU addr2line takes minutes over libjvm.so, whoever injected. This one answers only for the
    // images.
    let only_images = "#!/bin/sh\ncase $2 in *jitted-*) ;; *) set -- -e /bin/true -i -f ;; esac\nexec /usr/bin/addr2line \"$@\"\n";
    sandbox.run(args![
        "chmod +x",
        sandbox.write("bin/addr2line", only_images)
    ]);
    let path = format!(
        "PATH={}:{}",
        sandbox.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let by_line = args![
        "env",
        path,
        "perf report --stdio --no-children -g none --no-inline --sort srcline -i ours.data"
    ];
    figure(
        "perf report --sort srcline, for Java code",
        "s",
        seconds(&sandbox, by_line),
    );
    let with_llvm = args![
        crate::support::perf::perf("6.12"),
        "report --stdio --no-children -g none --no-inline --sort srcline -i ours.data --addr2line llvm-addr2line"
    ];
    figure(
        "  for all code, perf 6.12 and llvm-addr2line",
        "s",
        seconds(&sandbox, with_llvm),
    );
}

/// Time and memory as methods, and then samples, grow tenfold.
pub fn scale() {
    let flags = "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Gen0*::*";
    let churn = |classes: u32| {
        (
            args![java(25), agent(""), flags, "Churn", classes, "150 1000"],
            999,
        )
    };
    let workloads = [
        ("10,000 methods", churn(10_000)),
        ("100,000 methods", churn(100_000)),
        ("javac", (javac(args![agent("")]), 999)),
        (
            "javac at ten times the rate",
            (javac(args![agent("")]), 9990),
        ),
    ];
    for (name, (command, frequency)) in workloads {
        let sandbox = Sandbox::new();
        sandbox.run(args![
            PERF_RECORD.replace("999", &frequency.to_string()).as_str(),
            command
        ]);
        // Stock inject takes most of a minute over the largest.
        let [stock, ours] =
            compare_inject(&sandbox, if name.ends_with("methods") { 1 } else { runs() });
        let report = args![jitprof(), "report -o profile.html"];
        println!(
            "{name}: {}",
            sandbox
                .run(args![jitprof(), "report"])
                .stdout
                .lines()
                .next()
                .unwrap()
        );
        row("  inject", "s", ours[0], ("perf inject -j", stock[0]));
        figure(
            "  inject's peak heap",
            "MB",
            peak_heap(&sandbox, args![jitprof(), INJECT]),
        );
        figure("  report to HTML", "s", seconds(&sandbox, report.clone()));
        figure("  report's peak heap", "MB", peak_heap(&sandbox, report));
    }
    for frequency in [199, 1990] {
        let (sandbox, report) = (Sandbox::new(), args![jitprof(), "report -o profile.html"]);
        sandbox.run(args![
            jitprof(),
            "record -o top.txt --stacks full -F",
            frequency,
            "--",
            javac(args![])
        ]);
        println!(
            "javac with full stacks: {}",
            sandbox.read("top.txt").lines().next().unwrap()
        );
        figure("  report to HTML", "s", seconds(&sandbox, report.clone()));
        figure("  report's peak heap", "MB", peak_heap(&sandbox, report));
    }
}

/// The two ways to take stacks, at their default rates.
pub fn stack_modes() {
    let sandbox = Sandbox::new();
    let [[bare, _], fp, full] = medians(runs(), |contender| {
        // The clock is inside the recording, so that it leaves out perf's start and the report.
        let timed = args![
            "bash -c",
            r#"TIMEFORMAT=%R; { time "$@" 2>/dev/null; } 2>elapsed"#.to_owned(),
            "-",
            javac(args![])
        ];
        let recorder = if contender == 0 {
            args![]
        } else {
            args![
                jitprof(),
                "record -t -o profile.collapsed --stacks",
                ["fp", "full"][contender - 1],
                "--"
            ]
        };
        sandbox.run(args![recorder, timed]);
        let elapsed: f64 = sandbox.read("elapsed").trim().parse().unwrap();
        [elapsed, megabytes(&sandbox, &["perf.data"]) / elapsed]
    });
    for (mode, [elapsed, rate]) in [("fp", fp), ("full", full)] {
        row(
            &format!("javac under record --stacks {mode}"),
            "s",
            elapsed,
            ("not recorded", bare),
        );
        figure("  recorded", "MB/s", rate);
    }

    let stacks = collapsed(&sandbox.read("profile.collapsed"));
    let main = stacks
        .iter()
        .find(|(stack, _)| stack.iter().any(|frame| frame.contains("Main.main(")))
        .unwrap()
        .0[0]
        .clone();
    let sum = |weigh: &dyn Fn(&[String]) -> usize| {
        stacks
            .iter()
            .filter(|(stack, _)| stack[0] == main)
            .map(|(stack, count)| weigh(stack) as f64 * *count as f64)
            .sum::<f64>()
    };
    figure(
        "  main thread's stacks that reach main",
        "%",
        100.0 * sum(&|stack| usize::from(stack.iter().any(|frame| frame.contains("Main.main("))))
            / sum(&|_| 1),
    );
    figure(
        "  its frames that are a bare Interpreter",
        "%",
        100.0 * sum(&|stack| stack.iter().filter(|frame| *frame == "Interpreter").count())
            / sum(&|stack| stack.len() - 1),
    );
    let commands = [
        args!["perf script --no-inline"],
        args![jitprof(), "report -o profile.html"],
    ];
    let [[script], [report]] = medians(runs(), |contender| {
        [seconds(&sandbox, commands[contender].clone())]
    });
    row(
        "  report to HTML",
        "s",
        report,
        ("perf script --no-inline", script),
    );
    // By default it also asks addr2line about every native frame.
    let plain = seconds(
        &sandbox,
        args!["sh -c", "timeout 10 perf script || [ $? = 124 ]".to_owned()],
    );
    row(
        "  report to HTML",
        "s",
        report,
        ("perf script, cut at 10 s", plain),
    );
    figure(
        "  report's peak heap",
        "MB",
        peak_heap(&sandbox, commands[1].clone()),
    );
}
