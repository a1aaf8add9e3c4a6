//! The JVM's table of `-XX` flags.

use std::ptr;

use super::memory::{read, read_string};
use super::vmstructs::{Missing, VmStructs};

/// The low bits of a flag's attributes say who has set it.
const VALUE_ORIGIN_MASK: u32 = 0xf;
const PRESERVE_FRAME_POINTER: &str = "PreserveFramePointer";

#[derive(Clone, Copy)]
enum FlagOrigin {
    /// Nobody has set the flag.
    Default = 0,
    /// The JVM has chosen the value for itself.
    Ergonomic = 5,
}

/// The addresses of one flag's value and attributes.
#[derive(Clone, Copy)]
struct VmFlag {
    value: usize,
    attributes: usize,
}

impl VmFlag {
    fn read_attributes(self) -> u32 {
        // SAFETY: the attributes are a 32-bit field of a static table.
        unsafe { read(self.attributes) }
    }

    fn is_default(self) -> bool {
        self.read_attributes() & VALUE_ORIGIN_MASK == FlagOrigin::Default as u32
    }

    fn set_origin(self, origin: FlagOrigin) {
        let attributes = (self.read_attributes() & !VALUE_ORIGIN_MASK) | origin as u32;
        let place = ptr::with_exposed_provenance_mut::<u32>(self.attributes);
        // SAFETY: the attributes are an aligned field of a writable static table. After start-up
        // the JVM itself writes them only for flags that can be managed from outside, and we change
        // none of those.
        unsafe { place.write_volatile(attributes) };
    }

    /// # Safety
    /// The flag must be a C++ `bool` whose change the JVM can bear at this moment.
    unsafe fn set_switch(self, on: bool) {
        let place = ptr::with_exposed_provenance_mut::<bool>(self.value);
        // SAFETY: the caller vouches for the type, and flags are writable static variables.
        unsafe { place.write_volatile(on) };
    }
}

/// Puts `DebugNonSafepoints` back to its default when it is dropped.
pub struct FlagOverride(VmFlag);

impl Drop for FlagOverride {
    fn drop(&mut self) {
        // SAFETY: this flag is a `bool` that may change at any time, as it did for the override.
        unsafe { self.0.set_switch(false) };
        self.0.set_origin(FlagOrigin::Default);
    }
}

pub struct VmFlags {
    // These are the addresses of the static variables that point to the table and hold its length.
    table_variable: usize,
    count_variable: usize,
    entry_size: usize,
    // These are offsets in an entry.
    name: usize,
    addr: usize,
    attributes: usize,
}

impl VmFlags {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        macro_rules! probe_class {
            ($class:literal) => {
                Ok(Self {
                    table_variable: structs.static_address(concat!($class, "::flags"))?,
                    count_variable: structs.static_address(concat!($class, "::numFlags"))?,
                    entry_size: structs.size_of($class)?,
                    name: structs.offset(concat!($class, "::_name"))?,
                    addr: structs.offset(concat!($class, "::_addr"))?,
                    attributes: structs.offset(concat!($class, "::_flags"))?,
                })
            };
        }
        // Later releases have renamed the class.
        if structs.size_of("Flag").is_ok() {
            probe_class!("Flag")
        } else {
            probe_class!("JVMFlag")
        }
    }

    fn find(&self, wanted: &str) -> Option<VmFlag> {
        // SAFETY: this is a static field.
        let table = unsafe { read::<usize>(self.table_variable) };
        // SAFETY: so is this.
        let count = unsafe { read::<usize>(self.count_variable) };
        let mut entries = (0..count).map(|position| table + position * self.entry_size);
        let entry = entries.find(|entry| {
            // SAFETY: the table is a static array of `count` entries with the layout that the JVM
            // itself describes. A name is a literal, or null.
            let name = unsafe { read_string(entry + self.name) };
            name == Some(wanted.as_bytes())
        })?;
        // SAFETY: this is another field of that entry.
        let value = unsafe { read::<usize>(entry + self.addr) };
        if value == 0 {
            return None;
        }
        Some(VmFlag {
            value,
            attributes: entry + self.attributes,
        })
    }

    /// Whether a switch is on. One that this JVM lacks is off.
    fn is_on(&self, switch: &str) -> bool {
        let Some(flag) = self.find(switch) else {
            return false;
        };
        // SAFETY: every flag's value has a first byte, and any byte is a valid `u8`.
        let value = unsafe { read::<u8>(flag.value) };
        value != 0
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

    /// Sets `PreserveFramePointer`, unless the user has set it. This is only for start-up, before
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
    /// While the flag has its default origin, the JVM ignores its value, and records them for any
    /// agent that follows compiled methods.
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
