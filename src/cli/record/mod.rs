//! `jitprof record`: profiling a command that we start, or a JVM that is running.
//!
//! `flags` checks the call and has `lock` reserve the output files. `command` and `running` hold
//! the steps of the two kinds of recording. Both have `choice` pick a sampler, and then drive a
//! recorder: `own` for our own samplers, or `perf` for the perf binary. `data_file` puts the result
//! in place, with the files that `capture::kept` has saved for it. `detached` has `start` and `stop`,
//! which run the recording of a running JVM in the background.

mod allocations;
mod background;
mod choice;
mod command;
mod data_file;
mod detached;
mod dump_home;
mod flags;
mod gate;
mod interrupts;
mod lock;
mod no_agent;
mod own;
mod perf;
mod progress;
mod running;
mod sinks;
mod tool_options;

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
pub use choice::{USUAL_FREQUENCY, choose_own_sampler};
pub use detached::{StartArguments, StopArguments};
use flags::RecordSettings;
pub use flags::{ALL_EVENTS, RecordArguments, SpanSourceFlags};
pub use gate::exec_when_gate_opens;
pub use interrupts::{Interrupts, WaitEnd};
pub use no_agent::without_agent_notice;
pub use perf::{check_permission, exec_perf_tied_to_parent, is_perf_named, perf_version};

use crate::base::Pid;
use crate::capture::kept::KeptFiles;
use crate::capture::sampler::JavaSettings;
use crate::cli::reporting::CollectedProfile;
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

impl RecordSettings {
    fn java(&self) -> JavaSettings {
        JavaSettings {
            allocation_interval: self.alloc_interval,
            native_memory_interval: self.nativemem_interval,
            is_live: self.live,
            lock_threshold: self.lock_threshold,
            virtual_threads: self.virtual_threads,
            holders: self.holders,
            holders_pause: self.holders_pause,
            spans: self.spans.spans,
            traced: self.spans.trace.clone(),
        }
    }

    fn delay(&self) -> Duration {
        self.delay.unwrap_or_default()
    }

    /// The user's options for the agent. Those in the environment count only for a command's JVMs.
    fn users_options(&self, environment: Option<&str>) -> Options {
        let mut options = Options::default();
        // The flags have been checked, and the agent reports a mistake in the environment.
        let _ = options.apply(environment.unwrap_or_default());
        let _ = options.apply(&self.agent_options.join(","));
        options
    }

    fn has_dump(&self) -> bool {
        self.users_options(None).jitdump
    }

    /// Whether anything is wanted that perf cannot record.
    fn has_java_events(&self) -> bool {
        self.java().needs_agent(&self.event)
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
    fn agent_options_for(&self, stacks: StackMode, is_for_perf: bool) -> String {
        let ours = match stacks {
            StackMode::FramePointers => "log=quiet",
            StackMode::Full if is_for_perf => "log=quiet,interpreted,framepointers=off",
            StackMode::Full => "log=quiet,framepointers=off",
        };
        let all = format!("{ours},{}", self.agent_options.join(","));
        all.trim_end_matches(',').to_owned()
    }
}

/// What takes the samples and writes the recording.
trait Recorder {
    /// Starts to sample, if the recorder was started paused. `background` are the processes that
    /// the command has left behind meanwhile.
    fn resume(&mut self, background: &[Pid], kept: &mut KeptFiles) -> Result<()>;

    /// Parks for at most that long, does what is due, and says whether the recorder is still recording.
    fn work_for(&mut self, time: Duration, kept: &mut KeptFiles) -> bool;

    /// Takes no more samples.
    fn stop(&mut self);

    /// Completes the recording. A failure is only a warning, since the samples so far are worth a
    /// report. Without a profile, the report must read the recording.
    fn finish(self: Box<Self>, kept: &mut KeptFiles) -> Option<CollectedProfile>;
}

fn boxed(recorder: impl Recorder + 'static) -> Box<dyn Recorder> {
    Box::new(recorder)
}

/// Runs one of this executable's hidden subcommands. Each prepares the child process in some way,
/// and then becomes the real program.
fn own_subcommand(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(name);
    command
}
