//! The agent with stock perf.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use crate::support::dumps::{assert_disjoint, loads};
use crate::support::perf::{ChurnNames, Sample, jit_leaves};
use crate::support::programs::{HOT, collectors, java, jdk_tool, line_of, source};
use crate::support::{Sandbox, agent, agent_library, child_of, share, signal};
use crate::{args, on_every_jdk};

on_every_jdk!(
    names_lines_and_whole_stacks,
    every_compiled_method_is_recorded_once,
    names_survive_class_unloading,
    awkward_and_hidden_names,
    redefined_classes_get_new_lines,
);

pub const SPIN: &str = "demo.Hot.spin(int)";

fn in_spin(sample: &Sample) -> bool {
    sample.names().starts_with(&[SPIN])
}

#[track_caller]
fn assert_whole_stacks(samples: &[Sample]) {
    assert!(share(jit_leaves(samples), |leaf| leaf.is_named()) == 1.0);
    let is_whole =
        |sample: &Sample| sample.names()[1] == "demo.Hot.outer(int)" && sample.has("start_thread");
    assert!(share(samples.iter().filter(|sample| in_spin(sample)), is_whole) > 0.97);
}

fn check_hot(jdk: u32, version: &str) {
    let sandbox = Sandbox::new();
    let output = sandbox
        .record(version, "-g", args![java(jdk), agent(""), HOT, "400"])
        .success();
    assert_eq!(output.stdout, "ready\ndone\n");
    assert_eq!(
        output.stderr,
        format!("jitprof: recording to {}\n", sandbox.only_dump().display())
    );
    assert_whole_stacks(&sandbox.stock_inject(version));

    let samples = sandbox.script_with_lines(version, "stock.data", in_spin);
    let at = |comment| format!("Mixer.java:{}", line_of("demo/Mixer.java", comment));
    assert!(
        share(&samples, |sample| sample.frames[0]
            .source
            .ends_with(&at("mix works")))
            > 0.3,
        "{samples:#?}"
    );
    assert!(
        share(&samples, |sample| sample.frames[1]
            .source
            .ends_with(&at("relay calls spin")))
            > 0.9,
        "{samples:#?}"
    );
}

fn names_lines_and_whole_stacks(jdk: u32) {
    check_hot(jdk, "6.1");
}

#[test]
fn names_lines_and_whole_stacks_on_a_newer_perf() {
    check_hot(21, "6.12");
}

#[test]
fn whole_stacks_with_each_collector() {
    let collectors = collectors(25);
    assert_eq!(collectors.len(), 5);
    for collector in collectors {
        assert_whole_stacks(&Sandbox::new().profile(args![
            java(25),
            collector,
            agent(""),
            HOT,
            "200"
        ]));
    }
}

#[test]
fn whole_stacks_with_an_aot_cache() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jdk_tool(25, "jar"),
        "cf hot.jar -C",
        crate::support::programs::classes(),
        "demo"
    ]);
    sandbox.run(args![
        jdk_tool(25, "java"),
        "-cp hot.jar -XX:AOTCacheOutput=hot.aot",
        HOT,
        "10"
    ]);
    // With AOTMode=on, the JVM stops if it cannot use the cache.
    let cached = args![
        jdk_tool(25, "java"),
        "-cp hot.jar -XX:AOTMode=on -XX:AOTCache=hot.aot"
    ];
    assert_whole_stacks(&sandbox.profile(args![cached, agent("interpreted"), HOT, "300"]));
}

#[test]
fn the_users_choice_of_frame_pointers_stands() {
    for (flags, options, expected) in [
        ("", "", true),
        ("-XX:-PreserveFramePointer", "", false),
        ("", "framepointers=off", false),
        ("-XX:+PreserveFramePointer", "framepointers=off", true),
    ] {
        let output = Sandbox::new().run(args![
            java(17),
            flags,
            agent(options),
            "-XX:+PrintFlagsFinal Empty"
        ]);
        let line = output
            .stdout
            .lines()
            .find(|line| line.contains(" PreserveFramePointer "))
            .unwrap();
        assert_eq!(line.contains("= true"), expected, "{flags} {options}");
    }
}

