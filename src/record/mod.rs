//! A whole session with real perf: of a command that we start, or of a JVM that is running.
//!
//! `command` and `running` hold the steps of those two. Both run perf through `perf`, have `keep`
//! hold on to files that may be gone later, and put the result in place through `data_file`.

mod command;
mod data_file;
mod gate;
mod interrupts;
mod keep;
mod perf;
mod perf_flags;
mod probe;
mod running;
mod tool_options;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use command::record_command;
pub use gate::exec_when_gate_opens;
pub use perf::exec_perf_tied_to_parent;
pub use perf_flags::refusal_of_perf_argument;
pub use probe::{SamplingRights, check_permission, perf_version};
pub use running::record_running;

/// How perf takes the stack of each sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackMode {
    /// The kernel follows frame pointers.
    FramePointers,
    /// The kernel copies the top of the stack, and we unwind that afterwards.
    Full,
}

#[derive(Clone, Debug)]
pub struct RecordSettings {
    /// Where the recording goes.
    pub data: PathBuf,
    /// Samples per second. `None` picks a rate that suits the stack mode.
    pub frequency: Option<u32>,
    /// The events under perf's names. If there are none, we pick one.
    pub events: Vec<String>,
    pub delay: Duration,
    /// `None` records until the program ends or the user interrupts.
    pub duration: Option<Duration>,
    /// `None` picks the mode that suits the JVM.
    pub stacks: Option<StackMode>,
    /// How many bytes of the stack [`StackMode::Full`] copies.
    pub stack_size: u32,
    /// The user's own arguments for `perf record`.
    pub perf_arguments: Vec<String>,
    /// The user's own options for the agent.
    pub agent_options: String,
}

impl RecordSettings {
    /// All the options for the agent. The user's own come last, and so win.
    fn agent_options_for(&self, stacks: StackMode) -> String {
        let ours = match stacks {
            StackMode::FramePointers => "log=quiet",
            StackMode::Full => "log=quiet,interpreted,framepointers=off",
        };
        let all = format!("{ours},{}", self.agent_options);
        all.trim_end_matches(',').to_owned()
    }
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
