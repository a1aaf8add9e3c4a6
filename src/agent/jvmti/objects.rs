//! Asking the JVM about objects, and whether they are still in use.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;

use jni::sys::{jint, jlong, jobject, jweak};

use super::foreign::JvmtiString;
use super::{Jvmti, JvmtiError, call, sys};

/// An object, kept alive by a local reference for the length of a callback.
#[derive(Clone, Copy)]
pub struct JObject<'frame> {
    raw: jobject,
    frame: PhantomData<&'frame ()>,
}

impl JObject<'_> {
    /// The result must not be used once the local reference `raw` has ended.
    pub(super) fn new(raw: jobject) -> Self {
        Self {
            raw,
            frame: PhantomData,
        }
    }
}

/// Follows an object without keeping it alive. It leaks one slot of the JVM's unless it goes to
/// `Jvmti::delete_weak_object`.
pub struct WeakObject(jweak);

// SAFETY: a weak global reference is valid on every thread.
unsafe impl Send for WeakObject {}

impl Jvmti {
    /// The signature of an object's class, such as `[B` or `Ljava/lang/String;`.
    pub fn class_signature_of(self, object: JObject) -> Option<String> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `object` is a live reference.
        let class = unsafe { ((**jni).v1_1.GetObjectClass)(jni, object.raw) };
        let mut signature = ptr::null_mut();
        // SAFETY: `class` is a live reference, and each place for a result is valid or null.
        let result = unsafe {
            call!(
                self,
                GetClassSignature,
                class,
                &mut signature,
                ptr::null_mut()
            )
        };
        // SAFETY: we have made this local reference, and have finished with it.
        unsafe { self.delete_local_ref(class) };
        // SAFETY: `signature` is still null, unless JVMTI has just allocated a string for us.
        let signature = unsafe { JvmtiString::new(self, signature) };
        result.ok().map(|()| signature.decode().into_owned())
    }

    pub fn new_weak_object(self, object: JObject) -> Option<WeakObject> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `object` is a live reference.
        let weak = unsafe { ((**jni).v1_2.NewWeakGlobalRef)(jni, object.raw) };
        (!weak.is_null()).then_some(WeakObject(weak))
    }

    pub fn is_collected(self, weak: &WeakObject) -> bool {
        // SAFETY: this is the thread's own environment, and the reference is valid until
        // `delete_weak_object` consumes it.
        self.jni()
            .is_some_and(|jni| unsafe { ((**jni).v1_1.IsSameObject)(jni, weak.0, ptr::null_mut()) })
    }

    pub fn delete_weak_object(self, weak: WeakObject) {
        if let Some(jni) = self.jni() {
            // SAFETY: this is the thread's own environment, and taking `weak` by value ends all use
            // of it.
            unsafe { ((**jni).v1_2.DeleteWeakGlobalRef)(jni, weak.0) };
        }
    }

    /// Returns after a full collection. The collector's threads must still be running.
    pub fn collect_garbage(self) -> Result<(), JvmtiError> {
        // SAFETY: no pointers are passed.
        unsafe { call!(self, ForceGarbageCollection) }
    }

    /// For each of these objects, whether it can be reached from the roots. This walks the heap
    /// while the world is stopped, and needs no collector. It leaves tags on them, and takes the
    /// capability for that.
    pub fn find_reachable<'a>(
        self,
        objects: impl Iterator<Item = &'a WeakObject>,
    ) -> Result<Vec<bool>, JvmtiError> {
        let mut is_reached = Vec::new();
        for weak in objects {
            is_reached.push(false);
            // This fails for an object that has been collected, which then is not reached.
            // SAFETY: the reference is valid, and JVMTI takes a weak one as it does any other.
            let _ = unsafe { call!(self, SetTag, weak.0, is_reached.len() as jlong) };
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
