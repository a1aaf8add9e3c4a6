//! The thread that deals with one JVM from when it is found until it ends: it attaches, holds the
//! lease, and tries again after a failure. Any of that can take a minute, which only it waits for.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::crash::CrashWitness;
use crate::base::Pid;
use crate::capture::attach::{AgentFile, AgentOfOtherVersion, Lease, Target};
use crate::cli::{say, warn};
use crate::output::store::JvmLabels;
use crate::sys::limits::cannot_start_thread;

/// The pauses before further attempts to attach. A JVM that has just started may not be ready. The
/// last pause is repeated.
const PAUSES_AFTER_FAILURES: [Duration; 4] = [
    Duration::from_secs(2),
    Duration::from_secs(30),
    Duration::from_secs(10 * 60),
    Duration::from_secs(6 * 60 * 60),
];
/// Someone may have detached the agent on purpose, so we do not come back at once.
pub const PAUSE_AFTER_LOSS: Duration = Duration::from_secs(60);
/// A JVM that is exiting refuses us a moment before it is gone.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);

/// What all keepers share.
pub struct Attaching {
    pub agent: AgentFile,
    pub options: String,
    /// Whether the agent has to connect to the samplers.
    pub needs_socket: bool,
    pub lease_events: Sender<(Pid, LeaseEvent)>,
}

pub enum LeaseEvent {
    Attached(Attachment),
    /// The first attempt, or a later one, has come to nothing. The keeper has said why.
    NotAttached,
    /// The agent has written its last records for us.
    Detached,
    /// Nothing follows this. It has the evidence if the JVM has crashed.
    Done {
        crash: Option<String>,
    },
}

pub struct Attachment {
    /// As the JVM sees it.
    pub dump: PathBuf,
    pub release: Option<u32>,
    /// The agent has connected to it, if it had to.
    pub listener: Option<UnixListener>,
}

/// Our end of a keeper. Dropping it has the keeper detach, and end.
pub struct HolderHandle(PipeWriter);

impl HolderHandle {
    pub fn start(labels: Arc<JvmLabels>, attaching: Arc<Attaching>) -> Result<Self> {
        let (orders, handle) = io::pipe()?;
        let work = move || {
            let mut lease_holder = LeaseHolder {
                labels: &labels,
                attaching: &attaching,
                orders,
                witness: None,
                last_failure: String::new(),
            };
            let crash = lease_holder.run();
            lease_holder.tell(LeaseEvent::Done { crash });
        };
        let spawned = thread::Builder::new()
            .name("jitprof-keeper".into())
            .spawn(work);
        spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        Ok(Self(handle))
    }

    /// Has the keeper detach, and attach again later.
    pub fn start_over(&mut self) {
        // If this fails the keeper has ended, and has told us so.
        let _ = self.0.write_all(b"!");
    }
}

struct LeaseHolder<'a> {
    labels: &'a JvmLabels,
    attaching: &'a Attaching,
    /// A byte has us start over, and the pipe's end has us stop.
    orders: PipeReader,
    witness: Option<CrashWitness>,
    last_failure: String,
}

/// Why a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waking {
    /// The JVM has ended, or the watch has.
    ForGood,
    ToGoOn,
}

impl LeaseHolder<'_> {
    /// Returns the evidence of a crash, if the JVM has had one.
    fn run(&mut self) -> Option<String> {
        let target = match Target::open(self.labels.pid) {
            Ok(target) => target,
            Err(error) => {
                self.report_failure(&error);
                return None;
            }
        };
        let mut failures = 0;
        loop {
            let pause = match self.attach_and_hold(&target) {
                Ok(Waking::ForGood) => break,
                Ok(Waking::ToGoOn) => Some(PAUSE_AFTER_LOSS),
                Err(_) if self.wait(&target, Some(TIME_TO_EXIT)) == Waking::ForGood => break,
                Err(error) if error.is::<AgentOfOtherVersion>() => {
                    self.report_failure(&error);
                    None
                }
                Err(error) => {
                    self.report_failure(&error);
                    failures = PAUSES_AFTER_FAILURES.len().min(failures + 1);
                    Some(PAUSES_AFTER_FAILURES[failures - 1])
                }
            };
            if self.wait(&target, pause) == Waking::ForGood {
                break;
            }
        }
        let witness = self.witness.as_ref().filter(|_| !target.is_alive())?;
        witness.evidence(&target)
    }

    fn attach_and_hold(&mut self, target: &Target) -> Result<Waking> {
        if let Some(risk) = target.risk()? {
            self.report_failure(&anyhow!(risk));
            return Ok(self.wait(target, None));
        }
        self.witness = Some(CrashWitness::new(target, &target.error_file()?));
        let Attaching { agent, options, .. } = self.attaching;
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
        self.tell(LeaseEvent::Attached(attachment));
        let waking = self.wait(target, None);
        self.release(lease);
        self.tell(LeaseEvent::Detached);
        Ok(waking)
    }

    fn attachment_of(&self, lease: &Lease) -> Result<Attachment> {
        let dump = lease.reply.dump.clone();
        let connect = || lease.connect_sampler();
        Ok(Attachment {
            dump: dump
                .context("its agent writes no dump. Run it without the option jitdump=off")?,
            release: lease.reply.release,
            listener: self.attaching.needs_socket.then(connect).transpose()?,
        })
    }

    fn release(&self, lease: Lease) {
        // Without a release, the agent finds within a second that the lease has ended.
        if let Err(error) = lease.release() {
            warn(&format!("{}: {error:#}", self.labels));
        }
    }

    fn wait(&mut self, target: &Target, limit: Option<Duration>) -> Waking {
        let has_order = target.wait_for_end_or(self.orders.as_fd(), limit);
        let is_dismissed = has_order && !matches!(self.orders.read(&mut [0]), Ok(1));
        if is_dismissed || !target.is_alive() {
            Waking::ForGood
        } else {
            Waking::ToGoOn
        }
    }

    fn report_failure(&mut self, error: &anyhow::Error) {
        let failure = format!("{error:#}");
        if failure != self.last_failure {
            say(&format!("skipping {}: {failure}", self.labels));
            self.last_failure = failure;
        }
        self.tell(LeaseEvent::NotAttached);
    }

    fn tell(&self, event: LeaseEvent) {
        // A send fails only if the watch has ended, and has given up waiting for this thread.
        let _ = self.attaching.lease_events.send((self.labels.pid, event));
    }
}
