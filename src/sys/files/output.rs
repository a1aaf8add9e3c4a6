//! An output that appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// How the name of an output starts until it is complete.
pub(super) const STAGING_PREFIX: &str = ".jitprof-";

pub enum Output {
    /// Renamed into place by `commit`, which replaces a symlink rather than following it.
    Staged(NamedTempFile, PathBuf),
    /// Standard output, a FIFO or a device.
    Stream(File),
}

impl Output {
    /// For a path that the user named, where `-` is standard output.
    pub fn named(path: &Path, mode: u32) -> Result<Self> {
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            return Ok(Self::Stream(
                io::stdout().as_fd().try_clone_to_owned()?.into(),
            ));
        }
        let output = match path.metadata() {
            Ok(existing) if !existing.is_file() => {
                File::options().write(true).open(path).map(Self::Stream)
            }
            _ => Self::staged(path, mode),
        };
        output.with_context(|| {
            format!(
                "cannot write {}; name a file in a writable folder with -o",
                path.display()
            )
        })
    }

    pub fn staged(path: &Path, mode: u32) -> io::Result<Self> {
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        // tempfile's errors would name the temporary file.
        let file = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder);
        Ok(Self::Staged(
            file.map_err(|error| error.kind())?,
            path.to_owned(),
        ))
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Staged(file, _) => file.as_file(),
            Self::Stream(file) => file,
        }
    }

    pub fn commit(self) -> io::Result<()> {
        match self {
            Self::Staged(file, path) => file.persist(path).map(drop).map_err(|error| error.error),
            Self::Stream(_) => Ok(()),
        }
    }

    /// Lets `write` produce the contents, and commits them.
    pub fn fill(
        self,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 18, self.file());
        write(&mut out).and_then(|()| out.flush())?;
        drop(out);
        self.commit()
    }
}
