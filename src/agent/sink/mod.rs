//! The way of a record from a callback to the disk. Nothing here calls the JVM.
//!
//! ```text
//! on the JVM's threads:  recorder -> staging -> queue
//! on the writer thread:                         queue -> writer -> files
//! ```
//!
//! The recorder dates code by `occupancy`, and keeps track in `loss` of what it drops while the
//! queue is full.

mod batch;
mod files;
mod loss;
mod meta_buffer;

mod occupancy;
mod queue;
mod recorder;

mod staging;
mod writer;

pub use meta_buffer::{MetaBuffer, MethodIds};
pub use occupancy::{CodeTimes, Compilation};
pub use queue::Queue;
pub use recorder::{MethodCode, Recorder, SessionEnd};
pub use writer::start_writer;
