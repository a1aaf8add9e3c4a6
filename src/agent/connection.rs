//! The agent's end of a recording's socket.

use crate::formats::protocol::sampling::{LaterRequest, Note};
use parking_lot::Mutex;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, MsgFlags, Shutdown, sockopt};

use super::atomic_time::AtomicTime;
use crate::base::Time;
use crate::formats::protocol::sampling::{
    self, AgentMessage, HELLO, LARGEST_MESSAGE, LARGEST_TIMER_COPY, SamplingConfig,
};
use crate::sys::clock;

/// All processors tick at once, and one socket holds only so many stacks. So the timer has a
/// connection for each processor, up to this many.
const MOST_SAMPLE_SOCKETS: usize = 16;

/// What we ask for each connection. The kernel grants at most twice `net.core.wmem_max`.
const SEND_BUFFER_SIZE: usize = 4 * LARGEST_MESSAGE;

/// We hang up on a command that has read nothing for this long.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Past this many notes that wait, further ones are dropped.
const MOST_NOTES: usize = 1 << 16;
/// So many notes fit a message, however long their names.
const NOTES_PER_MESSAGE: usize = 32;

pub struct Connection {
    control: OwnedFd,
    pub link: Arc<OwnedFd>,
    /// This lock is held only to add a note, or to take all.
    notes: Mutex<Vec<Note>>,
    has_order: AtomicBool,
    sample_sockets: Arc<[OwnedFd]>,
    is_broken: AtomicBool,
    /// The time after which we wait for room no longer, or `Time::ORIGIN` for none.
    deadline: AtomicTime,
}

