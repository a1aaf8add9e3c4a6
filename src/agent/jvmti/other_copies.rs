//! Finding a copy of this library that was loaded earlier, from another path.
//!
//! Two copies would each record everything. So each copy carries an ELF note, and later ones hand
//! over to the first.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::ptr;
use std::sync::OnceLock;

use jni::sys::{JavaVM, jint};
use libc::{Elf64_Phdr, dl_phdr_info};

use super::foreign::borrow_array;
use crate::formats::protocol::{ELF_NOTES, MARKER_NOTE_SIZE};
use crate::sys::procfs;

type EntryFunction = unsafe extern "C" fn(*mut JavaVM, *const c_char, *mut c_void) -> jint;

// What a callback tells `dl_iterate_phdr`.
const GO_ON: c_int = 0;
const STOP: c_int = 1;

#[repr(C, align(4))]
struct ElfNotes([u8; ELF_NOTES.len()]);

#[used]
#[unsafe(link_section = ".note.jitprof")]
static NOTES: ElfNotes = ElfNotes(ELF_NOTES);

/// `symbol` must name one of the agent's entry points. The result is `None` if this copy is the
/// first.
pub fn entry_point_of_first(symbol: &CStr) -> Option<EntryFunction> {
    let path = path_of_earlier_copy()?;
    // SAFETY: with RTLD_NOLOAD nothing is loaded and no constructor runs.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if library.is_null() {
        return None;
    }
    // SAFETY: the handle is valid, and the name ends in a NUL.
    let address = unsafe { libc::dlsym(library, symbol.as_ptr()) };
    // SAFETY: the library's note says that `symbol` is an entry point like ours, and the library is
    // never unloaded. A null address becomes `None`.
    unsafe { std::mem::transmute::<*mut c_void, Option<EntryFunction>>(address) }
}

/// A later attach must reach this copy after its file is gone. glibc's loader knows it by its soname, but musl's only
/// by that file. So there we keep the file open, and the command finds it among the process's descriptors.
pub fn stay_reachable() {
    static OWN_FILE: OnceLock<Option<File>> = OnceLock::new();
    OWN_FILE.get_or_init(|| {
        // SAFETY: with RTLD_NOLOAD nothing is loaded and no constructor runs.
        let by_soname = unsafe {
            libc::dlopen(
                c"libjitprof.so".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            )
        };
        if !by_soname.is_null() {
            return None;
        }
        let own_address = NOTES.0.as_ptr().addr() as u64;
        let mappings = procfs::mappings("self").ok()?;
        let own = mappings
            .into_iter()
            .find(|mapping| mapping.range.contains(&own_address))?;
        File::open(own.path?).ok()
    });
}

fn path_of_earlier_copy() -> Option<CString> {
    let mut path: Option<CString> = None;
    // SAFETY: `visit_library` gets the type of argument that it expects, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit_library), (&raw mut path).cast()) };
    path
}

/// Stops at the first library with the note, and gives its path unless it is this one.
///
/// # Safety
/// Only `dl_iterate_phdr` may call this, with a pointer to an `Option<CString>` as `path`.
unsafe extern "C" fn visit_library(
    library: *mut dl_phdr_info,
    _size: usize,
    path: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a valid description.
    let library = unsafe { &*library };
    // SAFETY: the library stays loaded during this call.
    let Some(note) = (unsafe { find_note(library) }) else {
        return GO_ON;
    };
    if note.as_ptr() != NOTES.0.as_ptr() {
        // SAFETY: the loader's name for a library ends in a NUL.
        let name = unsafe { CStr::from_ptr(library.dlpi_name) };
        // SAFETY: the caller guarantees the type of `path`.
        unsafe { *path.cast::<Option<CString>>() = Some(name.to_owned()) };
    }
    STOP
}

/// # Safety
/// `library` must be the loader's description of a library that stays loaded while it is borrowed.
unsafe fn find_note(library: &dl_phdr_info) -> Option<&[u8]> {
    // SAFETY: the loader points to this many program headers.
    let segments = unsafe { borrow_array(library.dlpi_phdr, library.dlpi_phnum.into()) };
    for segment in segments {
        if segment.p_type != libc::PT_NOTE || !is_mapped(segment, segments) {
            continue;
        }
        let address = library.dlpi_addr.wrapping_add(segment.p_vaddr);
        let start = ptr::with_exposed_provenance::<u8>(address as usize);
        // SAFETY: a readable loaded segment holds all these bytes.
        let notes = unsafe { borrow_array(start, segment.p_memsz as i32) };
        let marker = &NOTES.0[..MARKER_NOTE_SIZE];
        if let Some(note) = notes.windows(marker.len()).find(|&bytes| bytes == marker) {
            return Some(note);
        }
    }
    None
}

/// Whether one of `segments` that is loaded and readable holds all of `inner`.
fn is_mapped(inner: &Elf64_Phdr, segments: &[Elf64_Phdr]) -> bool {
    segments.iter().any(|outer| {
        let is_readable = outer.p_type == libc::PT_LOAD && outer.p_flags & libc::PF_R != 0;
        is_readable
            && outer.p_vaddr <= inner.p_vaddr
            && inner.p_vaddr + inner.p_memsz <= outer.p_vaddr + outer.p_memsz
    })
}
