//! What a profile covers of a program's life, which decides how two profiles compare.

use std::ops::Range;
use std::time::Duration;

use super::Profile;
use crate::base::Time;
use crate::model::MetricId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// The profile runs until the program's end, or does not say. A slower run of the same work
    /// lasts longer, so totals compare.
    #[default]
    Run,
    /// A *stretch*: this much of the time of a program that ran on. Its length says nothing of the
    /// program, so only amounts for each second compare.
    Stretch(Duration),
}

impl Coverage {
    /// What `part` covers of an input whose samples lie in `span`, and which covers `self`.
    pub fn of_part(self, part: &Range<Time>, span: &Range<Time>) -> Self {
        if part == span || (self == Self::Run && part.end == span.end) {
            self
        } else {
            Self::Stretch(part.end.since(part.start))
        }
    }
}

impl Profile {
    /// The time that it covers. `None` if that is unknown.
    pub fn duration(&self) -> Option<Duration> {
        let duration = match self.coverage {
            Coverage::Stretch(duration) => duration,
            Coverage::Run => self.span.end.since(self.span.start),
        };
        (!duration.is_zero()).then_some(duration)
    }

    /// Multiplies the weights of a metric. Rounding errors do not add up.
    pub fn scale(&mut self, id: MetricId, factor: f64) {
        // A file can claim any duration, and the sums of weights must not overflow.
        let most = (u64::MAX / 4) / self.bins.len().max(1) as u64;
        let mut carried = 0.5;
        for bin in self.bins.iter_mut().filter(|bin| bin.key.metric == id) {
            let exact = bin.amount.weight as f64 * factor + carried;
            carried = exact.fract();
            bin.amount.weight = most.min(exact as u64);
        }
    }
}
