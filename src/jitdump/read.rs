//! Reading a jitdump in place.

use std::fmt;

use super::{
    CLOSE, DEBUG_INFO, HEADER_SIZE, LOAD, Line, MAGIC, MOVE, RECORD_PREFIX_SIZE, UNWINDING_INFO,
    Unwinding,
};
use crate::base::bytes::Cursor;

/// The header of 2015 lacks the flags.
const OLD_HEADER_SIZE: u32 = 32;
/// As a file name: the same as in the entry before.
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
    /// Its position in the file.
    pub offset: u64,
    /// From when it holds. Records need not be in time order.
    pub timestamp: u64,
    /// What it says.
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
    /// In no guaranteed encoding.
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
    /// Where it is now.
    pub new_address: u64,
    /// In bytes.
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

impl<'a> Iterator for Lines<'a> {
    type Item = Line<'a>;

    fn next(&mut self) -> Option<Line<'a>> {
        let remaining = self.remaining.checked_sub(1)?;
        let mut cursor = self.cursor;
        let (address, line, _discriminator) = (cursor.u64()?, cursor.u32()?, cursor.u32()?);
        let file = Some(cursor.c_string()?)
            .filter(|&file| file != SAME_FILE)
            .unwrap_or(self.previous_file);
        *self = Self {
            cursor,
            remaining,
            previous_file: file,
        };
        Some(Line {
            address,
            line: (line as i32).max(0) as u32,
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
    bytes: &'a [u8],
    header: Header,
    position: usize,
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
        let mut cursor = Cursor::with_order(&bytes[4..], big_endian);
        let mut read = || {
            let (version, size, elf_machine) = (cursor.u32()?, cursor.u32()?, cursor.u32()?);
            let (_padding, pid, timestamp) = (cursor.u32()?, cursor.u32()?, cursor.u64()?);
            let flags = if size >= HEADER_SIZE {
                cursor.u64()?
            } else {
                0
            };
            Some((
                Header {
                    version,
                    elf_machine,
                    pid,
                    timestamp,
                    arch_timestamps: flags & 1 != 0,
                    big_endian,
                },
                size,
            ))
        };
        let (header, size) = read().ok_or(error(bytes.len() as u64, "the header is cut off"))?;
        if header.version > 2 {
            return Err(error(4, "unknown jitdump version"));
        }
        if size < OLD_HEADER_SIZE || size as usize > bytes.len() {
            return Err(error(8, "impossible header size"));
        }
        Ok(Self {
            bytes,
            header,
            position: size as usize,
            lost_framing: false,
        })
    }

    /// The dump's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The bytes not read so far. After the last record, this is the cut-off tail, if any.
    pub fn unread(&self) -> &'a [u8] {
        &self.bytes[self.position..]
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Record<'a>, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.lost_framing {
            return None;
        }
        let offset = self.position as u64;
        let mut cursor = Cursor::with_order(self.unread(), self.header.big_endian);
        let (kind, size, timestamp) = (cursor.u32()?, cursor.u32()?, cursor.u64()?);
        let Some(payload_size) = size.checked_sub(RECORD_PREFIX_SIZE) else {
            self.lost_framing = true;
            // A crash, or a writer that reserves space, leaves zeros.
            let is_blank = self.unread().iter().all(|&byte| byte == 0);
            return (!is_blank).then_some(Err(Error {
                offset,
                problem: "record is smaller than its prefix",
            }));
        };
        let data = Cursor::with_order(cursor.take(payload_size.into())?, self.header.big_endian);
        self.position += size as usize;
        let record = parse(kind, data).map(|payload| Record {
            offset,
            timestamp,
            payload,
        });
        Some(record.ok_or(Error {
            offset,
            problem: "record's contents do not fit its size",
        }))
    }
}

fn parse(kind: u32, mut cursor: Cursor) -> Option<Payload> {
    Some(match kind {
        LOAD => {
            let (pid, tid, _vma) = (cursor.u32()?, cursor.u32()?, cursor.u64()?);
            let (address, size, index, name) = (
                cursor.u64()?,
                cursor.u64()?,
                cursor.u64()?,
                cursor.c_string()?,
            );
            // Like perf, take any padding to lie before the code.
            cursor.take((cursor.rest().len() as u64).checked_sub(size)?)?;
            address.checked_add(size)?;
            Payload::Load(Load {
                pid,
                tid,
                address,
                index,
                name,
                code: cursor.rest(),
            })
        }
        MOVE => {
            let (pid, tid, _vma) = (cursor.u32()?, cursor.u32()?, cursor.u64()?);
            let (old_address, new_address, size, index) =
                (cursor.u64()?, cursor.u64()?, cursor.u64()?, cursor.u64()?);
            Payload::Move(Move {
                pid,
                tid,
                old_address,
                new_address,
                size,
                index,
            })
        }
        DEBUG_INFO => {
            let (address, remaining) = (cursor.u64()?, cursor.u64()?);
            Payload::DebugInfo(DebugInfo {
                address,
                lines: Lines {
                    cursor,
                    remaining,
                    previous_file: b"",
                },
            })
        }
        UNWINDING_INFO => {
            let (total, header_size, mapped_size) = (cursor.u64()?, cursor.u64()?, cursor.u64()?);
            let (eh_frame, eh_frame_hdr) = (
                cursor.take(total.checked_sub(header_size)?)?,
                cursor.take(header_size)?,
            );
            Payload::Unwinding(Unwinding {
                eh_frame,
                eh_frame_hdr,
                mapped: mapped_size != 0,
            })
        }
        CLOSE => Payload::Close,
        _ => Payload::Unknown {
            kind,
            data: cursor.rest(),
        },
    })
}
