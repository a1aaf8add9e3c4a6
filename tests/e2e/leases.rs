//! Several users of one agent, and users that are killed.

use std::fs;
use std::path::PathBuf;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, agent_threads, let_run_for_ms, perf_map_path, signal};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::{jitprof, sleep_ms, wait_until};

/// The open files of a JVM that could be the agent's.
fn open_files(jvm: &Running) -> Vec<String> {
    const PARTS_OF_NAMES: [&str; 4] = ["/jit-", "/perf-", "/reply", "pipe:"];

    let descriptors = fs::read_dir(format!("/proc/{}/fd", jvm.pid())).unwrap();
    descriptors
        .flatten()
        .filter_map(|descriptor| descriptor.path().read_link().ok())
        .map(|path| path.display().to_string())
        .filter(|path| PARTS_OF_NAMES.iter().any(|part| path.contains(part)))
        .collect()
}

fn start_jvm(sandbox: &Sandbox, jdk: Jdk) -> Running {
    sandbox.start(args![java(jdk), HOT, 2 * UNTIL_KILLED])
}

fn dump_of(jvm: &Running) -> PathBuf {
    let dump = open_files(jvm)
        .into_iter()
        .find(|path| path.ends_with(".dump"));
    dump.expect("no dump is open").into()
}

/// A `record -p`, which writes its samples to `NAME.data` and its messages to `NAME.log`. Dropping
/// this kills it.
struct Recorder<'a> {
    sandbox: &'a Sandbox,
    name: &'a str,
    process: Running,
    jvm_pid: u32,
}

impl<'a> Recorder<'a> {
    /// Returns once it is sampling. It uses perf, for which the agent writes a dump.
    fn start(sandbox: &'a Sandbox, jvm: &Running, name: &'a str) -> Self {
        Self::with_sampler("perf", sandbox, jvm, name)
    }

    fn with_sampler(sampler: &str, sandbox: &'a Sandbox, jvm: &Running, name: &'a str) -> Self {
        let record = args![
            jitprof(),
            "record --sampler",
            sampler,
            "-F 499 -o /dev/null --format text --data",
            format!("{name}.data"),
            "-p",
            jvm.pid()
        ];
        let log = fs::File::create(sandbox.path(&format!("{name}.log"))).unwrap();
        let process = Running::spawn(sandbox.command(&record).stderr(log));
        let recorder = Self {
            sandbox,
            name,
            process,
            jvm_pid: jvm.pid(),
        };
        wait_until(|| recorder.log().contains("recording JVM"));
        recorder
    }

    fn log(&self) -> String {
        self.sandbox.read(&format!("{}.log", self.name))
    }

    fn stacks(&self) -> Stacks {
        self.sandbox.stacks(&format!("-i {}.data", self.name))
    }

    /// Lets it sample for a while longer, ends it, and asserts that its samples have their names.
    #[track_caller]
    fn finish(mut self) {
        let_run_for_ms(self.jvm_pid, 400);
        signal(self.process.pid(), "TERM");
        assert!(self.process.wait().success());
        let log = self.log();
        assert!(
            log.lines()
                .all(|line| !line.contains("warning") || line.contains("--recompile")),
            "{log}"
        );
        let stacks = self.stacks();
        let named = stacks.count(|stack| stack.contains("demo.Hot.main(") && stack.contains(SPIN));
        assert!(named > 50, "{stacks:#?}");
        let may_be_main =
            stacks.count(|stack| stack.contains("JavaMain") || stack.starts_with('['));
        assert!(named * 100 >= may_be_main * 90, "{stacks:#?}");
    }
}

#[test]
fn overlapping_recordings_both_get_their_names() {
    for jdk in [Jdk::V8, Jdk::V21] {
        let sandbox = Sandbox::new();
        let jvm = start_jvm(&sandbox, jdk);
        let own_files = open_files(&jvm);
        let first = Recorder::start(&sandbox, &jvm, "first");
        let second = Recorder::start(&sandbox, &jvm, "second");
        let dump = dump_of(&jvm);
        first.finish();
        second.finish();
        assert_eq!(open_files(&jvm), own_files);
        assert!(!dump.parent().unwrap().exists());
    }
}

