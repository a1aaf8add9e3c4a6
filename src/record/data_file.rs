//! A recording that takes its name only when it is complete.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::keep::Keeper;
use crate::sys::files::kept_folder;

pub struct DataFile {
    destination: PathBuf,
    staging: TempDir,
}

impl DataFile {
    pub fn new(destination: &Path) -> Result<Self> {
        let cannot = || {
            format!(
                "cannot write {}; name a file in a writable folder with --data",
                destination.display()
            )
        };
        let absolute = std::path::absolute(destination).with_context(cannot)?;
        ensure!(
            absolute
                .metadata()
                .map_or(true, |existing| existing.is_file()
                    || is_recording_folder(&absolute)),
            cannot()
        );
        let staging = tempfile::Builder::new()
            .prefix(".jitprof-")
            .tempdir_in(absolute.parent().with_context(cannot)?);
        Ok(Self {
            staging: staging
                .map_err(|error| std::io::Error::from(error.kind()))
                .with_context(cannot)?,
            destination: absolute,
        })
    }

    /// A private folder that lasts until `commit`.
    pub fn scratch(&self) -> &Path {
        self.staging.path()
    }

    pub fn staged(&self) -> PathBuf {
        self.scratch().join("perf.data")
    }

    /// Puts the recording in place, with the files that `keeper` holds. `agent` is as for
    /// `Keeper::save`.
    ///
    /// Like perf, this keeps the recording that was there with `.old` added to its name.
    pub fn commit(self, keeper: Keeper, agent: &[u8]) -> Result<()> {
        // The recording is worth having even if its files cannot be kept.
        let saved = keeper.save(&kept_folder(&self.staged()), agent);
        let mut old = self.destination.clone().into_os_string();
        old.push(".old");
        let moved = if self.destination.exists() {
            move_recording(&self.destination, old.as_ref())
        } else {
            Ok(())
        };
        moved
            .and_then(|()| move_recording(&self.staged(), &self.destination))
            .with_context(|| format!("cannot write {}", self.destination.display()))?;
        saved.with_context(|| {
            format!(
                "cannot keep the JVM's files in {}; free some space",
                kept_folder(&self.destination).display()
            )
        })
    }
}

fn is_recording_folder(path: &Path) -> bool {
    crate::formats::perfdata::Recording::open_folder(path).is_ok()
}

fn move_recording(from: &Path, to: &Path) -> std::io::Result<()> {
    // `perf record --threads` makes a folder, which a rename can neither replace nor put over a
    // file.
    if is_recording_folder(to) {
        fs::remove_dir_all(to)?;
    } else if from.is_dir() && to.is_file() {
        fs::remove_file(to)?;
    }
    fs::rename(from, to)?;
    if kept_folder(to).exists() {
        fs::remove_dir_all(kept_folder(to))?;
    }
    if kept_folder(from).exists() {
        fs::rename(kept_folder(from), kept_folder(to))
    } else {
        Ok(())
    }
}
