//! `jitprof record -- COMMAND`, `doctor` and `clean`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::agent::SPIN;
use crate::report::{count, total};
use crate::support::programs::{HOT, classes, java};
use crate::support::{Sandbox, agent, collapsed, jitprof, signal, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(one_command_gives_a_profile);

fn spinning(sandbox: &Sandbox, file: &str) -> u64 {
    count(&collapsed(&sandbox.read(file)), |stack| {
        stack.contains("demo.Hot.outer(int)") && stack.contains(SPIN)
    })
}

/// The executable alone, as `cargo install` leaves it, in a home whose name is awkward.
fn one_command_gives_a_profile(jdk: u32) {
    let sandbox = Sandbox::new();
    let installed = sandbox
        .write("my home, \"sweet\"/bin/marker", "")
        .with_file_name("jitprof");
    sandbox.run(args!["cp", jitprof(), installed]);
    sandbox.run(args!["chmod 755 ."]);
    let home = format!("HOME={}", installed.ancestors().nth(2).unwrap().display());
    let script = format!(
        "read line; echo $line; {}; exit 3",
        args![java(jdk), "-XshowSettings:properties", HOT, "250"].join(" ")
    );
    let record = args![
        "env JAVA_TOOL_OPTIONS=-Dtheirs=kept",
        home,
        installed,
        "record -o a.collapsed --data",
        "a, b.data".to_owned(),
        "-- sh -c",
        script
    ];
    let output = sandbox
        .try_run(args![
            "sh -c",
            r#"echo input | "$@""#.to_owned(),
            "-",
            record
        ])
        .says(3, &["theirs = kept", "sweet", "wrote a.collapsed"]);
    assert_eq!(
        (&*output.stdout, output.warnings()),
        ("input\nready\ndone\n", vec![])
    );
    assert!(spinning(&sandbox, "a.collapsed") > 50 && sandbox.path("a, b.data").exists());
}

#[test]
fn delay_and_duration_leave_the_command_running() {
    let sandbox = Sandbox::new();
    sandbox.write("perf.data", "earlier");
    let output = sandbox.run(args![
        jitprof(),
        "record -F 500 -D 800ms -d 0.5 --agent-options names=short --perf-arg --sample-cpu --",
        java(17),
        HOT,
        "2500"
    ]);
    assert_eq!(
        (&*output.stdout, &*sandbox.read("perf.data.old")),
        ("ready\ndone\n", "earlier")
    );
    let stacks = sandbox.stacks("");
    assert!(
        (50..450).contains(&total(&stacks)) && count(&stacks, |stack| stack.contains(SPIN)) > 40,
        "{}",
        total(&stacks)
    );
    assert_eq!(count(&stacks, |stack| stack.contains("create_vm")), 0);
    assert!(sandbox.read("profile.html").contains(SPIN));
}

#[test]
fn an_interrupt_still_gives_a_profile() {
    for to_group in [true, false] {
        let sandbox = Sandbox::new();
        let record = args![
            "env --default-signal=INT",
            jitprof(),
            "record -o a.collapsed --",
            java(17),
            HOT,
            "60000"
        ];
        let log = std::fs::File::create(sandbox.path("log")).unwrap();
        let mut child = sandbox
            .command(&record)
            .process_group(0)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        wait_until(|| sandbox.read("log").contains("ready"));
        std::thread::sleep(std::time::Duration::from_millis(400));
        sandbox.run(args![
            "kill -INT --",
            format!("{}{}", if to_group { "-" } else { "" }, child.id())
        ]);
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(spinning(&sandbox, "a.collapsed") > 50);
    }
}

#[test]
fn perf_does_not_outlive_us() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(17), agent(""), HOT, "60000"]);
    let log = std::fs::File::create(sandbox.path("log")).unwrap();
    let record = crate::support::Running(
        sandbox
            .command(&args![jitprof(), "record -p", jvm.pid()])
            .stderr(log)
            .spawn()
            .unwrap(),
    );
    wait_until(|| sandbox.read("log").contains("recording JVM"));
    let perf = crate::support::child_of(record.pid());
    drop(record);
    wait_until(|| crate::support::status_number(perf, "VmRSS").is_none());
}

