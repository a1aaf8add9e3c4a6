//! Finding the dumps that belong to a recording.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::dump::Dump;
use super::survey::{Marker, ProcessId, Survey};
use crate::jitdump::file_name::{meta_path, pid_of_dump};
use crate::sys::files::{self, Root, shown};

/// A dump is created just before it is announced. A file further off than this, in nanoseconds, is
/// of another run.
const ANNOUNCEMENT_TOLERANCE: u64 = 60_000_000_000;
const DEEPEST_FOLDER: usize = 16;

/// Where to look besides the paths in the recording.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Dumps, or folders of them, that the user named.
    pub dumps: Vec<PathBuf>,
    /// The folder kept beside the recording.
    pub kept: Option<PathBuf>,
}

pub struct Found {
    pub dump: Dump<'static>,
    pub process: ProcessId,
    pub path: PathBuf,
    /// `path` is as we see it, rather than inside a container.
    pub is_local: bool,
}

/// Reads a dump, and the meta file beside it if there is one.
pub fn load(
    open: impl Fn(&Path) -> io::Result<std::fs::File>,
    path: &Path,
) -> Result<Dump<'static>> {
    // The dump first: the meta file is then at least as far along.
    let bytes = files::map(&open(path)?)?;
    let meta = open(&meta_path(path))
        .and_then(|file| files::map(&file))
        .ok();
    Ok(Dump::parse(bytes, meta)?)
}

fn load_local(path: &Path) -> Result<Dump<'static>> {
    let root = Root::ours()?;
    load(|path| root.open(&path.canonicalize()?), path)
}

fn list_dumps(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in path.read_dir()? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && depth < DEEPEST_FOLDER {
            // A folder that we may not read holds nothing that we could use.
            let _ = list_dumps(&entry.path(), depth + 1, found);
        } else if pid_of_dump(&entry.path()).is_some() {
            found.push(entry.path());
        }
    }
    Ok(())
}

pub fn find_all(
    survey: &Survey,
    sources: &Sources,
    is_monotonic: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Found>> {
    // Each with whether it was named itself, rather than found in a folder.
    let mut offered = Vec::new();
    for path in &sources.dumps {
        let mut inside = Vec::new();
        if path
            .metadata()
            .with_context(|| format!("cannot read --dump {}", path.display()))?
            .is_dir()
        {
            list_dumps(path, 0, &mut inside)
                .with_context(|| format!("cannot read --dump {}", path.display()))?;
            ensure!(
                !inside.is_empty(),
                "--dump {} holds no jit-PID.dump; name the folder that does",
                path.display()
            );
        } else {
            offered.push((path.clone(), true));
        }
        inside.sort();
        offered.extend(inside.into_iter().map(|path| (path, false)));
    }
    let mut kept = Vec::new();
    sources
        .kept
        .as_ref()
        .map(|folder| list_dumps(folder, 0, &mut kept));
    offered.extend(kept.into_iter().map(|path| (path, true)));

    let finder = Finder {
        survey,
        is_monotonic,
    };
    let (mut found, mut seen, mut missing) = (Vec::new(), Vec::<&Marker>::new(), Vec::new());
    for marker in &survey.markers {
        if !seen
            .iter()
            .any(|other| (other.process, &other.path) == (marker.process, &marker.path))
        {
            seen.push(marker);
            match finder.find(marker, &mut offered) {
                Ok(dump) => found.push(dump),
                Err(error) => missing.push((marker, error)),
            }
        }
    }
    for (path, is_named) in offered {
        match load_local(&path).and_then(|dump| finder.adopt(dump, &path, is_named)) {
            Ok(dump) => {
                missing.retain(|(marker, _)| marker.process != dump.process);
                found.push(dump);
            }
            Err(error) if is_named => {
                warnings.push(format!("cannot use {}: {error:#}", shown(&path)))
            }
            Err(_) => {}
        }
    }
    for (marker, error) in missing {
        let (path, pid) = (
            shown(&marker.path),
            survey.processes[marker.process as usize].pid,
        );
        warnings.push(format!("cannot use {path}: {error:#}. Generated code of process {pid} has no names; if the dump has moved, pass --dump PATH"));
    }
    for Found { dump, path, .. } in &found {
        if dump.dropped_records > 0 {
            warnings.push(format!(
                "the agent dropped {} records of {}, because its disk was too slow, so some code has no name. \
                 Choose a faster disk with the agent's option dir=PATH",
                dump.dropped_records,
                shown(path)
            ));
        }
        warnings.extend(dump.faults.first().map(|fault| {
            format!(
                "{} is damaged, so some names may be missing: {fault}",
                shown(path)
            )
        }));
    }
    Ok(found)
}

struct Finder<'a> {
    survey: &'a Survey,
    is_monotonic: bool,
}

