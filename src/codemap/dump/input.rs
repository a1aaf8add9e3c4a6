//! Getting at the bytes of a dump and its meta file, all at once or as they grow.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use bytes::Bytes;

use crate::jitdump::file_name::meta_path;
use crate::sys::files;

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
/// The dump is always read first. The agent writes the meta file first, so that is then at least as
/// far along.
pub struct DumpFiles {
    dump: File,
    meta: Option<File>,
}

impl DumpFiles {
    /// Opens the dump at `path`, and the meta file beside it if there is one. Also gives what they
    /// hold now.
    pub fn open(
        open_file: impl Fn(&Path) -> io::Result<File>,
        path: &Path,
    ) -> io::Result<(Self, DumpBytes)> {
        let map_to_end = |path: &Path| {
            let mut file = open_file(path)?;
            let bytes = files::map(&file)?;
            file.seek(SeekFrom::Start(bytes.len() as u64))?;
            io::Result::Ok((file, bytes))
        };
        let (dump, dump_bytes) = map_to_end(path)?;
        let (meta, meta_bytes) = map_to_end(&meta_path(path)).ok().unzip();
        Ok((
            Self { dump, meta },
            DumpBytes {
                dump: dump_bytes,
                meta: meta_bytes,
            },
        ))
    }

    /// What has been added since the last read.
    pub fn read_more(&mut self) -> io::Result<DumpBytes> {
        let read_to_end = |file: &mut File| {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            io::Result::Ok(Bytes::from(bytes))
        };
        let dump = read_to_end(&mut self.dump)?;
        let meta = self.meta.as_mut().map(read_to_end).transpose()?;
        Ok(DumpBytes { dump, meta })
    }
}

/// The bytes of a file that have not been taken as records yet.
#[derive(Clone, Default)]
pub struct Unread {
    pub bytes: Bytes,
    /// Where they start in the file.
    pub offset: u64,
    /// They are all from the file's first piece, which is in memory only once however much of it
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

    /// Makes a part of these bytes last. A part of a later piece is copied, since code that lives
    /// long would otherwise keep each piece that it came with in memory.
    pub fn keep(&self, part: &[u8]) -> Bytes {
        if self.is_first_piece {
            self.bytes.slice_ref(part)
        } else {
            Bytes::copy_from_slice(part)
        }
    }
}
