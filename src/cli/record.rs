//! `jitprof record`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::attach::{check_options, open_target};
use super::reporting::{Choice, Report, View};
use super::{say, wrong_call};
use crate::attach::AgentFile;
use crate::base::units::{parse_duration, parse_size};
use crate::record::{Settings, Stacks, record_command, record_running, refusal_of};

#[derive(clap::Args)]
pub struct Arguments {
    /// The report; its extension picks the format
    #[arg(short, long, value_name = "FILE", default_value = "profile.html")]
    output: PathBuf,
    /// A running JVM, by pid or main class
    #[arg(short, long, value_name = "PID|NAME", conflicts_with = "command")]
    pid: Option<String>,
    /// Samples per second [default: 997, or 199 with --stacks full]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// A perf event [default: cycles, or cpu-clock without hardware counters]
    #[arg(short, long)]
    event: Vec<String>,
    /// Stop recording after this long, such as 30s or 2m; the program runs on
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Start recording only after this long
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// How stacks are taken [default: fp, or full for a running JVM without frame pointers]
    #[arg(long)]
    stacks: Option<Stacks>,
    /// How much of the stack --stacks full copies for each sample, up to 64K
    #[arg(long, value_name = "SIZE", default_value = "32K", value_parser = parse_stack_size)]
    stack_size: u32,
    /// Where the recording is kept
    #[arg(long, value_name = "FILE", default_value = "perf.data")]
    data: PathBuf,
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
    view: View,
}

fn parse_stack_size(text: &str) -> Result<u32, String> {
    match parse_size(text)? {
        // A sample's size must fit 16 bits.
        size @ 256..=65_536 => Ok(size.min(65_528) as u32 / 8 * 8),
        _ => Err("expected a size from 256 to 64K".to_owned()),
    }
}

impl Arguments {
    pub fn run(self, agent: &AgentFile) -> Result<ExitCode> {
        let settings = Settings {
            data: self.data,
            frequency: self.frequency,
            events: self.event,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            stacks: self.stacks,
            stack_size: self.stack_size,
            perf_arguments: self.perf_arg,
            agent_options: self.agent_options.join(","),
        };
        check_options(&settings.agent_options)?;
        if let Some(refusal) = settings
            .perf_arguments
            .iter()
            .find_map(|argument| refusal_of(argument))
        {
            return wrong_call(refusal);
        }
        let inputs = [&*settings.data];
        let report = Report::prepare(self.view, Some(self.output), &inputs)?;

        if let Some(wanted) = self.pid {
            let target = open_target(&wanted)?;
            record_running(&target, &settings, agent, &say)?;
            report.write(&inputs, &Choice::default(), &format!("JVM {wanted}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        let launched = record_command(&self.command, &settings, agent, &say)?;
        let title = self.command.join(" ".as_ref());
        let reported = report.write(&inputs, &Choice::expecting_java(), &title.to_string_lossy());
        reported
            .as_ref()
            .err()
            .inspect(|error| say(&format!("error: {error:#}")));
        Ok(ExitCode::from(
            launched.finish(&say).max(u8::from(reported.is_err())),
        ))
    }
}
