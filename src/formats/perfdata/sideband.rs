//! The records that describe processes and their memory, which perf calls the sideband.

use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_LOST,
    PERF_RECORD_LOST_SAMPLES, PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_MISC_MMAP_BUILD_ID,
    PERF_RECORD_MISC_MMAP_DATA, PERF_RECORD_MISC_PROC_MAP_PARSE_TIMEOUT, PERF_RECORD_MISC_USER,
    PERF_RECORD_MMAP, PERF_RECORD_MMAP2, PERF_RECORD_THROTTLE, PERF_RECORD_UNTHROTTLE,
};

use super::record::{PERF_RECORD_TIME_CONV, build_record};
use super::{EventAttrs, EventId, PerfRecord};
use crate::base::bytes::Cursor;
use crate::base::{Address, Pid, Tid, Time};

/// In a LOST_SAMPLES record: nothing was lost, but the user's `--filter` has left samples out.
const PERF_RECORD_MISC_LOST_SAMPLES_BPF: u32 = 1 << 15;

/// In the body of an MMAP2 record, the path follows this many bytes of other fields.
const MMAP2_FILENAME_OFFSET: u64 = 64;
/// Among those, this many hold either a build-id or a device and an inode.
const MMAP2_FILE_ID_SIZE: u64 = 24;

/// How the kernel's names for memory start when no file on disk holds its contents.
const ANONYMOUS_PATHS: [&str; 8] = [
    "//anon",
    "[anon",
    "/memfd:",
    "/dev/zero",
    "/anon_hugepage",
    "/SYSV",
    "[heap",
    "[stack",
];

