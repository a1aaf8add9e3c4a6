//! What JVMTI does not tell, read from HotSpot's own structures.
//!
//! `reader` knows most of those structures, and this module gives it safe ways to read them. Fields are
//! found by name in the VMStructs tables that `libjvm.so` exports for debuggers. If one is missing, the
//! feature that needs it is off.

#![allow(unsafe_code)]

mod class_memory;
mod code_cache;
pub mod continuations;
mod critical_natives;
mod flags;
mod heap_sampler;
mod jdk8_classes;
mod memory;
mod method_ids;
mod opaque_ids;

use crate::formats::meta;
use crate::hotspot::stub_kind::INTERPRETER;
use crate::reader::stub_list::{self, NamedStub};
use crate::reader::{
    BlobHeader, CompileId, HeapVariables, InterpreterLayout, MonitorLayout, Nmethod, NmethodLayout,
    ObjectLayout, ThreadLayout, ThreadList, VitalsLayout,
};
use crate::sys::procfs;
use std::ops::Range;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering, fence};

pub use class_memory::MethodsField;
pub use code_cache::CodeCache;
pub use critical_natives::has_critical_twin;
pub use flags::FlagOverride;
use flags::VmFlags;
pub use heap_sampler::{Counting, HeapSampler, HeapSamplerLayout};
pub use jdk8_classes::Jdk8Classes;
use memory::DirectMemory;
pub use memory::ProcessMemory;
pub use method_ids::{FIRST_RELEASE_WITH_STACK_HANDSHAKES, MethodLayout};

use crate::agent::jvmti::LocalFrame;
use crate::base::Address;
use crate::hotspot::known_bugs::{NEWEST_KNOWN_RELEASE, RELEASES_WITH_READABLE_METHODS};
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{Missing, VmStructs};

/// Where the code cache's layout is unknown, a greater size is taken for a mistake.
const LARGEST_UNCHECKED_CODE: usize = 16 << 20;

/// From this release on, the Service Thread can race with a collection for the method of an event.
const FIRST_RELEASE_WITH_DEQUEUE_RACE: u32 = 13;

/// What we can read of this JVM.
pub struct Hotspot {
    pub is_newer_than_known: bool,
    pub flags: Result<VmFlags, Missing>,
    /// Whether calls may go to `JavaCritical_` functions.
    pub uses_critical_natives: bool,
    pub code_cache: Result<CodeCache, Missing>,

    /// Known only together with the code cache.
    pub nmethods: Option<NmethodLayout>,
    interpreter: Result<InterpreterLayout, Missing>,
    pub methods: Result<MethodLayout, Missing>,
    pub jdk8_classes: Option<Jdk8Classes>,
    pub threads: Option<ThreadLayout>,
    pub thread_list: Option<ThreadList>,
    pub heap_sampler: Option<HeapSamplerLayout>,
    pub monitors: Option<MonitorLayout>,
    pub vitals: Option<VitalsLayout>,
    continuations: Option<continuations::Continuations>,
    heap_variables: Option<HeapVariables>,
    objects: OnceLock<Option<ObjectLayout>>,
    /// The address of one of `JvmtiExport`'s static switches, which lie side by side.
    jvmti_switch: Option<usize>,
    /// The variable that points to the heap, and the offsets in that of its first address and of its size in words.
    java_heap: Option<[usize; 3]>,
}

