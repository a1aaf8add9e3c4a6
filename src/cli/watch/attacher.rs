//! The thread that deals with one JVM from when it is found until it ends: it reads its labels, has the
//! agent connect, and tries again after a failure. Each step can take a minute, and must not hold up the
//! other JVMs.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use super::crash::{BAR_TIME, Bars, CrashDetector, Program};
use crate::analysis::codemap::JvmBudget;
use crate::base::Pid;
use crate::capture::attach::{AgentFile, AgentOfOtherVersion, NamedJvm, Target};
use crate::capture::remote_memory::RemoteMemory;
use crate::cli::record::without_agent_notice;
use crate::cli::{say, warn};
use crate::output::store::{JvmLabels, UserLabel};
use crate::sys::limits::cannot_start_thread;
use crate::sys::rights::opener_for;

/// The delays before further attempts to attach. A JVM that has just started may not be ready. The
/// last delay is repeated.
const RETRY_DELAYS: [Duration; 4] = [
    Duration::from_secs(2),
    Duration::from_secs(30),
    Duration::from_secs(10 * 60),
    Duration::from_secs(6 * 60 * 60),
];
/// Someone may have detached the agent on purpose, so we do not come back at once.
pub const REATTACH_DELAY: Duration = Duration::from_secs(60);
/// A JVM that is exiting refuses us a moment before it is gone.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

/// A reply may have any number.
const MOST_WARNINGS: usize = 8;

/// What all attachers share.
pub struct AttachContext {
    pub agent: AgentFile,
    pub options: String,
    pub agent_use: AgentUse,
    pub labels: Vec<UserLabel>,
    pub bars: Bars,
    pub attach_events: Sender<(Pid, AttachEvent)>,
    /// The watcher's thread, which each event wakes.
    pub watcher: Thread,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentUse {
    /// The samplers need the agent.
    Always,
    WherePossible,
    Never,
}

pub enum AttachEvent {
    Attached(Attachment),
    /// The first attempt, or a later one, has come to nothing. The attacher has logged why.
    NotAttached,
    /// The attacher's last event.
    Done {
        has_crashed: bool,
    },
}

pub struct Attachment {
    pub labels: Arc<JvmLabels>,
    pub budget: Arc<JvmBudget>,
    pub release: Option<u32>,
    /// The socket that the agent has connected to. `None` for a JVM that is watched without the agent.
    pub listener: Option<UnixListener>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    AttachLater,
    /// Only the agent can sample this JVM.
    AttachWithAgent,
}

/// The watcher's handle on an attacher. Dropping the handle ends the attacher.
pub struct AttacherHandle(PipeWriter);

impl AttacherHandle {
    pub fn start(jvm: NamedJvm, context: Arc<AttachContext>) -> Result<Self> {
        let (requests, handle) = io::pipe()?;
        let work = move || {
            let labels = Arc::new(JvmLabels::of(&jvm, &context.labels));
            let mut attacher = Attacher {
                jvm,
                program: None,
                labels,
                context: &context,
                agent_use: context.agent_use,
                requests,
                crash_detector: None,
                last_failure: String::new(),
            };
            let has_crashed = attacher.run();
            attacher.send(AttachEvent::Done { has_crashed });
        };
        let spawned = thread::Builder::new()
            .name("jitprof-attach".into())
            .spawn(work);
        spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        Ok(Self(handle))
    }

    pub fn request(&mut self, request: Request) {
        // The write fails only if the attacher has ended, and has sent `Done`.
        let _ = self.0.write_all(&[request as u8]);
    }
}

struct Attacher<'a> {
    labels: Arc<JvmLabels>,
    jvm: NamedJvm,
    /// Known once the JVM has answered. While it starts, it changes its working folder for a moment.
    program: Option<Program>,
    context: &'a AttachContext,
    agent_use: AgentUse,
    /// From the watcher: each byte is a [`Request`], and the pipe's end asks for a stop.
    requests: PipeReader,
    crash_detector: Option<CrashDetector>,
    last_failure: String,
}

/// Why a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitEnd {
    /// The JVM has ended, or the watch has.
    Stop,
    /// The time is up, or the watcher has asked for a later attach.
    Retry,
    NeedsAgent,
}

