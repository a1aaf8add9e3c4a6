//! Where samples come from. A source tells what it knows beforehand, and then yields events in
//! time order. No later stage knows which source it was.

mod perf_file;
mod queue;
mod read_ahead;

use anyhow::Result;
pub use perf_file::{DeferredChains, PerfFile};
pub use queue::SampleQueue;
pub use read_ahead::ReadAhead;

use crate::base::Time;
use crate::model::{Change, Facts, Marker, Sample};

pub trait Source {
    fn facts(&self) -> &Facts;

    /// Calls `receive` with each event, until the source ends.
    fn run(&mut self, receive: &mut dyn FnMut(Event)) -> Result<()>;
}

/// Samples come in time order, and so do changes.
///
/// A change comes no later than the first sample that it affects, and may come earlier. A finished
/// recording yields all its changes first, since they tell whose dump a file is and what a thread
/// is finally called.
pub enum Event<'a> {
    Change {
        time: Time,
        change: Change,
    },
    Sample(Sample<'a>),
    Marker(Marker),
    /// No sample that follows is earlier than this.
    Progress(Time),
}
