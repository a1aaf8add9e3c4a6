//! A function of ours between `Unsafe.park` and the one that it was bound to. The locks of
//! `java.util.concurrent` wait there, and JVMTI has no event for it.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr;
use std::sync::OnceLock;

use jni::sys::{JNIEnv, JNINativeMethod, jboolean, jclass, jlong, jobject, jvalue};

use super::boot_caller::{Binding, bind_quietly, check};
use super::callbacks::deliver;
use super::{JMethodId, JThread, Jvmti, JvmtiError, call, sys};
use crate::base::Address;

type ParkFunction = unsafe extern "C" fn(*mut JNIEnv, jobject, jboolean, jlong);

/// Another profiler may keep a hook of ours and call it from its own. A hook that changed its next
/// function could then end up calling itself, so each next function gets a hook of its own.
const HOOKS: [ParkFunction; 8] = [
    park::<0>, park::<1>, park::<2>, park::<3>, park::<4>, park::<5>, park::<6>, park::<7>,
];
/// The function that each hook passes its calls on to.
static NEXT_FUNCTIONS: [OnceLock<Address>; HOOKS.len()] = [const { OnceLock::new() }; HOOKS.len()];

const NAME: &CStr = c"park";
const DESCRIPTOR: &CStr = c"(ZJ)V";

thread_local! {
    /// A bit for each hook that this thread's call is in. The outermost times it.
    static ENTERED_HOOKS: Cell<u8> = const { Cell::new(0) };
    /// Whether a call of this thread has come to the same hook twice.
    static HAS_MET_CIRCLE: Cell<bool> = const { Cell::new(false) };
}

pub fn is_park_hook(function: Address) -> bool {
    HOOKS
        .iter()
        .any(|&hook| function.to_usize() == (hook as *const ()).addr())
}

unsafe extern "C" fn park<const HOOK: usize>(
    jni: *mut JNIEnv,
    this: jobject,
    is_absolute: jboolean,
    time: jlong,
) {
    // A caller of `Unsafe.park` allows for a return without a reason.
    let Some(next) = NEXT_FUNCTIONS[HOOK].get() else {
        return;
    };
    let outer_hooks = ENTERED_HOOKS.get();
    if outer_hooks & (1 << HOOK) != 0 {
        HAS_MET_CIRCLE.set(true);
        return;
    }
    ENTERED_HOOKS.set(outer_hooks | (1 << HOOK));
    if outer_hooks == 0 {
        deliver(|to| to.locks.on_park_start());
    }

    let next = ptr::with_exposed_provenance::<()>(next.to_usize());
    // SAFETY: `Unsafe.park` was bound to this address. That method has had this signature in every
    // release.
    let next: ParkFunction = unsafe { std::mem::transmute(next) };
    // SAFETY: these are the arguments that the JVM meant for it.
    unsafe { next(jni, this, is_absolute, time) };
    ENTERED_HOOKS.set(outer_hooks);

    let mut is_followed = false;
    deliver(|to| is_followed = outer_hooks == 0 && to.locks.follows_parks());
    if !is_followed {
        return;
    }
    // With an exception pending, as after `Thread.stop`, few calls into the JVM are allowed.
    // SAFETY: this is the thread's own environment.
    let has_exception = unsafe { ((**jni).v1_2.ExceptionCheck)(jni) };
    if !has_exception {
        deliver(|to| to.locks.on_park_end());
    }
}

/// The hook that calls `next`. `None` if all hooks call other functions.
fn hook_before(next: Address) -> Option<ParkFunction> {
    let position = NEXT_FUNCTIONS
        .iter()
        .position(|slot| *slot.get_or_init(|| next) == next)?;
    Some(HOOKS[position])
}

impl Jvmti {
    /// The id of `Unsafe.park`, whose class is never unloaded.
    pub fn park_method(self, unsafe_class: &CStr) -> Result<JMethodId, JvmtiError> {
        let mut method = ptr::null_mut();
        self.with_class(unsafe_class, |jni, class| {
            // SAFETY: `class` is a live reference, and both strings end in a NUL.
            method = unsafe {
                ((**jni).v1_2.GetMethodID)(jni, class, NAME.as_ptr(), DESCRIPTOR.as_ptr())
            };
            // SAFETY: only our call can have thrown.
            unsafe { check(jni, "GetMethodID") }
        })?;
        Ok(JMethodId::new(method.cast()))
    }

    /// Binds `Unsafe.park` to a hook that calls `next`, and tries a park that returns at once. If the hook
    /// and another agent's function then call each other, this binds the native methods of `Unsafe` to the
    /// JVM's own functions again, and returns false.
    ///
    /// # Safety
    /// `Unsafe.park` must be bound to `next`, or have been.
    pub unsafe fn hook_park(self, unsafe_class: &CStr, next: Address) -> Result<bool, JvmtiError> {
        let hook = hook_before(next).ok_or(JvmtiError::not_available("RegisterNatives"))?;
        let binding = JNINativeMethod {
            name: NAME.as_ptr().cast_mut(),
            signature: DESCRIPTOR.as_ptr().cast_mut(),
            fnPtr: (hook as *const ()).cast_mut().cast(),
        };
        let method = self.park_method(unsafe_class)?;
        HAS_MET_CIRCLE.set(false);
        self.with_class(unsafe_class, |jni, class| {
            // A full heap can refuse the object, and a hook must not stay bound without its trial.
            // SAFETY: `class` is a valid reference. `Unsafe` has no fields for a constructor to set.
            let instance = unsafe { ((**jni).v1_2.AllocObject)(jni, class) };
            // SAFETY: only our call can have thrown.
            unsafe { check(jni, "AllocObject") }?;
            // SAFETY: the hook has that method's signature, and is never unloaded.
            unsafe { bind_quietly(jni, class, Binding::One(binding)) }?;

            let until_the_epoch = [jvalue { z: true }, jvalue { j: 0 }];
            // SAFETY: the method is of this object's class, and takes these arguments.
            unsafe {
                ((**jni).v1_2.CallVoidMethodA)(
                    jni,
                    instance,
                    method.raw().cast(),
                    until_the_epoch.as_ptr(),
                );
            }
            // SAFETY: only our call can have thrown.
            let trial = unsafe { check(jni, "Unsafe.park") };
            if !HAS_MET_CIRCLE.get() {
                return trial;
            }
            // SAFETY: this is the thread's own environment, and a valid reference. `check` has cleared any
            // exception.
            unsafe { bind_quietly(jni, class, Binding::Originals) }
        })?;
        Ok(!HAS_MET_CIRCLE.get())
    }

    /// Calls `work` with the thread's own environment and a live reference to the named class.
    fn with_class(
        self,
        name: &CStr,
        work: impl FnOnce(*mut JNIEnv, jclass) -> Result<(), JvmtiError>,
    ) -> Result<(), JvmtiError> {
        self.in_local_frame("FindClass", |jni| {
            // SAFETY: this is the thread's own environment, and the name ends in a NUL.
            let class = unsafe { ((**jni).v1_2.FindClass)(jni, name.as_ptr()) };
            // SAFETY: only our call can have thrown.
            unsafe { check(jni, "FindClass") }?;
            work(jni, class)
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