#[test]
fn the_agent_stops_and_tidies_up_when_its_last_recording_is_killed() {
    let sandbox = Sandbox::new();
    let jvm = start_jvm(&sandbox, Jdk::V11);
    let own_files = open_files(&jvm);
    let killed = Recorder::start(&sandbox, &jvm, "killed");
    let survivor = Recorder::start(&sandbox, &jvm, "survivor");
    drop(killed);
    survivor.finish();

    let killed = Recorder::start(&sandbox, &jvm, "killed");
    let dump = dump_of(&jvm);
    drop(killed);
    wait_until(|| agent_threads(jvm.pid()).is_empty());
    assert_eq!(open_files(&jvm), own_files);
    assert!(!dump.parent().unwrap().exists());
    Recorder::start(&sandbox, &jvm, "next").finish();
}

#[test]
fn a_killed_jvm_leaves_no_dump_of_a_recording_that_has_ended() {
    let sandbox = Sandbox::new();
    let jvm = start_jvm(&sandbox, Jdk::usual());
    let first = Recorder::start(&sandbox, &jvm, "first");
    let mut second = Recorder::start(&sandbox, &jvm, "second");
    let dump = dump_of(&jvm);
    first.finish();
    drop(jvm);
    assert!(second.process.wait().success());
    assert!(second.stacks().count_with(SPIN) > 50);
    assert!(!dump.parent().unwrap().exists());
}

#[test]
fn an_attach_during_a_recording_lasts_until_the_detach() {
    let sandbox = Sandbox::new();
    let jvm = start_jvm(&sandbox, Jdk::usual());
    let own_files = open_files(&jvm);
    let record = Recorder::start(&sandbox, &jvm, "record");
    assert!(record.log().contains("only coarse lines"));
    sandbox
        .attach(jvm.pid(), "perfmap")
        .says(0, &["until jitprof detach", "'perfmap'"]);
    record.finish();
    let dump = dump_of(&jvm);
    sandbox.detach(jvm.pid()).says(0, &["has stopped"]);
    assert_eq!(open_files(&jvm), own_files);
    sandbox.check_dump(&dump);
    fs::remove_dir_all(dump.parent().unwrap()).unwrap();
}

#[test]
fn both_sides_hear_of_a_detach_during_a_recording() {
    for sampler in ["perf", "timer"] {
        let sandbox = Sandbox::new();
        let jvm = start_jvm(&sandbox, Jdk::usual());
        let mut record = Recorder::with_sampler(sampler, &sandbox, &jvm, "record");
        sandbox
            .detach(jvm.pid())
            .says(0, &["record is running", "has stopped"]);
        sleep_ms(1000);
        signal(record.process.pid(), "TERM");
        record.process.wait();
        assert!(
            record
                .log()
                .contains("the agent stopped during this recording"),
            "{}",
            record.log()
        );
    }
}

#[test]
fn recordings_that_read_the_jvm_overlap_and_leave_nothing_in_it() {
    let sandbox = Sandbox::new();
    let jvm = start_jvm(&sandbox, Jdk::V21);
    let own_files = open_files(&jvm);
    let [first, killed, last] = [("direct", "first"), ("timer", "killed"), ("timer", "last")]
        .map(|(sampler, name)| Recorder::with_sampler(sampler, &sandbox, &jvm, name));
    assert_eq!(open_files(&jvm), own_files);
    first.finish();
    drop(killed);
    last.finish();
    wait_until(|| agent_threads(jvm.pid()).is_empty());
}

#[test]
fn a_detach_closes_the_perf_map_too() {
    let sandbox = Sandbox::new();
    let jvm = start_jvm(&sandbox, Jdk::V8);
    let own_files = open_files(&jvm);
    let map = perf_map_path(jvm.pid());
    for _ in 0..2 {
        sandbox.attach(jvm.pid(), "perfmap");
        sandbox.detach(jvm.pid());
        assert_eq!(open_files(&jvm), own_files);
        assert!(fs::read_to_string(&map).unwrap().contains(SPIN));
        fs::remove_file(&map).unwrap();
    }
    wait_until(|| agent_threads(jvm.pid()).is_empty());
}
