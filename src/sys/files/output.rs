//! An output that appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// How the name of an output starts until it is complete.
pub const STAGING_PREFIX: &str = ".jitprof-";
const BUFFER_SIZE: usize = 256 << 10;

pub enum Output {
    /// A temporary file, and the path to which `commit` renames it. A rename replaces a symlink
    /// rather than following it.
    Staged(NamedTempFile, PathBuf),
    /// Standard output, a FIFO or a device.
    Stream(File),
}

impl Output {
    /// Opens a path that the user named, where `-` is standard output. A new file gets the
    /// permissions `mode`, less the umask.
    pub fn named(path: &Path, mode: u32) -> Result<Self> {
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            let descriptor = io::stdout().as_fd().try_clone_to_owned()?;
            return Ok(Self::Stream(descriptor.into()));
        }
        let is_stream = path.metadata().is_ok_and(|existing| !existing.is_file());
        let output = if is_stream {
            File::options().write(true).open(path).map(Self::Stream)
        } else {
            Self::staged(path, mode)
        };
        output.with_context(|| {
            let path = path.display();
            format!("cannot write {path}; name a file in a writable folder with -o")
        })
    }

    /// Starts a file that takes the name `path` once it is committed.
    pub fn staged(path: &Path, mode: u32) -> io::Result<Self> {
        // If the library opened the file, an error would name the temporary file in place of the
        // cause.
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(mode);
        let file = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .make_in(folder_of(path), |staged| options.open(staged))?;
        Ok(Self::Staged(file, path.to_owned()))
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Staged(file, _) => file.as_file(),
            Self::Stream(file) => file,
        }
    }

    /// Gives a staged file its name. One that is dropped without this is removed.
    pub fn commit(self) -> io::Result<()> {
        if let Self::Staged(file, path) = self {
            file.persist(path)?;
        }
        Ok(())
    }

    /// Lets `write` produce the contents, and commits them.
    pub fn fill(
        self,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, self.file());
        write(&mut out)?;
        out.flush()?;
        drop(out);
        self.commit()
    }
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// Keeps only the kind of an error from `tempfile`. Its text would name the temporary file, which
/// means nothing to the user.
pub fn without_path(error: io::Error) -> io::Error {
    match error.kind() {
        // The kind's own text is "entity not found".
        io::ErrorKind::NotFound => io::Error::from_raw_os_error(libc::ENOENT),
        kind => kind.into(),
    }
}
