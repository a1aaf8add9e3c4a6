//! The library's only exports.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::sys::{JNI_OK, JavaVM, jint};

use super::{JavaVm, other_copies};

/// The function through which the JVM has called the library.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryPoint {
    /// The JVM is starting, and has `-agentpath`.
    OnLoad,
    /// The JVM is running.
    OnAttach,
}

impl EntryPoint {
    fn symbol(self) -> &'static CStr {
        match self {
            Self::OnLoad => c"Agent_OnLoad",
            Self::OnAttach => c"Agent_OnAttach",
        }
    }
}

/// `agent/entry.rs` says what this library does, by implementing [`EntryHandler`] for this type.
pub struct ThisLibrary;

pub trait EntryHandler {
    /// The result of an attach that panicked.
    const RESULT_AFTER_PANIC: jint;

    /// Gives the entry point's result. At start-up, anything but 0 stops the JVM.
    fn on_entry(vm: JavaVm, entry_point: EntryPoint, options: &[u8]) -> jint;
}

/// # Safety
/// Only the JVM may call this, as the JVMTI specification describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn Agent_OnLoad(
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    // SAFETY: these are the JVM's own arguments.
    unsafe { enter(EntryPoint::OnLoad, vm, options, reserved) }
}

/// # Safety
/// Only the JVM may call this, as the JVMTI specification describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn Agent_OnAttach(
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    // SAFETY: these are the JVM's own arguments.
    unsafe { enter(EntryPoint::OnAttach, vm, options, reserved) }
}

/// # Safety
/// The last three arguments must be those that the JVM passed to `entry_point`.
unsafe fn enter(
    entry_point: EntryPoint,
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if let Some(function) = other_copies::entry_point_of_first(entry_point.symbol()) {
            // SAFETY: the entry point of another copy takes the same arguments as ours.
            return unsafe { function(vm, options, reserved) };
        }
        other_copies::stay_reachable();
        let options = if options.is_null() {
            c""
        } else {
            // SAFETY: the JVM passes a string that ends in a NUL and lasts for this call.
            unsafe { CStr::from_ptr(options) }
        };
        ThisLibrary::on_entry(JavaVm(vm), entry_point, options.to_bytes())
    }));
    outcome.unwrap_or(match entry_point {
        // A fault of ours must not keep the JVM from starting.
        EntryPoint::OnLoad => JNI_OK,
        EntryPoint::OnAttach => ThisLibrary::RESULT_AFTER_PANIC,
    })
}
