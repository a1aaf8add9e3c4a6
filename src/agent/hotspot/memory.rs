//! Reading memory that the JVM may change or free at any moment.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr;

use nix::fcntl::OFlag;

/// A pipe holds at least one page, so a write of this size into an empty one never waits.
const PIPE_PIECE: usize = 4096;
/// No name that the JVM gives its own code comes near this.
const LONGEST_NAME: usize = 256;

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

    /// The C string at `address`, if it is short and all printable ASCII, as the names of the JVM's
    /// code are.
    pub fn name_at(&self, address: usize) -> Option<String> {
        // Aligned words never cross into a page after the string's last.
        let skipped = address % 8;
        let mut bytes = Vec::new();
        for word in (0..LONGEST_NAME).step_by(8) {
            bytes.extend(self.array::<8>((address - skipped).checked_add(word)?)?);
            if let Ok(name) = std::ffi::CStr::from_bytes_until_nul(&bytes[skipped..]) {
                let name = name.to_str().ok()?;
                let is_printable =
                    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b' '..=b'~'));
                return is_printable.then(|| name.to_owned());
            }
        }
        None
    }

    fn copy_piece(&self, address: usize, piece: &mut [u8]) -> Option<()> {
        // SAFETY: only the kernel reads through the pointer, and it checks the address.
        let written = unsafe {
            libc::write(
                self.writer.as_raw_fd(),
                ptr::without_provenance(address),
                piece.len(),
            )
        };
        // This runs after a failure too, so that no part of this piece stays in the pipe for the
        // next.
        let read = (&self.reader).read(piece).ok()?;
        (written == piece.len() as isize && read == piece.len()).then_some(())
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
        // SAFETY: the kernel picks a free address, and only the second half of that new mapping is
        // protected.
        let forbidden = unsafe {
            let pages =
                mmap_anonymous(None, size, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE).unwrap();
            mprotect(pages.byte_add(PAGE), PAGE, ProtFlags::PROT_NONE).unwrap();
            pages.as_ptr().expose_provenance() + PAGE
        };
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
        assert_eq!(
            [name_of(b"a\nb\0"), name_of(b"\0"), name_of(&[b'a'; 400])],
            [None, None, None]
        );
    }
}
