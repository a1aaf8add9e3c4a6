//! perf's own file format, read and written as a stream. Records and features that we do not know
//! pass through.

mod event;
mod features;
mod frames;
mod read;
mod sample;
mod sideband;
mod write;

pub use event::{Event, Events};
pub use features::Features;
pub use read::Recording;
pub use sample::{Registers, Sample};
pub use sideband::{FileId, Mapping, Sideband, TimeConversion};
pub use write::Writer;

/// The largest copy of a stack that the kernel makes, in bytes. A sample's size must fit 16 bits.
pub const LARGEST_STACK_COPY: u32 = 65_528;

const MAGIC: &[u8; 8] = b"PERFILE2";
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;
const RECORD_HEADER_SIZE: usize = 8;

/// Record types, under perf's names.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    /// This and all later types come from the perf tool, and carry no sample id.
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const AUXTRACE: u32 = 71;
    pub const TIME_CONV: u32 = 79;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

const CPU_MODE_MASK: u16 = 7;
const CPU_MODE_KERNEL: u16 = 1;
const CPU_MODE_USER: u16 = 2;

/// One record, undecoded.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    /// With the record's header.
    pub bytes: &'a [u8],
    /// Data that follows the record without being counted in its size.
    payload: Option<Payload<'a>>,
}

#[derive(Clone, Copy)]
struct Payload<'a> {
    file: &'a std::fs::File,
    offset: u64,
    size: u64,
}

impl<'a> Record<'a> {
    /// The record at the front of `bytes`. `Ok(None)` if it is not all there.
    pub fn frame(bytes: &'a [u8]) -> Result<Option<Self>, &'static str> {
        let mut header = crate::base::bytes::Cursor::new(bytes);
        let (Some(kind), Some(misc), Some(size)) = (header.u32(), header.u16(), header.u16())
        else {
            return Ok(None);
        };
        if usize::from(size) < RECORD_HEADER_SIZE {
            return Err("a record is smaller than its header");
        }
        Ok(bytes.get(..size.into()).map(|bytes| Self {
            kind,
            misc,
            bytes,
            payload: None,
        }))
    }

    fn body(&self) -> crate::base::bytes::Cursor<'a> {
        crate::base::bytes::Cursor::new(&self.bytes[RECORD_HEADER_SIZE..])
    }

    fn payload_size(&self) -> Option<u64> {
        match self.kind {
            kind::AUXTRACE => self.body().u64(),
            kind::HEADER_TRACING_DATA => self.body().u32().map(u64::from),
            _ => None,
        }
    }
}

/// Makes a record in `out`, padded to 8 bytes. `None` if it would be too large for its size field.
fn build_record(out: &mut Vec<u8>, kind: u32, misc: u16, parts: &[&[u8]]) -> Option<()> {
    let size = (RECORD_HEADER_SIZE + parts.iter().map(|part| part.len()).sum::<usize>())
        .next_multiple_of(8);
    out.clear();
    out.extend(kind.to_le_bytes());
    out.extend(misc.to_le_bytes());
    out.extend(u16::try_from(size).ok()?.to_le_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.resize(size, 0);
    Some(())
}

#[cfg(test)]
mod tests;
