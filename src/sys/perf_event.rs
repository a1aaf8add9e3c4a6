//! Events of the kernel's, and the buffers into which it writes their records.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{self, PERF_FLAG_FD_CLOEXEC, perf_event_mmap_page};
use perf_event_open_sys::ioctls;

use crate::base::Tid;

/// No attr is larger, so the kernel never reads more than this, whatever size one states.
const LARGEST_ATTR: usize = 1 << 16;

/// Closing an event also ends the copies that threads have inherited.
pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    /// Opens an event that counts while `thread` runs on `processor`. `attr` is the bytes of a
    /// `perf_event_attr`.
    pub fn open(attr: &[u8], thread: Tid, processor: u32) -> nix::Result<Self> {
        let stated_size = attr
            .get(4..8)
            .and_then(<[u8]>::first_chunk)
            .copied()
            .map(u32::from_ne_bytes);
        if stated_size != Some(attr.len().min(LARGEST_ATTR) as u32)
            || attr.len() < bindings::PERF_ATTR_SIZE_VER0 as usize
        {
            return Err(Errno::EINVAL);
        }
        // The kernel may write the size that it expects into it.
        let mut attr = attr.to_vec();
        let no_group: c_int = -1;
        let flags = c_ulong::from(PERF_FLAG_FD_CLOEXEC);
        let call = libc::SYS_perf_event_open;
        // SAFETY: the kernel uses only as many bytes of `attr` as that states, which it has.
        let result = unsafe {
            libc::syscall(
                call,
                attr.as_mut_ptr(),
                thread.0,
                processor,
                no_group,
                flags,
            )
        };
        let descriptor = Errno::result(result)? as RawFd;
        // SAFETY: the kernel has just opened this descriptor for us, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    /// The number by which samples refer to the event.
    pub fn id(&self) -> nix::Result<u64> {
        let mut id = 0;
        // SAFETY: `id` is a valid place for the result.
        Errno::result(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// The buffer must be that of the same processor.
    pub fn write_to(&self, buffer: &RingBuffer) -> nix::Result<()> {
        // SAFETY: this call takes no pointers.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), buffer.owner.0.as_raw_fd()) })
            .map(drop)
    }

    pub fn enable(&self) -> nix::Result<()> {
        // SAFETY: this call takes no pointers.
        Errno::result(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The kernel refuses this for an event that threads inherit.
    pub fn enable_for_one_sample(&self) -> nix::Result<()> {
        // SAFETY: this call takes no pointers.
        Errno::result(unsafe { ioctls::REFRESH(self.0.as_raw_fd(), 1) }).map(drop)
    }

    /// Copies that are inherited from now on get this period too. Earlier ones keep theirs.
    pub fn set_period(&self, period: u64) -> nix::Result<()> {
        let request = bindings::PERIOD as _;
        // SAFETY: this request reads one 64-bit word through its pointer.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw const period) })
            .map(drop)
    }
}

/// Memory that the kernel fills with records, and that we give back as we read them.
pub struct RingBuffer {
    owner: PerfEvent,
    /// One page that holds the positions, and then the records.
    memory: MmapRaw,
    page_size: usize,
}

impl RingBuffer {
    /// `size` must be a power of two, and at least a page. It counts as locked memory.
    pub fn map(owner: PerfEvent, size: usize) -> io::Result<Self> {
        let page_size = super::page_size();
        let memory = MmapOptions::new().len(page_size + size).map_raw(&owner.0)?;
        Ok(Self {
            owner,
            memory,
            page_size,
        })
    }

    fn size(&self) -> usize {
        self.memory.len() - self.page_size
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: our callers pass the offset of an aligned word of the first page, which is mapped
        // for as long as `self` lives. We and the kernel access it only atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// How many bytes the kernel has written, ever.
    fn head(&self) -> &AtomicU64 {
        self.position(offset_of!(perf_event_mmap_page, data_head))
    }

    /// How many we have given back.
    fn tail(&self) -> &AtomicU64 {
        self.position(offset_of!(perf_event_mmap_page, data_tail))
    }

    /// The whole records that are waiting. They come in two parts if they wrap around the end.
    pub fn unread(&self) -> [&[u8]; 2] {
        let head = self.head().load(Ordering::Acquire);
        let tail = self.tail().load(Ordering::Relaxed);
        let length = (head.wrapping_sub(tail) as usize).min(self.size());
        let start = tail as usize % self.size();
        let first_length = length.min(self.size() - start);
        [(start, first_length), (0, length - first_length)].map(|(offset, length)| {
            // SAFETY: both parts lie inside the mapping. The kernel does not write between the tail
            // and the head of a writable mapping, and moving the tail takes `&mut self`.
            unsafe {
                std::slice::from_raw_parts(
                    self.memory.as_ptr().add(self.page_size + offset),
                    length,
                )
            }
        })
    }

    /// Lets the kernel write over the first `length` bytes of what was unread.
    pub fn give_back(&mut self, length: usize) {
        self.tail().fetch_add(length as u64, Ordering::Release);
    }
}

/// The buffer is readable once the records have passed the owner's watermark.
impl AsFd for RingBuffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.0.as_fd()
    }
}
