//! The mapping through which perf learns of a dump.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// One executable page of the dump. perf records only executable mappings, and `perf record -p`
/// sees this one only while it lasts. Map a dump once: perf injects the whole file again for every
/// mapping.
#[derive(Debug)]
pub struct Marker {
    address: usize,
}

impl Marker {
    pub fn map(file: &File) -> io::Result<Self> {
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_EXEC;
        // SAFETY: the kernel picks a free address, and the page is never accessed.
        let page = unsafe {
            mmap(
                None,
                NonZeroUsize::MIN,
                protection,
                MapFlags::MAP_PRIVATE,
                file,
                0,
            )?
        };
        Ok(Self {
            address: page.as_ptr().expose_provenance(),
        })
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        if let Some(page) =
            std::ptr::NonNull::new(std::ptr::with_exposed_provenance_mut(self.address))
        {
            // SAFETY: this is the page mapped in `map`, and nothing refers to it.
            let _ = unsafe { munmap(page, 1) };
        }
    }
}
