//! `jitprof start` and `jitprof stop`: a `record -p` that runs in the background.
//!
//! `start` runs this executable again as the `recorder`, and returns once that is sampling. `stop`
//! finds the recorder in the `registry`, has it finish, and reports on its recording.

mod recorder;
mod registry;

use std::env;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use clap::builder::Resettable;
pub use recorder::DetachedRecorder;
use recorder::SizeLimit;
use registry::{Entry, Registry};

use super::flags::RecordArguments;
use super::lock::OutputLock;
use super::own_subcommand;
use crate::base::text::single_line;
use crate::capture::attach::AgentFile;
use crate::cli::reporting::{ChoiceFlags, Report};
use crate::cli::{warn, wrong_call};
use crate::sys::files::shown;

#[derive(Parser)]
#[command(
    mut_arg("pid", |pid| pid.required(true)),
    mut_arg("command", |command| command.hide(true).required_unless_present(Resettable::Reset)),
)]
pub struct StartArguments {
    /// End the recording once it and its kept files take this much
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    max_size: SizeLimit,
    /// Be the process that stays in the background
    #[arg(long, hide = true)]
    recorder: bool,
    #[command(flatten)]
    record: RecordArguments,
}

#[derive(clap::Args)]
pub struct StopArguments {
    /// The JVM, by pid or main class [default: the only one, or the only one started in this folder]
    #[arg(short, long, value_name = "PID|NAME")]
    pid: Option<String>,
    /// The report; its extension picks the format [default: that of start]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl StartArguments {
    /// If the recording cannot begin, the recorder has said why, and its exit status is ours.
    pub fn run(self, agent: &AgentFile) -> Result<ExitCode> {
        if self.recorder {
            recorder::run(self.record, self.max_size, agent)?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut recorder = own_subcommand("start")
            .arg0("jitprof")
            .arg("--recorder")
            .args(own_flags())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the recorder's process")?;
        let mut pipe = recorder.stdout.take().expect("the output is a pipe");
        if pipe.read_exact(&mut [0]).is_ok() {
            return Ok(ExitCode::SUCCESS);
        }
        let status = recorder.wait()?;
        match status.code() {
            Some(code @ 1..) => Ok(ExitCode::from(code as u8)),
            _ => bail!("the recorder ended before it took a sample ({status}). Run start again"),
        }
    }
}

/// What follows `jitprof start`.
fn own_flags() -> impl Iterator<Item = OsString> {
    env::args_os().skip(2)
}

impl StopArguments {
    pub fn run(self) -> Result<()> {
        let registry = Registry::open()?;
        let entry = choose(registry.entries(), self.pid.as_deref())?;
        let data = PathBuf::from(&entry.data);
        let reserved = PathBuf::from(&entry.output);
        // The report is prepared first, so that a mistake in `-o` leaves the recording running.
        let output = self.output.map_or(Ok(reserved.clone()), anchored)?;
        let _lock = (output != reserved)
            .then(|| OutputLock::take_named(output.clone(), "-o"))
            .transpose()?;
        let start = flags_of(&entry)?;
        // `--source` is relative to that folder. If the folder is gone, so are the sources.
        let _ = env::set_current_dir(&entry.folder);
        let report = Report::prepare(start.record.shape, Some(output), &[&data])?;

        let entry = registry.finish(entry)?;
        let pid = entry.pid;
        ensure!(
            entry.has_recording(),
            "the recording of JVM {pid} is not at {}: it was moved or replaced, or its recorder \
             died before it was in place. If you have moved it, use jitprof report -i",
            shown(&data)
        );
        if !entry.is_complete {
            warn(&format!(
                "the recorder of JVM {pid} was killed or has failed, so the report has only the \
                 samples up to then"
            ));
        }
        report.write_recorded(&data, &ChoiceFlags::default(), None, &entry.title)
    }
}

/// An output's path that means the same in any folder.
fn anchored(output: PathBuf) -> Result<PathBuf> {
    if output.as_os_str() == "-" {
        return Ok(output);
    }
    path::absolute(&output).with_context(|| format!("cannot write {}", shown(&output)))
}

fn flags_of(entry: &Entry) -> Result<StartArguments> {
    let words = ["start".into()].into_iter().chain(entry.flags.clone());
    StartArguments::try_parse_from(words)
        .ok()
        .context("another version of jitprof has started this recording. Stop it with that version")
}

fn choose(mut entries: Vec<Entry>, wanted: Option<&str>) -> Result<Entry> {
    ensure!(
        !entries.is_empty(),
        "there is no recording to stop. Begin one with jitprof start -p, as the same user and \
         with the same TMPDIR"
    );
    if let Some(wanted) = wanted {
        ensure!(
            entries.iter().any(|entry| entry.is_of(wanted)),
            "jitprof start has no recording of '{wanted}'. Give -p one of these:{}",
            listed(&entries)
        );
        entries.retain(|entry| entry.is_of(wanted));
    }
    let here = env::current_dir().unwrap_or_default().into_os_string();
    if entries.iter().filter(|entry| entry.folder == here).count() == 1 {
        entries.retain(|entry| entry.folder == here);
    }
    if entries.len() > 1 {
        return wrong_call(format!(
            "there are several recordings. Give -p one of these pids:{}",
            listed(&entries)
        ));
    }
    Ok(entries.remove(0))
}

/// An indented line for each recording, to follow a message.
fn listed(entries: &[Entry]) -> String {
    let line = |entry: &Entry| {
        let (main, data) = (single_line(&entry.main), shown(entry.data.as_ref()));
        format!("\n  {} {main}, into {data}", entry.pid)
    };
    entries.iter().map(line).collect()
}
