//! Keeping a process's files with its recording, for when its container is gone.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::attach::Target;
use crate::files::{Output, kept_file};

/// An open file outlives its process, its mounts and its name.
#[derive(Default)]
pub struct Keeper {
    files: BTreeMap<PathBuf, File>,
    /// Where the JVM has mapped the copy of the agent that we have removed since.
    removed_agent: Option<PathBuf>,
}

impl Keeper {
    pub fn hold_dump(&mut self, target: &Target, dump: &Path) -> io::Result<()> {
        for path in [dump.to_owned(), dump.with_extension("meta")] {
            let file = target.open_file(&path)?;
            self.files.insert(path, file);
        }
        Ok(())
    }

    /// Holds the libraries that it has loaded so far, if only it can see them.
    pub fn hold_libraries(&mut self, target: &Target) {
        for path in target.executable_files() {
            if path.ends_with("libjitprof.so (deleted)") {
                self.removed_agent = Some(path);
            } else if target.is_foreign && !self.files.contains_key(&path) {
                self.files.extend(target.open_file(&path).ok().map(|file| (path, file)));
            }
        }
    }

    pub fn save(self, folder: &Path, pid: u32, agent: &[u8]) -> io::Result<()> {
        let create = |path: &Path| {
            let copy = kept_file(folder, pid, path);
            DirBuilder::new().recursive(true).mode(0o700).create(copy.parent().unwrap_or(folder))?;
            Output::staged(&copy, 0o600)
        };
        // A dump sorts before its meta file, which is therefore at least as far along.
        for (path, file) in &self.files {
            create(path)?.fill(|out| io::copy(&mut file.take(file.metadata()?.len()), out).map(drop))?;
        }
        self.removed_agent.map_or(Ok(()), |path| create(&path)?.fill(|out| out.write_all(agent)))
    }
}
