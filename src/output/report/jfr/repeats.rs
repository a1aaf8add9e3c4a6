//! How many events stand for one bin.
//!
//! Other tools take an execution sample for one interval, and a lock's event for one wait. So a bin
//! that stands for many gets as many events, as far as the file's size allows.

use std::time::Duration;

use crate::model::profile::{Amount, Profile};
use crate::model::{JavaMetric, MetricId, Unit};

/// Beside a few events for each bin, a metric gets at most this many, which take up to 30 MB.
const MOST_EXTRA_EVENTS: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Repetition {
    /// The event has a field for its weight.
    None,
    /// An execution sample for each this much weight.
    Every(u64),
    /// An event for each wait, but none that weighs less than this while it stands for several.
    EachWait { least_weight: u64 },
}

impl Repetition {
    pub fn of(profile: &Profile, id: MetricId) -> Self {
        let metric = &profile.metrics[id];
        let amounts = || {
            let bins = profile.bins.iter().filter(|bin| bin.key.metric == id);
            bins.map(|bin| bin.amount)
                .filter(|amount| amount.weight > 0)
        };
        let total = amounts().fold(0, |sum: u64, amount| sum.saturating_add(amount.weight));
        let step_that_fits = total.div_ceil(4 * amounts().count() as u64 + MOST_EXTRA_EVENTS);
        match (metric.java, metric.unit) {
            (Some(JavaMetric::Lock), _) => Self::EachWait {
                least_weight: total.div_ceil(MOST_EXTRA_EVENTS).max(1),
            },
            (None, Unit::Samples) => Self::Every(step_that_fits.max(1)),
            // The lightest sample is the best guess at an interval that the source has not stated.
            (None, Unit::Microseconds) if metric.is_cpu_time => {
                let each = amounts().map(|amount| amount.weight / amount.samples.max(1));
                Self::Every(each.min().unwrap_or(0).max(step_that_fits).max(1))
            }
            _ => Self::None,
        }
    }

    /// How many events to write for a bin: at least one.
    pub fn events_for(self, amount: Amount) -> u64 {
        let events = match self {
            Self::None => 1,
            Self::Every(step) => amount.weight.saturating_add(step / 2) / step,
            Self::EachWait { least_weight } => {
                amount.count().min(amount.weight.div_ceil(least_weight))
            }
        };
        events.max(1)
    }

    /// The time that an execution sample stands for, given that of a weight of 1.
    pub fn interval(self, of_unit: Duration) -> Duration {
        match self {
            Self::Every(step) => of_unit.saturating_mul(step.try_into().unwrap_or(u32::MAX)),
            Self::None | Self::EachWait { .. } => of_unit,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Time;
    use crate::model::profile::{Bin, BinKey};
    use crate::model::{Metric, Reach};

    /// The events of each bin, which is given as a weight and a number of waits.
    fn events(metric: Metric, bins: &[(u64, u64)]) -> Vec<u64> {
        let bin_of = |&(weight, waits): &(u64, u64)| Bin {
            key: BinKey {
                context: crate::model::profile::ContextId::default(),
                metric: 0.into(),
                thread: 0.into(),
                stack: 0.into(),
                time: Time::ORIGIN,
            },
            amount: Amount {
                samples: 1,
                weight,
                thousandths: 1000 * waits,
            },
        };
        let profile = Profile {
            metrics: vec![metric].into(),
            bins: bins.iter().map(bin_of).collect(),
            ..Profile::default()
        };
        let repetition = Repetition::of(&profile, 0.into());
        let bins = profile.bins.iter();
        bins.map(|bin| repetition.events_for(bin.amount)).collect()
    }

    #[test]
    fn execution_samples_keep_the_shares_of_their_stacks() {
        let cpu = |unit| Metric {
            is_cpu_time: true,
            ..Metric::named("cpu", unit, Reach::UserSpace)
        };
        assert_eq!(events(cpu(Unit::Samples), &[(5000, 0), (2, 0)]), [5000, 2]);
        let times = [(600_000, 0), (30_000, 0)];
        assert_eq!(events(cpu(Unit::Microseconds), &times), [20, 1]);
    }

    #[test]
    fn each_wait_is_an_event_until_those_would_be_too_many() {
        let lock = Metric {
            java: Some(JavaMetric::Lock),
            ..Metric::named("lock", Unit::Microseconds, Reach::UserSpace)
        };
        assert_eq!(events(lock.clone(), &[(1000, 50), (9000, 1)]), [50, 1]);
        assert_eq!(events(lock, &[(1 << 40, 1 << 30)]), [MOST_EXTRA_EVENTS]);
    }
}
