//! The `-XX` flags that the agent reads, and the two that it sets.

use std::ptr;

use super::memory::{DirectMemory, read};
use crate::hotspot::flag_table::{Flag, FlagTable};
use crate::hotspot::vmstructs::{Missing, VmStructs};

/// The low bits of a flag's attributes say who has set it.
const VALUE_ORIGIN_MASK: u32 = 0xf;
const PRESERVE_FRAME_POINTER: &str = "PreserveFramePointer";
const NAMES: [&str; 7] = [
    PRESERVE_FRAME_POINTER,
    "CheckJNICalls",
    "CriticalJNINatives",
    "DebugNonSafepoints",
    "UseShenandoahGC",
    "UseZGC",
    "VerifyJNIFields",
];

#[derive(Clone, Copy)]
enum FlagOrigin {
    /// Nobody has set the flag.
    Default = 0,
    /// The JVM has chosen the value for itself.
    Ergonomic = 5,
}

/// A flag of this process's own JVM.
#[derive(Clone, Copy)]
struct VmFlag(Flag);

impl VmFlag {
    fn read_attributes(self) -> u32 {
        // SAFETY: the attributes are a 32-bit field of a static table.
        unsafe { read(self.0.attributes) }
    }

    fn is_default(self) -> bool {
        self.read_attributes() & VALUE_ORIGIN_MASK == FlagOrigin::Default as u32
    }

    fn set_origin(self, origin: FlagOrigin) {
        let attributes = (self.read_attributes() & !VALUE_ORIGIN_MASK) | origin as u32;
        let place = ptr::with_exposed_provenance_mut::<u32>(self.0.attributes);
        // SAFETY: the attributes are an aligned field of a writable static table. After start-up
        // the JVM itself writes them only for flags that can be managed from outside, and we change
        // none of those.
        unsafe { place.write_volatile(attributes) };
    }

    /// # Safety
    /// The flag must be a C++ `bool` whose change the JVM can bear at this moment.
    unsafe fn set_switch(self, on: bool) {
        let place = ptr::with_exposed_provenance_mut::<bool>(self.0.value);
        // SAFETY: the caller vouches for the type, and flags are writable static variables.
        unsafe { place.write_volatile(on) };
    }
}

/// Puts `DebugNonSafepoints` back to its default when the override is dropped.
pub struct FlagOverride(VmFlag);

impl Drop for FlagOverride {
    fn drop(&mut self) {
        // SAFETY: this flag is a `bool` that may change at any time, as it did for the override.
        unsafe { self.0.set_switch(false) };
        self.0.set_origin(FlagOrigin::Default);
    }
}

pub struct VmFlags {
    /// Each of [`NAMES`], if this JVM has it.
    flags: [Option<Flag>; NAMES.len()],
    memory: DirectMemory,
}

impl VmFlags {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        // SAFETY: only the table of flags is read through this, by the layout that our own JVM describes. The
        // flags, their names and their values are all static.
        let memory = unsafe { DirectMemory::new() };
        let flags = FlagTable::probe(structs)?.find_all(&memory, NAMES);
        Ok(Self { flags, memory })
    }

    fn find(&self, name: &str) -> Option<VmFlag> {
        let position = NAMES.iter().position(|&known| known == name);
        self.flags[position.expect("the flag is among NAMES")].map(VmFlag)
    }

    /// A switch that this JVM lacks is off.
    fn is_on(&self, switch: &str) -> bool {
        self.find(switch)
            .and_then(|flag| flag.0.is_on(&self.memory))
            == Some(true)
    }

    pub(super) fn uses_critical_natives(&self) -> bool {
        self.is_on("CriticalJNINatives")
    }

    pub(super) fn keeps_frame_pointers(&self) -> bool {
        self.is_on(PRESERVE_FRAME_POINTER)
    }

    /// The JVM never picks these collectors by itself, so this is known from its start.
    pub(super) fn has_concurrent_unloading(&self) -> bool {
        self.is_on("UseZGC") || self.is_on("UseShenandoahGC")
    }

    /// Whether JNI verifies the field ids that it is given, as under `-Xcheck:jni`.
    pub(super) fn checks_field_ids(&self) -> bool {
        self.is_on("CheckJNICalls") || self.is_on("VerifyJNIFields")
    }

    /// Sets `PreserveFramePointer`, unless the user has set it. Call this only at start-up, before
    /// any code is generated: compiled code and the JVM's stack walker must agree on the flag.
    pub fn default_frame_pointers_to(&self, on: bool) -> Result<(), Missing> {
        let Some(flag) = self.find(PRESERVE_FRAME_POINTER) else {
            return Err(Missing::new(PRESERVE_FRAME_POINTER));
        };
        if flag.is_default() {
            // SAFETY: this flag is a `bool`, and the JVM has no other thread yet.
            unsafe { flag.set_switch(on) };
        }
        Ok(())
    }

    /// Decides whether the compilers record lines and inlining between safepoints too, unless the
    /// user has.
    ///
    /// While the flag has its default origin, the JVM ignores its value, and records lines and
    /// inlining for any agent that follows compiled methods.
    pub fn override_debug_non_safepoints(&self, on: bool) -> Option<FlagOverride> {
        let flag = self.find("DebugNonSafepoints")?;
        if !flag.is_default() {
            return None;
        }
        // SAFETY: this flag is a `bool`. A compiler reads it once, as a compilation begins, so it
        // may change at any time.
        unsafe { flag.set_switch(on) };
        flag.set_origin(FlagOrigin::Ergonomic);
        Some(FlagOverride(flag))
    }
}
