//! The agent's files under a watch.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use nix::time::ClockId;

use super::TO_FOLDER;
use crate::args;
use crate::support::churn::{Churn, ChurnLog, GENERATED, SMALL_HEAP, class_starts};
use crate::support::jdks::{Jdk, java};
use crate::support::process::dump_of;
use crate::support::sandbox::Sandbox;
use crate::support::store::push::profiles_in_pprof;
use crate::support::{agent, jitprof, wait_until};

/// With this, the files rotate whenever they have doubled.
const EAGER: &str = "-F 499 --agent-options segment=1K";
const CHURN: Churn = Churn {
    classes: 1_000_000,
    microseconds_each: 1000,
    unload_every: 100,
    log: ChurnLog::Live,
};
/// With these, each generated class is compiled, so the dump grows fast.
const FLAGS: &str = "-XX:TieredStopAtLevel=1 -XX:CompileThresholdScaling=0.01";

/// The number that the meta file starts with, after its header and the start of a record.
fn segment_number(dump: &Path) -> u8 {
    const SEGMENT_START: u8 = 17;
    let meta = fs::read(dump.with_extension("meta")).unwrap();
    if meta[12] == SEGMENT_START {
        meta[14]
    } else {
        0
    }
}

#[test]
fn names_stay_right_across_rotations_and_for_whoever_joins_later() {
    for jdk in [Jdk::V11, Jdk::V21] {
        let sandbox = Sandbox::new();
        let mut jvm = sandbox.start(args![java(jdk), SMALL_HEAP, FLAGS, CHURN]);
        let stdout = jvm.child.stdout.take().unwrap();
        let log = std::thread::spawn(|| std::io::read_to_string(stdout).unwrap());
        let watch = sandbox.watch(args![TO_FOLDER, EAGER, "-p", jvm.pid()]);
        watch.wait_until_watching(jvm.pid());
        let dump = dump_of(jvm.pid());
        wait_until(|| segment_number(&dump) >= 2);

        sandbox.run(args![jitprof(), "record -d 1s -o a.txt -p", jvm.pid()]);
        let is_named = |stack: &str| stack.contains("Churn.main(") && !stack.contains("[unknown");
        sandbox.stacks("--thread main").assert_percent(90, is_named);
        sandbox.check_dump(&sandbox.find(".dump")[0]);
        watch.stop().success().assert_no_warnings();
        sandbox
            .stacks("-i profiles --thread main")
            .assert_percent(90, is_named);
        wait_until(|| !dump.parent().unwrap().exists());

        jvm.kill();
        assert_classes_are_of_their_periods(&sandbox, &log.join().unwrap());
    }
}

/// Each class runs once, for a millisecond, so a stale name would be of another period.
fn assert_classes_are_of_their_periods(sandbox: &Sandbox, log: &str) {
    const MARGIN_NANOSECONDS: u64 = 200_000_000;

    let read = |clock: ClockId| Duration::from(clock.now().unwrap());
    let origin = read(ClockId::CLOCK_REALTIME) - read(ClockId::CLOCK_MONOTONIC);
    let starts: HashMap<_, _> = class_starts(log)
        .into_iter()
        .map(|start| (start.class, origin.as_nanos() as u64 + start.nanoseconds))
        .collect();
    let mut checked = 0;
    for path in sandbox.profiles("") {
        let period = profiles_in_pprof(&fs::read(path).unwrap()).remove(0);
        let span =
            period.start - MARGIN_NANOSECONDS..period.start + period.duration + MARGIN_NANOSECONDS;
        for frame in period.stacks.iter().flat_map(|(stack, _)| stack.split(';')) {
            if frame.starts_with(GENERATED) {
                assert!(
                    span.contains(&starts[&frame[.."Gen0000000".len()]]),
                    "{frame}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 200, "{checked}");
}

#[test]
fn the_dump_of_a_jvm_that_was_started_with_the_agent_stays_whole() {
    let sandbox = Sandbox::new();
    let churn = Churn {
        log: ChurnLog::Never,
        ..CHURN
    };
    let jvm = sandbox.start(args![
        java(Jdk::V21),
        agent("log=quiet"),
        SMALL_HEAP,
        FLAGS,
        churn
    ]);
    let dump = sandbox.only_dump();
    let inode = dump.metadata().unwrap().ino();
    sandbox
        .watch(args![TO_FOLDER, EAGER, "-d 7s -p", jvm.pid()])
        .wait()
        .success();
    assert_eq!(
        (dump.metadata().unwrap().ino(), segment_number(&dump)),
        (inode, 0)
    );
    assert!(sandbox.stacks("-i profiles").count_with(GENERATED) > 200);
}
