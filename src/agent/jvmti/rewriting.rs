//! Changing classes as they are loaded, and having the JVM load them again.

use std::ffi::{c_char, c_uchar};
use std::ptr;

use jni::sys::{JNIEnv, jboolean, jclass, jint, jobject};

use super::callbacks::deliver;
use super::foreign::{JvmtiArray, borrow_array, borrow_string};
use super::sys::{jvmtiEnv, jvmtiEventCallbacks};
use super::{Capability, JClass, Jvmti, JvmtiError, LocalFrame, call, sys};

pub trait ClassRewriter: Sync {
    /// The new class file, if any. `name` has slashes. This must not call the JVM.
    fn rewrite(&self, name: &str, file: &[u8]) -> Option<Vec<u8>>;
}

impl Jvmti {
    /// Another environment, whose `ClassFileLoadHook` goes to the [`ClassRewriter`]. The JVM calls it after those of the agents
    /// that it has by now, and keeps a class's bytes from before it.
    pub fn new_for_rewriting(self) -> Result<Self, JvmtiError> {
        let other = Self::new(self.vm)?;
        let table = jvmtiEventCallbacks {
            ClassFileLoadHook: Some(class_file_load_hook),
            // SAFETY: every field is an optional function pointer, for which zero is `None`.
            ..unsafe { std::mem::zeroed() }
        };
        // SAFETY: the JVM copies at most that many bytes of the table.
        unsafe { call!(other, SetEventCallbacks, &table, size_of_val(&table) as i32) }?;
        other.add_capabilities(&[Capability::RetransformClasses])?;
        Ok(other)
    }

    /// Changes all of the classes, or none.
    pub fn retransform(self, classes: &[JClass]) -> Result<(), JvmtiError> {
        let references = Vec::from_iter(classes.iter().map(|class| class.raw));
        // SAFETY: the list has that many live references.
        unsafe {
            call!(
                self,
                RetransformClasses,
                references.len() as i32,
                references.as_ptr()
            )
        }
    }
}

impl<'frame> LocalFrame<'frame> {
    /// The loaded classes that can be retransformed, each with its name, which has slashes.
    pub fn modifiable_classes(self) -> Vec<(JClass<'frame>, String)> {
        let (mut count, mut classes) = (0, ptr::null_mut());
        // SAFETY: both places for results are valid.
        if unsafe { call!(self.jvm, GetLoadedClasses, &mut count, &mut classes) }.is_err() {
            return Vec::new();
        }
        // SAFETY: JVMTI has just allocated `count` references for us. They end with the frame.
        let classes = unsafe { JvmtiArray::new(self.jvm, classes, count) };
        let named = classes.as_slice().iter().filter_map(|&class| {
            let mut is_modifiable = jboolean::default();
            // SAFETY: the reference is live, and the place for the result is valid.
            unsafe { call!(self.jvm, IsModifiableClass, class, &mut is_modifiable) }.ok()?;
            let class = is_modifiable.then(|| JClass::new(class))?;
            let signature = self.jvm.signature_of(class).ok()?;
            Some((
                class,
                signature
                    .decode()
                    .strip_prefix('L')?
                    .strip_suffix(';')?
                    .to_owned(),
            ))
        });
        named.collect()
    }
}

unsafe extern "C" fn class_file_load_hook(
    env: *mut jvmtiEnv,
    _: *mut JNIEnv,
    _class_being_redefined: jclass,
    _loader: jobject,
    name: *const c_char,
    _protection_domain: jobject,
    size: jint,
    file: *const c_uchar,
    new_size: *mut jint,
    new_file: *mut *mut c_uchar,
) {
    deliver(|to| {
        // SAFETY: these are the event's own arguments, and neither result outlives this call.
        let (name, file) = unsafe { (borrow_string(name), borrow_array(file, size)) };
        let Some(new) = to.classes.rewrite(&name, file) else {
            return;
        };
        // SAFETY: the JVM passes a valid environment.
        let (Some(allocate), Ok(size)) = (unsafe { (**env).Allocate }, jint::try_from(new.len()))
        else {
            return;
        };
        let mut copy = ptr::null_mut();
        // SAFETY: `copy` is a valid place for the result.
        if unsafe { allocate(env, size.into(), &raw mut copy) } == sys::JVMTI_ERROR_NONE {
            // SAFETY: JVMTI has just allocated that many bytes. The JVM passes both places, and frees the copy.
            unsafe {
                ptr::copy_nonoverlapping(new.as_ptr(), copy, new.len());
                (*new_size, *new_file) = (size, copy);
            }
        }
    });
}
