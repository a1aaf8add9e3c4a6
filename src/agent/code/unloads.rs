//! Telling when a method was unloaded, which its event does not.
//!
//! The event was queued after the JVM's queue was last empty, so the method was still there then.
//! That bound is tight only if we have polled the queue lately. Most unloading follows a
//! collection, so after each collection the poller thread polls until the queue is empty.

use std::ops::Range;
use std::time::Duration;

use super::sources::{Discovery, Unloading};
use super::state::CodeState;
use crate::agent::atomic_time::AtomicTime;
use crate::base::Time;
use crate::sys::clock;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// After a collection, we poll the queue for at most this long.
const POLLING_TIME: Duration = Duration::from_millis(100);

/// When the JVM's queue of events was seen empty. Only the poller thread changes these times.
#[derive(Default)]
pub struct EmptyQueueTimes {
    /// A wait for a lock can pass for an empty queue where the kernel tells us too little. So an
    /// empty queue counts only once the next poll agrees.
    unconfirmed: AtomicTime,
    /// The earlier and the later of the last two polls that agreed.
    confirmed: AtomicTime,
    latest: AtomicTime,
}

impl EmptyQueueTimes {
    /// Every event that was queued before this time has been delivered.
    pub fn latest(&self) -> Time {
        self.latest.load()
    }
}

impl CodeState {
    /// Notes whether the JVM has delivered every event about the code that it has generated so far.
    pub fn poll_queue(&self) {
        let times = &self.empty_queue;
        let now = clock::now();
        if self.sources.new_methods == Discovery::Walk {
            return times.latest.store(now);
        }

        let last_end = || self.collections.last_end().unwrap_or(Time::ORIGIN);
        if self.collections.is_in_progress() || !self.backlog.seems_empty(last_end()) {
            return times.unconfirmed.store(Time::ORIGIN);
        }
        let earlier = times.unconfirmed.load();
        if now.since(earlier) < POLL_INTERVAL {
            // Two polls in the same moment would agree on any wait.
            return;
        }
        if earlier != Time::ORIGIN {
            times.confirmed.store(earlier);
            times.latest.store(now);
        }
        times.unconfirmed.store(now);
    }

    /// Polls the queue if a collection has just ended. Returns the time until the next such poll.
    pub fn poll_queue_after_collection(&self) -> Duration {
        let is_unsettled = || {
            self.collections.last_end().is_some_and(|last_end| {
                self.sources.new_methods == Discovery::Jvmti
                    && self.empty_queue.confirmed.load() < last_end
                    && clock::now().since(last_end) < POLLING_TIME
            })
        };
        if is_unsettled() {
            self.poll_queue();
        }
        if is_unsettled() {
            POLL_INTERVAL
        } else {
            Duration::MAX
        }
    }

    /// The times between which a method that is still on record can have been unloaded.
    pub fn unload_window(&self, now: Time) -> Range<Time> {
        let evidence = Evidence {
            unloading: self.sources.unloading,
            last_pause: self.collections.last_end(),
            pause_before_last: self.collections.end_before_last(),
            seen_empty: self.empty_queue.confirmed.load(),
            may_have_seen_a_safepoint: self.backlog.confuses_waits(),
        };
        evidence.window(now)
    }
}

/// What we know about the time of an unloading. A pause is given by its end.
struct Evidence {
    unloading: Unloading,
    last_pause: Option<Time>,
    pause_before_last: Time,
    seen_empty: Time,
    /// The queue may in truth have been full then, with the world still stopped after a pause. No
    /// new code has run by such a time either, but that pause's unloads are still to come.
    may_have_seen_a_safepoint: bool,
}

impl Evidence {
    fn window(&self, now: Time) -> Range<Time> {
        let latest = match self.unloading {
            Unloading::AtAnyTime => now,
            Unloading::AfterPauses | Unloading::InPauses => self.last_pause.unwrap_or(now),
        };
        let was_in_last_pause = self.unloading == Unloading::InPauses
            && self.pause_before_last < self.seen_empty
            && !self.may_have_seen_a_safepoint;
        let earliest = if was_in_last_pause {
            latest
        } else {
            self.seen_empty.min(latest)
        };
        earliest..latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time(250);
    const EMPTY_BETWEEN_PAUSES: Evidence = Evidence {
        unloading: Unloading::InPauses,
        last_pause: Some(Time(200)),
        pause_before_last: Time(100),
        seen_empty: Time(101),
        may_have_seen_a_safepoint: false,
    };

    #[test]
    fn the_only_pause_since_the_queue_was_empty_has_done_it() {
        assert_eq!(EMPTY_BETWEEN_PAUSES.window(NOW), Time(200)..Time(200));
    }

    #[test]
    fn either_of_two_pauses_may_have_done_it() {
        let empty_before_both = Evidence {
            seen_empty: Time(90),
            ..EMPTY_BETWEEN_PAUSES
        };
        assert_eq!(empty_before_both.window(NOW), Time(90)..Time(200));
    }

    #[test]
    fn what_may_have_been_a_safepoint_does_not_rule_out_its_pause() {
        let unsure = Evidence {
            may_have_seen_a_safepoint: true,
            ..EMPTY_BETWEEN_PAUSES
        };
        assert_eq!(unsure.window(NOW), Time(101)..Time(200));
    }

    #[test]
    fn a_sweeper_may_have_done_it_just_now() {
        let with_sweeper = Evidence {
            unloading: Unloading::AtAnyTime,
            ..EMPTY_BETWEEN_PAUSES
        };
        assert_eq!(with_sweeper.window(NOW), Time(101)..NOW);
    }
}
