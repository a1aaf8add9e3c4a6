//! What `check` says of a growth, `--absent`, and `--by process`.

use crate::answers::table;
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{line_of, source};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, tool};

const RUNNER: &str =
    "org.runner.Main.main();org.runner.Engine.run();java.lang.reflect.Method.invoke()";

/// The names in the lines that start with `FAIL`, apart from the whole's.
fn failed(text: &str) -> Vec<&str> {
    let lines = text.lines().filter_map(|line| line.strip_prefix("FAIL  "));
    let names = lines.map(|line| line.split([' ', '(']).next().unwrap());
    names.filter(|&name| name != "the").collect()
}

#[test]
fn each_cause_is_named_and_no_caller_that_only_grows_with_it() {
    let sandbox = Sandbox::new();
    for (name, [format, sum]) in [("before", [100, 1000]), ("after", [3100, 2000])] {
        let test = format!("{RUNNER};com.shop.Test.all()");
        let stacks = format!(
            "{test};com.shop.Cart.key();java.lang.String.format();java.util.Formatter.parse() {format}\n\
             {test};com.shop.Cart.pay();org.math.Sum.of();org.math.Sum.add() {sum}\n\
             {test};com.shop.Cart.same() 4000\n"
        );
        sandbox.write(name, stacks);
    }
    let checked = sandbox.jitprof("check -i after --baseline before --max-growth 20%");
    let text = checked.says(3, &[]).stdout;
    assert_eq!(
        Vec::from_iter(text.lines().skip(1)),
        [
            "FAIL  com.shop.Cart.key() grew from 100 to 3100 (+3000.0%)",
            "      +3000 mostly in its calls of java.lang.String.format()",
            "      under com.shop.Test.all()",
            "FAIL  org.math.Sum.add() grew from 1000 to 2000 (+100.0%)",
            "      +1000 in its own code",
            "      under org.math.Sum.of()",
            "      under com.shop.Cart.pay()",
            "      and 8 more over the limit, mostly as callers or callees of these",
        ]
    );
}

#[test]
fn growth_that_is_spread_thin_still_fails_with_a_name() {
    let sandbox = Sandbox::new();
    for (name, weight) in [("before", 100), ("after", 150)] {
        let tests = (0..50).map(|test| format!("a.Suite.all();a.Suite.test{test}() {weight}\n"));
        let rest = format!("a.Other.work() {}\n", 15_000 - 50 * weight);
        sandbox.write(name, String::from_iter(tests) + &rest);
    }
    let checked = sandbox.jitprof("check -i after --baseline before --max-growth 20%");
    let text = checked.says(3, &[]).stdout;
    assert!(text.starts_with("ok    the whole"), "{text}");
    assert_eq!(failed(&text), ["a.Suite.all"]);
    assert!(text.contains("+2500 spread over the methods"), "{text}");
}

#[test]
fn a_regression_under_junit_is_named_alone() {
    let sandbox = Sandbox::new();
    let junit = tool("jars/junit-platform-console-standalone-1.11.4.jar");
    let test = source("junit/OrderBookTest.java");
    sandbox.run(args![Jdk::V21.tool("javac"), "-d . -cp", junit, test]);
    for (name, is_slow) in [("before.jfr", false), ("after.jfr", true)] {
        let java = args![
            Jdk::V21.tool("java"),
            format!("-Dslow={is_slow}"),
            "-jar",
            junit
        ];
        let run = "execute -cp . -c com.example.OrderBookTest";
        sandbox.run(args![jitprof(), "record -o", name, "--", java, run]);
    }
    let words = "check -i after.jfr --baseline before.jfr --max-growth 100%";
    let text = sandbox.jitprof(words).says(3, &[]).stdout;
    assert_eq!(failed(&text), ["com.example.OrderBookTest.key"], "{text}");
    assert!(text.contains("calls of java.lang.String.format("), "{text}");
    assert!(
        !text.contains("junit") && !text.contains("reflect"),
        "{text}"
    );
}

#[test]
fn absent_fails_for_a_single_sample() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "stacks",
        "a.A.main();a.Log.debug();a.Log.write() 1\na.A.main() 999\n",
    );
    sandbox.write("few", "a.A.main() 20\n");
    let check = |flags: &str| sandbox.jitprof(&format!("check {flags}"));
    assert_eq!(
        check("-i stacks --absent Log.trace --absent a.Log")
            .says(3, &[])
            .stdout,
        "ok    Log.trace is in none of the 1000 samples\n\
         FAIL  a.Log has 0.10% (1), and should be absent\n      \
         such as a.Log.debug() under a.A.main()\n"
    );
    check("-i stacks --absent Log.trace").success();
    check("-i stacks --absent Log -X debug").success();
    check("-i few --absent Log").says(1, &["only 20 of the 100 samples"]);
    check("-i stacks --absent (").says(2, &[]);
    check("-i stacks --absent Log --by process").says(1, &["does not tell processes"]);
    check("-i stacks --absent Log --by class").says(2, &["process"]);
}

#[test]
fn the_processes_of_a_build_go_by_their_programs() {
    let sandbox = Sandbox::new();
    for (name, rounds) in [("before.jfr", 100), ("after.jfr", 500)] {
        let java = java(Jdk::usual());
        let build = args![java, "-Dtimes=2 Parent", java, "Work", rounds, 0];
        sandbox.run(args![jitprof(), "record -o", name, "--", build]);
    }
    let programs = |words: &str, title: &str| {
        let rows = table(&sandbox.jitprof(words).success().stdout, title);
        let names = rows.iter().map(|row| row.split(" pid=").next().unwrap());
        Vec::from_iter(names.map(|row| row.rsplit(' ').next().unwrap().to_owned()))
    };
    for input in ["perf.data", "after.jfr"] {
        let words = format!("report -i {input} --by process");
        assert_eq!(
            programs(&words, "Top processes")[..3],
            ["Work", "Work", "Parent"]
        );
        // The filter leaves out each `main`, and the names stay.
        let words = format!("{words} -X Work.main -X Parent.main");
        assert!(programs(&words, "Top processes").contains(&"Work".to_owned()));
    }
    let words = "diff before.jfr after.jfr --by process --absolute";
    let changed = programs(words, "Largest changes in self");
    assert!(changed[0] == "Work" && !changed[1..].contains(&changed[0]));

    let words = "check -i after.jfr --by process -I Work. --baseline before.jfr --max-growth 60%";
    let text = sandbox.jitprof(words).says(3, &[]).stdout;
    assert_eq!(failed(&text), ["Work", "Work.mix"], "{text}");
    let text = sandbox
        .jitprof("check --by process --max Work.mix=10%")
        .says(3, &[])
        .stdout;
    assert!(text.contains("% of Work ("), "{text}");

    let line = line_of("Work.java", "parses");
    sandbox
        .jitprof(&format!("check --absent Work.parse(int):{line}"))
        .says(3, &[]);
}
