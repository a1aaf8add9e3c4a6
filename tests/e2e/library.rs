//! The public Rust API, against perf and against other writers' dumps.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use jitprof::exec::Runtime;
use jitprof::jitdump::{Payload, Reader};

use crate::args;
use crate::support::dumps::{Load, loads};
use crate::support::perf::{Sample, jit_leaves};
use crate::support::programs::{HOT, java};
use crate::support::{Sandbox, agent, jitprof, tool};

pub const NODE_PROGRAM: &str = "function hotInNode(n) { let s = 0; for (let i = 0; i < n; i++) s = (s * 31 + i) | 0; return s; } \
                                for (const end = Date.now() + 400; Date.now() < end; ) hotInNode(100000);";

pub fn tiny_jit() -> PathBuf {
    jitprof().with_file_name("examples/tiny_jit")
}

#[track_caller]
pub fn assert_finds(samples: &[Sample], names: &[&str]) {
    assert!(jit_leaves(samples).all(|leaf| leaf.is_named()));
    for name in names {
        assert!(
            jit_leaves(samples)
                .filter(|leaf| leaf.name.starts_with(name))
                .count()
                > 10,
            "{name}"
        );
    }
}

#[test]
fn the_example_is_named_through_a_perf_map() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .record("6.1", "", args![tiny_jit(), "map"])
            .success()
            .stdout,
        "2\n3\n5\n7\n11\n"
    );
    let samples = sandbox.script("6.1", "perf.data");
    std::fs::remove_file(format!("/tmp/perf-{}.map", samples[0].pid)).unwrap();
    assert_finds(
        &samples,
        &[
            "times_two",
            "jit_",
            "times_five",
            "times_seven",
            "times_eleven",
        ],
    );
}

#[test]
fn the_example_is_named_through_a_jitdump() {
    assert_finds(
        &Sandbox::new().profile(args![tiny_jit(), "dump ."]),
        &["times_five", "times_seven", "times_eleven"],
    );
    assert_finds(
        &Sandbox::new().profile(args![tiny_jit(), "auto-dump ."]),
        &["times_two", "jit_"],
    );
}

fn read_ourselves(path: &Path) -> Vec<Load> {
    let (bytes, mut found, mut lines) = (std::fs::read(path).unwrap(), Vec::new(), Vec::new());
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut reader = Reader::new(&bytes).unwrap();
    while let Some(record) = reader.next() {
        match record.unwrap().payload {
            Payload::DebugInfo(info) => {
                lines = info
                    .lines
                    .map(|line| (line.address, text(line.file), line.line))
                    .collect()
            }
            Payload::Load(load) => {
                found.push(Load {
                    name: text(load.name),
                    address: load.address,
                    code: load.code.to_vec(),
                    lines: std::mem::take(&mut lines),
                    file_end: (bytes.len() - reader.unread().len()) as u64,
                });
            }
            _ => {}
        }
    }
    found
}

#[test]
fn both_readers_agree_on_three_writers() {
    for (command, name) in [
        (args![java(17), agent(""), HOT, "1"], "spin"),
        (
            args![
                java(17),
                format!("-agentpath:{}", tool("libperf-jvmti.so").display()),
                HOT,
                "1"
            ],
            "spin",
        ),
        (
            args![
                "node --perf-prof --perf-prof-unwinding-info -e",
                NODE_PROGRAM.to_owned()
            ],
            "hotInNode",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(command);
        let (ours, theirs) = (
            read_ourselves(&sandbox.only_dump()),
            loads(&sandbox.only_dump()),
        );
        assert!(
            ours.iter()
                .any(|load| load.name.contains(name) && !load.lines.is_empty())
        );
        assert!(ours == theirs);
    }
}

fn permissions_at(address: u64) -> Option<String> {
    std::fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .find_map(|line| {
            let (range, rest) = line.split_once(' ')?;
            let [start, end] = <[&str; 2]>::from(range.split_once('-')?)
                .map(|hex| u64::from_str_radix(hex, 16).unwrap());
            (start..end)
                .contains(&address)
                .then(|| rest[..4].to_owned())
        })
}

#[test]
#[allow(unsafe_code)]
fn code_keeps_running_while_the_runtime_grows() {
    let returning = |value: u32| [&[0xb8][..], &value.to_le_bytes(), &[0xc3]].concat();
    // SAFETY: the code is `mov eax, value; ret`, and is called while its runtime lives.
    let call = |code: jitprof::exec::Code| unsafe { code.as_fn::<extern "C" fn() -> u32>()() };
    let (runtime, done) = (Runtime::new(), AtomicBool::new(false));
    let first = runtime.add("", &returning(7)).unwrap();
    let last = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert_eq!(call(first), 7);
            }
        });
        let all: Vec<_> = (0..1000)
            .map(|n| runtime.add("", &returning(n)).unwrap())
            .collect();
        done.store(true, Ordering::Relaxed);
        assert!(all.iter().copied().map(call).eq(0..1000));
        all[999].address()
    });
    assert!(
        runtime.add("", &[]).is_err() && runtime.add_module(&[0xc3], &[("outside", 0..2)]).is_err()
    );
    assert_eq!(permissions_at(last).as_deref(), Some("r-xp"));
    drop(runtime);
    assert_ne!(permissions_at(last).as_deref(), Some("r-xp"));
}
