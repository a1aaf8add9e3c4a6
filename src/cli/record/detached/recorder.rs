//! The process that `start` leaves in the background.
//!
//! Until it samples, it has the process group and the standard error of `start`, so the user sees
//! its errors and Ctrl-C cancels it. It then detaches, and sends `start` a byte on standard output.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::unistd::{close, dup2_stderr, dup2_stdout, setsid};

use super::registry::{Claim, Entry, FileIdentity, Registry};
use super::{anchored, own_flags};
use crate::base::Time;
use crate::base::units::parse_size;
use crate::capture::attach::{AgentFile, NamedJvm};
use crate::cli::attach::open_target;
use crate::cli::record::data_file::DataFile;
use crate::cli::record::flags::{RecordArguments, title_of_jvm};
use crate::cli::record::running::record_running;
use crate::cli::reporting::Report;
use crate::cli::{say, warn};
use crate::sys::files::{kept_folder, shown};
use crate::sys::folder::readable_entries;
use crate::sys::{clock, procfs};

const SIZE_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// `--max-size`, which messages spell as the user has.
#[derive(Clone)]
pub struct SizeLimit {
    bytes: u64,
    text: String,
}

impl FromStr for SizeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self {
            bytes: parse_size(text)?,
            text: text.to_owned(),
        })
    }
}

pub fn run(mut arguments: RecordArguments, max_size: SizeLimit, agent: &AgentFile) -> Result<()> {
    close_inherited_files();
    // The kernel has named this process after /proc/self/exe.
    let _ = prctl::set_name(c"jitprof");

    arguments.complete_and_check()?;
    let wanted = arguments.pid.clone().expect("start requires -p");
    let target = open_target(&wanted)?;
    // This is declared first so that it is dropped last: `stop` then finds the outputs unlocked.
    let claim = Registry::open()?.claim(target.pid)?;
    let (data, output) = arguments.lock_outputs()?;
    let needs = Report::prepare(arguments.shape, Some(output.path.clone()), &[&data.path])?.needs();

    let mut recorder = DetachedRecorder {
        claim: &claim,
        entry: Entry {
            pid: target.pid.0,
            main: NamedJvm::of(target.pid).map_or_else(String::new, |jvm| jvm.main),
            title: title_of_jvm(&wanted),
            recorder: std::process::id(),
            flags: own_flags().collect(),
            folder: env::current_dir().unwrap_or_default().into(),
            output: anchored(output.path.clone())?.into(),
            ..Entry::default()
        },
        max_size,
        next_size_check: Time::ORIGIN,
    };
    let settings = &arguments.settings;
    let detached = Some(&mut recorder);
    record_running(&target, settings, &data.path, needs, agent, detached)?;
    recorder.entry.is_complete = true;
    claim.save(&recorder.entry)
}

/// Whoever waits for the end of a pipe that `start` has inherited must not wait for the recorder.
/// This runs before the process opens any file of its own.
fn close_inherited_files() {
    let descriptors: Vec<RawFd> = readable_entries(&procfs::path("self", "fd"))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| descriptor > libc::STDERR_FILENO)
        .collect();
    for descriptor in descriptors {
        // One of them was the listing's own, which is closed already.
        let _ = close(descriptor);
    }
}

/// What `start` adds to a `record -p`.
pub struct DetachedRecorder<'a> {
    claim: &'a Claim,
    entry: Entry,
    max_size: SizeLimit,
    next_size_check: Time,
}

impl DetachedRecorder<'_> {
    /// Lets `start` return. Samples must be being taken.
    pub fn detach(&mut self, data: &DataFile, duration: Option<Duration>) -> Result<()> {
        self.entry.data = data.destination().into();
        self.entry.identity = FileIdentity::of(&data.current_path());
        let log = self.claim.create_log()?;
        let nowhere = File::options().write(true).open("/dev/null")?;
        self.claim.save(&self.entry)?;

        let or_time = duration.map_or_else(String::new, |time| format!("{time:?} or "));
        say(&format!(
            "recording JVM {} into {} until jitprof stop, for at most {or_time}{}",
            self.entry.pid,
            shown(data.destination()),
            self.max_size.text
        ));
        setsid().context("cannot detach the recorder from the terminal")?;
        dup2_stderr(log)?;
        // If `start` has been killed, its caller does not know of a recording to stop.
        let mut pipe = io::stdout();
        let sent = pipe.write_all(b"\n").and_then(|()| pipe.flush());
        sent.inspect_err(|_| self.claim.clear())
            .context("jitprof start was ended before the recording began")?;
        Ok(dup2_stdout(nowhere)?)
    }

    pub fn should_stop(&mut self, data: &DataFile) -> bool {
        self.claim.is_stop_requested() || self.is_full(data)
    }

    fn is_full(&mut self, data: &DataFile) -> bool {
        let now = clock::now();
        if now < self.next_size_check {
            return false;
        }
        self.next_size_check = now + SIZE_CHECK_INTERVAL;
        let size = size_of(&data.current_path()) + size_of(&kept_folder(data.destination()));
        let is_full = size >= self.max_size.bytes;
        if is_full {
            warn(&format!(
                "the recording has ended at its limit of {}. Raise --max-size, or lower -F",
                self.max_size.text
            ));
        }
        is_full
    }
}

/// The size of a file, or of all files below a folder. Links are not followed.
fn size_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => readable_entries(path)
            .map(|entry| size_of(&entry.path()))
            .sum(),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    }
}
