//! One JVM whose agent has connected: its sockets, and what we poll of it ourselves.

pub mod messages;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use messages::{add_timer_sample, add_wall_sample};
use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, Shutdown};

use super::scans::Scans;
use super::tasks::JvmTasks;
use crate::base::{Pid, Time};
use crate::capture::remote_memory::RemoteMemory;
use crate::capture::sampler::Inbox;
use crate::capture::wall::WallClock;
use crate::formats::protocol::sampling::{
    self, DeepCopyRequest, HELLO, LARGEST_TIMER_COPY, LaterRequest, NativeMemoryConfig,
    SamplingConfig, WallReader,
};
use crate::model::AgentNews;
use crate::reader::SafepointLayout;
use crate::sys::clock;

/// Samples wait at most this long to learn which virtual threads and spans they are of.
const LONGEST_WAIT_FOR_EVENTS: Duration = Duration::from_secs(2);

// An agent is not trusted, so all that it sends has a limit.
const MOST_SOCKETS: usize = 64;
/// A socket gets this much of our attention before the next one does. An agent's buffer holds less.
const BYTES_PER_TURN: usize = 4 << 20;
/// A message counts this much more than its size, as it does in that buffer.
const MESSAGE_OVERHEAD: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    NotYet,
    /// The agent holds the JVM's exit, and the recorder does not know yet.
    Told,
    Announced,
}

pub struct ConnectedJvm {
    pub pid: Pid,
    /// `None` once the agent has hung up.
    control: Option<OwnedFd>,
    has_said_hello: bool,
    /// The agent has said that the order is in effect.
    pub has_begun: bool,
    has_sent_garbage: bool,
    problems: u32,
    last_announcement: Time,
    has_timer: bool,
    is_wall_in_agent: bool,
    /// An agent that serves an earlier recording too may tell of time before this.
    connected_at: Time,
    serves_memory: bool,
    is_linked: bool,
    exit: Exit,
    pub sample_sockets: Vec<OwnedFd>,
    tasks: JvmTasks,
    /// `None` if perf events tell of its changes.
    scans: Option<Scans>,
    /// `None` unless we read the JVM's threads ourselves.
    wall: Option<WallClock>,
    /// If virtual threads or spans are followed, the time up to which we have all events.
    events_until: Option<Time>,
    wants_spans: bool,
    native_memory: Option<NativeMemoryConfig>,
}

impl ConnectedJvm {
    /// Gives the agent its order.
    pub fn start(
        pid: Pid,
        control: OwnedFd,
        mut config: SamplingConfig,
        scans: Option<Scans>,
        inbox: &Inbox,
    ) -> Self {
        config.serves_memory = !RemoteMemory::is_allowed(pid);
        let mut wall = None;
        if config.wall.is_some() {
            match WallClock::open(&pid.to_string(), LARGEST_TIMER_COPY as usize) {
                Ok(clock) => {
                    if let Some(limitation) = clock.limitation() {
                        inbox.add_warning(format!("in JVM {pid}, {limitation}"));
                    }
                    wall = Some(clock);
                }
                // The agent may read what we may not, and otherwise says why it cannot.
                Err(_) => config.wall = Some(WallReader::Agent),
            }
        }
        // If this fails the JVM has ended, as the next read will show.
        for message in [&HELLO[..], &sampling::encode(&config)] {
            let _ = socket::send(control.as_raw_fd(), message, MsgFlags::MSG_NOSIGNAL);
        }

        Self {
            pid,
            control: Some(control),
            has_said_hello: false,
            has_begun: false,
            has_sent_garbage: false,
            problems: 0,
            last_announcement: Time::ORIGIN,
            has_timer: config.timer.is_some(),
            is_wall_in_agent: config.wall == Some(WallReader::Agent),
            connected_at: clock::now(),
            serves_memory: config.serves_memory,
            is_linked: false,
            exit: Exit::NotYet,
            sample_sockets: Vec::new(),
            tasks: JvmTasks::new(pid, scans.is_some()),
            scans,
            wall,
            native_memory: config.native_memory,
            wants_spans: config.events.spans,
            events_until: config.events.delays_samples().then(clock::now),
        }
    }

    /// A request that finds no room is dropped, and the thread's stacks stay marked as cut.
    pub fn request_deep_copies(&mut self, mut request: DeepCopyRequest) {
        request.tid = self.tasks.inner_tid(request.tid);
        if !self.has_timer {
            self.send(&LaterRequest::DeepCopies(request));
        }
    }

    /// Whoever reads the threads gets the layout. The agent also tells of waits for safepoints, if asked.
    pub fn set_safepoints(&mut self, layout: &SafepointLayout, tells_waits: bool) {
        if let Some(wall) = &mut self.wall {
            wall.set_safepoints(layout.clone());
        }
        if tells_waits || self.is_wall_in_agent {
            self.send(&LaterRequest::Safepoints {
                layout: sampling::encode(layout),
                tells_waits,
            });
        }
    }

    fn send(&self, request: &LaterRequest) {
        if let Some(control) = &self.control {
            let _ = socket::send(
                control.as_raw_fd(),
                &sampling::encode(request),
                MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT,
            );
        }
    }

