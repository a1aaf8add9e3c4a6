//! Opening what `-i` names, and showing progress through it.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};

use super::wrong_call;
use crate::codemap::{Dump, Sources};
use crate::formats::perfdata::Recording;
use crate::sys::files;

/// Work shorter than this needs no progress bar.
const QUIET_TIME: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub enum Input {
    Recording(Box<Recording>),
    /// Any file that does not start like a recording.
    Other(File),
}

pub fn cannot_read(path: &Path) -> String {
    format!(
        "cannot read {}",
        if path == Path::new("-") {
            "standard input".into()
        } else {
            path.to_string_lossy()
        }
    )
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Recording(Recording::open_folder(path)?.into()));
        }
        let file = match path == Path::new("-") {
            true => spool(io::stdin())?,
            false => File::open(path).map_err(|error| {
                anyhow!("{error}. Name a recording with -i, or make one with jitprof record")
            })?,
        };
        let file = if file.metadata()?.is_file() {
            file
        } else {
            spool(file)?
        };
        let mut magic = [0; 8];
        let is_recording = file.read_exact_at(&mut magic, 0).is_ok()
            && [b"PERFILE2", b"2ELIFREP"].contains(&&magic);
        Ok(if is_recording {
            Self::Recording(Recording::open(file)?.into())
        } else {
            Self::Other(file)
        })
    }
}

/// Refuses an output that is, under any name, one of the inputs or a part of one.
pub fn protect(inputs: &[&Path], output: &Path) -> Result<()> {
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .filter(Metadata::is_file)
            .map(|file| (file.dev(), file.ino()))
    };
    let is_output = |file: &Path| {
        file == output || identity(file).is_some_and(|file| Some(file) == identity(output))
    };
    let holds_output = |folder: &Path| {
        is_output(&folder.join("data"))
            || Recording::parts_in(folder)
                .iter()
                .flatten()
                .any(|part| is_output(part))
    };
    if output != Path::new("-")
        && inputs
            .iter()
            .any(|input| is_output(input) || holds_output(input))
    {
        return wrong_call(format!(
            "{} is the input, which is never changed. Give -o another name",
            output.display()
        ));
    }
    Ok(())
}

/// A recording is read more than once, so a stream is first saved to an unnamed file.
fn spool(mut stream: impl Read) -> Result<File> {
    let saved = tempfile::tempfile().and_then(|mut file| {
        io::copy(&mut stream, &mut file)
            .and_then(|_| file.rewind())
            .map(|()| file)
    });
    saved.context("cannot save the stream; set TMPDIR to a folder with room for it")
}

pub fn sources(recording: &Path, dumps: &[PathBuf]) -> Sources {
    Sources {
        dumps: dumps.to_vec(),
        kept: Some(files::kept_folder(recording)).filter(|folder| folder.is_dir()),
    }
}

pub fn open_dump(path: &Path) -> Result<Dump<'static>> {
    crate::codemap::load(|path| File::open(path), path)
        .with_context(|| format!("{}; expected a jit-PID.dump", cannot_read(path)))
}

/// Runs `work`, which reads the recording `passes` times, with a progress bar if that takes a
/// while.
pub fn with_progress<T>(recording: &Recording, passes: u64, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (running, ended) = channel::<()>();
    let (bytes_read, total) = (&*recording.bytes_read, recording.size() * passes);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            if ended.recv_timeout(QUIET_TIME) == Err(RecvTimeoutError::Timeout) {
                let style = ProgressStyle::with_template("jitprof: {wide_bar} {percent}%")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = ProgressBar::new(total).with_style(style);
                loop {
                    bar.set_position(bytes_read.load(Ordering::Relaxed));
                    if ended.recv_timeout(REDRAW_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                        break bar.finish_and_clear();
                    }
                }
            }
        });
        let _running = running;
        work()
    })
}
