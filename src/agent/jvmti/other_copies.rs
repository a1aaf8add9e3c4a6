//! Finding a copy of this library that was loaded earlier, from another path.
//!
//! Two copies would each record everything. So each copy carries an ELF note, and later ones hand
//! over to the first.

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::ptr;
use std::sync::OnceLock;

use jni::sys::{JavaVM, jint};

use crate::agent::libraries;
use crate::formats::protocol::{ELF_NOTES, MARKER_NOTE_SIZE};
use crate::sys::procfs;

type EntryFunction = unsafe extern "C" fn(*mut JavaVM, *const c_char, *mut c_void) -> jint;

#[repr(C, align(4))]
struct ElfNotes([u8; ELF_NOTES.len()]);

#[used]
#[unsafe(link_section = ".note.jitprof")]
static NOTES: ElfNotes = ElfNotes(ELF_NOTES);

/// `symbol` must name one of the agent's entry points. The result is `None` if this copy is the
/// first.
pub fn entry_point_of_first(symbol: &CStr) -> Option<EntryFunction> {
    let marker = &NOTES.0[..MARKER_NOTE_SIZE];
    let mut first = None;
    libraries::for_each(|library| {
        if first.is_none()
            && library
                .notes()
                .any(|notes| notes.windows(marker.len()).any(|bytes| bytes == marker))
        {
            let is_ours = library.range().contains(&marker.as_ptr().addr());
            first = Some(library.function(symbol).filter(|_| !is_ours));
        }
    });
    let function: *const () = ptr::with_exposed_provenance(first??);
    // SAFETY: the library's note says that `symbol` is an entry point like ours, and the library is never unloaded.
    Some(unsafe { std::mem::transmute::<*const (), EntryFunction>(function) })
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