/// The JVM's own log is the oracle. Under -Xcomp, it compiles from before VMInit until just before
/// exit.
fn every_compiled_method_is_recorded_once(jdk: u32) {
    let sandbox = Sandbox::new();
    let flags = "-Xcomp -XX:TieredStopAtLevel=1 -XX:-MethodFlushing -XX:+UnlockDiagnosticVMOptions -XX:+LogCompilation -XX:LogFile=jit.log";
    sandbox.run(args![java(jdk), agent(""), flags, "demo.Hot 1"]);
    let loads = loads(&sandbox.only_dump());
    assert_disjoint(&loads);

    let log = sandbox.read("jit.log");
    let entries: BTreeMap<u64, &str> = (log.lines().filter(|line| line.starts_with("<nmethod ")))
        .map(|line| {
            (
                u64::from_str_radix(
                    line.split("entry='0x")
                        .nth(1)
                        .unwrap()
                        .split('\'')
                        .next()
                        .unwrap(),
                    16,
                )
                .unwrap(),
                line,
            )
        })
        .collect();
    assert!(entries.len() > 100);
    for (entry, line) in entries {
        assert!(
            loads.iter().any(|load| load.address == entry),
            "no record for {line}"
        );
    }
    for name in [
        "Interpreter",
        "call_stub",
        "native signature handlers",
        "I2C/C2I adapters",
    ] {
        assert!(
            loads.iter().any(|load| load.name.contains(name)),
            "no {name}"
        );
    }
}

fn names_survive_class_unloading(jdk: u32) {
    let sandbox = Sandbox::new();
    let output = sandbox
        .record(
            "6.1",
            "",
            args![
                java(jdk),
                agent(""),
                "-XX:ReservedCodeCacheSize=3m -Xmx32m Churn 300 3000 20 log"
            ],
        )
        .success();
    let names = ChurnNames::of(&output.stdout, &sandbox.stock_inject("6.1"));
    assert!(
        names.total > 300 && names.wrong == 0 && names.unnamed * 200 <= names.total,
        "{names:?}"
    );
    let mut generated: Vec<_> = loads(&sandbox.only_dump())
        .into_iter()
        .filter(|load| load.name.starts_with("Gen0"))
        .collect();
    generated.sort_by_key(|load| load.address);
    assert!(
        generated
            .windows(2)
            .any(|pair| pair[0].end() > pair[1].address),
        "no address was reused"
    );
}

fn awkward_and_hidden_names(jdk: u32) {
    let sandbox = Sandbox::new();
    let samples = sandbox.profile(args![java(jdk), agent("perfmap"), "-XX:-Inline Names"]);
    let map_path = format!("/tmp/perf-{}.map", samples.last().unwrap().pid);
    let map = std::fs::read_to_string(&map_path).unwrap();
    std::fs::remove_file(map_path).unwrap();
    for name in [
        "Gen0000000.é😀 a b \"L(long)",
        "<.script>'.renamed_method__(long)",
        "Names$$Lambda.applyAsLong(long)",
    ] {
        assert!(
            samples.iter().any(|sample| sample.has(name)),
            "perf does not show {name}"
        );
        assert!(
            map.lines()
                .any(|line| line.splitn(3, ' ').nth(2) == Some(name)),
            "the map lacks {name}"
        );
    }
}

fn redefined_classes_get_new_lines(jdk: u32) {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        java(jdk),
        agent(""),
        "-Xbatch",
        sandbox.redefine(),
        "2 100"
    ]);
    let line = line_of("Gen0000000.java", "the template works");
    let mut seen: Vec<_> = (loads(&sandbox.only_dump())
        .into_iter()
        .filter(|load| load.name.contains("renamed_method__")))
    .filter_map(|load| {
        load.lines
            .iter()
            .map(|&(.., found)| found)
            .find(|found| found % 100 == line)
    })
    .collect();
    seen.dedup();
    assert_eq!(seen, [line, line + 100, line]);
}

#[test]
fn nothing_is_lost_to_sigkill_or_to_injecting_early() {
    let sandbox = Sandbox::new();
    let mut perf = sandbox.start(args![
        "perf",
        crate::support::perf::RECORD,
        "-g -o perf.data --",
        java(17),
        agent(""),
        HOT,
        "60000"
    ]);
    let jvm = child_of(perf.pid());
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert!(
        loads(&sandbox.only_dump())
            .iter()
            .any(|load| load.name == SPIN)
    );
    signal(jvm, "KILL");
    perf.0.wait().unwrap();
    assert_whole_stacks(&sandbox.stock_inject("6.1"));
}

#[test]
fn the_perf_map_alone_names_samples() {
    let sandbox = Sandbox::new();
    sandbox
        .record(
            "6.1",
            "-g",
            args![java(17), agent("jitdump=off,perfmap"), HOT, "300"],
        )
        .success();
    let samples = sandbox.script("6.1", "perf.data");
    std::fs::remove_file(format!("/tmp/perf-{}.map", samples.last().unwrap().pid)).unwrap();
    assert_whole_stacks(&samples);
    assert!(sandbox.find(".dump").is_empty());
}

