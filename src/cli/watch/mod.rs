//! Profiling a host's JVMs for months, a period at a time.
//!
//! ```text
//! finder -> keeper (a thread for each JVM) -> samplers -> live stream -> periods -> store
//! ```
//!
//! `watcher` drives all this in rounds, on one thread. It never waits for a JVM or for the store:
//! each JVM's `lease_holder` does the attaching, and the store's courier does the sending. All JVMs share
//! the samplers and the code map, so a library that they share is read once.

mod crash;
mod finder;
mod flags;
mod lease_holder;
mod watcher;

use std::time::Duration;

pub use finder::WantedJvms;
pub use flags::WatchArguments;
#[cfg(feature = "_fuzzing")]
pub use watcher::stream_for;
pub use watcher::watch;

use crate::cli::record::SamplerName;
use crate::model::Event;
use crate::output::store::{Destination, UserLabel};

pub struct WatchSettings {
    pub jvms: WantedJvms,
    pub destination: Destination,
    pub period: Duration,
    pub labels: Vec<UserLabel>,
    /// There is at least one, and none comes twice.
    pub events: Vec<&'static Event>,
    pub frequency: u32,
    pub sampler: SamplerName,
    /// `None` watches until a signal comes.
    pub duration: Option<Duration>,
    /// The user's own options for the agent.
    pub agent_options: String,
    /// The most bytes of profiles that wait for the store.
    pub queue_size: usize,
}
