//! Asking the JVM about threads.

use std::ffi::CStr;
use std::ptr;
use std::sync::OnceLock;

use jni::sys::{JNI_OK, JNI_VERSION_1_6, JNI_VERSION_19, JNIEnv, JavaVMAttachArgs, jfieldID};

use super::foreign::{JvmtiArray, JvmtiString, borrow_array};
use super::{JMethodId, JObject, JThread, JavaVm, Jvmti, JvmtiError, call, sys};
use crate::base::{Address, Time};

/// Beside one for each thread, a listing has at most this many local references at a time.
const SPARE_REFERENCES: i32 = 16;
/// The most characters that we keep of a thread's name.
const LONGEST_NAME: usize = 1024;

/// An instance field of a thread, which is looked up when it is first read.
struct ThreadField {
    /// The field is of `VirtualThread`, which is final, and not of `Thread`.
    is_of_virtual_thread: bool,
    name: &'static CStr,
    signature: &'static CStr,
    /// The bits of the field's `jfieldID`. `None` if this JVM lacks the field.
    id: OnceLock<Option<usize>>,
}

/// HotSpot keeps the address of its own object for the thread here.
static EETOP: ThreadField = ThreadField {
    is_of_virtual_thread: false,
    name: c"eetop",
    signature: c"J",
    id: OnceLock::new(),
};
/// While a thread is parked, this is what it waits for.
static PARK_BLOCKER: ThreadField = ThreadField {
    is_of_virtual_thread: false,
    name: c"parkBlocker",
    signature: c"Ljava/lang/Object;",
    id: OnceLock::new(),
};

static CARRIER: ThreadField = ThreadField {
    is_of_virtual_thread: true,
    name: c"carrierThread",
    signature: c"Ljava/lang/Thread;",
    id: OnceLock::new(),
};

