//! What a thread needs to sample its own stack. A signal handler may do all of this, apart from opening the memory.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::agent::hotspot::continuations::{CARRIERS, LAYOUT};
use crate::base::Tid;
use crate::hotspot::memory::Memory;
use crate::reader::MOST_CHUNKS;
use crate::sys::procfs;

/// A virtual thread has its name, and its chunks.
pub const MOST_PIECES: usize = 1 + MOST_CHUNKS;

/// How many bytes of the calling thread's stack lie above `sp`. On a stack that the application has
/// made for itself, this can be any number.
pub fn stack_depth(sp: usize) -> usize {
    // glibc and musl keep a thread's descriptor just above its stack, except for the first thread.
    // SAFETY: this only reads the thread pointer, and a signal handler may call it.
    let descriptor = unsafe { libc::pthread_self() } as usize;
    let top = if descriptor > sp {
        descriptor
    } else {
        // The kernel has put these bytes above the first thread's frames.
        // SAFETY: this only searches a list that never changes.
        unsafe { libc::getauxval(libc::AT_RANDOM) as usize }
    };
    top.saturating_sub(sp)
}

/// The process's file `mem`, through which a bad address gives an error and no signal.
pub struct OwnMemory(File);

impl OwnMemory {
    pub fn open() -> io::Result<Self> {
        File::open(procfs::path("self", "mem")).map(Self)
    }

    /// Returns how many bytes it has read.
    pub fn read(&self, address: usize, bytes: &mut [u8]) -> usize {
        // The C library's `pread` would let a pending cancellation end the thread here.
        // SAFETY: the kernel writes at most that many bytes, and checks the address.
        let read = unsafe {
            libc::syscall(
                libc::SYS_pread64,
                self.0.as_raw_fd(),
                bytes.as_mut_ptr(),
                bytes.len(),
                address,
            )
        };
        usize::try_from(read).unwrap_or(0)
    }
}

impl Memory for OwnMemory {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        (self.read(address, bytes) == bytes.len()).then_some(())
    }
}

/// Where the pieces of a [`VirtualCopy`](crate::model::VirtualCopy) lie on the Java heap.
#[derive(Default)]
pub struct MountedThread {
    pieces: [([u8; 8], usize, usize); MOST_PIECES],
    count: usize,
    /// Of the whole copy.
    pub size: usize,
}

impl MountedThread {
    /// The virtual thread that the calling thread carries. Without one, there are no pieces.
    pub fn find(memory: &OwnMemory, own_tid: Tid) -> Self {
        let mut found = Self::default();
        if let Some(layout) = LAYOUT.get()
            && let Some(java_thread) = CARRIERS.java_thread_of(own_tid)
        {
            layout.visit_pieces(memory, java_thread, |kind, range| {
                if let Some(piece) = found.pieces.get_mut(found.count) {
                    *piece = (kind.header(range.len()), range.start, range.len());
                    found.count += 1;
                    found.size += size_of_val(&piece.0) + range.len();
                }
            });
        }
        found
    }

    /// Each has its header, its address and its size.
    pub fn pieces(&self) -> &[([u8; 8], usize, usize)] {
        &self.pieces[..self.count]
    }
}
