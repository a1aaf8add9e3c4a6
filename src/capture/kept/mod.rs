//! Keeping a process's files with its recording, for when they are gone: a container's files, a
//! temporary dump, and libraries that the JVM deletes after loading them or as it exits.
//!
//! An open file outlives its process, its mounts and its name. So a library is only held open while we
//! record, and is copied at the end if need be. A dump is linked or copied at once, and the copy grows
//! with it, so that the recording has its names even if we are killed.

mod library_poller;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use library_poller::{LibraryPoller, PolledJvms};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{geteuid, linkat};
use rustc_hash::FxHashSet;

use crate::base::Pid;
use crate::capture::attach::{AGENT_FILE_NAME, Target};
use crate::formats::protocol::dump_folder::{create_private, is_in_fallback_folder};
use crate::jitdump::file_name::{meta_path, pid_of_dump};
use crate::model::Change;
use crate::sys::files::{self, Output, Root, kept_file, kept_folder};
use crate::sys::procfs::{self, Mapping};
use crate::sys::rights::opener_for;

/// A JVM may be another user's, who must not be able to fill our disk. The agent's own limit is half of this.
const LARGEST_DUMP: u64 = 8 << 30;
const MOST_LIBRARY_BYTES: u64 = 4 << 30;
/// The unit in which the kernel tells how much disk a file takes.
const BLOCK_SIZE: u64 = 512;

/// A file as a process sees it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ProcessPath {
    pid: Pid,
    path: PathBuf,
}

/// A file that we can see ourselves. The inode tells it from a later file at the same path.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HostFile {
    path: PathBuf,
    inode: u64,
}

enum HeldFile {
    /// No report could find the file at its path, so it is always copied.
    Unreachable(File),
    /// The file is copied only if it has been deleted by the end. Processes that map the same file
    /// share one descriptor.
    InPlace(Rc<File>),
    /// The copy of the agent that we placed for the JVM and have removed, where we may not read it
    /// back.
    PlacedAgent,
    /// The file cannot be opened or needs no copy, and is not tried again.
    Skipped,
}

struct GrowingCopy {
    pid: Pid,
    original: File,
    copy: File,
}

#[derive(Default)]
pub struct KeptFiles {
    folder: PathBuf,
    /// The processes that have mapped a file since they were last polled. `None` if nothing tells of that.
    pub mappers: Option<FxHashSet<Pid>>,
    libraries: BTreeMap<ProcessPath, HeldFile>,
    open_on_host: BTreeMap<HostFile, Rc<File>>,
    /// For each dump, the path at which stock perf will find it.
    dumps: BTreeMap<ProcessPath, PathBuf>,
    /// A dump comes before its meta file, whose copy is therefore at least as far along.
    copies: Vec<GrowingCopy>,
    /// The dumps that are removed once they have been copied.
    fallback_dumps: Vec<(Target, PathBuf)>,
    /// Why a copy could not be started. [`Self::catch_up`] returns this error.
    failure: Option<io::Error>,
}

impl KeptFiles {
    pub fn new(recording: &Path) -> Self {
        Self {
            folder: kept_folder(recording),
            ..Self::default()
        }
    }

