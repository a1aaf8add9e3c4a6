//! The flags of `jitprof record`, and the steps from them to a written report.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::choice::{conflict_in, misspelt_event};
use super::command::record_command;
use super::lock::OutputLock;
use super::perf::refusal_of_perf_argument;
use super::running::record_running;
use super::{SamplerName, StackMode};
use crate::base::units::{parse_duration, parse_size};
use crate::capture::attach::AgentFile;
use crate::cli::attach::{check_agent_options, open_target};
use crate::cli::reporting::{ChoiceFlags, Report, ShapeFlags};
use crate::cli::{FAILURE_STATUS, input, say_error, wrong_call};
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::formats::protocol::sampling::LARGEST_TIMER_COPY;

pub const ALL_EVENTS: &str = "cpu,wall,alloc,lock";
const DEFAULT_DATA: &str = "perf.data";
const DEFAULT_OUTPUT: &str = "profile.html";
const ACCEPTED_ALLOCATION_INTERVALS: RangeInclusive<u64> = 1..=1 << 30;
const ACCEPTED_STACK_SIZES: RangeInclusive<u64> = 256..=LARGEST_TIMER_COPY as u64;
/// Users write 64K for the kernel's limit on a stack copy, which is in fact a word less.
const NOMINAL_KERNEL_LIMIT: u32 = 64 << 10;
/// The kernel copies a stack in whole words of this many bytes.
const WORD_SIZE: u32 = 8;

#[derive(clap::Args)]
pub struct RecordArguments {
    /// The report; its extension picks the format [default: profile.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A running JVM, by pid or main class
    #[arg(short, long, value_name = "PID|NAME", conflicts_with = "command")]
    pub(super) pid: Option<String>,
    #[command(flatten)]
    pub(super) settings: RecordSettings,
    /// The command to profile; every JVM that it starts gets the agent
    #[arg(trailing_var_arg = true, required_unless_present = "pid")]
    command: Vec<OsString>,
    #[command(flatten)]
    pub(super) shape: ShapeFlags,
}

#[derive(clap::Args)]
pub struct RecordSettings {
    /// What takes the samples
    #[arg(long, default_value = "auto")]
    pub sampler: SamplerName,
    /// Samples per second [default: 997; 199 for wall without cpu, and for perf with --stacks full]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    pub frequency: Option<u32>,
    /// What to measure: cpu, wall, alloc, lock, ttsp, nativemem or an event of perf's; may be repeated [default:
    /// cpu; wall with spans; for perf, cycles if there are any]
    #[arg(short, long)]
    pub event: Vec<String>,
    /// Record cpu, wall, alloc and lock
    #[arg(long)]
    pub all: bool,

    /// Record alloc, with a sample for this many bytes on average [default: 512K]
    #[arg(long, value_name = "SIZE", value_parser = parse_allocation_interval)]
    pub alloc_interval: Option<u32>,

    /// Record nativemem, with a sample for this many bytes on average [default: 64K, and more at a busy place]
    #[arg(long, value_name = "SIZE", value_parser = parse_allocation_interval)]
    pub nativemem_interval: Option<u32>,

    /// Keep only what is still in use at the end: the objects of alloc, or the blocks of nativemem
    #[arg(long)]
    pub live: bool,

    /// Record lock, but only waits that last at least this long, such as 10ms [default: 0]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub lock_threshold: Option<Duration>,

    /// `--holders`, which the report shares.
    #[arg(skip)]
    pub holders: bool,

    /// With --live --holders, stop the JVM for at most this long to find what holds the objects [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_holders_pause, requires_all = ["live", "holders"])]
    pub holders_pause: Option<Duration>,

    /// Follow each switch of virtual threads, which slows it, so that every sample of any event keeps its own stack
    #[arg(long)]
    pub virtual_threads: bool,

    #[command(flatten)]
    pub spans: SpanSourceFlags,

    /// Stop recording after this long, such as 30s or 2m; the program runs on
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Start recording only after this long
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse_duration)]
    pub delay: Option<Duration>,
    /// How stacks are taken [default: full; for perf, fp if the JVM has frame pointers]
    #[arg(long)]
    pub stacks: Option<StackMode>,
    /// How much of the stack --stacks full copies for each sample: up to 64K, or 256K with
    /// --sampler timer [default: the most; 32K for perf]
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size)]
    pub stack_size: Option<u32>,
    /// Where the recording is kept [default: perf.data]
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
    /// An argument for perf record, such as --perf-arg=-m4096; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub perf_arg: Vec<String>,
    /// Load nothing into the JVM; this has only cpu, wall, ttsp and perf's usual events
    #[arg(long, conflicts_with_all = ["all", "alloc_interval", "nativemem_interval", "live", "lock_threshold", "virtual_threads", "perf_arg", "recompile", "spans", "trace"])]
    pub no_agent: bool,
    /// With -p, have the JVM compile its code anew, so that all of it has exact lines and inlining
    #[arg(long, requires = "pid", conflicts_with = "command")]
    pub recompile: bool,
    /// Options for the agent, such as trampolines=off,limit=1G
    #[arg(long, value_name = "OPTIONS")]
    pub agent_options: Vec<String>,
}

/// Where spans come from, for `record` and `watch`.
#[derive(clap::Args)]
pub struct SpanSourceFlags {
    /// Note which span each sample is in: OpenTelemetry's, and those of jitprof.Span
    #[arg(long)]
    pub spans: bool,
    /// Make each call of a method a span: Class.method, with * for any text; may be repeated
    #[arg(long, value_name = "METHOD", value_parser = parse_traced_method)]
    pub trace: Vec<String>,
}

