//! Events and capabilities, under the names that the JVMTI specification gives them.

use std::ptr;

use super::{Jvmti, JvmtiError, call, newer, sys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum JvmtiEvent {
    VmInit = sys::JVMTI_EVENT_VM_INIT,
    VmDeath = sys::JVMTI_EVENT_VM_DEATH,
    CompiledMethodLoad = sys::JVMTI_EVENT_COMPILED_METHOD_LOAD,
    CompiledMethodUnload = sys::JVMTI_EVENT_COMPILED_METHOD_UNLOAD,
    DynamicCodeGenerated = sys::JVMTI_EVENT_DYNAMIC_CODE_GENERATED,
    GarbageCollectionStart = sys::JVMTI_EVENT_GARBAGE_COLLECTION_START,
    GarbageCollectionFinish = sys::JVMTI_EVENT_GARBAGE_COLLECTION_FINISH,
    NativeMethodBind = sys::JVMTI_EVENT_NATIVE_METHOD_BIND,
    MonitorContendedEnter = sys::JVMTI_EVENT_MONITOR_CONTENDED_ENTER,
    MonitorContendedEntered = sys::JVMTI_EVENT_MONITOR_CONTENDED_ENTERED,
    SampledObjectAlloc = newer::JVMTI_EVENT_SAMPLED_OBJECT_ALLOC,
    ThreadStart = sys::JVMTI_EVENT_THREAD_START,
    ThreadEnd = sys::JVMTI_EVENT_THREAD_END,
    ClassPrepare = sys::JVMTI_EVENT_CLASS_PREPARE,
    ClassFileLoadHook = sys::JVMTI_EVENT_CLASS_FILE_LOAD_HOOK,
}

/// The capability for an early VMStart is left out on purpose: it makes the JVM refuse an AOT
/// cache.
#[derive(Clone, Copy)]
pub enum Capability {
    GetLineNumbers,
    GetSourceFileName,
    GenerateCompiledMethodLoadEvents,
    GenerateGarbageCollectionEvents,
    GenerateNativeMethodBindEvents,
    RetransformClasses,
    GenerateMonitorEvents,
    GenerateSampledObjectAllocEvents,
    SupportVirtualThreads,
    TagObjects,
}

impl Capability {
    fn add_to(self, all: &mut sys::jvmtiCapabilities) {
        match self {
            Self::GetLineNumbers => all.set_can_get_line_numbers(1),
            Self::GetSourceFileName => all.set_can_get_source_file_name(1),
            Self::GenerateCompiledMethodLoadEvents => {
                all.set_can_generate_compiled_method_load_events(1);
            }
            Self::GenerateGarbageCollectionEvents => {
                all.set_can_generate_garbage_collection_events(1);
            }
            Self::GenerateNativeMethodBindEvents => {
                all.set_can_generate_native_method_bind_events(1);
            }
            Self::RetransformClasses => all.set_can_retransform_classes(1),
            Self::GenerateMonitorEvents => all.set_can_generate_monitor_events(1),
            Self::TagObjects => all.set_can_tag_objects(1),
            Self::GenerateSampledObjectAllocEvents => {
                all._bitfield_1
                    .set_bit(newer::CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS, true);
            }
            Self::SupportVirtualThreads => all
                ._bitfield_1
                .set_bit(newer::CAN_SUPPORT_VIRTUAL_THREADS, true),
        }
    }
}

fn set_of(capabilities: &[Capability]) -> sys::jvmtiCapabilities {
    // SAFETY: the struct is only flag bits, and zero means none.
    let mut set: sys::jvmtiCapabilities = unsafe { std::mem::zeroed() };
    for capability in capabilities {
        capability.add_to(&mut set);
    }
    set
}

impl Jvmti {
    pub fn add_capabilities(self, capabilities: &[Capability]) -> Result<(), JvmtiError> {
        // SAFETY: the set outlives the call.
        unsafe { call!(self, AddCapabilities, &set_of(capabilities)) }
    }

    /// Does nothing if we do not have it.
    pub fn give_back(self, capability: Capability) {
        // SAFETY: the set outlives the call.
        let _ = unsafe { call!(self, RelinquishCapabilities, &set_of(&[capability])) };
    }

    /// Fails unless the event's capability has been added.
    pub fn enable(self, event: JvmtiEvent) -> Result<(), JvmtiError> {
        self.set_notification_mode(sys::JVMTI_ENABLE, event as sys::jvmtiEvent)
    }

    /// Does nothing if the event is not on.
    pub fn disable(self, event: JvmtiEvent) {
        let _ = self.set_notification_mode(sys::JVMTI_DISABLE, event as sys::jvmtiEvent);
    }

    pub(super) fn set_notification_mode(
        self,
        mode: sys::jvmtiEventMode,
        event: sys::jvmtiEvent,
    ) -> Result<(), JvmtiError> {
        let all_threads = ptr::null_mut();
        // SAFETY: the only pointer is the thread, which may be null.
        unsafe { call!(self, SetEventNotificationMode, mode, event, all_threads) }
    }

    /// Has the JVM report all existing methods or stubs, on this thread, before it returns.
    pub fn generate_events(self, event: JvmtiEvent) -> Result<(), JvmtiError> {
        // SAFETY: no pointers are passed.
        unsafe { call!(self, GenerateEvents, event as sys::jvmtiEvent) }
    }
}
