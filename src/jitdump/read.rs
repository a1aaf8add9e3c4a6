//! Reading a jitdump in place.

use std::fmt;

use super::{
    CLOSE, DEBUG_INFO, HEADER_SIZE, LOAD, Line, MAGIC, MOVE, RECORD_PREFIX_SIZE, UNWINDING_INFO,
    Unwinding,
};
use crate::base::bytes::Cursor;

/// The header of 2015 lacks the flags.
const OLD_HEADER_SIZE: u32 = 32;
/// The specification calls itself version 2, although writers put 1.
const LATEST_VERSION: u32 = 2;
const VERSION_OFFSET: u64 = 4;
const TOTAL_SIZE_OFFSET: u64 = 8;
const JITDUMP_FLAGS_ARCH_TIMESTAMP: u64 = 1;
/// A line entry with this file name has the file of the entry before it.
const SAME_FILE: &[u8] = b"\xff";

/// What is wrong with a dump, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    offset: u64,
    problem: &'static str,
}

impl Error {
    /// The position in the file of the header field or record at fault.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at offset {}", self.problem, self.offset)
    }
}

impl std::error::Error for Error {}

/// The start of a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The format's version.
    pub version: u32,
    /// The code's architecture, as in an ELF header's `e_machine`.
    pub elf_machine: u32,
    /// The writer's process id, in its own namespace.
    pub pid: u32,
    /// When the dump was created.
    pub timestamp: u64,
    /// Whether timestamps are CPU counter values instead of `CLOCK_MONOTONIC` nanoseconds.
    pub arch_timestamps: bool,
    /// The writer's byte order.
    pub big_endian: bool,
}

/// One record of a dump.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The record's position in the file.
    pub offset: u64,
    /// The time from which the record holds. Records need not be in time order.
    pub timestamp: u64,
    /// The record's contents.
    pub payload: Payload<'a>,
}

/// The contents of a record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// New code.
    Load(Load<'a>),
    /// Code that changed its address.
    Move(Move),
    /// Source lines for the next load.
    DebugInfo(DebugInfo<'a>),
    /// Unwind tables for the next load.
    Unwinding(Unwinding<'a>),
    /// The writer has finished.
    Close,
    /// A kind that this reader does not know.
    Unknown {
        /// The record's id.
        kind: u32,
        /// All that follows the 16-byte prefix.
        data: &'a [u8],
    },
}

/// New code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load<'a> {
    /// The writer's process id.
    pub pid: u32,
    /// The writer's thread id.
    pub tid: u32,
    /// Where the code runs.
    pub address: u64,
    /// Identifies the code within the dump.
    pub index: u64,
    /// The code's name, in no guaranteed encoding.
    pub name: &'a [u8],
    /// The machine code.
    pub code: &'a [u8],
}

/// Code that changed its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// The writer's process id.
    pub pid: u32,
    /// The writer's thread id.
    pub tid: u32,
    /// Where the code was.
    pub old_address: u64,
    /// Where the code is now.
    pub new_address: u64,
    /// The code's size in bytes.
    pub size: u64,
    /// The index of its load.
    pub index: u64,
}

/// Source lines for the next load.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DebugInfo<'a> {
    /// The code's address, which perf ignores.
    pub address: u64,
    /// The entries, in file order.
    pub lines: Lines<'a>,
}

/// Decodes line entries as they are asked for. It ends early if the record holds fewer than it
/// declares.
#[derive(Clone, Debug)]
pub struct Lines<'a> {
    cursor: Cursor<'a>,
    remaining: u64,
    previous_file: &'a [u8],
}

impl Lines<'_> {
    /// Whether the record holds all the entries it declares.
    pub fn is_complete(&self) -> bool {
        self.clone().count() as u64 == self.remaining
    }
}

/// These methods let the command keep a record's entries packed, and decode them when a sample
/// needs them.
#[cfg(feature = "cli")]
impl<'a> Lines<'a> {
    pub(crate) fn unpack(packed: &'a [u8], declared: u64, big_endian: bool) -> Self {
        Self {
            cursor: Cursor::with_order(packed, big_endian),
            remaining: declared,
            previous_file: b"",
        }
    }

    pub(crate) fn packed(&self) -> &'a [u8] {
        self.cursor.rest()
    }

    pub(crate) fn declared(&self) -> u64 {
        self.remaining
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Line<'a>;

    fn next(&mut self) -> Option<Line<'a>> {
        let remaining = self.remaining.checked_sub(1)?;
        let mut cursor = self.cursor;
        let address = cursor.u64()?;
        // The field is signed, and some writers use -1 for an unknown line.
        let line = (cursor.u32()? as i32).max(0) as u32;
        let _discriminator = cursor.u32()?;
        let file = match cursor.c_string()? {
            SAME_FILE => self.previous_file,
            file => file,
        };
        *self = Self {
            cursor,
            remaining,
            previous_file: file,
        };
        Some(Line {
            address,
            line,
            file,
        })
    }
}

/// Iterates over the records of a dump without copying them.
///
/// A last record that is cut off is no error, since the dump may still be growing: iteration ends
/// before it, and [`unread`](Self::unread) tells. A malformed record gives an error, and iteration
/// goes on if its size is credible.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    header: Header,
    unread: &'a [u8],
    /// Where `unread` starts in the file.
    offset: u64,
    /// A record's size was impossible, so nothing tells where the next one starts.
    lost_framing: bool,
}

