//! The messages between the two halves of the timer sampler.
//!
//! The command listens on a Unix socket that keeps messages apart, and the agent makes several
//! connections to it. The command sends a [`TimerOrder`] on the first. The agent then sends
//! [`TimerMessage`]s on all of them, until the command hangs up. Numbers are little-endian words.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

use crate::base::bytes::Cursor;
use crate::base::machine::Machine;
use crate::base::{Tid, Time};

/// The most bytes of a stack that one message holds.
pub const LARGEST_TIMER_COPY: u32 = 256 << 10;

pub const REGISTER_COUNT: usize = Machine::HOST.sampled_registers().len();

// The first word of a message.
const SAMPLE: u64 = 1;
const PROBLEM: u64 = 2;

/// The command's side. Accepting a connection never waits.
pub fn listen(name: &Path) -> nix::Result<UnixListener> {
    let socket = new_socket()?;
    socket::bind(socket.as_raw_fd(), &socket_address(name)?)?;
    socket::listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

/// The agent's side. Neither this nor any use of the connection waits.
pub fn connect(name: &Path) -> nix::Result<OwnedFd> {
    let socket = new_socket()?;
    socket::connect(socket.as_raw_fd(), &socket_address(name)?)?;
    Ok(socket)
}

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)
}

/// A name that starts with `@` is in Linux's abstract namespace, and any other is a path.
fn socket_address(name: &Path) -> nix::Result<UnixAddr> {
    match name.as_os_str().as_encoded_bytes() {
        [b'@', rest @ ..] => UnixAddr::new_abstract(rest),
        _ => UnixAddr::new(name),
    }
}

/// Tells the agent to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerOrder {
    /// How much of a thread's CPU time lies between two samples.
    pub period: Duration,
    pub stack_size: u32,
}

impl TimerOrder {
    pub fn to_bytes(self) -> Vec<u8> {
        let words = [self.period.as_nanos() as u64, self.stack_size.into()];
        words.map(u64::to_le_bytes).concat()
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut cursor = Cursor::new(bytes);
        Some(Self {
            period: Duration::from_nanos(cursor.u64().filter(|&period| period > 0)?),
            stack_size: cursor.u64()?.min(LARGEST_TIMER_COPY.into()) as u32,
        })
    }
}

/// What a sample has before its registers and its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerSample {
    /// In the JVM's own namespace.
    pub tid: Tid,
    pub time: Time,
    /// How many periods it stands for. The kernel looks at timers only on its tick.
    pub periods: u64,
    /// How many periods' samples have found no room in the socket since the last that did.
    pub lost: u64,
    /// The stack goes on beyond the copy.
    pub is_full: bool,
}

impl TimerSample {
    /// This allocates nothing, so a signal handler may call it.
    pub fn to_words(self) -> [[u8; 8]; 6] {
        let Self {
            tid,
            time,
            periods,
            lost,
            is_full,
        } = self;
        [SAMPLE, tid.0.into(), time.0, periods, lost, is_full.into()].map(u64::to_le_bytes)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum TimerMessage<'a> {
    Sample {
        sample: TimerSample,
        /// A word for each of [`Machine::sampled_registers`].
        registers: &'a [u8],
        stack: &'a [u8],
    },
    /// Why the agent samples nothing, or not all threads.
    Problem(&'a str),
}

impl<'a> TimerMessage<'a> {
    pub fn problem_to_bytes(text: &str) -> Vec<u8> {
        [&PROBLEM.to_le_bytes(), text.as_bytes()].concat()
    }

    /// `None` for a message that is malformed, or of a later release.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::new(bytes);
        match cursor.u64()? {
            SAMPLE => Some(Self::Sample {
                sample: TimerSample {
                    tid: Tid(cursor.u64()?.try_into().ok()?),
                    time: Time(cursor.u64()?),
                    periods: cursor.u64()?,
                    lost: cursor.u64()?,
                    is_full: cursor.u64()? != 0,
                },
                registers: cursor.take(8 * REGISTER_COUNT as u64)?,
                stack: cursor.rest(),
            }),
            PROBLEM => str::from_utf8(cursor.rest()).ok().map(Self::Problem),
            _ => None,
        }
    }
}
