//! `jitprof record`

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::{
    Claim, RecordSettings, SamplerName, StackMode, contradiction_in, misspelt_event,
    record_command, record_running, refusal_of_perf_argument,
};
use crate::base::units::{parse_duration, parse_size};
use crate::capture::attach::AgentFile;
use crate::capture::sampler::JavaSettings;
use crate::cli::attach::{check_agent_options, open_target};
use crate::cli::reporting::{ChoiceFlags, Report, ShapeFlags};
use crate::cli::{FAILURE_STATUS, input, say, say_error, wrong_call};
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::formats::protocol::sampling::LARGEST_TIMER_COPY;

pub const ALL_EVENTS: &str = "cpu,wall,alloc,lock";
const ACCEPTED_ALLOCATION_INTERVALS: RangeInclusive<u64> = 1..=1 << 30;
const ACCEPTED_STACK_SIZES: RangeInclusive<u64> = 256..=LARGEST_TIMER_COPY as u64;
/// The kernel's limit is a word less than this, but goes by this name.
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
    pid: Option<String>,
    /// What takes the samples
    #[arg(long, default_value = "auto")]
    sampler: SamplerName,
    /// Samples per second [default: 997; 199 for wall without cpu, and for perf with --stacks full]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// What to measure: cpu, wall, alloc, lock or an event of perf's; may be repeated [default:
    /// cpu; for perf, cycles if there are any]
    #[arg(short, long)]
    event: Vec<String>,
    /// Record cpu, wall, alloc and lock
    #[arg(long)]
    all: bool,

    /// Record alloc, with a sample for this many bytes on average [default: 512K]
    #[arg(long, value_name = "SIZE", value_parser = parse_allocation_interval)]
    alloc_interval: Option<u32>,

    /// Record alloc, and keep only the objects that are still reachable at the end
    #[arg(long)]
    live: bool,

    /// Record lock, but only waits that last at least this long, such as 10ms [default: 0]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    lock_threshold: Option<Duration>,

    /// Give CPU and wall samples of virtual threads their whole stacks and their names; this slows
    /// each switch between them
    #[arg(long)]
    virtual_threads: bool,

    /// Stop recording after this long, such as 30s or 2m; the program runs on
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Start recording only after this long
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// How stacks are taken [default: full; for perf, fp if the JVM has frame pointers]
    #[arg(long)]
    stacks: Option<StackMode>,
    /// How much of the stack --stacks full copies for each sample: up to 64K, or 256K with
    /// --sampler timer [default: the most; 32K for perf]
    #[arg(long, value_name = "SIZE", value_parser = parse_stack_size)]
    stack_size: Option<u32>,
    /// Where the recording is kept [default: perf.data]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// An argument for perf record, such as --perf-arg=-m4096; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    perf_arg: Vec<String>,
    /// Options for the agent, such as trampolines=off,limit=1G
    #[arg(long, value_name = "OPTIONS")]
    agent_options: Vec<String>,
    /// The command to profile; every JVM that it starts gets the agent
    #[arg(trailing_var_arg = true, required_unless_present = "pid")]
    command: Vec<OsString>,
    #[command(flatten)]
    shape: ShapeFlags,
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

fn parse_allocation_interval(text: &str) -> Result<u32, String> {
    let size = parse_size(text)?;
    if !ACCEPTED_ALLOCATION_INTERVALS.contains(&size) {
        return Err("expected a size from 1 to 1G".to_owned());
    }
    Ok(size as u32)
}

impl RecordArguments {
    pub fn run(mut self, agent: &AgentFile) -> Result<ExitCode> {
        if self.all {
            self.event.push(ALL_EVENTS.to_owned());
        }
        let data = Claim::take(self.data, "perf.data", "--data", &say)?;
        if let Some(output) = &self.output {
            input::protect(&[&data.path], output)?;
        }
        let output = Claim::take(self.output, "profile.html", "-o", &say)?;
        let report = Report::prepare(self.shape, Some(output.path.clone()), &[&data.path])?;
        let settings = RecordSettings {
            report: report.needs(),
            sampler: self.sampler,
            data: data.path.clone(),
            frequency: self.frequency,
            events: self.event,
            wants_all: self.all,
            java: JavaSettings {
                allocation_interval: self.alloc_interval,
                is_live: self.live,
                lock_threshold: self.lock_threshold,
                virtual_threads: self.virtual_threads,
            },
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            stacks: self.stacks,
            stack_size: self.stack_size,
            perf_arguments: self.perf_arg,
            agent_options: self.agent_options.join(","),
        };
        check_agent_options(&settings.agent_options)?;
        check_perf_arguments(&settings.perf_arguments)?;
        if let Some(contradiction) =
            misspelt_event(&settings).or_else(|| contradiction_in(&settings))
        {
            return wrong_call(contradiction);
        }
        let claims = [data, output];

        match self.pid {
            Some(wanted) => profile_running_jvm(&wanted, &settings, agent, report),
            None => profile_command(&self.command, &settings, agent, report, claims),
        }
    }
}

fn check_perf_arguments(arguments: &[String]) -> Result<()> {
    for argument in arguments {
        if let Some(refusal) = refusal_of_perf_argument(argument) {
            return wrong_call(refusal);
        }
    }
    Ok(())
}

fn profile_running_jvm(
    wanted: &str,
    settings: &RecordSettings,
    agent: &AgentFile,
    report: Report,
) -> Result<ExitCode> {
    let target = open_target(wanted)?;
    let profile = record_running(&target, settings, agent, &say)?;
    let title = format!("JVM {wanted}");
    report.write_recorded(&settings.data, &ChoiceFlags::default(), profile, &title)?;
    Ok(ExitCode::SUCCESS)
}

/// Gives the command's own exit status, unless the command succeeded and the report did not.
fn profile_command(
    command: &[OsString],
    settings: &RecordSettings,
    agent: &AgentFile,
    report: Report,
    claims: [Claim; 2],
) -> Result<ExitCode> {
    let (launched, profile) = record_command(command, settings, agent, &say)?;
    let command_line = command.join(" ".as_ref());
    let title = command_line.to_string_lossy();
    let reported = if launched.has_ended_in_delay() {
        Err(anyhow!(
            "the command ended before --delay had passed, so nothing was recorded. Shorten the delay"
        ))
    } else {
        report.write_recorded(
            &settings.data,
            &ChoiceFlags::expecting_java(),
            profile,
            &title,
        )
    };
    // The command may run on for a long time, so the names are free and the user hears of a
    // failure now.
    drop(claims);
    if let Err(error) = &reported {
        say_error(error);
    }
    let status = launched.finish(&say);
    if status == 0 && reported.is_err() {
        return Ok(ExitCode::from(FAILURE_STATUS));
    }
    Ok(ExitCode::from(status))
}
