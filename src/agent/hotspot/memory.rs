//! Reading memory that the JVM may change or free at any moment.

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr;

use nix::fcntl::OFlag;

/// The size of a pointer in the JVM.
pub const WORD: usize = size_of::<usize>();
/// A pipe holds at least one page, so a write of this size into an empty one never waits.
const PIPE_PIECE: usize = 4096;
/// No name that the JVM gives its own code comes near this.
const LONGEST_NAME: usize = 256;

/// Reads with no check of the address.
///
/// # Safety
/// `address` must be mapped, aligned for `T`, and hold a valid `T` whatever the JVM writes there
/// meanwhile.
pub unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller guarantees it.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_volatile() }
}

/// # Safety
/// `address` must hold null, or a pointer to a C string that lasts as long as the process.
pub unsafe fn read_string(address: usize) -> Option<&'static [u8]> {
    // SAFETY: the caller guarantees that a pointer is there.
    let text = unsafe { read::<*const c_char>(address) };
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller guarantees what it points to.
    Some(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// A way to read the JVM's memory that refuses an address, rather than crash on it.
///
/// A read that succeeds may still return bytes that the JVM was changing. So a caller treats what
/// it reads as untrusted input, and checks afterwards that the object was alive throughout.
pub trait Memory {
    /// Fills `bytes` from `address`.
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()>;

    fn array<const N: usize>(&self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.copy(address, &mut bytes)?;
        Some(bytes)
    }

    fn word(&self, address: usize) -> Option<usize> {
        self.array(address).map(usize::from_ne_bytes)
    }

    /// The pointer at `offset` in `object`. `None` if it is null.
    fn pointer(&self, object: usize, offset: usize) -> Option<usize> {
        self.word(object.checked_add(offset)?)
            .filter(|&pointer| pointer != 0)
    }

    /// Replaces the contents of `bytes`. The caller bounds the size of `range`.
    fn copy_range(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> Option<()> {
        bytes.clear();
        bytes.resize(range.len(), 0);
        self.copy(range.start, bytes)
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
    /// Its copy of a stack ends at the first such page.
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

    /// The C string at `address`, if it is short and all printable ASCII, as the names of the JVM's
    /// code are.
    pub fn name_at(&self, address: usize) -> Option<String> {
        // Aligned words never cross into a page after the string's last.
        let misalignment = address % WORD;
        let first_word = address - misalignment;
        let mut bytes = Vec::new();
        for offset in (0..LONGEST_NAME).step_by(WORD) {
            bytes.extend(self.array::<WORD>(first_word.checked_add(offset)?)?);
            if let Ok(name) = CStr::from_bytes_until_nul(&bytes[misalignment..]) {
                return printable_name(name);
            }
        }
        None
    }

    fn copy_piece(&self, address: usize, piece: &mut [u8]) -> Option<()> {
        let source = ptr::without_provenance(address);
        // SAFETY: only the kernel reads through the pointer, and it checks the address.
        let written = unsafe { libc::write(self.writer.as_raw_fd(), source, piece.len()) };
        // This runs after a failure too, so that no part of this piece stays in the pipe for the
        // next.
        let read = (&self.reader).read(piece).ok()?;
        if written != piece.len() as isize || read != piece.len() {
            return None;
        }
        Some(())
    }
}

fn printable_name(name: &CStr) -> Option<String> {
    let name = name.to_str().ok()?;
    if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return None;
    }
    Some(name.to_owned())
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
        assert_eq!(name_of(&[b'a'; 400]), None);
    }
}
