//! A class's methods, read straight from JDK 8's metadata.
//!
//! JVMTI would give each method a `jmethodID`, and JDK 8 searches all of a loader's ids whenever it
//! makes or checks one (JDK-8185348). For 200,000 methods that takes most of a minute, and it slows
//! JNI in that loader for good.

use std::ptr;

use super::class_memory::{ClassMemory, MethodArrays};
use super::flags::VmFlags;
use crate::agent::jvmti::{JClass, Jvmti};
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::{MetadataLayout, RawMethod};

// JDK 8's `jfieldIDWorkaround` makes the id of an instance field from its offset and two tag bits.
// One bit says that it is an instance field. The other says that the id also holds a hash of the
// class, and is set only by a JVM that verifies field ids.
const FIELD_ID_OFFSET_SHIFT: u32 = 2;
const FIELD_ID_INSTANCE_MASK: usize = 0b10;

/// This reader exists only for a JDK 8 that does not verify field ids.
pub struct Jdk8Classes {
    arrays: MethodArrays,
    metadata: MetadataLayout,
}

impl Jdk8Classes {
    /// The caller must have seen that this is JDK 8.
    pub(super) fn probe(structs: &VmStructs, flags: &VmFlags) -> Result<Self, Missing> {
        if flags.checks_field_ids() {
            return Err(Missing::new("unchecked JNI fields"));
        }
        Ok(Self {
            arrays: MethodArrays::probe(structs)?,
            metadata: MetadataLayout::probe(structs, 8)?,
        })
    }

    /// Visits nothing for a class that is not prepared yet, and stops early if it is redefined
    /// meanwhile. In both cases the result is `None`.
    pub fn for_each_method(
        &self,
        jvm: Jvmti,
        class: JClass,
        mut visit: impl FnMut(&RawMethod),
    ) -> Option<()> {
        if !jvm.is_prepared(class) {
            return None;
        }
        let instance_klass = self.klass_of(jvm, class)?;
        // SAFETY: a prepared class has an InstanceKlass, which lasts while we hold `class`. Below,
        // every address comes from the array or from an earlier read, by the layout that the JVM
        // describes.
        let memory = unsafe { ClassMemory::new(class, self.arrays.field_in(instance_klass)) };

        let mut method = RawMethod::default();
        self.arrays.for_each(&memory, |address| {
            self.metadata.read_method(&memory, address, &mut method)?;
            visit(&method);
            Some(())
        })
    }

    /// The `Klass*` of a class, read through a *forged* JNI field id.
    ///
    /// The JVM keeps that pointer in a field which it injects into every `java.lang.Class` object.
    /// We know the field's offset, but cannot read the object directly, since the collector may
    /// move it at any moment. JNI's `GetLongField` reads safely, but `GetFieldID` gives no id for
    /// an injected field. So we build the id that it would give.
    ///
    /// The forged id relies on how JDK 8 encodes ids, which no specification promises. A JVM that
    /// verifies ids would refuse ours with a fatal error, and that is why `probe` rules such a JVM
    /// out.
    fn klass_of(&self, jvm: Jvmti, class: JClass) -> Option<usize> {
        let offset = self.arrays.klass_offset() as usize;
        let forged_id =
            ptr::without_provenance_mut((offset << FIELD_ID_OFFSET_SHIFT) | FIELD_ID_INSTANCE_MASK);
        // SAFETY: this is a JDK 8 that verifies no ids, so it takes the id for just the offset. The
        // field at that offset is a pointer, which has 64 bits.
        let klass = unsafe { jvm.get_long_field(class, forged_id) }?;
        Some(klass as usize)
    }
}
