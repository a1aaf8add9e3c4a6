//! `jitprof record -- COMMAND`.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, child_of, status_field};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::{AS_ORDINARY_USER, Sandbox};
use crate::support::stacks::Stacks;
use crate::support::words::one_word;
use crate::support::{agent, jitprof, sleep_ms, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(one_command_gives_a_profile);

/// How many samples of a collapsed profile are in the hot method of `demo.Hot`, with its caller.
pub fn spinning(sandbox: &Sandbox, file: &str) -> u64 {
    let stacks = Stacks::parse(&sandbox.read(file));
    stacks.count(|stack| stack.contains("demo.Hot.outer(int)") && stack.contains(SPIN))
}

/// The executable alone, as `cargo install` leaves it, in a home whose name is awkward.
fn one_command_gives_a_profile(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let home = sandbox.path("my home, \"sweet\"");
    let installed = home.join("bin/jitprof");
    fs::create_dir_all(home.join("bin")).unwrap();
    sandbox.run(args!["cp", jitprof(), installed]);
    sandbox.run(args!["chmod 755 ."]);

    // The command must get its input, its JVM options and its exit status through jitprof.
    let jvm = args![java(jdk), "-XshowSettings:properties", HOT, "250"].join(" ");
    let command = args!["sh -c", format!("read line; echo $line; {jvm}; exit 3")];
    let environment = args![
        "env JAVA_TOOL_OPTIONS=-Dtheirs=kept",
        format!("HOME={}", home.display())
    ];
    let record = args![
        installed,
        "record -o a.collapsed --data",
        one_word("a, b.data")
    ];
    let with_input = args!["sh -c", one_word(r#"echo input | "$@""#), "-"];
    let output = sandbox
        .try_run(args![with_input, environment, record, "--", command])
        .says(3, &["theirs = kept", "sweet", "wrote a.collapsed"]);

    assert_eq!(output.stdout, "input\nready\ndone\n");
    output.assert_no_warnings();
    assert!(spinning(&sandbox, "a.collapsed") > 50);
    assert!(sandbox.path("a, b.data").exists());
    // The launcher's own thread starts in code that may have no unwind tables.
    let stacks = Stacks::parse(&sandbox.read("a.collapsed"));
    let is_cut_launcher =
        |stack: &str| stack.starts_with("[unknown caller]") && stack.contains("__libc_start_main");
    assert_eq!(stacks.count(is_cut_launcher), 0, "{stacks:#?}");
}

#[test]
fn delay_and_duration_leave_the_command_running() {
    for sampler in [
        "--perf-arg --sample-cpu",
        "--sampler direct",
        "--sampler timer",
    ] {
        check_delay_and_duration(sampler);
    }
}

fn check_delay_and_duration(sampler: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("perf.data", "earlier");
    let flags = "-F 500 -D 800ms -d 0.5 --agent-options names=short";
    let output = sandbox.run(args![
        jitprof(),
        "record",
        flags,
        sampler,
        "--",
        java(Jdk::usual()),
        HOT,
        "2500"
    ]);
    assert_eq!(output.stdout, "ready\ndone\n");
    assert_eq!(sandbox.read("perf.data.old"), "earlier");

    // Half a second at 500 Hz gives 250 samples of a busy thread.
    let stacks = sandbox.stacks("");
    let total = stacks.total();
    assert!((50..450).contains(&total), "{total}");
    assert!(stacks.count_with(SPIN) > 40, "{total}");
    assert_eq!(stacks.count_with("create_vm"), 0);
    assert!(sandbox.read("profile.html").contains(SPIN));
}

#[test]
fn an_interrupt_still_gives_a_profile() {
    /// A shell gives 128 plus the signal's number.
    const INTERRUPTED: i32 = 130;

    // A minus sign sends the signal to the whole process group, as Ctrl-C does.
    for (sign, sampler) in [
        ("-", "direct"),
        ("", "direct"),
        ("-", "perf"),
        ("-", "timer"),
    ] {
        let sandbox = Sandbox::new();
        let jvm = args![java(Jdk::usual()), HOT, UNTIL_KILLED];
        let words = args![
            "env --default-signal=INT",
            jitprof(),
            "record -o a.collapsed --sampler",
            sampler,
            "--",
            jvm
        ];
        let log = fs::File::create(sandbox.path("log")).unwrap();
        let mut command = sandbox.command(&words);
        command
            .process_group(0)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let mut record = Running::spawn(&mut command);
        wait_until(|| sandbox.read("log").contains("ready"));
        sleep_ms(400);

        sandbox.run(args!["kill -INT --", format!("{sign}{}", record.pid())]);
        assert_eq!(record.wait().code(), Some(INTERRUPTED));
        assert!(spinning(&sandbox, "a.collapsed") > 50);
    }
}

#[test]
fn perf_does_not_outlive_us() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), agent(""), HOT, UNTIL_KILLED]);
    let log = fs::File::create(sandbox.path("log")).unwrap();
    let words = args![jitprof(), "record --sampler perf -p", jvm.pid()];
    let record = Running::spawn(sandbox.command(&words).stderr(log));
    wait_until(|| sandbox.read("log").contains("recording JVM"));
    let perf = child_of(record.pid());
    drop(record);
    // A process has no memory once it has ended, even if nobody has waited for it.
    wait_until(|| status_field(perf, "VmRSS").is_none());
}

