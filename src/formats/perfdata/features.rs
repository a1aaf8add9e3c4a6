//! The feature sections: what perf notes about the machine and the session.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use perf_event_open_sys::bindings::PERF_RECORD_MISC_USER;
use rustc_hash::FxHashMap;

use super::record::HEADER_SIZE;
use super::{EventAttrs, PerfRecord};
use crate::base::Time;
use crate::base::bytes::Cursor;

pub(super) const HEADER_TRACING_DATA: u64 = 1;
pub(super) const HEADER_BUILD_ID: u64 = 2;
const HEADER_OSRELEASE: u64 = 4;
const HEADER_ARCH: u64 = 6;
const HEADER_EVENT_DESC: u64 = 12;
pub(super) const HEADER_AUXTRACE: u64 = 18;
const HEADER_SAMPLE_TIME: u64 = 21;
pub(super) const HEADER_DIR_FORMAT: u64 = 24;
pub(super) const HEADER_COMPRESSED: u64 = 27;
const HEADER_CLOCK_DATA: u64 = 29;
const CLOCK_DATA_VERSION: u32 = 1;
/// The file's header has a bit for each of this many features.
pub(super) const HEADER_FEAT_BITS: usize = 256;

/// A record of the build-id table has room for this many bytes of an id, and then a size byte and
/// three reserved ones.
const BUILD_ID_SIZE: usize = 20;
const PERF_RECORD_MISC_BUILD_ID_SIZE: u32 = 1 << 15;
/// perf pads a path in that table to a multiple of this.
const NAME_ALIGN: usize = 64;
const HOST_KERNEL_ID: i32 = -1;

/// Each section by its number, undecoded.
#[derive(Clone, Debug, Default)]
pub struct Features(pub(super) BTreeMap<u64, Vec<u8>>);

impl Features {
    /// The features of a recording of ours. The two texts are as by `uname -m` and `uname -r`.
    pub fn new(events: &EventAttrs, architecture: &str, kernel_release: &str) -> Self {
        let events = events.all();
        let mut descriptions = Vec::new();
        descriptions.extend((events.len() as u32).to_le_bytes());
        descriptions.extend((events[0].bytes.len() as u32).to_le_bytes());
        for event in events {
            descriptions.extend(&event.bytes);
            descriptions.extend((event.ids.len() as u32).to_le_bytes());
            descriptions.extend(stored_string(&event.name));
            descriptions.extend(event.ids.iter().flat_map(|id| id.to_le_bytes()));
        }
        Self(BTreeMap::from([
            (HEADER_OSRELEASE, stored_string(kernel_release)),
            (HEADER_ARCH, stored_string(architecture)),
            (HEADER_EVENT_DESC, descriptions),
        ]))
    }

    /// Notes how long after the Unix epoch `CLOCK_MONOTONIC` read zero.
    pub fn set_origin_date(&mut self, date: Duration) {
        let mut section = [CLOCK_DATA_VERSION, libc::CLOCK_MONOTONIC as u32]
            .map(u32::to_le_bytes)
            .concat();
        // The section ends with the readings of the two clocks at one moment.
        section.extend([date.as_nanos() as u64, 0].map(u64::to_le_bytes).concat());
        self.0.insert(HEADER_CLOCK_DATA, section);
    }

    /// The date of the clock's origin. perf notes it only if it was given a clock.
    pub fn origin_date(&self) -> Option<Duration> {
        let mut section = self.section(HEADER_CLOCK_DATA);
        let _version = section.u32()?;
        let _clock = section.u32()?;
        let date = section.u64()?;
        let reading = section.u64()?;
        date.checked_sub(reading).map(Duration::from_nanos)
    }

    pub fn set_sample_time(&mut self, span: Range<Time>) {
        let section = [span.start.0, span.end.0].map(u64::to_le_bytes).concat();
        self.0.insert(HEADER_SAMPLE_TIME, section);
    }

