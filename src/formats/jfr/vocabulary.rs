//! The names that the writers and the readers of flight recordings have agreed on.

use crate::model::{FrameKind, ThreadState};

pub const STRING: &str = "java.lang.String";
pub const THREAD: &str = "java.lang.Thread";
pub const CLASS: &str = "java.lang.Class";
pub const CLASS_LOADER: &str = "jdk.types.ClassLoader";
pub const PACKAGE: &str = "jdk.types.Package";
pub const SYMBOL: &str = "jdk.types.Symbol";
pub const METHOD: &str = "jdk.types.Method";
pub const STACK_TRACE: &str = "jdk.types.StackTrace";
pub const STACK_FRAME: &str = "jdk.types.StackFrame";
pub const FRAME_TYPE: &str = "jdk.types.FrameType";
pub const THREAD_STATE: &str = "jdk.types.ThreadState";

pub const EXECUTION_SAMPLE: &str = "jdk.ExecutionSample";
pub const NATIVE_METHOD_SAMPLE: &str = "jdk.NativeMethodSample";
pub const CPU_TIME_SAMPLE: &str = "jdk.CPUTimeSample";
pub const WALL_CLOCK_SAMPLE: &str = "profiler.WallClockSample";
pub const ALLOCATION_SAMPLE: &str = "jdk.ObjectAllocationSample";
pub const ALLOCATION_IN_NEW_TLAB: &str = "jdk.ObjectAllocationInNewTLAB";
pub const ALLOCATION_OUTSIDE_TLAB: &str = "jdk.ObjectAllocationOutsideTLAB";
pub const LIVE_OBJECT: &str = "profiler.LiveObject";
pub const MALLOC: &str = "profiler.Malloc";
pub const FREE: &str = "profiler.Free";
pub const MONITOR_ENTER: &str = "jdk.JavaMonitorEnter";
pub const THREAD_PARK: &str = "jdk.ThreadPark";
pub const SPAN: &str = "profiler.Span";
pub const METHOD_TRACE: &str = "jdk.MethodTrace";
pub const ACTIVE_SETTING: &str = "jdk.ActiveSetting";
pub const JVM_INFORMATION: &str = "jdk.JVMInformation";
pub const SHUTDOWN: &str = "jdk.Shutdown";

pub const DATADOG_CPU_SAMPLE: &str = "datadog.ExecutionSample";
pub const DATADOG_WALL_SAMPLE: &str = "datadog.MethodSample";
pub const DATADOG_WALL_EPOCH: &str = "datadog.WallClockSamplingEpoch";
pub const DATADOG_ALLOCATION_SAMPLE: &str = "datadog.ObjectSample";

// async-profiler's reader takes the fields of the events above by position, so we can add none to
// them. What else we know goes in these events of our own, which `docs/inputs.md` describes.
pub const OWN_METRIC: &str = "jitprof.Metric";
pub const OWN_AMOUNT: &str = "jitprof.Amount";
pub const OWN_METHOD: &str = "jitprof.Method";
pub const OWN_THREAD: &str = "jitprof.Thread";
pub const OWN_STRETCH: &str = "jitprof.Stretch";
pub const OWN_HOLDER: &str = "jitprof.LockHolder";
pub const OWN_HELD_OBJECT: &str = "jitprof.HeldObject";
pub const OWN_TIME_TO_SAFEPOINT: &str = "jitprof.TimeToSafepoint";
pub const OWN_UNFREED: &str = "jitprof.UnfreedBlock";
pub const OWN_SPAN_IDS: &str = "jitprof.SpanIds";
pub const OWN_JVM: &str = "jitprof.JVM";
pub const OWN_WARNING: &str = "jitprof.Warning";

/// The descriptors that async-profiler gives to what is no Java method.
pub const NATIVE_DESCRIPTOR: &str = "()L;";
pub const KERNEL_DESCRIPTOR: &str = "(Lk;)L;";

/// A type's position is its id in async-profiler's files, by which its converter goes. Each comes
/// with the kind that it means in a file of ours, unless a `jitprof.Method` tells another.
pub const FRAME_TYPES: [(&str, FrameKind); 7] = [
    ("Interpreted", FrameKind::Interpreted),
    ("JIT compiled", FrameKind::C2),
    ("Inlined", FrameKind::Inlined),
    ("Native", FrameKind::Native),
    ("C++", FrameKind::Jvm),
    ("Kernel", FrameKind::Kernel),
    ("C1 compiled", FrameKind::C1),
];

/// A kind of frame that has no type of its own.
pub struct RareKind {
    pub kind: FrameKind,
    /// As a `jitprof.Method` spells it.
    pub name: &'static str,
    /// The kind whose type its frames get.
    pub stand_in: FrameKind,
}

pub const RARE_KINDS: [RareKind; 4] = [
    RareKind {
        kind: FrameKind::Compiled,
        name: "compiled",
        stand_in: FrameKind::C2,
    },
    RareKind {
        kind: FrameKind::Java,
        name: "java",
        stand_in: FrameKind::C2,
    },
    RareKind {
        kind: FrameKind::Other,
        name: "other",
        stand_in: FrameKind::Native,
    },
    RareKind {
        kind: FrameKind::Label,
        name: "label",
        stand_in: FrameKind::Native,
    },
];

/// async-profiler's state for a sample of CPU time, as opposed to one of wall-clock time.
pub const STATE_OF_CPU_SAMPLE: &str = "STATE_DEFAULT";
/// Our state for wall-clock time in which the thread's state is not known.
pub const UNKNOWN_STATE: &str = "STATE_UNKNOWN";

/// The state that a name means, as we, async-profiler or Datadog's profiler spell it.
pub fn state_named(name: &str) -> Option<ThreadState> {
    match name {
        "RUNNABLE" => Some(ThreadState::Running),
        "SLEEPING" => Some(ThreadState::Sleeping),
        "PARKED" => Some(ThreadState::Parked),
        "WAITING" => Some(ThreadState::Waiting),
        "CONTENDED" => Some(ThreadState::Blocked),
        "SYSCALL" => Some(ThreadState::SystemCall),
        _ => ThreadState::ALL
            .into_iter()
            .find(|&state| state_name(state) == name),
    }
}

pub fn state_name(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Running => "STATE_RUNNABLE",
        ThreadState::Sleeping => "STATE_SLEEPING",
        ThreadState::Parked => "STATE_PARKED",
        ThreadState::Waiting => "STATE_IN_OBJECT_WAIT",
        ThreadState::Blocked => "STATE_BLOCKED_ON_MONITOR_ENTER",
        ThreadState::SystemCall => "STATE_IN_SYSTEM_CALL",
        ThreadState::Idle => "STATE_IDLE",
        ThreadState::Runnable => "STATE_WAITING_FOR_CARRIER",
        ThreadState::GcPause => "STATE_IN_GC_PAUSE",
        ThreadState::Safepoint => "STATE_AT_SAFEPOINT",
        ThreadState::PageFault => "STATE_IN_PAGE_FAULT",
    }
}
