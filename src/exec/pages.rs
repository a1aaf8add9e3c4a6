//! Pages that go from inaccessible to writable to executable, and never back.

use std::ffi::c_void;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use nix::unistd::{SysconfVar, sysconf};

/// Neighbouring pages merge into one mapping, so that many additions do not exhaust the process's
/// map count.
const REGION_SIZE: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Pages {
    regions: Vec<Region>,
}

#[derive(Debug)]
struct Region {
    start: NonNull<c_void>,
    size: usize,
    used: usize,
}

// SAFETY: a region is the only owner of its mapping, which is not tied to a thread.
unsafe impl Send for Region {}

impl Pages {
    /// Copies `code` to fresh pages and makes them executable.
    pub fn install(&mut self, code: &[u8]) -> io::Result<*const u8> {
        let page_size = sysconf(SysconfVar::PAGE_SIZE)?.map_or(4096, |size| size as usize);
        let size = code.len().next_multiple_of(page_size);
        if self
            .regions
            .last()
            .is_none_or(|region| region.size - region.used < size)
        {
            self.regions.push(Region::reserve(size.max(REGION_SIZE))?);
        }
        let last = self.regions.len() - 1;
        let region = &mut self.regions[last];

        // SAFETY: the `size` bytes from `used` lie inside the region and have never been handed
        // out, so nothing reads or runs them while their protection changes. `code` fits, and
        // cannot overlap them.
        let start = unsafe {
            let start = region.start.byte_add(region.used);
            mprotect(start, size, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE)?;
            start
                .cast::<u8>()
                .as_ptr()
                .copy_from_nonoverlapping(code.as_ptr(), code.len());
            mprotect(start, size, ProtFlags::PROT_READ | ProtFlags::PROT_EXEC)?;
            super::icache::publish(std::slice::from_raw_parts(
                start.cast().as_ptr(),
                code.len(),
            ));
            start
        };
        region.used += size;
        Ok(start.cast().as_ptr())
    }
}

impl Region {
    fn reserve(size: usize) -> io::Result<Self> {
        let length = NonZeroUsize::new(size).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the kernel picks a free address.
        let start =
            unsafe { mmap_anonymous(None, length, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)? };
        Ok(Self {
            start,
            size,
            used: 0,
        })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `reserve`, and every `Code` in it borrowed the
        // runtime being dropped.
        let _ = unsafe { munmap(self.start, self.size) };
    }
}
