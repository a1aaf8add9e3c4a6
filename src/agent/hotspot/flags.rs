//! The JVM's table of `-XX` flags.

use super::vmstructs::{Missing, VmStructs};
use super::{read, read_string};

/// The low bits of a flag's attributes say who set it, and are zero for its default.
const ORIGIN_MASK: u32 = 0xf;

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
        if structs.size_of("Flag").is_ok() { probe_class!("Flag") } else { probe_class!("JVMFlag") }
    }

    /// The address of a flag's value, and whether nobody has set it.
    fn find(&self, name: &str) -> Option<(usize, bool)> {
        // SAFETY: the table is a static array of `count` entries with the layout that the JVM itself describes.
        unsafe {
            let mut entries = (0..read::<usize>(self.count)).map(|n| read::<usize>(self.table) + n * self.stride);
            let entry = entries.find(|entry| read_string(entry + self.name) == Some(name.as_bytes()))?;
            let value = Some(read::<usize>(entry + self.value)).filter(|&value| value != 0)?;
            Some((value, read::<u32>(entry + self.attributes) & ORIGIN_MASK == 0))
        }
    }

    /// Whether a switch is on. One that this JVM lacks is off.
    fn is_on(&self, switch: &str) -> bool {
        // SAFETY: every flag's value has a first byte, and any byte is a valid `u8`.
        self.find(switch).is_some_and(|(value, _)| unsafe { read::<u8>(value) } != 0)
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

    /// Sets `PreserveFramePointer`, unless the user has set it. Only for start-up, before any code is generated:
    /// compiled code and the JVM's stack walker must agree on it.
    pub fn default_frame_pointers_to(&self, on: bool) -> Result<(), Missing> {
        let (value, is_default) =
            self.find("PreserveFramePointer").ok_or(Missing("PreserveFramePointer".to_owned()))?;
        if is_default {
            // SAFETY: this flag is a writable C++ `bool`, and the JVM has no other thread yet.
            unsafe { std::ptr::with_exposed_provenance_mut::<bool>(value).write_volatile(on) };
        }
        Ok(())
    }
}
