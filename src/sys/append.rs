//! A file that grows by whole records.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

#[derive(Debug)]
pub struct AppendFile {
    file: File,
    /// What `ulimit -f` allowed when the file was opened, in bytes.
    size_limit: Option<u64>,
}

impl AppendFile {
    /// Creates a file that only its owner can read. Fails if the path exists, even as a symlink.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .append(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        Ok(Self::new(file))
    }

    /// Takes a file opened for append.
    pub fn new(file: File) -> Self {
        Self {
            file,
            size_limit: file_size_limit(),
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether the file has lost its last name, so that nobody can open it any more.
    pub fn is_deleted(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|metadata| metadata.nlink() == 0)
    }

    /// Appends all of `bytes`, normally in one write, or none of them.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.check_room_for(bytes)?;
        let mut written = 0;
        while written < bytes.len() {
            match self.write_some(&bytes[written..]) {
                Ok(count) => written += count,
                Err(error) => {
                    self.take_back(written);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Writing past the limit raises SIGXFSZ, which would kill a host that does not handle it.
    fn check_room_for(&self, bytes: &[u8]) -> io::Result<()> {
        if let Some(limit) = self.size_limit
            && self.file.metadata()?.len() + bytes.len() as u64 > limit
        {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        Ok(())
    }

    /// Writes at least one byte, and says how many.
    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    /// Removes the bytes of a partial record, unless another writer has appended since.
    fn take_back(&mut self, written: usize) {
        if let Ok(position) = self.file.stream_position()
            && let Ok(metadata) = self.file.metadata()
            && position == metadata.len()
        {
            let _ = self.file.set_len(position.saturating_sub(written as u64));
        }
    }
}

impl Write for AppendFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn file_size_limit() -> Option<u64> {
    let (soft_limit, _) = getrlimit(Resource::RLIMIT_FSIZE).ok()?;
    (soft_limit != RLIM_INFINITY).then_some(soft_limit)
}