    /// Takes a further connection of the agent's.
    pub fn add_socket(&mut self, socket: OwnedFd, inbox: &Inbox) {
        if std::mem::replace(&mut self.is_linked, true) {
            self.sample_sockets.push(socket);
            self.sample_sockets.truncate(MOST_SOCKETS);
        } else {
            inbox.add_agent_news(
                self.pid,
                AgentNews::Linked {
                    link: socket,
                    serves_memory: self.serves_memory,
                },
            );
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sample_sockets.iter().map(AsFd::as_fd)
    }

    pub fn has_told_of_exit(&self) -> bool {
        self.exit != Exit::NotYet
    }

    /// Tells the recorder if the JVM is exiting. Its last samples must be in the inbox.
    pub fn announce_exit(&mut self, inbox: &Inbox) {
        if self.exit == Exit::Told {
            self.exit = Exit::Announced;
            inbox.add_agent_news(self.pid, AgentNews::Exiting);
        }
    }

    /// Whether samples must wait for our scans of this JVM.
    pub fn is_scanned(&self) -> bool {
        self.scans.is_some()
    }

    pub fn is_connected(&self) -> bool {
        self.control.is_some()
    }

    pub fn control(&self) -> Option<BorrowedFd<'_>> {
        self.control.as_ref().map(AsFd::as_fd)
    }

    /// How long we may wait before the next call of [`Self::poll_if_due`].
    pub fn time_until_due(&self) -> Duration {
        let scan = self.scans.iter().map(|scans| scans.budget.time_until_due());
        let wall = self.wall.iter().map(WallClock::time_until_due);
        scan.chain(wall).min().unwrap_or(Duration::MAX)
    }

    /// Samples up to the resulting time need not wait for any further news of this JVM.
    pub fn complete_until(&self, now: Time) -> Time {
        let changes = self.scans.as_ref().map_or(now, |scans| scans.scanned_at);
        changes.min(
            self.events_until
                .map_or(now, |time| time.max(now - LONGEST_WAIT_FOR_EVENTS)),
        )
    }

    /// `jvm_count` says how many JVMs share the time that we spend on scans.
    pub fn poll_if_due(&mut self, jvm_count: u32, inbox: &Inbox) {
        if let Some(scans) = &mut self.scans
            && (scans.budget.time_until_due().is_zero() || self.exit == Exit::Told)
        {
            scans.scan(jvm_count, inbox);
        }
        if let Some(wall) = &mut self.wall
            && inbox.has_room_for_updates(self.pid)
        {
            wall.sweep_if_due(&mut |look| {
                add_wall_sample(self.tasks.of_outer(look.tid), look, inbox);
            });
        }
    }

    /// Takes one turn's worth of what has come.
    pub fn read_all(&mut self, buffer: &mut [u8], inbox: &Inbox) {
        let mut taken = 0;
        while taken < BYTES_PER_TURN
            && inbox.has_room_for_updates(self.pid)
            && let Some(size) = self.read_message(buffer, inbox)
        {
            taken += size + MESSAGE_OVERHEAD;
        }
        self.sample_sockets.retain(|socket| {
            let mut taken = 0;
            while taken < BYTES_PER_TURN {
                match receive(socket, buffer) {
                    Received::Message(bytes) => {
                        add_timer_sample(&mut self.tasks, bytes, inbox);
                        taken += bytes.len() + MESSAGE_OVERHEAD;
                    }
                    Received::Nothing => break,
                    Received::HangUp => return false,
                }
            }
            true
        });
    }

    /// Takes one message, and returns its size.
    fn read_message(&mut self, buffer: &mut [u8], inbox: &Inbox) -> Option<usize> {
        match receive(self.control.as_ref()?, buffer) {
            Received::Message(bytes) => {
                self.take_bytes(bytes, inbox);
                return Some(bytes.len());
            }
            Received::HangUp => self.control = None,
            Received::Nothing => {}
        }
        None
    }

    /// Has the agent send what is left, and hang up.
    pub fn end_order(&mut self, inbox: &Inbox) {
        self.finish_wall(inbox);
        if let Some(control) = &self.control {
            // If this fails the agent has hung up already.
            let _ = socket::shutdown(control.as_raw_fd(), Shutdown::Write);
        }
        if let Some(scans) = &mut self.scans {
            scans.scan(1, inbox);
        }
    }

    /// For a JVM from which we read no more.
    pub fn end(mut self, inbox: &Inbox) {
        self.finish_wall(inbox);
        if let Some(scans) = self.scans {
            scans.end(inbox);
        }
    }

    fn finish_wall(&mut self, inbox: &Inbox) {
        if let Some(wall) = self.wall.take() {
            wall.finish(&mut |look| add_wall_sample(self.tasks.of_outer(look.tid), look, inbox));
        }
    }
}

enum Received<'a> {
    Message(&'a [u8]),
    Nothing,
    HangUp,
}

fn receive<'a>(socket: &OwnedFd, buffer: &'a mut [u8]) -> Received<'a> {
    match socket::recv(socket.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
        Err(Errno::EAGAIN | Errno::EINTR) => Received::Nothing,
        Ok(0) | Err(_) => Received::HangUp,
        Ok(size) => Received::Message(&buffer[..size]),
    }
}
