//! Keeping a trouble that lasts from filling the log.

use std::time::Duration;

use crate::base::Time;
use crate::sys::clock;

const QUIET_TIME: Duration = Duration::from_secs(60);

/// Counts how often something has happened, and says when that is worth a line.
#[derive(Default)]
pub struct ThrottledCount {
    total: u64,
    told: u64,
    quiet_until: Time,
}

impl ThrottledCount {
    pub fn add(&mut self, count: u64) {
        self.total = self.total.saturating_add(count);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// The total, if it has grown and has not been told lately.
    pub fn take_news(&mut self) -> Option<u64> {
        if self.total == self.told || clock::now() < self.quiet_until {
            return None;
        }
        self.quiet_until = clock::now() + QUIET_TIME;
        self.told = self.total;
        Some(self.total)
    }
}
