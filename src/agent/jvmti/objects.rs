//! Asking the JVM about objects, and whether they are still in use.

use std::ffi::c_void;
use std::ptr;

use jni::sys::{jint, jlong};

use super::{JClass, JObject, Jvmti, JvmtiError, WeakObject, call, sys};

impl Jvmti {
    /// The signature of an object's class, such as `[B` or `Ljava/lang/String;`.
    pub fn class_signature_of(self, object: JObject) -> Option<String> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `object` is a live reference.
        let class = unsafe { ((**jni).v1_1.GetObjectClass)(jni, object.raw) };
        let signature = self.signature_of(JClass::new(class));
        // SAFETY: we have made this local reference, and have finished with it.
        unsafe { self.delete_local_ref(class) };
        Some(signature.ok()?.decode().into_owned())
    }

    /// Returns after a full collection. The collector's threads must still be running.
    pub fn collect_garbage(self) -> Result<(), JvmtiError> {
        // SAFETY: no pointers are passed.
        unsafe { call!(self, ForceGarbageCollection) }
    }

    /// For each of these objects, whether it can be reached from the roots. The JVM walks the heap
    /// while the world is stopped, and needs no collector. The objects keep their tags, which take
    /// a capability.
    pub fn find_reachable<'a>(
        self,
        objects: impl Iterator<Item = &'a WeakObject>,
    ) -> Result<Vec<bool>, JvmtiError> {
        let mut is_reached = Vec::new();
        for weak in objects {
            is_reached.push(false);
            // Tagging fails for an object that has been collected, which then is not reached.
            // SAFETY: the reference is valid, and JVMTI takes a weak one as it does any other.
            let _ = unsafe { call!(self, SetTag, weak.raw, is_reached.len() as jlong) };
        }
        let callbacks = sys::jvmtiHeapCallbacks {
            heap_reference_callback: Some(note_reached),
            // SAFETY: every field is an optional function pointer, for which zero is `None`.
            ..unsafe { std::mem::zeroed() }
        };
        let only_tagged = sys::JVMTI_HEAP_FILTER_UNTAGGED as jint;
        let (any_class, from_roots) = (ptr::null_mut(), ptr::null_mut());
        let data = (&raw mut is_reached).cast_const().cast();
        // SAFETY: `data` is what the callback takes it for, and nothing else uses it until the call
        // returns.
        unsafe {
            call!(
                self,
                FollowReferences,
                only_tagged,
                any_class,
                from_roots,
                &callbacks,
                data
            )
        }?;
        Ok(is_reached)
    }
}

/// `data` must be the list of `find_reachable`, in which an object's position is its tag less one.
unsafe extern "C" fn note_reached(
    _: sys::jvmtiHeapReferenceKind,
    _: *const sys::jvmtiHeapReferenceInfo,
    _class_tag: jlong,
    _referrer_class_tag: jlong,
    _size: jlong,
    tag: *mut jlong,
    _referrer_tag: *mut jlong,
    _length: jint,
    data: *mut c_void,
) -> jint {
    // SAFETY: the JVM passes a valid place for the tag, and makes one call at a time with our data.
    let (tag, is_reached) = unsafe { (*tag, &mut *data.cast::<Vec<bool>>()) };
    if let Some(entry) = is_reached.get_mut((tag as usize).wrapping_sub(1)) {
        *entry = true;
    }
    sys::JVMTI_VISIT_OBJECTS as jint
}
