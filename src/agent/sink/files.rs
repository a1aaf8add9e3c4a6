//! The files that a session writes, and what to tell the user when that fails. Only the writer
//! thread comes here.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::queue::{Batch, EntryEnd};
use crate::agent::log;
use crate::control::dump_folder;
use crate::control::options::Options;
use crate::formats::meta;
use crate::jitdump;
use crate::perfmap;
use crate::sys::append::AppendFile;

/// How often to look whether the dump is still there.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

struct Dump {
    writer: jitdump::Writer,
    meta: AppendFile,
}

/// Dropping it closes them all.
pub struct Files {
    dump: Option<Dump>,
    perf_map: Option<AppendFile>,
    last_deletion_check: Instant,
}

impl Files {
    /// Fails only if no file at all can be made. Adds to `warnings` whatever else went wrong.
    pub fn create(options: &Options, warnings: &mut Vec<String>) -> Result<Self, String> {
        let mut files = Self {
            dump: None,
            perf_map: None,
            last_deletion_check: Instant::now(),
        };
        if options.perfmap {
            let path = perfmap::path();
            match perfmap::open(&path) {
                Ok(file) => files.perf_map = Some(file),
                Err(error) => {
                    let message = format!(
                        "cannot use {}: {error}. Remove that file, or drop the option perfmap",
                        path.display()
                    );
                    if !options.jitdump {
                        return Err(message);
                    }
                    warnings.push(message);
                }
            }
        }
        if options.jitdump {
            match Dump::create(options.dir.as_deref(), warnings) {
                Ok(dump) => files.dump = Some(dump),
                Err(message) if files.perf_map.is_none() => return Err(message),
                Err(message) => warnings.push(message),
            }
        }
        Ok(files)
    }

    pub fn dump_path(&self) -> Option<PathBuf> {
        self.dump.as_ref().map(|dump| dump.writer.path().to_owned())
    }

    /// Appends the part of `batch` from `written` up to `end`. Each file that takes its part moves
    /// `written` on.
    pub fn append(
        &mut self,
        batch: &Batch,
        written: &mut EntryEnd,
        end: &EntryEnd,
    ) -> Result<(), String> {
        if let Some(dump) = &mut self.dump {
            // Meta first: whoever can read a load can then read all about it.
            append_part(&mut dump.meta, &batch.meta, &mut written.meta, end.meta)
                .and_then(|()| {
                    append_part(dump.writer.file(), &batch.dump, &mut written.dump, end.dump)
                })
                .map_err(|error| dump_folder::cannot_write(dump.writer.path(), &error))?;
        }
        if let Some(file) = &mut self.perf_map
            && let Err(error) =
                append_part(file, &batch.perf_map, &mut written.perf_map, end.perf_map)
        {
            let path = perfmap::path();
            let message = format!(
                "cannot write {}: {error}. Free some space there, or drop the option perfmap",
                path.display()
            );
            if self.dump.is_none() {
                return Err(message);
            }
            log::warn(message);
            self.perf_map = None;
        }
        // What was meant for a file that we do not have counts as written.
        written.meta = written.meta.max(end.meta);
        written.dump = written.dump.max(end.dump);
        written.perf_map = written.perf_map.max(end.perf_map);
        Ok(())
    }

    /// Notes that code generated from `time` on is missing, if there is still room to say so.
    pub fn note_stop(&mut self, time: u64) {
        if let Some(dump) = &mut self.dump {
            let mut record = Vec::new();
            meta::Stop { time }.write(&mut record);
            let _ = dump.meta.append(&record);
        }
    }

    pub fn check_now_and_then(&mut self) -> Result<(), String> {
        if self.last_deletion_check.elapsed() < DELETION_CHECK_INTERVAL {
            return Ok(());
        }
        self.last_deletion_check = Instant::now();
        self.check_not_deleted()
    }

    pub fn check_not_deleted(&mut self) -> Result<(), String> {
        let Some(dump) = &mut self.dump else {
            return Ok(());
        };
        if !dump.writer.file().is_deleted() {
            return Ok(());
        }
        let path = dump.writer.path().display();
        Err(format!(
            "{path} was deleted. Keep it until perf inject has run; jitprof attach starts a new one"
        ))
    }

    /// Removes the dump and its meta file, and their folder if nothing else is in it.
    pub fn remove(self) {
        let Some(path) = self.dump_path() else { return };
        let _ = std::fs::remove_file(&path);
        let _ = std::fs::remove_file(path.with_extension("meta"));
        if let Some(folder) = path.parent() {
            let _ = std::fs::remove_dir(folder);
        }
    }
}

/// Appends `bytes[*written..end]`, unless an earlier attempt has got that far.
fn append_part(
    file: &mut AppendFile,
    bytes: &[u8],
    written: &mut usize,
    end: usize,
) -> io::Result<()> {
    if *written < end {
        file.append(&bytes[*written..end])?;
        *written = end;
    }
    Ok(())
}

impl Dump {
    fn create(chosen: Option<&Path>, warnings: &mut Vec<String>) -> Result<Self, String> {
        let parent = chosen
            .map(Path::to_owned)
            .or_else(dump_folder::default_parent);
        let is_homeless = parent.is_none();
        let parent = std::path::absolute(parent.unwrap_or(".debug/jit".into())).unwrap_or_default();
        let created = dump_folder::create_private(&parent).and_then(|()| {
            match chosen.map(|_| Self::create_in(&parent)) {
                // An earlier process with our pid, or an earlier attach, keeps its dump.
                Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                Some(Ok(dump)) => Ok(dump),
                _ => Self::create_in(&dump_folder::create_unique(&parent)?),
            }
        });
        let mut dump = created.map_err(|error| dump_folder::cannot_write(&parent, &error))?;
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
        let meta = AppendFile::create(&meta_path)
            .and_then(|mut file| file.append(&meta::header()).map(|()| file));
        let meta = meta.inspect_err(|_| drop(std::fs::remove_file(writer.path())))?;
        // Tells `jitprof clean`, in any namespace, that the files are in use.
        let _ = meta.file().try_lock_shared();
        Ok(Self { writer, meta })
    }
}
