//! The command's half of what the agent samples. `agent/sampling` is the other, and
//! `formats/protocol/sampling` has the messages.

mod jvm;
mod scans;
mod tasks;
mod unconnected;

use crate::model::AgentNews;
use crate::reader::ReadableJvm;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;
use unconnected::UnconnectedJvm;

use anyhow::{Context, Result};
use jvm::ConnectedJvm;
#[cfg(feature = "_fuzzing")]
pub use jvm::messages::batch_of;
use nix::sys::socket::{self, sockopt};
use nix::unistd::geteuid;
use rustc_hash::FxHashSet;
use scans::Scans;

use super::{AddedJvm, IDLE_WAIT, Inbox, Sampler, SamplingPlan, StackCapture, Subject};
use crate::base::{Pid, Tid, Time};
use crate::capture::remote_memory::RemoteMemory;
use crate::capture::safepoints::SafepointPoller;
use crate::formats::protocol::sampling::{
    self, DeepCopyRequest, LARGEST_MESSAGE, LARGEST_TIMER_COPY, SamplingConfig, TimerConfig,
    WallReader,
};
use crate::model::{Change, JavaMetric, Task};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::procfs;

const LONGEST_WAIT: Duration = Duration::from_millis(20);

const NOTE_INTERVAL: Duration = Duration::from_millis(100);
const CONTINUOUS_NOTE_INTERVAL: Duration = Duration::from_millis(750);
/// We wait this long for an agent's first message, and for its last.
const TIMEOUT: Duration = Duration::from_secs(2);

/// To tell which objects survive, the JVM must first collect all its heap.
const TIMEOUT_WITH_COLLECTION: Duration = Duration::from_secs(60);

/// What samples the threads that run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuSource {
    /// The kernel's events also tell of threads and mappings.
    Kernel,
    Timer,
    Nothing,
}

/// Makes a socket for the JVMs of a command, whatever their user. Also gives the options with which
/// their agents connect to it.
pub fn listen_for_command() -> Result<(UnixListener, String)> {
    let name = format!("@jitprof-{:016x}", RandomState::new().hash_one(0));
    let listener = sampling::listen(name.as_ref()).context("cannot make a socket for the agent")?;
    Ok((listener, format!("sampler={name},listener={}", geteuid())))
}

pub struct AgentSampler {
    config: SamplingConfig,
    /// For a JVM that the direct sampler has no room for.
    spare_timer: TimerConfig,
    cpu: CpuSource,
    longest_wait: Duration,
    /// The agents tell nothing that a sample must wait for.
    has_only_notes: bool,
    /// `None` if each JVM comes with a socket of its own.
    pub listener: Option<UnixListener>,
    /// `None` until sampling starts.
    subject: Option<Subject>,
    jvms: Vec<ConnectedJvm>,
    unconnected: Vec<UnconnectedJvm>,
    has_ttsp: bool,
    /// For `ttsp`, of each JVM that we may read ourselves.
    safepoints: Vec<(Pid, SafepointPoller)>,
    /// Every process that has connected.
    seen: FxHashSet<Pid>,
    message: Vec<u8>,
}

impl AgentSampler {
    pub fn new(plan: &SamplingPlan, cpu: CpuSource) -> Self {
        let stack_size = match plan.stacks {
            StackCapture::Copies(size) => size,
            StackCapture::Chains => LARGEST_TIMER_COPY,
        };
        let config = SamplingConfig {
            timer: (cpu == CpuSource::Timer).then(|| TimerConfig {
                period: plan.period(),
                stack_size,
            }),
            wall: plan.has(JavaMetric::Wall).then_some(WallReader::Command),
            events: plan.java_event_config(),
            native_memory: plan.native_memory_config(),
            traced: plan.java.traced.clone(),
            serves_memory: false,
            note_interval: if plan.is_continuous {
                CONTINUOUS_NOTE_INTERVAL
            } else {
                NOTE_INTERVAL
            },
        };
        let has_only_notes = cpu == CpuSource::Kernel && !plan.has_agent_events();
        Self {
            config,
            spare_timer: TimerConfig {
                period: plan.period(),
                stack_size: LARGEST_TIMER_COPY,
            },
            cpu,
            has_only_notes,
            longest_wait: if has_only_notes {
                Duration::from_secs(3600)
            } else if plan.is_continuous {
                IDLE_WAIT
            } else {
                LONGEST_WAIT
            },
            listener: None,
            subject: None,
            jvms: Vec::new(),
            unconnected: Vec::new(),
            has_ttsp: plan.has(JavaMetric::TimeToSafepoint),
            safepoints: Vec::new(),
            seen: FxHashSet::default(),
            message: vec![0; LARGEST_MESSAGE],
        }
    }

