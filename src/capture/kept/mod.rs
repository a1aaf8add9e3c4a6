//! Keeping a process's files with its recording, for when they are gone: a container's files, a
//! temporary dump, and libraries that the JVM deletes after loading them or as it exits.
//!
//! An open file outlives its process, its mounts and its name. So we only hold files open while
//! we record, and copy them at the end.

mod dumps;
mod library_watch;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use dumps::KeptDumps;
pub use library_watch::{LibraryWatch, WatchedJvms};

use crate::base::Pid;
use crate::capture::attach::{AGENT_FILE_NAME, Target};
use crate::formats::protocol::dump_folder::is_in_fallback_folder;
use crate::jitdump::file_name::{meta_path, pid_of_dump};
use crate::sys::files::{self, Output, Root, kept_file};
use crate::sys::procfs::Mapping;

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
    /// No report could find it at its path, so it is always copied.
    Unreachable(File),
    /// It is copied only if it has been deleted by the end. Processes that map the same file share
    /// one descriptor.
    InPlace(Rc<File>),
    /// The copy of the agent that we placed for the JVM and have removed, where we may not read it
    /// back.
    PlacedAgent,
    /// It cannot be opened or needs no copy, and we do not look at it again.
    Skipped,
}

#[derive(Default)]
pub struct Keeper {
    /// Files are copied in this order. A dump sorts before its meta file, whose copy is therefore
    /// at least as far along.
    files: BTreeMap<ProcessPath, HeldFile>,
    open_on_host: BTreeMap<HostFile, Rc<File>>,
    /// The dumps that are removed once they have been copied.
    fallback_dumps: Vec<(Target, PathBuf)>,
}

impl Keeper {
    /// Holds a dump and its meta file. `dump` is the path that the JVM sees.
    pub fn hold_dump(&mut self, target: &Target, dump: &Path) -> io::Result<()> {
        let pid = target.pid;
        for path in [dump.to_owned(), meta_path(dump)] {
            let held = HeldFile::Unreachable(target.open_file(&path)?);
            self.files.insert(ProcessPath { pid, path }, held);
        }
        Ok(())
    }

    /// Holds a JVM's dump if that lies in a temporary folder, since the JVM could not reach ours.
    pub fn hold_fallback_dump(&mut self, pid: Pid, mappings: &[Mapping]) {
        let mut paths = mappings.iter().filter_map(|mapping| mapping.path.clone());
        if let Some(path) = paths.find(|path| is_in_fallback_folder(path))
            && let dump = (ProcessPath { pid, path })
            && !self.files.contains_key(&dump)
            && let Ok(target) = Target::open(pid)
            && self.hold_dump(&target, &dump.path).is_ok()
        {
            self.fallback_dumps.push((target, dump.path));
        }
    }

    /// Holds the libraries among the mappings of a JVM. `container` is that JVM, if only it can see
    /// its files.
    pub fn hold_libraries(&mut self, pid: Pid, mappings: &[Mapping], container: Option<&Target>) {
        for mapping in mappings.iter().filter(|mapping| mapping.is_executable) {
            let Some(path) = mapping.path.clone() else {
                continue;
            };
            let file = ProcessPath { pid, path };
            // A JVM maps its dump as if it were code. Whether that is kept is not for us to decide.
            if self.files.contains_key(&file) || pid_of_dump(&file.path).is_some() {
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
            // A file that could not be opened may have been deleted just now, which the next look
            // will show.
            if let Some(held) = held {
                self.files.insert(file, held);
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

    /// Copies to the kept folder `folder` whatever a report could not find otherwise.
    /// `placed_agent` is the library that we placed for a running JVM, if we did.
    pub fn save(self, folder: &Path, placed_agent: Option<&[u8]>) -> io::Result<()> {
        for (ProcessPath { pid, path }, held) in &self.files {
            let copy = kept_file(folder, *pid, path);
            match held {
                HeldFile::Unreachable(file) => copy_file(file, &copy)?,
                HeldFile::InPlace(file) => {
                    let is_deleted = file.metadata()?.nlink() == 0;
                    if is_deleted {
                        copy_file(file, &copy)?;
                    }
                }
                HeldFile::PlacedAgent => {
                    if let Some(library) = placed_agent {
                        create_private(&copy)?.fill(|out| out.write_all(library))?;
                    }
                }
                HeldFile::Skipped => {}
            }
        }
        for (target, dump) in &self.fallback_dumps {
            target.remove_dump(dump);
        }
        Ok(())
    }
}

/// Gets at a file that is mapped but has no name any more.
fn open_deleted(pid: Pid, all: &[Mapping], mapping: &Mapping) -> HeldFile {
    if let Some(file) = files::open_mapped_elf(pid, all, mapping) {
        HeldFile::Unreachable(file)
    } else if mapping.file_name() == AGENT_FILE_NAME {
        HeldFile::PlacedAgent
    } else {
        HeldFile::Skipped
    }
}

/// Copies as much as the file has now, since a dump may be growing.
fn copy_file(mut file: &File, copy: &Path) -> io::Result<()> {
    let output = create_private(copy)?;
    file.rewind()?;
    let mut contents = file.take(file.metadata()?.len());
    output.fill(|out| io::copy(&mut contents, out).map(drop))
}

/// Starts a file, and makes the folders above it, so that only we can read them.
fn create_private(path: &Path) -> io::Result<Output> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    Output::staged(path, 0o600)
}
