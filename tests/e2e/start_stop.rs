//! `jitprof start` and `jitprof stop`.

use std::fs;
use std::process::Stdio;

use crate::args;
use crate::record::spinning;
use crate::support::commands::SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::output::Output;
use crate::support::process::{
    Running, agent_threads, child_of, let_run_for_ms, signal, status_field,
};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, wait_until};

fn hot_jvm(sandbox: &Sandbox) -> Running {
    sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED])
}

/// With a `TMPDIR` of its own, a test sees no other test's recordings.
fn own_jitprof(sandbox: &Sandbox) -> Vec<String> {
    let variable = format!("TMPDIR={}", sandbox.path("").display());
    args!["env", variable, jitprof()]
}

fn start(sandbox: &Sandbox, jvm: &Running, flags: &str) -> Output {
    sandbox.try_run(args![own_jitprof(sandbox), "start -p", jvm.pid(), flags])
}

fn stop(sandbox: &Sandbox, flags: &str) -> Output {
    sandbox.try_run(args![own_jitprof(sandbox), "stop", flags])
}

fn registry() -> String {
    format!("jitprof-started-{}", nix::unistd::geteuid())
}

fn recorder_of(sandbox: &Sandbox, jvm: &Running) -> u32 {
    let entry = sandbox.read(&format!("{}/{}.json", registry(), jvm.pid()));
    let entry: serde_json::Value = serde_json::from_str(&entry).unwrap();
    entry["recorder"].as_u64().unwrap() as u32
}

/// An orphan stays a zombie where nothing reaps it.
fn wait_for_end_of(pid: u32) {
    wait_until(|| status_field(pid, "State").is_none_or(|state| state == "Z"));
}

#[test]
fn only_the_work_between_start_and_stop_is_recorded() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), "-Dgate=go Stages"]);
    // Both pipes must close when `start` ends, or the substitution would never return.
    let script = "said=$(\"$@\" 2>&1 3>&1) && echo \"$said\"";
    let command = args![own_jitprof(&sandbox), "start -t -p", jvm.pid()];
    let said = sandbox.run(args!["sh -c", script.to_owned(), "-", command]);
    assert!(said.stdout.contains("for at most 1G"), "{said:?}");
    sandbox.write("go", "");
    wait_until(|| sandbox.path("go.done").exists());

    stop(&sandbox, "-o missing/a.collapsed").says(1, &["cannot write"]);
    stop(&sandbox, "-o a.unknown").says(2, &["cannot tell the format"]);
    start(&sandbox, &jvm, "").says(1, &["already recording", "jitprof stop -p"]);
    fs::create_dir(sandbox.path("other")).unwrap();
    let elsewhere = args!["env -C other", own_jitprof(&sandbox)];
    sandbox.run(args![elsewhere, "stop -o a.collapsed"]);
    let report = sandbox.read("other/a.collapsed");
    assert!(
        report.lines().any(|line| line.starts_with("[stages")),
        "{report}"
    );
    // The stage takes 200 ms of CPU time, and begins as soon as `start` has returned.
    let samples = sandbox.stacks("").count_with("Stages.gated(");
    assert!(samples >= 160, "{samples}");
    assert_eq!(sandbox.stacks("").count_with("Stages.early("), 0);

    wait_until(|| agent_threads(jvm.pid()).is_empty());
    assert_eq!(sandbox.path(&registry()).read_dir().unwrap().count(), 0);
    stop(&sandbox, "").says(1, &["no recording to stop", "jitprof start -p"]);
}

#[test]
fn a_start_that_cannot_begin_fails_as_record_does() {
    let sandbox = Sandbox::new();
    let mut sleeper = Running::spawn(&mut sandbox.command(&args!["sleep 60"]));
    for (flags, status) in [("", 1), ("-o a.unknown", 2), ("--agent-options x", 2)] {
        let record = sandbox.try_run(args![jitprof(), "record -p", sleeper.pid(), flags]);
        assert_eq!(record.code, Some(status));
        start(&sandbox, &sleeper, flags).says(status, &[&record.stderr]);
    }
    assert!(sleeper.is_alive());
    start(&sandbox, &sleeper, "-- true").says(2, &["cannot be used with"]);
    stop(&sandbox, "").says(1, &["no recording to stop"]);
}

