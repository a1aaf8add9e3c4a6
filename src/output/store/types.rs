//! What the values of each event are called, and what they are.

use std::time::Duration;

use crate::formats::period_name::WatchedEvent;
use crate::formats::pprof::{PprofBuilder, signed};
use crate::model::profile::Amount;
use crate::model::{Metric, MetricId};
use crate::output::store::Period;

const NANOSECONDS_PER_MICROSECOND: u64 = 1000;

/// What one of the values of each sample stands for.
#[derive(Clone, Copy)]
pub enum Quantity {
    /// How many samples were taken.
    Taken,
    /// How many of the sampler's intervals they stand for.
    Intervals,
    /// Objects, or waits.
    Count,
    Nanoseconds,
    Bytes,
}

/// One of the values that each sample has, by its name.
pub type Column = (&'static str, Quantity);

impl Quantity {
    fn unit(self) -> &'static str {
        match self {
            Self::Taken | Self::Intervals | Self::Count => "count",
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
        }
    }

    fn of(self, amount: Amount, metric: &Metric) -> u64 {
        match self {
            Self::Taken => amount.samples,
            Self::Intervals | Self::Bytes => amount.weight,
            Self::Count => amount.count(),
            Self::Nanoseconds if metric.is_cpu_time => amount
                .weight
                .saturating_mul(interval_in_nanoseconds(metric)),
            Self::Nanoseconds => amount.weight.saturating_mul(NANOSECONDS_PER_MICROSECOND),
        }
    }
}

/// One event of a period, and the values that a store is to get of it.
#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub period: &'a Period,
    pub event: WatchedEvent,
    pub metric: MetricId,
    pub columns: &'static [Column],
}

impl Series<'_> {
    pub fn metric(&self) -> &Metric {
        &self.period.profile.metrics[self.metric]
    }

    /// A pprof with all but its samples.
    pub fn start_pprof(&self) -> PprofBuilder {
        let mut builder = PprofBuilder::new();
        for &(name, quantity) in self.columns {
            builder.add_sample_type(name, quantity.unit());
        }
        // These are the ones that Pyroscope's Java agent has.
        let (name, unit, period) = match self.event {
            WatchedEvent::Cpu => ("cpu", "nanoseconds", interval_in_nanoseconds(self.metric())),
            WatchedEvent::Wall => ("wall", "nanoseconds", 1),
            WatchedEvent::Alloc => ("space", "bytes", 1),
            WatchedEvent::Lock => ("mutex", "count", 1),
        };
        builder.pprof.period_type = Some(builder.value_type(name, unit));
        builder.pprof.period = period;
        builder.pprof.time_nanos = self.period.date.as_nanos() as u64;
        builder.pprof.duration_nanos = self.period.length.as_nanos() as u64;
        builder
    }

    pub fn values_of(&self, amount: Amount) -> Vec<i64> {
        let value_of = |&(_, quantity): &Column| signed(quantity.of(amount, self.metric()));
        self.columns.iter().map(value_of).collect()
    }
}

fn interval_in_nanoseconds(metric: &Metric) -> u64 {
    metric.interval.unwrap_or(Duration::ZERO).as_nanos() as u64
}
