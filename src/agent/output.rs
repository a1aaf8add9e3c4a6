//! The files that a session writes, and what to tell the user when that fails.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::options::Options;
use super::{folder, log};
use crate::append::AppendFile;
use crate::{jitdump, meta, perfmap};

/// How often to look whether the dump is still there, in nanoseconds.
const DELETION_CHECK_INTERVAL: u64 = 1_000_000_000;

struct Dump {
    writer: jitdump::Writer,
    meta: AppendFile,
}

/// Collects the records of one event, for one write to each file.
pub struct Output {
    dump: Option<Dump>,
    /// Lines not written yet, if the perf map is on.
    map_lines: Option<String>,
    /// Meta records not written yet.
    pub meta: Vec<u8>,
    limit: u64,
    written: u64,
    next_index: u64,
    next_deletion_check: u64,
}

impl Output {
    /// Adds to `warnings` what went wrong without preventing a recording.
    pub fn open(options: &Options, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mut map_lines = options.perfmap.then(String::new);
        if let Some(Err(error)) = options.perfmap.then(|| perfmap::append("")) {
            let message = format!(
                "cannot use {}: {error}. Remove that file, or drop the option perfmap",
                perfmap::path().display()
            );
            if !options.jitdump {
                return Err(message);
            }
            warnings.push(message);
            map_lines = None;
        }
        let dump = match options.jitdump.then(|| Dump::create(options.dir.as_deref(), warnings)) {
            Some(Err(message)) if map_lines.is_none() => return Err(message),
            dump => dump.and_then(|dump| dump.map_err(|message| warnings.push(message)).ok()),
        };
        Ok(Self {
            dump,
            map_lines,
            meta: Vec::new(),
            limit: options.limit,
            written: 0,
            next_index: 0,
            next_deletion_check: 0,
        })
    }

    pub fn dump_path(&self) -> Option<&Path> {
        self.dump.as_ref().map(|dump| dump.writer.path())
    }

    /// Returns the code index.
    pub fn stage<'a>(
        &mut self,
        function: &jitdump::Function,
        lines: impl IntoIterator<Item = jitdump::Line<'a>>,
    ) -> u64 {
        if let Some(map_lines) = &mut self.map_lines {
            perfmap::push_line(map_lines, function.address, function.code.len() as u64, function.name);
        }
        let index = self.dump.as_mut().map_or(self.next_index, |dump| dump.writer.stage_with_lines(function, lines));
        self.next_index = index + 1;
        index
    }

    /// Writes what is staged. After an error, nothing more may be staged.
    pub fn commit(&mut self, now: u64) -> Result<(), String> {
        let map_size = self.map_lines.as_ref().map_or(0, String::len);
        let dump_size = self.dump.as_ref().map_or(0, |dump| dump.writer.staged_size() + self.meta.len());
        self.written += (map_size + dump_size) as u64;
        if self.written > self.limit {
            return Err(format!(
                "the output has reached its limit of {} bytes. Raise it with the option limit=SIZE",
                self.limit
            ));
        }
        if let Some(dump) = &mut self.dump {
            // Meta first: whoever can read a load can then read all about it.
            let result = dump.meta.append(&self.meta).and_then(|()| dump.writer.flush());
            result.map_err(|error| folder::cannot_write(dump.writer.path(), &error))?;
        }
        self.meta.clear();
        if let Some(lines) = self.map_lines.as_mut().filter(|lines| !lines.is_empty())
            && let Err(error) = perfmap::append(&std::mem::take(lines))
        {
            let message = format!(
                "cannot write {}: {error}. Free some space there, or drop the option perfmap",
                perfmap::path().display()
            );
            if self.dump.is_none() {
                return Err(message);
            }
            log::warn(message);
            self.map_lines = None;
        }
        if now >= self.next_deletion_check {
            self.next_deletion_check = now + DELETION_CHECK_INTERVAL;
            self.check_not_deleted()?;
        }
        Ok(())
    }

    pub fn check_not_deleted(&self) -> Result<(), String> {
        match &self.dump {
            Some(dump) if dump.writer.is_deleted() => Err(format!(
                "{} was deleted. Keep it until perf inject has run; jitprof attach starts a new one",
                dump.writer.path().display()
            )),
            _ => Ok(()),
        }
    }

    /// Notes that code generated from now on is missing, if there is still room to say so.
    pub fn stop(mut self, time: u64) {
        self.meta.clear();
        meta::Stop { time }.write(&mut self.meta);
        if let Some(dump) = &mut self.dump {
            let _ = dump.meta.append(&self.meta);
        }
    }
}

impl Dump {
    fn create(chosen: Option<&Path>, warnings: &mut Vec<String>) -> Result<Self, String> {
        let parent = chosen.map(Path::to_owned).or_else(folder::default_parent);
        let is_homeless = parent.is_none();
        let parent = std::path::absolute(parent.unwrap_or(".debug/jit".into())).unwrap_or_default();
        let created = folder::create_private(&parent).and_then(|()| match chosen.map(|_| Self::create_in(&parent)) {
            // An earlier process with our pid, or an earlier attach, keeps its dump.
            Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            Some(Ok(dump)) => Ok(dump),
            _ => Self::create_in(&folder::create_unique(&parent)?),
        });
        let mut dump = created.map_err(|error| folder::cannot_write(&parent, &error))?;
        let path = dump.writer.path().to_owned();
        if let Err(error) = dump.writer.mark() {
            warnings.push(format!(
                "perf will not find {0}, because it cannot be mapped as executable: {error}. Use the option dir=PATH \
                 to name a folder that is not on a noexec mount, or run jitprof inject --dump {0}",
                path.display()
            ));
        } else if is_homeless {
            warnings.push(
                "HOME is not set, so the dump goes below the working directory. Set JITDUMPDIR or the option dir=PATH"
                    .to_owned(),
            );
        }
        Ok(dump)
    }

    fn create_in(folder: &Path) -> io::Result<Self> {
        let writer = jitdump::Writer::create_unmarked(folder)?;
        let meta_path: PathBuf = writer.path().with_extension("meta");
        let meta = AppendFile::create(&meta_path).and_then(|mut file| file.append(&meta::header()).map(|()| file));
        let meta = meta.inspect_err(|_| drop(std::fs::remove_file(writer.path())))?;
        // Tells `jitprof clean`, in any namespace, that the files are in use.
        let _ = meta.file().try_lock_shared();
        Ok(Self { writer, meta })
    }
}
