//! Safe wrappers for the parts of JVMTI and JNI that the agent uses. They hold no policy.

#![allow(unsafe_code)]

mod boot_caller;
mod callbacks;
mod classes;
mod code;
mod entry;
mod events;
mod fields;
mod foreign;
mod heap_walk;
mod jdk_calls;
mod methods;
mod newer;
mod object_reader;
mod objects;
mod other_copies;
mod park;
mod references;
mod rewriting;
mod span_hooks;
mod sys;
mod threads;

use std::ffi::c_void;
use std::time::Instant;
use std::{fmt, ptr, thread};

pub use callbacks::{AllocationListener, Listeners, LockListener, MountListener, VmListener};
pub use code::{InlineScope, MethodLoad};
pub use entry::{EntryHandler, EntryPoint, ThisLibrary};
pub use events::{Capability, JvmtiEvent};
pub use fields::{BootClass, Field, LocalFrame, THREAD, bar_allocations_for_good};
use foreign::JvmtiString;
pub use heap_walk::{DeclaredClass, DeclaredField, HeapReference, Next, ReferenceKind, Tag, Tags};
pub use jdk_calls::{HASH_MAP, THREAD_SNAPSHOT};
use jni::sys::{JNI_OK, JNI_VERSION_1_6, JNIEnv, JavaVM};
pub use methods::JMethodId;
pub use object_reader::ObjectReader;
pub use park::is_park_hook;
pub use references::{JClass, JObject, JThread, WeakClass, WeakObject};
pub use rewriting::ClassRewriter;
pub use span_hooks::{HOOK_CLASS, Hook, SpanListener, TelemetrySpan};
pub use threads::Attachment;

use crate::formats::protocol::{START_UP_POLL, START_UP_TIMEOUT};
use crate::hotspot::known_bugs::JvmVersion;

/// The JVMTI of JDK 8 has the major version 1.
const OLDEST_RELEASE: u32 = 8;

/// Calls a function of the environment's table. The caller's `unsafe` block vouches for the
/// arguments.
macro_rules! call {
    ($jvmti:expr, $function:ident $(, $argument:expr)*) => {{
        let code = match (**$jvmti.env).$function {
            Some(function) => function($jvmti.env $(, $argument)*),
            None => sys::JVMTI_ERROR_NOT_AVAILABLE,
        };
        $crate::agent::jvmti::JvmtiError::check(stringify!($function), code)
    }};
}
use call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JvmtiError {
    function: &'static str,
    code: sys::jvmtiError,
}

impl JvmtiError {
    fn not_available(function: &'static str) -> Self {
        let code = sys::JVMTI_ERROR_NOT_AVAILABLE;
        Self { function, code }
    }

    fn check(function: &'static str, code: sys::jvmtiError) -> Result<(), Self> {
        if code == sys::JVMTI_ERROR_NONE {
            Ok(())
        } else {
            Err(Self { function, code })
        }
    }
}

impl fmt::Display for JvmtiError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { function, code } = self;
        write!(formatter, "JVMTI's {function} failed with error {code}")
    }
}

/// The JVM that called an entry point.
#[derive(Clone, Copy)]
pub struct JavaVm(*mut JavaVM);

impl JavaVm {
    /// The version also tells whether an environment of JNI or of JVMTI is wanted.
    fn get_env(self, version: i32) -> Option<*mut c_void> {
        let mut env = ptr::null_mut();
        // SAFETY: the pointer came from the JVM and lasts as long as the process. Any thread may
        // call GetEnv.
        let status = unsafe { ((**self.0).v1_2.GetEnv)(self.0, &mut env, version) };
        (status == JNI_OK).then_some(env)
    }
}

/// A JVMTI environment. Only that of a [`Tags`] is ever disposed of.
#[derive(Clone, Copy)]
pub struct Jvmti {
    env: *mut sys::jvmtiEnv,
    vm: JavaVm,
}

// SAFETY: unlike a JNI environment, a JVMTI environment and the JavaVM work from any thread.
unsafe impl Send for Jvmti {}
// SAFETY: they also work from many threads at once.
unsafe impl Sync for Jvmti {}

