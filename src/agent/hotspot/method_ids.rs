//! From a `jmethodID` to the `Method*` that it stands for, which is what an interpreted frame
//! holds.

use crate::agent::jvmti::JThread;
use std::ffi::CStr;
use std::sync::atomic::{Ordering, fence};

use super::memory::{ProcessMemory, read, read_int};
use super::opaque_ids::OpaqueIds;
use crate::agent::jvmti::{JClass, JMethodId, Jvmti, JvmtiError, is_park_hook};
use crate::base::Address;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};
use crate::reader::MethodLocation;
use crate::sys::procfs::{self, Mapping};

/// From the next release on, a `jmethodID` is no longer a pointer.
const LAST_RELEASE_WITH_PLAIN_IDS: u32 = 25;
/// Before this release, taking another thread's stack stops the world, and JDK 8 could touch a thread that has just ended.
pub const FIRST_RELEASE_WITH_STACK_HANDSHAKES: u32 = 16;

/// A `Method` points to its `ConstMethod`, which its bytecodes follow.
pub struct MethodLayout {
    /// The function of a native method follows its `Method`.
    method_size: usize,
    const_method: usize,
    const_method_header_size: usize,
    code_size: IntField,
    /// `None` where an id is a pointer.
    pub opaque_ids: Option<OpaqueIds>,
}

impl MethodLayout {
    pub(super) fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        let are_ids_opaque = release > LAST_RELEASE_WITH_PLAIN_IDS;
        Ok(Self {
            method_size: structs.size_of("Method")?,
            const_method: structs.offset("Method::_constMethod")?,
            const_method_header_size: structs.size_of("ConstMethod")?,
            code_size: structs.int_field("ConstMethod::_code_size")?,
            opaque_ids: are_ids_opaque
                .then(|| OpaqueIds::probe(structs))
                .transpose()?,
        })
    }

    /// The `Method*` of each frame of the calling thread, innermost first, with its location. It is null
    /// where it is unknown.
    pub fn visit_own_stack(
        &self,
        jvm: Jvmti,
        thread: JThread,
        depth: usize,
        mut visit: impl FnMut(Address, i64),
    ) {
        jvm.visit_stack(thread, depth, |id, location| {
            // SAFETY: the method has a frame on this thread's stack, which keeps its class alive.
            visit(
                unsafe { self.method_address(jvm, id) }.unwrap_or_default(),
                location,
            );
        });
    }

    /// The same for other threads, each given by its position. Their frames may be gone by the time that we see them.
    pub fn visit_other_stacks(
        &self,
        jvm: Jvmti,
        release: u32,
        threads: &[JThread],
        depth: usize,
        mut visit: impl FnMut(usize, Address, i64),
    ) {
        let mut take = |position, id, location| {
            let method = match &self.opaque_ids {
                // SAFETY: the reference keeps the class alive. These releases refuse the id of a method that is dead.
                Some(ids) => jvm
                    .with_class_of(id, |_| unsafe { ids.method_address(jvm, id) })
                    .ok()
                    .flatten(),
                None => Self::behind_plain_id(id),
            };
            visit(position, method.unwrap_or_default(), location);
        };
        if release < FIRST_RELEASE_WITH_STACK_HANDSHAKES {
            return jvm.visit_stacks_together(threads, depth, take);
        }
        for (position, &thread) in threads.iter().enumerate() {
            jvm.visit_stack(thread, depth, |id, location| take(position, id, location));
        }
    }

    /// The `Method*` that `id` stands for now.
    ///
    /// # Safety
    /// The method's class must stay alive throughout the call.
    unsafe fn method_address(&self, jvm: Jvmti, id: JMethodId) -> Option<Address> {
        match &self.opaque_ids {
            // SAFETY: the caller guarantees it.
            Some(opaque_ids) => unsafe { opaque_ids.method_address(jvm, id) },
            None => Self::behind_plain_id(id),
        }
    }

    /// The `Method*` that `id` stands for now. `None` if the method is dead, or ids are opaque.
    pub fn plain_method_address(&self, id: JMethodId) -> Option<Address> {
        self.opaque_ids
            .is_none()
            .then(|| Self::behind_plain_id(id))
            .flatten()
    }

    /// Only for a release whose ids are pointers. `None` if the method is dead.
    fn behind_plain_id(id: JMethodId) -> Option<Address> {
        if id.to_usize() == 0 {
            return None;
        }
        // SAFETY: in these releases an id that is not null points to a word that is never freed.
        let method = unsafe { read::<usize>(id.to_usize()) };
        // The JVM marks a dead id with null or with a small odd number.
        if method == 0 || !method.is_multiple_of(WORD) {
            return None;
        }
        Some(Address::from_usize(method))
    }

    /// Puts a hook of ours before the function that `Unsafe.park` is bound to, unless that is one.
    pub fn hook_park(&self, jvm: Jvmti, unsafe_class: &CStr) -> Result<(), String> {
        let describe = |error: JvmtiError| error.to_string();
        let method = jvm.park_method(unsafe_class).map_err(describe)?;
        let next = self.park_function(jvm, method);
        let next = next.filter(|&function| is_executable(function));
        let next = next.ok_or("the function of Unsafe.park cannot be found")?;
        if is_park_hook(next) {
            return Ok(());
        }
        // SAFETY: we have read the word through which the JVM itself calls the method.
        let is_hooked = unsafe { jvm.hook_park(unsafe_class, next) }.map_err(describe)?;
        // An agent that wraps each new binding in its one function would call our hook, which calls it.
        if !is_hooked {
            return Err("another agent wraps Unsafe.park. Run the JVM without that agent".into());
        }
        Ok(())
    }

    /// The function that a native method is bound to.
    fn function_of(&self, method: Address) -> Option<Address> {
        let memory = ProcessMemory::open().ok()?;
        memory
            .pointer(method.to_usize(), self.method_size)
            .map(Address::from_usize)
    }

    /// The function that `Unsafe.park` is bound to. `id` must be that of `Jvmti::park_method`.
    pub fn park_function(&self, jvm: Jvmti, id: JMethodId) -> Option<Address> {
        // SAFETY: the classes of the boot loader are never unloaded.
        self.function_of(unsafe { self.method_address(jvm, id) }?)
    }

    /// `id` must be a method of `_class`, which is asked for as proof that the class is alive.
    /// Only a pointer tells whether its method is current, so this gives `None` for an opaque id.
    pub fn locate(&self, _class: JClass, id: JMethodId) -> Option<MethodLocation> {
        if self.opaque_ids.is_some() {
            return None;
        }
        let method = Self::behind_plain_id(id)?;
        // SAFETY: a live class's metadata stays mapped, even what a redefinition frees.
        let const_method = unsafe { read::<usize>(method.to_usize() + self.const_method) };
        // Freed memory may hold anything, so the pointer is followed only if the method was still
        // current after we read it. Without the fence, AArch64 could read the id first.
        fence(Ordering::Acquire);
        if Self::behind_plain_id(id)? != method {
            return None;
        }
        // SAFETY: the pointer was read from a current method, so it leads into that metadata too.
        let code_size = unsafe { read_int(self.code_size, const_method) } as u16;
        Some(MethodLocation {
            method,
            bytecodes: Address::from_usize(const_method + self.const_method_header_size),
            code_size: code_size.into(),
        })
    }
}

fn is_executable(address: Address) -> bool {
    let holds_it = |mapping: &Mapping| mapping.is_executable && mapping.range.contains(&address.0);
    procfs::mappings("self").is_ok_and(|mappings| mappings.iter().any(holds_it))
}
