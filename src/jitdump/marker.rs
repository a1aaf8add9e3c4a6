//! The mapping through which perf learns of a dump.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// The kernel rounds this length up to one page.
const LENGTH: NonZeroUsize = NonZeroUsize::MIN;

/// One executable page of the dump. perf records only executable mappings, and `perf record -p`
/// sees this one only while it lasts. Map a dump once: perf injects the whole file again for every
/// mapping.
#[derive(Debug)]
pub struct MarkerPage {
    /// A pointer would tie the writer to one thread, so the address is kept as a number.
    address: usize,
}

impl MarkerPage {
    pub fn map(file: &File) -> io::Result<Self> {
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_EXEC;
        let offset = 0;
        // SAFETY: the kernel picks a free address, and the page is never accessed.
        let page = unsafe {
            mmap(
                None,
                LENGTH,
                protection,
                MapFlags::MAP_PRIVATE,
                file,
                offset,
            )
        }?;
        Ok(Self {
            address: page.as_ptr().expose_provenance(),
        })
    }
}

impl Drop for MarkerPage {
    fn drop(&mut self) {
        if let Some(page) = NonNull::new(ptr::with_exposed_provenance_mut(self.address)) {
            // SAFETY: this is the page mapped in `map`, and nothing refers to it.
            let _ = unsafe { munmap(page, LENGTH.get()) };
        }
    }
}
