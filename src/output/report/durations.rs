//! How long the two sides of a comparison last, and what follows for their amounts.

use std::fmt;
use std::time::Duration;

use super::ShownProfile;
use crate::model::profile::Coverage;

#[derive(Clone, Copy, Debug)]
pub struct Durations {
    first: Duration,
    second: Duration,
    /// A side is a stretch of a running program, so amounts compare for each second.
    pub are_stretches: bool,
}

impl Durations {
    /// `None` unless both durations are known.
    pub fn of(first: &ShownProfile, second: &ShownProfile) -> Option<Self> {
        let is_stretch = |side: &ShownProfile| side.profile.coverage != Coverage::Run;
        // Two runs that are cut at the start do the same work only if equally much is cut from
        // each.
        let skipped =
            |side: &ShownProfile| side.profile.span.start.since(side.profile.start_of_source);
        Some(Self {
            first: first.profile.duration()?,
            second: second.profile.duration()?,
            are_stretches: is_stretch(first)
                || is_stretch(second)
                || skipped(first) != skipped(second),
        })
    }

    pub fn longer(self) -> Duration {
        self.first.max(self.second)
    }

    /// What the amounts of each side must be multiplied by to compare. Dividing them by their
    /// seconds would round small ones away, so the shorter stretch is brought to the longer's length.
    pub fn factors(self) -> [f64; 2] {
        [self.first, self.second].map(|duration| {
            if self.are_stretches {
                self.longer().div_duration_f64(duration)
            } else {
                1.0
            }
        })
    }
}

impl fmt::Display for Durations {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let noun = if self.are_stretches {
            "stretches"
        } else {
            "runs"
        };
        let [first, second] = [self.first, self.second].map(|duration| duration.as_secs_f64());
        write!(out, "the {noun} last {first:.2} s and {second:.2} s")
    }
}