impl<'a> Reader<'a> {
    /// Reads the header.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        let error = |offset, problem| Error { offset, problem };
        let big_endian = match Cursor::new(bytes).u32() {
            Some(MAGIC) => false,
            Some(magic) if magic.swap_bytes() == MAGIC => true,
            _ => return Err(error(0, "not a jitdump file: no magic number")),
        };
        let (header, size) = parse_header(bytes, big_endian)
            .ok_or(error(bytes.len() as u64, "the header is cut off"))?;
        if header.version > LATEST_VERSION {
            return Err(error(VERSION_OFFSET, "unknown jitdump version"));
        }
        if size < OLD_HEADER_SIZE || size as usize > bytes.len() {
            return Err(error(TOTAL_SIZE_OFFSET, "impossible header size"));
        }
        Ok(Self::resume(header, &bytes[size as usize..], size.into()))
    }

    /// Goes on with a dump that has grown. `bytes` start with the record at `offset` in the file.
    pub(crate) fn resume(header: Header, bytes: &'a [u8], offset: u64) -> Self {
        Self {
            header,
            unread: bytes,
            offset,
            lost_framing: false,
        }
    }

    /// The dump's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The bytes not read so far. After the last record, this is the cut-off tail, if any.
    pub fn unread(&self) -> &'a [u8] {
        self.unread
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Record<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.lost_framing {
            return None;
        }
        let offset = self.offset;
        let error = |problem| Some(Err(Error { offset, problem }));
        let mut cursor = Cursor::with_order(self.unread, self.header.big_endian);
        let kind = cursor.u32()?;
        let size = cursor.u32()?;
        let timestamp = cursor.u64()?;
        let Some(payload_size) = size.checked_sub(RECORD_PREFIX_SIZE) else {
            self.lost_framing = true;
            // A crash, or a writer that reserves space, leaves zeros.
            if self.unread.iter().all(|&byte| byte == 0) {
                return None;
            }
            return error("record is smaller than its prefix");
        };
        let data = cursor.take(payload_size.into())?;
        self.unread = cursor.rest();
        self.offset += u64::from(size);

        match parse_payload(kind, Cursor::with_order(data, self.header.big_endian)) {
            Some(payload) => Some(Ok(Record {
                offset,
                timestamp,
                payload,
            })),
            None => error("record's contents do not fit its size"),
        }
    }
}

/// Gives the header and the size that it declares for itself.
fn parse_header(bytes: &[u8], big_endian: bool) -> Option<(Header, u32)> {
    let mut cursor = Cursor::with_order(bytes, big_endian);
    let _magic = cursor.u32()?;
    let version = cursor.u32()?;
    let total_size = cursor.u32()?;
    let elf_machine = cursor.u32()?;
    let _padding = cursor.u32()?;
    let pid = cursor.u32()?;
    let timestamp = cursor.u64()?;
    let has_flags = total_size >= HEADER_SIZE;
    let flags = if has_flags { cursor.u64()? } else { 0 };
    let header = Header {
        version,
        elf_machine,
        pid,
        timestamp,
        arch_timestamps: flags & JITDUMP_FLAGS_ARCH_TIMESTAMP != 0,
        big_endian,
    };
    Some((header, total_size))
}

fn parse_payload(kind: u32, cursor: Cursor) -> Option<Payload> {
    Some(match kind {
        LOAD => Payload::Load(parse_load(cursor)?),
        MOVE => Payload::Move(parse_move(cursor)?),
        DEBUG_INFO => Payload::DebugInfo(parse_debug_info(cursor)?),
        UNWINDING_INFO => Payload::Unwinding(parse_unwinding(cursor)?),
        CLOSE => Payload::Close,
        _ => Payload::Unknown {
            kind,
            data: cursor.rest(),
        },
    })
}

fn parse_load(mut cursor: Cursor) -> Option<Load> {
    let pid = cursor.u32()?;
    let tid = cursor.u32()?;
    let _vma = cursor.u64()?;
    let address = cursor.u64()?;
    let size = cursor.u64()?;
    let index = cursor.u64()?;
    let name = cursor.c_string()?;
    let _end = address.checked_add(size)?;
    // Like perf, we take any padding to lie before the code.
    let padding = (cursor.rest().len() as u64).checked_sub(size)?;
    cursor.take(padding)?;
    Some(Load {
        pid,
        tid,
        address,
        index,
        name,
        code: cursor.rest(),
    })
}

fn parse_move(mut cursor: Cursor) -> Option<Move> {
    let pid = cursor.u32()?;
    let tid = cursor.u32()?;
    let _vma = cursor.u64()?;
    Some(Move {
        pid,
        tid,
        old_address: cursor.u64()?,
        new_address: cursor.u64()?,
        size: cursor.u64()?,
        index: cursor.u64()?,
    })
}

fn parse_debug_info(mut cursor: Cursor) -> Option<DebugInfo> {
    let address = cursor.u64()?;
    let remaining = cursor.u64()?;
    let lines = Lines {
        cursor,
        remaining,
        previous_file: b"",
    };
    Some(DebugInfo { address, lines })
}

fn parse_unwinding(mut cursor: Cursor) -> Option<Unwinding> {
    let unwinding_size = cursor.u64()?;
    let eh_frame_hdr_size = cursor.u64()?;
    let mapped_size = cursor.u64()?;
    Some(Unwinding {
        eh_frame: cursor.take(unwinding_size.checked_sub(eh_frame_hdr_size)?)?,
        eh_frame_hdr: cursor.take(eh_frame_hdr_size)?,
        mapped: mapped_size != 0,
    })
}
