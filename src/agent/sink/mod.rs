//! The way of a record from a callback to the disk. Nothing here calls the JVM.
//!
//! ```text
//! on the JVM's threads:  recorder -> output -> queue
//! on the writer thread:                        queue -> writer -> files
//! ```

mod files;
mod loss;
mod occupancy;
mod output;
mod queue;
mod recorder;
mod writer;

pub use occupancy::{Compilation, Times};
pub use queue::Queue;
pub use recorder::{Ending, Recorder};
pub use writer::{Announcer, start_writer};