impl Finder<'_> {
    /// How long before or after `time` the dump was created, if the clocks compare.
    fn distance(&self, dump: &Dump, time: u64) -> u64 {
        // Some writers, V8 among them, put the wall-clock time in the header; it lies beyond all
        // their records.
        let is_on_our_clock = dump
            .placements
            .last()
            .is_none_or(|last| dump.header.timestamp <= last.from);
        let compares =
            self.is_monotonic && time != 0 && !dump.header.arch_timestamps && is_on_our_clock;
        if compares {
            dump.header.timestamp.abs_diff(time)
        } else {
            0
        }
    }

    fn find(&self, marker: &Marker, offered: &mut Vec<(PathBuf, bool)>) -> Result<Found> {
        let found = |dump, path: &Path, is_local| Found {
            dump,
            process: marker.process,
            path: path.to_owned(),
            is_local,
        };
        let folder_name = |path: &Path| {
            path.parent()
                .and_then(Path::file_name)
                .map(ToOwned::to_owned)
        };
        // Every container's JVM may be pid 1, so the name alone does not decide.
        let best = (offered.iter().enumerate())
            .filter(|(_, (path, _))| path.file_name() == marker.path.file_name())
            .filter_map(|(position, (path, is_named))| {
                let dump = load_local(path).ok()?;
                let rank = (
                    folder_name(path) != folder_name(&marker.path),
                    self.distance(&dump, marker.time),
                );
                (*is_named || rank.1 <= ANNOUNCEMENT_TOLERANCE).then_some((rank, position, dump))
            })
            .min_by_key(|&(rank, ..)| rank);
        if let Some((_, position, dump)) = best {
            return Ok(found(dump, &offered.remove(position).0, true));
        }

        let is_this_run = |dump: Dump<'static>| {
            ensure!(
                self.distance(&dump, marker.time) <= ANNOUNCEMENT_TOLERANCE,
                "it is from another run"
            );
            Ok(dump)
        };
        let pid = self.survey.processes[marker.process as usize].pid;
        match Root::of_foreign(crate::base::Pid(pid))
            .map(|root| load(|path| root.open(path), &marker.path).and_then(is_this_run))
        {
            Some(Ok(dump)) => Ok(found(dump, &marker.path, false)),
            _ => load_local(&marker.path)
                .and_then(is_this_run)
                .map(|dump| found(dump, &marker.path, true)),
        }
    }

    /// Finds the process of a dump that no marker announces, by where its code lies.
    fn adopt(&self, dump: Dump<'static>, path: &Path, is_named: bool) -> Result<Found> {
        let address = dump
            .placements
            .first()
            .context("it holds no code")?
            .range
            .start;
        let hosts: Vec<_> = (0..).zip(&self.survey.processes).filter(|(_, process)| matches!(process.mappings.find(address, u64::MAX).0, Some(entry) if entry.value.is_none())).collect();
        let process = match (
            hosts
                .iter()
                .rfind(|(_, process)| process.pid == dump.header.pid),
            &hosts[..],
        ) {
            (Some(&(id, _)), _) => id,
            (None, &[(id, _)]) if is_named => id,
            _ => anyhow::bail!("no process of the recording has its code"),
        };
        Ok(Found {
            dump,
            process,
            path: path.to_owned(),
            is_local: true,
        })
    }
}
