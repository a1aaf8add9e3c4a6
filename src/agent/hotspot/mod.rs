//! What JVMTI does not tell, read from HotSpot's own structures.
//!
//! Fields are found by name in the VMStructs tables that `libjvm.so` exports for debuggers. If one
//! is missing, the feature that needs it is off. Two things are in no table, and whatever is read
//! through them is checked: three slots of an interpreter frame (`interpreter.rs`), and the list of
//! stubs (`stub_list.rs`).

#![allow(unsafe_code)]

mod blobs;
mod code_cache;
mod critical_natives;
mod flags;
mod interpreter;
mod jdk8_classes;
mod memory;
mod metadata;
mod nmethods;
mod stub_list;
mod vmstructs;

use std::ops::Range;

pub use blobs::{BlobLayout, FoundBlob};
pub use code_cache::{Blob, CodeCache};
pub use critical_natives::has_critical_twin;
pub use flags::{FlagOverride, Flags};
pub use interpreter::{Interpreter, MethodLayout};
pub use jdk8_classes::Jdk8Classes;
use memory::Memory;
pub use memory::ProcessMemory;
pub use nmethods::{Nmethod, NmethodLayout};
pub use stub_list::NamedStub;
pub use vmstructs::{Missing, VmStructs};

use crate::java::known_bugs::RELEASES_WITH_READABLE_METHODS;

/// Where the code cache's layout is unknown, a greater size is taken for a mistake.
const LARGEST_UNCHECKED_CODE: u64 = 16 << 20;

pub struct Hotspot {
    pub flags: Result<Flags, Missing>,
    pub code_cache: Result<CodeCache, Missing>,
    pub interpreter: Result<Interpreter, Missing>,
    pub methods: Result<MethodLayout, Missing>,
    pub jdk8_classes: Option<Jdk8Classes>,
    /// These two are known only together with the code cache.
    pub blobs: Option<BlobLayout>,
    pub nmethods: Option<NmethodLayout>,
}

impl Hotspot {
    pub fn probe(structs: &VmStructs, release: u32) -> Self {
        let flags = Flags::probe(structs);
        let code_cache = CodeCache::probe(structs);
        let jdk8_classes = match &flags {
            Ok(flags) if release == 8 => Jdk8Classes::probe(structs, flags).ok(),
            _ => None,
        };
        let blobs = if code_cache.is_ok() {
            BlobLayout::probe(structs).ok()
        } else {
            None
        };
        let has_readable_methods =
            blobs.is_some() && RELEASES_WITH_READABLE_METHODS.contains(&release);
        Self {
            flags,
            code_cache,
            interpreter: Interpreter::probe(structs, release),
            methods: MethodLayout::probe(structs, release),
            jdk8_classes,
            blobs,
            nmethods: if has_readable_methods {
                NmethodLayout::probe(structs).ok()
            } else {
                None
            },
        }
    }

    /// The interpreter, if all else that an unwinder needs is known too.
    pub fn unwindable(&self) -> Result<&Interpreter, &Missing> {
        self.code_cache.as_ref().and(self.interpreter.as_ref())
    }

    /// Fills `bytes` with a snapshot of `code`. `None` if that range is not one piece of generated
    /// code.
    ///
    /// An event's range cannot be trusted. From JDK 21 on, a compiler thread generates stubs while
    /// the JVM starts, and a replay reports the unfinished one with a size of up to 2 GB. A stub
    /// may also be freed before its event comes.
    pub fn copy_code(&self, code: &Range<u64>, bytes: &mut Vec<u8>) -> Option<()> {
        let range = code.start as usize..code.end as usize;
        match &self.code_cache {
            _ if code.is_empty() => None,
            Ok(cache) if cache.holds(code) => cache.copy_range(range, bytes),
            Err(_) if code.end - code.start <= LARGEST_UNCHECKED_CODE => {
                ProcessMemory::open().ok()?.copy_range(range, bytes)
            }
            _ => None,
        }
    }

    /// All the code of the compiled method whose event names `claimed`, as a walk would find it.
    /// The events of JDK 8 to 11 leave out the call stubs and handlers that follow the method's
    /// body.
    pub fn whole_method(&self, claimed: &Range<u64>) -> Range<u64> {
        let (Ok(cache), Some(layout), Some(_)) = (&self.code_cache, &self.blobs, &self.nmethods)
        else {
            return claimed.clone();
        };
        let blob = cache
            .block_at(claimed.start as usize)
            .and_then(|block| layout.blob_at(cache, block.start));
        let extends_claim =
            |code: &Range<u64>| code.start == claimed.start && code.contains(&(claimed.end - 1));
        blob.map(|blob| blob.code)
            .filter(|code| !claimed.is_empty() && extends_claim(code))
            .unwrap_or(claimed.clone())
    }

    /// What the header of the compiled method at `code` says.
    pub fn method_blob(&self, code: &Range<u64>) -> Option<Blob> {
        self.code_cache.as_ref().ok()?.method(code)
    }

    /// The same for a stub that has a blob to itself.
    pub fn stub_blob(&self, code: &Range<u64>) -> Option<Blob> {
        self.code_cache.as_ref().ok()?.stub(code)
    }

    /// The stubs that a blob's header does not tell of: those that share one, if their list is
    /// found, and the interpreter.
    pub fn named_stubs(&self, memory: &ProcessMemory) -> Vec<NamedStub> {
        let (Ok(cache), Ok(interpreter)) = (&self.code_cache, &self.interpreter) else {
            return Vec::new();
        };
        let Some(vm) = interpreter.describe() else {
            return Vec::new();
        };
        let mut stubs = stub_list::find(
            cache,
            memory,
            interpreter.call_stub_return,
            vm.call_stub_return,
        );
        // JDK 11 shortens the interpreter's block without telling its blob, which a walk therefore
        // does not believe.
        stubs.push(NamedStub {
            name: "Interpreter".to_owned(),
            code: vm.interpreter_start..vm.interpreter_end,
        });
        stubs
    }
}

/// # Safety
/// `address` must be mapped, aligned for `T`, and hold a valid `T` whatever the JVM writes there
/// meanwhile.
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
    fn a_process_without_the_tables_is_not_hotspot() {
        assert!(VmStructs::of_this_process().is_none());
    }

    #[test]
    fn without_its_fields_every_feature_is_off_and_says_why() {
        let hotspot = Hotspot::probe(&VmStructs::default(), 11);
        assert!(hotspot.flags.err().unwrap().to_string().contains("Flag"));
        assert!(
            hotspot.code_cache.is_err() && hotspot.interpreter.is_err() && hotspot.methods.is_err()
        );
        assert!(hotspot.blobs.is_none() && hotspot.nmethods.is_none());
    }

    #[test]
    fn code_is_copied_safely_even_where_the_code_cache_is_unknown() {
        let hotspot = Hotspot::probe(&VmStructs::default(), 99);
        let code = [1u8, 2, 3];
        let start = code.as_ptr().expose_provenance() as u64;
        let mut bytes = Vec::new();
        assert_eq!(hotspot.copy_code(&(start..start + 3), &mut bytes), Some(()));
        assert_eq!(bytes, code);
        assert_eq!(
            hotspot.copy_code(&(start..start + (1 << 30)), &mut bytes),
            None
        );
        assert_eq!(hotspot.copy_code(&(8..16), &mut bytes), None);
    }
}
