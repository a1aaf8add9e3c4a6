//! The agent's end of a recording's socket.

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

pub struct Connection {
    control: OwnedFd,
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
        order
    }

    /// Waits for one message. `None` if the command hangs up first.
    fn receive(&self) -> Option<Vec<u8>> {
        while !self.has_input(Duration::MAX) {}
        let mut bytes = [0; 1024];
        let size = socket::recv(self.control.as_raw_fd(), &mut bytes, MsgFlags::empty()).ok()?;
        (size > 0).then(|| bytes[..size].to_vec())
    }

    /// Waits for the command to say something, and says whether it did in time. After its order it
    /// says nothing but that the order has ended.
    pub fn has_input(&self, timeout: Duration) -> bool {
        !self.wait_for(PollFlags::POLLIN, timeout).is_empty()
    }

    /// Whether anything that we send will still be read.
    pub fn has_reader(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed)
            && self.wait_for(PollFlags::empty(), Duration::ZERO).is_empty()
    }

    /// The result also tells of an error or a hang-up.
    fn wait_for(&self, wanted: PollFlags, timeout: Duration) -> PollFlags {
        let milliseconds = timeout.as_micros().div_ceil(1000);
        let timeout = PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX);
        let mut watched = [PollFd::new(self.control.as_fd(), wanted)];
        match poll(&mut watched, timeout) {
            Ok(_) => watched[0].revents().unwrap_or(PollFlags::POLLERR),
            Err(Errno::EINTR) => PollFlags::empty(),
            Err(_) => PollFlags::POLLERR,
        }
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

    /// The command shows `problem` to its user.
    pub fn send_problem(&self, problem: String) {
        self.send(&AgentMessage::Problem(problem));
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
                Err(Errno::EAGAIN)
                    if self.wait_for(PollFlags::POLLOUT, self.timeout()) == PollFlags::POLLOUT => {}
                Err(_) => {
                    self.is_broken.store(true, Ordering::Relaxed);
                    // Shutting down wakes the thread that serves the order, and tells the command.
                    let _ = socket::shutdown(self.control.as_raw_fd(), Shutdown::Both);
                }
            }
        }
    }
}
