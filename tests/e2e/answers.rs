//! The text report, `diff` and `check`.

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::output::Output;
use crate::support::sandbox::Sandbox;
use crate::support::truth::assert_near;
use crate::support::{jitprof, number_after};

const STACKS: &str = "\
start;a.Main.main();a.Parser.parse();a.Parser.parse();b.Io.read();read 300
start;a.Main.main();a.Parser.parse() 100
start;a.Main.main();b.Io.read();read 500
start;gc 100
";

impl Sandbox {
    pub fn jitprof(&self, words: &str) -> Output {
        self.try_run(args![jitprof(), words])
    }

    fn record_work(&self, data: &str, flags: &str, rounds: &str) {
        self.run(args![
            jitprof(),
            "record -o a.txt --data",
            data,
            flags,
            "--",
            java(Jdk::usual()),
            "Work",
            rounds
        ]);
    }
}

/// The rows of the table under `title`, each with single spaces.
#[track_caller]
pub fn table(text: &str, title: &str) -> Vec<String> {
    let (_, rest) = text
        .split_once(title)
        .unwrap_or_else(|| panic!("no {title} in {text}"));
    let rows = rest.lines().skip(2).take_while(|line| !line.is_empty());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn the_text_leads_with_the_application_and_json_has_its_figures() {
    let sandbox = Sandbox::new();
    sandbox.record_work("perf.data", "--sampler timer", "600 200");
    let text = sandbox.read("a.txt");
    let first_row = text.lines().find(|line| line.contains('%')).unwrap();
    assert!(first_row.ends_with("Work.mix(int[])"), "{text}");
    assert!(
        !text.contains("clone3") && !text.contains("start_thread"),
        "{text}"
    );
    assert!(text.contains("not sampled  kernel"), "{text}");

    sandbox.jitprof("report -o a.json").success();
    let json: Value = serde_json::from_str(&sandbox.read("a.json")).unwrap();
    assert_eq!(json["samples"].as_f64(), Some(number_after("", &text)));
    assert_eq!(
        json["hot_java"][0]["amount"],
        sandbox.stacks("").count_with("Work.mix")
    );
    let activities = json["activities"].as_array().unwrap();
    assert!(
        activities
            .iter()
            .any(|activity| activity["name"] == "kernel" && activity["amount"].is_null())
    );

    let java = sandbox.stacks("--java -I Work.main");
    assert!(
        java.iter()
            .all(|stack| stack.root().starts_with("Work.main") || stack.root().starts_with('['))
    );
    assert_eq!(
        sandbox.stacks("--java").count_with("compiler_thread_loop"),
        0
    );
    let threads = table(
        &sandbox.jitprof("report --by thread").success().stdout,
        "Top threads by self",
    );
    assert!(threads[0].ends_with(" main"), "{threads:?}");

    // A name can be pasted from any report.
    let decorated = sandbox.stacks("--lines --kinds -I Work.mix");
    let stack = decorated.iter().max_by_key(|stack| stack.count).unwrap();
    let name = stack
        .frames
        .iter()
        .find(|frame| frame.contains("mix"))
        .unwrap();
    let pasted = sandbox.stacks(&format!("-I {name}"));
    assert_eq!(pasted.total(), decorated.count_with(name), "{name}");
}

#[test]
fn callers_callees_and_groups_add_up() {
    let sandbox = Sandbox::new();
    sandbox.write("stacks", STACKS);
    let report = |flags: &str| {
        sandbox
            .jitprof(&format!("report -i stacks {flags}"))
            .success()
            .stdout
    };

    let callers = report("--callers Io.read");
    assert!(callers.contains("80.00% of the profile"), "{callers}");
    assert_eq!(
        table(&callers, "Callers of"),
        ["62.50% 500 a.Main.main()", "37.50% 300 a.Parser.parse()"]
    );
    assert_eq!(
        table(&report("--callers parse"), "Callers of"),
        ["100.00% 400 a.Main.main()"]
    );
    assert_eq!(
        table(&report("--callees parse"), "Callees of"),
        ["75.00% 300 b.Io.read()", "25.00% 100 [self]"]
    );
    assert_eq!(
        table(&report(""), "Hot Java"),
        ["80.00% 800 b.Io.read()", "10.00% 100 a.Parser.parse()"]
    );
    assert_eq!(
        report("--by package --java -X gc --format collapsed"),
        "a 100\na;b;read 800\n"
    );
    assert!(
        report("--by class --format collapsed").contains("start;a.Main;a.Parser;b.Io;read 300\n")
    );
    sandbox
        .jitprof("report -i stacks --callers absent")
        .says(1, &["matches no frame"]);
}

#[test]
fn a_diff_tells_a_real_change_from_noise() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "before",
        "A.main;A.same 1000\nA.main;A.slow 1000\nA.main;A.rare 3\n",
    );
    sandbox.write(
        "after",
        "A.main;A.same 1020\nA.main;A.slow 2000\nA.main;A.rare 9\n",
    );
    sandbox.write(
        "twice",
        "A.main;A.same 2000\nA.main;A.slow 2000\nA.main;A.rare 6\n",
    );
    let diff = |words: &str| {
        sandbox
            .jitprof(&format!("diff before {words}"))
            .success()
            .stdout
    };

    assert_eq!(
        table(&diff("after --absolute"), "Largest changes in self"),
        [
            "+1000 +100.0% 1000 2000 real A.slow",
            "+20 +2.0% 1000 1020 noise A.same",
            "+6 +200.0% 3 9 noise A.rare"
        ]
    );
    let real = table(&diff("after"), "beyond sampling noise");
    assert!(
        real.contains(&"self +16.10 1000 2000 A.slow".to_owned()),
        "{real:?}"
    );
    assert!(!real.iter().any(|row| row.contains("A.rare")));

    assert!(
        diff("twice").contains("All of these changes are within")
            && diff("twice").contains("--absolute")
    );
    assert!(diff("twice --absolute").contains("+100.0%, which is beyond sampling noise"));
    assert!(
        diff("twice --absolute --format svg")
            .contains("A.same (1000 samples before, 2000 samples after)")
    );
}

