//! Moments on the clock that samples and dumps share.

use std::ops::{Add, Sub};
use std::time::Duration;

pub const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// Nanoseconds since the clock's origin. The clock is `CLOCK_MONOTONIC`, unless a recording was
/// made with another.
///
/// Arithmetic saturates, since a time may come from a damaged file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "_agent-code", derive(serde::Serialize, serde::Deserialize))]
pub struct Time(pub u64);

impl Time {
    pub const ORIGIN: Self = Self(0);
    /// Later than everything that happens.
    pub const NEVER: Self = Self(u64::MAX);

    /// The first moment that the clock can tell from this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(duration)))
    }
}