    /// When sampling began and ended. perf notes its first and last sample, or else zeros.
    pub fn sample_time(&self) -> Option<Range<Time>> {
        let mut section = self.section(HEADER_SAMPLE_TIME);
        let span = Time(section.u64()?)..Time(section.u64()?);
        (!span.is_empty()).then_some(span)
    }

    fn section(&self, feature: u64) -> Cursor<'_> {
        Cursor::new(self.0.get(&feature).map_or(&[], Vec::as_slice))
    }

    /// As by `uname -m`.
    pub fn architecture(&self) -> Option<&str> {
        read_string(&mut self.section(HEADER_ARCH))
    }

    /// As by `uname -r`.
    pub fn kernel_release(&self) -> Option<&str> {
        read_string(&mut self.section(HEADER_OSRELEASE))
    }

    pub(super) fn event_names(&self) -> Option<Vec<&str>> {
        let mut section = self.section(HEADER_EVENT_DESC);
        let count = section.u32()?;
        let attr_size = section.u32()?;
        let mut names = Vec::new();
        for _ in 0..count {
            section.take(attr_size.into())?;
            let id_count = section.u32()?;
            names.push(read_string(&mut section)?);
            section.take(8 * u64::from(id_count))?;
        }
        Some(names)
    }

    pub(super) fn build_id_records(&self) -> Vec<PerfRecord<'_>> {
        let mut rest = self.section(HEADER_BUILD_ID).rest();
        let mut records = Vec::new();
        while let Ok(Some(record)) = PerfRecord::at_start_of(rest) {
            rest = &rest[record.bytes.len()..];
            records.push(record);
        }
        records
    }

    /// The build-id of each path that the table lists.
    pub fn build_ids(&self) -> FxHashMap<&[u8], &[u8]> {
        let records = self.build_id_records();
        records.iter().filter_map(path_and_build_id).collect()
    }

    /// Lists a file in the build-id table, if the recording has one. `perf archive` goes by that
    /// table.
    pub fn add_build_id(&mut self, path: &[u8], id: &[u8; BUILD_ID_SIZE]) {
        let Some(table) = self.0.get_mut(&HEADER_BUILD_ID) else {
            return;
        };
        let mut name = path.to_vec();
        name.resize((path.len() + 1).next_multiple_of(NAME_ALIGN), 0);
        let id_size = [BUILD_ID_SIZE as u8, 0, 0, 0];
        let body = [&HOST_KERNEL_ID.to_le_bytes()[..], id, &id_size, &name].concat();
        // Unlike other records, these are not padded to 8 bytes.
        let Ok(size) = u16::try_from(HEADER_SIZE + body.len()) else {
            return;
        };
        let misc = (PERF_RECORD_MISC_USER | PERF_RECORD_MISC_BUILD_ID_SIZE) as u16;
        let no_type = [0u8; 4];
        table.extend(no_type);
        table.extend(misc.to_le_bytes());
        table.extend(size.to_le_bytes());
        table.extend(body);
    }
}

fn path_and_build_id<'a>(record: &PerfRecord<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let mut body = record.body();
    let _pid = body.u32()?;
    let id = body.take(BUILD_ID_SIZE as u64 + 4)?;
    let path = body.c_string()?;
    let id_size = if record.misc & PERF_RECORD_MISC_BUILD_ID_SIZE == 0 {
        BUILD_ID_SIZE
    } else {
        id[BUILD_ID_SIZE].into()
    };
    Some((path, id.get(..id_size)?))
}

fn stored_string(text: &str) -> Vec<u8> {
    let size = (text.len() + 1).next_multiple_of(NAME_ALIGN);
    let mut bytes = [&(size as u32).to_le_bytes(), text.as_bytes()].concat();
    bytes.resize(size_of::<u32>() + size, 0);
    bytes
}

/// A `perf_header_string` is its size, and that many bytes with a NUL among them.
fn read_string<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let size = cursor.u32()?;
    let text = Cursor::new(cursor.take(size.into())?).c_string()?;
    str::from_utf8(text).ok()
}
