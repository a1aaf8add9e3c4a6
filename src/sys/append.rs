//! A file that grows by whole records.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

#[derive(Debug)]
pub struct AppendFile {
    file: File,
    size_limit: Option<u64>,
}

impl AppendFile {
    /// Creates a file that only its owner can read. Fails if the path exists, even as a symlink.
    pub fn create(path: &Path) -> io::Result<Self> {
        OpenOptions::new()
            .read(true)
            .append(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
            .map(Self::new)
    }

    /// Takes a file opened for append.
    pub fn new(file: File) -> Self {
        let size_limit = getrlimit(Resource::RLIMIT_FSIZE).ok().map(|(soft, _)| soft);
        Self {
            file,
            size_limit: size_limit.filter(|&limit| limit != RLIM_INFINITY),
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn is_deleted(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// Appends all of `bytes`, normally in one write, or none of them.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        // Writing past the limit raises SIGXFSZ, which would kill a host that does not handle it.
        if let Some(limit) = self.size_limit
            && self.file.metadata()?.len() + bytes.len() as u64 > limit
        {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let mut written = 0;
        while written < bytes.len() {
            match self.file.write(&bytes[written..]) {
                Ok(0) => return Err(self.take_back(written, io::ErrorKind::WriteZero.into())),
                Ok(count) => written += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.take_back(written, error)),
            }
        }
        Ok(())
    }

    /// Removes a partial record, unless another writer has appended since.
    fn take_back(&mut self, written: usize, cause: io::Error) -> io::Error {
        if let (Ok(position), Ok(metadata)) = (self.file.stream_position(), self.file.metadata())
            && position == metadata.len()
        {
            let _ = self.file.set_len(position.saturating_sub(written as u64));
        }
        cause
    }
}
