//! The bytes of a dump and of its meta file.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;

use crate::jitdump::file_name::meta_path;
use crate::sys::files;

/// A dump and its meta file if it has one, or a piece of each that ends with a record.
#[derive(Clone, Default)]
pub struct DumpBytes {
    pub dump: Bytes,
    pub meta: Option<Bytes>,
}

impl DumpBytes {
    /// Maps the dump at `path`, and then the meta file beside it. The agent writes the meta file first, so
    /// that is at least as far along as the dump.
    pub fn open(open_file: impl Fn(&Path) -> io::Result<File>, path: &Path) -> io::Result<Self> {
        let map = |path: &Path| files::map(&open_file(path)?);
        Ok(Self {
            dump: map(path)?,
            meta: map(&meta_path(path)).ok(),
        })
    }
}
