//! For unit tests: what a source would tell of a process that never ran, and its libraries.

use std::path::Path;

use crate::analysis::codemap::{DumpBytes, LoneDump};
use crate::base::machine::Machine;
use crate::base::{Address, Pid, Tid, Time};
use crate::jitdump::{Encoder, Function};
use crate::model::{
    Change, Clock, FileIdentity, MappedFile, Metric, MetricId, Processor, Sample, SourceInfo, Task,
    Unit,
};
use crate::output::image::{Image, ImageFunction};

pub const TASK: Task = Task {
    pid: Pid(4_999_999),
    tid: Tid(4_999_999),
};
pub const REGION_SIZE: u64 = 0x10_0000;

pub fn metric(name: &str, unit: Unit) -> Metric {
    Metric {
        name: name.to_owned(),
        java: None,
        unit,
        interval: None,
        stack_copy_size: None,
        max_stack: 127,
        part_of: None,
        reach: crate::model::Reach::Everything,
        is_cpu_time: false,
        has_samples: true,
    }
}

/// Those of a finished x86-64 recording with one metric.
pub fn info() -> SourceInfo {
    SourceInfo {
        metrics: vec![metric("cpu-clock", Unit::Samples)].into(),
        span: Time::ORIGIN..Time::NEVER,
        processor: Processor::Known(Machine::X86_64),
        clock: Clock {
            is_monotonic: true,
            origin_date: None,
            from_cycles: None,
        },
        is_from_this_kernel: false,
        is_own: true,
        kernel_start: None,
        wall_clock: None,
    }
}

/// It has neither a call chain nor a copy of the stack.
pub fn sample_at(time: Time) -> Sample<'static> {
    Sample::bare(MetricId::from(0), TASK, time, 1)
}

/// Maps a file from its start, or else anonymous memory.
pub fn map_region(start: u64, path: Option<&Path>) -> Change {
    let file = path.map(|path| MappedFile {
        identity: FileIdentity {
            path: path.to_owned(),
            inode: None,
            build_id: None,
        },
        offset: 0,
    });
    Change::Map {
        pid: TASK.pid,
        range: Address(start)..Address(start + REGION_SIZE),
        file,
    }
}

/// Writes an ELF file with these functions, and returns the offset of each.
pub fn write_library(path: &Path, functions: &[Function]) -> Vec<u64> {
    let mut encoder = Encoder::new();
    encoder.header();
    for function in functions {
        encoder.load(function);
    }
    let lone = LoneDump::read(DumpBytes {
        dump: encoder.bytes().to_vec().into(),
        meta: None,
    })
    .unwrap();
    let functions = lone
        .loads()
        .map(|code| ImageFunction::of_code(&lone.dump, code));
    let image = Image::new(Machine::X86_64, functions.collect());
    image
        .write(&mut std::fs::File::create(path).unwrap())
        .unwrap();
    (0..lone.code.len())
        .map(|position| image.offset_of(position.into()))
        .collect()
}