impl Jvmti {
    /// A long name is cut. `None` while the JVM is starting.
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
        Some(name.decode().chars().take(LONGEST_NAME).collect())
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
            // HotSpot has room for any number. Asking for the room only keeps -Xcheck:jni from
            // warning of the references.
            // SAFETY: this is the thread's own environment.
            unsafe { ((**jni).v1_2.EnsureLocalCapacity)(jni, count + SPARE_REFERENCES) };
            for &thread in threads.as_slice() {
                visit(JThread::new(thread));
            }
            Ok(())
        })
    }

    fn id_of(self, field: &ThreadField, thread: JThread) -> Option<jfieldID> {
        // Waiting for another thread's lookup could be waiting for one that is suspended.
        let id = field.id.get().copied().unwrap_or_else(|| {
            let found = self
                .find_field(field, thread)
                .map(|id| id.expose_provenance());
            *field.id.get_or_init(|| found)
        });
        id.map(ptr::with_exposed_provenance_mut)
    }

    /// Finds the field through any thread. Asking for the class by name could run a class loader.
    /// The local references that this makes last until the caller's frame ends.
    fn find_field(self, field: &ThreadField, thread: JThread) -> Option<jfieldID> {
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
            class = if field.is_of_virtual_thread {
                ptr::null_mut()
            } else {
                superclass
            };
        }
        if thread_class.is_null() {
            return None;
        }

        let (name, signature) = (field.name.as_ptr(), field.signature.as_ptr());
        // SAFETY: the class is a live reference, and both strings end in a NUL.
        let field = unsafe { (functions.GetFieldID)(jni, thread_class, name, signature) };
        if field.is_null() {
            // SAFETY: this is the thread's own environment, and the exception is of our making.
            unsafe { (functions.ExceptionClear)(jni) };
            return None;
        }
        Some(field)
    }

    /// The address of HotSpot's `JavaThread`. `None` once the thread is ending.
    pub fn java_thread_of(self, thread: JThread) -> Option<Address> {
        let field = self.id_of(&EETOP, thread)?;
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, `thread` is a live reference to a
        // `java.lang.Thread`, and the id is that of a `long` field of that class.
        let pointer = unsafe { ((**jni).v1_1.GetLongField)(jni, thread.raw, field) };
        (pointer != 0).then_some(Address(pointer as u64))
    }

    /// What a parked thread waits for. The reference lasts until the caller's frame ends.
    pub fn park_blocker_of<'frame>(self, thread: JThread<'frame>) -> Option<JObject<'frame>> {
        let field = self.id_of(&PARK_BLOCKER, thread)?;
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, `thread` is a live reference to a
        // `java.lang.Thread`, and the id is that of a reference field of that class.
        let blocker = unsafe { ((**jni).v1_1.GetObjectField)(jni, thread.raw, field) };
        (!blocker.is_null()).then(|| JObject::new(blocker))
    }

    /// The platform thread that a virtual thread is mounted on. The reference lasts until the caller's frame ends.
    pub fn carrier_of<'frame>(self, thread: JThread<'frame>) -> Option<JThread<'frame>> {
        // A JVM without continuations has another class of virtual thread, which lacks the field.
        let field = self
            .is_virtual(thread)
            .then(|| self.id_of(&CARRIER, thread))??;
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, and `thread` is a live reference to a virtual thread.
        // A JVM has only one class of those, and the id is that of a reference field of that class.
        let carrier = unsafe { ((**jni).v1_1.GetObjectField)(jni, thread.raw, field) };
        (!carrier.is_null()).then(|| JThread::new(carrier))
    }

    pub fn is_virtual(self, thread: JThread) -> bool {
        let Some(jni) = self.jni() else {
            return false;
        };
        // SAFETY: this is the thread's own environment.
        if unsafe { ((**jni).v1_1.GetVersion)(jni) } < JNI_VERSION_19 {
            return false;
        }
        // SAFETY: the table of this version has the function, and `thread` is a live reference.
        unsafe { ((**jni).v19.IsVirtualThread)(jni, thread.raw) }
    }

    /// Calls `visit` with the frames of a thread, innermost first: at most `depth` of
    /// them, each as its method and the index of its bytecode. A native method's is negative.
    pub fn visit_stack(self, thread: JThread, depth: usize, mut visit: impl FnMut(JMethodId, i64)) {
        let mut frames = Vec::<sys::jvmtiFrameInfo>::with_capacity(depth);
        let mut count = 0;
        let (start, room) = (0, depth as i32);
        // SAFETY: `thread` is a live reference, and the buffer has room for that many frames.
        let result = unsafe {
            call!(
                self,
                GetStackTrace,
                thread.raw,
                start,
                room,
                frames.as_mut_ptr(),
                &mut count
            )
        };
        if result.is_ok() {
            // SAFETY: JVMTI has filled in that many.
            for frame in unsafe { borrow_array(frames.as_ptr(), count.min(room)) } {
                visit(JMethodId::new(frame.method), frame.location);
            }
        }
    }

    /// The same for several platform threads, each given by its position. This stops the world once.
    pub fn visit_stacks_together(
        self,
        threads: &[JThread],
        depth: usize,
        mut visit: impl FnMut(usize, JMethodId, i64),
    ) {
        let references = Vec::from_iter(threads.iter().map(|thread| thread.raw));
        let (count, mut stacks) = (references.len() as i32, ptr::null_mut());
        if count == 0 {
            return;
        }
        let (list, depth) = (references.as_ptr(), depth as i32);
        // SAFETY: the list has that many live references, and `stacks` is a valid place for the result.
        let result = unsafe {
            call!(
                self,
                GetThreadListStackTraces,
                count,
                list,
                depth,
                &mut stacks
            )
        };
        if result.is_err() {
            return;
        }
        // SAFETY: JVMTI has just allocated a description of each stack for us, in one block with their frames.
        let stacks = unsafe { JvmtiArray::new(self, stacks, count) };
        for (position, stack) in stacks.as_slice().iter().enumerate() {
            // SAFETY: it has that many frames.
            for frame in unsafe { borrow_array(stack.frame_buffer, stack.frame_count) } {
                visit(position, JMethodId::new(frame.method), frame.location);
            }
        }
    }

    /// Keeps a time with a thread. Unlike a thread-local variable, it moves with a virtual thread.
    pub fn store_time_in(self, thread: JThread, time: Time) {
        let bits = ptr::without_provenance(time.0 as usize);
        // SAFETY: `thread` is a live reference, and the JVM never reads through the pointer.
        let _ = unsafe { call!(self, SetThreadLocalStorage, thread.raw, bits) };
    }

    /// `Time::ORIGIN` until a time has been stored.
    pub fn time_stored_in(self, thread: JThread) -> Time {
        let mut bits = ptr::null_mut();
        // SAFETY: `thread` is a live reference, and `bits` is a valid place for the result.
        let _ = unsafe { call!(self, GetThreadLocalStorage, thread.raw, &mut bits) };
        Time(bits.addr() as u64)
    }

    /// Makes the calling thread known to the JVM, which it must not be before. It is then a daemon
    /// thread with this name.
    pub fn attach_this_thread(self, name: &CStr) -> Option<Attachment> {
        let JavaVm(vm) = self.vm;
        let mut arguments = JavaVMAttachArgs {
            version: JNI_VERSION_1_6,
            name: name.as_ptr().cast_mut(),
            group: ptr::null_mut(),
        };
        let mut env = ptr::null_mut();
        // SAFETY: the JVM only reads the arguments, and `env` is a valid place for the result.
        let status = unsafe {
            ((**vm).v1_4.AttachCurrentThreadAsDaemon)(vm, &mut env, (&raw mut arguments).cast())
        };
        (status == JNI_OK).then(|| Attachment(self.vm))
    }
}

/// Proof that the JVM knows the calling thread. A thread that ended while attached would crash the
/// JVM, so dropping the attachment detaches the thread. An attachment cannot move to another
/// thread.
pub struct Attachment(JavaVm);

impl Drop for Attachment {
    fn drop(&mut self) {
        let JavaVm(vm) = self.0;
        // SAFETY: this thread is attached, and has no Java frames.
        unsafe { ((**vm).v1_1.DetachCurrentThread)(vm) };
    }
}
