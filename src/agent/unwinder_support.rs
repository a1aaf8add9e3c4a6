//! What the copy of GCC's unwinder in this library needs of glibc, and musl lacks.
//!
//! `build.rs` links that unwinder in, since a JVM on musl has no `libgcc_s`, and leads its calls here.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::slice;

/// The start of glibc's `struct dl_find_object`, as on x86-64 and aarch64.
#[repr(C)]
pub struct FoundObject {
    flags_range_and_link_map: [usize; 4],
    eh_frame_header: usize,
}

struct Search {
    address: u64,
    eh_frame_header: Option<u64>,
}

// The JVM's process is to see no symbol of ours but the entry points.
std::arch::global_asm!(".hidden __wrap__dl_find_object");

/// Finds the unwind tables of the file that has `address`. Returns 0 if it has.
///
/// # Safety
///
/// `found` must point to a `struct dl_find_object`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __wrap__dl_find_object(
    address: *mut c_void,
    found: *mut FoundObject,
) -> c_int {
    let mut search = Search {
        address: address.addr() as u64,
        eh_frame_header: None,
    };
    // SAFETY: `visit` takes its last argument for a `Search`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    let Some(header) = search.eh_frame_header else {
        return -1;
    };
    // SAFETY: the caller's structure is at least this large. The unwinder reads only the last of these fields.
    unsafe {
        found.write(FoundObject {
            flags_range_and_link_map: [0; 4],
            eh_frame_header: header as usize,
        });
    };
    0
}

unsafe extern "C" fn visit(
    file: *mut libc::dl_phdr_info,
    _size: usize,
    search: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a description of one file, and the `Search` that it was given.
    let (file, search) = unsafe { (&*file, &mut *search.cast::<Search>()) };
    if file.dlpi_phdr.is_null() {
        return 0;
    }
    // SAFETY: the file has that many program headers there, and the loader keeps it during this call.
    let segments = unsafe { slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()) };
    let of_type = |wanted| {
        segments
            .iter()
            .filter(move |segment| segment.p_type == wanted)
    };
    let start_of = |segment: &libc::Elf64_Phdr| file.dlpi_addr.wrapping_add(segment.p_vaddr);
    let has_address = of_type(libc::PT_LOAD)
        .any(|segment| search.address.wrapping_sub(start_of(segment)) < segment.p_memsz);
    if has_address {
        search.eh_frame_header = of_type(libc::PT_GNU_EH_FRAME).next().map(start_of);
    }
    has_address.into()
}
