//! The few methods of the JDK that we call from a [`LocalFrame`]. None of them waits for an application thread.

use std::ffi::CStr;
use std::ptr;

use jni::sys::{jmethodID, jvalue};

use super::fields::allocating;
use super::{BootClass, JObject, JThread, LocalFrame};

static UNSAFE: BootClass = BootClass::new(c"jdk.internal.misc.Unsafe");
pub static HASH_MAP: BootClass = BootClass::new(c"java.util.concurrent.ConcurrentHashMap");
pub static THREAD_SNAPSHOT: BootClass = BootClass::new(c"jdk.internal.vm.ThreadSnapshot");

impl<'frame> LocalFrame<'frame> {
    /// The size of a `ConcurrentHashMap`.
    pub fn size_of_map(self, map: JObject) -> Option<usize> {
        self.is_instance(map, &HASH_MAP).then_some(())?;
        let method = self.method(&HASH_MAP, c"size", c"()I")?;
        // SAFETY: the method is one of this live object, and takes no arguments.
        let size =
            unsafe { ((**self.jni).v1_2.CallIntMethodA)(self.jni, map.raw, method, ptr::null()) };
        self.has_succeeded().and(size.try_into().ok())
    }

    /// Where an instance field lies in its object.
    pub fn offset_of(self, class: &BootClass, field: &CStr) -> Option<u16> {
        // A field that this JDK lacks is no sign of a full heap.
        allocating(|| Some(self.ask_for_offset(class, field)))?
    }

    fn ask_for_offset(self, class: &BootClass, field: &CStr) -> Option<u16> {
        let (instance, method) = self.method_of_unsafe(
            c"objectFieldOffset",
            c"(Ljava/lang/Class;Ljava/lang/String;)J",
        )?;
        // SAFETY: the name ends in a NUL.
        let name = unsafe { ((**self.jni).v1_2.NewStringUTF)(self.jni, field.as_ptr()) };
        self.has_succeeded()?;
        let arguments = [
            jvalue {
                l: self.find(class)?,
            },
            jvalue { l: name },
        ];
        // SAFETY: the method is one of this live object, and takes these arguments.
        let offset = unsafe {
            ((**self.jni).v1_2.CallLongMethodA)(self.jni, instance.raw, method, arguments.as_ptr())
        };
        self.has_succeeded().and(offset.try_into().ok())
    }

    pub fn class_object(self, class: &BootClass) -> Option<JObject<'frame>> {
        self.local(self.find(class)?)
    }

    /// Fills `bytes` from an object. No collection moves the object meanwhile.
    ///
    /// # Safety
    /// The object must have that many bytes from `offset` on.
    pub unsafe fn copy_from(self, object: JObject, offset: usize, bytes: &mut [u8]) -> Option<()> {
        let (instance, method) = self.method_of_unsafe(
            c"copyMemory0",
            c"(Ljava/lang/Object;JLjava/lang/Object;JJ)V",
        )?;
        let number = |number: usize| jvalue { j: number as i64 };
        let target = bytes.as_mut_ptr().expose_provenance();
        let arguments = [
            jvalue { l: object.raw },
            number(offset),
            jvalue { l: ptr::null_mut() },
            number(target),
            number(bytes.len()),
        ];
        // SAFETY: the method is one of this live object, and takes these arguments. Without an object, it writes to that
        // address, which has room. The caller vouches for the source.
        unsafe {
            ((**self.jni).v1_2.CallVoidMethodA)(self.jni, instance.raw, method, arguments.as_ptr());
        };
        self.has_succeeded()
    }

    /// The first word of an object.
    pub fn mark_of(self, object: JObject) -> Option<usize> {
        let mut word = [0; size_of::<usize>()];
        // SAFETY: every object starts with a word.
        unsafe { self.copy_from(object, 0, &mut word) }?;
        Some(usize::from_ne_bytes(word))
    }

    /// What a thread dump of JDK 25 has of one thread. It holds up only that thread.
    pub fn snapshot_of(self, thread: JThread) -> Option<JObject<'frame>> {
        // Later releases also ask whether locks are wanted.
        const DESCRIPTORS: [&CStr; 2] = [
            c"(Ljava/lang/Thread;)Ljdk/internal/vm/ThreadSnapshot;",
            c"(Ljava/lang/Thread;Z)Ljdk/internal/vm/ThreadSnapshot;",
        ];
        let class = self.find(&THREAD_SNAPSHOT)?;
        let snapshot = allocating(|| {
            let method = DESCRIPTORS.into_iter().find_map(|descriptor| {
                // SAFETY: the class is a live reference, and both strings end in a NUL.
                let method = unsafe {
                    ((**self.jni).v1_2.GetStaticMethodID)(
                        self.jni,
                        class,
                        c"create".as_ptr(),
                        descriptor.as_ptr(),
                    )
                };
                self.has_succeeded().map(|()| method)
            })?;
            let arguments = [jvalue { l: thread.raw }, jvalue { z: true }];
            // SAFETY: the method is a static one of that class, and takes the first or both of these arguments.
            let snapshot = unsafe {
                ((**self.jni).v1_2.CallStaticObjectMethodA)(
                    self.jni,
                    class,
                    method,
                    arguments.as_ptr(),
                )
            };
            self.has_succeeded().map(|()| snapshot)
        });
        self.local(snapshot?)
    }

    fn method_of_unsafe(
        self,
        name: &CStr,
        descriptor: &CStr,
    ) -> Option<(JObject<'frame>, jmethodID)> {
        let instance = self.static_object(&UNSAFE, c"theUnsafe", c"Ljdk/internal/misc/Unsafe;")?;
        Some((instance, self.method(&UNSAFE, name, descriptor)?))
    }

    fn method(self, class: &BootClass, name: &CStr, descriptor: &CStr) -> Option<jmethodID> {
        let class = self.find(class)?;
        // SAFETY: the class is a live reference, and both strings end in a NUL.
        let method = unsafe {
            ((**self.jni).v1_2.GetMethodID)(self.jni, class, name.as_ptr(), descriptor.as_ptr())
        };
        self.has_succeeded().map(|()| method)
    }
}
