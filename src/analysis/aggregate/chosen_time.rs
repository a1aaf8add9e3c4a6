//! How much of a sample lies in the time that a report is of.

use std::ops::Range;
use std::time::Duration;

use crate::base::Time;
use crate::model::profile::Timing;
use crate::model::{JavaMetric, Metric};

/// Where in time the weight of a sample lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Moment,
    /// The weight is microseconds, which end with the sample. For a thread that does not move,
    /// that can be many seconds, and so more than all of the chosen time.
    TimeBefore,
}

impl Extent {
    /// The extent of the samples which jitprof itself takes of a metric.
    pub fn of_own(metric: &Metric) -> Self {
        match metric.java {
            Some(JavaMetric::Wall) => Self::TimeBefore,
            _ => Self::Moment,
        }
    }

    /// The time that a profile of `span` keeps for a sample. A sample that reaches back into an
    /// earlier slice keeps its own time, so that a report can share its weight out among the slices.
    /// That time is never a slice's start, which tells it from a rounded one.
    pub fn round(self, time: Time, weight: u64, timing: Timing, span: &Range<Time>) -> Time {
        let rounded = timing.round(time, span);
        let reaches_back = self == Self::TimeBefore
            && matches!(timing, Timing::Slices(_))
            && Duration::from_micros(weight) > time.since(rounded);
        if reaches_back {
            time.max(rounded.next())
        } else {
            rounded
        }
    }
}

/// The part of a recording that `--from` and `--to` have chosen.
pub struct ChosenTime {
    span: Range<Time>,
    /// The recording's start. Times are cut to whole microseconds after it, so that the weights of
    /// adjacent spans add up.
    origin: Time,
    /// The span's start, unless it is the whole recording. The first samples stand for time before the
    /// recording's span, and a report of the whole must keep that.
    cut_at_start: Option<Time>,
}

impl ChosenTime {
    pub fn new(span: &Range<Time>, whole: &Range<Time>) -> Self {
        Self {
            span: span.clone(),
            origin: whole.start,
            cut_at_start: (span != whole).then_some(span.start),
        }
    }

    /// The part of a sample's weight that counts, or `None` if the sample does not.
    pub fn weight_of(&self, time: Time, weight: u64, extent: Extent) -> Option<u64> {
        let is_inside = self.span.contains(&time);
        if extent == Extent::Moment {
            return is_inside.then_some(weight);
        }
        let on_grid = |time: Time| time.since(self.origin).as_micros() as u64;
        let since = |earlier| on_grid(time).saturating_sub(on_grid(earlier));
        let from_start = weight.min(self.cut_at_start.map_or(u64::MAX, since));
        let microseconds = from_start.saturating_sub(since(self.span.end));
        (is_inside || microseconds > 0).then_some(microseconds)
    }

    /// When a sample that counts is shown. It may have been taken after the chosen time.
    pub fn moment_of(&self, time: Time) -> Time {
        time.min(self.span.end - Duration::from_nanos(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(number: u64) -> Time {
        Time::ORIGIN + Duration::from_secs(number)
    }

    /// The seconds that count of samples at 20, 30 and 40 s, each of which stands for ten.
    fn seconds_in(span: Range<Time>, extent: Extent) -> [Option<u64>; 3] {
        let chosen = ChosenTime::new(&span, &(second(20)..second(40).next()));
        [20, 30, 40].map(second).map(|time| {
            let weight = chosen.weight_of(time, 10_000_000, extent)?;
            assert!(span.contains(&chosen.moment_of(time)));
            Some(weight / 1_000_000)
        })
    }

    #[test]
    fn a_thread_has_no_more_and_no_less_than_the_chosen_time() {
        let wall = |span| seconds_in(span, Extent::TimeBefore);
        assert_eq!(wall(second(22)..second(25)), [None, Some(3), None]);
        assert_eq!(wall(second(28)..second(31)), [None, Some(2), Some(1)]);
        assert_eq!(wall(second(25)..second(25)), [None; 3]);
        assert_eq!(wall(second(20)..second(21)), [Some(0), Some(1), None]);
    }

    #[test]
    fn a_report_of_the_whole_cuts_nothing_off() {
        let whole = second(20)..second(40).next();
        assert_eq!(seconds_in(whole, Extent::TimeBefore), [Some(10); 3]);
    }

    #[test]
    fn only_a_sample_that_reaches_into_an_earlier_slice_keeps_its_time() {
        let round = |extent: Extent, time, seconds: u64| {
            let span = second(0)..second(40);
            extent.round(time, seconds * 1_000_000, Timing::Slices(4), &span)
        };
        assert_eq!(round(Extent::TimeBefore, second(13), 3), second(10));
        assert_eq!(round(Extent::TimeBefore, second(13), 4), second(13));
        assert_eq!(round(Extent::TimeBefore, second(10), 1), second(10).next());
        assert_eq!(round(Extent::Moment, second(13), 4), second(10));
    }

    #[test]
    fn any_other_sample_counts_whole_or_not_at_all() {
        assert_eq!(
            seconds_in(second(28)..second(31), Extent::Moment),
            [None, Some(10), None]
        );
    }
}