impl Connection {
    /// If a `listener` is given, the socket must be that user's. Stacks are not for anyone's eyes.
    pub fn open(name: &Path, listener: Option<u64>) -> nix::Result<Self> {
        let open_one = || {
            let socket = sampling::connect(name)?;
            let peer = socket::getsockopt(&socket, sockopt::PeerCredentials)?;
            if listener.is_some_and(|user| user != u64::from(peer.uid())) {
                return Err(Errno::EACCES);
            }
            socket::setsockopt(&socket, sockopt::SndBuf, &SEND_BUFFER_SIZE)?;
            Ok(socket)
        };
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            control: open_one()?,
            link: Arc::new(open_one()?),
            notes: Mutex::default(),
            has_order: AtomicBool::new(false),
            sample_sockets: (0..processors.min(MOST_SAMPLE_SOCKETS))
                .map(|_| open_one())
                .collect::<nix::Result<_>>()?,
            is_broken: AtomicBool::new(false),
            deadline: AtomicTime::default(),
        })
    }

    pub fn sample_sockets(&self) -> Arc<[OwnedFd]> {
        Arc::clone(&self.sample_sockets)
    }

    /// The most of a stack that a message can hold. One larger than the buffer would never go.
    pub fn largest_stack(&self) -> u32 {
        let buffer_size = socket::getsockopt(&self.control, sockopt::SndBuf).unwrap_or_default();
        LARGEST_TIMER_COPY.min(buffer_size as u32 / 4 * 3)
    }

    /// Exchanges hellos, and takes the order. `None` if there is none that we can follow.
    pub fn wait_for_order(&self) -> Option<SamplingConfig> {
        self.send_encoded(&HELLO);
        // A command of another version sees that in our hello, and tells its user.
        if self.receive()? != HELLO {
            return None;
        }
        let order = sampling::decode(&self.receive()?);
        if order.is_none() {
            self.send_problem(
                "the agent cannot read what it is to sample. Please report this".to_owned(),
            );
        }
        self.has_order.store(order.is_some(), Ordering::Relaxed);
        order
    }

    /// Makes the thread that serves the order find it ended.
    pub fn end_order(&self) {
        let _ = socket::shutdown(self.control.as_raw_fd(), Shutdown::Read);
    }

    pub fn add_note(&self, note: Note) {
        let mut notes = self.notes.lock();
        if notes.len() < MOST_NOTES {
            notes.push(note);
        }
    }

    /// Never waits. A command that has no room for the message is behind anyway.
    pub fn announce_collection(&self) {
        if self.has_order.load(Ordering::Relaxed) {
            let _ = socket::send(
                self.control.as_raw_fd(),
                &sampling::encode(&AgentMessage::Collecting),
                MsgFlags::MSG_NOSIGNAL,
            );
        }
    }

    pub fn send_notes(&self) {
        let notes = std::mem::take(&mut *self.notes.lock());
        for part in notes.chunks(NOTES_PER_MESSAGE) {
            self.send(&AgentMessage::Notes(part.to_vec()));
        }
    }

    /// Says whether the recording has begun, and so has anything to read before the exit.
    pub fn announce_exit(&self) -> bool {
        let has_begun = self.has_order.load(Ordering::Relaxed);
        if has_begun {
            self.send_notes();
            self.send(&AgentMessage::Exiting);
        }
        has_begun && !self.is_broken.load(Ordering::Relaxed)
    }

    /// Waits no longer than until the deadline.
    pub fn wait_until_link_is_closed(&self) {
        while !self.timeout().is_zero()
            && wait_for(&self.link, PollFlags::empty(), self.timeout()).is_empty()
        {}
    }

    /// Waits for one message. `None` if the command hangs up first.
    fn receive(&self) -> Option<Vec<u8>> {
        while !self.has_input(Duration::MAX) {}
        let mut bytes = [0; 1024];
        let size = socket::recv(self.control.as_raw_fd(), &mut bytes, MsgFlags::empty()).ok()?;
        (size > 0).then(|| bytes[..size].to_vec())
    }

    /// Waits for one request. `None` if the command has ended its order.
    pub fn next_request(&self) -> Option<LaterRequest> {
        sampling::decode(&self.receive()?)
    }

    /// Waits for the command to say something, and says whether it did in time.
    pub fn has_input(&self, timeout: Duration) -> bool {
        !wait_for(&self.control, PollFlags::POLLIN, timeout).is_empty()
    }

    /// Whether anything that we send will still be read.
    pub fn has_reader(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed)
            && wait_for(&self.control, PollFlags::empty(), Duration::ZERO).is_empty()
    }

    /// All that is sent from now on waits for room for at most this long in all.
    pub fn set_deadline(&self, timeout: Duration) {
        self.deadline.store(clock::now() + timeout);
    }

    fn timeout(&self) -> Duration {
        match self.deadline.load() {
            Time::ORIGIN => TIMEOUT,
            deadline => deadline.since(clock::now()),
        }
    }

    /// A signal can end a wait early, on a thread that is not ours.
    fn wait_for_room(&self) -> bool {
        let end = clock::now() + self.timeout();
        loop {
            let ready = wait_for(&self.control, PollFlags::POLLOUT, end.since(clock::now()));
            if !ready.is_empty() || clock::now() >= end {
                return ready == PollFlags::POLLOUT;
            }
        }
    }

    /// The command shows `problem` to its user.
    pub fn send_problem(&self, problem: String) {
        self.send(&AgentMessage::Problem(problem));
    }

    pub fn tell_if_failed<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|problem| self.send_problem(problem)).ok()
    }

    pub fn send(&self, message: &AgentMessage) {
        self.send_encoded(&sampling::encode(message));
    }

    /// Waits for room. Later messages may depend on this one, so if it cannot be sent, the
    /// connection ends.
    pub fn send_encoded(&self, message: &[u8]) {
        while !self.is_broken.load(Ordering::Relaxed) {
            match socket::send(self.control.as_raw_fd(), message, MsgFlags::MSG_NOSIGNAL) {
                Ok(_) => return,
                Err(Errno::EAGAIN) if self.wait_for_room() => {}
                Err(_) => {
                    self.is_broken.store(true, Ordering::Relaxed);
                    // Shutting down wakes the thread that serves the order, and tells the command.
                    let _ = socket::shutdown(self.control.as_raw_fd(), Shutdown::Both);
                }
            }
        }
    }
}

/// The result also tells of an error or a hang-up.
pub fn wait_for(socket: &OwnedFd, wanted: PollFlags, timeout: Duration) -> PollFlags {
    let milliseconds = timeout.as_micros().div_ceil(1000);
    let timeout = PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX);
    let mut watched = [PollFd::new(socket.as_fd(), wanted)];
    match poll(&mut watched, timeout) {
        Ok(_) => watched[0].revents().unwrap_or(PollFlags::POLLERR),
        Err(Errno::EINTR) => PollFlags::empty(),
        Err(_) => PollFlags::POLLERR,
    }
}