#[test]
fn a_registry_that_others_could_write_is_refused() {
    let sandbox = Sandbox::new();
    let refusal = ["not a private folder", "set TMPDIR"];
    sandbox.run(args!["mkdir -m 777", registry()]);
    stop(&sandbox, "").says(1, &refusal);

    sandbox.run(args!["chmod 700", registry()]);
    sandbox.run(args!["mv", registry(), "real"]);
    sandbox.run(args!["ln -s real", registry()]);
    stop(&sandbox, "").says(1, &refusal);

    sandbox.run(args!["rm", registry()]);
    sandbox.run(args!["mv real", registry()]);
    sandbox.run(args!["chown 1234", registry()]);
    stop(&sandbox, "").says(1, &refusal);
}

#[test]
fn two_at_once_keep_their_own_files_and_outlast_their_jvms() {
    let sandbox = Sandbox::new();
    let hot = hot_jvm(&sandbox);
    let tasks = sandbox.start(args![java(Jdk::usual()), "Tasks 1000", UNTIL_KILLED]);
    start(&sandbox, &tasks, "--format collapsed").success();
    start(&sandbox, &hot, "--format collapsed").says(0, &["writes perf-2.data"]);
    let_run_for_ms(hot.pid(), 200);
    stop(&sandbox, "").says(
        2,
        &["several recordings", " demo.Hot, into", " Tasks, into"],
    );
    stop(&sandbox, "-p Cold").says(1, &["no recording of 'Cold'", " demo.Hot, into"]);

    let recorder = recorder_of(&sandbox, &hot);
    signal(hot.pid(), "TERM");
    wait_for_end_of(recorder);
    assert!(sandbox.stacks("-i perf-2.data").count_with(SPIN) > 50);
    let ended = stop(&sandbox, "-p Hot").says(0, &["has ended", "profile-2.html"]);
    ended.assert_no_warnings_after_attach();
    assert!(spinning(&sandbox, "profile-2.html") > 50);

    stop(&sandbox, "").success();
    let report = sandbox.read("profile.html");
    assert!(
        report.contains("Tasks.") && !report.contains(SPIN),
        "{report}"
    );
}

#[test]
fn a_killed_recorder_leaves_its_samples_and_frees_the_jvm() {
    let sandbox = Sandbox::new();
    let jvm = hot_jvm(&sandbox);
    let kill_recorder = || {
        let recorder = recorder_of(&sandbox, &jvm);
        signal(recorder, "KILL");
        wait_for_end_of(recorder);
    };
    start(&sandbox, &jvm, "-o a.collapsed").success();
    let_run_for_ms(jvm.pid(), 700);
    kill_recorder();
    wait_until(|| agent_threads(jvm.pid()).is_empty());
    stop(&sandbox, "").says(0, &["was killed"]);
    assert!(spinning(&sandbox, "a.collapsed") > 50);

    // The file of a later recording is never reported as this one's.
    start(&sandbox, &jvm, "").success();
    kill_recorder();
    sandbox.run(args![jitprof(), "record -d 100ms -o b.txt -p", jvm.pid()]);
    stop(&sandbox, "").says(1, &["moved or replaced"]);
}

#[test]
fn a_killed_start_leaves_no_recorder() {
    let sandbox = Sandbox::new();
    let jvm = hot_jvm(&sandbox);
    let command = args![own_jitprof(&sandbox), "start -D 1s -p", jvm.pid()];
    let mut start = Running::spawn(sandbox.command(&command).stderr(Stdio::null()));
    wait_until(|| {
        sandbox
            .path(&format!("{}/{}.lock", registry(), jvm.pid()))
            .exists()
    });
    let recorder = child_of(start.pid());
    start.kill();
    wait_for_end_of(recorder);
    stop(&sandbox, "").says(1, &["no recording to stop"]);
}

#[test]
fn each_sampler_stops_when_asked_and_at_the_limit_of_size() {
    let sandbox = Sandbox::new();
    let jvm = hot_jvm(&sandbox);
    for sampler in SAMPLERS {
        let flags = format!("-o a.collapsed --sampler {sampler}");
        start(&sandbox, &jvm, &flags).success();
        let_run_for_ms(jvm.pid(), 400);
        stop(&sandbox, "").success();
        assert!(spinning(&sandbox, "a.collapsed") > 30, "{sampler}");

        start(&sandbox, &jvm, &format!("{flags} --max-size 300K")).success();
        wait_for_end_of(recorder_of(&sandbox, &jvm));
        stop(&sandbox, "").says(0, &["at its limit of 300K", "--max-size"]);
        assert!(sandbox.stacks("").total() > 0, "{sampler}");
    }
}
