//! What a source knows before its first sample.

use std::ops::Range;
use std::time::Duration;

use super::{Metric, MetricId};
use crate::base::machine::Machine;
use crate::base::table::Table;
use crate::base::{Address, Time};

#[derive(Clone)]
pub struct SourceInfo {
    pub metrics: Table<MetricId, Metric>,
    /// The time that the samples cover. For samplers that are still running, this is all time.
    pub span: Range<Time>,
    pub processor: Processor,
    pub clock: Clock,
    /// The samples were taken under the kernel that we run on, whose symbols and vDSO therefore apply.
    pub is_from_this_kernel: bool,
    /// One of our own samplers has taken the samples, so its dumps cover just their time.
    pub is_own: bool,
    /// Where that kernel's code began.
    pub kernel_start: Option<Address>,
    /// `None` unless the source reports running time, which is to get the stacks of CPU samples.
    pub wall_clock: Option<WallClockSamples>,
}

#[derive(Clone, Copy)]
pub enum Processor {
    Known(Machine),
    Unsupported,
    /// The source does not say, as a recording does not whose perf was killed.
    Unstated,
}

/// How the times of samples relate to the times in dumps.
#[derive(Clone, Default)]
pub struct Clock {
    /// Samples are dated by `CLOCK_MONOTONIC`, as most dumps are.
    pub is_monotonic: bool,
    /// How long after the Unix epoch the samples' clock read zero, if that is known.
    pub origin_date: Option<Duration>,
    /// For a dump that is dated by the processor's cycle counter: from a count to a sample's time.
    pub from_cycles: Option<std::sync::Arc<dyn Fn(u64) -> Time + Send + Sync>>,
}

/// The CPU samples that give a wall-clock profile the stacks of running threads.
#[derive(Clone, Copy)]
pub struct WallClockSamples {
    /// If they are taken only for that purpose, this id lies past the end of the source's metrics.
    pub metric: MetricId,
    pub period: Duration,
}
