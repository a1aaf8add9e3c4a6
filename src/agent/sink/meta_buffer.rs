//! Meta records on their way to the file, and the ids by which they refer to methods.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::formats::meta::{self, MethodId};
use crate::reader::MethodInfo;

/// Whole meta records, encoded one after another.
#[derive(Default)]
pub struct MetaBuffer(Vec<u8>);

impl MetaBuffer {
    pub fn of(record: impl WritableRecord) -> Self {
        let mut buffer = Self::default();
        buffer.push(record);
        buffer
    }

    pub fn push(&mut self, record: impl WritableRecord) {
        record.write_to(&mut self.0);
    }

    pub fn push_all(&mut self, records: &Self) {
        self.0.extend_from_slice(&records.0);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// A kind of meta record that the agent writes.
pub trait WritableRecord {
    fn write_to(&self, bytes: &mut Vec<u8>);
}

macro_rules! writable_records {
    ($($record:ty,)*) => {$(
        impl WritableRecord for $record {
            fn write_to(&self, bytes: &mut Vec<u8>) {
                self.write(bytes);
            }
        }
    )*};
}

writable_records! {
    meta::Method<'_>,
    meta::Compiled<'_>,
    meta::Trampoline,
    meta::Unload,
    meta::Stop,
    meta::FrameLayout,
    meta::Vm,
    meta::Interpreted<'_>,
    meta::Watermark,
    meta::Loss,
    meta::DroppedCode,
    meta::DroppedMethod,

    meta::Pause,
    meta::CodeHeapSize,
    meta::Program<'_>,
    meta::Settings<'_>,
    meta::Vitals,

}

/// Hands out the ids by which one meta file knows methods.
#[derive(Default)]
pub struct MethodIds {
    next: AtomicU32,
}

impl MethodIds {
    /// Gives a method a new id, and adds the record that says so to `records`.
    pub fn define(&self, info: &MethodInfo, records: &mut MetaBuffer) -> MethodId {
        let id = MethodId(self.next.fetch_add(1, Ordering::Relaxed));
        records.push(info.as_record(id));
        id
    }

    /// An id must never get a second meaning. Those that are left last for far longer than the
    /// time between two watermarks.
    pub fn are_running_out(&self) -> bool {
        const RESERVE: u32 = 1 << 28;
        self.next.load(Ordering::Relaxed) > u32::MAX - RESERVE
    }
}
