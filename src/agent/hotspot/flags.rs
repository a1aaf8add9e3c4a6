//! The JVM's table of `-XX` flags.

use super::vmstructs::{Missing, VmStructs};
use super::{read, read_string};

/// The low bits of a flag's attributes say who set it, and are zero for its default.
const ORIGIN_MASK: u32 = 0xf;
/// The origin of a value that the JVM has chosen for itself.
const ERGONOMIC: u32 = 5;

/// The addresses of one flag's value and attributes.
#[derive(Clone, Copy)]
struct Flag {
    value: usize,
    attributes: usize,
}

impl Flag {
    /// Whether nobody has set it.
    fn is_default(self) -> bool {
        // SAFETY: the attributes are a 32-bit field of a static table.
        unsafe { read::<u32>(self.attributes) & ORIGIN_MASK == 0 }
    }

    /// # Safety
    /// The flag must be a C++ `bool` whose change the JVM can bear at this moment.
    unsafe fn set_switch(self, on: bool) {
        // SAFETY: guaranteed by the caller. Flags are writable static variables.
        unsafe { std::ptr::with_exposed_provenance_mut::<bool>(self.value).write_volatile(on) };
    }

    fn set_origin(self, origin: u32) {
        // SAFETY: the attributes are an aligned field of a writable static table. After start-up
        // the JVM itself writes them only for flags that can be managed from outside, and we change
        // none of those.
        unsafe {
            let attributes = read::<u32>(self.attributes) & !ORIGIN_MASK | origin;
            std::ptr::with_exposed_provenance_mut::<u32>(self.attributes)
                .write_volatile(attributes);
        }
    }
}

/// Puts `DebugNonSafepoints` back to its default when it is dropped.
pub struct FlagOverride(Flag);

impl Drop for FlagOverride {
    fn drop(&mut self) {
        // SAFETY: as in `override_debug_non_safepoints`.
        unsafe { self.0.set_switch(false) };
        self.0.set_origin(0);
    }
}

pub struct Flags {
    table: usize,
    count: usize,
    stride: usize,
    name: usize,
    value: usize,
    attributes: usize,
}

impl Flags {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        macro_rules! probe_class {
            ($class:literal) => {
                Ok(Self {
                    table: structs.address(concat!($class, "::flags"))?,
                    count: structs.address(concat!($class, "::numFlags"))?,
                    stride: structs.size_of($class)?,
                    name: structs.offset(concat!($class, "::_name"))?,
                    value: structs.offset(concat!($class, "::_addr"))?,
                    attributes: structs.offset(concat!($class, "::_flags"))?,
                })
            };
        }
        if structs.size_of("Flag").is_ok() {
            probe_class!("Flag")
        } else {
            probe_class!("JVMFlag")
        }
    }

    fn find(&self, name: &str) -> Option<Flag> {
        // SAFETY: the table is a static array of `count` entries with the layout that the JVM
        // itself describes.
        unsafe {
            let mut entries =
                (0..read::<usize>(self.count)).map(|n| read::<usize>(self.table) + n * self.stride);
            let entry =
                entries.find(|entry| read_string(entry + self.name) == Some(name.as_bytes()))?;
            let value = Some(read::<usize>(entry + self.value)).filter(|&value| value != 0)?;
            Some(Flag {
                value,
                attributes: entry + self.attributes,
            })
        }
    }

    /// Whether a switch is on. One that this JVM lacks is off.
    fn is_on(&self, switch: &str) -> bool {
        // SAFETY: every flag's value has a first byte, and any byte is a valid `u8`.
        self.find(switch)
            .is_some_and(|flag| unsafe { read::<u8>(flag.value) } != 0)
    }

    /// Whether calls may go to `JavaCritical_` functions.
    pub fn critical_natives(&self) -> bool {
        self.is_on("CriticalJNINatives")
    }

    /// Whether compiled code keeps frame pointers.
    pub fn frame_pointers(&self) -> bool {
        self.is_on("PreserveFramePointer")
    }

    /// Whether JNI verifies the field ids that it is given, as under `-Xcheck:jni`.
    pub fn checks_field_ids(&self) -> bool {
        self.is_on("CheckJNICalls") || self.is_on("VerifyJNIFields")
    }

    /// Sets `PreserveFramePointer`, unless the user has set it. Only for start-up, before any code
    /// is generated: compiled code and the JVM's stack walker must agree on it.
    pub fn default_frame_pointers_to(&self, on: bool) -> Result<(), Missing> {
        let flag = self
            .find("PreserveFramePointer")
            .ok_or(Missing("PreserveFramePointer".to_owned()))?;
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
        let flag = self
            .find("DebugNonSafepoints")
            .filter(|flag| flag.is_default())?;
        // SAFETY: this flag is a `bool`. A compiler reads it once, as a compilation begins, so it
        // may change at any time.
        unsafe { flag.set_switch(on) };
        flag.set_origin(ERGONOMIC);
        Some(FlagOverride(flag))
    }
}
