//! Reading the JVM's memory for a recording that may not do so itself.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{self, MsgFlags};

use crate::agent::connection::wait_for;
use crate::agent::hotspot::ProcessMemory;
use crate::agent::thread;
use crate::formats::protocol::sampling;
use crate::formats::protocol::sampling::memory::{LARGEST_REQUEST, MemoryRequest};
use crate::hotspot::memory::Memory;

/// Starts a thread that answers requests on `link` until the command closes that. The sampler thread
/// would not do, since it can wait for the JVM.
pub fn serve(link: &Arc<OwnedFd>) -> Result<(), String> {
    let memory = ProcessMemory::open().map_err(|error| {
        format!("Java frames have no names, since the agent cannot make a pipe: {error}. Raise the JVM's ulimit -n")
    })?;
    let link = Arc::clone(link);
    thread::spawn("memory", move || {
        thread::panics(|| while answer(&link, &memory).is_some() {});
    })
}

/// `None` once there will be no more requests.
fn answer(link: &OwnedFd, memory: &ProcessMemory) -> Option<()> {
    wait_for(link, PollFlags::POLLIN, Duration::MAX);
    let mut bytes = [0; LARGEST_REQUEST];
    let size = match socket::recv(link.as_raw_fd(), &mut bytes, MsgFlags::empty()) {
        Err(Errno::EAGAIN | Errno::EINTR) => return Some(()),
        result => result.ok()?,
    };
    let request = sampling::decode(&bytes[..size]).filter(MemoryRequest::is_within_limits)?;
    let mut reply = vec![request.number];
    memory.append_all(&request.ranges, &mut reply);
    // The socket is full only if the command has stopped waiting for its replies.
    let _ = socket::send(link.as_raw_fd(), &reply, MsgFlags::MSG_NOSIGNAL);
    Some(())
}
