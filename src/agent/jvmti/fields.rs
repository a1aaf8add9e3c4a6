//! Reading the fields of the JDK's own objects, whatever their access.
//!
//! Each read checks the object's class and the field's type. None initialises a class or allocates on the Java heap, once the
//! class has been found.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

use jni::sys::{JNI_OK, JNIEnv, jclass, jfieldID, jobject, jvalue};

use super::boot_caller::check;
use super::foreign::JvmtiArray;
use super::references::Local;
use super::{JObject, JThread, Jvmti, call, sys};
use crate::agent::atomic_time::AtomicTime;
use crate::base::Time;
use crate::sys::clock;

/// HotSpot has room for any number of local references. Asking for its limit only keeps -Xcheck:jni from warning of them.
const FRAME_CAPACITY: i32 = 65_536;

pub static THREAD: BootClass = BootClass::new(c"java.lang.Thread");
static OBJECT_ARRAY: BootClass = BootClass::new(c"[Ljava.lang.Object;");

/// Until this time, we make no call that allocates on the Java heap.
static ALLOCATION_BARRED_UNTIL: AtomicTime = AtomicTime::origin();

/// An exiting JVM has stopped its concurrent collector, so on a full heap an allocation would wait for good.
pub fn bar_allocations_for_good() {
    ALLOCATION_BARRED_UNTIL.store(Time::NEVER);
}

/// Makes a call that allocates. One that fails may have cost a full collection, so no other follows for a while.
pub(super) fn allocating<T>(call: impl FnOnce() -> Option<T>) -> Option<T> {
    const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
    if clock::now() < ALLOCATION_BARRED_UNTIL.load() {
        return None;
    }
    call().or_else(|| {
        ALLOCATION_BARRED_UNTIL.raise_to(clock::now() + PAUSE_AFTER_FAILURE);
        None
    })
}

/// A class of the boot loader, which is found when it is first needed.
pub struct BootClass {
    name: &'static CStr,
    /// The bits of a global reference, which is never deleted.
    reference: OnceLock<usize>,
}

pub struct Field {
    class: &'static BootClass,
    name: &'static CStr,
    signature: &'static CStr,
    /// The bits of its id. `None` if this JDK lacks the field.
    id: OnceLock<Option<usize>>,
}

impl BootClass {
    /// `name` has dots.
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            reference: OnceLock::new(),
        }
    }

    pub const fn field(&'static self, name: &'static CStr, signature: &'static CStr) -> Field {
        Field {
            class: self,
            name,
            signature,
            id: OnceLock::new(),
        }
    }
}

/// A frame for local references, on a thread that has no exception pending. They all end with it.
#[derive(Clone, Copy)]
pub struct LocalFrame<'frame> {
    pub jvm: Jvmti,
    pub(super) jni: *mut JNIEnv,
    lifetime: PhantomData<&'frame ()>,
}

impl Jvmti {
    /// `None` on a thread that the JVM does not know, or that has an exception pending. `work` must not call this again
    /// and then use its own frame.
    pub fn with_frame<T>(self, work: impl FnOnce(LocalFrame) -> T) -> Option<T> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment.
        let functions = unsafe { &(**jni).v1_2 };
        // SAFETY: the same holds here.
        if unsafe {
            (functions.ExceptionCheck)(jni)
                || (functions.PushLocalFrame)(jni, FRAME_CAPACITY) != JNI_OK
        } {
            return None;
        }
        let result = work(LocalFrame {
            jvm: self,
            jni,
            lifetime: PhantomData,
        });
        // SAFETY: this pops the frame that we pushed. The lifetime has kept its references out of the result.
        unsafe { (functions.PopLocalFrame)(jni, ptr::null_mut()) };
        Some(result)
    }
}

impl<'frame> JThread<'frame> {
    pub fn as_object(self) -> JObject<'frame> {
        Local::new(self.raw)
    }
}

