//! Finding the `Method*` of each `jmethodID` where the id is only a number, as it is from JDK 26 on.
//!
//! A class's metadata lists its methods with their names and descriptors, and JVMTI tells the same
//! for each id. Within a class a name and a descriptor are unique, so they pair each id with its
//! `Method*`.

use std::sync::OnceLock;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::class_memory::{ClassMemory, MethodArrays, MethodsField};
use crate::agent::jvmti::{JClass, JMethodId, Jvmti, ObjectReader};
use crate::base::Address;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::MethodInfo;
use crate::reader::{MethodLocation, MethodNames, RawMethod};

pub struct OpaqueIds {
    arrays: MethodArrays,
    names: MethodNames,
    reader: OnceLock<ObjectReader>,
    /// This lock is never held across a call into the JVM.
    known: RwLock<FxHashMap<usize, KnownId>>,
}

/// Nothing tells when a method is unloaded, so all ids are forgotten once there are this many.
const MOST_KNOWN_IDS: usize = 1 << 16;

/// What an id stands for, until its class is redefined.
#[derive(Clone, Copy)]
struct KnownId {
    method: Address,
    of_class: MethodsField,
}

/// The methods of one class, by name and descriptor.
pub struct ClassMethods(FxHashMap<(String, String), MethodLocation>);

impl ClassMethods {
    /// Finds the method that `info` describes.
    pub fn location_of(&self, info: &MethodInfo) -> Option<MethodLocation> {
        self.0
            .get(&(info.name.clone(), info.descriptor.clone()))
            .copied()
    }
}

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

    /// # Safety
    /// The method's class must stay alive throughout the call.
    pub(super) unsafe fn method_address(&self, jvm: Jvmti, id: JMethodId) -> Option<Address> {
        let known = self.known.read().get(&id.to_usize()).copied();
        // SAFETY: no id is used twice, so the field is that of the method's class, which is alive.
        if let Some(known) = known.filter(|known| unsafe { known.of_class.is_current() }) {
            return Some(known.method);
        }
        let mut info = MethodInfo::default();
        jvm.read_name_and_descriptor(id, &mut info).ok()?;
        let find_in = |class: JClass| {
            let of_class = self.methods_field(jvm, class)?;
            let method = self.methods_of(jvm, class)?.location_of(&info)?.method;
            Some(KnownId { method, of_class })
        };
        let found = jvm.with_class_of(id, find_in).ok()??;

        let mut known = self.known.write();
        if known.len() >= MOST_KNOWN_IDS {
            known.clear();
        }
        known.insert(id.to_usize(), found);
        Some(found.method)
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
