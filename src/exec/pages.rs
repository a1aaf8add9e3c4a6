//! Pages that go from inaccessible to writable to executable, and never back.

use std::ffi::c_void;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use crate::sys::page_size;

/// Address space is reserved this much at a time. Neighbouring pages merge into one mapping, so
/// many additions do not exhaust the process's map count.
const REGION_SIZE: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Pages {
    regions: Vec<PageRegion>,
}

/// Reserved address space, whose pages are handed out from its start.
#[derive(Debug)]
struct PageRegion {
    start: NonNull<c_void>,
    size: usize,
    used: usize,
}

// SAFETY: a region is the only owner of its mapping, which is not tied to a thread.
unsafe impl Send for PageRegion {}

impl Pages {
    /// Copies `code` to fresh pages and makes them executable.
    pub fn install(&mut self, code: &[u8]) -> io::Result<*const u8> {
        let size = code.len().next_multiple_of(page_size());
        let region = self.region_with_room_for(size)?;
        // SAFETY: no more of a region is ever used than it has.
        let pages = unsafe { region.start.byte_add(region.used) };
        let destination = pages.cast::<u8>().as_ptr();

        // SAFETY: these `size` bytes lie inside the region and have never been handed out, so
        // nothing reads or runs them while their protection changes.
        unsafe { mprotect(pages, size, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE) }?;
        // SAFETY: the pages are writable now. `code` fits in them, and cannot overlap them.
        unsafe { destination.copy_from_nonoverlapping(code.as_ptr(), code.len()) };
        // SAFETY: these are the same pages, and they have still not been handed out.
        unsafe { mprotect(pages, size, ProtFlags::PROT_READ | ProtFlags::PROT_EXEC) }?;
        // SAFETY: the pages are readable, hold the copy, and are never written again.
        let installed = unsafe { std::slice::from_raw_parts(destination, code.len()) };
        super::icache::publish(installed);

        region.used += size;
        Ok(installed.as_ptr())
    }

    /// The newest region, or a new one if that has fewer than `size` bytes left.
    fn region_with_room_for(&mut self, size: usize) -> io::Result<&mut PageRegion> {
        let has_room = |region: &PageRegion| region.size - region.used >= size;
        if !self.regions.last().is_some_and(has_room) {
            let region = PageRegion::reserve(size.max(REGION_SIZE))?;
            self.regions.push(region);
        }
        let newest = self.regions.len() - 1;
        Ok(&mut self.regions[newest])
    }
}

impl PageRegion {
    fn reserve(size: usize) -> io::Result<Self> {
        let length = NonZeroUsize::new(size).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel picks a free address, so no memory that is in use is replaced.
        let start =
            unsafe { mmap_anonymous(None, length, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE) }?;
        Ok(Self {
            start,
            size,
            used: 0,
        })
    }
}

impl Drop for PageRegion {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `reserve`, and every `Code` in it borrowed the
        // runtime being dropped.
        let _ = unsafe { munmap(self.start, self.size) };
    }
}
