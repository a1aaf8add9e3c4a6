//! The records that describe processes and their memory.

use super::{CPU_MODE_MASK, CPU_MODE_USER, Events, Record, build_record, kind};
use crate::base::bytes::Cursor;

const MISC_NOT_EXECUTABLE: u16 = 1 << 13;
const MISC_EXEC: u16 = 1 << 13;
const MISC_BUILD_ID: u16 = 1 << 14;
/// In an MMAP2 record, from the start of its body.
const MMAP2_NAME_OFFSET: usize = 64;

/// What the kernel said to identify a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId<'a> {
    Unknown,
    Inode(u64),
    BuildId(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct Mapping<'a> {
    pub pid: u32,
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
    pub path: &'a [u8],
    pub id: FileId<'a>,
}

impl Mapping<'_> {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    /// Whether no file on disk holds its contents.
    pub fn is_anonymous(&self) -> bool {
        let prefixes: [&[u8]; 8] = [
            b"//anon",
            b"[anon",
            b"/memfd:",
            b"/dev/zero",
            b"/anon_hugepage",
            b"/SYSV",
            b"[heap",
            b"[stack",
        ];
        prefixes.iter().any(|prefix| self.path.starts_with(prefix))
    }

    /// Makes an MMAP2 record for executable code. `None` if the path is absurdly long.
    pub fn build(&self, events: &Events, time: u64, out: &mut Vec<u8>) -> Option<()> {
        let pids = u64::from(self.pid) << 32 | u64::from(self.pid);
        let modes = (libc::MAP_PRIVATE as u64) << 32 | (libc::PROT_READ | libc::PROT_EXEC) as u64;
        // perf tells files apart by device and inode too, so all mappings of one file must agree on
        // them.
        let fields = [
            pids,
            self.start,
            self.size,
            self.file_offset,
            0,
            0,
            0,
            modes,
        ]
        .map(u64::to_le_bytes);
        let trailer = events.all()[0].trailer(self.pid, time);
        build_record(
            out,
            kind::MMAP2,
            CPU_MODE_USER,
            &[
                fields.as_flattened(),
                self.path,
                path_padding(self.path),
                &trailer,
            ],
        )
    }
}

fn path_padding(path: &[u8]) -> &'static [u8] {
    &[0; 8][path.len() % 8..]
}

/// From CPU counter values to perf's clock.
#[derive(Clone, Copy, Debug)]
pub struct TimeConversion {
    shift: u64,
    multiplier: u64,
    zero: u64,
    /// For a counter narrower than 64 bits: its value at the start, and its mask.
    wrap: Option<(u64, u64)>,
}

impl TimeConversion {
    pub fn convert(&self, cycles: u64) -> u64 {
        let cycles = self.wrap.map_or(cycles, |(start, mask)| {
            start.wrapping_add(cycles.wrapping_sub(start) & mask)
        });
        self.zero.wrapping_add(
            ((u128::from(cycles) * u128::from(self.multiplier)) >> self.shift.min(127)) as u64,
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Sideband<'a> {
    /// Executable memory of a process.
    Map(Mapping<'a>),
    KernelMap(Mapping<'a>),
    Name {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        is_exec: bool,
    },
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    /// Records that did not fit perf's buffer.
    Lost(u64),
    /// The same loss and others, as the kernel counts them for each event.
    LostSamples(u64),
    Clock(TimeConversion),
}

impl<'a> Sideband<'a> {
    /// `None` for any other record, and for one that is malformed.
    pub fn parse(record: &Record<'a>) -> Option<Self> {
        let mut body = record.body();
        Some(match record.kind {
            kind::MMAP | kind::MMAP2 if record.misc & MISC_NOT_EXECUTABLE == 0 => {
                let (pid, _tid, start, size, file_offset) = (
                    body.u32()?,
                    body.u32()?,
                    body.u64()?,
                    body.u64()?,
                    body.u64()?,
                );
                let id = match record.kind {
                    kind::MMAP => FileId::Unknown,
                    _ => file_id(record.misc, body.take(32)?)?,
                };
                let mapping = Mapping {
                    pid,
                    start,
                    size,
                    file_offset,
                    id,
                    path: body.c_string()?,
                };
                if record.misc & CPU_MODE_MASK == CPU_MODE_USER {
                    Self::Map(mapping)
                } else {
                    Self::KernelMap(mapping)
                }
            }
            kind::COMM => Self::Name {
                pid: body.u32()?,
                tid: body.u32()?,
                name: body.c_string()?,
                is_exec: record.misc & MISC_EXEC != 0,
            },
            kind::FORK => Self::Fork {
                pid: body.u32()?,
                parent_pid: body.u32()?,
                tid: body.u32()?,
                parent_tid: body.u32()?,
            },
            kind::LOST => Self::Lost(body.u64().and(body.u64())?),
            kind::LOST_SAMPLES => Self::LostSamples(body.u64()?),
            kind::TIME_CONV => {
                let (shift, multiplier, zero) = (body.u64()?, body.u64()?, body.u64()?);
                let wrap = match (body.u64(), body.u64(), body.take(2)) {
                    (_, _, Some([0, _])) => return None,
                    (Some(start), Some(mask), Some([_, 1])) => Some((start, mask)),
                    _ => None,
                };
                Self::Clock((multiplier != 0).then_some(TimeConversion {
                    shift,
                    multiplier,
                    zero,
                    wrap,
                })?)
            }
            _ => return None,
        })
    }
}

fn file_id(misc: u16, bytes: &[u8]) -> Option<FileId<'_>> {
    Some(match Cursor::new(&bytes[8..]).u64()? {
        // perf could not read the file for its id, as when that has been deleted.
        _ if misc & MISC_BUILD_ID != 0 && bytes[0] == 0 => FileId::Unknown,
        _ if misc & MISC_BUILD_ID != 0 => FileId::BuildId(bytes[4..24].get(..bytes[0].into())?),
        0 => FileId::Unknown,
        inode => FileId::Inode(inode),
    })
}

impl Record<'_> {
    /// Makes this MMAP2 record anew in `out`, naming another file.
    pub fn with_path(&self, events: &Events, path: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let fields = self
            .body()
            .take(MMAP2_NAME_OFFSET as u64)
            .filter(|_| self.kind == kind::MMAP2)?;
        let trailer = &self.bytes[self
            .bytes
            .len()
            .checked_sub(events.all()[events.index_of(self)].trailer_size())?..];
        build_record(
            out,
            self.kind,
            self.misc,
            &[fields, path, path_padding(path), trailer],
        )
    }
}
