//! The thread that deals with one JVM from when it is found until it ends: it attaches, holds the
//! lease, and tries again after a failure. Each step can take a minute, and must not hold up the
//! other JVMs.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::crash::CrashDetector;
use crate::base::Pid;
use crate::capture::attach::{AgentFile, AgentOfOtherVersion, Lease, Target};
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

/// What all lease holders share.
pub struct AttachContext {
    pub agent: AgentFile,
    pub options: String,
    /// Whether the agent has to connect to the samplers.
    pub needs_socket: bool,
    pub lease_events: Sender<(Pid, LeaseEvent)>,
}

pub enum LeaseEvent {
    Attached(Attachment),
    /// The first attempt, or a later one, has come to nothing. The lease holder has logged why.
    NotAttached,
    /// The agent has written its last records for us.
    Detached,
    /// The lease holder's last event. `crash` describes the JVM's crash, if it had one.
    Done {
        crash: Option<String>,
    },
}

pub struct Attachment {
    /// The dump's path as the JVM sees it.
    pub dump: PathBuf,
    pub release: Option<u32>,
    /// The socket that the agent has connected to, if the samplers need one.
    pub listener: Option<UnixListener>,
}

/// The watcher's handle on a lease holder. Dropping the handle has the holder detach and end.
pub struct HolderHandle(PipeWriter);

impl HolderHandle {
    pub fn start(labels: Arc<JvmLabels>, attach_context: Arc<AttachContext>) -> Result<Self> {
        let (requests, handle) = io::pipe()?;
        let work = move || {
            let mut lease_holder = LeaseHolder {
                labels: &labels,
                attach_context: &attach_context,
                requests,
                crash_detector: None,
                last_failure: String::new(),
            };
            let crash = lease_holder.run();
            lease_holder.send(LeaseEvent::Done { crash });
        };
        let spawned = thread::Builder::new()
            .name("jitprof-lease".into())
            .spawn(work);
        spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        Ok(Self(handle))
    }

    /// Has the lease holder detach, and attach again later.
    pub fn reattach(&mut self) {
        // The write fails only if the lease holder has ended, and has sent `Done`.
        let _ = self.0.write_all(b"!");
    }
}

struct LeaseHolder<'a> {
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

impl LeaseHolder<'_> {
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
            let delay = match self.attach_and_hold(&target) {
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

    fn attach_and_hold(&mut self, target: &Target) -> Result<WaitEnd> {
        if let Some(risk) = target.risk()? {
            self.log_failure(&anyhow!(risk));
            return Ok(self.wait(target, None));
        }
        self.crash_detector = Some(CrashDetector::new(target, &target.error_file()?));
        let AttachContext { agent, options, .. } = self.attach_context;
        let lease = Lease::take(target, agent, options)?;
        for warning in &lease.reply.warnings {
            warn(&format!("{}: {warning}", self.labels));
        }

        let attachment = match self.attachment_of(&lease) {
            Ok(attachment) => attachment,
            Err(error) => {
                self.release(lease);
                return Err(error);
            }
        };
        self.last_failure.clear();
        self.send(LeaseEvent::Attached(attachment));
        let end = self.wait(target, None);
        self.release(lease);
        self.send(LeaseEvent::Detached);
        Ok(end)
    }

    fn attachment_of(&self, lease: &Lease) -> Result<Attachment> {
        let dump = lease.reply.dump.clone();
        let connect = || lease.connect_sampler();
        Ok(Attachment {
            dump: dump
                .context("its agent writes no dump. Run it without the option jitdump=off")?,
            release: lease.reply.release,
            listener: self.attach_context.needs_socket.then(connect).transpose()?,
        })
    }

    fn release(&self, lease: Lease) {
        // Without a release, the agent finds within a second that the lease has ended.
        if let Err(error) = lease.release() {
            warn(&format!("{}: {error:#}", self.labels));
        }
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
        self.send(LeaseEvent::NotAttached);
    }

    fn send(&self, event: LeaseEvent) {
        // A send fails only if the watch has ended, and has given up waiting for this thread.
        let _ = self
            .attach_context
            .lease_events
            .send((self.labels.pid, event));
    }
}
