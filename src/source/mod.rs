//! Where samples come from. A source tells what it knows beforehand, and then yields events in
//! time order. No later stage knows which source it was.

mod change;
mod facts;
mod marker;
mod perf_file;
mod queue;
mod read_ahead;
mod sample;

use anyhow::Result;
pub use change::{Change, FileIdentity, MappedFile, Task};
pub use facts::{Clock, Facts, Metric, MetricId, Processor, Reach, Unit, choose_metric};
pub use marker::{Marker, MarkerKind, explain_losses};
pub use perf_file::{
    DeferredChains, ListedIds, PerfFile, announced_dump, change_of, metric_of, sample_of,
};
pub use queue::{HeldSample, SampleQueue};
pub use read_ahead::ReadAhead;
pub use sample::{Chain, Deferral, Register, Registers, Sample, StackCopy, is_made_up};

use crate::base::Time;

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
