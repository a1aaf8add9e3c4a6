//! A safe face for the parts of JVMTI that the agent uses.

#![allow(unsafe_code)]

mod callbacks;
mod code;
mod entry;
mod methods;
mod other_copies;
mod sys;
mod weak_class;

use std::ffi::c_void;
use std::{fmt, ptr};

pub use callbacks::Listener;
pub use code::{InlineScope, MethodLoad};
pub use entry::{Arrival, Entry, Library};
use jni::sys::{JNI_OK, JavaVM};
pub use methods::{Class, MethodId, MethodInfo, from_modified_utf8};
pub use weak_class::WeakClass;

use crate::java::known_bugs::JvmVersion;

/// Calls a function of the environment's table. The caller's `unsafe` block vouches for the
/// arguments.
macro_rules! call {
    ($jvmti:expr, $function:ident $(, $argument:expr)*) => {
        match (**$jvmti.env).$function {
            Some(function) => $crate::agent::jvmti::Error::check(stringify!($function), function($jvmti.env $(, $argument)*)),
            None => $crate::agent::jvmti::Error::check(stringify!($function), sys::JVMTI_ERROR_NOT_AVAILABLE),
        }
    };
}
use call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    function: &'static str,
    code: sys::jvmtiError,
}

impl Error {
    fn check(function: &'static str, code: sys::jvmtiError) -> Result<(), Self> {
        if code == sys::JVMTI_ERROR_NONE {
            Ok(())
        } else {
            Err(Self { function, code })
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "JVMTI's {} failed with error {}",
            self.function, self.code
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Event {
    VmInit = sys::JVMTI_EVENT_VM_INIT,
    VmDeath = sys::JVMTI_EVENT_VM_DEATH,
    MethodLoad = sys::JVMTI_EVENT_COMPILED_METHOD_LOAD,
    MethodUnload = sys::JVMTI_EVENT_COMPILED_METHOD_UNLOAD,
    Stub = sys::JVMTI_EVENT_DYNAMIC_CODE_GENERATED,
    GcStart = sys::JVMTI_EVENT_GARBAGE_COLLECTION_START,
    GcFinish = sys::JVMTI_EVENT_GARBAGE_COLLECTION_FINISH,
    NativeBind = sys::JVMTI_EVENT_NATIVE_METHOD_BIND,
    ClassPrepare = sys::JVMTI_EVENT_CLASS_PREPARE,
    ClassFile = sys::JVMTI_EVENT_CLASS_FILE_LOAD_HOOK,
}

/// The JVM that called an entry point.
#[derive(Clone, Copy)]
pub struct Vm(*mut JavaVM);

impl Vm {
    fn interface(self, version: i32) -> Option<*mut c_void> {
        let mut interface = ptr::null_mut();
        // SAFETY: the pointer came from the JVM and lasts as long as the process. Any thread may
        // call GetEnv.
        let status = unsafe { ((**self.0).v1_2.GetEnv)(self.0, &mut interface, version) };
        (status == JNI_OK).then_some(interface)
    }
}

/// A JVMTI environment. It is never disposed of.
#[derive(Clone, Copy)]
pub struct Jvmti {
    env: *mut sys::jvmtiEnv,
    vm: Vm,
}

// SAFETY: unlike a JNI environment, a JVMTI environment and the JavaVM work from any thread.
unsafe impl Send for Jvmti {}
// SAFETY: as above.
unsafe impl Sync for Jvmti {}

impl Jvmti {
    /// Creates an environment, with no event enabled yet.
    pub fn new(vm: Vm) -> Result<Self, Error> {
        let env = vm.interface(sys::JVMTI_VERSION_1_2 as i32);
        let env = env.ok_or(Error {
            function: "GetEnv",
            code: sys::JVMTI_ERROR_NOT_AVAILABLE,
        })?;
        let jvmti = Self {
            env: env.cast(),
            vm,
        };
        let table = callbacks::table();
        // SAFETY: the JVM copies at most this many bytes of the table.
        unsafe { call!(jvmti, SetEventCallbacks, &table, size_of_val(&table) as i32)? };
        Ok(jvmti)
    }

    pub fn version(self) -> JvmVersion {
        let mut number = 0;
        // SAFETY: the argument is a valid place for the result.
        let _ = unsafe { call!(self, GetVersionNumber, &mut number) };
        // JVMTI's major version has followed the JDK's since 9, apart from lagging by one in JDK 10
        // and 12.
        let major = ((number as u32 >> 16) & 0xfff).max(8);
        match JvmVersion::parse(&self.vm_version()) {
            Some(version) if version.release == major => version,
            Some(version) if matches!((major, version.release), (9, 10) | (11, 12)) => version,
            // A vendor's own numbering tells nothing of backports, so we rely on none.
            _ => JvmVersion::new(major, 0),
        }
    }

    /// Empty if the JVM does not tell.
    fn vm_version(self) -> String {
        let (mut text, mut version) = (ptr::null_mut(), String::new());
        // SAFETY: the name ends in a NUL, and `text` stays null unless JVMTI has allocated a
        // string.
        unsafe {
            let _ = call!(
                self,
                GetSystemProperty,
                c"java.vm.version".as_ptr(),
                &mut text
            );
            self.consume_string(text, |text| version.push_str(text));
        }
        version
    }

    /// Whether the JVM has finished starting, and has not ended.
    pub fn is_live(self) -> bool {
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
        unsafe { call!(self, GetPhase, &mut phase) }.is_ok() && phase == wanted
    }

    /// Takes the capabilities for asking a method's source file and lines.
    pub fn add_source_capabilities(self) -> Result<(), Error> {
        let mut wanted = no_capabilities();
        wanted.set_can_get_line_numbers(1);
        wanted.set_can_get_source_file_name(1);
        // SAFETY: `wanted` outlives the call.
        unsafe { call!(self, AddCapabilities, &wanted) }
    }

    /// Enables an event, and takes the capabilities that go with it.
    ///
    /// Early VMStart is left out on purpose: it makes the JVM refuse an AOT cache.
    pub fn enable(self, event: Event) -> Result<(), Error> {
        let mut wanted = no_capabilities();
        match event {
            Event::MethodLoad | Event::MethodUnload => {
                wanted.set_can_generate_compiled_method_load_events(1)
            }
            Event::GcStart | Event::GcFinish => {
                wanted.set_can_generate_garbage_collection_events(1)
            }
            Event::NativeBind => wanted.set_can_generate_native_method_bind_events(1),
            // Without it, the hook is told of RedefineClasses but not of RetransformClasses.
            Event::ClassFile => wanted.set_can_retransform_classes(1),
            Event::VmInit | Event::VmDeath | Event::Stub | Event::ClassPrepare => {}
        }
        // SAFETY: `wanted` outlives the call, and a null thread means all threads.
        unsafe {
            call!(self, AddCapabilities, &wanted)?;
            call!(
                self,
                SetEventNotificationMode,
                sys::JVMTI_ENABLE,
                event as u32,
                ptr::null_mut()
            )
        }
    }

    pub fn disable(self, event: Event) {
        // SAFETY: a null thread means all threads.
        let _ = unsafe {
            call!(
                self,
                SetEventNotificationMode,
                sys::JVMTI_DISABLE,
                event as u32,
                ptr::null_mut()
            )
        };
    }

    /// Returns only when the world is not stopped.
    pub fn pass_safepoint(self) {
        let mut hash = 0;
        // SAFETY: the argument is a valid place for the result. The JVM enters its VM state, which
        // waits for any safepoint, before it refuses the null object.
        let _ = unsafe { call!(self, GetObjectHashCode, ptr::null_mut(), &mut hash) };
    }

    /// Has the JVM report all existing methods or stubs, on this thread, before it returns.
    pub fn replay(self, event: Event) -> Result<(), Error> {
        // SAFETY: no pointers are passed.
        unsafe { call!(self, GenerateEvents, event as u32) }
    }
}

fn no_capabilities() -> sys::jvmtiCapabilities {
    // SAFETY: the struct is only flag bits, and zero means none.
    unsafe { std::mem::zeroed() }
}
