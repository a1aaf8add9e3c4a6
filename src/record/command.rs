//! Recording a command.
//!
//! The command is our child, not perf's, so that it keeps its exit status and outlives the
//! recording. It waits at a gate until perf is following it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::data_file::DataFile;
use super::gate::{Gate, check_program};
use super::interrupts::{Interrupts, WaitEnd};
use super::keep::Keeper;
use super::perf::{Perf, PerfTask};
use super::tool_options::{self, with_agent};
use super::{RecordSettings, Say, StackMode, perf_version};
use crate::attach::AgentFile;
use crate::base::Pid;
use crate::sys::process::{is_running, send_signal};

/// How long a command gets to shut down after an interrupt. perf goes on recording meanwhile.
const GRACE: Duration = Duration::from_secs(3);
/// A shell adds the signal's number to this, for the status of a command that a signal has ended.
const SIGNAL_STATUS_BASE: i32 = 128;

/// Starts `command`, and returns once its recording is complete. It may still be running then.
pub fn record_command(
    command: &[OsString],
    settings: &RecordSettings,
    agent: &AgentFile,
    say: Say,
) -> Result<LaunchedCommand> {
    // Find out what would fail before anything is started.
    perf_version()?;
    check_program(command[0].as_ref())?;
    let data = DataFile::new(&settings.data)?;
    let stacks = settings.stacks.unwrap_or(StackMode::FramePointers);
    let agent_options = settings.agent_options_for(stacks);
    let jvm_flags = with_agent(&agent.path_for_any_user()?, &agent_options)?;

    let mut gate = Gate::create(data.scratch())?;
    let child = gate
        .waiting_command(command)
        .env(tool_options::VARIABLE, jvm_flags)
        .spawn()?;
    let mut launched = LaunchedCommand::new(child)?;
    let mut perf = launched.start_perf(&PerfTask {
        settings,
        stacks,
        pid: launched.pid(),
        data: &data,
        starts_paused: !settings.delay.is_zero(),
    })?;
    gate.open()?;

    let mut keeper = Keeper::default();
    launched.wait_while_recording(settings, &mut perf, &mut keeper);
    perf.stop_or_warn(say);
    let placed_agent = None;
    data.commit(keeper, placed_agent)?;
    Ok(launched)
}

/// A command that we have started.
pub struct LaunchedCommand {
    child: Child,
    interrupts: Interrupts,
    /// The last signal by which the user has asked us to stop.
    interrupted_by: Option<Signal>,
}

impl LaunchedCommand {
    /// We catch signals only once the child exists, so that it inherits the dispositions that we
    /// were given.
    fn new(child: Child) -> Result<Self> {
        Ok(Self {
            child,
            interrupts: Interrupts::catch()?,
            interrupted_by: None,
        })
    }

    fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// If perf does not start, this ends the child, which is still waiting at the gate.
    fn start_perf(&mut self, task: &PerfTask) -> Result<Perf> {
        let perf = Perf::start(task);
        if perf.is_err() && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
        perf
    }

    /// Returns when perf should stop.
    fn wait_while_recording(
        &mut self,
        settings: &RecordSettings,
        perf: &mut Perf,
        keeper: &mut Keeper,
    ) {
        let pid = self.pid();
        if self.wait_out_delay(settings.delay, perf) {
            self.wait_until(settings.duration, || {
                keeper.now_and_then(|keeper| keeper.hold_libraries_below(pid));
                perf.has_ended()
            });
        }
        if self.interrupted_by.is_some() {
            self.wait(Some(GRACE));
        }
    }

    /// Resumes perf after the delay, and says whether it is sampling now.
    fn wait_out_delay(&mut self, delay: Duration, perf: &mut Perf) -> bool {
        if delay.is_zero() {
            return true;
        }
        if self.wait(Some(delay)) != WaitEnd::TimeUp {
            return false;
        }
        perf.resume().is_ok()
    }

    /// Waits until the command ends, the time is up, or the user interrupts.
    fn wait(&mut self, limit: Option<Duration>) -> WaitEnd {
        self.wait_until(limit, || false)
    }

    /// Waits as [`wait`](Self::wait) does, but no longer than until `is_done`.
    fn wait_until(
        &mut self,
        limit: Option<Duration>,
        mut is_done: impl FnMut() -> bool,
    ) -> WaitEnd {
        let is_over = || !is_running(&mut self.child) || is_done();
        let end = self.interrupts.wait(limit, is_over);
        if let WaitEnd::Interrupted(interrupt) = end {
            self.interrupted_by = Some(interrupt.signal);
            // We pass on a signal that the command has not had already.
            if !interrupt.is_from_terminal && is_running(&mut self.child) {
                let _ = send_signal(self.pid(), interrupt.signal);
            }
        }
        end
    }

    /// Waits for the command, and gives its exit status as a shell would.
    pub fn finish(mut self, say: Say) -> u8 {
        if self.interrupted_by.is_none() && is_running(&mut self.child) {
            say("the recording has ended and the command runs on; Ctrl-C stops it");
            if self.wait(None) != WaitEnd::Done {
                self.wait(Some(GRACE));
            }
        }
        let interrupt = self.interrupted_by.map_or(0, |signal| signal as i32);
        let Ok(Some(status)) = self.child.try_wait() else {
            let pid = self.pid();
            say(&format!("the command is still running, as process {pid}"));
            return status_for_signal(interrupt);
        };
        match status.code() {
            Some(code) => code as u8,
            None => status_for_signal(status.signal().unwrap_or(interrupt)),
        }
    }
}

fn status_for_signal(signal: i32) -> u8 {
    (SIGNAL_STATUS_BASE + signal) as u8
}
