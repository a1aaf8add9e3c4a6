//! Keeping two recordings that run at the same time from writing to the same file.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Say;
use crate::sys::files::{STAGING_PREFIX, shown};

/// A file that `record` is going to write, and that no other `record` writes while this exists.
pub struct Claim {
    pub path: PathBuf,
    _lock: Option<LockFile>,
}

impl Claim {
    /// Claims the file that the user has `named` with `flag`. Without one, it claims `default`, or
    /// else the first of `perf-2.data`, `perf-3.data` and so on that is free.
    pub fn take(named: Option<PathBuf>, default: &str, flag: &str, say: Say) -> Result<Self> {
        if let Some(path) = named {
            return match Self::try_take(&path) {
                Some(claim) => Ok(claim),
                None => bail!(
                    "another jitprof record is writing {}. Name another file with {flag}",
                    shown(&path)
                ),
            };
        }
        if let Some(claim) = Self::try_take(default.as_ref()) {
            return Ok(claim);
        }
        let (stem, extension) = default.split_once('.').unwrap_or((default, ""));
        let claim = (2u32..)
            .find_map(|number| Self::try_take(format!("{stem}-{number}.{extension}").as_ref()))
            .expect("some name is free");
        say(&format!(
            "another jitprof record is writing {default}, so this one writes {}",
            shown(&claim.path)
        ));
        Ok(claim)
    }

    /// `None` if another process has the file.
    fn try_take(path: &Path) -> Option<Self> {
        let is_shared = path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_file());
        let lock = match path.file_name() {
            Some(name) if !is_shared => {
                let lock_name: [OsString; 3] = [STAGING_PREFIX.into(), name.into(), ".lock".into()];
                LockFile::take(path.with_file_name(OsString::from_iter(lock_name)))
            }
            _ => Err(Refused::Impossible),
        };
        match lock {
            Err(Refused::Taken) => None,
            // Whoever writes the file will say what is wrong with its folder.
            lock => Some(Self {
                path: path.to_owned(),
                _lock: lock.ok(),
            }),
        }
    }
}

enum Refused {
    Taken,
    Impossible,
}

/// A hidden file beside the claimed one, which itself may not exist yet and is replaced by a rename.
struct LockFile {
    path: PathBuf,
    _file: File,
}

impl LockFile {
    fn take(path: PathBuf) -> Result<Self, Refused> {
        loop {
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_CREAT | libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(&path)
                .map_err(|_| Refused::Impossible)?;
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => Refused::Taken,
                TryLockError::Error(_) => Refused::Impossible,
            })?;
            // The last holder may have removed the file between our two calls.
            if file.metadata().map_err(|_| Refused::Impossible)?.nlink() > 0 {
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
