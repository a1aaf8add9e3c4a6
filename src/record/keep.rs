//! Keeping a process's files with its recording, for when they are gone: a container's files, a
//! temporary dump, and libraries that the JVM deletes after loading them or as it exits.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::attach::{Target, is_jvm};
use crate::jitdump::file_name::pid_of_dump;
use crate::sys::clock::CpuTimer;
use crate::sys::files::{self, Output, Root, kept_file};
use crate::sys::procfs::{self, Mapping};

/// Between looks at the processes we pause for this many times the CPU time of the last one, and at
/// least this long.
const PAUSE_FACTOR: u32 = 200;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// A file as a process sees it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ProcessPath {
    pid: u32,
    path: PathBuf,
}

/// An open file outlives its process, its mounts and its name.
enum Held {
    /// No report could find it at its path.
    Unreachable(File),
    /// It is copied only if it has been deleted by the end. Processes that map the same file share
    /// this.
    InPlace(Rc<File>),
    /// The copy of the agent that we placed for the JVM and have removed, where we may not read it
    /// back.
    Agent,
    /// It could not be opened, and we do not try again.
    Missing,
}

#[derive(Default)]
pub struct Keeper {
    /// A dump sorts before its meta file, whose copy is therefore at least as far along.
    files: BTreeMap<ProcessPath, Held>,
    /// By path and inode.
    in_place: BTreeMap<(PathBuf, u64), Rc<File>>,
    next_look: Option<Instant>,
}

impl Keeper {
    pub fn hold_dump(&mut self, target: &Target, dump: &Path) -> io::Result<()> {
        for path in [dump.to_owned(), dump.with_extension("meta")] {
            let file = target.open_file(&path)?;
            self.files.insert(
                ProcessPath {
                    pid: target.pid,
                    path,
                },
                Held::Unreachable(file),
            );
        }
        Ok(())
    }

    /// Calls `look`, unless it was called too recently.
    pub fn now_and_then(&mut self, look: impl FnOnce(&mut Self)) {
        let start = Instant::now();
        if self.next_look.is_none_or(|next| start >= next) {
            let timer = CpuTimer::start();
            look(self);
            self.next_look = Some(start + SHORTEST_PAUSE.max(PAUSE_FACTOR * timer.used()));
        }
    }

    /// Holds the libraries that a JVM has loaded so far.
    pub fn hold_libraries(&mut self, target: &Target) {
        let mappings = procfs::mappings(target.pid).unwrap_or_default();
        self.hold_mapped(target.pid, &mappings, target.is_foreign.then_some(target));
    }

    /// The same for every JVM among a process of ours and its descendants.
    pub fn hold_libraries_below(&mut self, pid: u32) {
        let mut processes = vec![pid];
        while let Some(pid) = processes.pop() {
            processes.extend(procfs::children(pid));
            let mappings = procfs::mappings(pid).unwrap_or_default();
            if is_jvm(&mappings) {
                self.hold_mapped(pid, &mappings, None);
            }
        }
    }

    /// `container` is the process, if only it can see its files.
    fn hold_mapped(&mut self, pid: u32, mappings: &[Mapping], container: Option<&Target>) {
        for mapping in mappings.iter().filter(|mapping| mapping.is_executable) {
            let Some(path) = &mapping.path else { continue };
            let Entry::Vacant(entry) = self.files.entry(ProcessPath {
                pid,
                path: path.clone(),
            }) else {
                continue;
            };
            let held = if mapping.is_deleted {
                let is_agent = mapping.file_name() == "libjitprof.so";
                files::open_mapped_elf(pid, mappings, mapping)
                    .map(Held::Unreachable)
                    .or(is_agent.then_some(Held::Agent))
            } else if let Some(container) = container {
                container.open_file(path).ok().map(Held::Unreachable)
            } else if pid_of_dump(path).is_some() {
                Some(Held::Missing)
            } else {
                open_once(&mut self.in_place, path, mapping.inode).map(Held::InPlace)
            };
            match held {
                Some(held) => _ = entry.insert(held),
                None if mapping.is_deleted => _ = entry.insert(Held::Missing),
                // It may have been deleted just now, which the next look will show.
                None => {}
            }
        }
    }

    /// `agent` is the library that we placed for a running JVM.
    pub fn save(self, folder: &Path, agent: &[u8]) -> io::Result<()> {
        for (ProcessPath { pid, path }, held) in &self.files {
            let create = || {
                let copy = kept_file(folder, *pid, path);
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(copy.parent().unwrap_or(folder))?;
                Output::staged(&copy, 0o600)
            };
            match held {
                Held::Unreachable(file) => copy_file(file, create()?)?,
                Held::InPlace(file) if file.metadata()?.nlink() == 0 => copy_file(file, create()?)?,
                Held::Agent if !agent.is_empty() => create()?.fill(|out| out.write_all(agent))?,
                Held::InPlace(_) | Held::Agent | Held::Missing => {}
            }
        }
        Ok(())
    }
}

fn open_once(
    open: &mut BTreeMap<(PathBuf, u64), Rc<File>>,
    path: &Path,
    inode: u64,
) -> Option<Rc<File>> {
    let file = match open.entry((path.to_owned(), inode)) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Rc::new(Root::ours().ok()?.open(path).ok()?)),
    };
    Some(Rc::clone(file))
}

/// Copies as much as the file has now, since a dump may be growing.
fn copy_file(mut file: &File, copy: Output) -> io::Result<()> {
    file.rewind()?;
    copy.fill(|out| io::copy(&mut file.take(file.metadata()?.len()), out).map(drop))
}
