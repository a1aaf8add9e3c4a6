//! The feature sections: what perf notes about the machine and the session.

use std::collections::BTreeMap;

use super::{CPU_MODE_USER, Record};
use crate::base::bytes::Cursor;

pub(super) const TRACING_DATA: u64 = 1;
pub(super) const BUILD_ID: u64 = 2;
const OS_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const EVENT_DESC: u64 = 12;
pub(super) const AUXTRACE: u64 = 18;
pub(super) const DIR_FORMAT: u64 = 24;
pub(super) const COMPRESSED: u64 = 27;

const MISC_BUILD_ID_SIZE: u16 = 1 << 15;

/// By feature number, undecoded.
#[derive(Clone, Debug, Default)]
pub struct Features(pub(super) BTreeMap<u64, Vec<u8>>);

fn string<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let size = cursor.u32()?;
    str::from_utf8(Cursor::new(cursor.take(size.into())?).c_string()?).ok()
}

impl Features {
    fn section(&self, feature: u64) -> Cursor<'_> {
        Cursor::new(self.0.get(&feature).map_or(&[], Vec::as_slice))
    }

    /// As by `uname -m`.
    pub fn architecture(&self) -> Option<&str> {
        string(&mut self.section(ARCH))
    }

    /// As by `uname -r`.
    pub fn kernel_release(&self) -> Option<&str> {
        string(&mut self.section(OS_RELEASE))
    }

    pub(super) fn event_names(&self) -> Option<Vec<&str>> {
        let mut section = self.section(EVENT_DESC);
        let (count, attr_size) = (section.u32()?, section.u32()?);
        let mut next = || {
            section.take(attr_size.into())?;
            let (ids, name) = (section.u32()?, string(&mut section)?);
            section.take(8 * u64::from(ids)).map(|_| name)
        };
        (0..count).map(|_| next()).collect()
    }

    pub(super) fn build_id_records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut section = self.section(BUILD_ID);
        std::iter::from_fn(move || {
            let record = Record::frame(section.rest()).ok()??;
            section.take(record.bytes.len() as u64).map(|_| record)
        })
    }

    /// Paths and their build-ids.
    pub fn build_ids(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.build_id_records().filter_map(|record| {
            let mut body = record.body();
            let (_pid, id, path) = (body.u32()?, body.take(24)?, body.c_string()?);
            Some((
                path,
                id.get(
                    ..if record.misc & MISC_BUILD_ID_SIZE != 0 {
                        id[20].into()
                    } else {
                        20
                    },
                )?,
            ))
        })
    }

    /// Lists a file in the build-id table, if the recording has one. `perf archive` goes by that
    /// table.
    pub fn add_build_id(&mut self, path: &[u8], id: &[u8; 20]) {
        let size = 36 + (path.len() + 1).next_multiple_of(64);
        if let (Some(table), Ok(short_size)) = (self.0.get_mut(&BUILD_ID), u16::try_from(size)) {
            let end = table.len() + size;
            let (misc, host) = (
                (CPU_MODE_USER | MISC_BUILD_ID_SIZE).to_le_bytes(),
                (-1i32).to_le_bytes(),
            );
            table.extend(
                [
                    &[0; 4][..],
                    &misc,
                    &short_size.to_le_bytes(),
                    &host,
                    id,
                    &[20, 0, 0, 0],
                    path,
                ]
                .concat(),
            );
            table.resize(end, 0);
        }
    }
}
