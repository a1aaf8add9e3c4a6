//! Asking the JVM about methods.

use std::ptr;

use jni::sys::jmethodID;

use super::foreign::{JvmtiArray, JvmtiString};
use super::{JClass, Jvmti, JvmtiError, call, sys};
use crate::formats::meta::LineStart;
use crate::reader::MethodInfo;
use crate::reader::{LineBuffer, LineSpan};

/// A `jmethodID` that the JVM gave us.
///
/// Pass an id to the JVM only while something keeps its class alive: the event that named it, or a
/// `JClass` that we hold. An id does not do that itself. Under a concurrent collector, the JVM can
/// answer for a class that it is about to unload, and then reads freed memory (JDK-8339725). An id
/// that is kept longer serves only for comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct JMethodId(usize);

impl JMethodId {
    pub(super) fn new(id: jmethodID) -> Self {
        Self(id.expose_provenance())
    }

    #[cfg(test)]
    pub fn for_test(id: usize) -> Self {
        Self(id)
    }

    pub(super) fn raw(self) -> jmethodID {
        ptr::with_exposed_provenance_mut(self.0)
    }

    /// The id's bits, which some releases use as a pointer.
    pub fn to_usize(self) -> usize {
        self.0
    }
}

impl Jvmti {
    pub fn describe_method(self, method: JMethodId) -> Result<MethodInfo, JvmtiError> {
        let mut info = MethodInfo::default();
        self.describe_method_into(method, &mut info)?;
        Ok(info)
    }

    pub fn describe_method_into(
        self,
        method: JMethodId,
        info: &mut MethodInfo,
    ) -> Result<(), JvmtiError> {
        self.with_class_of(method, |class| self.describe_class(class, info))??;
        self.read_name_and_descriptor(method, info)
    }

    /// Calls `visit` with the class that declares `method`.
    pub fn with_class_of<T>(
        self,
        method: JMethodId,
        visit: impl FnOnce(JClass) -> T,
    ) -> Result<T, JvmtiError> {
        let mut class = ptr::null_mut();
        // SAFETY: the method's class is alive, or the release is one that refuses a dead id. `class` is a valid place for the result.
        unsafe { call!(self, GetMethodDeclaringClass, method.raw(), &mut class) }?;
        let result = visit(JClass::new(class));
        // One callback can describe thousands of classes, so we do not leave the references for the
        // JVM to delete.
        // SAFETY: JVMTI has made this local reference for us, and we have finished with it.
        unsafe { self.delete_local_ref(class) };
        Ok(result)
    }

    /// Sets the parts of a method's description that its class does not decide.
    pub fn read_name_and_descriptor(
        self,
        method: JMethodId,
        info: &mut MethodInfo,
    ) -> Result<(), JvmtiError> {
        let id = method.raw();
        let mut name = ptr::null_mut();
        let mut descriptor = ptr::null_mut();
        let unwanted = ptr::null_mut();
        // SAFETY: the method's class is alive, and each place for a result is valid or null.
        unsafe {
            call!(
                self,
                GetMethodName,
                id,
                &mut name,
                &mut descriptor,
                unwanted
            )
        }?;
        // SAFETY: JVMTI has just allocated the string for us.
        let name = unsafe { JvmtiString::new(self, name) };
        // SAFETY: JVMTI has just allocated this one too.
        let descriptor = unsafe { JvmtiString::new(self, descriptor) };
        info.set_name_and_descriptor(&name.decode(), &descriptor.decode());
        Ok(())
    }

    /// Adds the method's line table to `buffer`. The table is empty if the method has none.
    pub fn read_line_table(self, method: JMethodId, buffer: &mut LineBuffer) -> LineSpan {
        let id = method.raw();
        let mut count = 0;
        let mut entries = ptr::null_mut();
        // SAFETY: the method's class is alive, and both places for results are valid.
        let result = unsafe { call!(self, GetLineNumberTable, id, &mut count, &mut entries) };
        if result.is_err() {
            return LineSpan::default();
        }
        // SAFETY: JVMTI has just allocated `count` entries for us.
        let entries = unsafe { JvmtiArray::new(self, entries, count) };
        buffer.add_table(entries.as_slice().iter().map(|entry| LineStart {
            bci: entry.start_location as u32,
            line: entry.line_number as u32,
        }))
    }

    pub fn is_native(self, method: JMethodId) -> bool {
        let mut is_native = false;
        // SAFETY: the method's class is alive, and JVMTI writes 0 or 1.
        let result = unsafe { call!(self, IsMethodNative, method.raw(), &mut is_native) };
        result.is_ok() && is_native
    }
}
