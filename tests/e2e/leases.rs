//! Several users of one agent, and users that are killed.

use std::fs;

use crate::agent::SPIN;
use crate::args;
use crate::report::{count, total};
use crate::support::programs::{HOT, java};
use crate::support::{Running, Sandbox, agent_threads, jitprof, signal, wait_until};

/// The files of the agent's that a JVM has open.
fn open_files(jvm: &Running) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", jvm.pid()))
        .unwrap()
        .flatten();
    let paths = descriptors
        .filter_map(|descriptor| Some(descriptor.path().read_link().ok()?.display().to_string()));
    paths
        .filter(|path| {
            ["/jit-", "/perf-", "/reply", "pipe:"]
                .iter()
                .any(|part| path.contains(part))
        })
        .collect()
}

/// A JVM, and the files that it has open without the agent.
fn start(sandbox: &Sandbox, jdk: u32) -> (Running, Vec<String>) {
    let jvm = sandbox.start(args![java(jdk), HOT, "120000"]);
    let files = open_files(&jvm);
    (jvm, files)
}

fn dump_of(jvm: &Running) -> std::path::PathBuf {
    open_files(jvm)
        .into_iter()
        .find(|path| path.ends_with(".dump"))
        .expect("no dump is open")
        .into()
}

/// Starts a `record -p` into `NAME.data`, and waits until it samples.
fn start_record(sandbox: &Sandbox, jvm: &Running, name: &str) -> Running {
    let log = format!("{name}.log");
    let record = args![
        jitprof(),
        "record -F 499 -o /dev/null --format text --data",
        format!("{name}.data"),
        "-p",
        jvm.pid()
    ];
    let record = Running(
        sandbox
            .command(&record)
            .stderr(fs::File::create(sandbox.path(&log)).unwrap())
            .spawn()
            .unwrap(),
    );
    wait_until(|| sandbox.read(&log).contains("recording JVM"));
    record
}

#[track_caller]
fn end_record(sandbox: &Sandbox, mut record: Running, name: &str) {
    std::thread::sleep(std::time::Duration::from_millis(400));
    signal(record.pid(), "TERM");
    assert!(record.0.wait().unwrap().success());
    assert!(!sandbox.read(&format!("{name}.log")).contains("warning"));
    let stacks = sandbox.stacks(&format!("-i {name}.data"));
    let named = count(&stacks, |stack| {
        stack.contains("demo.Hot.main(") && stack.contains(SPIN)
    });
    assert!(
        named > 50 && named * 100 >= total(&stacks) * 90,
        "{stacks:#?}"
    );
}

#[test]
fn overlapping_recordings_both_get_their_names() {
    for jdk in [8, 21] {
        let sandbox = Sandbox::new();
        let (jvm, own_files) = start(&sandbox, jdk);
        let first = start_record(&sandbox, &jvm, "first");
        let second = start_record(&sandbox, &jvm, "second");
        let dump = dump_of(&jvm);
        end_record(&sandbox, first, "first");
        end_record(&sandbox, second, "second");
        assert_eq!(open_files(&jvm), own_files);
        assert!(!dump.parent().unwrap().exists());
    }
}

#[test]
fn the_agent_stops_and_tidies_up_when_its_last_recording_is_killed() {
    let sandbox = Sandbox::new();
    let (jvm, own_files) = start(&sandbox, 11);
    let killed = start_record(&sandbox, &jvm, "killed");
    let survivor = start_record(&sandbox, &jvm, "survivor");
    drop(killed);
    end_record(&sandbox, survivor, "survivor");

    let killed = start_record(&sandbox, &jvm, "killed");
    let dump = dump_of(&jvm);
    drop(killed);
    wait_until(|| agent_threads(jvm.pid()).is_empty());
    assert_eq!(open_files(&jvm), own_files);
    assert!(!dump.parent().unwrap().exists());
    end_record(&sandbox, start_record(&sandbox, &jvm, "next"), "next");
}

#[test]
fn a_killed_jvm_leaves_no_dump_of_a_recording_that_has_ended() {
    let sandbox = Sandbox::new();
    let (jvm, _) = start(&sandbox, 17);
    let first = start_record(&sandbox, &jvm, "first");
    let mut second = start_record(&sandbox, &jvm, "second");
    let dump = dump_of(&jvm);
    end_record(&sandbox, first, "first");
    drop(jvm);
    assert!(second.0.wait().unwrap().success());
    assert!(
        count(&sandbox.stacks("-i second.data"), |stack| stack
            .contains(SPIN))
            > 50
    );
    assert!(!dump.parent().unwrap().exists());
}

#[test]
fn an_attach_during_a_recording_lasts_until_the_detach() {
    let sandbox = Sandbox::new();
    let (jvm, own_files) = start(&sandbox, 17);
    let record = start_record(&sandbox, &jvm, "record");
    assert!(sandbox.read("record.log").contains("only coarse lines"));
    sandbox
        .run(args![jitprof(), "attach", jvm.pid(), "perfmap"])
        .says(0, &["until jitprof detach", "'perfmap'"]);
    end_record(&sandbox, record, "record");
    let dump = dump_of(&jvm);
    sandbox
        .run(args![jitprof(), "detach", jvm.pid()])
        .says(0, &["has stopped"]);
    assert_eq!(open_files(&jvm), own_files);
    sandbox.run(args![jitprof(), "dump --check", dump]);
    fs::remove_dir_all(dump.parent().unwrap()).unwrap();
}

#[test]
fn both_sides_hear_of_a_detach_during_a_recording() {
    let sandbox = Sandbox::new();
    let (jvm, _) = start(&sandbox, 17);
    let mut record = start_record(&sandbox, &jvm, "record");
    sandbox
        .run(args![jitprof(), "detach", jvm.pid()])
        .says(0, &["record -p is running", "has stopped"]);
    std::thread::sleep(std::time::Duration::from_millis(200));
    signal(record.pid(), "TERM");
    record.0.wait().unwrap();
    assert!(
        sandbox
            .read("record.log")
            .contains("the agent stopped during this recording")
    );
}

#[test]
fn a_detach_closes_the_perf_map_too() {
    let sandbox = Sandbox::new();
    let (jvm, own_files) = start(&sandbox, 8);
    let map = format!("/tmp/perf-{}.map", jvm.pid());
    for _ in 0..2 {
        sandbox.run(args![jitprof(), "attach", jvm.pid(), "perfmap"]);
        sandbox.run(args![jitprof(), "detach", jvm.pid()]);
        assert_eq!(open_files(&jvm), own_files);
        assert!(fs::read_to_string(&map).unwrap().contains(SPIN));
        fs::remove_file(&map).unwrap();
    }
    wait_until(|| agent_threads(jvm.pid()).is_empty());
}
