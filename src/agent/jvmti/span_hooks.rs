//! The class with the native methods that rewritten code calls.

use std::ffi::{CStr, c_void};

use jni::sys::{JNIEnv, JNINativeMethod, jboolean, jclass, jint, jlong, jstring};

use super::boot_caller::{Binding, bind_quietly, define_natives};
use super::callbacks::deliver;
use super::{Jvmti, JvmtiError};
use crate::model::{LONGEST_SPAN_NAME, SpanId};
use crate::reader::from_modified_utf8;

/// Every class loader leaves `java.*` to the boot loader, and every module can read `java.lang`.
pub const HOOK_CLASS: &CStr = c"java/lang/JitprofSpans";

/// A native method of [`HOOK_CLASS`].
#[derive(Clone, Copy)]
pub struct Hook {
    pub name: &'static CStr,
    pub descriptor: &'static CStr,
    function: *const (),
}

impl Hook {
    pub const CALL: Self = Self::new(c"call", c"(I)V", call as _);
    pub const RETURN: Self = Self::new(c"returned", c"(I)V", returned as _);
    pub const OPEN: Self = Self::new(c"open", c"()J", open as _);
    pub const CLOSE: Self = Self::new(c"close", c"(JLjava/lang/String;)V", close as _);
    pub const ENTER: Self = Self::new(c"enter", c"(J)V", enter as _);
    pub const LEAVE: Self = Self::new(c"leave", c"(J)V", leave as _);
    pub const SCOPE: Self = Self::new(c"scope", c"(Ljava/lang/String;)V", scope as _);
    pub const END: Self = Self::new(
        c"ended",
        c"(Ljava/lang/String;Ljava/lang/String;Ljava/lang/String;Ljava/lang/String;ZJ)V",
        ended as _,
    );
    const ALL: [Self; 8] = [
        Self::CALL,
        Self::RETURN,
        Self::OPEN,
        Self::CLOSE,
        Self::ENTER,
        Self::LEAVE,
        Self::SCOPE,
        Self::END,
    ];

    const fn new(name: &'static CStr, descriptor: &'static CStr, function: *const ()) -> Self {
        Self {
            name,
            descriptor,
            function,
        }
    }
}

pub struct TelemetrySpan<'a> {
    pub name: &'a str,
    pub id: SpanId,
    pub trace: u128,
    pub parent: SpanId,
    pub nanoseconds: u64,
}

/// Each method runs on the thread of the application that has called the hook, and must not call the JVM.
pub trait SpanListener: Sync {
    // A traced method has the number that its code was given.
    fn on_call(&self, method: u16);
    fn on_return(&self, method: u16);

    // These are of our Java library.
    fn on_open(&self) -> SpanId;
    fn on_close(&self, span: SpanId, name: &str);
    fn on_enter(&self, span: SpanId);
    fn on_leave(&self, span: SpanId);

    // These are of OpenTelemetry.
    fn on_scope(&self, span: SpanId);
    fn on_end(&self, span: &TelemetrySpan);
}

impl Jvmti {
    /// This can succeed only once.
    pub fn define_span_hooks(self) -> Result<(), JvmtiError> {
        self.in_local_frame("DefineClass", |jni| {
            // SAFETY: this is the thread's own environment, and no Java code has run that could have left an exception.
            let class = unsafe {
                define_natives(
                    jni,
                    HOOK_CLASS,
                    &Hook::ALL.map(|hook| (hook.name, hook.descriptor)),
                )
            }?;
            Hook::ALL.iter().try_for_each(|hook| {
                let method = JNINativeMethod {
                    name: hook.name.as_ptr().cast_mut(),
                    signature: hook.descriptor.as_ptr().cast_mut(),
                    fnPtr: hook.function.cast::<c_void>().cast_mut(),
                };
                // SAFETY: the class is live and has that method. The function suits its descriptor, and is never unloaded.
                unsafe { bind_quietly(jni, class, Binding::One(method)) }
            })
        })
    }
}

