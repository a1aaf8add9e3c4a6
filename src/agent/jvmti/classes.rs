//! Asking the JVM about classes, and holding references to them.

use std::ptr;

use jni::sys::jfieldID;

use super::foreign::{JvmtiArray, JvmtiString};
use super::{JClass, JMethodId, Jvmti, JvmtiError, call, sys};
use crate::reader::MethodInfo;

impl Jvmti {
    /// Has the agents that transform classes do so again for a class of the boot loader.
    pub fn retransform_boot_class(self, name: &std::ffi::CStr) -> Result<(), JvmtiError> {
        self.in_local_frame("RetransformClasses", |jni| {
            // SAFETY: this is the thread's own environment, whose table never changes under a call.
            let functions = unsafe { &(**jni).v1_2 };
            // SAFETY: the name ends in a NUL.
            let class = unsafe { (functions.FindClass)(jni, name.as_ptr()) };
            if class.is_null() {
                // SAFETY: this is the thread's own environment, and the exception is of our making.
                unsafe { (functions.ExceptionClear)(jni) };
            }
            // SAFETY: the array is one reference, which is live or null. JVMTI refuses null.
            unsafe { call!(self, RetransformClasses, 1, &class) }
        })
    }

    /// Sets the parts of a method's description that its class decides.
    pub fn describe_class(self, class: JClass, info: &mut MethodInfo) -> Result<(), JvmtiError> {
        let signature = self.signature_of(class)?;

        // This call fails for a class without debug info, which is normal.
        let mut file = ptr::null_mut();
        // SAFETY: `class` is a live reference, and `file` is a valid place for the result.
        let _ = unsafe { call!(self, GetSourceFileName, class.raw, &mut file) };
        // SAFETY: `file` is still null, unless JVMTI has just allocated a string for us.
        let file = unsafe { JvmtiString::new(self, file) };

        info.set_class(&signature.decode(), &file.decode());
        Ok(())
    }

    pub(super) fn signature_of(self, class: JClass) -> Result<JvmtiString, JvmtiError> {
        let mut signature = ptr::null_mut();
        let unwanted = ptr::null_mut();
        // SAFETY: `class` is a live reference, and each place for a result is valid or null.
        unsafe { call!(self, GetClassSignature, class.raw, &mut signature, unwanted) }?;
        // SAFETY: JVMTI has just allocated the string for us.
        Ok(unsafe { JvmtiString::new(self, signature) })
    }

    /// The list is empty for a class that is not prepared yet.
    pub fn methods_of(self, class: JClass) -> Vec<JMethodId> {
        let mut count = 0;
        let mut ids = ptr::null_mut();
        // SAFETY: `class` is a live reference, and both places for results are valid.
        let result = unsafe { call!(self, GetClassMethods, class.raw, &mut count, &mut ids) };
        if result.is_err() {
            return Vec::new();
        }
        // SAFETY: JVMTI has just allocated `count` ids for us.
        let ids = unsafe { JvmtiArray::new(self, ids, count) };
        ids.as_slice().iter().copied().map(JMethodId::new).collect()
    }

    /// Arrays and primitives never count as prepared.
    pub fn is_prepared(self, class: JClass) -> bool {
        let mut status = 0;
        // SAFETY: `class` is a live reference, and `status` is a valid place for the result.
        let result = unsafe { call!(self, GetClassStatus, class.raw, &mut status) };
        result.is_ok() && status as u32 & sys::JVMTI_CLASS_STATUS_PREPARED != 0
    }

    /// Reads a field of the `java.lang.Class` object itself.
    ///
    /// # Safety
    /// The JVM must take `field` for the id of a 64-bit instance field of `java.lang.Class`.
    pub unsafe fn get_long_field(self, class: JClass, field: jfieldID) -> Option<i64> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, `class` is a live reference, and the caller
        // vouches for the id.
        Some(unsafe { ((**jni).v1_1.GetLongField)(jni, class.raw, field) })
    }

    /// Calls `visit` with every class that is loaded.
    pub fn for_each_class(self, visit: impl FnMut(JClass)) -> Result<(), JvmtiError> {
        // Each class takes a local reference. Deleting them one by one would make -Xcheck:jni count
        // them and warn, so they get a frame of their own.
        self.in_local_frame("GetLoadedClasses", |_| self.visit_loaded_classes(visit))
    }

    fn visit_loaded_classes(self, mut visit: impl FnMut(JClass)) -> Result<(), JvmtiError> {
        let mut count = 0;
        let mut classes = ptr::null_mut();
        // SAFETY: both places for results are valid.
        unsafe { call!(self, GetLoadedClasses, &mut count, &mut classes) }?;
        // SAFETY: JVMTI has just allocated `count` references for us.
        let classes = unsafe { JvmtiArray::new(self, classes, count) };
        if let Some(jni) = self.jni() {
            // This keeps -Xcheck:jni from warning when `visit` calls JNI. HotSpot has the room in any case.
            // SAFETY: this is the thread's own environment.
            unsafe { ((**jni).v1_2.EnsureLocalCapacity)(jni, count) };
        }
        for &class in classes.as_slice() {
            visit(JClass::new(class));
        }
        Ok(())
    }
}
