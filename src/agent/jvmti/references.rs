//! JNI's references to objects.

use std::marker::PhantomData;
use std::ptr;

use jni::sys::{JNI_OK, JNIEnv, jobject, jweak};

use super::{Jvmti, JvmtiError, sys};

/// What we ask of a new frame for local references. The JVM lets a frame grow past it.
const LOCAL_FRAME_CAPACITY: i32 = 16;

// What a reference can refer to.
#[derive(Clone, Copy)]
pub enum Object {}
#[derive(Clone, Copy)]
pub enum Class {}
#[derive(Clone, Copy)]
pub enum Thread {}

pub type JObject<'frame> = Local<'frame, Object>;
pub type JClass<'frame> = Local<'frame, Class>;
pub type JThread<'frame> = Local<'frame, Thread>;
pub type WeakObject = Weak<Object>;
pub type WeakClass = Weak<Class>;

/// A local reference, which keeps its object alive for the length of a callback or closure.
#[derive(Clone, Copy)]
pub struct Local<'frame, Kind> {
    pub(super) raw: jobject,
    frame: PhantomData<&'frame Kind>,
}

impl<Kind> Local<'_, Kind> {
    /// The result must not be used once the local reference `raw` has ended.
    pub(super) fn new(raw: jobject) -> Self {
        let frame = PhantomData;
        Self { raw, frame }
    }
}

/// A weak global reference, which remembers an object without keeping it alive. It leaks one slot
/// of the JVM's unless it goes to `Jvmti::delete_weak`.
pub struct Weak<Kind> {
    pub(super) raw: jweak,
    kind: PhantomData<Kind>,
}

// SAFETY: a weak global reference is valid on every thread.
unsafe impl<Kind> Send for Weak<Kind> {}

impl Jvmti {
    pub fn new_weak<Kind>(self, object: Local<Kind>) -> Option<Weak<Kind>> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `object` is a live reference.
        let raw = unsafe { ((**jni).v1_2.NewWeakGlobalRef)(jni, object.raw) };
        let kind = PhantomData;
        (!raw.is_null()).then_some(Weak { raw, kind })
    }

    pub fn delete_weak<Kind>(self, weak: Weak<Kind>) {
        if let Some(jni) = self.jni() {
            // SAFETY: this is the thread's own environment, and taking `weak` by value ends all use
            // of it.
            unsafe { ((**jni).v1_2.DeleteWeakGlobalRef)(jni, weak.raw) };
        }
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

    /// Calls `visit` with the class, unless it has been unloaded. The collector learns that the
    /// class is in use again.
    pub fn with_weak_class(self, weak: &WeakClass, visit: impl FnOnce(JClass)) {
        let Some(jni) = self.jni() else {
            return;
        };
        // SAFETY: this is the thread's own environment, and the reference is valid until
        // `delete_weak` consumes it.
        let class = unsafe { ((**jni).v1_2.NewLocalRef)(jni, weak.raw) };
        if !class.is_null() {
            visit(JClass::new(class));
            // SAFETY: only we hold this local reference, and `visit` cannot have kept it.
            unsafe { self.delete_local_ref(class) };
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

    pub fn is_collected(self, weak: &WeakObject) -> bool {
        // SAFETY: this is the thread's own environment, and the reference is valid until
        // `delete_weak` consumes it.
        self.jni().is_some_and(|jni| unsafe {
            ((**jni).v1_1.IsSameObject)(jni, weak.raw, ptr::null_mut())
        })
    }
}
