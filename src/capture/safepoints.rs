//! When a JVM waits for its threads to reach a safepoint, learnt by polling its counters.
//!
//! The counters say exactly how long it has waited, and the polls or the JVM's own notes say when.

use std::time::Duration;

use crate::base::Time;
use crate::hotspot::memory::Memory;
use crate::model::SafepointWait;
use crate::reader::{SafepointCounts, SafepointLayout};
use crate::sys::clock;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A long wait is told in parts of this length, so that samples need not be kept for longer.
const LONGEST_PART: Duration = Duration::from_millis(100);

pub struct SafepointPoller {
    layout: SafepointLayout,
    /// The last poll.
    last: Option<(Time, SafepointCounts)>,
    /// Since when the wait that is in progress has not been told.
    untold_since: Option<Time>,
    /// How much has been told of that wait.
    told: Duration,
    /// The JVM's clock less ours, which differ in a time namespace.
    clock_offset: i64,
    next_poll: Time,
}

impl SafepointPoller {
    /// The error is a warning, with a remedy.
    pub fn new(layout: SafepointLayout, clock_offset: i64) -> Result<Self, &'static str> {
        if !layout.has_counters() {
            return Err(
                "ttsp is not recorded, since the JVM has no counters of its safepoints. Start it without -XX:-UsePerfData",
            );
        }
        Ok(Self {
            layout,
            last: None,
            untold_since: None,
            told: Duration::ZERO,
            clock_offset,
            next_poll: Time::ORIGIN,
        })
    }

    pub fn time_until_due(&self) -> Duration {
        self.next_poll.since(clock::now())
    }

    /// `None` once the JVM has gone.
    pub fn poll_if_due(&mut self, memory: &impl Memory) -> Option<Vec<SafepointWait>> {
        let now = clock::now();
        if now < self.next_poll {
            return Some(Vec::new());
        }
        self.next_poll = now + POLL_INTERVAL;
        Some(self.take(now, self.layout.counts(memory)?))
    }

    fn take(&mut self, now: Time, counts: SafepointCounts) -> Vec<SafepointWait> {
        let first = self.last.is_none();
        let (then, earlier) = self.last.replace((now, counts)).unwrap_or((now, counts));
        let times = counts.last_times.map(|times| {
            times.map(|time| Time(time.saturating_add_signed(-self.clock_offset)).min(now))
        });
        let mut waits = Vec::new();

        let counted =
            Duration::from_nanos(counts.reaching_time.saturating_sub(earlier.reaching_time));
        if !counted.is_zero() {
            let since = self.untold_since.take();
            let elapsed = counted
                .saturating_sub(std::mem::take(&mut self.told))
                .min(now.since(since.unwrap_or(then - POLL_INTERVAL)) + POLL_INTERVAL);
            let window = match (since, times) {
                (Some(since), Some([_, reached, _])) if counts.begun == earlier.begun => {
                    since..reached
                }
                (Some(since), _) => since..then,
                (None, Some([begin, reached, _])) if !counts.is_reaching => begin..reached,
                // One wait that has ended between two polls covers at least this.
                (None, _) if counts.begun.wrapping_sub(earlier.begun) <= 1 => now - elapsed..then,
                (None, _) => now..now,
            };
            waits.push(SafepointWait { window, elapsed });
        }
        if counts.is_reaching {
            let begin = times
                .filter(|_| !first)
                .map_or(now, |[begin, ..]| begin.max(then));
            let since = self.untold_since.get_or_insert(begin);
            let elapsed = now.since(*since);
            if elapsed >= LONGEST_PART {
                waits.push(SafepointWait {
                    window: std::mem::replace(since, now)..now,
                    elapsed,
                });
                self.told += elapsed;
            }
        }
        waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls every 2 ms a JVM that waits from 11 ms until 261 ms.
    fn waits_told(has_times: bool) -> Vec<SafepointWait> {
        const MILLISECOND: u64 = 1_000_000;
        let mut poller = SafepointPoller {
            layout: SafepointLayout::default(),
            last: None,
            untold_since: None,
            told: Duration::ZERO,
            clock_offset: 0,
            next_poll: Time::ORIGIN,
        };
        let poll = |now: u64| {
            let is_reached = now > 261;
            let counts = SafepointCounts {
                begun: (now > 11).into(),
                reaching_time: if is_reached { 250 * MILLISECOND } else { 0 },
                is_reaching: now > 11 && !is_reached,
                last_times: (has_times && now > 11).then_some(
                    [11, if is_reached { 261 } else { 0 }, 0].map(|time| time * MILLISECOND),
                ),
                ..SafepointCounts::default()
            };
            poller.take(Time(now * MILLISECOND), counts)
        };
        (2..400).step_by(2).flat_map(poll).collect()
    }

    #[test]
    fn a_long_wait_is_told_once_and_in_windows_that_lie_inside_it() {
        for (has_times, ends) in [(true, (11, 261)), (false, (12, 260))] {
            let waits = waits_told(has_times);
            assert_eq!(
                waits
                    .iter()
                    .map(|wait| wait.elapsed.as_millis())
                    .sum::<u128>(),
                250
            );
            assert_eq!(
                (
                    waits[0].window.start.0 / 1_000_000,
                    waits[2].window.end.0 / 1_000_000
                ),
                ends
            );
            assert!(
                waits
                    .windows(2)
                    .all(|pair| pair[0].window.end == pair[1].window.start)
            );
        }
    }
}