#[test]
fn perf_gives_an_ordinary_user_a_profile_or_the_remedy() {
    let sandbox = Sandbox::for_ordinary_user();
    let probe = args![
        AS_ORDINARY_USER,
        "perf record -e cpu-clock:u -o /dev/null true"
    ];
    let is_allowed = sandbox.try_run(probe).code == Some(0);
    let record = "./jitprof record --sampler perf -o a.collapsed -- java -cp java-tests";
    let output = sandbox.try_run(args![AS_ORDINARY_USER, record, HOT, "250"]);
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
    record("-e cpu,aloc -- touch ran").says(2, &["'aloc'", "did you mean 'alloc'"]);
    record(&format!("-e locks -p {}", std::process::id())).says(2, &["did you mean 'lock'"]);
    record("--sampler direct -e sched:sched_switch -- touch ran")
        .says(2, &["sched:sched_switch", "drop --sampler"]);
    record("--sampler timer -e faults -- touch ran").says(2, &["only the event cpu-clock"]);
    record("--stack-size 65K -- touch ran").says(2, &["at most 64K", "--sampler timer"]);
    record("--sampler timer --stack-size 257K -- touch ran").says(2, &["256K"]);
    record("--sampler direct --perf-arg=-a -- touch ran").says(2, &["--perf-arg is for perf"]);
    record("-e rffffffffffffff:k,node-prefetch-misses -- touch ran")
        .says(1, &["cannot sample the event", "-e cpu-clock"]);
    record("--data no/folder/x -- touch ran").says(1, &["no/folder/x", "--data"]);
    record("-- no-such-program").says(1, &["no-such-program"]);
    sandbox
        .try_run(args!["env PERF=/absent", jitprof(), "record -- touch ran"])
        .says(1, &["perf was not found", "apt install"]);
    assert!(sandbox.run(args!["ls -A"]).stdout.is_empty());
    record("-- dd if=/dev/zero of=/dev/null count=200000").says(0, &["started no JVM"]);
    record("-D 5s -- true").says(1, &["ended before --delay"]);
}

#[test]
fn deep_stacks_are_reported_as_cut() {
    let sandbox = Sandbox::new();
    sandbox
        .run(args![
            jitprof(),
            "record -o a.collapsed -e cpu-clock/max-stack=4/ --",
            java(Jdk::usual()),
            HOT,
            "200"
        ])
        .says(0, &["are cut short"]);
}

#[test]
fn a_jvm_left_in_the_background_is_followed_for_the_duration() {
    let sandbox = Sandbox::new();
    let jvm = args![java(Jdk::usual()), HOT, "1500"].join(" ");
    sandbox.write("start.sh", format!("{jvm} >jvm.log 2>&1 &\n"));
    let record = args![jitprof(), "record -d 1s -o a.collapsed -- sh start.sh"];
    sandbox.run(record).assert_no_warnings();
    assert!(spinning(&sandbox, "a.collapsed") > 200);
    wait_until(|| sandbox.read("jvm.log").contains("done"));
}

#[test]
fn the_children_of_a_jvm_bring_no_warning() {
    let sandbox = Sandbox::new();
    let parent = args![java(Jdk::usual()), "-Dtimes=60 Parent true"];
    let record = args![jitprof(), "record -o a.txt --", parent];
    sandbox.run(record).assert_no_warnings();
    assert!(sandbox.stacks("").count_with("Parent.main") > 0);
}

#[test]
fn an_event_without_samples_is_an_answer() {
    let sandbox = Sandbox::new();
    let flags = "record --lock-threshold 1h -o a.txt --";
    let said = sandbox.run(args![jitprof(), flags, java(Jdk::usual()), "Empty"]);
    assert!(!said.stderr.contains("cannot read"), "{said:?}");
    said.says(0, &["lock has no samples"]);
    for extension in ["html", "svg", "json", "collapsed", "pb.gz", "jfr"] {
        sandbox
            .run(args![jitprof(), "report -o", format!("a.{extension}")])
            .says(0, &["lock has no samples"]);
    }
    assert_eq!(sandbox.read("a.collapsed"), "");
}
