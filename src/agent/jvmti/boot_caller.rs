//! Running a function of ours as if the boot loader's code had called it.
//!
//! From JDK 15 on, the JVM prints a warning when a native method of the JDK's is bound anew, unless
//! the Java frame below the caller is of the boot loader too. So we give that loader a class with
//! one native method, and have that call itself.

use std::cell::Cell;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use jni::sys::{_jobject, JNIEnv, JNINativeMethod, jboolean, jclass, jsize, jvalue};

use super::JvmtiError;
use crate::formats::class_file::class_of_natives;

const CALLER_CLASS: &CStr = c"jitprof/BootCaller";
const CALLER_NAME: &CStr = c"call";
const CALLER_DESCRIPTOR: &CStr = c"(Ljava/lang/Class;Z)V";

/// Takes a pending exception, if any, for the failure of `function`.
///
/// # Safety
/// `jni` must be the calling thread's own environment, and any exception must be of our making.
pub unsafe fn check(jni: *mut JNIEnv, function: &'static str) -> Result<(), JvmtiError> {
    // SAFETY: the caller vouches for the environment.
    if !unsafe { ((**jni).v1_2.ExceptionCheck)(jni) } {
        return Ok(());
    }
    // SAFETY: the same holds here.
    unsafe { ((**jni).v1_2.ExceptionClear)(jni) };
    Err(JvmtiError::not_available(function))
}

/// What to do to the native methods of a class.
#[derive(Clone, Copy)]
pub enum Binding {
    One(JNINativeMethod),
    /// Call the class's own `registerNatives`, which binds all to the JVM's functions.
    Originals,
}

/// Binds native methods of `class` without a warning.
///
/// # Safety
/// `jni` must be the calling thread's own environment, without a pending exception. `class` must be
/// a live reference. A single binding must name a method of it, and a function that suits that for
/// good.
pub unsafe fn bind_quietly(
    jni: *mut JNIEnv,
    class: jclass,
    binding: Binding,
) -> Result<(), JvmtiError> {
    // SAFETY: the caller vouches for the environment.
    let caller = unsafe { caller_class(jni) }?;
    BINDING.set(Some(binding));
    // SAFETY: `caller` is our class, and `class` is a live reference.
    unsafe { call_method(jni, caller, class, false) };
    BINDING.set(None);
    // SAFETY: only our call can have thrown.
    unsafe { check(jni, "RegisterNatives") }
}

/// A live reference to our class, which the first call defines.
///
/// # Safety
/// `jni` must be the calling thread's own environment, without a pending exception.
unsafe fn caller_class(jni: *mut JNIEnv) -> Result<jclass, JvmtiError> {
    static CALLER: AtomicPtr<_jobject> = AtomicPtr::new(ptr::null_mut());
    let known = CALLER.load(Ordering::Acquire);
    if !known.is_null() {
        return Ok(known);
    }
    // SAFETY: the caller vouches for the environment.
    let caller = unsafe { define_natives(jni, CALLER_CLASS, &[(CALLER_NAME, CALLER_DESCRIPTOR)]) }?;

    let own_binding = JNINativeMethod {
        name: CALLER_NAME.as_ptr().cast_mut(),
        signature: CALLER_DESCRIPTOR.as_ptr().cast_mut(),
        fnPtr: (call as *const ()).cast_mut().cast(),
    };
    // SAFETY: without an exception, `caller` is a live reference. The JVM only reads the strings,
    // and the function has that signature and is never unloaded.
    unsafe { ((**jni).v1_2.RegisterNatives)(jni, caller, &raw const own_binding, 1) };
    // SAFETY: only our call can have thrown.
    unsafe { check(jni, "RegisterNatives") }?;

    // SAFETY: `caller` is a live reference.
    let global = unsafe { ((**jni).v1_2.NewGlobalRef)(jni, caller) };
    CALLER.store(global, Ordering::Release);
    Ok(caller)
}

thread_local! {
    /// What the native method is to bind. On any other thread it does nothing.
    static BINDING: Cell<Option<Binding>> = const { Cell::new(None) };
}

/// Calls the native method, and leaves any exception pending.
///
/// # Safety
/// `jni` must be the calling thread's own environment, `caller` our class, and `class` a live
/// reference.
unsafe fn call_method(jni: *mut JNIEnv, caller: jclass, class: jclass, is_inner: bool) {
    let arguments = [jvalue { l: class }, jvalue { z: is_inner }];
    // SAFETY: the caller vouches for both, and these are that method's arguments.
    unsafe { call_static(jni, caller, CALLER_NAME, CALLER_DESCRIPTOR, &arguments) };
}

/// Calls a static method that returns nothing, and leaves any exception pending.
///
/// # Safety
/// `jni` must be the calling thread's own environment, and `class` a live reference. `arguments`
/// must fit `descriptor`.
unsafe fn call_static(
    jni: *mut JNIEnv,
    class: jclass,
    name: &CStr,
    descriptor: &CStr,
    arguments: &[jvalue],
) {
    // SAFETY: the caller vouches for the environment and the class. Both strings end in a NUL.
    let method =
        unsafe { ((**jni).v1_2.GetStaticMethodID)(jni, class, name.as_ptr(), descriptor.as_ptr()) };
    if !method.is_null() {
        // SAFETY: the method is a static one of that class, and takes these arguments.
        unsafe { ((**jni).v1_2.CallStaticVoidMethodA)(jni, class, method, arguments.as_ptr()) };
    }
}

/// The native method of our class, which leaves any exception to its caller.
unsafe extern "C" fn call(jni: *mut JNIEnv, caller: jclass, class: jclass, is_inner: jboolean) {
    let Some(binding) = BINDING.get() else {
        return;
    };
    match binding {
        // SAFETY: the JVM passes the thread's environment, our class and a live reference.
        _ if !is_inner => unsafe { call_method(jni, caller, class, true) },
        // SAFETY: `bind_quietly` is running on this thread, and its caller vouches for both.
        Binding::One(method) => unsafe {
            ((**jni).v1_2.RegisterNatives)(jni, class, &raw const method, 1);
        },
        // SAFETY: the class is a live reference, and the method has no arguments.
        Binding::Originals => unsafe { call_static(jni, class, c"registerNatives", c"()V", &[]) },
    }
}

/// Gives the boot loader a class with these native methods, each a name and a descriptor. Returns a local reference.
///
/// # Safety
/// `jni` must be the calling thread's own environment, without a pending exception.
pub unsafe fn define_natives(
    jni: *mut JNIEnv,
    name: &CStr,
    methods: &[(&CStr, &CStr)],
) -> Result<jclass, JvmtiError> {
    let methods = Vec::from_iter(
        methods
            .iter()
            .map(|(name, descriptor)| (name.to_bytes(), descriptor.to_bytes())),
    );
    let (file, boot_loader) = (class_of_natives(name.to_bytes(), &methods), ptr::null_mut());
    // SAFETY: the caller vouches for the environment. The name ends in a NUL, and `file` has that many bytes.
    let class = unsafe {
        ((**jni).v1_2.DefineClass)(
            jni,
            name.as_ptr(),
            boot_loader,
            file.as_ptr().cast(),
            file.len() as jsize,
        )
    };
    // SAFETY: only our call can have thrown.
    unsafe { check(jni, "DefineClass") }.map(|()| class)
}