impl Jvmti {
    /// Creates an environment, with no event enabled yet. A JVM that is still starting is waited for.
    pub fn new(vm: JavaVm) -> Result<Self, JvmtiError> {
        let deadline = Instant::now() + START_UP_TIMEOUT;
        let env = loop {
            match vm.get_env(sys::JVMTI_VERSION_1_2 as i32) {
                None if Instant::now() < deadline => thread::sleep(START_UP_POLL),
                env => break env,
            }
        };
        let env = env.ok_or(JvmtiError::not_available("GetEnv"))?.cast();
        let jvmti = Self { env, vm };
        let table = callbacks::table();
        let size = size_of_val(&table) as i32;
        // SAFETY: the JVM copies at most `size` bytes of the table.
        unsafe { call!(jvmti, SetEventCallbacks, (&raw const table).cast(), size) }?;
        Ok(jvmti)
    }

    /// The calling thread's own JNI environment. `None` on a thread that the JVM does not know.
    fn jni(self) -> Option<*mut JNIEnv> {
        let env = self.vm.get_env(JNI_VERSION_1_6)?;
        Some(env.cast())
    }

    /// Where the calling thread's JNI environment lies. `None` if the JVM does not know the thread.
    pub fn jni_address(self) -> Option<usize> {
        self.jni().map(|jni| jni.expose_provenance())
    }

    pub fn version(self) -> JvmVersion {
        // JVMTI's major version has followed the JDK's since 9, apart from lagging by one in JDK 10
        // and 12.
        let major = self.jvmti_major_version().max(OLDEST_RELEASE);
        let agrees = |release| release == major || matches!((major, release), (9, 10) | (11, 12));
        match JvmVersion::parse(&self.property(c"java.vm.version")) {
            Some(version) if agrees(version.release) => version,
            // A vendor's own numbering tells nothing of backports, so we rely on none.
            _ => JvmVersion::new(major, 0),
        }
    }

    fn jvmti_major_version(self) -> u32 {
        let mut number = 0;
        // SAFETY: the argument is a valid place for the result.
        let _ = unsafe { call!(self, GetVersionNumber, &mut number) };
        (number as u32 & sys::JVMTI_VERSION_MASK_MAJOR) >> sys::JVMTI_VERSION_SHIFT_MAJOR
    }

    /// The text is empty if the JVM does not tell.
    pub fn property(self, name: &std::ffi::CStr) -> String {
        let mut value = ptr::null_mut();
        // SAFETY: the name ends in a NUL, and `value` is a valid place for the result.
        let _ = unsafe { call!(self, GetSystemProperty, name.as_ptr(), &mut value) };
        // SAFETY: `value` is still null, unless JVMTI has just allocated a string for us.
        let value = unsafe { JvmtiString::new(self, value) };
        value.decode().into_owned()
    }

    /// Whether the JVM has finished starting, and has not ended.
    pub fn is_in_live_phase(self) -> bool {
        self.is_in_phase(sys::JVMTI_PHASE_LIVE)
    }

    /// Whether the JVM is so early in its start that it tells no names, and has no class loader but
    /// its own.
    pub fn is_primordial(self) -> bool {
        self.is_in_phase(sys::JVMTI_PHASE_PRIMORDIAL)
    }

    fn is_in_phase(self, wanted: sys::jvmtiPhase) -> bool {
        let mut phase = 0;
        // SAFETY: the argument is a valid place for the result.
        let result = unsafe { call!(self, GetPhase, &mut phase) };
        result.is_ok() && phase == wanted
    }

    /// Returns only when the world is not stopped.
    ///
    /// We make a call that is bound to fail. The JVM enters its VM state, which waits for any
    /// safepoint, before it refuses the null object.
    pub fn pass_safepoint(self) {
        let mut hash = 0;
        // SAFETY: JVMTI checks the object for null, and `hash` is a valid place for the result.
        let _ = unsafe { call!(self, GetObjectHashCode, ptr::null_mut(), &mut hash) };
    }
}
