//! A function of ours between `Unsafe.park` and the JVM's own. The locks of `java.util.concurrent`
//! wait there, and JVMTI has no event for it.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use jni::sys::{JNIEnv, JNINativeMethod, jboolean, jlong, jobject};

use super::boot_caller::{bind_quietly, check};
use super::callbacks::deliver;
use super::{JMethodId, JThread, Jvmti, JvmtiError, call, sys};
use crate::base::Address;

type ParkFunction = unsafe extern "C" fn(*mut JNIEnv, jobject, jboolean, jlong);

/// The function that ours passes each call on to.
static NEXT_PARK: AtomicUsize = AtomicUsize::new(0);

const NAME: &CStr = c"park";
const DESCRIPTOR: &CStr = c"(ZJ)V";

pub fn is_park_hook(function: Address) -> bool {
    function.to_usize() == (park as *const ()).addr()
}

unsafe extern "C" fn park(jni: *mut JNIEnv, this: jobject, is_absolute: jboolean, time: jlong) {
    let mut start = None;
    deliver(|listener| start = listener.on_park_start());

    let next = ptr::with_exposed_provenance::<()>(NEXT_PARK.load(Ordering::Acquire));
    // SAFETY: `Unsafe.park` was bound to this address, which was stored before ours took its
    // place. That method has had this signature in every release.
    let next: ParkFunction = unsafe { std::mem::transmute(next) };
    // SAFETY: these are the arguments that the JVM meant for it.
    unsafe { next(jni, this, is_absolute, time) };

    let Some(start) = start else {
        return;
    };
    // With an exception pending, as after `Thread.stop`, few calls into the JVM are allowed.
    // SAFETY: this is the thread's own environment.
    let has_exception = unsafe { ((**jni).v1_2.ExceptionCheck)(jni) };
    if !has_exception {
        deliver(|listener| listener.on_park_end(start));
    }
}

impl Jvmti {
    /// Binds `Unsafe.park` to our function, for good. This works only once in a JVM.
    ///
    /// # Safety
    /// `function_of` must give the function that a native method is bound to, or `None`.
    pub unsafe fn hook_park(
        self,
        unsafe_class: &CStr,
        function_of: impl FnOnce(JMethodId) -> Option<Address>,
    ) -> Result<(), JvmtiError> {
        self.in_local_frame("RegisterNatives", |jni| {
            // SAFETY: this is the thread's own environment, and the name ends in a NUL.
            let class = unsafe { ((**jni).v1_2.FindClass)(jni, unsafe_class.as_ptr()) };
            // SAFETY: only our call can have thrown.
            unsafe { check(jni, "FindClass") }?;
            // SAFETY: without an exception, `class` is a live reference. Both strings end in a NUL.
            let method = unsafe {
                ((**jni).v1_2.GetMethodID)(jni, class, NAME.as_ptr(), DESCRIPTOR.as_ptr())
            };
            // SAFETY: only our call can have thrown.
            unsafe { check(jni, "GetMethodID") }?;

            let next =
                function_of(JMethodId::new(method.cast())).filter(|&next| !is_park_hook(next));
            let next = next.ok_or(JvmtiError {
                function: "RegisterNatives",
                code: sys::JVMTI_ERROR_NOT_AVAILABLE,
            })?;
            NEXT_PARK.store(next.to_usize(), Ordering::Release);

            let binding = JNINativeMethod {
                name: NAME.as_ptr().cast_mut(),
                signature: DESCRIPTOR.as_ptr().cast_mut(),
                fnPtr: (park as *const ()).cast_mut().cast(),
            };
            // SAFETY: our function has that method's signature, and is never unloaded.
            unsafe { bind_quietly(jni, class, binding) }
        })
    }

    /// Calls `visit` with the calling thread, which is the virtual one if one is mounted.
    pub fn with_current_thread(self, visit: impl FnOnce(JThread)) {
        let mut thread = ptr::null_mut();
        // SAFETY: `thread` is a valid place for the result.
        if unsafe { call!(self, GetCurrentThread, &mut thread) }.is_ok() && !thread.is_null() {
            visit(JThread::new(thread));
        }
    }
}
