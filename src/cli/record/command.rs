//! Recording a command.
//!
//! The command is our child, not perf's, so that it keeps its exit status and outlives the
//! recording. It waits at a gate until the sampler is following it.

use super::no_agent;
use crate::formats::protocol::dump_folder;
use crate::formats::protocol::options::ENVIRONMENT_VARIABLE;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::allocations::{fit_to_release, release_of_launcher};
use super::background::Background;
use super::choice::{ChosenSampler, choose_sampler};
use super::data_file::DataFile;
use super::dump_home::DumpHome;
use super::gate::{Gate, check_program};
use super::interrupts::{Interrupts, WaitEnd};
use super::own::{OwnRecorder, OwnRecorderConfig};
use super::perf::{Perf, PerfConfig};
use super::progress::RecordingProgress;
use super::tool_options::{self, with_agent};
use super::{RecordSettings, Recorder, StackMode, boxed, perf_version};
use crate::base::{Pid, Time};
use crate::capture::attach::AgentFile;
use crate::capture::kept::{KeptFiles, LibraryPoller, PolledJvms};
use crate::capture::sampler::{Samplers, Subject, listen_for_command};
use crate::cli::reporting::{CollectedProfile, ReportNeeds};
use crate::cli::{say, warn};
use crate::formats::protocol::options::{RECORDER_VARIABLE, version_option};
use crate::sys::clock;
use crate::sys::process::{is_running, send_signal, unpark_at_end_of};

/// How long a command gets to shut down after an interrupt. We go on recording meanwhile.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
/// A signal is noticed within this time, and the command's end at once.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shell adds the signal's number to this base, for the status of a command that a signal has
/// ended.
const SIGNAL_STATUS_BASE: i32 = 128;

const FOLLOWING_BACKGROUND: &str =
    "the command has ended, so recording what it has left running until -d is over";

/// Starts `command`, and returns once its recording is complete. The command may still be running
/// then.
pub fn record_command(
    command: &[OsString],
    settings: &RecordSettings,
    destination: &Path,
    report: ReportNeeds,
    agent: &AgentFile,
) -> Result<(LaunchedCommand, Option<CollectedProfile>)> {
    // Find out what would fail before anything is started.
    check_program(command[0].as_ref())?;
    let mut data = DataFile::new(destination)?;
    let release = release_of_launcher(command[0].as_ref());
    let environment = env::var(ENVIRONMENT_VARIABLE).ok();
    let options = settings.users_options(environment.as_deref());
    let dump_parent =
        dump_folder::default_parent().filter(|_| dump_folder::is_named_in_environment());
    let Launch {
        samplers,
        stacks,
        jvm_flags,
        mut hidden_options,
    } = Launch::prepare(command, settings, release, agent)?;
    tool_options::check_length(&jvm_flags, release)?;
    let mut dump_home = DumpHome::beside(data.destination());
    hidden_options.push(dump_home.options()?);
    let hidden_options = hidden_options.join(",");
    let mut gate = Gate::create(data.scratch())?;
    let child = gate
        .waiting_command(command)
        .env(tool_options::VARIABLE, jvm_flags)
        .env(RECORDER_VARIABLE, &hidden_options)
        .spawn()?;
    // Without a duration, nothing would tell when to end.
    let background = settings.duration.map(|_| Background::new(hidden_options));
    let mut launched = LaunchedCommand::new(child, background)?;
    let pid = launched.pid();
    let starts_paused = !settings.delay().is_zero();
    let started = match samplers {
        Some(samplers) => OwnRecorder::start(OwnRecorderConfig {
            samplers,
            subject: if starts_paused {
                Subject::Family(pid)
            } else {
                Subject::Starting(pid)
            },
            report,
            collects_profile: true,
            data: &mut data,
            starts_paused,
            options,
            dump_parent,
        })
        .map(boxed),
        None => Perf::start(&PerfConfig {
            settings,
            stacks,
            pid,
            data: &data,
            starts_paused,
        })
        .map(boxed),
    };
    let ready = started.and_then(|recorder| {
        data.rotate_old()?;
        dump_home.create().with_context(|| data.cannot_write())?;
        Ok(recorder)
    });
    let mut recorder = ready.inspect_err(|_| launched.end_at_gate())?;
    gate.open()?;

    launched.sample(settings, &mut *recorder, &mut data.kept);
    let profile = recorder.finish(&mut data.kept);
    let placed_agent = None;
    data.commit(placed_agent)?;
    Ok((launched, profile))
}

/// How a command is sampled, and what its JVMs are told.
struct Launch {
    /// `None` for perf.
    samplers: Option<Samplers>,
    stacks: StackMode,
    jvm_flags: OsString,
    hidden_options: Vec<String>,
}

