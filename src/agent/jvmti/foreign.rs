//! Arrays and strings that the JVM lends or gives us.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use super::{Jvmti, call, sys};
use crate::reader::from_modified_utf8;

/// # Safety
/// `items` must be null, or point to `count` items that last for `'a`.
pub unsafe fn borrow_array<'a, T>(items: *const T, count: i32) -> &'a [T] {
    if items.is_null() || count <= 0 {
        return &[];
    }
    // SAFETY: the caller guarantees it.
    unsafe { std::slice::from_raw_parts(items, count as usize) }
}

/// A null pointer gives an empty string.
///
/// # Safety
/// `text` must be null, or end in a NUL and last for `'a`.
pub unsafe fn borrow_string<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() {
        return Cow::Borrowed("");
    }
    // SAFETY: the caller guarantees it.
    let text = unsafe { CStr::from_ptr(text) };
    from_modified_utf8(text.to_bytes())
}

/// An array that JVMTI has allocated for us. Dropping the wrapper frees the memory.
pub struct JvmtiArray<T> {
    jvmti: Jvmti,
    items: *mut T,
    count: i32,
}

impl<T> JvmtiArray<T> {
    /// # Safety
    /// `items` must be null, or `count` items allocated by JVMTI that nothing else uses.
    pub unsafe fn new(jvmti: Jvmti, items: *mut T, count: i32) -> Self {
        Self {
            jvmti,
            items,
            count,
        }
    }

    pub fn as_slice(&self) -> &[T] {
        // SAFETY: by the contract of `new`, the items last until we free them.
        unsafe { borrow_array(self.items, self.count) }
    }
}

impl<T> Drop for JvmtiArray<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`, the memory is ours to free. JVMTI ignores null.
        let _ = unsafe { call!(self.jvmti, Deallocate, self.items.cast()) };
    }
}

/// A string that JVMTI has allocated for us. Dropping the wrapper frees the memory.
pub struct JvmtiString(JvmtiArray<c_char>);

impl JvmtiString {
    /// # Safety
    /// `text` must be null, or a string allocated by JVMTI that nothing else uses.
    pub unsafe fn new(jvmti: Jvmti, text: *mut c_char) -> Self {
        // SAFETY: the caller guarantees it. The length is not known, and freeing needs none.
        Self(unsafe { JvmtiArray::new(jvmti, text, 0) })
    }

    pub fn decode(&self) -> Cow<'_, str> {
        // SAFETY: by the contract of `new`, the string lasts until we free it.
        unsafe { borrow_string(self.0.items) }
    }
}
