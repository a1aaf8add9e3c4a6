//! What JVMTI does not tell, read from HotSpot's own structures.
//!
//! Every field is found by name in the VMStructs tables that `libjvm.so` exports for debuggers. If one is missing,
//! the feature that needs it is off: no offset is ever guessed.

#![allow(unsafe_code)]

mod code_cache;
mod critical_natives;
mod flags;
mod interpreter;
mod jdk8_classes;
mod vmstructs;

pub use code_cache::{Blob, CodeCache};
pub use critical_natives::has_critical_twin;
pub use flags::Flags;
pub use interpreter::{Interpreter, MethodLayout};
pub use jdk8_classes::Jdk8Classes;
pub use vmstructs::Missing;
use vmstructs::VmStructs;

pub struct Hotspot {
    pub flags: Result<Flags, Missing>,
    pub code_cache: Result<CodeCache, Missing>,
    pub interpreter: Result<Interpreter, Missing>,
    pub methods: Result<MethodLayout, Missing>,
    pub jdk8_classes: Option<Jdk8Classes>,
}

impl Hotspot {
    pub fn probe(release: u32) -> Self {
        let structs = VmStructs::of_this_process();
        let flags = Flags::probe(&structs);
        Self {
            jdk8_classes: flags
                .as_ref()
                .ok()
                .filter(|_| release == 8)
                .and_then(|flags| Jdk8Classes::probe(&structs, flags).ok()),
            flags,
            code_cache: CodeCache::probe(&structs),
            interpreter: Interpreter::probe(&structs, release),
            methods: MethodLayout::probe(&structs, release),
        }
    }

    /// The interpreter, if all else that an unwinder needs is known too.
    pub fn unwindable(&self) -> Result<&Interpreter, &Missing> {
        self.code_cache.as_ref().and(self.interpreter.as_ref())
    }
}

/// # Safety
/// `address` must be mapped, aligned for `T`, and hold a valid `T` whatever the JVM writes there meanwhile.
unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: guaranteed by the caller.
    unsafe { std::ptr::with_exposed_provenance::<T>(address).read_volatile() }
}

/// # Safety
/// `address` must hold null, or a pointer to a C string that lasts as long as the process.
unsafe fn read_string(address: usize) -> Option<&'static [u8]> {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let text = read::<*const std::ffi::c_char>(address);
        (!text.is_null()).then(|| std::ffi::CStr::from_ptr(text).to_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_the_tables_every_feature_is_off_and_says_why() {
        let hotspot = Hotspot::probe(17);
        assert!(hotspot.flags.err().unwrap().to_string().contains("Flag"));
        assert!(hotspot.code_cache.is_err() && hotspot.interpreter.is_err() && hotspot.methods.is_err());
    }
}