#[derive(Clone, Copy, Debug)]
pub enum Sideband<'a> {
    /// Executable memory of a process.
    Mmap(MmapRecord<'a>),
    KernelMmap(MmapRecord<'a>),
    /// A thread has a new name.
    Comm {
        pid: Pid,
        tid: Tid,
        name: &'a [u8],
        is_exec: bool,
    },
    Fork(TaskRecord),
    Exit(TaskRecord),
    /// This many records did not fit perf's buffer.
    Lost(u64),
    /// The same loss and others, as the kernel counts them for each event.
    LostSamples(u64),
    TimeConv(TimeConv),
}

impl<'a> Sideband<'a> {
    /// `None` for any other record, and for one that is malformed.
    pub fn parse(record: &PerfRecord<'a>) -> Option<Self> {
        let mut body = record.body();
        Some(match record.kind {
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 => {
                if record.misc & PERF_RECORD_MISC_MMAP_DATA != 0 {
                    return None;
                }
                let mapping = MmapRecord::parse(record)?;
                if record.is_from_user() {
                    Self::Mmap(mapping)
                } else {
                    Self::KernelMmap(mapping)
                }
            }
            PERF_RECORD_COMM => Self::Comm {
                pid: Pid(body.u32()?),
                tid: Tid(body.u32()?),
                name: body.c_string()?,
                is_exec: record.misc & PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            PERF_RECORD_FORK => Self::Fork(TaskRecord::parse(body)?),
            PERF_RECORD_EXIT => Self::Exit(TaskRecord::parse(body)?),
            PERF_RECORD_LOST => {
                let _id = body.u64()?;
                Self::Lost(body.u64()?)
            }
            PERF_RECORD_LOST_SAMPLES if record.misc & PERF_RECORD_MISC_LOST_SAMPLES_BPF == 0 => {
                Self::LostSamples(body.u64()?)
            }
            PERF_RECORD_TIME_CONV => Self::TimeConv(TimeConv::parse(body)?),
            _ => return None,
        })
    }
}

/// The kernel has stopped an event that sampled too often, or has started it again.
#[derive(Clone, Copy, Debug)]
pub struct ThrottleRecord {
    pub is_stop: bool,
    pub time: Time,
    /// The event that was opened.
    pub id: EventId,
    /// The copy of that event which the thread has inherited.
    pub stream_id: EventId,
}

impl ThrottleRecord {
    /// `None` for any other record.
    pub fn parse(record: &PerfRecord) -> Option<Self> {
        let is_stop = match record.kind {
            PERF_RECORD_THROTTLE => true,
            PERF_RECORD_UNTHROTTLE => false,
            _ => return None,
        };
        let mut body = record.body();
        Some(Self {
            is_stop,
            time: Time(body.u64()?),
            id: EventId(body.u64()?),
            stream_id: EventId(body.u64()?),
        })
    }
}

/// A thread that began or ended, and the one that started it.
#[derive(Clone, Copy, Debug)]
pub struct TaskRecord {
    pub pid: Pid,
    pub ppid: Pid,
    pub tid: Tid,
    pub ptid: Tid,
}

impl TaskRecord {
    fn parse(mut body: Cursor) -> Option<Self> {
        Some(Self {
            pid: Pid(body.u32()?),
            ppid: Pid(body.u32()?),
            tid: Tid(body.u32()?),
            ptid: Tid(body.u32()?),
        })
    }
}

/// What the kernel said to identify a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId<'a> {
    Unknown,
    Inode(u64),
    BuildId(&'a [u8]),
}

impl<'a> FileId<'a> {
    /// The field, and the bit of `misc` that says what it holds. perf tells files apart by device
    /// too, so all mappings of one file must agree on that, and we always leave it out.
    fn to_bytes(self) -> ([u8; MMAP2_FILE_ID_SIZE as usize], u32) {
        let mut bytes = [0; MMAP2_FILE_ID_SIZE as usize];
        match self {
            Self::Unknown => {}
            Self::Inode(inode) => bytes[8..16].copy_from_slice(&inode.to_le_bytes()),
            Self::BuildId(id) => {
                let size = id.len().min(bytes.len() - 4);
                bytes[0] = size as u8;
                bytes[4..][..size].copy_from_slice(&id[..size]);
                return (bytes, PERF_RECORD_MISC_MMAP_BUILD_ID);
            }
        }
        (bytes, 0)
    }

    fn parse(record: &PerfRecord, bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Cursor::new(bytes);
        if record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
            let _device = fields.u64()?;
            return Some(match fields.u64()? {
                0 => Self::Unknown,
                inode => Self::Inode(inode),
            });
        }
        // Three reserved bytes follow the size.
        Some(match fields.take(4)?[0] {
            // perf could not read the file for its id, as when that has been deleted.
            0 => Self::Unknown,
            size => Self::BuildId(fields.take(size.into())?),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MmapRecord<'a> {
    pub pid: Pid,
    pub start: Address,
    pub size: u64,
    pub file_offset: u64,
    pub path: &'a [u8],
    pub id: FileId<'a>,
}

impl<'a> MmapRecord<'a> {
    fn parse(record: &PerfRecord<'a>) -> Option<Self> {
        let mut body = record.body();
        let pid = Pid(body.u32()?);
        let _tid = body.u32()?;
        let start = Address(body.u64()?);
        let size = body.u64()?;
        let file_offset = body.u64()?;
        let mut id = FileId::Unknown;
        if record.kind == PERF_RECORD_MMAP2 {
            id = FileId::parse(record, body.take(MMAP2_FILE_ID_SIZE)?)?;
            let _prot_and_flags = body.u64()?;
        }
        Some(Self {
            pid,
            start,
            size,
            file_offset,
            path: body.c_string()?,
            id,
        })
    }

    pub fn range(&self) -> std::ops::Range<Address> {
        self.start..self.start.saturating_add(self.size)
    }

    /// Whether no file on disk holds its contents.
    pub fn is_anonymous(&self) -> bool {
        ANONYMOUS_PATHS
            .iter()
            .any(|prefix| self.path.starts_with(prefix.as_bytes()))
    }

    /// Makes an MMAP2 record for executable code. `None` if the path is absurdly long.
    pub fn build(&self, events: &EventAttrs, time: Time, out: &mut Vec<u8>) -> Option<()> {
        let pid_and_tid = [self.pid.0.to_le_bytes(); 2];
        let place = [self.start.0, self.size, self.file_offset].map(u64::to_le_bytes);
        let (file_id, id_kind) = self.id.to_bytes();
        let prot_and_flags =
            [libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE].map(i32::to_le_bytes);
        let parts = [
            pid_and_tid.as_flattened(),
            place.as_flattened(),
            &file_id,
            prot_and_flags.as_flattened(),
            self.path,
            padding_after(self.path),
            &events.all()[0].sample_id(self.pid, time),
        ];
        build_record(
            out,
            PERF_RECORD_MMAP2,
            PERF_RECORD_MISC_USER | id_kind,
            &parts,
        )
    }
}

impl PerfRecord<'_> {
    /// Whether perf ran out of time here, in listing the mappings that a process had already.
    pub fn ends_mappings_early(&self) -> bool {
        self.kind == PERF_RECORD_MMAP2 && self.misc & PERF_RECORD_MISC_PROC_MAP_PARSE_TIMEOUT != 0
    }

    /// Makes this MMAP2 record anew in `out`, naming another file. `None` for any other record.
    pub fn with_path(&self, events: &EventAttrs, path: &[u8], out: &mut Vec<u8>) -> Option<()> {
        if self.kind != PERF_RECORD_MMAP2 {
            return None;
        }
        let fields = self.body().take(MMAP2_FILENAME_OFFSET)?;
        let sample_id_size = events.all()[events.position_of(self)].sample_id_size();
        let sample_id = &self.bytes[self.bytes.len().checked_sub(sample_id_size)?..];
        build_record(
            out,
            self.kind,
            self.misc,
            &[fields, path, padding_after(path), sample_id],
        )
    }
}

/// A path ends in a NUL, and is padded to 8 bytes.
pub(super) fn padding_after(path: &[u8]) -> &'static [u8] {
    &[0; 8][path.len() % 8..]
}

/// How the values of the processor's cycle counter become times on the recording's clock.
#[derive(Clone, Copy, Debug)]
pub struct TimeConv {
    time_shift: u64,
    time_mult: u64,
    time_zero: u64,
    /// A counter narrower than 64 bits is widened by its value at the start and its mask. For any
    /// other counter these are 0 and all ones, which changes nothing.
    time_cycles: u64,
    time_mask: u64,
}

impl TimeConv {
    fn parse(mut body: Cursor) -> Option<Self> {
        let mut conversion = Self {
            time_shift: body.u64()?,
            time_mult: body.u64()?,
            time_zero: body.u64()?,
            time_cycles: 0,
            time_mask: u64::MAX,
        };
        // An older perf ends the record here.
        if let (Some(cycles), Some(mask), Some(&[cap_user_time_zero, cap_user_time_short])) =
            (body.u64(), body.u64(), body.take(2))
        {
            if cap_user_time_zero == 0 {
                return None;
            }
            if cap_user_time_short == 1 {
                conversion.time_cycles = cycles;
                conversion.time_mask = mask;
            }
        }
        (conversion.time_mult != 0).then_some(conversion)
    }

    pub fn convert(&self, cycles: u64) -> Time {
        let since_start = cycles.wrapping_sub(self.time_cycles) & self.time_mask;
        let cycles = self.time_cycles.wrapping_add(since_start);
        let scaled = (u128::from(cycles) * u128::from(self.time_mult)) >> self.time_shift.min(127);
        Time(self.time_zero.wrapping_add(scaled as u64))
    }
}
