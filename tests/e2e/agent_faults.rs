//! The agent when things go wrong around it.

use crate::support::dumps::loads;
use crate::support::programs::{HOT, java, source};
use crate::support::{Output, Sandbox, agent, agent_library, tool};
use crate::{args, on_every_jdk};

on_every_jdk!(exiting_in_mid_compile, ranges_that_are_not_code_are_refused);

/// Runs `Exit` after a line of shell, with mounts of its own. It must get one warning, and be
/// otherwise undisturbed.
#[track_caller]
fn survives(sandbox: &Sandbox, setup: &str, options: &str, warning: &[&str]) -> Output {
    let script =
        format!(r#"{setup}; "$@"; status=$?; cp -r small/. kept 2>/dev/null; exit $status"#);
    let output = sandbox.try_run(args![
        "unshare --mount bash -c",
        script,
        "-",
        java(17),
        "-XX:-UsePerfData",
        agent(options),
        "Exit exit 300"
    ]);
    assert_eq!(
        (output.stdout.as_str(), output.warnings().len()),
        ("4999950000\n", 1),
        "{output:#?}"
    );
    output.says(7, warning)
}

#[test]
fn a_bad_option_stops_the_jvm() {
    let sandbox = Sandbox::new();
    sandbox
        .try_run(args![java(17), agent("prefmap"), "Empty"])
        .says(1, &["'prefmap'", "'perfmap'"]);
    sandbox
        .try_run(args![
            "env JITPROF_OPTIONS=log=qiet",
            java(8),
            agent(""),
            "Empty"
        ])
        .says(1, &["JITPROF_OPTIONS", "'log'", "'quiet'"]);
    assert!(sandbox.find(".dump").is_empty());
}

#[test]
fn an_unwritable_folder() {
    survives(
        &Sandbox::new(),
        "mkdir small; mount -t tmpfs -o ro none small",
        "dir=small",
        &["small", "Read-only", "dir=PATH"],
    );
}

#[test]
fn no_home() {
    let sandbox = Sandbox::new();
    survives(
        &sandbox,
        "unset HOME",
        "",
        &["HOME is not set", "JITDUMPDIR"],
    );
    assert!(loads(&sandbox.only_dump()).len() > 100);
}

#[test]
fn a_noexec_mount() {
    let sandbox = Sandbox::new();
    survives(
        &sandbox,
        "mkdir small; mount -t tmpfs -o noexec none small",
        "dir=small",
        &["noexec", "--dump"],
    );
    assert!(loads(&sandbox.only_dump()).len() > 100);
}

#[test]
fn a_full_disk() {
    let sandbox = Sandbox::new();
    survives(
        &sandbox,
        "mkdir small; mount -t tmpfs -o size=500k none small",
        "dir=small",
        &["No space left", "Free some space"],
    );
    assert!(loads(&sandbox.only_dump()).len() > 50);
}

#[test]
fn a_file_size_limit() {
    for kilobytes in [1, 500] {
        let sandbox = Sandbox::new();
        survives(
            &sandbox,
            &format!("ulimit -f {kilobytes}"),
            "",
            &["File too large", "ulimit -f"],
        );
        assert!(loads(&sandbox.only_dump()).len() >= kilobytes / 10);
    }
}

#[test]
fn the_agents_own_limit() {
    let sandbox = Sandbox::new();
    survives(&sandbox, "true", "limit=500k", &["limit=SIZE"]);
    assert!((300_000..512_000).contains(&sandbox.only_dump().metadata().unwrap().len()));
}

#[test]
fn a_deleted_dump() {
    let sandbox = Sandbox::new();
    let mut jvm = sandbox.start(args![java(17), agent(""), HOT, "1500"]);
    std::fs::remove_file(sandbox.only_dump()).unwrap();
    assert!(jvm.0.wait().unwrap().success());
    assert_eq!(sandbox.read("stderr.log").matches("was deleted").count(), 1);
}

#[test]
fn a_planted_perf_map_is_left_alone() {
    // In a pid namespace of its own, the JVM's pid is known beforehand.
    for plant in [
        "ln -s $PWD/victim /tmp/perf-1.map",
        "touch /tmp/perf-1.map; chown 1234 /tmp/perf-1.map",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("victim", "precious");
        let script = format!(
            r#"mkdir tmp; mount --bind tmp /tmp; {}; exec "$@""#,
            plant.replace("$PWD", "/proc/self/cwd")
        );
        let output = sandbox.run(args![
            "unshare --mount --pid --fork --mount-proc sh -c",
            script,
            "-",
            java(17),
            agent("perfmap,jitdump=off"),
            "Empty"
        ]);
        assert!(
            matches!(output.warnings()[..], [warning] if warning.contains("/tmp/perf-1.map")),
            "{output:?}"
        );
        assert_eq!(sandbox.read("victim"), "precious");
        assert!(
            sandbox
                .find(".map")
                .iter()
                .all(|map| map.metadata().unwrap().len() == 0)
        );
    }
}

#[test]
fn an_earlier_dump_with_the_same_pid_is_kept() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        sandbox.run(args![
            "unshare --pid --fork --mount-proc",
            java(17),
            agent("dir=dumps"),
            "Empty"
        ]);
    }
    assert_eq!(
        sandbox
            .find("jit-1.dump")
            .iter()
            .filter(|dump| loads(dump).len() > 100)
            .count(),
        2
    );
}

fn exiting_in_mid_compile(jdk: u32) {
    for (flags, how) in [
        ("", "exit"),
        ("", "halt"),
        ("-Xcomp -XX:TieredStopAtLevel=1", "halt"),
    ] {
        let sandbox = Sandbox::new();
        let output = sandbox.try_run(args![java(jdk), flags, agent("log=quiet"), "Exit", how]);
        assert_eq!(
            (output.code, &*output.stdout, &*output.stderr),
            (Some(7), "4999950000\n", "")
        );
        assert!(loads(&sandbox.only_dump()).len() > 100);
    }
}

fn ranges_that_are_not_code_are_refused(jdk: u32) {
    let sandbox = Sandbox::new();
    let liar = format!("-agentpath:{}", sandbox.native("lying_agent").display());
    let output = sandbox.run(args![java(jdk), liar, agent("log=quiet"), HOT, "1"]);
    assert_eq!((&*output.stdout, &*output.stderr), ("ready\ndone\n", ""));
    let names: Vec<_> = loads(&sandbox.only_dump())
        .into_iter()
        .map(|load| load.name)
        .collect();
    assert!(
        names.contains(&"truth".to_owned())
            && names
                .iter()
                .all(|name| name != "lie" && name != "unknown.method()")
    );
}

#[test]
fn a_jvm_that_is_not_hotspot_gets_one_warning_and_runs_on() {
    let sandbox = Sandbox::new();
    let includes = args![
        "-I",
        tool("jdk17/include"),
        "-I",
        tool("jdk17/include/linux")
    ];
    sandbox.run(args![
        "cc -o other_jvm",
        includes,
        source("native/other_jvm.c"),
        "-ldl"
    ]);
    let output = sandbox.run(args!["./other_jvm", agent_library()]);
    assert!(
        matches!(output.warnings()[..], [warning] if warning.contains("not HotSpot")),
        "{output:?}"
    );
    assert_eq!(
        (&*output.stdout, sandbox.find(".dump")),
        ("0\n0\n3\n", vec![])
    );
}
