//! Asking the JVM about methods and classes.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ptr;

use jni::sys::{JNI_VERSION_1_6, JNIEnv, jclass, jmethodID};

use super::{Error, Jvmti, call, sys};
use crate::java::names::{Style, method_name, set_source_path, stable_class_name};

/// A `jmethodID` that the JVM gave us.
///
/// Pass it to the JVM only while something keeps its class alive: the event that named it, or a
/// `Class` that we hold. An id does not do that itself. Under a concurrent collector, the JVM can
/// answer for a class that it is about to unload, and then reads freed memory (JDK-8339725). An id
/// that is kept longer serves only for comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct MethodId(usize);

impl MethodId {
    pub(super) fn new(id: jmethodID) -> Self {
        Self(id.expose_provenance())
    }

    fn raw(self) -> jmethodID {
        ptr::with_exposed_provenance_mut(self.0)
    }

    pub fn address(self) -> usize {
        self.0
    }
}

/// A class, kept alive by a local reference for the length of a callback or closure.
#[derive(Clone, Copy)]
pub struct Class<'frame>(pub(super) jclass, pub(super) PhantomData<&'frame ()>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MethodInfo {
    /// With slashes, and the same from run to run.
    pub class: String,
    pub name: String,
    pub descriptor: String,
    /// Below its package's folder. Empty if unknown.
    pub file: String,
}

impl MethodInfo {
    /// `name` is a class's internal name or its signature. `source_file` is empty if the class
    /// names none.
    pub fn set_class(&mut self, name: &str, source_file: &str) {
        self.class.replace_range(.., &stable_class_name(name));
        set_source_path(&mut self.file, &self.class, source_file);
    }

    pub fn display_name(&self, style: Style) -> String {
        method_name(style, &self.class, &self.name, &self.descriptor)
    }
}

impl Jvmti {
    pub fn describe(self, method: MethodId) -> Result<MethodInfo, Error> {
        let mut info = MethodInfo::default();
        self.describe_into(method, &mut info).map(|()| info)
    }

    /// The same, reusing the memory of `info`.
    pub fn describe_into(self, method: MethodId, info: &mut MethodInfo) -> Result<(), Error> {
        self.with_declaring_class(method, |class| {
            self.describe_class(class, info)
                .and_then(|()| self.describe_member(method, info))
        })?
    }

    /// Sets the parts of a method's description that its class decides.
    pub fn describe_class(self, class: Class, info: &mut MethodInfo) -> Result<(), Error> {
        let (mut signature, mut file) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: `class` is a live reference, and each string is either null or was just allocated
        // by JVMTI.
        unsafe {
            call!(
                self,
                GetClassSignature,
                class.0,
                &mut signature,
                ptr::null_mut()
            )?;
            // Fails for a class without debug info, which is normal.
            let _ = call!(self, GetSourceFileName, class.0, &mut file);
            self.consume_string(signature, |signature| {
                self.consume_string(file, |file| info.set_class(signature, file))
            });
        }
        Ok(())
    }

    /// Sets the other parts.
    pub fn describe_member(self, method: MethodId, info: &mut MethodInfo) -> Result<(), Error> {
        let (mut name, mut descriptor) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the method's class is alive, and on success JVMTI has allocated both strings.
        unsafe {
            call!(
                self,
                GetMethodName,
                method.raw(),
                &mut name,
                &mut descriptor,
                ptr::null_mut()
            )?;
            self.consume_string(name, |name| name.clone_into(&mut info.name));
            self.consume_string(descriptor, |descriptor| {
                descriptor.clone_into(&mut info.descriptor)
            });
        }
        Ok(())
    }

    /// Adds the method's pairs of bytecode index and line to `table`, in ascending order, if it has
    /// any.
    pub fn append_line_table(self, method: MethodId, table: &mut Vec<(u32, u32)>) {
        let start = table.len();
        let (mut count, mut entries) = (0, ptr::null_mut());
        // SAFETY: the method's class is alive, and on success JVMTI has allocated `count` entries.
        unsafe {
            if call!(
                self,
                GetLineNumberTable,
                method.raw(),
                &mut count,
                &mut entries
            )
            .is_ok()
            {
                self.consume(entries, count, |entries| {
                    table.extend(
                        entries
                            .iter()
                            .map(|entry| (entry.start_location as u32, entry.line_number as u32)),
                    );
                });
            }
        }
        table[start..].sort_by_key(|&(bci, _)| bci);
    }

    pub fn is_native(self, method: MethodId) -> bool {
        let mut is_native = false;
        // SAFETY: the method's class is alive, and JVMTI writes 0 or 1.
        unsafe { call!(self, IsMethodNative, method.raw(), &mut is_native) }.is_ok() && is_native
    }

