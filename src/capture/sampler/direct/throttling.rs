//! Counting the samples that the kernel has not taken.
//!
//! The kernel stops an event that passes `kernel.perf_event_max_sample_rate` until its next tick. It
//! lowers that rate by itself when sampling takes too long, so this can begin at any time.

use std::time::Duration;

use nix::time::{ClockId, clock_getres};
use rustc_hash::FxHashMap;

use crate::base::Time;
use crate::formats::perfdata::{EventId, ThrottleRecord};

pub const THROTTLED: &str = "the kernel takes fewer samples than were asked for, so the profile \
                             has too little time. Lower -F to half of \
                             kernel.perf_event_max_sample_rate";

pub struct Throttling {
    period: Duration,
    tick: Duration,
    /// When each stopped timer was stopped.
    stopped: FxHashMap<EventId, Time>,
    /// The missed time that is too short for a sample yet.
    missed: Duration,
}

impl Throttling {
    pub fn new(period: Duration) -> Self {
        // The coarse clock moves once in each tick.
        let tick = clock_getres(ClockId::CLOCK_MONOTONIC_COARSE);
        Self {
            period,
            tick: tick.map_or(Duration::ZERO, Duration::from),
            stopped: FxHashMap::default(),
            missed: Duration::ZERO,
        }
    }

    /// Returns how many more samples are now known to be missing.
    pub fn update(&mut self, record: ThrottleRecord) -> u64 {
        if record.is_stop {
            self.stopped.insert(record.stream_id, record.time);
        } else if let Some(since) = self.stopped.remove(&record.stream_id) {
            // A longer stop is that of a thread which has slept meanwhile.
            self.missed += record.time.since(since).min(self.tick);
        }
        let samples = self.missed.div_duration_f64(self.period) as u32;
        self.missed = self.missed.saturating_sub(self.period * samples);
        samples.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_costs_its_time_but_at_most_a_tick() {
        let mut throttling = Throttling {
            tick: Duration::from_millis(4),
            ..Throttling::new(Duration::from_millis(1))
        };
        let mut update = |is_stop, microseconds| {
            throttling.update(ThrottleRecord {
                is_stop,
                time: Time::ORIGIN + Duration::from_micros(microseconds),
                id: EventId(1),
                stream_id: EventId(2),
            })
        };
        assert_eq!([update(true, 1000), update(false, 3500)], [0, 2]);
        assert_eq!([update(true, 5000), update(false, 900_000)], [0, 4]);
        assert_eq!([update(true, 901_000), update(false, 901_600)], [0, 1]);
    }
}
