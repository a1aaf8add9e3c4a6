//! Finding the `Method*` of each `jmethodID` where the id is only a number, as it is from JDK 26 on.
//!
//! A class's metadata lists its methods with their names and descriptors, and JVMTI tells the same
//! for each id. Within a class a name and a descriptor are unique, so they pair each id with its
//! `Method*`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::class_memory::{ClassMemory, MethodArrays, MethodsField};
use super::metadata::{MethodLocation, MethodNames, RawMethod};
use crate::agent::jvmti::{JClass, JMethodId, Jvmti, ObjectReader};
use crate::agent::method_info::MethodInfo;
use crate::base::Address;
use crate::hotspot::vmstructs::{Missing, VmStructs};

pub struct OpaqueIds {
    arrays: MethodArrays,
    names: MethodNames,
    reader: OnceLock<ObjectReader>,
    /// This lock is never held across a call into the JVM.
    known: RwLock<KnownIds>,
}

/// The methods of one class, by name and descriptor.
pub struct ClassMethods(FxHashMap<(String, String), MethodLocation>);

impl OpaqueIds {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            arrays: MethodArrays::probe(structs)?,
            names: MethodNames::probe(structs)?,
            reader: OnceLock::new(),
            known: RwLock::default(),
        })
    }

    /// No class can be read before this, which needs a JVM that is up. Says whether it has worked.
    pub fn prepare(&self, jvm: Jvmti) -> bool {
        if self.reader.get().is_none()
            && let Some(reader) = jvm.new_object_reader()
        {
            let _ = self.reader.set(reader);
        }
        self.reader.get().is_some()
    }

    /// `None` for a class that is not prepared yet, or is redefined meanwhile.
    pub fn methods_of(&self, jvm: Jvmti, class: JClass) -> Option<ClassMethods> {
        let memory = self.memory_of(jvm, class)?;
        let mut methods = FxHashMap::default();
        let (mut method, mut info) = (RawMethod::default(), MethodInfo::default());
        self.arrays.for_each(&memory, |address| {
            self.names.read(&memory, address, &mut method)?;
            method.copy_name_and_descriptor(&mut info);
            methods.insert(
                (info.name.clone(), info.descriptor.clone()),
                method.location,
            );
            Some(())
        })?;
        Some(ClassMethods(methods))
    }

    /// Finds the method that `info` describes, and remembers it as that of `id`.
    pub fn pair(
        &self,
        id: JMethodId,
        info: &MethodInfo,
        methods: &ClassMethods,
    ) -> Option<MethodLocation> {
        let location = *methods
            .0
            .get(&(info.name.clone(), info.descriptor.clone()))?;
        self.known.write().insert(id.to_usize(), location.method);
        Some(location)
    }

    pub(super) fn method_address(&self, id: JMethodId) -> Option<Address> {
        self.known.read().by_id.get(&id.to_usize()).copied()
    }

    /// No class is paired while no session records, so what we know would go stale.
    pub fn forget_all(&self) {
        *self.known.write() = KnownIds::default();
    }

    pub fn methods_field(&self, jvm: Jvmti, class: JClass) -> Option<MethodsField> {
        Some(self.memory_of(jvm, class)?.methods_field())
    }

    fn memory_of<'class>(&self, jvm: Jvmti, class: JClass<'class>) -> Option<ClassMemory<'class>> {
        if !jvm.is_prepared(class) {
            return None;
        }
        let offset = self.arrays.klass_offset();
        // SAFETY: the JVM says that every `java.lang.Class` has a pointer there.
        let klass = unsafe { jvm.read_word_in_class(self.reader.get()?, class, offset) }?;
        if klass == 0 {
            return None;
        }
        // SAFETY: a prepared class has an InstanceKlass, and this is its field. Our callers ask only
        // for addresses that follow from its array by the layout that the JVM states.
        Some(unsafe { ClassMemory::new(class, self.arrays.field_in(klass)) })
    }
}

/// Nothing tells when a method is unloaded, so it stays until another takes its memory.
#[derive(Default)]
struct KnownIds {
    by_id: FxHashMap<usize, Address>,
    by_address: BTreeMap<Address, usize>,
}

impl KnownIds {
    fn insert(&mut self, id: usize, address: Address) {
        /// No two live methods are this close.
        const NEAR: u64 = 32;

        if let Some(before_redefinition) = self.by_id.insert(id, address) {
            self.by_address.remove(&before_redefinition);
        }
        while let Some((&dead, &dead_id)) =
            self.by_address.range(address - NEAR..address + NEAR).next()
        {
            self.by_address.remove(&dead);
            self.by_id.remove(&dead_id);
        }
        self.by_address.insert(address, id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_forgotten_when_another_takes_its_memory() {
        let mut known = KnownIds::default();
        for (id, address) in [(1, 1000), (2, 1088), (3, 1008), (2, 2000), (4, 1088)] {
            known.insert(id, Address(address));
        }
        let left = known
            .by_address
            .iter()
            .map(|(address, &id)| (id, address.0));
        assert_eq!(Vec::from_iter(left), [(3, 1008), (4, 1088), (2, 2000)]);
        assert_eq!(known.by_id.len(), 3);
    }
}
