//! Reading how much memory the process has in RAM, and how much of that its allocator only keeps.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::{mem, ptr};

use nix::errno::Errno;

use super::patcher::Roles;
use crate::model::ResidentMemory;
use crate::sys::{clock, page_size, procfs};

/// glibc has `mallinfo2` from 2.33 on.
type Mallinfo2 = unsafe extern "C" fn() -> Mallinfo;
type Mallctl =
    unsafe extern "C" fn(*const c_char, *mut c_void, *mut usize, *mut c_void, usize) -> c_int;
type GetNumericProperty = unsafe extern "C" fn(*const c_char, *mut usize) -> c_int;

/// The position of `fordblks`, the bytes in free chunks.
const FREE_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub enum AllocatorCounts {
    Jemalloc(Mallctl),
    Tcmalloc(GetNumericProperty),
    Glibc(Mallinfo2),
}

/// `struct mallinfo2`.
#[repr(C)]
pub struct Mallinfo([usize; 10]);

impl AllocatorCounts {
    /// `None` if the allocator has no counts that we know.
    pub fn find(roles: &Roles) -> Option<Self> {
        let find = |name| {
            roles
                .of_allocator(name)
                .map(ptr::with_exposed_provenance::<()>)
        };
        // SAFETY: each function has the signature that its allocator documents, and that library is never unloaded.
        unsafe {
            if let Some(function) = find(c"mallctl") {
                return Some(Self::Jemalloc(mem::transmute::<*const (), Mallctl>(
                    function,
                )));
            }
            if let Some(function) = find(c"MallocExtension_GetNumericProperty") {
                return Some(Self::Tcmalloc(mem::transmute::<
                    *const (),
                    GetNumericProperty,
                >(function)));
            }
            find(c"mallinfo2")
                .map(|function| Self::Glibc(mem::transmute::<*const (), Mallinfo2>(function)))
        }
    }

    /// The bytes that have been freed, and not returned to the kernel.
    pub fn kept(self) -> Option<usize> {
        match self {
            // SAFETY: the function takes no arguments, and any thread may call it.
            Self::Glibc(mallinfo2) => Some(unsafe { mallinfo2() }.0[FREE_BYTES]),
            Self::Jemalloc(mallctl) => {
                let mut epoch = 1_u64;
                // SAFETY: this name takes a new value of that size. Writing it refreshes the counts.
                unsafe {
                    mallctl(
                        c"epoch".as_ptr(),
                        ptr::null_mut(),
                        ptr::null_mut(),
                        (&raw mut epoch).cast(),
                        size_of::<u64>(),
                    )
                };
                let count = |name: &CStr| {
                    let (mut value, mut size) = (0_usize, size_of::<usize>());
                    // SAFETY: the name ends in a NUL, and at most `size` bytes are written to `value`.
                    let status = unsafe {
                        mallctl(
                            name.as_ptr(),
                            (&raw mut value).cast(),
                            &mut size,
                            ptr::null_mut(),
                            0,
                        )
                    };
                    (status == 0).then_some(value)
                };
                Some(count(c"stats.resident")?.saturating_sub(count(c"stats.allocated")?))
            }
            Self::Tcmalloc(property) => {
                let count = |name: &CStr| {
                    let mut value = 0;
                    // SAFETY: the name ends in a NUL, and `value` is a valid place for the result.
                    (unsafe { property(name.as_ptr(), &mut value) } != 0).then_some(value)
                };
                let not_kept = count(c"generic.current_allocated_bytes")?
                    + count(c"tcmalloc.pageheap_unmapped_bytes")?;
                Some(count(c"generic.heap_size")?.saturating_sub(not_kept))
            }
        }
    }
}

/// ZGC maps its heap from a file in memory.
const ZGC_FILE: &str = "/memfd:java_heap";

pub fn is_heap_of_zgc() -> bool {
    procfs::read("self", "maps").is_ok_and(|maps| maps.contains(ZGC_FILE))
}

/// `java_heap` is empty for ZGC. `None` if the kernel does not tell, or the Java heap is not found.
pub fn read(java_heap: &Range<usize>, kept: Option<usize>) -> Option<ResidentMemory> {
    let (total, java_heap) = if java_heap.is_empty() {
        add_up_for_zgc(&procfs::read("self", "smaps").ok()?)
    } else {
        let of_heap = resident_pages(java_heap)? * page_size();
        (procfs::resident_bytes("self")?, of_heap as u64)
    };
    (java_heap > 0).then(|| ResidentMemory {
        time: clock::now(),
        total,
        java_heap,
        kept_by_allocator: kept.map(|bytes| bytes as u64),
    })
}

/// The kernel holds up the process's calls of `mmap` while it looks, so we ask in parts.
fn resident_pages(range: &Range<usize>) -> Option<usize> {
    let mut flags = [0_u8; 16 << 10];
    let (page, mut count) = (page_size(), 0);
    for start in range.clone().step_by(flags.len() * page) {
        let size = (range.end - start).min(flags.len() * page);
        // SAFETY: the kernel checks the range, and writes one byte for each of its pages.
        let status =
            unsafe { libc::mincore(ptr::without_provenance_mut(start), size, flags.as_mut_ptr()) };
        Errno::result(status).ok()?;
        count += flags[..size / page]
            .iter()
            .filter(|&&flag| flag & 1 == 1)
            .count();
    }
    Some(count)
}

/// The resident bytes of all mappings, and of the Java heap's. Up to JDK 23, ZGC may map each page three times, and
/// the proportional size counts it once.
fn add_up_for_zgc(smaps: &str) -> (u64, u64) {
    let (mut total, mut of_heap, mut is_heap) = (0, 0, false);
    for line in smaps.lines() {
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            is_heap = line.contains(ZGC_FILE);
        } else if let Some(size) = line.strip_prefix(if is_heap { "Pss:" } else { "Rss:" }) {
            let bytes = 1024 * size.trim_end_matches("kB").trim().parse().unwrap_or(0);
            total += bytes;
            of_heap += if is_heap { bytes } else { 0 };
        }
    }
    (total, of_heap)
}