impl Launch {
    fn prepare(
        command: &[OsString],
        settings: &RecordSettings,
        release: Option<u32>,
        agent: &AgentFile,
    ) -> Result<Self> {
        let mut hidden_options = vec![version_option()];
        let (mut samplers, stacks) = match choose_sampler(settings, None)? {
            ChosenSampler::Perf => {
                perf_version()?;
                (None, settings.stacks.unwrap_or(StackMode::FramePointers))
            }
            ChosenSampler::Own(mut own) => {
                fit_to_release(&mut own.plan, release, settings)?;
                let stacks = own.stack_mode();
                (Some(own.into_samplers()), stacks)
            }
        };
        if let Some(own) = &mut samplers {
            let refusal = no_agent::refusal_by(command)
                .filter(|_| !settings.no_agent && release.is_none_or(|release| release >= 17));
            if let Some(cause) = &refusal {
                no_agent::check_possible(own, None).with_context(|| cause.clone())?;
                say(&no_agent::without_agent_notice(cause));
            }
            if settings.no_agent || refusal.is_some() {
                let jvm_flags = tool_options::with_flags(no_agent::flags_for(stacks));
                return Ok(Self {
                    samplers,
                    stacks,
                    jvm_flags,
                    hidden_options,
                });
            }
            let (listener, options) = listen_for_command()?;
            own.listen_on(listener);
            hidden_options.push(options);
            if settings.delay().is_zero() {
                hidden_options.push("prompt".to_owned());
            }
        }
        let agent_options = settings.agent_options_for(stacks, samplers.is_none());
        let jvm_flags = with_agent(&agent.path_for_any_user()?, &agent_options)?;
        Ok(Self {
            samplers,
            stacks,
            jvm_flags,
            hidden_options,
        })
    }
}

/// A command that we have started.
pub struct LaunchedCommand {
    child: Child,
    /// `None` if the recording ends with the command itself.
    background: Option<Background>,
    interrupts: Interrupts,
    /// The last signal by which the user has asked us to stop.
    interrupted_by: Option<Signal>,
    /// The command ended, or the user interrupted it, before the recording began.
    pub has_ended_in_delay: bool,
}

impl LaunchedCommand {
    /// We catch signals only once the child exists, so that it inherits the dispositions that we
    /// were given.
    fn new(child: Child, background: Option<Background>) -> Result<Self> {
        unpark_at_end_of(&child);
        Ok(Self {
            child,
            background,
            interrupts: Interrupts::catch()?,
            interrupted_by: None,
            has_ended_in_delay: false,
        })
    }

    fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// Ends the child, which is still waiting at the gate.
    fn end_at_gate(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }

    /// Records until the time is up, the user interrupts, or the command ends.
    fn sample(
        &mut self,
        settings: &RecordSettings,
        recorder: &mut dyn Recorder,
        kept: &mut KeptFiles,
    ) {
        let mut libraries = LibraryPoller::new(PolledJvms::Below(vec![self.pid()]));
        if self.wait_out_delay(settings.delay(), recorder, kept) {
            let progress = RecordingProgress::beside_command(settings.duration);
            let mut has_announced = false;
            let end = settings
                .duration
                .map_or(Time::NEVER, |duration| clock::now() + duration);
            self.wait_until(settings.duration, Duration::ZERO, |background| {
                if !background.is_empty() {
                    libraries.jvms = PolledJvms::Below(background.to_vec());
                    if !std::mem::replace(&mut has_announced, true) {
                        say(FOLLOWING_BACKGROUND);
                    }
                }
                progress.update();
                libraries.poll_if_due(kept);
                !recorder.work_for(POLL_INTERVAL.min(end.since(clock::now())), kept)
            });
        }
        let has_background = self
            .background
            .take()
            .is_some_and(|left| !left.processes.is_empty());
        if self.interrupted_by.is_some() {
            self.wait_until(Some(SHUTDOWN_TIMEOUT), Duration::ZERO, |_| {
                libraries.poll_if_due(kept);
                recorder.work_for(POLL_INTERVAL, kept);
                false
            });
        }
        recorder.stop();
        // A command that runs on may have loaded a library since the last poll.
        if has_background || is_running(&mut self.child) {
            libraries.poll_all(kept);
        }
    }

    /// Resumes the recorder after the delay, and says whether it is sampling now.
    fn wait_out_delay(
        &mut self,
        delay: Duration,
        recorder: &mut dyn Recorder,
        kept: &mut KeptFiles,
    ) -> bool {
        if delay.is_zero() {
            return true;
        }
        if self.wait(Some(delay)) != WaitEnd::TimedOut {
            self.has_ended_in_delay = true;
            return false;
        }
        let background = self.background.as_ref().map(|left| &left.processes[..]);
        let resumed = recorder.resume(background.unwrap_or_default(), kept);
        if let Err(error) = &resumed {
            warn(&format!("nothing is recorded: {error:#}"));
        }
        resumed.is_ok()
    }

    /// Waits until the command ends, the time is up, or the user interrupts.
    fn wait(&mut self, timeout: Option<Duration>) -> WaitEnd {
        self.wait_until(timeout, POLL_INTERVAL, |_| false)
    }

    /// Waits as [`wait`](Self::wait) does, but no longer than until `is_done`. `is_done` gets the
    /// processes in the background, once the command itself has ended. `pause` lies between two calls.
    fn wait_until(
        &mut self,
        timeout: Option<Duration>,
        pause: Duration,
        mut is_done: impl FnMut(&[Pid]) -> bool,
    ) -> WaitEnd {
        let is_over = || match &mut self.background {
            _ if is_running(&mut self.child) => is_done(&[]),
            Some(background) => !background.is_active() || is_done(&background.processes),
            None => true,
        };
        let end = self.interrupts.wait(timeout, pause, is_over);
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
    pub fn finish(mut self) -> u8 {
        if self.interrupted_by.is_none() && is_running(&mut self.child) {
            say("the recording has ended and the command runs on; Ctrl-C stops it");
            if self.wait(None) != WaitEnd::Done {
                self.wait(Some(SHUTDOWN_TIMEOUT));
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
