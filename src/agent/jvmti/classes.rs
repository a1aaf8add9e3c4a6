//! Asking the JVM about classes, and holding references to them.

use std::marker::PhantomData;
use std::ptr;

use jni::sys::{JNI_OK, JNIEnv, jclass, jfieldID, jobject, jweak};

use super::foreign::{JvmtiArray, JvmtiString};
use super::{JMethodId, Jvmti, JvmtiError, call, sys};
use crate::agent::method_info::MethodInfo;

/// What we ask of a new frame for local references. The JVM lets a frame grow past it.
const LOCAL_FRAME_CAPACITY: i32 = 16;

/// A class, kept alive by a local reference for the length of a callback or closure.
#[derive(Clone, Copy)]
pub struct JClass<'frame> {
    pub(super) raw: jclass,
    frame: PhantomData<&'frame ()>,
}

impl JClass<'_> {
    /// The result must not be used once the local reference `raw` has ended.
    pub(super) fn new(raw: jclass) -> Self {
        Self {
            raw,
            frame: PhantomData,
        }
    }
}

/// Remembers a class from one event to a later one, without keeping it from being unloaded.
///
/// It is a JNI weak global reference, which leaks one slot of the JVM's unless it goes to
/// `Jvmti::delete_weak_class`.
pub struct WeakClass(jweak);

// SAFETY: a weak global reference is valid on every thread.
unsafe impl Send for WeakClass {}

impl Jvmti {
    /// Sets the parts of a method's description that its class decides.
    pub fn describe_class(self, class: JClass, info: &mut MethodInfo) -> Result<(), JvmtiError> {
        let mut signature = ptr::null_mut();
        let unwanted = ptr::null_mut();
        // SAFETY: `class` is a live reference, and each place for a result is valid or null.
        unsafe { call!(self, GetClassSignature, class.raw, &mut signature, unwanted) }?;
        // SAFETY: JVMTI has just allocated the string for us.
        let signature = unsafe { JvmtiString::new(self, signature) };

        // This call fails for a class without debug info, which is normal.
        let mut file = ptr::null_mut();
        // SAFETY: `class` is a live reference, and `file` is a valid place for the result.
        let _ = unsafe { call!(self, GetSourceFileName, class.raw, &mut file) };
        // SAFETY: `file` is still null, unless JVMTI has just allocated a string for us.
        let file = unsafe { JvmtiString::new(self, file) };

        info.set_class(&signature.decode(), &file.decode());
        Ok(())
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

    /// Runs `work` with the thread's JNI environment, and then ends the local references that it
    /// has made. An error names `function`.
    pub(super) fn in_local_frame(
        self,
        function: &'static str,
        work: impl FnOnce(*mut JNIEnv) -> Result<(), JvmtiError>,
    ) -> Result<(), JvmtiError> {
        let refused = JvmtiError {
            function,
            code: sys::JVMTI_ERROR_OUT_OF_MEMORY,
        };
        let jni = self.jni().ok_or(refused)?;
        // SAFETY: this is the thread's own environment.
        let status = unsafe { ((**jni).v1_2.PushLocalFrame)(jni, LOCAL_FRAME_CAPACITY) };
        if status != JNI_OK {
            return Err(refused);
        }
        let result = work(jni);
        // SAFETY: this pops the frame that we pushed. The lifetimes of the types that wrap its
        // references have kept `work` from holding on to one.
        unsafe { ((**jni).v1_2.PopLocalFrame)(jni, ptr::null_mut()) };
        result
    }

    fn visit_loaded_classes(self, mut visit: impl FnMut(JClass)) -> Result<(), JvmtiError> {
        let mut count = 0;
        let mut classes = ptr::null_mut();
        // SAFETY: both places for results are valid.
        unsafe { call!(self, GetLoadedClasses, &mut count, &mut classes) }?;
        // SAFETY: JVMTI has just allocated `count` references for us.
        let classes = unsafe { JvmtiArray::new(self, classes, count) };
        for &class in classes.as_slice() {
            visit(JClass::new(class));
        }
        Ok(())
    }

    pub fn new_weak_class(self, class: JClass) -> Option<WeakClass> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `class` is a live reference.
        let weak = unsafe { ((**jni).v1_2.NewWeakGlobalRef)(jni, class.raw) };
        if weak.is_null() {
            None
        } else {
            Some(WeakClass(weak))
        }
    }

    /// Calls `visit` with the class, unless it has been unloaded. The collector learns that the
    /// class is in use again.
    pub fn with_weak_class(self, weak: &WeakClass, visit: impl FnOnce(JClass)) {
        let Some(jni) = self.jni() else {
            return;
        };
        // SAFETY: this is the thread's own environment, and the reference is valid until
        // `delete_weak_class` consumes it.
        let class = unsafe { ((**jni).v1_2.NewLocalRef)(jni, weak.0) };
        if !class.is_null() {
            visit(JClass::new(class));
            // SAFETY: only we hold this local reference, and `visit` cannot have kept it.
            unsafe { self.delete_local_ref(class) };
        }
    }

    pub fn delete_weak_class(self, weak: WeakClass) {
        if let Some(jni) = self.jni() {
            // SAFETY: this is the thread's own environment, and taking `weak` by value ends all use
            // of it.
            unsafe { ((**jni).v1_2.DeleteWeakGlobalRef)(jni, weak.0) };
        }
    }

    /// # Safety
    /// `object` must be a local reference of this thread's that nothing uses afterwards.
    pub(super) unsafe fn delete_local_ref(self, object: jobject) {
        if let Some(jni) = self.jni() {
            // SAFETY: this is the thread's own environment, and the caller vouches for the
            // reference. The call is allowed with an exception pending.
            unsafe { ((**jni).v1_1.DeleteLocalRef)(jni, object) };
        }
    }
}
