//! A time that threads share without a lock.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::Time;

/// The default is `Time::ORIGIN`. Loads and stores order no other memory.
#[derive(Default)]
pub struct AtomicTime(AtomicU64);

impl AtomicTime {
    pub const fn origin() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn raise_to(&self, time: Time) {
        self.0.fetch_max(time.0, Ordering::Relaxed);
    }

    pub fn load(&self) -> Time {
        Time(self.0.load(Ordering::Relaxed))
    }

    pub fn store(&self, time: Time) {
        self.0.store(time.0, Ordering::Relaxed);
    }
}
