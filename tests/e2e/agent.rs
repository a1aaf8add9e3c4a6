//! The agent with stock perf.

use std::collections::BTreeMap;
use std::fs;

use crate::support::churn::{Churn, ChurnLog, ChurnNames, GENERATED, SMALL_CODE_CACHE, SMALL_HEAP};
use crate::support::dumps::{assert_disjoint, has_load};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::{Perf, RECORD, Sample, named_share};
use crate::support::process::{child_of, perf_map_path, signal};
use crate::support::programs::{
    HOT, REDEFINED_LINE_SHIFT, SPIN, UNTIL_KILLED, classes, line_of, source,
};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, hex, share, sleep_ms};
use crate::{args, on_every_jdk};

on_every_jdk!(
    names_lines_and_whole_stacks,
    every_compiled_method_is_recorded_once,
    names_survive_class_unloading,
    awkward_and_hidden_names,
    redefined_classes_get_new_lines,
);

fn in_spin(sample: &Sample) -> bool {
    sample.names().starts_with(&[SPIN])
}

#[track_caller]
fn assert_whole_stacks(samples: &[Sample]) {
    assert_eq!(named_share(samples), 1.0);
    let spinning = samples.iter().filter(|sample| in_spin(sample));
    let is_whole = |sample: &Sample| {
        sample.names()[1] == "demo.Hot.outer(int)" && sample.reaches_thread_start()
    };
    assert!(share(spinning, is_whole) > 0.97);
}

fn check_hot(jdk: Jdk, perf: Perf) {
    let sandbox = Sandbox::new();
    let output = sandbox.record_with(perf, "-g", args![java(jdk), agent(""), HOT, "400"]);
    assert_eq!(output.stdout, "ready\ndone\n");
    assert_eq!(
        output.stderr,
        format!("jitprof: recording to {}\n", sandbox.only_dump().display())
    );
    assert_whole_stacks(&sandbox.stock_inject_with(perf));

    let samples = sandbox.script_with_lines(perf, "stock.data", in_spin);
    let share_at = |depth: usize, comment| {
        let place = format!("Mixer.java:{}", line_of("demo/Mixer.java", comment));
        share(&samples, |sample| {
            sample.frames[depth].source.ends_with(&place)
        })
    };
    // The rest of the time goes to the loop in `spin` itself.
    assert!(share_at(0, "mix works") > 0.3, "{samples:#?}");
    assert!(share_at(1, "relay calls spin") > 0.9, "{samples:#?}");
}

fn names_lines_and_whole_stacks(jdk: Jdk) {
    check_hot(jdk, Perf::V6_1);
}

#[test]
fn names_lines_and_whole_stacks_on_a_newer_perf() {
    check_hot(Jdk::V21, Perf::V6_12);
}

#[test]
fn whole_stacks_with_each_collector() {
    let collectors = Jdk::V25.collectors();
    assert_eq!(collectors.len(), 5);
    for collector in collectors {
        let jvm = args![java(Jdk::V25), collector, agent(""), HOT, "200"];
        assert_whole_stacks(&Sandbox::new().profile(jvm));
    }
}

#[test]
fn whole_stacks_with_an_aot_cache() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        Jdk::V25.tool("jar"),
        "cf hot.jar -C",
        classes(),
        "demo"
    ]);
    sandbox.run(args![
        Jdk::V25.tool("java"),
        "-cp hot.jar -XX:AOTCacheOutput=hot.aot",
        HOT,
        "10"
    ]);
    // With AOTMode=on, the JVM stops if it cannot use the cache.
    let cached = args![
        Jdk::V25.tool("java"),
        "-cp hot.jar -XX:AOTMode=on -XX:AOTCache=hot.aot"
    ];
    assert_whole_stacks(&sandbox.profile(args![cached, agent("interpreted"), HOT, "300"]));
}

/// The line of each compiled method in a compilation log, by the address of its entry.
fn logged_methods(log: &str) -> BTreeMap<u64, &str> {
    let mut methods = BTreeMap::new();
    for line in log.lines().filter(|line| line.starts_with("<nmethod ")) {
        let (_, rest) = line.split_once("entry='0x").unwrap();
        let (entry, _) = rest.split_once('\'').unwrap();
        methods.insert(hex(entry), line);
    }
    methods
}

