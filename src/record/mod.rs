//! A whole session with real perf: of a command that we start, or of a JVM that is running.

mod command;
mod data_file;
mod interrupts;
mod keep;
mod perf;
mod probe;
mod running;

use std::path::PathBuf;
use std::time::Duration;

use crate::attach::AgentFile;
pub use command::{gate, record_command};
pub use perf::{refusal_of, tied_to_parent};
pub use probe::{check_permission, version as perf_version};
pub use running::record_running;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stacks {
    /// Follow frame pointers: cheap, but interpreted methods read "Interpreter"
    Fp,
    /// Copy the stack and unwind it afterwards: names interpreted methods, and needs no frame
    /// pointers
    Full,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub data: PathBuf,
    pub frequency: Option<u32>,
    pub events: Vec<String>,
    pub delay: Duration,
    pub duration: Option<Duration>,
    /// `None` lets the target decide.
    pub stacks: Option<Stacks>,
    pub stack_size: u32,
    pub perf_arguments: Vec<String>,
    pub agent_options: String,
}

impl Settings {
    /// The user's own options come last, and so win.
    fn agent_options_for(&self, stacks: Stacks) -> String {
        let ours = match stacks {
            Stacks::Fp => "log=quiet",
            Stacks::Full => "log=quiet,interpreted,framepointers=off",
        };
        [ours, &self.agent_options]
            .join(",")
            .trim_end_matches(',')
            .to_owned()
    }
}

/// Tells the user what is going on, as it happens.
pub type Say<'a> = &'a dyn Fn(&str);
