//! The thread that deals with one JVM from when it is found until it ends: it has the agent connect,
//! and tries again after a failure. Each step can take a minute, and must not hold up the
//! other JVMs.

use crate::capture::remote_memory::RemoteMemory;
use crate::cli::record::without_agent_notice;
use crate::sys::procfs;
use anyhow::bail;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::crash::CrashDetector;
use crate::base::Pid;
use crate::capture::attach::{AgentFile, AgentOfOtherVersion, Target};
use crate::cli::{say, warn};
use crate::output::store::JvmLabels;
use crate::sys::limits::cannot_start_thread;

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

/// What all attachers share.
pub struct AttachContext {
    pub agent: AgentFile,
    pub options: String,
    pub agent_use: AgentUse,
    pub attach_events: Sender<(Pid, AttachEvent)>,
    /// The watcher's thread, which each event wakes.
    pub watcher: Thread,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentUse {
    /// The samplers need the agent.
    Always,
    /// The agent is loaded where it can be, and costs the JVM nothing.
    WhereHarmless,
    Never,
}

pub enum AttachEvent {
    Attached(Attachment),
    /// The first attempt, or a later one, has come to nothing. The attacher has logged why.
    NotAttached,

    /// The attacher's last event. `crash` describes the JVM's crash, if it had one.
    Done {
        crash: Option<String>,
    },
}

pub struct Attachment {
    pub release: Option<u32>,
    /// The socket that the agent has connected to. `None` for a JVM that is watched without the agent.
    pub listener: Option<UnixListener>,
}

/// The watcher's handle on a attacher. Dropping the handle ends the attacher.
pub struct AttacherHandle(PipeWriter);

impl AttacherHandle {
    pub fn start(labels: Arc<JvmLabels>, attach_context: Arc<AttachContext>) -> Result<Self> {
        let (requests, handle) = io::pipe()?;
        let work = move || {
            let mut attacher = Attacher {
                labels: &labels,
                attach_context: &attach_context,
                requests,
                crash_detector: None,
                last_failure: String::new(),
            };
            let crash = attacher.run();
            attacher.send(AttachEvent::Done { crash });
        };
        let spawned = thread::Builder::new()
            .name("jitprof-attach".into())
            .spawn(work);
        spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        Ok(Self(handle))
    }

    /// Has the attacher attach again later.
    pub fn reattach(&mut self) {
        // The write fails only if the attacher has ended, and has sent `Done`.
        let _ = self.0.write_all(b"!");
    }
}

struct Attacher<'a> {
    labels: &'a JvmLabels,
    attach_context: &'a AttachContext,
    /// From the watcher: a byte asks for a new attach, and the pipe's end asks for a stop.
    requests: PipeReader,
    crash_detector: Option<CrashDetector>,
    last_failure: String,
}

/// Why a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitEnd {
    /// The JVM has ended, or the watch has.
    Stop,
    Retry,
}

impl Attacher<'_> {
    /// Returns the description of a crash, if the JVM has had one.
    fn run(&mut self) -> Option<String> {
        let target = match Target::open(self.labels.pid) {
            Ok(target) => target,
            Err(error) => {
                self.log_failure(&error);
                return None;
            }
        };
        let mut failures = 0;
        loop {
            let delay = match self.attach_and_wait(&target) {
                Ok(WaitEnd::Stop) => break,
                Ok(WaitEnd::Retry) => Some(REATTACH_DELAY),
                Err(_) if self.wait(&target, Some(EXIT_TIMEOUT)) == WaitEnd::Stop => break,
                Err(error) if error.is::<AgentOfOtherVersion>() => {
                    self.log_failure(&error);
                    None
                }
                Err(error) => {
                    self.log_failure(&error);
                    failures = RETRY_DELAYS.len().min(failures + 1);
                    Some(RETRY_DELAYS[failures - 1])
                }
            };
            if self.wait(&target, delay) == WaitEnd::Stop {
                break;
            }
        }
        let crash_detector = self
            .crash_detector
            .as_ref()
            .filter(|_| !target.is_alive())?;
        crash_detector.crash_description(&target)
    }

    fn attach_and_wait(&mut self, target: &Target) -> Result<WaitEnd> {
        let attachment = self.attach(target)?;
        self.last_failure.clear();
        self.send(AttachEvent::Attached(attachment));
        Ok(self.wait(target, None))
    }

    fn attach(&mut self, target: &Target) -> Result<Attachment> {
        let agent_use = self.attach_context.agent_use;
        let can_do_without = agent_use != AgentUse::Always && RemoteMemory::is_allowed(target.pid);
        let cause = match agent_use {
            AgentUse::Never if can_do_without => None,
            AgentUse::Never => {
                bail!("its memory may not be read. Run jitprof as root, or drop --no-agent")
            }
            _ if can_do_without && has_virtual_threads(target.pid) => {
                Some("any agent makes its virtual threads switch more slowly".to_owned())
            }
            _ => match self.connect_agent(target) {
                Err(error)
                    if can_do_without && self.wait(target, Some(EXIT_TIMEOUT)) != WaitEnd::Stop =>
                {
                    Some(format!("{error:#}"))
                }
                result => return result,
            },
        };
        if let Some(cause) = cause {
            say(&format!(
                "{}: {}",
                self.labels,
                without_agent_notice(&cause)
            ));
        }
        Ok(Attachment {
            release: None,
            listener: None,
        })
    }

    fn connect_agent(&mut self, target: &Target) -> Result<Attachment> {
        self.crash_detector = Some(CrashDetector::new(target, &target.error_file()?));
        let AttachContext { agent, options, .. } = self.attach_context;
        let (reply, listener) = target.connect_agent(agent, options)?;
        for warning in &reply.warnings {
            warn(&format!("{}: {warning}", self.labels));
        }
        Ok(Attachment {
            release: reply.release,
            listener: Some(listener),
        })
    }

    fn wait(&mut self, target: &Target, timeout: Option<Duration>) -> WaitEnd {
        let has_request = target.wait_for_end_or(self.requests.as_fd(), timeout);
        let is_closed = has_request && !matches!(self.requests.read(&mut [0]), Ok(1));
        if is_closed || !target.is_alive() {
            WaitEnd::Stop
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
        let _ = self
            .attach_context
            .attach_events
            .send((self.labels.pid, event));
        self.attach_context.watcher.unpark();
    }
}

/// The JDK starts a helper thread with the first virtual thread.
fn has_virtual_threads(pid: Pid) -> bool {
    let mut names = procfs::threads(pid).filter_map(procfs::thread_name);
    names.any(|name| name.starts_with("VirtualThread-"))
}
