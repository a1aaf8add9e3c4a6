//! perf's jitdump format: a log of generated code, with its bytes, source lines and unwind tables.
//!
//! Record with `perf record -k mono`, then run `perf inject -j` or `jitprof inject`.
//!
//! ```
//! use jitprof::jitdump::{Function, Payload, Reader, Writer};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut writer = Writer::create(folder.path())?;
//! writer.load(&Function::new("answer", 0x1000, &[0xb8, 42, 0, 0, 0, 0xc3]))?;
//!
//! let bytes = std::fs::read(writer.path())?;
//! for record in Reader::new(&bytes)? {
//!     if let Payload::Load(load) = record?.payload {
//!         assert_eq!(load.name, b"answer");
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod encode;
pub(crate) mod file_name;
mod marker;
mod read;
mod write;

pub(crate) use encode::Encoder;
pub use read::{DebugInfo, Error, Header, Lines, Load, Move, Payload, Reader, Record};
pub use write::{Function, Writer};

/// "JiTD" as a number, so that its bytes in a file show the writer's byte order.
const MAGIC: u32 = 0x4A69_5444;
pub(crate) const HEADER_SIZE: u32 = 40;
/// Every record starts with its `id`, its `total_size` and its `timestamp`.
const RECORD_PREFIX_SIZE: u32 = 16;

// The values of a record's `id`. In the specification, these names start with `JIT_CODE_`.
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const CLOSE: u32 = 3;
const UNWINDING_INFO: u32 = 4;

/// The source position of the code from `address` up to the next entry's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// An absolute run-time address.
    pub address: u64,
    /// The line's number. Lines count from 1, and 0 means unknown.
    pub line: u32,
    /// The source file's path.
    pub file: &'a [u8],
}

/// Unwind tables for one function.
///
/// perf places `eh_frame` at the code's address plus its size rounded up to 8, and `eh_frame_hdr`
/// right after it. Compute relative fields for those positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unwinding<'a> {
    /// The contents of `.eh_frame`.
    pub eh_frame: &'a [u8],
    /// The contents of `.eh_frame_hdr`.
    pub eh_frame_hdr: &'a [u8],
    /// Whether those positions are free of other code, so that perf may map the tables there. Its
    /// libunwind back end can read them only if so.
    pub mapped: bool,
}

/// The time on the clock that jitdump records use, `CLOCK_MONOTONIC`, in nanoseconds. In a time
/// namespace it is the host's time, by which the kernel dates samples.
pub fn now() -> u64 {
    crate::sys::clock::now().0
}

#[cfg(test)]
mod tests;