    /// Empty for a class that is not prepared yet.
    pub fn methods_of(self, class: Class) -> Vec<MethodId> {
        let (mut count, mut methods) = (0, ptr::null_mut());
        // SAFETY: `class` is a live reference, and on success JVMTI has allocated `count` ids.
        unsafe {
            match call!(self, GetClassMethods, class.0, &mut count, &mut methods) {
                Ok(()) => self.consume(methods, count, |ids| {
                    ids.iter().copied().map(MethodId::new).collect()
                }),
                Err(_) => Vec::new(),
            }
        }
    }

    /// False for arrays and primitives too.
    pub fn is_prepared(self, class: Class) -> bool {
        let mut status = 0;
        // SAFETY: `class` is a live reference.
        unsafe { call!(self, GetClassStatus, class.0, &mut status) }.is_ok()
            && status as u32 & sys::JVMTI_CLASS_STATUS_PREPARED != 0
    }

    /// Reads a field that the JVM adds to every `java.lang.Class`, in a way that is safe while the
    /// collector moves it. JNI has no id for such a field, so this forges one: in JDK 8 an id is
    /// just the field's offset and a tag.
    ///
    /// # Safety
    /// `offset` must be that of such a field of 64 bits, on a JDK 8 that does not verify field ids.
    pub unsafe fn hidden_long_field(self, class: Class, offset: u32) -> Option<i64> {
        const INSTANCE_FIELD: usize = 0b10;
        let (jni, id) = (
            self.jni()?,
            ptr::without_provenance_mut((offset as usize) << 2 | INSTANCE_FIELD),
        );
        // SAFETY: this is the thread's own environment, and such a JVM takes the id for just an
        // offset.
        Some(unsafe { ((**jni).v1_1.GetLongField)(jni, class.0, id) })
    }

    fn with_declaring_class<T>(
        self,
        method: MethodId,
        visit: impl FnOnce(Class) -> T,
    ) -> Result<T, Error> {
        let mut class = ptr::null_mut();
        // SAFETY: the method's class is alive, and on success JVMTI has made a local reference that
        // only we hold.
        unsafe { call!(self, GetMethodDeclaringClass, method.raw(), &mut class)? };
        let result = visit(Class(class, PhantomData));
        // One callback can look at thousands of classes.
        if let Some(jni) = self.jni() {
            // SAFETY: this is the thread's own environment, and the call is allowed with an
            // exception pending.
            unsafe { ((**jni).v1_1.DeleteLocalRef)(jni, class) };
        }
        Ok(result)
    }

    pub fn for_each_class(self, mut visit: impl FnMut(Class)) -> Result<(), Error> {
        let (mut count, mut classes) = (0, ptr::null_mut());
        let refused = Error {
            function: "GetLoadedClasses",
            code: sys::JVMTI_ERROR_OUT_OF_MEMORY,
        };
        let jni = self.jni().ok_or(refused)?;
        // SAFETY: this is the thread's own environment. On success JVMTI has allocated `count`
        // local references, which last until the frame is popped. Deleting them one by one would
        // make -Xcheck:jni count them and warn.
        unsafe {
            if ((**jni).v1_2.PushLocalFrame)(jni, 16) != 0 {
                return Err(refused);
            }
            let listed = call!(self, GetLoadedClasses, &mut count, &mut classes).map(|()| {
                self.consume(classes, count, |classes| {
                    classes
                        .iter()
                        .for_each(|&class| visit(Class(class, PhantomData)))
                });
            });
            ((**jni).v1_2.PopLocalFrame)(jni, ptr::null_mut());
            listed
        }
    }

    pub(super) fn jni(self) -> Option<*mut JNIEnv> {
        self.vm.interface(JNI_VERSION_1_6).map(<*mut _>::cast)
    }

    /// # Safety
    /// `items` must be null, or `count` items allocated by JVMTI that nothing else uses.
    unsafe fn consume<T, R>(self, items: *mut T, count: i32, read: impl FnOnce(&[T]) -> R) -> R {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let result = read(super::code::slice(items, count));
            let _ = call!(self, Deallocate, items.cast());
            result
        }
    }

    /// # Safety
    /// `text` must be null, or a string allocated by JVMTI that nothing else uses.
    pub(super) unsafe fn consume_string(self, text: *mut c_char, read: impl FnOnce(&str)) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            read(&decode(text));
            let _ = call!(self, Deallocate, text.cast());
        }
    }
}

/// # Safety
/// `text` must be null, or end in a NUL and last for `'a`.
pub(super) unsafe fn decode<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        return "".into();
    }
    // SAFETY: guaranteed by the caller.
    from_modified_utf8(unsafe { CStr::from_ptr(text) }.to_bytes())
}

pub fn from_modified_utf8(bytes: &[u8]) -> Cow<'_, str> {
    // The decoder starts by probing the processor, which is slow in a virtual machine and rarely
    // needed.
    str::from_utf8(bytes).map_or_else(|_| simd_cesu8::mutf8::decode_lossy(bytes), Cow::Borrowed)
}

#[cfg(test)]
impl MethodId {
    pub fn for_test(id: usize) -> Self {
        Self(id)
    }
}
