//! Reading the methods of a class that is alive, and may be redefined at any moment.

use std::sync::atomic::{Ordering, fence};

use super::memory::{ProcessMemory, read};
use crate::agent::jvmti::JClass;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// Where a class lists its methods.
pub struct MethodArrays {
    /// The address of the variable that says where a `java.lang.Class` holds its `Klass*`.
    klass_offset_variable: usize,
    /// The offset of `InstanceKlass::_methods`, which points to an `Array<Method*>`.
    methods: usize,
    // Fields of that array.
    length: IntField,
    data: usize,
}

impl MethodArrays {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            klass_offset_variable: structs.static_address("java_lang_Class::_klass_offset")?,
            methods: structs.offset("InstanceKlass::_methods")?,
            length: structs.int_field("Array<Klass*>::_length")?,
            data: structs.offset("Array<Method*>::_data")?,
        })
    }

    /// Where a `java.lang.Class` holds its `Klass*`.
    pub fn klass_offset(&self) -> u32 {
        // SAFETY: this is a static `int`, which the JVM set as it started.
        unsafe { read(self.klass_offset_variable) }
    }

    pub fn field_in(&self, instance_klass: usize) -> usize {
        instance_klass + self.methods
    }

    /// Calls `visit` with each `Method*`. It stops with `None` if that does, or at a redefinition.
    pub fn for_each(
        &self,
        memory: &ClassMemory,
        mut visit: impl FnMut(usize) -> Option<()>,
    ) -> Option<()> {
        let array = memory.methods_array;
        for position in 0..self.length.value_in(memory, array)? as usize {
            visit(memory.pointer(array, self.data + WORD * position)?)?;
        }
        Some(())
    }
}

/// A checked reader for the metadata of one class, which it keeps alive. It reads directly, since a
/// system call for each read would slow the loading of every class.
///
/// A redefinition gives the class a new array of methods, and the old methods may then be freed. A
/// live class's metadata stays mapped even so, but may hold anything. So each read counts only if
/// the class still has its array afterwards. Only two redefinitions with a collection between them,
/// all within one read, could bring the same address back unnoticed. Symbols are not metadata, but
/// a redefinition keeps the names of the methods that remain, and those of others go only in a
/// collection after the one that frees the method.
pub struct ClassMemory<'class> {
    /// The address of the class's `InstanceKlass::_methods`.
    methods_field: usize,
    /// What that field held when we began.
    methods_array: usize,
    /// The reference keeps the class alive.
    _class: JClass<'class>,
}

impl<'class> ClassMemory<'class> {
    /// # Safety
    /// `methods_field` must be `_methods` of `class`. The result must be asked only for addresses
    /// that follow from `methods_array`, and from what it has returned, by the JVM's own layout.
    pub unsafe fn new(class: JClass<'class>, methods_field: usize) -> Self {
        Self {
            methods_field,
            // SAFETY: the caller guarantees it.
            methods_array: unsafe { read(methods_field) },
            _class: class,
        }
    }

    pub fn methods_field(&self) -> MethodsField {
        MethodsField {
            address: self.methods_field,
            value: self.methods_array,
        }
    }

    fn is_redefined(&self) -> bool {
        // The answer vouches for earlier reads, which AArch64 could otherwise make after this one.
        fence(Ordering::Acquire);
        // SAFETY: by the contract of `new`, the field is that of the class that we keep alive.
        let current_array = unsafe { read::<usize>(self.methods_field) };
        current_array != self.methods_array
    }
}

impl Memory for ClassMemory<'_> {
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

/// Where a class points to its array of methods, and what it has there. A redefinition changes that.
#[derive(Clone, Copy)]
pub struct MethodsField {
    pub address: usize,
    value: usize,
}

impl MethodsField {
    /// # Safety
    /// The class must be alive.
    pub unsafe fn is_current(self) -> bool {
        // SAFETY: this is a field of the class.
        unsafe { read::<usize>(self.address) == self.value }
    }

    /// The class may be gone, so the kernel does the reading.
    pub fn has_changed(self, memory: &ProcessMemory) -> bool {
        memory.word(self.address) != Some(self.value)
    }
}
