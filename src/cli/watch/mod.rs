//! `jitprof watch`: profiling a host's JVMs for months, a period at a time.
//!
//! ```text
//! finder -> attacher (a thread for each JVM) -> samplers -> stream -> periods -> store
//! ```
//!
//! `watcher` drives all this in rounds, on one thread. It never waits for a JVM or for the store:
//! each JVM's `attacher` does the attaching, and the store's own thread does the sending. All
//! JVMs share the samplers and the code map, so a library that they share is read once. `jitprof top`
//! runs a watcher too, and takes its periods in place of a store.

mod attacher;
mod crash;
mod finder;
mod flags;
mod watcher;

pub use finder::WantedJvms;
pub use flags::{WATCH_FREQUENCY, WatchArguments, event_parser};
#[cfg(feature = "_fuzzing")]
pub use watcher::stream_for;
pub use watcher::{WatchSettings, Watcher, avoid_huge_pages};
