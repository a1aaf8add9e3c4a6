//! perf's own file format, read and written as a stream. Records and features that we do not know
//! pass through.
//!
//! Constants and fields have the names that they have in `linux/perf_event.h` and in perf.

mod attr;
mod convert;
mod counter;
mod deferred;
mod detail;
mod features;
mod hybrid;
mod metrics;
mod own;
mod read;
mod record;
mod sample;
mod sideband;
mod spec;
mod stream;
#[cfg(test)]
pub mod tests;
mod write;

pub use attr::{EventAttr, EventAttrs};
pub use convert::{ListedIds, announced_dump, change_of, sample_of};
pub use counter::Counter;
pub use deferred::{Cookie, DEFERRED_MAX_STACK, DeferredRecord};
pub use features::Features;
pub use hybrid::{HybridEvent, hybrid_events};
pub use metrics::{metric_of, metrics_of};
pub use own::{JAVA_SAMPLE_TYPE, OWN_SAMPLE_TYPE, OwnSample, RecordMaker};
pub use read::{Recording, starts_like_recording};
pub use record::PerfRecord;
pub use sample::{EventId, SampleRecord, set_own_address};
pub use sideband::{FileId, MmapRecord, Sideband, TaskRecord, ThrottleRecord, TimeConv};
pub use spec::{EventSpec, Rate, flag};
pub use write::PerfWriter;

/// The most bytes of a stack that the kernel copies, since a sample's size must fit 16 bits.
pub const LARGEST_STACK_COPY: u32 = 65_528;

/// The deepest call chain that the kernel records, and that perf shows, unless told otherwise.
pub const DEFAULT_MAX_STACK: usize = 127;

const MAGIC: &[u8; 8] = b"PERFILE2";
const BIG_ENDIAN_MAGIC: &[u8; 8] = b"2ELIFREP";
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;

/// A `perf_file_section`: where a part of the file lies.
#[derive(Clone, Copy, Default)]
struct FileSection {
    offset: u64,
    size: u64,
}

impl FileSection {
    const STORED_SIZE: u64 = 16;

    fn read(cursor: &mut crate::base::bytes::Cursor) -> Option<Self> {
        Some(Self {
            offset: cursor.u64()?,
            size: cursor.u64()?,
        })
    }
}
