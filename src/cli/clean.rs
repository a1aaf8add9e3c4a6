//! `jitprof clean`: removing the dumps of JVMs that are gone, and the images that were made from
//! them.
//!
//! We know a dump for ours by its meta file, so the dumps of other JITs are left alone.

use std::cmp::Reverse;
use std::fs::{self, File, FileType};
use std::io;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::say;
use crate::base::Pid;
use crate::base::units::{parse_duration, parse_size};
use crate::capture::attach::may_be_jvm;
use crate::formats::meta;
use crate::formats::protocol::dump_folder;
use crate::jitdump::file_name::{dump_name, dump_path, pid_of_meta};
use crate::sys::files::shown;
use crate::sys::folder::readable_entries;

const BYTES_PER_MEGABYTE: f64 = 1e6;

#[derive(clap::Args)]
pub struct CleanArguments {
    /// List what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Remove the dumps that nothing has been added to for this long, such as 12h or 0
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
    older_than: Duration,
    /// Remove newer dumps too, the oldest first, until those left take at most this, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Where the dumps are [default: .debug/jit in JITDUMPDIR or HOME]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl CleanArguments {
    /// Prints the path of each dump before removing it, the oldest first.
    pub fn run(self) -> Result<()> {
        let parent = parent_folder(self.folder)?;
        let mut dumps = finished_dumps_below(&parent);
        dumps.sort_by_key(|dump| Reverse(dump.age));
        let total_size: u64 = dumps.iter().map(|dump| dump.size).sum();

        let mut count = 0;
        let mut bytes = 0;
        for dump in &dumps {
            let size_left = total_size - bytes;
            let is_too_much = self.max_size.is_some_and(|limit| size_left > limit);
            if dump.age < self.older_than && !is_too_much {
                break;
            }
            count += 1;
            bytes += dump.size;
            writeln!(io::stdout(), "{}", shown(&dump.path))?;
            if self.dry_run {
                continue;
            }
            dump.remove()?;
            if let Some(folder) = dump.path.parent().filter(|folder| *folder != parent) {
                // The removal fails, as it should, while the folder holds anything else.
                let _ = fs::remove_dir(folder);
            }
        }
        let verb = if self.dry_run {
            "would remove"
        } else {
            "removed"
        };
        let megabytes = bytes as f64 / BYTES_PER_MEGABYTE;
        say(&format!("{verb} {count} dumps, {megabytes:.1} MB"));
        Ok(())
    }
}

fn finished_dumps_below(parent: &Path) -> Vec<FinishedDump> {
    let mut folders = dump_folders_in(parent);
    folders.push(parent.to_owned());
    let mut dumps = Vec::new();
    for folder in &folders {
        let files = sorted_entries(folder, FileType::is_file);
        for file in &files {
            dumps.extend(FinishedDump::of_meta_file(file, &files));
        }
    }
    dumps
}

/// The default folder need not exist, but one that the user has named must.
fn parent_folder(named: Option<PathBuf>) -> Result<PathBuf> {
    let Some(named) = named else {
        return dump_folder::default_parent()
            .context("HOME is not set; name the folder that holds the dumps");
    };
    named
        .read_dir()
        .with_context(|| format!("cannot read the folder {}", named.display()))?;
    Ok(named)
}

/// The folders that the agent has made in `parent`.
fn dump_folders_in(parent: &Path) -> Vec<PathBuf> {
    let mut folders = sorted_entries(parent, FileType::is_dir);
    folders.retain(|folder| name_of(folder).starts_with(dump_folder::PREFIX));
    folders
}

/// The entries of a folder that are of one type. A link counts as neither a file nor a folder.
fn sorted_entries(folder: &Path, is_wanted: fn(&FileType) -> bool) -> Vec<PathBuf> {
    let mut paths: Vec<_> = readable_entries(folder)
        .filter(|entry| entry.file_type().is_ok_and(|found| is_wanted(&found)))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// The file name of a path. Empty for a name that is not UTF-8, which none of ours is.
fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// A dump that our agent wrote, and whose JVM is gone.
struct FinishedDump {
    path: PathBuf,
    /// All the dump's files. The meta file is the last, so that an interrupted run can be finished.
    files: Vec<PathBuf>,
    /// The time since any of its files has changed.
    age: Duration,
    /// The size of all its files, in bytes.
    size: u64,
}

impl FinishedDump {
    /// Gives `None` unless `meta_file` is the meta file of a finished dump. `neighbours` are all
    /// the files in its folder.
    fn of_meta_file(meta_file: &Path, neighbours: &[PathBuf]) -> Option<Self> {
        let pid = pid_of_meta(meta_file)?;
        let mut file = File::open(meta_file).ok()?;
        if !has_our_header(&mut file) {
            return None;
        }
        // The lock is held while the agent records, in any namespace. The pid covers a JVM that has
        // stopped recording.
        if file.try_lock().is_err() || may_be_jvm(pid) {
            return None;
        }
        let mut files: Vec<PathBuf> = neighbours
            .iter()
            .filter(|path| is_dump_or_image_of(pid, name_of(path)))
            .cloned()
            .collect();
        files.push(meta_file.to_owned());
        Some(Self {
            path: dump_path(meta_file),
            age: files.iter().map(|path| age_of(path)).min()?,
            size: files.iter().map(|path| length_of(path)).sum(),
            files,
        })
    }

    fn remove(&self) -> Result<()> {
        for path in &self.files {
            fs::remove_file(path).with_context(|| format!("cannot remove {}", shown(path)))?;
        }
        Ok(())
    }
}

/// A file whose age cannot be learnt counts as new.
fn age_of(file: &Path) -> Duration {
    let changed = file.metadata().and_then(|metadata| metadata.modified());
    changed.map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_default())
}

fn length_of(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

fn has_our_header(meta_file: &mut File) -> bool {
    let mut header = vec![0; meta::header().len()];
    meta_file.read_exact(&mut header).is_ok() && meta::check_header(&header).is_ok()
}

fn is_dump_or_image_of(pid: Pid, file_name: &str) -> bool {
    let is_image = file_name.starts_with(&format!("jitted-{pid}-")) && file_name.ends_with(".so");
    is_image || file_name == dump_name(pid)
}