impl Attacher<'_> {
    /// Says whether the JVM has crashed with the agent.
    fn run(&mut self) -> bool {
        let target = match Target::open(self.labels.pid) {
            Ok(target) => target,
            Err(error) => {
                self.log_failure(&error);
                return false;
            }
        };
        self.attach_until_stopped(&target);
        let detector = self.crash_detector.as_ref().filter(|_| !target.is_alive());
        let Some(description) = detector.and_then(|detector| detector.crash_description(&target))
        else {
            return false;
        };
        if let Some(program) = self.program.take() {
            self.context.bars.add(program);
        }
        warn(&format!(
            "{} has crashed, and {description}. In case jitprof was the cause, that program gets no agent for {} minutes",
            self.labels,
            BAR_TIME.as_secs() / 60
        ));
        true
    }

    fn attach_until_stopped(&mut self, target: &Target) {
        let mut failures = 0;
        loop {
            let delay = match self.attach_and_wait(target) {
                Ok(WaitEnd::Stop) => return,
                Ok(WaitEnd::Retry) => Some(REATTACH_DELAY),
                Ok(WaitEnd::NeedsAgent) => {
                    self.agent_use = AgentUse::Always;
                    continue;
                }
                Err(_) if self.wait(target, Some(EXIT_TIMEOUT)) == WaitEnd::Stop => return,
                Err(error) => {
                    self.log_failure(&error);
                    let barred_for = self.barred_for();
                    if error.is::<AgentOfOtherVersion>() {
                        None
                    } else if barred_for.is_zero() {
                        failures = RETRY_DELAYS.len().min(failures + 1);
                        Some(RETRY_DELAYS[failures - 1])
                    } else {
                        Some(barred_for)
                    }
                }
            };
            if self.wait(target, delay) == WaitEnd::Stop {
                return;
            }
        }
    }

    fn attach_and_wait(&mut self, target: &Target) -> Result<WaitEnd> {
        let budget = JvmBudget::new(target.pid, opener_for(target.pid)?);
        let (release, listener) = self.attach(target)?.unzip();
        self.last_failure.clear();
        self.send(AttachEvent::Attached(Attachment {
            labels: Arc::clone(&self.labels),
            budget,
            release: release.flatten(),
            listener,
        }));
        Ok(self.wait(target, None))
    }

    /// Returns the JVM's release and the agent's socket, unless the JVM is to do without the agent.
    fn attach(&mut self, target: &Target) -> Result<Option<(Option<u32>, UnixListener)>> {
        let can_do_without =
            self.agent_use != AgentUse::Always && RemoteMemory::is_allowed(target.pid);
        let cause = match self.agent_use {
            AgentUse::Never if can_do_without => return Ok(None),
            AgentUse::Never => {
                bail!("its memory may not be read. Run jitprof as root, or drop --no-agent")
            }

            _ => match self.connect_agent(target) {
                Err(error)
                    if can_do_without && self.wait(target, Some(EXIT_TIMEOUT)) != WaitEnd::Stop =>
                {
                    format!("{error:#}")
                }
                result => return result.map(Some),
            },
        };
        say(&format!(
            "{}: {}",
            self.labels,
            without_agent_notice(&cause)
        ));
        Ok(None)
    }

    fn connect_agent(&mut self, target: &Target) -> Result<(Option<u32>, UnixListener)> {
        let AttachContext { agent, options, .. } = self.context;
        let error_file = target.error_file()?;
        self.program = Some(Program::of(&self.jvm, &self.labels.own_service));
        ensure!(
            self.barred_for().is_zero(),
            "its program has lately crashed with the agent"
        );
        self.crash_detector = Some(CrashDetector::new(target, &error_file));
        let (reply, listener) = target.connect_agent(agent, options)?;
        for warning in reply.warnings.iter().take(MOST_WARNINGS) {
            warn(&format!("{}: {warning}", self.labels));
        }
        Ok((reply.release, listener))
    }

    fn barred_for(&self) -> Duration {
        let program = self.program.as_ref();
        program.map_or(Duration::ZERO, |program| {
            self.context.bars.time_left(program)
        })
    }

    fn wait(&mut self, target: &Target, timeout: Option<Duration>) -> WaitEnd {
        let mut request = [Request::AttachLater as u8];
        let has_request = target.wait_for_end_or(self.requests.as_fd(), timeout);
        let is_closed = has_request && !matches!(self.requests.read(&mut request), Ok(1));
        if is_closed || !target.is_alive() {
            WaitEnd::Stop
        } else if request == [Request::AttachWithAgent as u8] {
            WaitEnd::NeedsAgent
        } else {
            WaitEnd::Retry
        }
    }

    fn log_failure(&mut self, error: &anyhow::Error) {
        let failure = format!("{error:#}");
        if failure != self.last_failure {
            say(&format!("skipping {}: {failure}", self.labels));
            self.last_failure = failure;
        }
        self.send(AttachEvent::NotAttached);
    }

    fn send(&self, event: AttachEvent) {
        // A send fails only if the watch has ended, and has given up waiting for this thread.
        let _ = self.context.attach_events.send((self.labels.pid, event));
        self.context.watcher.unpark();
    }
}
