//! Rate limiting for the log lines about a lasting fault.

use std::time::Duration;

use crate::base::Time;
use crate::sys::clock;

const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// Counts how often something has happened, and says when that is worth a line.
#[derive(Default)]
pub struct ThrottledCount {
    total: u64,
    logged: u64,
    quiet_until: Time,
}

impl ThrottledCount {
    pub fn add(&mut self, count: u64) {
        self.total = self.total.saturating_add(count);
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// The total, if it has grown and has not been logged lately.
    pub fn take_if_due(&mut self) -> Option<u64> {
        if self.total == self.logged || clock::now() < self.quiet_until {
            return None;
        }
        self.quiet_until = clock::now() + LOG_INTERVAL;
        self.logged = self.total;
        Some(self.total)
    }
}