/// Room for so many characters in modified UTF-8, and a NUL.
const fn room_for(characters: usize) -> usize {
    3 * characters + 1
}

/// As much of the string as is sure to fit. Null is empty.
///
/// # Safety
/// `jni` must be the calling thread's own environment, and `text` null or a live reference to a string.
unsafe fn read<const N: usize>(jni: *mut JNIEnv, text: jstring, buffer: &mut [u8; N]) -> &[u8] {
    if !text.is_null() {
        // SAFETY: the caller vouches for both. The region lies in the string, and the buffer has room for it and a NUL.
        unsafe {
            let count = ((**jni).v1_2.GetStringLength)(jni, text).min(((N - 1) / 3) as jint);
            ((**jni).v1_2.GetStringUTFRegion)(jni, text, 0, count, buffer.as_mut_ptr().cast());
        }
    }
    CStr::from_bytes_until_nul(buffer).map_or(&[], CStr::to_bytes)
}

/// 0 unless the string is a hexadecimal number.
///
/// # Safety
/// As for [`read`].
unsafe fn read_id(jni: *mut JNIEnv, text: jstring) -> u128 {
    let mut buffer = [0; room_for(32)];
    // SAFETY: the caller vouches for both.
    let digits = str::from_utf8(unsafe { read(jni, text, &mut buffer) });
    digits
        .ok()
        .and_then(|digits| u128::from_str_radix(digits, 16).ok())
        .unwrap_or_default()
}

extern "C" fn call(_: *mut JNIEnv, _: jclass, method: jint) {
    deliver(|to| to.spans.on_call(method as u16));
}

extern "C" fn returned(_: *mut JNIEnv, _: jclass, method: jint) {
    deliver(|to| to.spans.on_return(method as u16));
}

extern "C" fn open(_: *mut JNIEnv, _: jclass) -> jlong {
    let mut span = SpanId::NONE;
    deliver(|to| span = to.spans.on_open());
    span.0 as jlong
}

unsafe extern "C" fn close(jni: *mut JNIEnv, _: jclass, span: jlong, name: jstring) {
    let mut buffer = [0; room_for(LONGEST_SPAN_NAME)];
    // SAFETY: the JVM passes the thread's environment, and arguments that fit the descriptor.
    let name = unsafe { read(jni, name, &mut buffer) };
    deliver(|to| {
        to.spans
            .on_close(SpanId(span as u64), &from_modified_utf8(name));
    });
}

extern "C" fn enter(_: *mut JNIEnv, _: jclass, span: jlong) {
    deliver(|to| to.spans.on_enter(SpanId(span as u64)));
}

extern "C" fn leave(_: *mut JNIEnv, _: jclass, span: jlong) {
    deliver(|to| to.spans.on_leave(SpanId(span as u64)));
}

unsafe extern "C" fn scope(jni: *mut JNIEnv, _: jclass, span: jstring) {
    // SAFETY: the JVM passes the thread's environment, and arguments that fit the descriptor.
    let span = unsafe { read_id(jni, span) };
    deliver(|to| to.spans.on_scope(SpanId(span as u64)));
}

unsafe extern "C" fn ended(
    jni: *mut JNIEnv,
    _: jclass,
    name: jstring,
    id: jstring,
    trace: jstring,
    parent: jstring,
    is_parent_remote: jboolean,
    nanoseconds: jlong,
) {
    let mut buffer = [0; room_for(LONGEST_SPAN_NAME)];
    // SAFETY: the JVM passes the thread's environment, and arguments that fit the descriptor.
    let (name, [id, trace, parent]) = unsafe {
        (
            read(jni, name, &mut buffer),
            [id, trace, parent].map(|text| read_id(jni, text)),
        )
    };
    deliver(|to| {
        to.spans.on_end(&TelemetrySpan {
            name: &from_modified_utf8(name),
            id: SpanId(id as u64),
            trace,
            parent: if is_parent_remote {
                SpanId::NONE
            } else {
                SpanId(parent as u64)
            },
            nanoseconds: nanoseconds.max(0) as u64,
        });
    });
}
