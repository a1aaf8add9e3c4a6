//! Keeping the files small while `jitprof watch` follows them for months.
//!
//! A *segment* is a dump and its meta file. The next one begins with a copy of the needed records
//! of the last, and then takes its path. So the JVM is asked for nothing, and whoever joins later
//! finds everything in one place.

use std::fs::{self, File};
use std::io::{self, BufWriter, IntoInnerError, Write};
use std::path::Path;

use super::files::DumpAndMeta;
use super::meta_buffer::MetaBuffer;
use super::needed_records::NeededRecords;
use crate::formats::meta::{SegmentEnd, SegmentStart};
use crate::formats::protocol::dump_folder::{self, NEXT_SEGMENT};
use crate::jitdump::file_name::meta_path;

const WRITE_SIZE: usize = 256 << 10;

#[derive(Default)]
pub struct Rotation {
    /// What the current segment starts with. The first has no such record.
    start: SegmentStart,
    /// The size of both files when we last tried to rotate them.
    settled_size: u64,
}

impl Rotation {
    /// The files must have doubled, so that each byte is copied only about once.
    pub fn is_due(&self, current: &DumpAndMeta, least_growth: u64) -> bool {
        let growth = current.size.saturating_sub(self.settled_size);
        growth >= least_growth.max(self.settled_size)
    }

    /// Replaces `current` by the next segment, if there is room for that. After a failure, neither
    /// is of use.
    pub fn rotate(&mut self, current: &mut DumpAndMeta) -> io::Result<()> {
        let path = current.writer.path().to_owned();
        let folder = path.with_file_name(NEXT_SEGMENT);
        let result = match self.prepare_next(current, &folder) {
            Ok((next, start)) => self.swap(current, next, start),
            // The current segment is still whole, and the next attempt may find room.
            Err(error) if is_shortage(&error) => Ok(()),
            Err(error) => Err(error),
        };
        let _ = fs::remove_dir_all(folder);
        self.settled_size = current.size;
        result
    }

    fn prepare_next(
        &self,
        current: &mut DumpAndMeta,
        folder: &Path,
    ) -> io::Result<(DumpAndMeta, SegmentStart)> {
        let (dump, meta) = (current.writer.file().file(), current.meta.file());
        let needed = NeededRecords::of(meta)?;
        dump_folder::create_private(folder)?;
        let mut next = DumpAndMeta::create_in(folder)?;

        let mut out = BufWriter::with_capacity(WRITE_SIZE, next.writer.file());
        needed.copy_dump(dump, |bytes| out.write_all(bytes))?;
        out.into_inner().map_err(IntoInnerError::into_error)?;

        let omitted_now = size_of(dump)?.saturating_sub(size_of(next.writer.file().file())?);
        let start = SegmentStart {
            number: self.start.number + 1,
            omitted: self.start.omitted + omitted_now,
        };
        let mut out = BufWriter::with_capacity(WRITE_SIZE, &mut next.meta);
        out.write_all(MetaBuffer::of(start).bytes())?;
        needed.copy_meta(meta, |bytes| out.write_all(bytes))?;
        out.into_inner().map_err(IntoInnerError::into_error)?;
        Ok((next, start))
    }

    fn swap(
        &mut self,
        current: &mut DumpAndMeta,
        mut next: DumpAndMeta,
        start: SegmentStart,
    ) -> io::Result<()> {
        let end = SegmentEnd {
            next_number: start.number,
            dump_start: size_of(next.writer.file().file())?,
            meta_start: size_of(next.meta.file())?,
        };
        // A reader opens the dump first, and checks the number in the meta file. So with this order
        // it cannot take files of two segments for a pair.
        let path = current.writer.path().to_owned();
        fs::rename(meta_path(next.writer.path()), meta_path(&path))?;
        next.writer.rename(path)?;
        // Only perf needs the mark, and whoever made the first segment has been warned.
        let _ = next.writer.mark();
        next.size = end.dump_start + end.meta_start;

        let mut last = std::mem::replace(current, next);
        self.start = start;
        last.meta.append(MetaBuffer::of(end).bytes())
    }
}

/// Whether there was no room on the disk, or no free descriptor.
fn is_shortage(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOSPC | libc::EDQUOT | libc::EMFILE | libc::ENFILE)
    )
}

fn size_of(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.len())
}
