//! The types that pass between the stages: samples, what happens to their processes, and profiles.
//! The agent shares only those that it sends.

#[cfg(feature = "cli")]
mod batch;
#[cfg(feature = "cli")]
mod change;
#[cfg(feature = "cli")]
mod cut;
#[cfg(feature = "cli")]
mod event_name;
#[cfg(feature = "cli")]
mod events;
#[cfg(feature = "cli")]
mod facts;
#[cfg(feature = "cli")]
mod frame;
#[cfg(feature = "cli")]
mod frame_kind;
mod held_objects;
mod java_event;
#[cfg(feature = "cli")]
mod jvm_update;
#[cfg(feature = "cli")]
mod metric;
mod named_thread;
mod native_memory;
#[cfg(feature = "cli")]
mod owned_sample;
#[cfg(feature = "cli")]
pub mod profile;
#[cfg(feature = "cli")]
mod sample;
#[cfg(feature = "cli")]
mod source_info;
mod span;
mod thread_state;
mod virtual_copy;
mod wall;

pub use held_objects::{HeldObjects, LONGEST_HOLDER_NAME, LONGEST_HOLDER_PATH, UNKNOWN_HOLDER};
pub use java_event::{DEEPEST_JAVA_STACK, JavaEventKind, JavaFrame, ObjectId};
pub use named_thread::NamedThread;
pub use native_memory::{NativeBlock, NativeCall, NativeRelease, ResidentMemory};
pub use span::{EndedSpan, LONGEST_SPAN_NAME, SpanContext, SpanId, SpanLog};
pub use thread_state::ThreadState;
pub use virtual_copy::{
    ContinuationLayout, LARGEST_FROZEN_STACK, LONGEST_VIRTUAL_NAME, PieceKind, ReferenceForm,
};
pub use wall::{
    BlockedThread, JavaFrameAnchor, JavaThreadChanges, JavaThreadLayout, SafepointWait, Stall,
    ThreadObservation, WallSample,
};
#[cfg(feature = "cli")]
pub use {
    batch::{AgentNews, Batch, loss_warning},
    change::{Change, FileIdentity, MappedFile, Task, Thread},
    cut::Cut,
    event_name::{EventName, OFF_CPU_EVENT},
    events::{EVENTS, Event, JavaMetric, StoreTypes, ValueTypes},
    facts::{Deadlock, DeadlockedThread, JvmFacts, MemoryGrowth, Stops},
    frame::{Frame, FrameId, FrameTable, Symbol, SymbolId},
    frame_kind::FrameKind,
    jvm_update::{JavaEventRecord, JvmUpdate, UpdateContent},
    metric::{Metric, MetricId, Reach, Unit, choose_metric},
    owned_sample::OwnedSample,
    sample::{
        Chain, ChainKind, HOLDER_SEPARATOR, Register, Registers, Sample, SampleDetail, StackCopy,
    },
    source_info::{Clock, Processor, SourceInfo, WallClockSamples},
    virtual_copy::VirtualCopy,
};