/// The JVM's own log is the oracle. Under -Xcomp, it compiles from before VMInit until just before
/// exit.
fn every_compiled_method_is_recorded_once(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let compile_and_keep_all = "-Xcomp -XX:TieredStopAtLevel=1 -XX:-MethodFlushing";
    let logging = "-XX:+UnlockDiagnosticVMOptions -XX:+LogCompilation -XX:LogFile=jit.log";
    sandbox.run(args![
        java(jdk),
        agent(""),
        compile_and_keep_all,
        logging,
        "demo.Hot 1"
    ]);
    let loads = sandbox.loads();
    assert_disjoint(&loads);

    let log = sandbox.read("jit.log");
    let methods = logged_methods(&log);
    assert!(methods.len() > 100);
    for (entry, line) in methods {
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

fn names_survive_class_unloading(jdk: Jdk) {
    // On a busy machine, most classes are gone before the compiler gets to them, and the JVM has no
    // cause to reuse an address. Classes that live longer give it one.
    for microseconds_each in [3000, 10_000, 30_000] {
        let sandbox = record_well_named_churn(jdk, microseconds_each);
        if has_reused_an_address(&sandbox) {
            return;
        }
    }
    panic!("no address was reused");
}

fn record_well_named_churn(jdk: Jdk, microseconds_each: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 300,
        microseconds_each,
        unload_every: 20,
        log: ChurnLog::AtEnd,
    };
    let jvm = args![java(jdk), agent(""), SMALL_CODE_CACHE, SMALL_HEAP, churn];
    let log = sandbox.record("", jvm).stdout;
    let names = ChurnNames::of(&log, &sandbox.stock_inject());
    assert!(names.total > 300, "{names:?}");
    assert_eq!(names.wrong, 0, "{names:?}");
    assert!(names.are_nearly_all_named(), "{names:?}");
    sandbox
}

fn has_reused_an_address(sandbox: &Sandbox) -> bool {
    let mut generated = sandbox.loads();
    generated.retain(|load| load.name.starts_with(GENERATED));
    generated.sort_by_key(|load| load.address);
    generated
        .windows(2)
        .any(|pair| pair[0].end() > pair[1].address)
}

#[test]
fn late_unload_events_lend_no_names() {
    for jdk in [Jdk::V17, Jdk::V25] {
        check_names_with_late_events(&Sandbox::new(), args![java(jdk)]);
    }
}

#[test]
fn late_unload_events_lend_no_names_where_the_kernel_hides_waits() {
    let sandbox = Sandbox::new();
    let launcher = args![sandbox.preloading("hide_own_calls"), java(Jdk::V25)];
    check_names_with_late_events(&sandbox, launcher);
}

/// An address passes to new code before the agent hears that the old code is gone.
fn check_names_with_late_events(sandbox: &Sandbox, launcher: Vec<String>) {
    let churn = Churn {
        classes: 400,
        // On a busy machine, classes that live for less may never be compiled.
        microseconds_each: 10_000,
        unload_every: 10,
        log: ChurnLog::AtEnd,
    };
    let agents = args![sandbox.native_agent("slow_agent"), agent("")];
    let jvm = args![launcher, agents, SMALL_CODE_CACHE, SMALL_HEAP, churn];
    let log = sandbox.record("", jvm.clone()).stdout;
    let stock = ChurnNames::of(&log, &sandbox.stock_inject());
    assert_eq!(stock.wrong, 0, "{jvm:?}: {stock:?}");
    assert!(stock.right > 0, "{jvm:?}: {stock:?}");
}

fn awkward_and_hidden_names(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let samples = sandbox.profile(args![java(jdk), agent("perfmap"), "-XX:-Inline Names"]);
    let map_path = perf_map_path(samples.last().unwrap().pid);
    let map = fs::read_to_string(&map_path).unwrap();
    fs::remove_file(map_path).unwrap();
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

fn redefined_classes_get_new_lines(jdk: Jdk) {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        java(jdk),
        agent(""),
        "-Xbatch",
        sandbox.redefine_program(),
        "2 100"
    ]);
    let line = line_of("Gen0000000.java", "the template works");
    let mut versions = Vec::new();
    for load in sandbox.loads() {
        if !load.name.contains("renamed_method__") {
            continue;
        }
        let mut lines = load.lines.iter().map(|entry| entry.line);
        if let Some(found) = lines.find(|found| found % REDEFINED_LINE_SHIFT == line) {
            versions.push(found);
        }
    }
    versions.dedup();
    assert_eq!(versions, [line, line + REDEFINED_LINE_SHIFT, line]);
}

#[test]
fn nothing_is_lost_to_sigkill_or_to_injecting_early() {
    let sandbox = Sandbox::new();
    let mut perf = sandbox.start(args![
        "perf",
        RECORD,
        "-g -o perf.data --",
        java(Jdk::usual()),
        agent(""),
        HOT,
        UNTIL_KILLED
    ]);
    let jvm = child_of(perf.pid());
    sleep_ms(400);
    assert!(has_load(&sandbox.loads(), SPIN));
    signal(jvm, "KILL");
    perf.wait();
    assert_whole_stacks(&sandbox.stock_inject());
}

#[test]
fn the_perf_map_alone_names_samples() {
    let sandbox = Sandbox::new();
    sandbox.record(
        "-g",
        args![java(Jdk::usual()), agent("jitdump=off,perfmap"), HOT, "300"],
    );
    let samples = sandbox.script("perf.data");
    fs::remove_file(perf_map_path(samples.last().unwrap().pid)).unwrap();
    assert_whole_stacks(&samples);
    assert!(sandbox.find(".dump").is_empty());
}

#[test]
fn classes_without_debug_info_are_normal() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        Jdk::usual().tool("javac"),
        "-g:none -d .",
        source("demo/Hot.java"),
        source("demo/Mixer.java")
    ]);
    let output = sandbox.run(args![
        Jdk::usual().tool("java"),
        agent("log=quiet"),
        HOT,
        "1"
    ]);
    assert_eq!(output.stderr, "");
    let mut spins = sandbox.loads();
    spins.retain(|load| load.name == SPIN);
    assert!(!spins.is_empty());
    assert!(spins.iter().all(|load| load.lines.is_empty()));
}
