//! Keeping two recordings that run at the same time from writing to the same file.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::cli::say;
use crate::sys::files::{STAGING_PREFIX, shown};

/// A file that `record` is going to write, and that no other `record` writes until the lock is
/// dropped.
pub struct OutputLock {
    pub path: PathBuf,
    _lock: Option<LockFile>,
}

impl OutputLock {
    /// Locks the file that the user has `named` with `flag`. Without one, locks `default`, or else
    /// the first of `perf-2.data`, `perf-3.data` and so on that is free.
    pub fn take(named: Option<PathBuf>, default: &str, flag: &str) -> Result<Self> {
        if let Some(path) = named {
            return Self::take_named(path, flag);
        }
        if let Some(lock) = Self::try_take(default.as_ref()) {
            return Ok(lock);
        }
        let (stem, extension) = default.split_once('.').unwrap_or((default, ""));
        let lock = (2u32..)
            .find_map(|number| Self::try_take(format!("{stem}-{number}.{extension}").as_ref()))
            .expect("some name is free");
        say(&format!(
            "another jitprof record is writing {default}, so this one writes {}",
            shown(&lock.path)
        ));
        Ok(lock)
    }

    pub fn take_named(path: PathBuf, flag: &str) -> Result<Self> {
        match Self::try_take(&path) {
            Some(lock) => Ok(lock),
            None => bail!(
                "another jitprof record is writing {}. Name another file with {flag}",
                shown(&path)
            ),
        }
    }

    /// `None` if another process has locked the file.
    fn try_take(path: &Path) -> Option<Self> {
        let is_shared = path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file());
        let lock = path.file_name().filter(|_| !is_shared).map(|name| {
            let lock_name: [OsString; 3] = [STAGING_PREFIX.into(), name.into(), ".lock".into()];
            LockFile::take(path.with_file_name(OsString::from_iter(lock_name)))
        });
        if let Some(Err(TryLockError::WouldBlock)) = lock {
            return None;
        }
        Some(Self {
            path: path.to_owned(),
            // After any other failure, whoever writes the file will say what is wrong with its folder.
            _lock: lock.and_then(Result::ok),
        })
    }
}

/// A file that exists only to be locked. An output cannot hold its own lock, since it may not exist
/// yet and is replaced by a rename.
pub struct LockFile {
    path: PathBuf,
    _file: File,
}

impl LockFile {
    pub fn take(path: PathBuf) -> Result<Self, TryLockError> {
        loop {
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_CREAT | libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(&path)
                .map_err(TryLockError::Error)?;
            file.try_lock()?;
            // The last holder may have removed the file between our two calls.
            if file.metadata().map_err(TryLockError::Error)?.nlink() > 0 {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
