//! A class's methods, read straight from JDK 8's metadata.
//!
//! JVMTI would give each method a `jmethodID`, and JDK 8 searches all of a loader's ids whenever it
//! makes or checks one (JDK-8185348). For 200,000 methods that takes most of a minute, and it slows
//! JNI in that loader for good.

use std::sync::atomic::{Ordering, fence};

use super::flags::Flags;
use super::memory::Memory;
use super::metadata::{MetadataLayout, RawMethod};
use super::read;
use super::vmstructs::{IntField, Missing, VmStructs};
use crate::agent::jvmti::{Class, Jvmti};

pub struct Jdk8Classes {
    /// The variable that says where a `java.lang.Class` holds its `Klass*`.
    klass_offset: usize,
    methods: usize,
    array_length: IntField,
    array_data: usize,
    metadata: MetadataLayout,
}

/// The metadata of one class, which the caller keeps alive. It reads directly, since a system call
/// for each read would slow the loading of every class.
///
/// A redefinition gives the class a new array of methods, and the old methods may then be freed. A
/// live class's metadata stays mapped even so, but may hold anything. So each read counts only if
/// the class still has its array afterwards. Only two redefinitions with a collection between them,
/// all within one read, could bring the same address back unnoticed. Symbols are not metadata, but
/// a redefinition keeps the names of the methods that remain, and those of others go only in a
/// collection after the one that frees the method.
struct ClassMemory {
    /// The address of the class's field `_methods`.
    field: usize,
    /// What that field held when we began.
    array: usize,
}

impl ClassMemory {
    /// # Safety
    /// `field` must be `_methods` of a class that stays alive for as long as the result is used.
    /// The result must be asked only for addresses that follow from `array`, and from what it has
    /// returned, by the JVM's own layout.
    unsafe fn new(field: usize) -> Self {
        // SAFETY: guaranteed by the caller.
        Self {
            field,
            array: unsafe { read(field) },
        }
    }
}

impl Memory for ClassMemory {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        for (offset, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: by the contract of `new`, the address lies in the class's metadata or its
            // symbols.
            *byte = unsafe { read(address + offset) };
        }
        // Without the fence, AArch64 could read the field before the bytes.
        fence(Ordering::Acquire);
        // SAFETY: by the contract of `new`, the class is alive.
        (unsafe { read::<usize>(self.field) } == self.array).then_some(())
    }
}

impl Jdk8Classes {
    /// The caller must have seen that this is JDK 8.
    pub(super) fn probe(structs: &VmStructs, flags: &Flags) -> Result<Self, Missing> {
        if flags.checks_field_ids() {
            return Err(Missing("unchecked JNI fields".to_owned()));
        }
        Ok(Self {
            klass_offset: structs.address("java_lang_Class::_klass_offset")?,
            methods: structs.offset("InstanceKlass::_methods")?,
            array_length: structs.int("Array<Klass*>::_length")?,
            array_data: structs.offset("Array<Method*>::_data")?,
            metadata: MetadataLayout::probe(structs)?,
        })
    }

    /// Visits nothing for a class that is not prepared yet, and stops early if it is redefined
    /// meanwhile.
    pub fn for_each_method(
        &self,
        jvm: Jvmti,
        class: Class,
        mut visit: impl FnMut(&RawMethod),
    ) -> Option<()> {
        if !jvm.is_prepared(class) {
            return None;
        }
        // SAFETY: the JVM set this variable as it started, and this is a JDK 8 that checks no field
        // ids.
        let klass =
            unsafe { jvm.hidden_long_field(class, read::<u32>(self.klass_offset))? } as usize;
        // SAFETY: a prepared class has an InstanceKlass, which lasts while we hold `class`. Below,
        // every address comes from the array or from an earlier read, by the layout that the JVM
        // describes.
        let memory = unsafe { ClassMemory::new(klass + self.methods) };

        let mut method = RawMethod::default();
        for position in 0..self.array_length.value_in(&memory, memory.array)? as usize {
            let address = memory.pointer(
                memory.array,
                self.array_data + size_of::<usize>() * position,
            )?;
            self.metadata.read_method(&memory, address, &mut method)?;
            visit(&method);
        }
        Some(())
    }
}
