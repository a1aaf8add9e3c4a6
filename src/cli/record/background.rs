//! The processes that a command has left running in the background, as a server's start script does.
//!
//! They have lost their parent, so they are found by the variable that they have inherited.

use std::time::{Duration, Instant};

use crate::base::Pid;
use crate::capture::attach::is_jvm;
use crate::formats::protocol::options::RECORDER_VARIABLE;
use crate::sys::procfs;

/// A script may end before the process that it has started has become a JVM.
const JVM_START_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Background {
    /// The value of [`RECORDER_VARIABLE`], which no other recording's processes have.
    mark: String,
    /// The processes that ran at the last poll.
    pub processes: Vec<Pid>,
    has_jvm: bool,
    /// When a JVM or the command was last seen running. `None` until the command has ended.
    last_active: Option<Instant>,
    next_poll: Instant,
}

impl Background {
    pub fn new(mark: String) -> Self {
        Self {
            mark,
            processes: Vec::new(),
            has_jvm: false,
            last_active: None,
            next_poll: Instant::now(),
        }
    }

    /// Whether the command, which has ended, has left a JVM that is running or may be about to
    /// start.
    pub fn is_active(&mut self) -> bool {
        let now = Instant::now();
        let last_active = *self.last_active.get_or_insert(now);
        if now >= self.next_poll {
            self.next_poll = now + POLL_INTERVAL;
            self.poll();
        }
        if self.has_jvm {
            self.last_active = Some(now);
        }
        !self.processes.is_empty() && now - last_active < JVM_START_TIMEOUT
    }

    /// Searching all processes is costly, so it is done only while no JVM is known.
    fn poll(&mut self) {
        let mut processes = std::mem::take(&mut self.processes);
        processes.retain(|&pid| self.is_marked(pid));
        if !self.has_jvm || !processes.iter().any(runs_jvm) {
            processes = procfs::all_pids().unwrap_or_default();
            processes.retain(|&pid| self.is_marked(pid));
        }
        self.has_jvm = processes.iter().any(runs_jvm);
        self.processes = processes;
    }

    fn is_marked(&self, pid: Pid) -> bool {
        procfs::environment_variable(pid, RECORDER_VARIABLE).is_some_and(|value| value == self.mark)
    }
}

fn runs_jvm(&pid: &Pid) -> bool {
    procfs::mappings(pid).is_ok_and(|mappings| is_jvm(&mappings))
}