    pub fn note_mappings<'a>(&mut self, changes: impl Iterator<Item = &'a Change>) {
        let mappers = changes.filter_map(|change| match *change {
            Change::Map {
                pid, file: Some(_), ..
            }
            | Change::Dump { pid, .. } => Some(pid),
            _ => None,
        });
        if let Some(known) = &mut self.mappers {
            known.extend(mappers);
        }
    }

    /// Starts to keep a dump and its meta file, unless we do already. `dump` is the path that the JVM
    /// sees. Returns the path at which stock perf will find the dump. If a file cannot be read, a report
    /// says so.
    pub fn keep_dump(&mut self, pid: Pid, dump: &Path, is_temporary: bool) -> PathBuf {
        let key = ProcessPath {
            pid,
            path: dump.to_owned(),
        };
        if dump.starts_with(&self.folder) {
            return key.path;
        } else if let Some(stored) = self.dumps.get(&key) {
            return stored.clone();
        }
        for path in [dump, &meta_path(dump)] {
            if let Ok(original) = opener_for(pid).and_then(|open| open(path))
                && let Err(error) = self.start_copy(pid, original, path)
            {
                self.failure = Some(error);
            }
        }
        let stays_in_reach =
            !is_temporary && !is_in_fallback_folder(dump) && Root::of_foreign(pid).is_none();
        let stored = if stays_in_reach {
            dump.to_owned()
        } else {
            kept_file(&self.folder, pid, dump)
        };
        self.dumps.entry(key).or_insert(stored).clone()
    }

    /// Keeps a dump that we write ourselves, unless it is in the kept folder already.
    pub fn keep_own_dump(&mut self, pid: Pid, dump: &Path) -> io::Result<()> {
        if dump.starts_with(&self.folder) {
            return Ok(());
        }
        [dump, &meta_path(dump)]
            .into_iter()
            .try_for_each(|path| self.start_copy(pid, File::open(path)?, path))
    }

    /// Keeps a JVM's dump if that lies in a temporary folder, since the JVM could not reach ours.
    pub fn keep_fallback_dump(&mut self, pid: Pid, mappings: &[Mapping]) {
        let mut paths = mappings.iter().filter_map(|mapping| mapping.path.as_ref());
        if let Some(path) = paths.find(|path| is_in_fallback_folder(path))
            && self
                .fallback_dumps
                .iter()
                .all(|(target, known)| (target.pid, known) != (pid, path))
            && let Ok(target) = Target::open(pid)
            && self.keep_dump(pid, path, true).exists()
        {
            self.fallback_dumps.push((target, path.clone()));
        }
    }

    fn start_copy(&mut self, pid: Pid, original: File, path: &Path) -> io::Result<()> {
        let kept = self.prepare_path(pid, path)?;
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

    /// Copies what the dumps have gained, and closes those whose writers are gone.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        for growing in std::mem::take(&mut self.copies) {
            let may_grow = procfs::path(growing.pid, "").exists();
            files::extend_copy(
                &growing.copy,
                &growing.original,
                size_to_copy(&growing.original, LARGEST_DUMP)?,
            )?;
            if may_grow {
                self.copies.push(growing);
            }
        }
        Ok(())
    }

    /// Holds the libraries among the mappings of a JVM. `container` is that JVM, if only it can see
    /// its files.
    pub fn hold_libraries(&mut self, pid: Pid, mappings: &[Mapping], container: Option<&Target>) {
        for mapping in mappings.iter().filter(|mapping| mapping.is_executable) {
            let Some(path) = mapping.path.clone() else {
                continue;
            };
            let file = ProcessPath { pid, path };
            // A JVM maps its dump as if it were code. Dumps are left to `keep_dump`.
            if self.libraries.contains_key(&file) || pid_of_dump(&file.path).is_some() {
                continue;
            }
            let held = if mapping.is_deleted {
                Some(open_deleted(pid, mappings, mapping))
            } else if let Some(container) = container {
                container
                    .open_file(&file.path)
                    .ok()
                    .map(HeldFile::Unreachable)
            } else {
                self.open_in_place(&file.path, mapping.inode)
            };
            // A file that could not be opened may have been deleted just now, which the next poll
            // will show.
            if let Some(held) = held {
                self.libraries.insert(file, held);
            }
        }
    }

    fn open_in_place(&mut self, path: &Path, inode: u64) -> Option<HeldFile> {
        let identity = HostFile {
            path: path.to_owned(),
            inode,
        };
        if let Some(file) = self.open_on_host.get(&identity) {
            return Some(HeldFile::InPlace(Rc::clone(file)));
        }
        let file = Rc::new(Root::ours().ok()?.open(path).ok()?);
        self.open_on_host.insert(identity, Rc::clone(&file));
        Some(HeldFile::InPlace(file))
    }

    /// Completes the kept folder with whatever a report could not find otherwise. `placed_agent` is the
    /// library that we placed for a running JVM, if we did.
    pub fn save(mut self, placed_agent: Option<&[u8]>) -> io::Result<()> {
        self.catch_up()?;
        let mut room_left = BTreeMap::new();
        for (ProcessPath { pid, path }, held) in &self.libraries {
            let stage = || Output::staged(&self.prepare_path(*pid, path)?, 0o600);
            let original = match (held, placed_agent) {
                (HeldFile::Unreachable(file), _) => file,
                (HeldFile::InPlace(file), _) if file.metadata()?.nlink() == 0 => file,
                (HeldFile::PlacedAgent, Some(library)) => {
                    stage()?.fill(|out| out.write_all(library))?;
                    continue;
                }
                _ => continue,
            };
            let room = room_left.entry(*pid).or_insert(MOST_LIBRARY_BYTES);
            let (size, copy) = (size_to_copy(original, *room)?, stage()?);
            *room -= size.min(BLOCK_SIZE * original.metadata()?.blocks());
            files::extend_copy(copy.file(), original, size)?;
            copy.commit()?;
        }
        for (target, dump) in &self.fallback_dumps {
            target.remove_dump(dump);
        }
        Ok(())
    }

    /// Returns the path for the copy of a file, and makes the folders above it so that only we can read
    /// them.
    fn prepare_path(&self, pid: Pid, path: &Path) -> io::Result<PathBuf> {
        let kept = kept_file(&self.folder, pid, path);
        if let Some(folder) = kept.parent() {
            create_private(folder)?;
        }
        Ok(kept)
    }
}

/// Opens a file that is mapped but has no name any more.
fn open_deleted(pid: Pid, all: &[Mapping], mapping: &Mapping) -> HeldFile {
    if let Some(file) = files::open_mapped_elf(pid, all, mapping) {
        HeldFile::Unreachable(file)
    } else if mapping.file_name() == AGENT_FILE_NAME {
        HeldFile::PlacedAgent
    } else {
        HeldFile::Skipped
    }
}

/// As much of the file as it has now, since its owner may go on adding to it.
fn size_to_copy(file: &File, limit: u64) -> io::Result<u64> {
    let size = file.metadata()?.len();
    if size > limit {
        let cause =
            format!("a process has a file of {size} bytes, and only {limit} more are kept for it");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(size)
}
