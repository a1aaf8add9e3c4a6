//! Asking the JVM about threads.

use std::marker::PhantomData;
use std::ptr;

use jni::sys::{JNIEnv, jfieldID};

use super::foreign::{JvmtiArray, JvmtiString};
use super::{Jvmti, JvmtiError, call, sys};
use crate::base::Address;

/// Beside one for each thread, a listing has at most this many local references at a time.
const SPARE_REFERENCES: i32 = 16;

/// A thread, kept alive by a local reference for the length of a callback or closure.
#[derive(Clone, Copy)]
pub struct JThread<'frame> {
    raw: sys::jthread,
    frame: PhantomData<&'frame ()>,
}

impl JThread<'_> {
    /// The result must not be used once the local reference `raw` has ended.
    pub(super) fn new(raw: sys::jthread) -> Self {
        Self {
            raw,
            frame: PhantomData,
        }
    }
}

/// The field `eetop` of `java.lang.Thread`, in which HotSpot keeps its own object for the thread.
#[derive(Clone, Copy)]
pub struct EetopField(jfieldID);

impl Jvmti {
    /// `None` while the JVM is starting.
    pub fn thread_name(self, thread: JThread) -> Option<String> {
        // SAFETY: the struct holds only numbers and pointers, for which zero is valid.
        let mut info: sys::jvmtiThreadInfo = unsafe { std::mem::zeroed() };
        // SAFETY: `thread` is a live reference, and `info` is a valid place for the result.
        unsafe { call!(self, GetThreadInfo, thread.raw, &mut info) }.ok()?;
        // SAFETY: JVMTI has just allocated the string for us.
        let name = unsafe { JvmtiString::new(self, info.name) };
        for reference in [info.thread_group, info.context_class_loader] {
            if !reference.is_null() {
                // SAFETY: JVMTI has made this local reference for us, and we have no use for it.
                unsafe { self.delete_local_ref(reference) };
            }
        }
        Some(name.decode().into_owned())
    }

    /// Calls `visit` with every platform thread that the application can see.
    pub fn for_each_thread(self, mut visit: impl FnMut(JThread)) -> Result<(), JvmtiError> {
        self.in_local_frame("GetAllThreads", |jni| {
            let mut count = 0;
            let mut threads = ptr::null_mut();
            // SAFETY: both places for results are valid.
            unsafe { call!(self, GetAllThreads, &mut count, &mut threads) }?;
            // SAFETY: JVMTI has just allocated `count` references for us.
            let threads = unsafe { JvmtiArray::new(self, threads, count) };
            // HotSpot has room for any number. This only keeps -Xcheck:jni from warning of them.
            // SAFETY: this is the thread's own environment.
            unsafe { ((**jni).v1_2.EnsureLocalCapacity)(jni, count + SPARE_REFERENCES) };
            for &thread in threads.as_slice() {
                visit(JThread::new(thread));
            }
            Ok(())
        })
    }

    /// Finds the field through any thread. Asking for the class by name could run a class loader.
    /// The local references that this makes last until the caller's frame ends.
    pub fn find_eetop_field(self, thread: JThread) -> Option<EetopField> {
        let jni: *mut JNIEnv = self.jni()?;
        // SAFETY: this is the thread's own environment, whose table never changes under a call.
        let functions = unsafe { &(**jni).v1_2 };

        // A subclass may have a field of the same name, so we climb to the class below `Object`.
        let mut thread_class = ptr::null_mut();
        // SAFETY: `thread` is a live reference.
        let mut class = unsafe { (functions.GetObjectClass)(jni, thread.raw) };
        while !class.is_null() {
            // SAFETY: `class` is a live reference.
            let superclass = unsafe { (functions.GetSuperclass)(jni, class) };
            if !superclass.is_null() {
                thread_class = class;
            }
            class = superclass;
        }
        if thread_class.is_null() {
            return None;
        }

        let (name, signature) = (c"eetop".as_ptr(), c"J".as_ptr());
        // SAFETY: the class is a live reference, and both strings end in a NUL.
        let field = unsafe { (functions.GetFieldID)(jni, thread_class, name, signature) };
        if field.is_null() {
            // SAFETY: this is the thread's own environment, and the exception is of our making.
            unsafe { (functions.ExceptionClear)(jni) };
            return None;
        }
        Some(EetopField(field))
    }

    /// The address of HotSpot's `JavaThread`. `None` once the thread is ending.
    pub fn java_thread_of(self, thread: JThread, field: EetopField) -> Option<Address> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, `thread` is a live reference to a
        // `java.lang.Thread`, and the id is that of a `long` field of that class.
        let pointer = unsafe { ((**jni).v1_1.GetLongField)(jni, thread.raw, field.0) };
        (pointer != 0).then_some(Address(pointer as u64))
    }
}
