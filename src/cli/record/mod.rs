//! A whole session: of a command that we start, or of a JVM that is running.
//!
//! `command` and `running` hold the steps of those two. Both have `choice` pick a sampler, and then
//! drive a recorder: `live` for our own samplers, or `perf` for the perf binary. `keep` holds on to
//! files that may be gone later, `library_poller` finds the libraries among them, and `data_file`
//! puts the result in place.

mod allocations;
mod background;
mod choice;
mod claim;
mod command;
mod data_file;
mod dump_home;
mod flags;
mod gate;
mod interrupts;
mod own;
mod perf;
mod perf_failure;
mod perf_flags;
mod probe;
mod progress;
mod running;
mod sinks;
mod tool_options;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
pub use choice::{
    SamplerSettings, USUAL_FREQUENCY, choose_own_sampler, contradiction_in, is_perf_named,
    misspelt_event,
};
pub use claim::Claim;
pub use command::record_command;
pub use flags::{ALL_EVENTS, RecordArguments};
pub use gate::exec_when_gate_opens;
pub use interrupts::Interrupts;
pub use perf::exec_perf_tied_to_parent;
pub use perf_flags::refusal_of_perf_argument;
pub use probe::{check_permission, perf_version};
pub use running::record_running;

use crate::base::Pid;
use crate::capture::kept::KeptFiles;
use crate::capture::sampler::JavaSettings;
use crate::cli::reporting::{CollectedProfile, ReportNeeds};
use crate::formats::protocol::options::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SamplerName {
    /// direct; timer where that is refused; perf for --perf-arg, PERF or an event that only it
    /// knows
    Auto,
    /// The kernel's perf events, with no perf binary
    Direct,
    /// The perf binary
    Perf,
    /// A timer on each thread of a JVM: needs no rights, but has no kernel frames
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StackMode {
    /// Follow frame pointers: cheap, but interpreted methods read "Interpreter"
    #[value(name = "fp")]
    FramePointers,
    /// Copy the stack and unwind it: names interpreted methods, and needs no frame pointers
    Full,
}

#[derive(Clone, Debug)]
pub struct RecordSettings {
    pub sampler: SamplerName,
    /// Where the recording goes.
    pub data: PathBuf,
    /// Samples per second. `None` picks a rate that suits the stack mode.
    pub frequency: Option<u32>,
    /// The events under our names or perf's. If there are none, we pick one.
    pub events: Vec<String>,
    /// The user has asked for all events, and so for those that the JVM has.
    pub wants_all: bool,
    pub java: JavaSettings,
    pub delay: Duration,
    /// `None` records until the program ends or the user interrupts.
    pub duration: Option<Duration>,
    /// `None` picks the mode that suits the JVM.
    pub stacks: Option<StackMode>,
    /// How many bytes of the stack [`StackMode::Full`] copies. `None` leaves it to the sampler.
    pub stack_size: Option<u32>,
    /// The user's own arguments for `perf record`.
    pub perf_arguments: Vec<String>,
    /// The user's own options for the agent.
    pub agent_options: String,
    pub report: ReportNeeds,
}

impl RecordSettings {
    fn has_dump(&self) -> bool {
        let mut options = Options::default();
        options.apply(&self.agent_options).is_ok() && options.jitdump
    }

    /// Whether anything is wanted that perf cannot record.
    fn has_java_events(&self) -> bool {
        self.java.needs_agent(&self.events)
    }

    /// Copies of the stack cannot be unwound without a dump.
    fn stacks_for_own_sampler(&self) -> StackMode {
        let usual = if self.has_dump() {
            StackMode::Full
        } else {
            StackMode::FramePointers
        };
        self.stacks.unwrap_or(usual)
    }

    /// All the options for the agent. The user's own come last, and so win.
    fn agent_options_for(&self, stacks: StackMode) -> String {
        let ours = match stacks {
            StackMode::FramePointers if self.has_java_events() => "log=quiet,interpreted",
            StackMode::FramePointers => "log=quiet",
            StackMode::Full => "log=quiet,interpreted,framepointers=off",
        };
        let all = format!("{ours},{}", self.agent_options);
        all.trim_end_matches(',').to_owned()
    }
}

/// What takes the samples and writes the recording.
trait Recorder {
    /// Starts to sample, if it was made paused. `background` are the processes that the command has
    /// left behind meanwhile.
    fn resume(&mut self, background: &[Pid]) -> Result<()>;

    /// Does what is due, and says whether it is still recording. It is called again and again.
    fn work(&mut self, kept: &mut KeptFiles, say: Say) -> bool;

    /// Takes no more samples.
    fn stop(&mut self, say: Say);

    /// Completes the recording. What it has is worth a report even after a failure, so that is only
    /// a warning. Without a profile, the report must read the recording.
    fn finish(self: Box<Self>, kept: &mut KeptFiles, say: Say) -> Option<CollectedProfile>;
}

fn boxed(recorder: impl Recorder + 'static) -> Box<dyn Recorder> {
    Box::new(recorder)
}

/// Tells the user what is going on, as it happens.
pub type Say<'a> = &'a dyn Fn(&str);

fn warn(say: Say, warning: &str) {
    say(&format!("warning: {warning}"));
}

/// Runs one of this executable's hidden subcommands. Each prepares the child process in some way,
/// and then becomes the real program.
fn own_subcommand(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(name);
    command
}
