//! The public Rust API, against perf and against other writers' dumps.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use jitprof::exec::{Code, Runtime};
use jitprof::jitdump::{Payload, Reader};

use crate::args;
use crate::support::dumps::{LineEntry, Load, lossy_text};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::{Sample, jit_leaves};
use crate::support::process::{mappings, perf_map_path};
use crate::support::programs::{HOT, hot_in_node, tiny_jit};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, hex, perf_agent};

/// Asserts that all samples in generated code are named, and that each of `prefixes` starts the
/// names of several.
#[track_caller]
pub fn assert_finds(samples: &[Sample], prefixes: &[&str]) {
    assert!(jit_leaves(samples).all(|leaf| leaf.is_named()));
    for prefix in prefixes {
        let matching = jit_leaves(samples).filter(|leaf| leaf.name.starts_with(prefix));
        assert!(matching.count() > 10, "too few samples in {prefix}");
    }
}

#[test]
fn the_example_is_named_through_a_perf_map() {
    let sandbox = Sandbox::new();
    let output = sandbox.record("", args![tiny_jit(), "map"]);
    assert_eq!(output.stdout, "2\n3\n5\n7\n11\n");
    let samples = sandbox.script("perf.data");
    fs::remove_file(perf_map_path(samples[0].pid)).unwrap();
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

/// The example keeps no frame pointers, so perf would take its call chains for corrupt.
fn profile_example(arguments: &str) -> Vec<Sample> {
    let sandbox = Sandbox::new();
    sandbox.record("", args![tiny_jit(), arguments]);
    sandbox.stock_inject()
}

#[test]
fn the_example_is_named_through_a_jitdump() {
    assert_finds(
        &profile_example("dump ."),
        &["times_five", "times_seven", "times_eleven"],
    );
    assert_finds(&profile_example("auto-dump ."), &["times_two", "jit_"]);
}

fn loads_by_our_reader(path: &Path) -> Vec<Load> {
    let bytes = fs::read(path).unwrap();
    let mut reader = Reader::new(&bytes).unwrap();
    let mut loads = Vec::new();
    let mut lines = Vec::new();
    while let Some(record) = reader.next() {
        match record.unwrap().payload {
            Payload::DebugInfo(info) => {
                let entries = info.lines.map(|line| LineEntry {
                    address: line.address,
                    file: lossy_text(line.file),
                    line: line.line,
                });
                lines = entries.collect();
            }
            Payload::Load(load) => loads.push(Load {
                name: lossy_text(load.name),
                address: load.address,
                code: load.code.to_vec(),
                lines: std::mem::take(&mut lines),
                file_end: (bytes.len() - reader.unread().len()) as u64,
            }),
            _ => {}
        }
    }
    loads
}

fn assert_readers_agree(writer: Vec<String>, function_with_lines: &str) {
    let sandbox = Sandbox::new();
    sandbox.run(writer);
    let ours = loads_by_our_reader(&sandbox.only_dump());
    assert!(
        ours.iter()
            .any(|load| load.name.contains(function_with_lines) && !load.lines.is_empty())
    );
    // `assert_eq!` would print megabytes of code.
    assert!(ours == sandbox.loads());
}

#[test]
fn both_readers_agree_on_three_writers() {
    assert_readers_agree(args![java(Jdk::usual()), agent(""), HOT, "1"], "spin");
    assert_readers_agree(args![java(Jdk::usual()), perf_agent(), HOT, "1"], "spin");
    assert_readers_agree(hot_in_node(), "hotInNode");
}

/// The permissions, such as `r-xp`, of the mapping of this process that holds `address`.
fn permissions_at(address: u64) -> Option<String> {
    for line in mappings(std::process::id()).lines() {
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        if (hex(start)..hex(end)).contains(&address) {
            return fields.next().map(String::from);
        }
    }
    None
}

const X86_MOV_EAX: u8 = 0xb8;
const X86_RET: u8 = 0xc3;

#[test]
#[allow(unsafe_code)]
fn code_keeps_running_while_the_runtime_grows() {
    let runtime = Runtime::new();
    let add_returning = |value: u32| {
        let code = [&[X86_MOV_EAX][..], &value.to_le_bytes(), &[X86_RET]].concat();
        runtime.add("", &code).unwrap()
    };
    // SAFETY: the code is `mov eax, value; ret`, and is called while its runtime lives.
    let call = |code: Code| unsafe { code.as_fn::<extern "C" fn() -> u32>()() };

    let first = add_returning(7);
    let is_done = AtomicBool::new(false);
    let last = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(call(first), 7);
            }
        });
        let values = 0..1000;
        let added: Vec<_> = values.clone().map(add_returning).collect();
        is_done.store(true, Ordering::Relaxed);
        assert!(added.iter().copied().map(call).eq(values));
        added.last().unwrap().address()
    });

    assert!(runtime.add("", &[]).is_err());
    assert!(
        runtime
            .add_module(&[X86_RET], &[("outside", 0..2)])
            .is_err()
    );
    assert_eq!(permissions_at(last).as_deref(), Some("r-xp"));
    drop(runtime);
    assert_ne!(permissions_at(last).as_deref(), Some("r-xp"));
}
