//! Reading the memory of another process, which is not stopped for that.

use std::cell::{Cell, RefCell};
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{self, MsgFlags};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use smallvec::SmallVec;

use crate::base::{Pid, Time};
use crate::formats::protocol::sampling;
use crate::formats::protocol::sampling::memory::{MOST_BYTES, MOST_RANGES, MemoryRequest};
use crate::hotspot::memory::Memory;
use crate::sys::clock;
use crate::sys::cpu_budget::CpuBudget;

const REPLY_TIMEOUT: Duration = Duration::from_millis(200);
/// Replies that are slower than this take at most one part in so many of our time, so that a JVM which is
/// stopped or slow holds up the others little.
const SLOW_REPLY: Duration = Duration::from_millis(10);
const TIME_PER_SLOW_REPLY: u32 = 10;
const SLOW_REPLIES_IN_ADVANCE: Duration = Duration::from_secs(1);

pub enum RemoteMemory {
    /// The kernel allows this to whoever may trace the process.
    Direct(Pid),
    Served(AgentMemory),
}

/// The memory of a JVM whose agent reads it for us.
pub struct AgentMemory {
    link: OwnedFd,
    last_number: Cell<u8>,
    waiting: RefCell<CpuBudget>,
}

impl RemoteMemory {
    pub fn served_on(link: OwnedFd) -> Self {
        Self::Served(AgentMemory {
            link,
            last_number: Cell::default(),
            waiting: CpuBudget::one_part_in(TIME_PER_SLOW_REPLY)
                .with_advance(SLOW_REPLIES_IN_ADVANCE)
                .into(),
        })
    }

    /// Whether the kernel lets us read that process's memory.
    pub fn is_allowed(pid: Pid) -> bool {
        // The kernel checks our rights before the address.
        matches!(
            read_directly(pid, &[Range { start: 0, end: 1 }], &mut [0]),
            Ok(_) | Err(Errno::EFAULT)
        )
    }

    /// Fills `bytes` from `ranges`, which are within the limits of a request. Returns how many bytes it has read.
    fn read(&self, ranges: &[Range<usize>], bytes: &mut [u8]) -> usize {
        match self {
            Self::Direct(pid) => read_directly(*pid, ranges, bytes).unwrap_or(0),
            Self::Served(agent) => agent.read(ranges, bytes).unwrap_or(0),
        }
    }
}

fn read_directly(pid: Pid, ranges: &[Range<usize>], bytes: &mut [u8]) -> nix::Result<usize> {
    let remote: SmallVec<[_; 8]> = ranges
        .iter()
        .map(|range| RemoteIoVec {
            base: range.start,
            len: range.len(),
        })
        .collect();
    process_vm_readv(
        nix::unistd::Pid::from_raw(pid.0 as i32),
        &mut [IoSliceMut::new(bytes)],
        &remote,
    )
}

impl AgentMemory {
    fn read(&self, ranges: &[Range<usize>], bytes: &mut [u8]) -> Option<usize> {
        let (start, mut waiting) = (clock::now(), self.waiting.borrow_mut());
        if start < waiting.due_at() {
            return None;
        }
        let size = self.request(ranges, bytes, start + REPLY_TIMEOUT);
        let now = clock::now();
        if now.since(start) > SLOW_REPLY {
            waiting.charge(now.since(start), now);
        }
        size
    }

    fn request(&self, ranges: &[Range<usize>], bytes: &mut [u8], deadline: Time) -> Option<usize> {
        let number = self.last_number.get().wrapping_add(1);
        self.last_number.set(number);
        let request = sampling::encode(&MemoryRequest {
            number,
            ranges: ranges.to_vec(),
        });
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        socket::send(self.link.as_raw_fd(), &request, flags).ok()?;

        let mut reply = vec![0; 1 + bytes.len()];
        while clock::now() < deadline {
            let mut watched = [PollFd::new(self.link.as_fd(), PollFlags::POLLIN)];
            let _ = ppoll(
                &mut watched,
                Some(deadline.since(clock::now()).into()),
                None,
            );
            match socket::recv(self.link.as_raw_fd(), &mut reply, flags) {
                Ok(size @ 1..) if reply[0] == number => {
                    bytes[..size - 1].copy_from_slice(&reply[1..size]);
                    return Some(size - 1);
                }
                Ok(1..) | Err(Errno::EAGAIN) => {}
                _ => return None,
            }
        }
        None
    }
}

impl Memory for RemoteMemory {
    fn copy(&self, mut address: usize, bytes: &mut [u8]) -> Option<()> {
        for piece in bytes.chunks_mut(MOST_BYTES) {
            let range = address..address.checked_add(piece.len())?;
            address = range.end;
            if self.read(&[range], piece) < piece.len() {
                return None;
            }
        }
        Some(())
    }

    fn append_all(&self, ranges: &[Range<usize>], bytes: &mut Vec<u8>) -> usize {
        let mut done = 0;
        while let Some(first) = ranges.get(done) {
            let start = bytes.len();
            let together =
                &ranges[done..][..count_within(MOST_BYTES, &ranges[done..]).clamp(1, MOST_RANGES)];
            bytes.resize(start + size_of_all(together), 0);
            let size = match together {
                [_] => self
                    .copy(first.start, &mut bytes[start..])
                    .map_or(0, |()| first.len()),
                _ => self.read(together, &mut bytes[start..]),
            };
            let count = count_within(size, together);
            bytes.truncate(start + size_of_all(&together[..count]));
            done += count;
            if count < together.len() {
                break;
            }
        }
        done
    }
}

fn size_of_all(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).sum()
}

/// How many of the first `ranges` have no more than `size` bytes together.
fn count_within(mut size: usize, ranges: &[Range<usize>]) -> usize {
    let fits = |range: &&Range<usize>| {
        size.checked_sub(range.len())
            .inspect(|&rest| size = rest)
            .is_some()
    };
    ranges.iter().take_while(fits).count()
}
