//! Reading memory that the JVM may change or free at any moment.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::ptr;

use nix::fcntl::OFlag;

use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::IntField;

/// A pipe holds at least one page, so a write of this size into an empty one never waits.
const PIPE_PIECE: usize = 4096;
/// Reads with no check of the address.
///
/// # Safety
/// `address` must be mapped, aligned for `T`, and hold a valid `T` whatever the JVM writes there
/// meanwhile.
pub unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller guarantees it.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_volatile() }
}

/// Reads an integer field with no check of the address.
///
/// # Safety
/// `object` must be mapped memory as large as the field's class.
pub unsafe fn read_int(field: IntField, object: usize) -> i64 {
    // SAFETY: the caller vouches for the one field that is read.
    let memory = unsafe { DirectMemory::new() };
    field.value_in(&memory, object).unwrap_or_default()
}

/// Reads with no check of the address, for the JVM's static tables. The tables have thousands of
/// entries, and a system call for each would slow the JVM's start.
pub struct DirectMemory(());

impl DirectMemory {
    /// # Safety
    /// The result must be asked only for memory that stays mapped.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for DirectMemory {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        let source = ptr::with_exposed_provenance(address);
        // SAFETY: by the contract of `new`, the source is mapped. The JVM may write there meanwhile,
        // which Rust's model does not cover. But no reference to the source is formed, each byte is
        // read once into our own buffer, and callers treat that buffer as untrusted input.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }
}

/// Reads any address of this process, by having the kernel copy from it into a pipe.
///
/// The kernel answers a bad address with EFAULT. `process_vm_readv` would do the same in one call,
/// but the seccomp profiles of older container runtimes forbid it, and `/proc/self/mem` is closed
/// to a JVM that has changed its user.
pub struct ProcessMemory {
    reader: File,
    writer: File,
}

impl ProcessMemory {
    pub fn open() -> io::Result<Self> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok(Self {
            reader: reader.into(),
            writer: writer.into(),
        })
    }

    /// Has the kernel bring in the pages of this thread's stack that its callers have not touched.
    /// The kernel's copy of a stack ends at the first such page.
    pub fn touch_own_stack(&self) {
        const SMALLEST_PAGE: usize = 4096;
        const LARGEST_COPY: usize = 64 << 10;

        let here = ptr::from_ref(&self).addr();
        for address in (here..here + LARGEST_COPY).step_by(SMALLEST_PAGE) {
            if self.word(address).is_none() {
                return;
            }
        }
    }

    fn copy_piece(&self, address: usize, piece: &mut [u8]) -> Option<()> {
        let source = ptr::without_provenance(address);
        // SAFETY: only the kernel reads through the pointer, and it checks the address.
        let written = unsafe { libc::write(self.writer.as_raw_fd(), source, piece.len()) };
        // The pipe is emptied after a failure too, so that no part of this piece stays in the pipe
        // for the next.
        let read = (&self.reader).read(piece).ok()?;
        if written != piece.len() as isize || read != piece.len() {
            return None;
        }
        Some(())
    }
}

impl Memory for ProcessMemory {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        for (number, piece) in bytes.chunks_mut(PIPE_PIECE).enumerate() {
            self.copy_piece(address.checked_add(number * PIPE_PIECE)?, piece)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};

    use super::*;

    #[test]
    fn copies_what_is_mapped_and_refuses_the_rest() {
        const PAGE: usize = 1 << 16;
        let size = NonZeroUsize::new(2 * PAGE).unwrap();
        // SAFETY: the kernel picks a free address.
        let pages =
            unsafe { mmap_anonymous(None, size, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE) };
        let pages = pages.unwrap();
        // SAFETY: only the second half of that new mapping is protected.
        unsafe { mprotect(pages.byte_add(PAGE), PAGE, ProtFlags::PROT_NONE) }.unwrap();
        let forbidden = pages.as_ptr().expose_provenance() + PAGE;

        let memory = ProcessMemory::open().unwrap();
        for address in [0, usize::MAX - 3, forbidden, forbidden - 4] {
            assert_eq!(memory.word(address), None, "{address:#x}");
        }
        assert_eq!(memory.word(forbidden - 8), Some(0));

        let original: Vec<u8> = (0..20_000u32).map(|number| number as u8).collect();
        let start = original.as_ptr().expose_provenance();
        let mut copy = Vec::new();
        assert_eq!(
            memory.copy_range(start..start + original.len(), &mut copy),
            Some(())
        );
        assert_eq!(copy, original);
    }

    #[test]
    fn a_name_is_printable_and_ends() {
        let memory = ProcessMemory::open().unwrap();
        let name_of = |bytes: &[u8]| memory.name_at(bytes.as_ptr().expose_provenance());
        assert_eq!(
            name_of(&b"\0StubRoutines (1)\0"[1..]).as_deref(),
            Some("StubRoutines (1)")
        );
        assert_eq!(name_of(b"a\nb\0"), None);
        assert_eq!(name_of(b"\0"), None);
        assert_eq!(name_of(&[b'a'; 1000]), None);
    }
}
