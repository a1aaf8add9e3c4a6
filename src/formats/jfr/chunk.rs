//! A chunk's header, and the framing of its events.

use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::encoding::{Decoder, Encoder};
use super::{Schema, TypeId, Types};
use crate::base::bytes::Cursor;
use crate::base::{NANOSECONDS_PER_SECOND, Time};

const MAGIC: &[u8] = b"FLR\0";
/// The format version of OpenJDK 8 and 11, and of all later releases.
const MAJOR_VERSION: u16 = 2;
const HEADER_SIZE: usize = 68;
/// The flag for numbers of variable length, which every writer uses.
const COMPRESSED_NUMBERS: u32 = 1;
/// The JDK reads the size of an event as an `int`, and one event holds all our pools.
const LARGEST_CHUNK: usize = i32::MAX as usize;

pub(super) const METADATA: TypeId = TypeId(0);
pub const CHECKPOINT: TypeId = TypeId(1);

pub fn starts_like_jfr(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Where in `bytes` the first chunk seems to start.
pub fn find_chunk(bytes: &[u8]) -> Option<usize> {
    let start = [MAGIC, &MAJOR_VERSION.to_be_bytes()].concat();
    bytes
        .windows(start.len())
        .position(|window| window == start)
}

#[derive(Clone)]
pub struct Chunk<'a> {
    /// The whole chunk, with its header.
    pub bytes: &'a [u8],
    pub clock: ChunkClock,
    metadata_offset: usize,
}

/// Events count time in ticks. Our times for them are counted from the Unix epoch.
#[derive(Clone)]
pub struct ChunkClock {
    pub span: Range<Time>,
    start_ticks: u64,
    nanoseconds_per_tick: f64,
}

impl ChunkClock {
    pub fn duration_of(&self, ticks: u64) -> Duration {
        // Ticks are signed, and a duration below zero is one that was not measured.
        let ticks = ticks.cast_signed().max(0);
        Duration::from_nanos((ticks as f64 * self.nanoseconds_per_tick) as u64)
    }

    /// An event that began before the chunk gets the time of the chunk's start.
    pub fn time_of(&self, ticks: u64) -> Time {
        self.span.start + self.duration_of(ticks.wrapping_sub(self.start_ticks))
    }

    /// As [`Self::time_of`], but a time before the chunk stays what it is.
    pub fn exact_time_of(&self, ticks: u64) -> Time {
        self.time_of(ticks) - self.duration_of(self.start_ticks.wrapping_sub(ticks))
    }

    /// Whether this chunk starts when the earlier one ends, as the chunks of one recording do.
    pub fn adjoins(&self, earlier: &Self) -> bool {
        const TOLERANCE: Duration = Duration::from_millis(1);

        Duration::from_nanos(self.span.start.0.abs_diff(earlier.span.end.0)) <= TOLERANCE
    }

    /// Whether both count the same ticks, as the chunks of one JVM do.
    pub fn continues(&self, earlier: &Self) -> bool {
        const GREATEST_DRIFT: Duration = Duration::from_secs(1);

        let drift = earlier
            .exact_time_of(self.start_ticks)
            .0
            .abs_diff(self.span.start.0);
        Duration::from_nanos(drift) < GREATEST_DRIFT
    }
}

pub struct RawEvent<'a> {
    pub kind: TypeId,
    pub fields: &'a [u8],
}

/// Tells the events of one file apart, for as long as the file stays in memory. Ids are in the
/// file's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId(usize);

impl RawEvent<'_> {
    pub fn id(&self) -> EventId {
        EventId(self.fields.as_ptr().addr())
    }
}

/// The error for a chunk that may be whole, but has a version of the format that we do not read.
#[derive(Debug)]
pub struct OtherVersion {
    major: u16,
    minor: u16,
}

impl fmt::Display for OtherVersion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const RECORD_AGAIN: &str = "Open it in JDK Mission Control, or record again with jitprof \
                                    record, OpenJDK 8u272 or later, or JDK 11 or later";

        let Self { major, minor } = self;
        write!(
            out,
            "it has version {major}.{minor} of the flight recording format, "
        )?;
        match major {
            0 => write!(out, "that of Oracle's JDK 7 and 8. {RECORD_AGAIN}"),
            1 => write!(out, "that of Oracle's JDK 9 and 10. {RECORD_AGAIN}"),
            _ => write!(
                out,
                "which is newer than that of JDK 25. Use a newer jitprof, or record again with jitprof record"
            ),
        }
    }
}

impl std::error::Error for OtherVersion {}

