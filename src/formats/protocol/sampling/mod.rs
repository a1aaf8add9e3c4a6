//! What the command and the agent say to each other about samples.
//!
//! The command listens on a Unix socket that keeps messages apart, and the agent makes several
//! connections to it. On the first, each side sends [`HELLO`]. Then the command sends a
//! [`SamplingConfig`] and any [`LaterRequest`]s, and the agent sends [`AgentMessage`]s. The second is
//! the *link*: the agent holds the JVM's exit until the command closes it, and answers on it the
//! requests of `memory.rs`. The others are for the timer's samples. The command ends the sampling by
//! shutting the first connection down for writing, and the agent hangs up once it has sent all that it has.

mod java_events;
pub mod memory;
mod native_memory;
mod timer;

use crate::base::{Tid, Time};
use crate::model::{NamedThread, ResidentMemory, SafepointWait, SpanLog};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

pub use java_events::{AllocationConfig, EventBatch, JavaEvent, JavaEventConfig, ObjectList};
pub use native_memory::{
    NativeAllocation, NativeBatch, NativeEvent, NativeMemoryConfig, NativeRecord,
};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use timer::{DeepCopyRequest, LARGEST_TIMER_COPY, REGISTER_COUNT, TimerConfig, TimerSample};

use super::VERSION;
use crate::model::{HeldObjects, JavaThreadChanges, WallSample};

/// A side that gets any other first message hangs up.
pub const HELLO: [u8; 8] = [b'j', b'i', b't', b'p', b'r', b'o', b'f', VERSION];
/// No message is larger.
pub const LARGEST_MESSAGE: usize = LARGEST_TIMER_COPY as usize + 4096;

/// Tells the agent what to do from now on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SamplingConfig {
    pub timer: Option<TimerConfig>,
    pub wall: Option<WallReader>,
    pub events: JavaEventConfig,
    pub native_memory: Option<NativeMemoryConfig>,
    /// The methods whose calls are spans, each as `Class.method` with `*`.
    pub traced: Vec<String>,
    /// The command may not read the JVM's memory itself.
    pub serves_memory: bool,
    /// How long a [`Note`] may wait in the agent.
    pub note_interval: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum LaterRequest {
    DeepCopies(DeepCopyRequest),
    /// For a command that may not read the JVM itself. `layout` is the reader's `SafepointLayout`, encoded. The agent is to
    /// use it in its wall-clock profile, and perhaps to tell of the JVM's waits for safepoints.
    Safepoints {
        layout: Vec<u8>,
        tells_waits: bool,
    },
}

/// What a recording cannot read from outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Note {
    /// The id is that of the JVM's own namespace.
    ThreadName(Tid, NamedThread),
    /// The garbage collector has stopped the application.
    Pause(Range<Time>),
}

/// Who reads the threads for a wall-clock profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WallReader {
    /// The agent only tells where the JVM keeps its threads.
    Command,
    Agent,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum AgentMessage {
    /// Why the agent does not do all that it was told, with a remedy.
    Problem(String),
    Events(EventBatch),
    /// These objects have been collected.
    Freed(ObjectList),
    /// These objects were still reachable when sampling ended.
    Survivors(ObjectList),
    JavaThreads(JavaThreadChanges),
    Wall(WallSample),
    SafepointWait(SafepointWait),
    /// The config is in effect.
    Begun,
    Notes(Vec<Note>),
    /// A collection has begun or ended.
    Collecting,
    /// The JVM is exiting, and waits for the link to be closed.
    Exiting,
    /// These come before the [`EventBatch`] that is complete until their time.
    Spans(Vec<SpanLog>),
    NativeMemory(NativeBatch),
    Resident(ResidentMemory),
    /// Survivors whose holders are known. `Survivors` then has only the others.
    Held(Time, Vec<HeldObjects>),
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    // Only a list of unknown length cannot be encoded, and our messages have none.
    postcard::to_allocvec(message).unwrap_or_default()
}

/// `None` for a malformed message.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (message, rest) = postcard::take_from_bytes(bytes).ok()?;
    rest.is_empty().then_some(message)
}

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