    /// Says which JVMs have anything to read, and whether there is a connection to accept.
    fn wait_for_messages(&self, inbox: &Inbox) -> (FxHashSet<Pid>, bool) {
        let mut watched = Vec::from_iter(
            self.listener
                .as_ref()
                .map(|listener| (None, listener.as_fd())),
        );
        let mut timeout = self.longest_wait;
        let mut wait_at_most = |pid, time| {
            let has_room = inbox.has_room_for_updates(pid);
            timeout = timeout.min(if has_room { time } else { LONGEST_WAIT });
            has_room
        };
        for jvm in &self.jvms {
            let control = jvm
                .control()
                .filter(|_| wait_at_most(jvm.pid, jvm.time_until_due()));
            watched.extend(
                jvm.sockets()
                    .chain(control)
                    .map(|socket| (Some(jvm.pid), socket)),
            );
        }
        for jvm in &self.unconnected {
            wait_at_most(jvm.pid, jvm.time_until_due());
        }
        for (pid, poller) in &self.safepoints {
            wait_at_most(*pid, poller.time_until_due());
        }
        let are_ready = inbox.wait_for_any(watched.iter().map(|&(_, socket)| socket), timeout);
        let ready = watched
            .iter()
            .zip(are_ready)
            .filter_map(|(&(owner, _), is_ready)| is_ready.then_some(owner));
        (
            ready.clone().flatten().collect(),
            ready.clone().any(|owner| owner.is_none()),
        )
    }

    fn accept_connections(&mut self, inbox: &Inbox) {
        if let Some((listener, subject)) = self.listener.as_ref().zip(self.subject) {
            self.take_connections(
                waiting_connections(listener),
                subject,
                &self.config.clone(),
                inbox,
            );
        }
    }

    fn take_connections(
        &mut self,
        sockets: Vec<OwnedFd>,
        subject: Subject,
        config: &SamplingConfig,
        inbox: &Inbox,
    ) {
        for socket in sockets {
            let Some(pid) = accepted_peer_of(&socket, subject) else {
                continue;
            };
            if let Some(jvm) = self.jvms.iter_mut().find(|jvm| jvm.pid == pid) {
                jvm.add_socket(socket, inbox);
            } else {
                let scans = (self.cpu != CpuSource::Kernel || config.timer.is_some())
                    .then(|| self.start_scans(pid, inbox));
                self.jvms.push(ConnectedJvm::start(
                    pid,
                    socket,
                    config.clone(),
                    scans,
                    inbox,
                ));
            }
        }
    }

    fn start_scans(&mut self, pid: Pid, inbox: &Inbox) -> Scans {
        let is_new_pid = self.seen.insert(pid);
        if is_new_pid {
            return Scans::start(pid, Time::ORIGIN, inbox);
        }
        let now = clock::now();
        let task = Task {
            pid,
            tid: Tid(pid.0),
        };
        let name = String::new();
        inbox.add_changes([(now, Change::Exec { task, name })]);
        Scans::start(pid, now, inbox)
    }

    /// Samples up to the resulting time need not wait for any further news of an agent's.
    fn complete_until(&self, now: Time) -> Time {
        let awaited = self
            .jvms
            .iter()
            .filter(|jvm| !self.has_only_notes || jvm.is_scanned());
        let latest = if self.has_only_notes {
            Time::NEVER
        } else {
            now
        };
        awaited
            .map(|jvm| jvm.complete_until(now))
            .fold(latest, Time::min)
    }

    /// Reads what has come of the JVMs that are wanted, and forgets those that have hung up.
    fn read_messages(&mut self, is_wanted: impl Fn(Pid) -> bool, inbox: &Inbox) {
        for jvm in self.jvms.iter_mut().filter(|jvm| is_wanted(jvm.pid)) {
            let cost = CpuStopwatch::start();
            jvm.read_all(&mut self.message, inbox);
            inbox.add_cost(jvm.pid, cost.used());
        }
        let has_hung_up =
            |jvm: &mut ConnectedJvm| !jvm.is_connected() && jvm.sample_sockets.is_empty();
        for jvm in self.jvms.extract_if(.., has_hung_up) {
            inbox.add_agent_news(jvm.pid, AgentNews::HungUp);
            jvm.end(inbox);
        }
    }
}

impl Sampler for AgentSampler {
    fn start(&mut self, subject: Subject, inbox: &Inbox) -> Result<()> {
        self.subject = Some(subject);
        inbox.set_complete_until(self.complete_until(clock::now()));
        self.accept_connections(inbox);
        // A script may start its load as soon as we say that we are recording.
        let deadline = clock::now() + TIMEOUT;
        while self.jvms.iter().any(|jvm| !jvm.has_begun) && clock::now() < deadline {
            self.collect(inbox);
        }
        Ok(())
    }

    fn add(&mut self, jvm: &AddedJvm, inbox: &Inbox) -> Result<()> {
        let sockets = jvm
            .listener
            .as_ref()
            .map(waiting_connections)
            .unwrap_or_default();
        let timer = self
            .config
            .timer
            .or(jvm.needs_timer.then_some(self.spare_timer));
        self.take_connections(
            sockets,
            Subject::Process(jvm.pid),
            &SamplingConfig {
                timer,
                ..self.config.clone()
            },
            inbox,
        );
        Ok(())
    }