/// The tables of the JVM that we are in. `None` if it exports none, and so is not HotSpot.
pub fn own_vmstructs() -> Option<VmStructs> {
    // A null handle stands for the global scope, where a statically linked JVM is found.
    // SAFETY: with RTLD_NOLOAD nothing is loaded and no constructor runs.
    let libjvm =
        unsafe { libc::dlopen(c"libjvm.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    // SAFETY: the reader follows only our own JVM's variables, which lead to its constant tables and
    // their literals. A literal is read no further than the page of its NUL.
    let memory = unsafe { DirectMemory::new() };
    VmStructs::read(&memory, |name| {
        // SAFETY: the handle came from `dlopen` or is null, and the name ends in a NUL.
        let variable = unsafe { libc::dlsym(libjvm, name.as_ptr()) };
        (!variable.is_null()).then(|| variable.expose_provenance())
    })
}

fn probe_java_heap(structs: &VmStructs) -> Result<[usize; 3], Missing> {
    let reserved = structs.offset("CollectedHeap::_reserved")?;
    Ok([
        structs.static_address("Universe::_collectedHeap")?,
        reserved + structs.offset("MemRegion::_start")?,
        reserved + structs.offset("MemRegion::_word_size")?,
    ])
}

impl Hotspot {
    pub fn probe(structs: &VmStructs, release: u32) -> Self {
        let flags = VmFlags::probe(structs);
        let code_cache = CodeCache::probe(structs);
        let has_readable_methods =
            code_cache.is_ok() && RELEASES_WITH_READABLE_METHODS.contains(&release);
        let nmethods = NmethodLayout::probe(structs, release)
            .ok()
            .filter(|_| has_readable_methods);
        let jdk8_classes = match &flags {
            Ok(flags) if release == 8 => Jdk8Classes::probe(structs, flags).ok(),
            _ => None,
        };
        Self {
            is_newer_than_known: release > NEWEST_KNOWN_RELEASE,
            uses_critical_natives: flags.as_ref().is_ok_and(VmFlags::uses_critical_natives),
            flags,
            code_cache,
            nmethods,
            interpreter: InterpreterLayout::probe(structs, release),
            methods: MethodLayout::probe(structs, release),
            jdk8_classes,
            threads: ThreadLayout::probe(structs).ok(),
            thread_list: ThreadList::probe(structs)
                .ok()
                .filter(|_| release >= FIRST_RELEASE_WITH_DEQUEUE_RACE),
            heap_sampler: HeapSamplerLayout::probe(structs, release).ok(),
            monitors: MonitorLayout::probe(structs, release).ok(),
            // SAFETY: only the table of flags is read, which is static.
            vitals: VitalsLayout::probe(structs, &unsafe { DirectMemory::new() }).ok(),
            continuations: continuations::Continuations::probe(structs)
                .ok()
                .filter(|_| release <= NEWEST_KNOWN_RELEASE),
            heap_variables: HeapVariables::probe(structs).ok(),
            objects: OnceLock::new(),
            java_heap: probe_java_heap(structs).ok(),
            jvmti_switch: structs
                .static_address("JvmtiExport::_can_hotswap_or_post_breakpoint")
                .ok(),
        }
    }

    /// The JVM must have started.
    pub fn objects(&self) -> Option<&ObjectLayout> {
        // SAFETY: only our own JVM's flags and static variables are read, and one static structure that they point to.
        let memory = unsafe { DirectMemory::new() };
        self.objects
            .get_or_init(|| self.heap_variables.as_ref()?.read(&memory))
            .as_ref()
    }

    /// The addresses that are reserved for the Java heap. The JVM must have started.
    pub fn java_heap(&self) -> Option<Range<usize>> {
        let ([variable, start, words], memory) = (self.java_heap?, ProcessMemory::open().ok()?);
        let heap = memory.pointer(variable, 0)?;
        let start = memory.pointer(heap, start)?;
        Some(start..start.checked_add(memory.pointer(heap, words)?.checked_mul(WORD)?)?)
    }

    /// Whether the JVM has had a virtual thread, and we can read those. The first time, this finds their layout.
    pub fn has_virtual_threads(&self, frame: LocalFrame) -> bool {
        if continuations::LAYOUT.get().is_none()
            && let Some(tables) = &self.continuations
            && frame.is_initialized(&continuations::VIRTUAL_THREAD)
            && let Some(objects) = self.objects()
        {
            tables.prepare(frame, objects);
        }
        continuations::LAYOUT.get().is_some()
    }

    pub fn keeps_frame_pointers(&self) -> bool {
        self.flags.as_ref().is_ok_and(VmFlags::keeps_frame_pointers)
    }

    /// Clears the switch at `address`, which is to be `JvmtiExport::_all_dependencies_are_recorded`. The JVM
    /// then does more than it needs to at the next redefinition. Says whether the address was credible.
    pub fn forget_dependencies(&self, address: usize) -> bool {
        const FARTHEST: usize = 64;
        let is_near = self
            .jvmti_switch
            .is_some_and(|other| (1..=FARTHEST).contains(&address.abs_diff(other)));
        // SAFETY: the byte lies right beside one of the JVM's static variables, so it is among those too.
        let switch = is_near
            .then(|| unsafe { AtomicU8::from_ptr(std::ptr::with_exposed_provenance_mut(address)) });
        switch.is_some_and(|switch| {
            switch
                .compare_exchange(1, 0, Ordering::SeqCst, Ordering::SeqCst)
                .is_ok()
                || switch.load(Ordering::SeqCst) == 0
        })
    }

    pub fn may_unload_concurrently(&self) -> bool {
        self.flags
            .as_ref()
            .map_or(true, VmFlags::has_concurrent_unloading)
    }

    /// The interpreter, if all else that an unwinder needs is known too.
    pub fn unwindable_interpreter(&self) -> Result<&InterpreterLayout, &Missing> {
        self.code_cache.as_ref().and(self.interpreter.as_ref())
    }

    /// Fills `bytes` with a snapshot of `code`. `None` if that range is not one piece of generated
    /// code.
    ///
    /// An event's range cannot be trusted. From JDK 21 on, a compiler thread generates stubs while
    /// the JVM starts, and a replay reports the unfinished one with a size of up to 2 GB. A stub
    /// may also be freed before its event comes.
    pub fn copy_code(&self, code: &Range<Address>, bytes: &mut Vec<u8>) -> Option<()> {
        if code.is_empty() {
            return None;
        }
        let range = code.start.to_usize()..code.end.to_usize();
        if let Ok(cache) = &self.code_cache {
            if !cache.has_in_one_blob(&range) {
                return None;
            }
            return cache.copy_range(range, bytes);
        }
        if range.len() > LARGEST_UNCHECKED_CODE {
            return None;
        }
        ProcessMemory::open().ok()?.copy_range(range, bytes)
    }

    /// All the code of the compiled method whose event names `claimed`, as a walk would find it.
    /// The events of JDK 8 to 11 leave out the call stubs and handlers that follow the method's
    /// body.
    pub fn whole_method(&self, claimed: &Range<Address>) -> Range<Address> {
        if self.nmethods.is_some()
            && !claimed.is_empty()
            && let Some(blob) = self
                .code_cache
                .as_ref()
                .ok()
                .and_then(|cache| cache.blob_around(claimed.start))
            && blob.code.start == claimed.start
            && blob.code.end >= claimed.end
        {
            return blob.code;
        }
        claimed.clone()
    }

    /// What the header of the compiled method at `code` says.
    pub fn method_header(&self, code: &Range<Address>) -> Option<BlobHeader> {
        self.code_cache.as_ref().ok()?.method_header(code)
    }

    /// Whether other code has any of the addresses that this compilation had. If we cannot read the
    /// code cache, we must take it that some has.
    pub fn is_reused(&self, code: &Range<Address>, compile_id: CompileId) -> bool {
        let Ok(cache) = &self.code_cache else {
            return true;
        };
        // Up to JDK 19, an unloaded method keeps its block until the next sweep.
        let header = cache.method_header(code);
        let is_still_there = header.is_some_and(|header| header.compile_id == compile_id);
        !is_still_there && cache.has_any_blob_in(code)
    }

    /// What the header of the stub at `code` says, if the stub has a blob to itself.
    pub fn stub_header(&self, code: &Range<Address>) -> Option<BlobHeader> {
        self.code_cache.as_ref().ok()?.stub_header(code)
    }

    /// What an unwinder must know of the JVM. `None` until the JVM has generated its interpreter.
    pub fn describe_vm(&self) -> Option<meta::Vm> {
        // SAFETY: only two of our own JVM's static fields are read, and a queue that is never freed.
        let memory = unsafe { DirectMemory::new() };
        self.unwindable_interpreter().ok()?.describe_vm(&memory)
    }

    /// Whether an nmethod that a walk has found is still there, and alive.
    pub fn is_alive(&self, nmethod: Nmethod) -> bool {
        // The answer vouches for earlier reads, which AArch64 could otherwise make after this one.
        fence(Ordering::Acquire);
        let readers = self.nmethods.as_ref().zip(self.code_cache.as_ref().ok());
        readers.and_then(|(layout, cache)| layout.nmethod_at(cache, nmethod.header))
            == Some(nmethod)
    }

    /// The stubs that a blob's header does not tell of: those that share one, if their list is
    /// found, and the interpreter.
    pub fn named_stubs(&self, memory: &ProcessMemory) -> Vec<NamedStub> {
        let (Ok(cache), Ok(interpreter), Some(vm)) =
            (&self.code_cache, &self.interpreter, self.describe_vm())
        else {
            return Vec::new();
        };
        let heaps: Vec<_> = cache.heaps().collect();
        let mappings = procfs::mappings("self").unwrap_or_default();
        let static_data = stub_list::static_data_around(interpreter.any_variable(), &mappings);
        let variable = stub_list::find_variable(memory, &heaps, &static_data, vm.call_stub_return);
        let mut stubs = variable.map_or_else(Vec::new, |variable| {
            stub_list::read(memory, &heaps, variable)
        });
        // JDK 11 shortens the interpreter's block without telling its blob, which a walk therefore
        // does not believe.
        stubs.push(NamedStub {
            name: INTERPRETER.to_owned(),
            code: vm.interpreter_start..vm.interpreter_end,
        });
        stubs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_without_the_tables_is_not_hotspot() {
        assert!(own_vmstructs().is_none());
    }

    #[test]
    fn without_its_fields_every_feature_is_off_and_says_why() {
        let hotspot = Hotspot::probe(&VmStructs::default(), 11);
        assert!(hotspot.flags.err().unwrap().to_string().contains("Flag"));
        assert!(hotspot.code_cache.is_err());
        assert!(hotspot.interpreter.is_err());
        assert!(hotspot.methods.is_err());

        assert!(hotspot.nmethods.is_none());
    }

    #[test]
    fn code_is_copied_safely_even_where_the_code_cache_is_unknown() {
        let hotspot = Hotspot::probe(&VmStructs::default(), 99);
        let code = [1u8, 2, 3];
        let start = Address::from_usize(code.as_ptr().expose_provenance());
        let mut bytes = Vec::new();
        assert_eq!(hotspot.copy_code(&(start..start + 3), &mut bytes), Some(()));
        assert_eq!(bytes, code);

        let huge = start..start + (1 << 30);
        assert_eq!(hotspot.copy_code(&huge, &mut bytes), None);
        let unmapped = Address(8)..Address(16);
        assert_eq!(hotspot.copy_code(&unmapped, &mut bytes), None);
    }
}
