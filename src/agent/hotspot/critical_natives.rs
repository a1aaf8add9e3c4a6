//! `JavaCritical_` functions, the fast JNI variants of older JDKs.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use crate::base::Address;

/// Whether the library that holds the JNI function at `target` also has its critical variant. The
/// JVM must be binding that function, so that the library stays loaded.
///
/// The JVM looks for the variant in whichever library holds the bound address, so a trampoline
/// would hide it.
pub fn has_critical_twin(target: Address) -> bool {
    // SAFETY: the struct is only pointers, for which zero is null.
    let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
    let function = ptr::with_exposed_provenance(target.to_usize());
    // SAFETY: `dladdr` only looks the address up, and `info` is a valid place for the result.
    let is_in_library = unsafe { libc::dladdr(function, &mut info) } != 0;
    if !is_in_library || info.dli_sname.is_null() {
        return false;
    }
    // SAFETY: the loader's strings end in a NUL, and last while the library is loaded.
    let name = unsafe { CStr::from_ptr(info.dli_sname) };
    let Some(twin) = critical_name(name) else {
        return false;
    };
    // SAFETY: the path is another of the loader's strings.
    unsafe { library_exports(info.dli_fname, &twin) }
}

fn critical_name(jni_name: &CStr) -> Option<CString> {
    let mangled = jni_name.to_bytes().strip_prefix(b"Java_")?;
    CString::new([b"JavaCritical_", mangled].concat()).ok()
}

/// # Safety
/// `path` must be null or end in a NUL.
unsafe fn library_exports(path: *const c_char, symbol: &CStr) -> bool {
    // SAFETY: the caller vouches for the path, and with RTLD_NOLOAD nothing is loaded.
    let library = unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if library.is_null() {
        return false;
    }
    // SAFETY: the handle is open, and the name ends in a NUL.
    let address = unsafe { libc::dlsym(library, symbol.as_ptr()) };
    // SAFETY: this gives back only the reference that we took above.
    unsafe { libc::dlclose(library) };
    !address.is_null()
}