#[test]
fn an_ordinary_user_gets_a_profile_or_the_remedy() {
    let sandbox = Sandbox::new();
    sandbox.run(args!["cp -r", jitprof(), classes(), "."]);
    std::fs::set_permissions(sandbox.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    let as_user = "setpriv --reuid 1234 --regid 1234 --clear-groups";
    let is_allowed = sandbox
        .try_run(args![
            as_user,
            "perf record -e cpu-clock:u -o /dev/null true"
        ])
        .code
        == Some(0);
    let output = sandbox.try_run(args![
        as_user,
        "./jitprof record -o a.collapsed -- java -cp java-tests",
        HOT,
        "250"
    ]);
    if is_allowed {
        output.success();
        assert!(spinning(&sandbox, "a.collapsed") > 50);
    } else {
        output.says(1, &["perf_event_paranoid"]);
    }
}

#[test]
fn mistakes_say_what_to_do() {
    let sandbox = Sandbox::new();
    let record = |flags: &str| sandbox.try_run(args![jitprof(), "record", flags]);
    record("-o a.pdf -- touch ran").says(2, &["a.pdf", "--format"]);
    record("-d soon -- touch ran").says(2, &["30s"]);
    record("--agent-options linez -- touch ran").says(2, &["'lines'"]);
    record("--perf-arg=--switch-output=1s -- touch ran")
        .says(2, &["--switch-output", "record -p for each part"]);
    record("-e no-such-event -- touch ran").says(1, &["no-such-event"]);
    record("--data no/folder/x -- touch ran").says(1, &["no/folder/x", "--data"]);
    record("-- no-such-program").says(1, &["no-such-program"]);
    sandbox
        .try_run(args!["env PERF=/absent", jitprof(), "record -- touch ran"])
        .says(1, &["perf was not found", "apt install"]);
    assert!(sandbox.run(args!["ls -A"]).stdout.is_empty());
    record("-- dd if=/dev/zero of=/dev/null count=200000").says(0, &["started no JVM"]);
    record("-D 5s -- true").says(1, &["no samples"]);
}

#[test]
fn deep_stacks_are_reported_as_cut() {
    let sandbox = Sandbox::new();
    sandbox
        .run(args![
            jitprof(),
            "record -o a.collapsed -e cpu-clock/max-stack=4/ --",
            java(17),
            HOT,
            "200"
        ])
        .says(0, &["are cut short"]);
}

#[test]
fn doctor_names_each_fault() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .run(args![jitprof(), "doctor"])
            .stdout
            .lines()
            .filter(|line| line.starts_with("ok "))
            .count(),
        4
    );
    let output = sandbox
        .try_run(args![
            "env -u JAVA_HOME PATH=/absent JITDUMPDIR=/dev/null",
            jitprof(),
            "doctor"
        ])
        .says(1, &["3 of 3"]);
    assert!(
        ["apt install linux-perf", "Install a JDK", "JITDUMPDIR"]
            .iter()
            .all(|remedy| output.stdout.contains(remedy)),
        "{output:?}"
    );
    assert!(
        sandbox
            .run(args![jitprof(), "completions bash"])
            .stdout
            .contains("agent-path")
    );
}

#[test]
fn clean_removes_only_our_finished_dumps() {
    let sandbox = Sandbox::recorded("", args![java(17), agent(""), HOT, "50"]);
    sandbox.inject("");
    let finished = sandbox.only_dump();
    let _in_container = sandbox.start(args![
        "unshare --pid --kill-child --mount-proc",
        java(17),
        agent(""),
        "-Xint",
        HOT,
        "60000"
    ]);
    let stopped = sandbox.start(args![java(17), agent("limit=100k"), HOT, "60000"]);
    signal(stopped.pid(), "STOP");
    sandbox.write(
        ".debug/jit/java-jit-20200101.theirs/jit-99.dump",
        "another agent's",
    );
    let before = sandbox.find("");

    assert_eq!(sandbox.run(args![jitprof(), "clean"]).stdout, "");
    assert_eq!(
        sandbox
            .run(args![jitprof(), "clean --older-than 0 --dry-run"])
            .stdout
            .trim(),
        finished.to_str().unwrap()
    );
    assert_eq!(sandbox.find("").len(), before.len());
    sandbox.run(args![jitprof(), "clean --older-than 0"]);
    assert!(!finished.parent().unwrap().exists() && sandbox.find("").len() == before.len() - 3);
}
