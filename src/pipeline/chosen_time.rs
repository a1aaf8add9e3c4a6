//! How much of a sample lies in the time that a report is of.

use std::ops::Range;
use std::time::Duration;

use crate::base::Time;
use crate::java::metric::JavaMetric;
use crate::source::{Metric, Sample};

/// The part of a recording that `--from` and `--to` have chosen.
pub struct ChosenTime {
    span: Range<Time>,
    /// The same, but open at each end that is the recording's own. The first samples stand for time
    /// before the recording's span, and a report of the whole must keep that.
    cuts: Range<Time>,
}

impl ChosenTime {
    pub fn new(span: &Range<Time>, whole: &Range<Time>) -> Self {
        let cut_at = |chosen: Time, own: Time| (chosen != own).then_some(chosen);
        let start = cut_at(span.start, whole.start).unwrap_or(Time::ORIGIN);
        let end = cut_at(span.end, whole.end).unwrap_or(Time::NEVER);
        Self {
            span: span.clone(),
            cuts: start..end,
        }
    }

    /// The part of a sample's weight that counts, or `None` if the sample does not.
    ///
    /// A wall-clock sample stands for the time that ends with it. For a thread that does not move,
    /// that can be many seconds, and so more than all of the chosen time.
    pub fn weight_of(&self, sample: &Sample, metric: &Metric) -> Option<u64> {
        let is_inside = self.span.contains(&sample.time);
        if metric.java != Some(JavaMetric::Wall) {
            return is_inside.then_some(sample.weight);
        }
        let start = sample.time - Duration::from_micros(sample.weight);
        let end = sample.time.min(self.cuts.end);
        let microseconds = end.since(start.max(self.cuts.start)).as_micros() as u64;
        (is_inside || microseconds > 0).then_some(microseconds)
    }

    /// When a sample that counts is shown. It may have been taken after the chosen time.
    pub fn moment_of(&self, sample: &Sample) -> Time {
        let last = self.span.end - Duration::from_nanos(1);
        sample.time.min(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dev::fakes;
    use crate::source::Unit;

    fn second(number: u64) -> Time {
        Time::ORIGIN + Duration::from_secs(number)
    }

    /// The seconds that count of samples at 20, 30 and 40 s, each of which stands for ten.
    fn seconds_in(span: Range<Time>, java: JavaMetric) -> [Option<u64>; 3] {
        let chosen = ChosenTime::new(&span, &(second(20)..second(40).next()));
        let metric = Metric {
            java: Some(java),
            ..fakes::metric(java.name(), Unit::Counts)
        };
        [20, 30, 40].map(|time| {
            let sample = Sample {
                weight: 10_000_000,
                ..fakes::sample_at(second(time))
            };
            let weight = chosen.weight_of(&sample, &metric)?;
            assert!(span.contains(&chosen.moment_of(&sample)));
            Some(weight / 1_000_000)
        })
    }

    #[test]
    fn a_thread_has_no_more_and_no_less_than_the_chosen_time() {
        let wall = |span| seconds_in(span, JavaMetric::Wall);
        assert_eq!(wall(second(22)..second(25)), [None, Some(3), None]);
        assert_eq!(wall(second(28)..second(31)), [None, Some(2), Some(1)]);
        assert_eq!(wall(second(25)..second(25)), [None; 3]);
    }

    #[test]
    fn the_ends_of_the_recording_cut_nothing_off() {
        let whole = second(20)..second(40).next();
        assert_eq!(seconds_in(whole, JavaMetric::Wall), [Some(10); 3]);
    }

    #[test]
    fn any_other_sample_counts_whole_or_not_at_all() {
        assert_eq!(
            seconds_in(second(28)..second(31), JavaMetric::Lock),
            [None, Some(10), None]
        );
    }
}
