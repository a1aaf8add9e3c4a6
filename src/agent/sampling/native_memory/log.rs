//! The buffers in which hooks leave their events for one of our threads.
//!
//! Hooks append to one buffer while the other is read. A record is its size, the size of its copy, that copy, and the
//! encoded event.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use nix::sys::mman::{self, MapFlags, ProtFlags};
use parking_lot::RwLock;

use crate::base::bytes::Cursor;
use crate::formats::protocol::sampling::{NativeEvent, NativeRecord};

/// Pages that are never written cost nothing.
pub const BUFFER_SIZE: usize = 16 << 20;
const HEADER_SIZE: usize = 8;
/// No encoded event is larger.
const ROOM_FOR_ALLOCATION: usize = 96;
const ROOM_FOR_RELEASE: usize = 32;

pub struct Log {
    /// Hooks share a buffer's lock, and the reader takes it alone. Nobody ever waits for it.
    buffers: [RwLock<Buffer>; 2],
    active: AtomicUsize,
    pub lost: AtomicU64,
}

/// A mapping of our own, since a block of this size from `malloc` would change that allocator's thresholds.
struct Buffer {
    start: NonNull<c_void>,
    used: AtomicUsize,
}

// SAFETY: the buffer owns its mapping.
unsafe impl Send for Buffer {}
// SAFETY: each thread writes only to bytes that it has reserved, and those are read only through `&mut`.
unsafe impl Sync for Buffer {}

impl Buffer {
    fn new() -> nix::Result<Self> {
        let size = const { NonZeroUsize::new(BUFFER_SIZE).unwrap() };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel chooses addresses that are not in use.
        let start = unsafe { mman::mmap_anonymous(None, size, access, flags) }?;
        Ok(Self {
            start,
            used: AtomicUsize::new(0),
        })
    }

    /// `None` if there is no room.
    fn append(&self, size: usize, write: impl FnOnce(&mut [u8]) -> Option<()>) -> Option<()> {
        let grow = |used: usize| Some(used + size).filter(|&end| end <= BUFFER_SIZE);
        let offset = self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow)
            .ok()?;
        // SAFETY: these bytes lie in the mapping, and no other call gets any of them before `take`.
        write(unsafe {
            slice::from_raw_parts_mut(self.start.cast::<u8>().as_ptr().add(offset), size)
        })
    }

    fn take(&mut self) -> &[u8] {
        // SAFETY: that many bytes lie in the mapping, and nobody can append while they are borrowed.
        unsafe {
            slice::from_raw_parts(
                self.start.cast().as_ptr(),
                std::mem::take(self.used.get_mut()),
            )
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        let _ = unsafe { mman::munmap(self.start, BUFFER_SIZE) };
    }
}

impl Log {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            buffers: [Buffer::new()?, Buffer::new()?].map(RwLock::new),
            active: AtomicUsize::new(0),
            lost: AtomicU64::new(0),
        })
    }

    /// How many bytes wait in the buffer that is being filled.
    pub fn used(&self) -> usize {
        let buffer = self.buffers[self.active.load(Ordering::SeqCst) % 2].try_read();
        buffer.map_or(0, |buffer| buffer.used.load(Ordering::Relaxed))
    }

    /// `fill` gets room for a copy, and returns how many bytes it has put there, and the event. Says whether
    /// there was room.
    pub fn append(
        &self,
        copy_size: usize,
        fill: impl FnOnce(&mut [u8]) -> (usize, NativeEvent),
    ) -> bool {
        let size = HEADER_SIZE
            + if copy_size == 0 {
                ROOM_FOR_RELEASE
            } else {
                copy_size + ROOM_FOR_ALLOCATION
            };
        // An event must not go to an older buffer than the one before it.
        let lock_active = |_| {
            let active = self.active.load(Ordering::SeqCst);
            let buffer = self.buffers[active % 2].try_read()?;
            (self.active.load(Ordering::SeqCst) == active).then_some(buffer)
        };
        let write = |record: &mut [u8]| {
            let (header, rest) = record.split_first_chunk_mut::<HEADER_SIZE>()?;
            let (copied, event) = fill(rest.get_mut(..copy_size)?);
            *header = ((copied as u64) << 32 | size as u64).to_le_bytes();
            postcard::to_slice(&event, rest.get_mut(copied..)?)
                .ok()
                .map(drop)
        };
        let is_logged = (0..4)
            .find_map(lock_active)
            .and_then(|buffer| buffer.append(size, write))
            .is_some();
        self.lost.fetch_add((!is_logged).into(), Ordering::Relaxed);
        is_logged
    }

    /// Hands over the events so far, in their order. Those of a buffer that a hook is still writing to come in a
    /// later call, and then the result is false. Only one thread may call this at a time.
    pub fn drain(&self, mut take: impl FnMut(NativeRecord)) -> bool {
        let mut drain_one = |position: usize| {
            let mut buffer = self.buffers[position % 2].try_write()?;
            let mut cursor = Cursor::new(buffer.take());
            while let Some((size, copied)) = cursor.u32().zip(cursor.u32()) {
                let rest = cursor.take(u64::from(size).checked_sub(HEADER_SIZE as u64)?)?;
                let (copy, event) = rest.split_at_checked(copied as usize)?;
                take(NativeRecord {
                    event: postcard::from_bytes(event).ok()?,
                    copy: copy.to_vec(),
                });
            }
            Some(())
        };
        let active = self.active.load(Ordering::SeqCst);
        drain_one(active + 1).is_some() && {
            self.active.store(active + 1, Ordering::SeqCst);
            drain_one(active).is_some()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Address, Tid, Time};
    use crate::formats::protocol::sampling::NativeAllocation;
    use crate::model::{NativeBlock, NativeCall, NativeRelease};

    #[test]
    fn the_largest_events_fit_their_room() {
        let (address, size, time) = (Address(u64::MAX), u64::MAX, Time(u64::MAX));
        let allocation = NativeAllocation {
            tid: Tid(u32::MAX),
            time,
            block: NativeBlock {
                call: NativeCall::Mmap,
                address,
                size,
            },
            weight: size,
            pc: address,
            sp: address,
            fp: address,
            mounted_size: u32::MAX,
            is_full: true,
        };
        let log = Log::new().unwrap();
        assert!(log.append(5, |_| (5, NativeEvent::Allocation(allocation))));
        assert!(log.append(0, |_| (
            0,
            NativeEvent::Release(time, NativeRelease::Unmap { address, size })
        )));
        let mut sizes = Vec::new();
        assert!(log.drain(|record| sizes.push(record.copy.len())));
        assert_eq!(sizes, [5, 0]);
    }

    #[test]
    fn each_threads_events_come_once_and_in_order_while_the_buffers_take_turns() {
        const EVENTS: u64 = 50_000;
        let log = Log::new().unwrap();
        let mut next = [0; 3];
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let log = &log;
                let event = move |number| {
                    NativeEvent::Release(Time(number), NativeRelease::Free(Address(thread)))
                };
                scope.spawn(move || {
                    for number in 0..EVENTS {
                        while !log.append(0, |_| (0, event(number))) {}
                    }
                });
            }
            while next != [EVENTS; 3] {
                log.drain(|record| {
                    let NativeEvent::Release(time, NativeRelease::Free(thread)) = record.event
                    else {
                        panic!("{record:?}");
                    };
                    assert_eq!(time.0, next[thread.to_usize()]);
                    next[thread.to_usize()] += 1;
                });
            }
        });
    }
}