#[test]
fn options_come_from_the_environment_and_the_command_line_wins() {
    let sandbox = Sandbox::new();
    let environment = args![
        "env JITDUMPDIR=base",
        "JITPROF_OPTIONS= Names = jvm, LINES=no, log=quiet".to_owned()
    ];
    let output = sandbox.run(args![environment, java(17), agent("names=short"), HOT, "1"]);
    assert_eq!(output.stderr, "");
    let dump = sandbox.only_dump();
    assert!(dump.starts_with(sandbox.path("base/.debug/jit")));
    let loads = loads(&dump);
    assert!(
        loads.iter().any(|load| load.name == "Hot.spin")
            && loads.iter().all(|load| load.lines.is_empty())
    );
    for (path, mode) in [
        (&*dump, 0o600),
        (&dump.with_extension("meta"), 0o600),
        (dump.parent().unwrap(), 0o700),
    ] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn jvm_style_names_and_a_chosen_folder() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        java(17),
        agent(r"names=jvm,dir=a\, b,help,log=debug"),
        HOT,
        "1"
    ]);
    assert!(
        output.stderr.contains("framepointers=on|off")
            && output.stderr.contains("Ldemo/Hot;spin(I)J")
    );
    assert_eq!(sandbox.only_dump().parent().unwrap(), sandbox.path("a, b"));
    assert!(
        loads(&sandbox.only_dump())
            .iter()
            .any(|load| load.name == "Ldemo/Hot;spin(I)J")
    );
}

#[test]
fn classes_without_debug_info_are_normal() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jdk_tool(17, "javac"),
        "-g:none -d .",
        source("demo/Hot.java"),
        source("demo/Mixer.java")
    ]);
    let output = sandbox.run(args![jdk_tool(17, "java"), agent("log=quiet"), HOT, "1"]);
    assert_eq!(output.stderr, "");
    let spins: Vec<_> = loads(&sandbox.only_dump())
        .into_iter()
        .filter(|load| load.name == SPIN)
        .collect();
    assert!(!spins.is_empty() && spins.iter().all(|load| load.lines.is_empty()));
}

#[test]
fn a_second_copy_records_once_and_a_child_gets_its_own_dump() {
    let sandbox = Sandbox::new();
    std::fs::copy(agent_library(), sandbox.path("copy.so")).unwrap();
    let inherited = format!(
        "JAVA_TOOL_OPTIONS=-agentpath:{}=names=jvm",
        sandbox.path("copy.so").display()
    );
    sandbox.run(args![
        "env",
        inherited,
        java(17),
        agent("names=short"),
        "Parent",
        java(8),
        agent(""),
        agent(""),
        HOT,
        "1"
    ]);
    let mut dumps: Vec<_> = sandbox
        .find(".dump")
        .iter()
        .map(|dump| loads(dump))
        .collect();
    dumps.iter().for_each(|loads| assert_disjoint(loads));
    dumps.sort_by_key(|loads| loads.iter().any(|load| load.name == "Ldemo/Hot;spin(I)J"));
    let [parent, child] = &dumps[..] else {
        panic!("{} dumps", dumps.len())
    };
    assert!(parent.iter().any(|load| load.name == "String.hashCode"));
    assert!(child.iter().any(|load| load.name == "Ldemo/Hot;spin(I)J"));
}

#[test]
fn the_library_exports_only_the_entry_points() {
    let output = Sandbox::new().run(args![
        "nm -D --defined-only --format=just-symbols",
        agent_library()
    ]);
    assert_eq!(output.stdout, "Agent_OnAttach\nAgent_OnLoad\n");
}

/// With `-Xbatch`, the same methods are compiled in every run.
#[test]
fn the_code_cache_grows_only_for_lines_and_inlining() {
    let sandbox = Sandbox::new();
    let javac = args!["com.sun.tools.javac.Main -d .", source("Empty.java")];
    let [bare, without, with] = [
        args![],
        args![agent("lines=off,inlines=off")],
        args![agent("")],
    ]
    .map(|flags| {
        let output = sandbox
            .run(args![
                java(21),
                flags,
                "-Xbatch -XX:+PrintCodeCache -XX:-SegmentedCodeCache",
                javac
            ])
            .stdout;
        output
            .split(" used=")
            .nth(1)
            .unwrap()
            .split("Kb")
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    });
    assert!(
        without < bare * 1.03 && with > bare * 1.05,
        "{bare} KB, then {without} KB and {with} KB"
    );
}