impl<'a> Chunk<'a> {
    /// The chunk with which `bytes` start.
    pub fn at_start_of(bytes: &'a [u8]) -> Result<Self> {
        const CUT: &str = "it is cut short";

        ensure!(starts_like_jfr(bytes), "it has no header");
        let mut header = Cursor::with_order(&bytes[MAGIC.len()..], true);
        let major = header.u16().context(CUT)?;
        let minor = header.u16().context(CUT)?;
        ensure!(major == MAJOR_VERSION, OtherVersion { major, minor });
        let mut word = || header.u64().context(CUT);
        let size = word()?;
        let checkpoint_offset = word()?;
        let metadata_offset = word()?;
        let start = Time(word()?);
        let duration = Duration::from_nanos(word()?);
        let start_ticks = word()?;
        let ticks_per_second = word()?;

        ensure!(
            checkpoint_offset != 0 && metadata_offset != 0,
            "its writer has not finished it"
        );
        ensure!(size <= bytes.len() as u64, CUT);
        ensure!(
            (HEADER_SIZE as u64..size).contains(&metadata_offset) && ticks_per_second > 0,
            "its header is damaged"
        );
        Ok(Self {
            bytes: &bytes[..size as usize],
            clock: ChunkClock {
                span: start..start + duration,
                start_ticks,
                nanoseconds_per_tick: NANOSECONDS_PER_SECOND as f64 / ticks_per_second as f64,
            },
            metadata_offset: metadata_offset as usize,
        })
    }

    pub fn types(&self) -> Result<Types> {
        let event = next_event(&mut &self.bytes[self.metadata_offset..]);
        let metadata = event.filter(|event| event.kind == METADATA);
        metadata
            .and_then(|event| Types::parse(event.fields))
            .context("its metadata is damaged")
    }

    /// `visit` gives `None` for an event that is malformed.
    pub fn visit_events(&self, mut visit: impl FnMut(RawEvent<'a>) -> Option<()>) -> Result<()> {
        let mut rest = &self.bytes[HEADER_SIZE..];
        while !rest.is_empty() {
            let offset = self.bytes.len() - rest.len();
            if next_event(&mut rest).and_then(&mut visit).is_none() {
                bail!("its event at offset {offset} is damaged");
            }
        }
        Ok(())
    }
}

#[inline]
fn next_event<'a>(rest: &mut &'a [u8]) -> Option<RawEvent<'a>> {
    let size = Decoder(rest).number()?;
    let mut event = Decoder(rest.split_off(..usize::try_from(size).ok()?)?);
    let _size = event.number()?;
    let kind = TypeId(event.number()?);
    Some(RawEvent {
        kind,
        fields: event.0,
    })
}

/// Puts a chunk together in memory, since its header tells where its parts lie. A tick is a
/// nanosecond, and tick 0 is the chunk's start.
pub struct ChunkWriter {
    /// All that follows the header. The metadata comes first.
    events: Encoder,
}

impl ChunkWriter {
    pub fn new(schema: &Schema) -> Self {
        let mut writer = Self {
            events: Encoder::default(),
        };
        writer.add_event(METADATA, |fields| schema.write(fields));
        writer
    }

    pub fn add_event(&mut self, kind: TypeId, write_fields: impl FnOnce(&mut Encoder)) {
        let start = self.events.0.len();
        self.events.number(kind.0);
        write_fields(&mut self.events);
        self.events.finish_event(start);
    }

    /// Fails if the chunk would be too large with pools of this many bytes.
    pub fn check_size(&self, size_of_pools: usize) -> io::Result<()> {
        if HEADER_SIZE + self.events.0.len() + size_of_pools > LARGEST_CHUNK {
            return Err(io::Error::other(
                "a flight recording of ours holds at most 2 GB. Write a part, with --from and --to",
            ));
        }
        Ok(())
    }

    /// `write_pools` writes how many pools there are, and then each one's type, size and constants.
    /// `span` is counted from the Unix epoch.
    pub fn finish(
        mut self,
        span: Range<Time>,
        write_pools: impl FnOnce(&mut Encoder),
        out: &mut dyn Write,
    ) -> io::Result<()> {
        const IS_FLUSH: u64 = 1;

        let checkpoint_offset = HEADER_SIZE + self.events.0.len();
        self.add_event(CHECKPOINT, |fields| {
            // The checkpoint's time, its duration, and the distance to the checkpoint before it.
            fields.numbers(&[0, 0, 0, IS_FLUSH]);
            write_pools(fields);
        });
        self.check_size(0)?;
        let size = HEADER_SIZE + self.events.0.len();

        let mut header = [MAGIC, &MAJOR_VERSION.to_be_bytes(), &[0, 0]].concat();
        let offsets = [size, checkpoint_offset, HEADER_SIZE].map(|offset| offset as u64);
        let duration = span.end.since(span.start).as_nanos() as u64;
        let times = [span.start.0, duration, 0, NANOSECONDS_PER_SECOND];
        header.extend(offsets.into_iter().chain(times).flat_map(u64::to_be_bytes));
        header.extend(COMPRESSED_NUMBERS.to_be_bytes());
        out.write_all(&header)?;
        out.write_all(&self.events.0)
    }
}