impl<'frame> LocalFrame<'frame> {
    /// Every platform thread that the application can see.
    pub fn platform_threads(self) -> Vec<JThread<'frame>> {
        let (mut count, mut threads) = (0, ptr::null_mut());
        // SAFETY: both places for results are valid.
        if unsafe { call!(self.jvm, GetAllThreads, &mut count, &mut threads) }.is_err() {
            return Vec::new();
        }
        // SAFETY: JVMTI has just allocated `count` references for us.
        let threads = unsafe { JvmtiArray::new(self.jvm, threads, count) };
        threads
            .as_slice()
            .iter()
            .map(|&thread| Local::new(thread))
            .collect()
    }

    pub fn as_thread(self, object: JObject<'frame>) -> Option<JThread<'frame>> {
        self.is_instance(object, &THREAD)
            .then(|| Local::new(object.raw))
    }

    /// The number that `Thread.getId` gives.
    pub fn id_of(self, thread: JThread) -> Option<i64> {
        static ID: Field = THREAD.field(c"tid", c"J");
        self.long_in(thread.as_object(), &ID)
    }

    pub fn is_same(self, first: JObject, second: JObject) -> bool {
        // SAFETY: this is the thread's own environment, and both references are live.
        unsafe { ((**self.jni).v1_2.IsSameObject)(self.jni, first.raw, second.raw) }
    }

    pub fn is_instance(self, object: JObject, class: &BootClass) -> bool {
        let Some(class) = self.find(class) else {
            return false;
        };
        // SAFETY: this is the thread's own environment, and both references are live.
        unsafe { ((**self.jni).v1_2.IsInstanceOf)(self.jni, object.raw, class) }
    }

    pub fn is_initialized(self, class: &BootClass) -> bool {
        let mut status = 0;
        let is_told = self.find(class).is_some_and(|class| {
            // SAFETY: the reference is live, and `status` is a valid place for the result.
            unsafe { call!(self.jvm, GetClassStatus, class, &mut status) }.is_ok()
        });
        is_told && status as u32 & sys::JVMTI_CLASS_STATUS_INITIALIZED != 0
    }

    /// `None` for null, and if the object has no such field.
    pub fn object_in(self, object: JObject, field: &Field) -> Option<JObject<'frame>> {
        let id = self.id_in(object, field, b"L[")?;
        // SAFETY: the id is that of a reference field of this live object.
        self.local(unsafe { ((**self.jni).v1_2.GetObjectField)(self.jni, object.raw, id) })
    }

    pub fn int_in(self, object: JObject, field: &Field) -> Option<i32> {
        let id = self.id_in(object, field, b"I")?;
        // SAFETY: the id is that of an `int` field of this live object.
        Some(unsafe { ((**self.jni).v1_2.GetIntField)(self.jni, object.raw, id) })
    }

    pub fn long_in(self, object: JObject, field: &Field) -> Option<i64> {
        let id = self.id_in(object, field, b"J")?;
        // SAFETY: the id is that of a `long` field of this live object.
        Some(unsafe { ((**self.jni).v1_2.GetLongField)(self.jni, object.raw, id) })
    }

    /// `None` until the class has been initialised.
    pub fn static_object(
        self,
        class: &BootClass,
        name: &CStr,
        signature: &CStr,
    ) -> Option<JObject<'frame>> {
        signature
            .to_bytes()
            .first()
            .filter(|&kind| b"L[".contains(kind))?;
        let (class, id) = self.static_id(class, name, signature)?;
        // SAFETY: the id is that of a static reference field of this live class.
        self.local(unsafe { ((**self.jni).v1_2.GetStaticObjectField)(self.jni, class, id) })
    }

    pub fn static_int(self, class: &BootClass, name: &CStr) -> Option<i32> {
        let (class, id) = self.static_id(class, name, c"I")?;
        // SAFETY: the id is that of a static `int` field of this live class.
        Some(unsafe { ((**self.jni).v1_2.GetStaticIntField)(self.jni, class, id) })
    }

    /// The length of an array of objects, and a function that gives its elements.
    pub fn elements_of(
        self,
        array: JObject<'frame>,
    ) -> Option<(usize, impl Fn(usize) -> Option<JObject<'frame>>)> {
        self.is_instance(array, &OBJECT_ARRAY).then_some(())?;
        // SAFETY: this is a live array.
        let length = unsafe { ((**self.jni).v1_2.GetArrayLength)(self.jni, array.raw) } as usize;
        let element = move |index: usize| {
            // SAFETY: this is a live array of objects, and has that index.
            let get = || unsafe {
                ((**self.jni).v1_2.GetObjectArrayElement)(self.jni, array.raw, index as i32)
            };
            self.local((index < length).then(get)?)
        };
        Some((length, element))
    }

    pub(super) fn local(self, object: jobject) -> Option<JObject<'frame>> {
        (!object.is_null()).then(|| Local::new(object))
    }

    /// Takes the exception of our last call, if it has thrown one.
    pub(super) fn has_succeeded(self) -> Option<()> {
        // SAFETY: this is the thread's own environment, and no exception was pending when the frame began.
        unsafe { check(self.jni, "") }.ok()
    }

    /// `kinds` are the letters with which the field's signature may start.
    fn id_in(self, object: JObject, field: &Field, kinds: &[u8]) -> Option<jfieldID> {
        if !kinds.contains(field.signature.to_bytes().first()?)
            || !self.is_instance(object, field.class)
        {
            return None;
        }
        // Waiting for another thread's lookup could be waiting for one that is suspended.
        if field.id.get().is_none() {
            let class = self.find(field.class)?;
            // SAFETY: the class is a live reference, and both strings end in a NUL.
            let id = unsafe {
                ((**self.jni).v1_2.GetFieldID)(
                    self.jni,
                    class,
                    field.name.as_ptr(),
                    field.signature.as_ptr(),
                )
            };
            let _ = field
                .id
                .set(self.has_succeeded().map(|()| id.expose_provenance()));
        }
        field.id.get()?.map(ptr::with_exposed_provenance_mut)
    }

    fn static_id(
        self,
        class: &BootClass,
        name: &CStr,
        signature: &CStr,
    ) -> Option<(jclass, jfieldID)> {
        let class = self.find(class).filter(|_| self.is_initialized(class))?;
        // SAFETY: the class is a live reference, and both strings end in a NUL.
        let id = unsafe {
            ((**self.jni).v1_2.GetStaticFieldID)(self.jni, class, name.as_ptr(), signature.as_ptr())
        };
        self.has_succeeded().map(|()| (class, id))
    }

    /// A reference that is live for good. A failure is not remembered, since a full heap can cause it, so callers do not ask
    /// for a class that their JDK lacks.
    pub(super) fn find(self, class: &BootClass) -> Option<jclass> {
        if class.reference.get().is_none() {
            let _ = class
                .reference
                .set(allocating(|| self.load(class.name))?.expose_provenance());
        }
        class
            .reference
            .get()
            .map(|&bits| ptr::with_exposed_provenance_mut(bits))
    }

    /// JNI's `FindClass` would initialise the class, and ask the application's loader for it.
    fn load(self, name: &CStr) -> Option<jclass> {
        const FOR_NAME: &CStr = c"(Ljava/lang/String;ZLjava/lang/ClassLoader;)Ljava/lang/Class;";
        // SAFETY: this is the thread's own environment.
        let functions = unsafe { &(**self.jni).v1_2 };
        // SAFETY: the name ends in a NUL.
        let text = unsafe { (functions.NewStringUTF)(self.jni, name.as_ptr()) };
        self.has_succeeded()?;
        // SAFETY: without an exception, `text` is a live reference, and so is its class.
        let of_classes = unsafe {
            (functions.GetObjectClass)(self.jni, (functions.GetObjectClass)(self.jni, text))
        };
        // SAFETY: the class is a live reference, and both strings end in a NUL.
        let method = unsafe {
            (functions.GetStaticMethodID)(
                self.jni,
                of_classes,
                c"forName".as_ptr(),
                FOR_NAME.as_ptr(),
            )
        };
        self.has_succeeded()?;
        let arguments = [
            jvalue { l: text },
            jvalue { z: false },
            jvalue { l: ptr::null_mut() },
        ];
        // SAFETY: the method is a static one of that class, and takes these arguments.
        let class = unsafe {
            (functions.CallStaticObjectMethodA)(self.jni, of_classes, method, arguments.as_ptr())
        };
        self.has_succeeded()?;
        // SAFETY: without an exception, `class` is a live reference.
        Some(unsafe { (functions.NewGlobalRef)(self.jni, class) })
            .filter(|global| !global.is_null())
    }
}
