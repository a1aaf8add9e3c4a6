//! The file of a recording. It is staged under another name, so that a failed start leaves the
//! earlier recording in place.

use std::path::{self, Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::capture::kept::KeptFiles;
use crate::formats::perfdata::Recording;
use crate::sys::files::{STAGING_PREFIX, kept_folder, with_suffix, without_path};

pub struct DataFile {
    destination: PathBuf,
    /// The staging folder lies beside the destination, so that a rename can move the recording
    /// there.
    staging: TempDir,
    has_rotated_old: bool,
    is_in_place: bool,
    /// Nothing may be kept before [`Self::rotate_old`].
    pub kept: KeptFiles,
}

impl DataFile {
    /// Fails now if the recording could not be put at `destination` later.
    pub fn new(destination: &Path) -> Result<Self> {
        let cannot_write = || {
            let path = destination.display();
            format!("cannot write {path}; name a file in a writable folder with --data")
        };
        let absolute = path::absolute(destination).with_context(cannot_write)?;
        ensure!(may_be_replaced(&absolute), cannot_write());
        let folder = absolute.parent().with_context(cannot_write)?;
        // The kernel tells of a dump by a path without links, which we compare with the
        // destination.
        let folder = folder.canonicalize().with_context(cannot_write)?;
        let name = absolute.file_name().with_context(cannot_write)?;
        let staging = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .tempdir_in(&folder)
            .map_err(without_path)
            .with_context(cannot_write)?;
        Ok(Self {
            destination: folder.join(name),
            kept: KeptFiles::new(&folder.join(name)),
            staging,
            has_rotated_old: false,
            is_in_place: false,
        })
    }

    /// A private folder that lasts until `commit`.
    pub fn scratch(&self) -> &Path {
        self.staging.path()
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    pub fn cannot_write(&self) -> String {
        let path = self.destination.display();
        format!("cannot write {path}. Free some space there, or name another disk with --data")
    }

    /// Where the recording is written until it is moved into place.
    pub fn staged(&self) -> PathBuf {
        self.scratch().join("perf.data")
    }

    /// Where the recording is now.
    pub fn current_path(&self) -> PathBuf {
        if self.is_in_place {
            self.destination.clone()
        } else {
            self.staged()
        }
    }

    /// Puts the recording in place, with its kept folder. `placed_agent` is as for
    /// [`KeptFiles::save`].
    pub fn commit(mut self, placed_agent: Option<&[u8]>) -> Result<()> {
        self.move_into_place()?;
        let saved = self.kept.save(placed_agent);
        saved.with_context(|| {
            format!(
                "cannot keep the JVM's files in {}; free some space",
                kept_folder(&self.destination).display()
            )
        })
    }

    /// Frees the recording's name and that of its kept folder. Like perf, this keeps the recording
    /// that was there with `.old` added to its name.
    pub fn rotate_old(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_rotated_old, true) {
            return Ok(());
        }
        let result = if self.destination.exists() {
            move_recording(&self.destination, &with_suffix(&self.destination, ".old"))
        } else {
            remove_kept_folder(&self.destination)
        };
        result.with_context(|| self.cannot_write())
    }

    pub fn move_into_place(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_in_place, true) {
            return Ok(());
        }
        self.rotate_old()?;
        fs::rename(self.staged(), &self.destination).with_context(|| self.cannot_write())
    }
}

/// We never replace a device, or a folder that is not a recording.
fn may_be_replaced(path: &Path) -> bool {
    let Ok(existing) = path.metadata() else {
        return true;
    };
    existing.is_file() || is_recording_folder(path)
}

/// `perf record --threads` makes a folder in place of a file.
fn is_recording_folder(path: &Path) -> bool {
    Recording::open_folder(path).is_ok()
}

/// Moves a recording together with its kept folder.
fn move_recording(from: &Path, to: &Path) -> io::Result<()> {
    // A rename can neither replace a folder with contents, nor put a folder over a file.
    if is_recording_folder(to) {
        fs::remove_dir_all(to)?;
    } else if from.is_dir() && to.is_file() {
        fs::remove_file(to)?;
    }
    fs::rename(from, to)?;

    remove_kept_folder(to)?;
    let kept = kept_folder(from);
    if kept.exists() {
        fs::rename(kept, kept_folder(to))?;
    }
    Ok(())
}

fn remove_kept_folder(recording: &Path) -> io::Result<()> {
    let kept = kept_folder(recording);
    if kept.exists() {
        fs::remove_dir_all(kept)?;
    }
    Ok(())
}
