//! Getting at the bytes of a dump and its meta file, all at once or as they grow.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::formats::meta::{self, MetaReader, MetaRecord, SegmentEnd};
use crate::jitdump::file_name::meta_path;
use crate::sys::files::{self, FileAccess};

/// Files that are copied are read at most this many bytes at a time.
const LARGEST_COPIED_PIECE: u64 = 32 << 20;
/// The header of a meta file and the record that starts a segment fit in this many bytes.
const SEGMENT_START_SIZE: u64 = 64;

/// Opens a path as the process that has named it sees it.
pub trait FileOpener: Fn(&Path) -> io::Result<File> + Send + Sync + 'static {}

impl<Opener: Fn(&Path) -> io::Result<File> + Send + Sync + 'static> FileOpener for Opener {}

/// A piece of a dump, and one of its meta file if it has one.
#[derive(Clone, Default)]
pub struct DumpBytes {
    pub dump: Bytes,
    pub meta: Option<Bytes>,
}

impl DumpBytes {
    pub fn is_empty(&self) -> bool {
        self.dump.is_empty() && self.meta.as_ref().is_none_or(Bytes::is_empty)
    }
}

/// A dump and its meta file, each open at the end of what has been read.
///
/// The dump is always read first. The agent writes the meta file first, so the meta file is then at
/// least as far along as the dump.
pub struct DumpFiles {
    dump: GrowingFile,
    meta: Option<GrowingFile>,
    largest_piece: u64,
    /// `path` and `open_file` serve to open the next segment.
    path: PathBuf,
    open_file: Box<dyn FileOpener>,
}

impl DumpFiles {
    /// Opens the dump at `path`, and the meta file beside it if there is one. Also gives what they
    /// hold now, or a first piece of that if they are copied.
    pub fn open(
        open_file: impl FileOpener,
        path: &Path,
        access: FileAccess,
    ) -> io::Result<(Self, DumpBytes)> {
        let open_one = |path: &Path| GrowingFile::open(open_file(path)?, access);
        let (dump, dump_bytes) = open_one(path)?;
        let (meta, meta_bytes) = open_one(&meta_path(path)).ok().unzip();
        let files = Self {
            dump,
            meta,
            largest_piece: match access {
                FileAccess::Mapped => u64::MAX,
                FileAccess::Copied => LARGEST_COPIED_PIECE,
            },
            path: path.to_owned(),
            open_file: Box::new(open_file),
        };
        let bytes = DumpBytes {
            dump: dump_bytes,
            meta: meta_bytes,
        };
        Ok((files, bytes))
    }

    /// What has been added since the last read.
    pub fn read_more(&mut self) -> io::Result<DumpBytes> {
        let read = |file: &mut GrowingFile| file.read_more(self.largest_piece);
        let dump = read(&mut self.dump)?;
        let meta = self.meta.as_mut().map(read).transpose()?;
        Ok(DumpBytes { dump, meta })
    }

    /// Goes on in the files that have taken the place of these, after the records that those
    /// repeat.
    pub fn move_to_next_segment(&mut self, end: SegmentEnd) -> io::Result<()> {
        let dump = (self.open_file)(&self.path)?;
        let mut meta = GrowingFile {
            file: (self.open_file)(&meta_path(&self.path))?,
            position: 0,
        };
        if segment_number(&meta.read_more(SEGMENT_START_SIZE)?) != Some(end.next_number) {
            return Err(io::Error::other("its next segment is gone"));
        }
        meta.position = end.meta_start;
        self.meta = Some(meta);
        self.dump = GrowingFile {
            file: dump,
            position: end.dump_start,
        };
        Ok(())
    }
}

fn segment_number(start_of_meta: &[u8]) -> Option<u64> {
    let records = meta::check_header(start_of_meta).ok()?;
    match MetaReader::new(records, 0).next()? {
        Ok(MetaRecord::SegmentStart(start)) => Some(start.number),
        _ => None,
    }
}

struct GrowingFile {
    file: File,
    /// The file has been read up to this offset.
    position: u64,
}

impl GrowingFile {
    /// Also returns the file's first piece.
    fn open(file: File, access: FileAccess) -> io::Result<(Self, Bytes)> {
        let mut growing = Self { file, position: 0 };
        let bytes = match access {
            FileAccess::Mapped => files::map(&growing.file)?,
            FileAccess::Copied => growing.read_more(LARGEST_COPIED_PIECE)?,
        };
        growing.position = bytes.len() as u64;
        Ok((growing, bytes))
    }

    fn read_more(&mut self, most: u64) -> io::Result<Bytes> {
        let Some(added) = self.file.metadata()?.len().checked_sub(self.position) else {
            return Err(io::Error::other("it was cut short"));
        };
        let mut bytes = vec![0; added.min(most) as usize];
        self.file.read_exact_at(&mut bytes, self.position)?;
        self.position += bytes.len() as u64;
        Ok(bytes.into())
    }
}

/// The bytes of a file that have not been taken as records yet.
#[derive(Clone, Default)]
pub struct Unread {
    pub bytes: Bytes,
    /// Where `bytes` start in the file.
    pub offset: u64,
    /// `bytes` are all from the file's first piece, which is in memory only once however much of it
    /// is kept.
    is_first_piece: bool,
}

impl Unread {
    pub fn new(first_piece: Bytes) -> Self {
        Self {
            bytes: first_piece,
            offset: 0,
            is_first_piece: true,
        }
    }

    pub fn append(&mut self, piece: &[u8]) {
        if !piece.is_empty() {
            self.bytes = [&self.bytes[..], piece].concat().into();
            self.is_first_piece = false;
        }
    }

    /// Drops all but the last `rest` bytes.
    pub fn leave(&mut self, rest: usize) {
        let taken = self.bytes.len() - rest;
        self.bytes = self.bytes.slice(taken..);
        self.offset += taken as u64;
    }

    /// Where the file ends, as far as it has been read.
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    /// Returns a part of these bytes that the caller can keep. A part of a later piece is copied,
    /// since code that stays loaded for long would otherwise keep each piece that it came with in
    /// memory.
    pub fn keep(&self, part: &[u8]) -> Bytes {
        if self.is_first_piece {
            self.bytes.slice_ref(part)
        } else {
            Bytes::copy_from_slice(part)
        }
    }
}
