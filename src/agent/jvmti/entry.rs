//! The library's only exports.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::sys::{JNI_OK, JavaVM, jint};

use super::{JavaVm, other_copies};

/// How the library comes to be loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    StartUp,
    Attach,
}

impl Arrival {
    fn entry_point_name(self) -> &'static CStr {
        match self {
            Self::StartUp => c"Agent_OnLoad",
            Self::Attach => c"Agent_OnAttach",
        }
    }
}

/// `agent/entry.rs` says what this library does, by implementing [`EntryHandler`] for this type.
pub struct ThisLibrary;

pub trait EntryHandler {
    /// The result of an attach that panicked.
    const RESULT_AFTER_PANIC: jint;

    /// Gives the entry point's result. At start-up, anything but 0 stops the JVM.
    fn on_arrival(vm: JavaVm, arrival: Arrival, options: &[u8]) -> jint;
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
    unsafe { enter(Arrival::StartUp, vm, options, reserved) }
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
    unsafe { enter(Arrival::Attach, vm, options, reserved) }
}

/// # Safety
/// The last three arguments must be those that the JVM passed to the entry point for `arrival`.
unsafe fn enter(
    arrival: Arrival,
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if let Some(entry_point) = other_copies::entry_point_of_first(arrival.entry_point_name()) {
            // SAFETY: the entry point of another copy takes the same arguments as ours.
            return unsafe { entry_point(vm, options, reserved) };
        }
        let options = if options.is_null() {
            c""
        } else {
            // SAFETY: the JVM passes a string that ends in a NUL and lasts for this call.
            unsafe { CStr::from_ptr(options) }
        };
        ThisLibrary::on_arrival(JavaVm(vm), arrival, options.to_bytes())
    }));
    outcome.unwrap_or(match arrival {
        // A fault of ours must not keep the JVM from starting.
        Arrival::StartUp => JNI_OK,
        Arrival::Attach => ThisLibrary::RESULT_AFTER_PANIC,
    })
}
