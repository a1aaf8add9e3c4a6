//! Keeping each dump with the recording while both grow, so that the recording has its names even
//! if we are killed, or the dump is removed.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{geteuid, linkat};
use rustc_hash::FxHashMap;

use crate::base::Pid;
use crate::formats::protocol::dump_folder::is_in_fallback_folder;
use crate::jitdump::file_name::meta_path;
use crate::sys::files::{Root, kept_file, kept_folder};
use crate::sys::procfs;
use crate::sys::rights::opener_for;

pub struct KeptDumps {
    folder: PathBuf,
    /// By its place in that folder, the path that the recording has for each dump.
    stored_paths: FxHashMap<PathBuf, PathBuf>,
    /// A dump comes before its meta file, whose copy is therefore at least as far along.
    copies: Vec<GrowingCopy>,
    failure: Option<io::Error>,
}

struct GrowingCopy {
    pid: Pid,
    original: File,
    copy: File,
}

impl KeptDumps {
    pub fn new(recording: &Path) -> Self {
        Self {
            folder: kept_folder(recording),
            stored_paths: FxHashMap::default(),
            copies: Vec::new(),
            failure: None,
        }
    }

    /// Starts to keep a dump, unless we do already. Returns the path at which stock perf will find
    /// it. If it cannot be read, a report says so.
    pub fn add(&mut self, pid: Pid, dump: &Path, is_temporary: bool) -> PathBuf {
        if dump.starts_with(&self.folder) {
            return dump.to_owned();
        }
        let kept = kept_file(&self.folder, pid, dump);
        if let Some(stored) = self.stored_paths.get(&kept) {
            return stored.clone();
        }
        for path in [dump, &meta_path(dump)] {
            if let Ok(original) = opener_for(pid).and_then(|open| open(path))
                && let Err(error) = self.keep(pid, original, path)
            {
                self.failure = Some(error);
            }
        }
        let stays_in_reach =
            !is_temporary && !is_in_fallback_folder(dump) && Root::of_foreign(pid).is_none();
        let stored = if stays_in_reach {
            dump.to_owned()
        } else {
            kept.clone()
        };
        self.stored_paths.insert(kept, stored.clone());
        stored
    }

    fn keep(&mut self, pid: Pid, original: File, path: &Path) -> io::Result<()> {
        let kept = kept_file(&self.folder, pid, path);
        if let Some(folder) = kept.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)?;
        }
        // A link takes no room, but would let another user change what we have recorded.
        let is_ours = original.metadata()?.uid() == geteuid().as_raw();
        let follow = AtFlags::AT_SYMLINK_FOLLOW;
        if is_ours && linkat(AT_FDCWD, &Root::path_of(&original), AT_FDCWD, &kept, follow).is_ok() {
            return Ok(());
        }
        let copy = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&kept)?;
        self.copies.push(GrowingCopy {
            pid,
            original,
            copy,
        });
        Ok(())
    }

    /// Copies what the files have gained, and closes those whose writers are gone.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        for mut growing in std::mem::take(&mut self.copies) {
            let may_grow = procfs::path(growing.pid, "").exists();
            io::copy(&mut growing.original, &mut growing.copy)?;
            if may_grow {
                self.copies.push(growing);
            }
        }
        Ok(())
    }
}