    fn remove(&mut self, pid: Pid, inbox: &Inbox) {
        self.read_messages(|other| other == pid, inbox);
        for jvm in self.jvms.extract_if(.., |jvm| jvm.pid == pid) {
            jvm.end(inbox);
        }
        for mut jvm in self.unconnected.extract_if(.., |jvm| jvm.pid == pid) {
            jvm.finish(inbox);
        }
        self.safepoints.retain(|&(other, _)| other != pid);
        self.seen.remove(&pid);
    }

    fn collect(&mut self, inbox: &Inbox) {
        let (ready, has_connection) = self.wait_for_messages(inbox);
        let now = clock::now();
        self.read_messages(|pid| ready.contains(&pid), inbox);
        if has_connection {
            self.accept_connections(inbox);
        }

        let jvm_count = self.jvms.len() as u32;
        for jvm in &mut self.jvms {
            jvm.poll_if_due(jvm_count, inbox);
        }
        self.unconnected.retain_mut(|jvm| jvm.poll_if_due(inbox));
        self.safepoints.retain_mut(|(pid, poller)| {
            let Some(waits) = poller.poll_if_due(&RemoteMemory::Direct(*pid)) else {
                return false;
            };
            for wait in waits
                .into_iter()
                .filter(|_| inbox.has_room_for_updates(*pid))
            {
                jvm::messages::add_safepoint_wait(*pid, wait, inbox);
            }
            true
        });
        inbox.set_complete_until(self.complete_until(now));
        for jvm in &mut self.jvms {
            jvm.announce_exit(inbox);
        }
    }

    fn request_deep_copies(&mut self, pid: Pid, request: DeepCopyRequest) {
        if let Some(jvm) = self.jvms.iter_mut().find(|jvm| jvm.pid == pid) {
            jvm.request_deep_copies(request);
        }
    }

    fn start_polls(&mut self, readable: ReadableJvm, inbox: &Inbox) {
        let ReadableJvm {
            pid,
            threads,
            safepoints,
        } = readable;
        let is_direct = RemoteMemory::is_allowed(pid);
        if let Some(jvm) = self.jvms.iter_mut().find(|jvm| jvm.pid == pid) {
            jvm.set_safepoints(&safepoints, self.has_ttsp && !is_direct);
        } else if let Some(threads) = threads.filter(|_| self.config.wall.is_some()) {
            self.unconnected.extend(UnconnectedJvm::start(
                pid,
                threads,
                safepoints.clone(),
                inbox,
            ));
        }
        if self.has_ttsp && is_direct {
            match SafepointPoller::new(safepoints, clock::offset_of(pid)) {
                Ok(poller) => self.safepoints.push((pid, poller)),
                Err(problem) => inbox.add_warning(format!("in JVM {pid}, {problem}")),
            }
        }
    }

    fn finish(&mut self, inbox: &Inbox) {
        for jvm in &mut self.unconnected {
            jvm.finish(inbox);
        }
        self.read_messages(|_| true, inbox);
        for jvm in &mut self.jvms {
            jvm.sample_sockets.clear();
            jvm.end_order(inbox);
        }

        inbox.make_room_for_last_updates();
        let timeout = if self.config.events.is_live() {
            TIMEOUT_WITH_COLLECTION + self.config.events.holders_pause().unwrap_or_default()
        } else {
            TIMEOUT
        };
        let deadline = clock::now() + timeout;
        // An agent whose JVM is exiting has sent all, and waits for us.
        let has_more = |jvm: &ConnectedJvm| jvm.is_connected() && !jvm.has_told_of_exit();
        while self.jvms.iter().any(has_more) && clock::now() < deadline {
            inbox.wait_for_any(
                self.jvms
                    .iter()
                    .filter(|jvm| has_more(jvm))
                    .filter_map(ConnectedJvm::control),
                LONGEST_WAIT,
            );
            for jvm in self.jvms.iter_mut().filter(|jvm| has_more(jvm)) {
                jvm.read_all(&mut self.message, inbox);
            }
        }
        self.jvms.clear();
    }
}

fn waiting_connections(listener: &UnixListener) -> Vec<OwnedFd> {
    // A flood of connections would never end.
    const MOST_AT_ONCE: usize = 256;
    let connections = listener.incoming().map_while(Result::ok).take(MOST_AT_ONCE);
    connections.map(OwnedFd::from).collect()
}

/// Anyone can connect to a command's socket, but only its own processes may add to a recording.
fn accepted_peer_of(socket: &OwnedFd, subject: Subject) -> Option<Pid> {
    let peer = socket::getsockopt(socket, sockopt::PeerCredentials).ok()?;
    let pid = Pid(peer.pid().try_into().ok()?);
    let mut ancestry = std::iter::successors(Some(pid), |&pid| procfs::parent(pid));

    // A daemon loses its parent, but keeps its user.
    let is_accepted = peer.uid() == geteuid().as_raw() || ancestry.any(|pid| pid == subject.pid());
    is_accepted.then_some(pid)
}
