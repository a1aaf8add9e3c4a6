//! One record of a recording, before its contents are decoded.

use std::fs::File;

use perf_event_open_sys::bindings::{
    PERF_RECORD_MISC_CPUMODE_MASK, PERF_RECORD_MISC_KERNEL, PERF_RECORD_MISC_USER,
    PERF_RECORD_SAMPLE,
};

use super::FileSection;
use crate::base::bytes::Cursor;

// The types of the records that the perf tool adds to the kernel's. They carry no sample id.
pub const PERF_RECORD_USER_TYPE_START: u32 = 64;
pub const PERF_RECORD_HEADER_ATTR: u32 = 64;
pub const PERF_RECORD_HEADER_TRACING_DATA: u32 = 66;
pub const PERF_RECORD_HEADER_BUILD_ID: u32 = 67;
pub const PERF_RECORD_FINISHED_ROUND: u32 = 68;
pub const PERF_RECORD_AUXTRACE: u32 = 71;
pub const PERF_RECORD_TIME_CONV: u32 = 79;
pub const PERF_RECORD_HEADER_FEATURE: u32 = 80;
pub const PERF_RECORD_COMPRESSED: u32 = 81;
pub const PERF_RECORD_COMPRESSED2: u32 = 83;

/// The size of `perf_event_header`.
pub const HEADER_SIZE: usize = 8;
/// A record's size is a multiple of 8 that fits 16 bits.
pub const LARGEST_RECORD: usize = u16::MAX as usize / 8 * 8;

#[derive(Clone, Copy)]
pub struct PerfRecord<'a> {
    pub(super) kind: u32,
    pub(super) misc: u32,
    /// The whole record, with its header.
    pub(super) bytes: &'a [u8],
    pub(super) attachment: Option<Attachment<'a>>,
}

/// Data that follows a record in the file without being counted in its size. It can be large, so
/// it is left in the file.
#[derive(Clone, Copy)]
pub(super) struct Attachment<'a> {
    pub file: &'a File,
    pub section: FileSection,
}

impl<'a> PerfRecord<'a> {
    /// The record at the front of `bytes`. `Ok(None)` if it is not all there.
    pub fn at_start_of(bytes: &'a [u8]) -> Result<Option<Self>, &'static str> {
        let mut header = Cursor::new(bytes);
        let (Some(kind), Some(misc), Some(size)) = (header.u32(), header.u16(), header.u16())
        else {
            return Ok(None);
        };
        if usize::from(size) < HEADER_SIZE {
            return Err("a record is smaller than its header");
        }
        let Some(bytes) = bytes.get(..size.into()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            kind,
            misc: misc.into(),
            bytes,
            attachment: None,
        }))
    }

    /// The size of the record whose header is at the front of `bytes`.
    pub fn stated_size(bytes: &[u8]) -> Option<usize> {
        let [.., low, high] = *bytes.first_chunk::<HEADER_SIZE>()?;
        Some(u16::from_le_bytes([low, high]).into())
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_sample(&self) -> bool {
        self.kind == PERF_RECORD_SAMPLE
    }

    /// Whether the record is about user space.
    pub fn is_from_user(&self) -> bool {
        self.misc & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_USER
    }

    pub fn is_from_kernel(&self) -> bool {
        self.misc & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL
    }

    /// What follows the header.
    pub(super) fn body(&self) -> Cursor<'a> {
        Cursor::new(&self.bytes[HEADER_SIZE..])
    }

    /// `None` for a kind of record that never has an attachment.
    pub(super) fn attachment_size(&self) -> Option<u64> {
        match self.kind {
            PERF_RECORD_AUXTRACE => self.body().u64(),
            PERF_RECORD_HEADER_TRACING_DATA => self.body().u32().map(u64::from),
            _ => None,
        }
    }
}

/// Makes a record in `out` whose body is `parts`, padded to 8 bytes. `None` if it would be too
/// large for its size field.
pub fn build_record(out: &mut Vec<u8>, kind: u32, misc: u32, parts: &[&[u8]]) -> Option<()> {
    let body_size: usize = parts.iter().map(|part| part.len()).sum();
    let size = u16::try_from((HEADER_SIZE + body_size).next_multiple_of(8)).ok()?;
    out.clear();
    out.extend(kind.to_le_bytes());
    out.extend((misc as u16).to_le_bytes());
    out.extend(size.to_le_bytes());
    for part in parts {
        out.extend_from_slice(part);
    }
    out.resize(size.into(), 0);
    Some(())
}
