//! Remembering a class from one event to a later one, without keeping it from being unloaded.

use std::marker::PhantomData;

use jni::sys::jweak;

use super::{Class, Jvmti};

/// A JNI weak global reference. It leaks one slot of the JVM's unless it goes to `Jvmti::forget`.
pub struct WeakClass(jweak);

// SAFETY: a weak global reference is valid on every thread.
unsafe impl Send for WeakClass {}

impl Jvmti {
    pub fn remember(self, class: Class) -> Option<WeakClass> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `class` is a live reference.
        let weak = unsafe { ((**jni).v1_2.NewWeakGlobalRef)(jni, class.0) };
        if weak.is_null() {
            None
        } else {
            Some(WeakClass(weak))
        }
    }

    /// Calls `visit` with the class, unless it has been unloaded. The collector learns that the
    /// class is in use again.
    pub fn with_remembered(self, weak: &WeakClass, visit: impl FnOnce(Class)) {
        let Some(jni) = self.jni() else { return };
        // SAFETY: this is the thread's own environment, and the reference is valid until `forget`
        // consumes it.
        let class = unsafe { ((**jni).v1_2.NewLocalRef)(jni, weak.0) };
        if !class.is_null() {
            visit(Class(class, PhantomData));
            // SAFETY: only we hold this local reference, and `visit` cannot have kept it.
            unsafe { ((**jni).v1_1.DeleteLocalRef)(jni, class) };
        }
    }

    pub fn forget(self, weak: WeakClass) {
        if let Some(jni) = self.jni() {
            // SAFETY: this is the thread's own environment, and taking `weak` by value ends all use
            // of it.
            unsafe { ((**jni).v1_2.DeleteWeakGlobalRef)(jni, weak.0) };
        }
    }
}
