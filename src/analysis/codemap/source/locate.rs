//! Finding the dumps that belong to a recording's processes.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::analysis::codemap::CodeMap;
use crate::analysis::codemap::dump::{ANNOUNCEMENT_TOLERANCE, DumpBytes, may_be_monotonic};
use crate::analysis::codemap::processes::{Backing, ProcessId, Processes};
use crate::base::{Address, Time};
use crate::jitdump::file_name::pid_of_dump;
use crate::jitdump::{self, Payload};
use crate::sys::files::{Root, shown};
use crate::sys::rights::opener_for;

const DEEPEST_FOLDER: usize = 16;

/// Where to search for files, besides the paths that the processes used.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    /// Dumps, or folders of them, that the user named.
    pub dumps: Vec<PathBuf>,
    /// The folder kept beside the recording.
    pub kept: Option<PathBuf>,
}

/// A process has said where its dump is.
pub struct Announcement {
    pub process: ProcessId,
    pub path: PathBuf,
    pub time: Time,
}

/// Which process a dump belongs to, and where it was found.
pub struct Provenance {
    pub process: ProcessId,
    pub path: PathBuf,
    /// Whether files beside `path` would last. A container's do not, and the kept folder makes way
    /// for the next recording's.
    pub has_lasting_folder: bool,
    /// When the process announced the dump. `Time::ORIGIN` if before the recording, or never.
    pub announced: Time,
}

/// An open dump whose header is sound.
pub struct Candidate {
    pub bytes: DumpBytes,
    header: jitdump::Header,
}

/// A dump in one of the search paths.
struct FoundDump {
    path: PathBuf,
    /// The dump is known to belong to the recording, rather than only to lie in a folder that was
    /// named.
    is_certain: bool,
    /// The dump is in the kept folder.
    is_kept: bool,
}

pub struct Locator {
    /// The dumps in the search paths that have not been matched to a process yet.
    found_dumps: Vec<FoundDump>,

    is_clock_monotonic: bool,
}

impl Locator {
    /// Fails if a path that the user has named is of no use.
    pub fn new(paths: &SearchPaths, is_clock_monotonic: bool) -> Result<Self> {
        let mut found_dumps = Vec::new();
        for path in &paths.dumps {
            let cannot_read = || format!("cannot read --dump {}", path.display());
            if !path.metadata().with_context(cannot_read)?.is_dir() {
                found_dumps.push(FoundDump {
                    path: path.clone(),
                    is_certain: true,
                    is_kept: false,
                });
                continue;
            }
            let inside = dumps_below(path, 0).with_context(cannot_read)?;
            ensure!(
                !inside.is_empty(),
                "--dump {} holds no jit-PID.dump; name the folder that does",
                path.display()
            );
            found_dumps.extend(inside.into_iter().map(|path| FoundDump {
                path,
                is_certain: false,
                is_kept: false,
            }));
        }
        if let Some(folder) = &paths.kept {
            let kept = dumps_below(folder, 0).unwrap_or_default();
            found_dumps.extend(kept.into_iter().map(|path| FoundDump {
                path,
                is_certain: true,
                is_kept: true,
            }));
        }
        Ok(Self {
            found_dumps,

            is_clock_monotonic,
        })
    }

    /// Opens the dumps that have been announced since the last call. A dump that no process announces
    /// is placed by the mappings of all processes, so the map should have had those.
    pub fn find_all(&mut self, map: &mut CodeMap) -> Vec<(Provenance, Candidate)> {
        let mut found = Vec::new();
        let mut missing = Vec::new();
        for announcement in std::mem::take(&mut map.announced) {
            match self.find(&announcement, &map.processes) {
                Ok(dump) => found.push(dump),
                Err(error) => missing.push((announcement, error)),
            }
        }
        for unannounced in self.found_dumps.drain(..) {
            match find_owner(&unannounced, &map.processes) {
                Ok((process, dump)) => {
                    missing.retain(|(announcement, _)| announcement.process != process);
                    let provenance = Provenance {
                        process,
                        path: unannounced.path,
                        has_lasting_folder: !unannounced.is_kept,
                        announced: Time::ORIGIN,
                    };
                    found.push((provenance, dump));
                }
                Err(error) if unannounced.is_certain => {
                    let path = shown(&unannounced.path);
                    map.warnings.add(format!("cannot use {path}: {error:#}"));
                }
                Err(_) => {}
            }
        }
        for (announcement, error) in missing {
            map.warnings.add(format!(
                "cannot use {}: {error:#}. Generated code of process {} has no names; if the dump \
                 has moved, pass --dump PATH",
                shown(&announcement.path),
                map.processes.get(announcement.process).pid
            ));
        }
        found
    }

