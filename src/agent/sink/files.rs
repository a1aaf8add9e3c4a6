//! The files that a session writes, and what to tell the user when that fails. Only the writer
//! thread comes here.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::batch::{BatchPosition, QueueBatch};
use super::meta_buffer::MetaBuffer;

use crate::agent::log;
use crate::base::{Time, Warnings};
use crate::formats::meta;
use crate::formats::protocol::dump_folder::{self, FALLBACK_PREFIX, PREFIX, TEMPORARY_PARENTS};
use crate::formats::protocol::options::{Options, Request};
use crate::jitdump::{self, file_name};
use crate::perfmap;
use crate::sys::append::AppendFile;

/// How often to check whether the dump is still there.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A session's open files.
pub struct SessionFiles {
    dump: Option<DumpAndMeta>,
    perf_map: Option<AppendFile>,
    last_deletion_check: Instant,
}

impl SessionFiles {
    /// Fails only if no file at all can be made. Adds to `warnings` whatever else went wrong.
    pub fn create(options: &Options, warnings: &mut Warnings) -> Result<Self, String> {
        let mut files = Self {
            dump: None,
            perf_map: None,
            last_deletion_check: Instant::now(),
        };
        if options.perfmap {
            match open_perf_map() {
                Ok(file) => files.perf_map = Some(file),
                Err(message) if options.jitdump => warnings.add(message),
                Err(message) => return Err(message),
            }
        }
        if options.jitdump {
            let of_recording = options
                .recording
                .as_deref()
                .and_then(DumpAndMeta::for_recording);
            let create_usual = || DumpAndMeta::create(options, warnings);
            match of_recording.map_or_else(create_usual, Ok) {
                Ok(dump) => files.dump = Some(dump),
                Err(message) if files.perf_map.is_some() => warnings.add(message),
                Err(message) => return Err(message),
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
        batch: &QueueBatch,
        written: &mut BatchPosition,
        end: BatchPosition,
    ) -> Result<(), String> {
        if let Some(dump) = &mut self.dump
            && let Err(error) = dump.append(batch, written, end)
        {
            return Err(dump_folder::cannot_write(dump.writer.path(), &error));
        }
        self.append_to_perf_map(&batch.perf_map[..end.perf_map], &mut written.perf_map)?;
        // What was meant for a file that we do not have counts as written.
        written.meta = written.meta.max(end.meta);
        written.dump = written.dump.max(end.dump);
        written.perf_map = written.perf_map.max(end.perf_map);
        Ok(())
    }

    /// If there is a dump too, a failure only ends the perf map.
    fn append_to_perf_map(&mut self, bytes: &[u8], written: &mut usize) -> Result<(), String> {
        let Some(file) = &mut self.perf_map else {
            return Ok(());
        };
        let Err(error) = append_unwritten(file, bytes, written) else {
            return Ok(());
        };
        let message = format!(
            "cannot write {}: {error}. Free some space there, or drop the option perfmap",
            perfmap::path().display()
        );
        if self.dump.is_none() {
            return Err(message);
        }
        log::warn(message);
        self.perf_map = None;
        Ok(())
    }

    /// Notes that code generated from `time` on is missing, if there is still room to say so.
    pub fn try_to_note_stop(&mut self, time: Time) {
        if let Some(dump) = &mut self.dump {
            let _ = dump
                .meta
                .append(MetaBuffer::of(meta::Stop { time }).bytes());
        }
    }

    /// As [`Self::deleted_dump`], but checks only now and then.
    pub fn deleted_dump_if_due(&mut self) -> Option<PathBuf> {
        if self.last_deletion_check.elapsed() < DELETION_CHECK_INTERVAL {
            return None;
        }
        self.last_deletion_check = Instant::now();
        self.deleted_dump()
    }

    /// The path that the dump had, if it has been deleted.
    pub fn deleted_dump(&mut self) -> Option<PathBuf> {
        let writer = &mut self.dump.as_mut()?.writer;
        writer.file().is_deleted().then(|| writer.path().to_owned())
    }

    /// Removes the dump and its meta file, and their folder if nothing else is in it.
    pub fn remove(self) {
        let Some(path) = self.dump_path() else {
            return;
        };
        let _ = fs::remove_file(&path);
        let _ = fs::remove_file(file_name::meta_path(&path));
        if let Some(folder) = path.parent() {
            let _ = fs::remove_dir(folder);
        }
    }
}

fn open_perf_map() -> Result<AppendFile, String> {
    let path = perfmap::path();
    perfmap::open(&path).map_err(|error| {
        let path = path.display();
        format!("cannot use {path}: {error}. Remove that file, or drop the option perfmap")
    })
}

/// Appends what follows the first `written` of `bytes`. An earlier attempt may have left nothing.
fn append_unwritten(file: &mut AppendFile, bytes: &[u8], written: &mut usize) -> io::Result<()> {
    if *written < bytes.len() {
        file.append(&bytes[*written..])?;
        *written = bytes.len();
    }
    Ok(())
}

struct DumpAndMeta {
    writer: jitdump::Writer,
    meta: AppendFile,
}

impl DumpAndMeta {
    /// Makes the files in a recording's `folder`. A JVM of another user's or with other mounts
    /// cannot, and a `noexec` mount would hide the dump, so a temporary folder serves then.
    fn for_recording(folder: &Path) -> Option<Self> {
        let fallbacks = TEMPORARY_PARENTS.map(|parent| (Path::new(parent), FALLBACK_PREFIX));
        let mut places = std::iter::once((folder, PREFIX)).chain(fallbacks);
        places.find_map(|(parent, prefix)| {
            let folder = dump_folder::create_unique(parent, prefix).ok()?;
            let marked =
                Self::create_in(&folder).and_then(|mut dump| dump.writer.mark().map(|()| dump));
            if marked.is_err() {
                let _ = fs::remove_dir_all(&folder);
            }
            marked.ok()
        })
    }

    fn create(options: &Options, warnings: &mut Warnings) -> Result<Self, String> {
        let chosen = options.dir.as_deref();
        let parent = chosen
            .map(Path::to_owned)
            .or_else(dump_folder::default_parent);
        let is_homeless = parent.is_none();
        let parent = parent.unwrap_or(dump_folder::DEBUG_JIT.into());
        let parent = std::path::absolute(parent).unwrap_or_default();
        let created = dump_folder::create_private(&parent).and_then(|()| match chosen {
            Some(_) => Self::create_in_or_below(&parent),
            None => Self::create_below(&parent),
        });
        let mut dump = created.map_err(|error| dump_folder::cannot_write(&parent, &error))?;

        // The holder of a lease learns of the dump from the reply.
        if let Err(error) = dump.writer.mark()
            && options.request != Request::Lease
        {
            let path = dump.writer.path().display();
            warnings.add(format!(
                "perf will not find {path}, because it cannot be mapped as executable: {error}. \
                 Use the option dir=PATH to name a folder that is not on a noexec mount, or run \
                 jitprof inject --dump {path}"
            ));
        } else if is_homeless {
            warnings.add(
                "HOME is not set, so the dump goes below the working directory. Set JITDUMPDIR or \
                 the option dir=PATH",
            );
        }
        Ok(dump)
    }

    fn create_in_or_below(folder: &Path) -> io::Result<Self> {
        match Self::create_in(folder) {
            // An earlier process with our pid, or an earlier attach, keeps its dump.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Self::create_below(folder),
            result => result,
        }
    }

    /// Makes the files in a new folder of their own.
    fn create_below(parent: &Path) -> io::Result<Self> {
        Self::create_in(&dump_folder::create_unique(parent, PREFIX)?)
    }

    fn create_in(folder: &Path) -> io::Result<Self> {
        let writer = jitdump::Writer::create_unmarked(folder)?;
        match create_meta_file(&file_name::meta_path(writer.path())) {
            Ok(meta) => Ok(Self { writer, meta }),
            Err(error) => {
                let _ = fs::remove_file(writer.path());
                Err(error)
            }
        }
    }

    fn append(
        &mut self,
        batch: &QueueBatch,
        written: &mut BatchPosition,
        end: BatchPosition,
    ) -> io::Result<()> {
        // The meta file comes first, so whoever can read a load can read all about it too.
        append_unwritten(&mut self.meta, &batch.meta[..end.meta], &mut written.meta)?;
        let dump = self.writer.file();
        append_unwritten(dump, &batch.dump[..end.dump], &mut written.dump)?;

        Ok(())
    }
}

fn create_meta_file(path: &Path) -> io::Result<AppendFile> {
    let mut meta = AppendFile::create(path)?;
    meta.append(&meta::header())?;
    // The lock tells `jitprof clean`, in any namespace, that the files are in use.
    let _ = meta.file().try_lock_shared();
    Ok(meta)
}
