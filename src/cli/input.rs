//! Opening what `-i` names, and showing progress through it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::{warn, wrong_call};
use crate::analysis::codemap::{LoneDump, SearchPaths};
use crate::analysis::import::{Budget, WatchFolder, gzip};
use crate::formats::perfdata::{Recording, starts_like_recording};
use crate::formats::period_name::PeriodName;
use crate::sys::files;

/// Work shorter than this needs no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub enum Input {
    Recording(Box<Recording>),
    /// The files that `watch` has written in a folder. There is at least one.
    Periods(Vec<PeriodName>),
    /// Any file that does not start like a recording, unpacked, and the limits on reading it.
    Other(File, Budget),
}

fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn cannot_read(path: &Path) -> String {
    if is_standard_stream(path) {
        "cannot read standard input".to_owned()
    } else {
        format!("cannot read {}", path.display())
    }
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            let names = WatchFolder::names_in(path)?;
            if !names.is_empty() {
                return Ok(Self::Periods(names));
            }
            ensure!(
                path.join("data").exists(),
                "it is a folder, and holds neither profiles of jitprof watch nor a recording of \
                 perf record --threads. Name a file, or wait for the watch's first period to end"
            );
            return Ok(Self::Recording(Recording::open_folder(path)?.into()));
        }
        let mut file = open_seekable(path)?;
        let budget = Budget::for_input(file.metadata()?.len());
        if gzip::is_gzipped(&file) {
            file = gzip::unpack(&file)?;
        }
        if starts_like_recording(&file) {
            Ok(Self::Recording(Recording::open(file)?.into()))
        } else {
            Ok(Self::Other(file, budget))
        }
    }
}

/// A recording is read more than once, so a stream is first saved to an unnamed file.
fn open_seekable(path: &Path) -> Result<File> {
    const CANNOT_SAVE: &str = "cannot save the stream; set TMPDIR to a folder with room for it";
    if is_standard_stream(path) {
        return save_stream(io::stdin()).context(CANNOT_SAVE);
    }
    let file = File::open(path).map_err(|error| {
        anyhow!("{error}. Name a recording that exists, or make one with jitprof record")
    })?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        save_stream(file).context(CANNOT_SAVE)
    }
}

fn save_stream(mut stream: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut stream, &mut file)?;
    file.rewind()?;
    Ok(file)
}

/// Refuses an output that is, under any name, one of the inputs or a part of one.
pub fn protect(inputs: &[&Path], output: &Path) -> Result<()> {
    if is_standard_stream(output) {
        return Ok(());
    }
    for &input in inputs {
        let mut files = Recording::parts_in(input).unwrap_or_default();
        files.extend([input.to_owned(), input.join("data")]);
        if files.iter().any(|file| is_same_file(file, output)) {
            return wrong_call(format!(
                "{} is the input, which is never changed. Give -o another name",
                output.display()
            ));
        }
    }
    Ok(())
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    if first == second {
        return true;
    }
    let (Ok(first), Ok(second)) = (first.metadata(), second.metadata()) else {
        return false;
    };
    first.is_file() && first.dev() == second.dev() && first.ino() == second.ino()
}

pub fn search_paths(recording: &Path, dumps: &[PathBuf]) -> SearchPaths {
    let mut names = vec![recording.to_owned()];
    if recording.extension() == Some("gz".as_ref()) {
        names.push(recording.with_extension(""));
    }
    let kept = names
        .iter()
        .map(|name| files::kept_folder(name))
        .find(|folder| folder.is_dir());
    SearchPaths {
        dumps: dumps.to_vec(),
        kept,
    }
}

pub fn open_dump(path: &Path) -> Result<LoneDump> {
    LoneDump::open(path).with_context(|| format!("{}; expected a jit-PID.dump", cannot_read(path)))
}

pub fn warn_of_faults(lone: &LoneDump) {
    for fault in &lone.dump.faults {
        warn(fault);
    }
}

/// Runs `work`, which reads the recording `passes` times, with a progress bar if that takes a
/// while.
pub fn with_progress<T>(recording: &Recording, passes: u64, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    std::thread::scope(|scope| {
        // Nothing is ever sent. The channel closes when the work ends, even in a panic.
        let (_working, end_of_work) = channel();
        scope.spawn(move || show_progress(recording, passes, &end_of_work));
        work()
    })
}

fn show_progress(recording: &Recording, passes: u64, end_of_work: &Receiver<()>) {
    let work_outlasts = |time| end_of_work.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    if !work_outlasts(PROGRESS_DELAY) {
        return;
    }
    let style = ProgressStyle::with_template("jitprof: {wide_bar} {percent}%");
    let style = style.expect("the template is valid");
    let bar = ProgressBar::new(recording.size() * passes).with_style(style);
    bar.set_position(recording.bytes_read());
    while work_outlasts(REDRAW_INTERVAL) {
        bar.set_position(recording.bytes_read());
    }
    bar.finish_and_clear();
}
