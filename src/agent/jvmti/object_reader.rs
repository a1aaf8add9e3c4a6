//! Reading a word of an object by its offset, which JNI itself cannot.

use jni::sys::{JNIEnv, jmethodID, jobject, jvalue};

use super::boot_caller::check;
use super::{JClass, Jvmti, JvmtiError};

/// The JDK's `Unsafe`, and its method `getLong`.
pub struct ObjectReader {
    /// A global reference, which is never deleted.
    instance: jobject,
    get_long: jmethodID,
}

// SAFETY: a global reference, and the id of a method of the boot loader's, are valid on every thread
// for good.
unsafe impl Send for ObjectReader {}
// SAFETY: the same holds here, and neither is ever changed.
unsafe impl Sync for ObjectReader {}

impl Jvmti {
    /// `None` if this JDK has no such class or method.
    pub fn new_object_reader(self) -> Option<ObjectReader> {
        let mut reader = None;
        let found = self.in_local_frame("FindClass", |jni| {
            // SAFETY: this is the thread's own environment, and we are called with no exception.
            reader = Some(unsafe { find_reader(jni) }?);
            Ok(())
        });
        found
            .ok()
            .and(reader.filter(|reader| !reader.instance.is_null()))
    }

    /// Reads a word of the `java.lang.Class` object itself. The read runs a native method, so it
    /// fails if the thread's stack is nearly used up.
    ///
    /// # Safety
    /// Every such object must have an aligned word at `offset`.
    pub unsafe fn read_word_in_class(
        self,
        reader: &ObjectReader,
        class: JClass,
        offset: u32,
    ) -> Option<usize> {
        let jni = self.jni()?;
        // SAFETY: this is the thread's own environment, whose table never changes under a call.
        let functions = unsafe { &(**jni).v1_2 };
        // SAFETY: the same holds here.
        if unsafe { (functions.ExceptionCheck)(jni) } {
            return None;
        }
        let arguments = [jvalue { l: class.raw }, jvalue { j: offset.into() }];
        // SAFETY: the method is one of that instance, and takes an object and an offset. `class` is
        // a live reference, and the caller vouches for the offset.
        let word = unsafe {
            (functions.CallLongMethodA)(jni, reader.instance, reader.get_long, arguments.as_ptr())
        };
        // SAFETY: no exception was pending before our call.
        unsafe { check(jni, "CallLongMethod") }.ok()?;
        Some(word as usize)
    }
}

/// # Safety
/// `jni` must be the calling thread's own environment, without a pending exception.
unsafe fn find_reader(jni: *mut JNIEnv) -> Result<ObjectReader, JvmtiError> {
    // SAFETY: the table of a thread's environment never changes under a call.
    let functions = unsafe { &(**jni).v1_2 };
    // SAFETY: the caller vouches for the environment, and only our calls run meanwhile.
    let check = |function| unsafe { check(jni, function) };

    // SAFETY: the name ends in a NUL.
    let class = unsafe { (functions.FindClass)(jni, c"jdk/internal/misc/Unsafe".as_ptr()) };
    check("FindClass")?;
    let (name, descriptor) = (c"getLong", c"(Ljava/lang/Object;J)J");
    // SAFETY: without an exception, `class` is a live reference. Both strings end in a NUL.
    let get_long =
        unsafe { (functions.GetMethodID)(jni, class, name.as_ptr(), descriptor.as_ptr()) };
    check("GetMethodID")?;
    let (name, descriptor) = (c"theUnsafe", c"Ljdk/internal/misc/Unsafe;");
    // SAFETY: the same holds here.
    let field =
        unsafe { (functions.GetStaticFieldID)(jni, class, name.as_ptr(), descriptor.as_ptr()) };
    check("GetStaticFieldID")?;
    // SAFETY: the field is a static one of that class, and holds a reference.
    let local = unsafe { (functions.GetStaticObjectField)(jni, class, field) };
    // SAFETY: `local` is a live reference, or null.
    let instance = unsafe { (functions.NewGlobalRef)(jni, local) };
    Ok(ObjectReader { instance, get_long })
}
