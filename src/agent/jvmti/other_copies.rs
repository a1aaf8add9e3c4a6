//! Finding a copy of this library that was loaded earlier, from another path.
//!
//! Two copies would each record everything. So each carries an ELF note, and later ones hand over
//! to the first.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use jni::sys::{JavaVM, jint};

type EntryPoint = unsafe extern "C" fn(*mut JavaVM, *const c_char, *mut c_void) -> jint;

#[repr(C, align(4))]
struct Note([u8; 20]);

/// Name size, description size, type and name. Other releases look for exactly these bytes.
#[used]
#[unsafe(link_section = ".note.jitprof")]
static NOTE: Note = Note(*b"\x08\0\0\0\0\0\0\0\x01\0\0\0jitprof\0");

/// `None` if this copy is the first.
pub fn entry_point_of_first(symbol: &CStr) -> Option<EntryPoint> {
    let mut first: Option<CString> = None;
    // SAFETY: `visit` gets the type of argument it expects. The library is loaded already and is
    // never unloaded, and its note says that `symbol` is an entry point like ours.
    unsafe {
        libc::dl_iterate_phdr(Some(visit), (&raw mut first).cast());
        let library = ptr::NonNull::new(libc::dlopen(
            first?.as_ptr(),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        ))?;
        std::mem::transmute::<*mut c_void, Option<EntryPoint>>(libc::dlsym(
            library.as_ptr(),
            symbol.as_ptr(),
        ))
    }
}

/// Stops at the first library with the note, and gives its path unless it is this one.
unsafe extern "C" fn visit(
    library: *mut libc::dl_phdr_info,
    _: usize,
    first: *mut c_void,
) -> c_int {
    // SAFETY: the loader describes a library that stays loaded during this call. A note segment is
    // read only if a readable loaded segment holds it. `first` is the variable of
    // `entry_point_of_first`.
    unsafe {
        let library = &*library;
        let segments = super::code::slice(library.dlpi_phdr, library.dlpi_phnum.into());
        let is_mapped = |notes: &libc::Elf64_Phdr| {
            segments.iter().any(|segment| {
                (segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_R != 0)
                    && (segment.p_vaddr <= notes.p_vaddr
                        && notes.p_vaddr + notes.p_memsz <= segment.p_vaddr + segment.p_memsz)
            })
        };
        for notes in segments
            .iter()
            .filter(|segment| segment.p_type == libc::PT_NOTE && is_mapped(segment))
        {
            let start = ptr::with_exposed_provenance::<u8>(
                library.dlpi_addr.wrapping_add(notes.p_vaddr) as usize,
            );
            let bytes = super::code::slice(start, notes.p_memsz as i32);
            if let Some(note) = bytes.windows(NOTE.0.len()).find(|&window| window == NOTE.0) {
                if note.as_ptr() != NOTE.0.as_ptr() {
                    *first.cast() = Some(CStr::from_ptr(library.dlpi_name).to_owned());
                }
                return 1;
            }
        }
    }
    0
}
