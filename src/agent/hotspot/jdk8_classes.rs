//! A class's methods, read straight from JDK 8's metadata.
//!
//! JVMTI would give each method a `jmethodID`, and JDK 8 searches all of a loader's ids whenever it
//! makes or checks one (JDK-8185348). For 200,000 methods that takes most of a minute, and it slows
//! JNI in that loader for good.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use super::flags::VmFlags;
use super::memory::{Memory, WORD, read};
use super::metadata::{MetadataLayout, RawMethod};
use super::vmstructs::{IntField, Missing, VmStructs};
use crate::agent::jvmti::{JClass, Jvmti};

// JDK 8's `jfieldIDWorkaround` makes the id of an instance field from its offset and two tag bits.
// One bit says that it is an instance field. The other says that the id also holds a hash of the
// class, and is set only by a JVM that verifies field ids.
const FIELD_ID_OFFSET_SHIFT: u32 = 2;
const FIELD_ID_INSTANCE_MASK: usize = 0b10;

/// One of these exists only for a JDK 8 that does not verify field ids.
pub struct Jdk8Classes {
    /// The address of the variable that says where a `java.lang.Class` holds its `Klass*`.
    klass_offset_variable: usize,
    /// The offset of `InstanceKlass::_methods`, which points to an `Array<Method*>`.
    methods: usize,
    // These two are in that array.
    array_length: IntField,
    array_data: usize,
    metadata: MetadataLayout,
}

impl Jdk8Classes {
    /// The caller must have seen that this is JDK 8.
    pub(super) fn probe(structs: &VmStructs, flags: &VmFlags) -> Result<Self, Missing> {
        if flags.checks_field_ids() {
            return Err(Missing::new("unchecked JNI fields"));
        }
        Ok(Self {
            klass_offset_variable: structs.static_address("java_lang_Class::_klass_offset")?,
            methods: structs.offset("InstanceKlass::_methods")?,
            array_length: structs.int_field("Array<Klass*>::_length")?,
            array_data: structs.offset("Array<Method*>::_data")?,
            metadata: MetadataLayout::probe(structs)?,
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
        let memory = unsafe { ClassMemory::new(instance_klass + self.methods) };

        let array = memory.methods_array;
        let length = self.array_length.value_in(&memory, array)? as usize;
        let mut method = RawMethod::default();
        for position in 0..length {
            let address = memory.pointer(array, self.array_data + WORD * position)?;
            self.metadata.read_method(&memory, address, &mut method)?;
            visit(&method);
        }
        Some(())
    }

    /// The `Klass*` of a class, read through a *forged* JNI field id.
    ///
    /// The JVM keeps that pointer in a field which it injects into every `java.lang.Class` object.
    /// We know the field's offset, but cannot read the object directly, since the collector may
    /// move it at any moment. JNI's `GetLongField` reads safely, but `GetFieldID` gives no id for
    /// an injected field. So we build the id that it would give.
    ///
    /// This relies on how JDK 8 encodes ids, which no specification promises. A JVM that verifies
    /// ids would refuse ours with a fatal error, and that is why `probe` rules such a JVM out.
    fn klass_of(&self, jvm: Jvmti, class: JClass) -> Option<usize> {
        // SAFETY: this is a static `int`, which the JVM set as it started.
        let offset = unsafe { read::<u32>(self.klass_offset_variable) } as usize;
        let forged_id =
            ptr::without_provenance_mut((offset << FIELD_ID_OFFSET_SHIFT) | FIELD_ID_INSTANCE_MASK);
        // SAFETY: this is a JDK 8 that verifies no ids, so it takes the id for just the offset. The
        // field at that offset is a pointer, which has 64 bits.
        let klass = unsafe { jvm.get_long_field(class, forged_id) }?;
        Some(klass as usize)
    }
}

/// A checked reader for the metadata of one class, which the caller keeps alive. It reads directly,
/// since a system call for each read would slow the loading of every class.
///
/// A redefinition gives the class a new array of methods, and the old methods may then be freed. A
/// live class's metadata stays mapped even so, but may hold anything. So each read counts only if
/// the class still has its array afterwards. Only two redefinitions with a collection between them,
/// all within one read, could bring the same address back unnoticed. Symbols are not metadata, but
/// a redefinition keeps the names of the methods that remain, and those of others go only in a
/// collection after the one that frees the method.
struct ClassMemory {
    /// The address of the class's `InstanceKlass::_methods`.
    methods_field: usize,
    /// What that field held when we began.
    methods_array: usize,
}

impl ClassMemory {
    /// # Safety
    /// `methods_field` must be `_methods` of a class that stays alive for as long as the result is
    /// used. The result must be asked only for addresses that follow from `methods_array`, and from
    /// what it has returned, by the JVM's own layout.
    unsafe fn new(methods_field: usize) -> Self {
        Self {
            methods_field,
            // SAFETY: the caller guarantees it.
            methods_array: unsafe { read(methods_field) },
        }
    }

    fn is_redefined(&self) -> bool {
        // The answer vouches for earlier reads, which AArch64 could otherwise make after this one.
        fence(Ordering::Acquire);
        // SAFETY: by the contract of `new`, the class is alive.
        let current_array = unsafe { read::<usize>(self.methods_field) };
        current_array != self.methods_array
    }
}

impl Memory for ClassMemory {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        for (offset, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: by the contract of `new`, the address lies in the class's metadata or its
            // symbols.
            *byte = unsafe { read(address + offset) };
        }
        if self.is_redefined() {
            return None;
        }
        Some(())
    }
}