    /// Finds the dump that was announced.
    fn find(
        &mut self,
        announcement: &Announcement,
        processes: &Processes,
    ) -> Result<(Provenance, Candidate)> {
        let provenance = |path: &Path, has_lasting_folder| Provenance {
            process: announcement.process,
            path: path.to_owned(),
            has_lasting_folder,
            announced: announcement.time,
        };
        if let Some((found, dump)) = self.take_best_match(announcement) {
            let original = Candidate::open_local(&announcement.path);
            let is_copy = found.is_kept
                && found.path.canonicalize().ok() != announcement.path.canonicalize().ok()
                && original.is_ok_and(|original| original.header == dump.header);
            let provenance = if is_copy {
                provenance(&announcement.path, true)
            } else {
                provenance(&found.path, !found.is_kept)
            };
            return Ok((provenance, dump));
        }
        let path = &announcement.path;
        let pid = processes.get(announcement.process).pid;
        let is_local = Root::of_foreign(pid).is_none();
        if let Ok(open_file) = opener_for(pid)
            && let Ok(dump) = Candidate::open(open_file, path)
            && self.is_of_this_run(&dump, announcement.time)
        {
            return Ok((provenance(path, is_local), dump));
        }
        let dump = Candidate::open_local(path)?;
        if self.is_of_this_run(&dump, announcement.time) {
            return Ok((provenance(path, true), dump));
        }
        ensure!(dump.bytes.meta.is_none(), "it is from another run");
        bail!(
            "it is from another run, or its writer uses another clock. If it is from this run, \
             name that file with --dump"
        )
    }

    /// Every container's JVM may be pid 1, so a dump's name alone does not decide. We prefer one in
    /// a folder of the announced name, and then the one made closest to the announcement.
    fn take_best_match(&mut self, announcement: &Announcement) -> Option<(FoundDump, Candidate)> {
        let folder_name = |path: &Path| {
            path.parent()
                .and_then(Path::file_name)
                .map(ToOwned::to_owned)
        };
        let mut best = None;
        for (position, found) in self.found_dumps.iter().enumerate() {
            if found.path.file_name() != announcement.path.file_name() {
                continue;
            }
            let Ok(dump) = Candidate::open_local(&found.path) else {
                continue;
            };
            if !found.is_certain && !self.is_of_this_run(&dump, announcement.time) {
                continue;
            }
            let is_in_other_folder = folder_name(&found.path) != folder_name(&announcement.path);
            let rank = (is_in_other_folder, self.distance(&dump, announcement.time));
            if best.as_ref().is_none_or(|(fewest, _, _)| rank < *fewest) {
                best = Some((rank, position, dump));
            }
        }
        let (_, position, dump) = best?;
        Some((self.found_dumps.remove(position), dump))
    }

    fn is_of_this_run(&self, dump: &Candidate, announced: Time) -> bool {
        self.distance(dump, announced) <= ANNOUNCEMENT_TOLERANCE
    }

    /// How long before or after its announcement the dump was created. Zero if we cannot tell.
    fn distance(&self, dump: &Candidate, announced: Time) -> Duration {
        if !self.is_clock_monotonic || announced == Time::ORIGIN || !dump.has_monotonic_header() {
            return Duration::ZERO;
        }
        let created = Time(dump.header.timestamp);
        created.since(announced).max(announced.since(created))
    }
}

/// Finds the process of a dump that none has announced, by where the dump's code lies.
fn find_owner(found: &FoundDump, processes: &Processes) -> Result<(ProcessId, Candidate)> {
    let dump = Candidate::open_local(&found.path)?;
    let address = dump.first_address().context("it holds no code")?;
    let mut owners = Vec::new();
    for (id, process) in &processes.all {
        let mapping = process.mappings.find(address, Time::NEVER).found;
        if mapping.is_some_and(|mapping| mapping.value == Backing::Anonymous) {
            owners.push(id);
        }
    }
    // A process in a container has another pid than the one in its dump.
    let with_its_pid = owners
        .iter()
        .rfind(|&&id| processes.get(id).pid.0 == dump.header.pid);
    match (with_its_pid, &owners[..]) {
        (Some(&id), _) => Ok((id, dump)),
        (None, &[only]) if found.is_certain => Ok((only, dump)),
        _ => bail!("no process of the recording has its code"),
    }
}

/// The dumps in a folder and its subfolders, sorted by path.
fn dumps_below(folder: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let mut dumps = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && depth < DEEPEST_FOLDER {
            // A folder that we may not read holds nothing that we could use.
            dumps.extend(dumps_below(&entry.path(), depth + 1).unwrap_or_default());
        } else if pid_of_dump(&entry.path()).is_some() {
            dumps.push(entry.path());
        }
    }
    dumps.sort();
    Ok(dumps)
}

impl Candidate {
    fn open(open_file: impl Fn(&Path) -> io::Result<File>, path: &Path) -> Result<Self> {
        let bytes = DumpBytes::open(open_file, path)?;
        let header = *jitdump::Reader::new(&bytes.dump)?.header();
        Ok(Self { bytes, header })
    }

    fn open_local(path: &Path) -> Result<Self> {
        let open_file = |path: &Path| Root::ours()?.open(&path.canonicalize()?);
        Self::open(open_file, path)
    }

    fn records(&self) -> impl Iterator<Item = jitdump::Record<'_>> {
        jitdump::Reader::new(&self.bytes.dump)
            .into_iter()
            .flatten()
            .flatten()
    }

    fn first_address(&self) -> Option<Address> {
        self.records().find_map(|record| match record.payload {
            Payload::Load(load) => Some(Address(load.address)),
            _ => None,
        })
    }

    /// Some writers, V8 among them, put the wall-clock time in the header. Such a time lies beyond
    /// all their records, unless those are on the wall clock too. Other writers leave all times at
    /// zero.
    fn has_monotonic_header(&self) -> bool {
        let mut records = self.records().peekable();
        let is_empty = records.peek().is_none();
        let precedes_a_record = records.any(|record| self.header.timestamp <= record.timestamp);
        !self.header.arch_timestamps
            && may_be_monotonic(self.header.timestamp)
            && (is_empty || precedes_a_record)
    }
}