#[test]
fn check_judges_time_whatever_the_rate() {
    let sandbox = Sandbox::new();
    sandbox.record_work("before.data", "", "400 400");
    sandbox.record_work("perf.data", "-F 2999", "1200 400");

    let failed = sandbox
        .jitprof("check --baseline before.data --max-growth 60%")
        .says(3, &[]);
    let first_method = failed.stdout.lines().nth(1).unwrap();
    assert!(
        first_method.starts_with("FAIL  Work.mix"),
        "{}",
        failed.stdout
    );
    assert!(
        failed.stdout.contains("      under Work.parse"),
        "{}",
        failed.stdout
    );
    sandbox
        .jitprof("check -i before.data --baseline perf.data --max-growth 60%")
        .success();

    let passed = sandbox
        .jitprof("check --max Work.render=45% --max Work.parse=1m")
        .success();
    let parsing = sandbox.stacks("").count_with("Work.parse");
    let seconds = number_after("% (", passed.stdout.lines().nth(1).unwrap());
    let seconds = if passed.stdout.lines().nth(1).unwrap().contains(" ms)") {
        seconds / 1000.0
    } else {
        seconds
    };
    assert_near(parsing, seconds * 2999.0, 1.0, &passed.stdout);
    sandbox
        .jitprof("check --max Work.render=45% --max Work.parse=50ms")
        .says(3, &[]);
    sandbox
        .jitprof("check --max Work.parse=5MB")
        .says(1, &["is no time"]);

    sandbox.jitprof("report -o a.collapsed").success();
    sandbox
        .jitprof("check --baseline a.collapsed --max-growth 10%")
        .says(1, &["Write both as .collapsed"]);
    sandbox.record_work("faults.data", "-e page-faults -F 20000", "1 1");
    sandbox
        .jitprof("check --baseline faults.data --max-growth 10%")
        .says(1, &["faults.data"]);
}

#[test]
fn check_never_passes_by_accident() {
    let sandbox = Sandbox::new();
    sandbox.write("good", STACKS);
    sandbox.write("empty", "");
    sandbox.write("few", "a.Parser.parse() 1\nother 20\n");
    sandbox.write("unnamed", "a.Parser.parse() 10\nstart;[unknown code] 900\n");
    sandbox.write("cut", "a.Parser.parse() 10\n[truncated];b.Io.read() 900\n");

    sandbox.jitprof("check -i good --max parse=40%").success();
    sandbox
        .jitprof("check -i good --max parse=39.9%")
        .says(3, &[]);
    sandbox
        .jitprof("check -i good --baseline good --max-growth 20%")
        .success();
    let cannot_judge = [
        ("-i absent --max parse=40%", "absent"),
        ("-i empty --max parse=40%", "empty"),
        ("-i few --max parse=40%", "only 21 of the 100 samples"),
        ("-i unnamed --max parse=40%", "lack names"),
        ("-i cut --max parse=40%", "cut short"),
        ("-i good --max prase=40%", "matches no frame"),
        ("-i good --max parse=2s", "Give a percentage"),
        ("-i good --max parse=40% -I absent", "Loosen the filters"),
        (
            "-i good --baseline few --max-growth 20%",
            "only 21 of the 100 samples",
        ),
        ("-i good --baseline good --max-growth 1%", "could be noise"),
    ];
    for (flags, reason) in cannot_judge {
        assert_eq!(
            sandbox
                .jitprof(&format!("check {flags}"))
                .says(1, &[reason])
                .stdout,
            ""
        );
    }
    for flags in [
        "",
        "--max parse",
        "--max parse=40",
        "--max =40%",
        "--baseline good",
        "--max-growth 5%",
    ] {
        sandbox
            .jitprof(&format!("check -i good {flags}"))
            .says(2, &[]);
    }

    let into_closed_pipe = "set -o pipefail; \"$0\" check -i good --max parse=1% | true".to_owned();
    sandbox
        .try_run(args!["bash -c", into_closed_pipe, jitprof()])
        .says(3, &[]);
}

#[test]
fn check_limits_bytes() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -e alloc -o a.txt --",
        java(Jdk::usual()),
        "Allocations 200"
    ]);
    sandbox.jitprof("check --max byte[]=400MB").success();
    sandbox.jitprof("check --max byte[]=100MB").says(3, &[]);
}
