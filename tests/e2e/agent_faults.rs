//! The agent when things go wrong around it.

use std::fs;

use crate::support::dumps::{file_size, has_load, loads};
use crate::support::jdks::{Jdk, java, jni_includes};
use crate::support::programs::{EXIT_CODE, EXIT_OUTPUT, HOT, source};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, agent_library};
use crate::{args, on_every_jdk};

on_every_jdk!(exiting_in_mid_compile, ranges_that_are_not_code_are_refused);

/// Even a JVM that does nothing has more loads than this, since it makes hundreds of stubs.
const FEWEST_LOADS: usize = 100;

/// Runs `Exit` after the shell commands `setup`, with mounts of its own. It must get one warning,
/// and be otherwise undisturbed. What it writes to a mount at `small` is copied out to `kept`.
#[track_caller]
fn assert_survives(sandbox: &Sandbox, setup: &str, options: &str, warning: &[&str]) {
    let script =
        format!(r#"{setup}; "$@"; status=$?; cp -r small/. kept 2>/dev/null; exit $status"#);
    let jvm = args![
        java(Jdk::usual()),
        "-XX:-UsePerfData",
        agent(options),
        "Exit exit 300"
    ];
    let output = sandbox.try_run(args!["unshare --mount bash -c", script, "-", jvm]);
    assert_eq!(output.stdout, EXIT_OUTPUT, "{output:#?}");
    assert_eq!(output.warnings().len(), 1, "{output:#?}");
    output.says(EXIT_CODE, warning);
}

#[test]
fn a_bad_option_stops_the_jvm() {
    let sandbox = Sandbox::new();
    sandbox
        .try_run(args![java(Jdk::usual()), agent("prefmap"), "Empty"])
        .says(1, &["'prefmap'", "'perfmap'"]);
    sandbox
        .try_run(args![
            "env JITPROF_OPTIONS=log=qiet",
            java(Jdk::V8),
            agent(""),
            "Empty"
        ])
        .says(1, &["JITPROF_OPTIONS", "'log'", "'quiet'"]);
    assert!(sandbox.find(".dump").is_empty());
}

#[test]
fn an_unwritable_folder() {
    assert_survives(
        &Sandbox::new(),
        "mkdir small; mount -t tmpfs -o ro none small",
        "dir=small",
        &["small", "Read-only", "dir=PATH"],
    );
}

#[test]
fn no_home() {
    let sandbox = Sandbox::new();
    assert_survives(
        &sandbox,
        "unset HOME",
        "",
        &["HOME is not set", "JITDUMPDIR"],
    );
    assert!(sandbox.loads().len() > FEWEST_LOADS);
}

#[test]
fn a_noexec_mount() {
    let sandbox = Sandbox::new();
    assert_survives(
        &sandbox,
        "mkdir small; mount -t tmpfs -o noexec none small",
        "dir=small",
        &["noexec", "--dump"],
    );
    assert!(sandbox.loads().len() > FEWEST_LOADS);
}

#[test]
fn a_full_disk() {
    let sandbox = Sandbox::new();
    assert_survives(
        &sandbox,
        "mkdir small; mount -t tmpfs -o size=500k none small",
        "dir=small",
        &["No space left", "Free some space"],
    );
    assert!(sandbox.loads().len() > 50);
}

#[test]
fn a_file_size_limit() {
    for kilobytes in [1, 500] {
        let sandbox = Sandbox::new();
        assert_survives(
            &sandbox,
            &format!("ulimit -f {kilobytes}"),
            "",
            &["File too large", "ulimit -f"],
        );
        // A load takes much less than 10 KB on average.
        assert!(sandbox.loads().len() >= kilobytes / 10);
    }
}

#[test]
fn the_agents_own_limit() {
    let sandbox = Sandbox::new();
    assert_survives(&sandbox, "true", "limit=500k", &["limit=SIZE"]);
    // The meta file counts towards the limit too.
    assert!((300_000..512_000).contains(&file_size(&sandbox.only_dump())));
}

#[test]
fn a_deleted_dump() {
    let sandbox = Sandbox::new();
    let mut jvm = sandbox.start(args![java(Jdk::usual()), agent(""), HOT, "1500"]);
    fs::remove_file(sandbox.only_dump()).unwrap();
    assert!(jvm.wait().success());
    assert_eq!(sandbox.read("stderr.log").matches("was deleted").count(), 1);
}

#[test]
fn a_planted_perf_map_is_left_alone() {
    // In a pid namespace of its own, the JVM's pid is known beforehand.
    for plant in [
        "ln -s /proc/self/cwd/victim /tmp/perf-1.map",
        "touch /tmp/perf-1.map; chown 1234 /tmp/perf-1.map",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("victim", "precious");
        let script = format!(r#"mkdir tmp; mount --bind tmp /tmp; {plant}; exec "$@""#);
        let isolated = args![
            "unshare --mount --pid --fork --mount-proc sh -c",
            script,
            "-"
        ];
        let jvm = args![java(Jdk::usual()), agent("perfmap,jitdump=off"), "Empty"];
        let output = sandbox.run(args![isolated, jvm]);
        output.assert_one_warning("/tmp/perf-1.map");
        assert_eq!(sandbox.read("victim"), "precious");
        assert!(sandbox.find(".map").iter().all(|map| file_size(map) == 0));
    }
}

#[test]
fn an_earlier_dump_with_the_same_pid_is_kept() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        sandbox.run(args![
            "unshare --pid --fork --mount-proc",
            java(Jdk::usual()),
            agent("dir=dumps"),
            "Empty"
        ]);
    }
    let dumps = sandbox.find("jit-1.dump");
    let whole = dumps.iter().filter(|dump| loads(dump).len() > FEWEST_LOADS);
    assert_eq!(whole.count(), 2);
}

fn exiting_in_mid_compile(jdk: Jdk) {
    for program in [
        "Exit exit",
        "Exit halt",
        "-Xcomp -XX:TieredStopAtLevel=1 Exit halt",
    ] {
        let sandbox = Sandbox::new();
        let output = sandbox.try_run(args![java(jdk), agent("log=quiet"), program]);
        assert_eq!(output.code, Some(EXIT_CODE), "{output:?}");
        assert_eq!(output.stdout, EXIT_OUTPUT);
        assert_eq!(output.stderr, "");
        assert!(sandbox.loads().len() > FEWEST_LOADS);
    }
}

fn ranges_that_are_not_code_are_refused(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let liar = sandbox.native_agent("lying_agent");
    let output = sandbox.run(args![java(jdk), liar, agent("log=quiet"), HOT, "1"]);
    assert_eq!(output.stdout, "ready\ndone\n");
    assert_eq!(output.stderr, "");
    let loads = sandbox.loads();
    assert!(has_load(&loads, "truth"));
    assert!(!has_load(&loads, "lie"));
    assert!(!has_load(&loads, "unknown.method()"));
}

#[test]
fn a_jvm_that_is_not_hotspot_gets_one_warning_and_runs_on() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        "cc -o other_jvm",
        jni_includes(),
        source("native/other_jvm.c"),
        "-ldl"
    ]);
    let output = sandbox.run(args!["./other_jvm", agent_library()]);
    output.assert_one_warning("not HotSpot");
    // The program prints what each of its calls to the agent's entry points has returned.
    assert_eq!(output.stdout, "0\n0\n3\n");
    assert!(sandbox.find(".dump").is_empty());
}