/// Takes a method as reports and the JVM spell it too.
fn parse_traced_method(text: &str) -> Result<String, &'static str> {
    let name = text
        .split('(')
        .next()
        .unwrap_or_default()
        .trim()
        .replace('/', ".")
        .replace("::", ".")
        .replace('#', ".");
    match name.rsplit_once('.') {
        Some((_, method)) if method.starts_with('<') => {
            Err("constructors and initialisers cannot be traced. Trace their caller")
        }
        Some((class, method)) if !class.is_empty() && !method.is_empty() && name.len() <= 1024 => {
            Ok(name)
        }
        _ => Err(
            "expected Class.method, such as OrderController.checkout or 'com.shop.*Controller.*'",
        ),
    }
}

/// Rounds the size down to one that a sampler takes.
fn parse_stack_size(text: &str) -> Result<u32, String> {
    let size = parse_size(text)?;
    if !ACCEPTED_STACK_SIZES.contains(&size) {
        return Err("expected a size from 256 to 64K, or to 256K with --sampler timer".to_owned());
    }
    let size = size as u32;
    if size == NOMINAL_KERNEL_LIMIT {
        return Ok(LARGEST_STACK_COPY);
    }
    Ok(size - size % WORD_SIZE)
}

fn parse_holders_pause(text: &str) -> Result<Duration, String> {
    let pause = parse_duration(text)?;
    let is_sensible = (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&pause);
    is_sensible
        .then_some(pause)
        .ok_or_else(|| "expected a pause from 1ms to 1h".to_owned())
}

fn parse_allocation_interval(text: &str) -> Result<u32, String> {
    let size = parse_size(text)?;
    if !ACCEPTED_ALLOCATION_INTERVALS.contains(&size) {
        return Err("expected a size from 1 to 1G".to_owned());
    }
    Ok(size as u32)
}

pub(super) fn title_of_jvm(wanted: &str) -> String {
    format!("JVM {wanted}")
}

impl RecordArguments {
    /// Returns the command's own exit status, unless the command succeeded and the report did not.
    pub fn run(mut self, agent: &AgentFile) -> Result<ExitCode> {
        self.complete_and_check()?;
        let settings = &self.settings;
        let (data, output) = self.lock_outputs()?;
        let report = Report::prepare(self.shape, Some(output.path.clone()), &[&data.path])?;

        if let Some(wanted) = self.pid {
            let target = open_target(&wanted)?;
            let profile =
                record_running(&target, settings, &data.path, report.needs(), agent, None)?;
            let title = title_of_jvm(&wanted);
            report.write_recorded(&data.path, &ChoiceFlags::default(), profile, &title)?;
            return Ok(ExitCode::SUCCESS);
        }

        let (launched, profile) =
            record_command(&self.command, settings, &data.path, report.needs(), agent)?;
        let command_line = self.command.join(" ".as_ref());
        let title = command_line.to_string_lossy();
        let written = if launched.has_ended_in_delay {
            Err(anyhow!(
                "the command ended before --delay had passed, so nothing was recorded. Shorten the delay"
            ))
        } else {
            report.write_recorded(&data.path, &ChoiceFlags::expecting_java(), profile, &title)
        };
        // The command may run on for a long time, so the names are free and the user hears of a
        // failure now.
        drop((data, output));
        if let Err(error) = &written {
            say_error(error);
        }
        let status = launched.finish();
        if status == 0 && written.is_err() {
            return Ok(ExitCode::from(FAILURE_STATUS));
        }
        Ok(ExitCode::from(status))
    }

    /// Gives the settings what other flags imply.
    pub(super) fn complete_and_check(&mut self) -> Result<()> {
        if self.settings.all {
            self.settings.event.push(ALL_EVENTS.to_owned());
        }
        self.settings.holders = self.shape.holders;
        if self.shape.is_tree() {
            self.output.get_or_insert("-".into());
        }
        self.check()
    }

    /// The recording's file, and the report's.
    pub(super) fn lock_outputs(&self) -> Result<(OutputLock, OutputLock)> {
        let data = OutputLock::take(self.settings.data.clone(), DEFAULT_DATA, "--data")?;
        let output = OutputLock::take(self.output.clone(), DEFAULT_OUTPUT, "-o")?;
        Ok((data, output))
    }

    /// Finds a wrong call before any file name is locked, so that it cannot disturb another recording.
    fn check(&self) -> Result<()> {
        let settings = &self.settings;
        if let Some(output) = &self.output {
            let data = settings.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA));
            input::protect(&[data], output)?;
        }
        let output = self.output.as_deref().unwrap_or(Path::new(DEFAULT_OUTPUT));
        Report::choose_format(&self.shape, output)?;
        if self.shape.needs_spans() && !settings.java().has_spans() {
            return wrong_call(
                "the report is to be of spans, and none are recorded. Add --spans or --trace",
            );
        }
        check_agent_options(&settings.agent_options.join(","))?;
        let mut perf_arguments = settings.perf_arg.iter();
        let mistake = perf_arguments
            .find_map(|argument| refusal_of_perf_argument(argument))
            .or_else(|| misspelt_event(settings))
            .or_else(|| conflict_in(settings));
        mistake.map_or(Ok(()), wrong_call)
    }
}
