//! `jitprof clean`

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::say;
use crate::attach::may_be_jvm;
use crate::base::units::parse_duration;
use crate::control::dump_folder;
use crate::formats::meta;
use crate::sys::files::shown;

#[derive(clap::Args)]
pub struct Arguments {
    /// List what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Only dumps that nothing has been added to for this long, such as 12h or 0
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
    older_than: Duration,
    /// Where the dumps are [default: .debug/jit in JITDUMPDIR or HOME]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

/// The entries of a folder that are themselves folders, or themselves files. Links are neither.
fn entries(folder: &Path, want_folders: bool) -> Vec<PathBuf> {
    let is_wanted = |entry: &fs::DirEntry| {
        entry.file_type().is_ok_and(|kind| {
            if want_folders {
                kind.is_dir()
            } else {
                kind.is_file()
            }
        })
    };
    let mut paths: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_wanted)
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// The pid in the name of a meta file that our agent wrote and whose JVM is gone.
fn finished_pid(path: &Path) -> Option<u32> {
    let pid = name_of(path)
        .strip_prefix("jit-")?
        .strip_suffix(".meta")?
        .parse()
        .ok()?;
    let (mut file, mut header) = (File::open(path).ok()?, meta::header());
    file.read_exact(&mut header).ok()?;
    // The lock is held while the agent records, in any namespace. The pid covers a JVM that has
    // stopped recording.
    (meta::Reader::new(&header).is_ok() && file.try_lock().is_ok() && !may_be_jvm(pid))
        .then_some(pid)
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if let Some(named) = &self.folder {
            named
                .read_dir()
                .with_context(|| format!("cannot read the folder {}", named.display()))?;
        }
        let parent = self
            .folder
            .or_else(dump_folder::default_parent)
            .context("HOME is not set; name the folder that holds the dumps")?;
        let dump_folders: Vec<_> = entries(&parent, true)
            .into_iter()
            .filter(|path| name_of(path).starts_with(dump_folder::PREFIX))
            .collect();
        let (mut dumps, mut bytes) = (0, 0);
        for folder in dump_folders.iter().chain([&parent]) {
            let files = entries(folder, false);
            for (meta_file, pid) in files
                .iter()
                .filter_map(|path| Some((path, finished_pid(path)?)))
            {
                let is_image = |name: &str| {
                    name.starts_with(&format!("jitted-{pid}-")) && name.ends_with(".so")
                };
                // The meta file goes last, so that an interrupted run can be finished.
                let ours: Vec<_> = files
                    .iter()
                    .filter(|path| {
                        name_of(path) == format!("jit-{pid}.dump") || is_image(name_of(path))
                    })
                    .chain([meta_file])
                    .collect();
                let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
                if ours
                    .iter()
                    .any(|path| age(path).unwrap_or_default() < self.older_than)
                {
                    continue;
                }
                dumps += 1;
                bytes += ours
                    .iter()
                    .filter_map(|path| path.metadata().ok())
                    .map(|metadata| metadata.len())
                    .sum::<u64>();
                writeln!(io::stdout(), "{}", shown(&meta_file.with_extension("dump")))?;
                if !self.dry_run {
                    ours.iter().try_for_each(|path| {
                        fs::remove_file(path)
                            .with_context(|| format!("cannot remove {}", shown(path)))
                    })?;
                    // This fails, as it should, while the folder holds anything else.
                    let _ = (*folder != parent).then(|| fs::remove_dir(folder));
                }
            }
        }
        say(&format!(
            "{} {dumps} dumps, {:.1} MB",
            if self.dry_run {
                "would remove"
            } else {
                "removed"
            },
            bytes as f64 / 1e6
        ));
        Ok(())
    }
}
