//! The reader of HotSpot's structures: its code cache, compiled methods, metadata and threads.
//!
//! Each part finds its fields by name in the VMStructs tables, and reads through a
//! [`Memory`](crate::hotspot::memory::Memory). The agent reads its own process that way, and the
//! command another. The JVM runs on meanwhile, so all that is read is untrusted input with a limit on
//! its size.
//!
//! Inside this module, a pointer into the JVM is a `usize`. What leaves it is an `Address`.

mod blobs;
mod code_heaps;
mod compressed;
mod continuations;
mod interpreter;
mod line_buffer;
mod metadata;
mod method_info;
mod monitors;
mod nmethods;
mod objects;
mod perf_counters;
mod safepoints;
pub mod stub_list;
mod threads;
mod translate;
mod vitals;

#[cfg(feature = "cli")]
mod counters;
#[cfg(all(feature = "cli", any(test, feature = "_fuzzing")))]
pub mod fake_jvm;
#[cfg(feature = "cli")]
mod jvm_layout;
#[cfg(feature = "cli")]
mod read_ahead;
#[cfg(feature = "cli")]
mod traps;
#[cfg(feature = "cli")]
mod vtable_stubs;

pub use blobs::{BlobHeader, BlobKind, BlobLayout, CompileId, FoundBlob, is_scratch_buffer};
pub use code_heaps::{Heap, HeapLayout, HeapSize};
pub use continuations::MOST_CHUNKS;
pub use interpreter::InterpreterLayout;
#[cfg(feature = "cli")]
pub use interpreter::may_hold_bytecode_index;
pub use line_buffer::{LineBuffer, LineSpan, line_at};
pub use metadata::{MetadataLayout, MethodLocation, MethodNames, RawClass, RawMethod};
pub use method_info::{MethodInfo, from_modified_utf8};
pub use monitors::{MonitorLayout, MonitorOwner};
pub use nmethods::{Nmethod, NmethodLayout};
pub use objects::{HeapVariables, ObjectLayout, monitor_in_mark};
pub use perf_counters::PerfCounters;
pub use safepoints::{SafepointCounts, SafepointLayout};
pub use threads::{ThreadLayout, ThreadList};
pub use translate::{ScopeMethods, ScopeTranslator};
pub use vitals::{VitalsLayout, VitalsReader};

#[cfg(feature = "cli")]
pub use counters::{Counters, Counts};
#[cfg(feature = "cli")]
pub use jvm_layout::{JvmLayout, ReadableJvm, load_bias, read_vmstructs};
#[cfg(feature = "cli")]
pub use read_ahead::ReadAhead;
#[cfg(feature = "cli")]
pub use traps::{TrapCounts, TrapLayout};
#[cfg(feature = "cli")]
pub use vtable_stubs::vtable_stub_at;
