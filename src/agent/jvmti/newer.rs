//! What came after JDK 8, whose header may be the one that we were built with. The numbers are
//! those of the JVMTI specification.

use std::ffi::c_void;
use std::ptr;

use jni::sys::{JNIEnv, jint};

use super::foreign::{JvmtiArray, JvmtiString};
use super::sys::{self, jthread, jvmtiEnv};
use super::{Jvmti, JvmtiError, call};

pub const JVMTI_EVENT_SAMPLED_OBJECT_ALLOC: u32 = 86;

// Positions among the bits of `jvmtiCapabilities`.
pub const CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS: usize = 43;
pub const CAN_SUPPORT_VIRTUAL_THREADS: usize = 44;

/// The specification counts the functions of the table from 1.
const SET_HEAP_SAMPLING_INTERVAL: usize = 156;
const FIRST_RELEASE_WITH_HEAP_SAMPLING: u32 = 11;

/// HotSpot declares the callback of an extension event as variadic. On Linux, such a call passes
/// pointers as any other does.
pub type ThreadEventCallback = extern "C" fn(*mut jvmtiEnv, *mut JNIEnv, jthread);

impl Jvmti {
    /// The interval holds for the whole JVM. Setting it takes the capability for sampled
    /// allocations.
    pub fn set_heap_sampling_interval(self, bytes: u32) -> Result<(), JvmtiError> {
        type Function = unsafe extern "C" fn(*mut jvmtiEnv, jint) -> sys::jvmtiError;

        let mut code = sys::JVMTI_ERROR_NOT_AVAILABLE;
        if self.jvmti_major_version() >= FIRST_RELEASE_WITH_HEAP_SAMPLING {
            // SAFETY: the table of this version is an array of at least that many function
            // pointers, and that one has this signature.
            let function = unsafe {
                *(*self.env)
                    .cast::<Option<Function>>()
                    .add(SET_HEAP_SAMPLING_INTERVAL - 1)
            };
            if let Some(function) = function {
                // SAFETY: no pointers are passed, other than the environment.
                code = unsafe { function(self.env, bytes.min(jint::MAX as u32) as jint) };
            }
        }
        JvmtiError::check("SetHeapSamplingInterval", code)
    }

    /// Turns one of HotSpot's own events on with this callback, or off without one. The event must
    /// be one whose arguments are a JNI environment and a thread.
    pub(super) fn switch_extension_event(
        self,
        id: &str,
        callback: Option<ThreadEventCallback>,
    ) -> Result<(), JvmtiError> {
        let index = self.extension_event_index(id)?;
        // SAFETY: both types are optional function pointers, and HotSpot calls this one with the
        // arguments that it takes.
        let variadic: sys::jvmtiExtensionEvent = unsafe { std::mem::transmute(callback) };
        if callback.is_none() {
            // The callback stays, since the JVM may be about to call it.
            return self.set_notification_mode(sys::JVMTI_DISABLE, index as u32);
        }
        // SAFETY: the callback is a function of this library, which is never unloaded.
        unsafe { call!(self, SetExtensionEventCallback, index, variadic) }?;
        self.set_notification_mode(sys::JVMTI_ENABLE, index as u32)
    }

    fn extension_event_index(self, wanted: &str) -> Result<jint, JvmtiError> {
        let mut count = 0;
        let mut events = ptr::null_mut();
        // SAFETY: both places for results are valid.
        unsafe { call!(self, GetExtensionEvents, &mut count, &mut events) }?;
        // SAFETY: JVMTI has just allocated `count` descriptions for us.
        let events = unsafe { JvmtiArray::new(self, events, count) };

        let mut found = None;
        for event in events.as_slice() {
            // SAFETY: JVMTI has allocated each string of a description for us, one by one.
            let [id, _description] = [event.id, event.short_description]
                .map(|text| unsafe { JvmtiString::new(self, text) });
            // SAFETY: it has allocated the list of parameters too.
            let parameters = unsafe { JvmtiArray::new(self, event.params, event.param_count) };
            for parameter in parameters.as_slice() {
                // SAFETY: and the name of each.
                drop(unsafe { JvmtiString::new(self, parameter.name) });
            }
            if id.decode() == wanted {
                found = Some(event.extension_event_index);
            }
        }
        found.ok_or(JvmtiError::not_available("GetExtensionEvents"))
    }
}

/// A table of callbacks that is long enough for the newer events, whatever our header says.
#[repr(C)]
pub union CallbackTable {
    named: std::mem::ManuallyDrop<sys::jvmtiEventCallbacks>,
    /// One for each event, in the order of their numbers.
    slots: [*const c_void; 64],
}

impl CallbackTable {
    pub fn new(named: sys::jvmtiEventCallbacks, sampled_object_alloc: *const c_void) -> Self {
        let mut table = Self {
            slots: [ptr::null(); 64],
        };
        table.named = std::mem::ManuallyDrop::new(named);
        let position = (JVMTI_EVENT_SAMPLED_OBJECT_ALLOC - sys::JVMTI_MIN_EVENT_TYPE_VAL) as usize;
        // SAFETY: both members are only pointers, so all of the table is initialised.
        unsafe { table.slots[position] = sampled_object_alloc };
        table
    }
}
