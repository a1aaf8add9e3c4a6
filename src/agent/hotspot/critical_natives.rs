//! `JavaCritical_` functions, the fast JNI variants of older JDKs.

use std::ffi::{CStr, CString};
use std::ptr;

/// Whether the library that holds the JNI function at `target` also has its critical variant.
///
/// The JVM looks for the variant in whichever library holds the bound address, so a trampoline
/// would hide it.
pub fn has_critical_twin(target: u64) -> bool {
    // SAFETY: `dladdr` only looks the address up. Its strings last while the library is loaded,
    // which it is during a bind. With RTLD_NOLOAD nothing is loaded, and the handle is closed
    // again.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(ptr::with_exposed_provenance(target as usize), &mut info) == 0
            || info.dli_sname.is_null()
        {
            return false;
        }
        let Some(mangled) = CStr::from_ptr(info.dli_sname)
            .to_bytes()
            .strip_prefix(b"Java_")
        else {
            return false;
        };
        let Ok(twin) = CString::new([b"JavaCritical_", mangled].concat()) else {
            return false;
        };
        let library = libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return false;
        }
        let found = !libc::dlsym(library, twin.as_ptr()).is_null();
        libc::dlclose(library);
        found
    }
}
