//! The library's only exports.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::sys::{JNI_OK, JavaVM, jint};

use super::{Vm, other_copies};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    StartUp,
    Attach,
}

/// This library. `agent/arrival.rs` says what it does, by implementing [`Entry`].
pub struct Library;

pub trait Entry {
    /// The result of an attach that panicked.
    const PANICKED: jint;

    /// Gives the entry point's result. At start-up, anything but 0 stops the JVM.
    fn arrive(vm: Vm, arrival: Arrival, options: &[u8]) -> jint;
}

/// # Safety
/// Only the JVM may call this, as the JVMTI specification describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn Agent_OnLoad(
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    // SAFETY: the JVM's own arguments.
    unsafe { enter(c"Agent_OnLoad", Arrival::StartUp, vm, options, reserved) }
}

/// # Safety
/// Only the JVM may call this, as the JVMTI specification describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn Agent_OnAttach(
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    // SAFETY: the JVM's own arguments.
    unsafe { enter(c"Agent_OnAttach", Arrival::Attach, vm, options, reserved) }
}

/// # Safety
/// The last three arguments must be those that the JVM passed to the entry point named by `symbol`.
unsafe fn enter(
    symbol: &CStr,
    arrival: Arrival,
    vm: *mut JavaVM,
    options: *const c_char,
    reserved: *mut c_void,
) -> jint {
    // SAFETY: an entry point of another copy takes the same arguments, and `options` is null or
    // ends in a NUL.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        match other_copies::entry_point_of_first(symbol) {
            Some(entry_point) => entry_point(vm, options, reserved),
            None => {
                let options = if options.is_null() {
                    c""
                } else {
                    CStr::from_ptr(options)
                };
                Library::arrive(Vm(vm), arrival, options.to_bytes())
            }
        }
    }));
    outcome.unwrap_or(if arrival == Arrival::Attach {
        Library::PANICKED
    } else {
        JNI_OK
    })
}
