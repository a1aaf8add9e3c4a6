//! Telling a thread that waits for work from one that only waits for a lock or a safepoint.
//!
//! The kernel shows both threads as asleep, but each kind of wait has its own stack pointer. A
//! mostly idle thread spends more time at the stack pointer of its idle wait than at any other.

use std::time::Duration;

use crate::base::{Address, Time};

/// A thread has a dozen places to sleep at. The limit only bounds our memory if a thread ever has
/// more.
const MOST_PLACES: usize = 64;
/// No poll counts for more than this. Hours can pass between two sessions, and the first poll of
/// the second must not outweigh all that follow.
const MOST_WEIGHT: Duration = Duration::from_millis(100);
/// A place is surely the idle one once the thread has slept there this long, and `LEAD` times as
/// long as anywhere else. After a collection we poll until the thread is at such a place, so the
/// true idle place keeps gaining time.
const LEAST_EVIDENCE: Duration = Duration::from_millis(20);
const LEAD: u32 = 2;

/// What a poll says of the thread, from least idle to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Idleness {
    Busy,
    /// The thread sleeps where it has slept most, but we have seen too little to rely on that.
    Likely,
    Sure,
}

pub struct Observation {
    /// `None` if the thread was awake.
    pub stack_pointer: Option<Address>,
    pub time: Time,
    /// When the reason for this poll arose, such as the end of a collection. The thread is then
    /// often still held at the safepoint, so the poll says nothing about the time before.
    pub occasion: Time,
}

struct SleepingPlace {
    stack_pointer: Address,
    /// An estimate of how long the thread has slept here in all.
    time_spent: Duration,
}

/// Where one thread has been seen asleep.
#[derive(Default)]
pub struct SleepingPlaces {
    places: Vec<SleepingPlace>,
    last_poll: Option<Time>,
}

impl SleepingPlaces {
    /// Adds one poll's result to the estimates, and says how idle the thread is.
    pub fn update(&mut self, seen: &Observation) -> Idleness {
        // We poll most often when the thread is busy, so a poll counts for the time since the last
        // one. The first counts for nothing: at start-up it often finds the new thread on a lock.
        let last_poll = self.last_poll.replace(seen.time).unwrap_or(seen.time);
        let counts_from = last_poll.max(seen.occasion);
        let weight = seen.time.since(counts_from).min(MOST_WEIGHT);
        let Some(stack_pointer) = seen.stack_pointer else {
            return Idleness::Busy;
        };
        self.add_time(stack_pointer, weight);
        self.idleness_at(stack_pointer)
    }

    fn add_time(&mut self, stack_pointer: Address, time: Duration) {
        let mut places = self.places.iter_mut();
        if let Some(known) = places.find(|place| place.stack_pointer == stack_pointer) {
            known.time_spent += time;
        } else if self.places.len() < MOST_PLACES {
            self.places.push(SleepingPlace {
                stack_pointer,
                time_spent: time,
            });
        }
    }

    fn idleness_at(&self, stack_pointer: Address) -> Idleness {
        let mut here = Duration::ZERO;
        let mut most_elsewhere = Duration::ZERO;
        for place in &self.places {
            if place.stack_pointer == stack_pointer {
                here = place.time_spent;
            } else {
                most_elsewhere = most_elsewhere.max(place.time_spent);
            }
        }
        if here >= LEAST_EVIDENCE && here >= most_elsewhere * LEAD {
            Idleness::Sure
        } else if here >= most_elsewhere {
            Idleness::Likely
        } else {
            Idleness::Busy
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Idleness::{Busy, Likely, Sure};
    use super::*;

    const IDLE: Option<Address> = Some(Address(0x7000));
    const ON_A_LOCK: Option<Address> = Some(Address(0x7018));
    const AT_A_SAFEPOINT: Option<Address> = Some(Address(0x70d8));
    const AWAKE: Option<Address> = None;

    #[derive(Default)]
    struct Observer {
        places: SleepingPlaces,
        now: Time,
        last_collection: Time,
    }

    impl Observer {
        /// One that has polled before, so that its next poll counts.
        fn started() -> Self {
            let mut observer = Self::default();
            observer.poll_after(0, AWAKE);
            observer
        }

        fn collect_after(&mut self, milliseconds: u64) {
            self.now = self.now + Duration::from_millis(milliseconds);
            self.last_collection = self.now;
        }

        fn poll_after(&mut self, milliseconds: u64, stack_pointer: Option<Address>) -> Idleness {
            self.now = self.now + Duration::from_millis(milliseconds);
            self.places.update(&Observation {
                stack_pointer,
                time: self.now,
                occasion: self.last_collection,
            })
        }
    }

    #[test]
    fn many_quick_polls_of_a_wait_for_a_lock_do_not_make_it_idle() {
        let mut observer = Observer::started();
        assert_eq!(observer.poll_after(100, IDLE), Sure);
        assert_eq!(observer.poll_after(100, IDLE), Sure);
        assert_eq!(observer.poll_after(2, AWAKE), Busy);
        for _ in 0..40 {
            assert_eq!(observer.poll_after(2, ON_A_LOCK), Busy);
        }
        assert_eq!(observer.poll_after(2, IDLE), Sure);
    }

    #[test]
    fn a_lock_that_the_very_first_poll_finds_does_not_hide_the_idle_place() {
        let mut observer = Observer::default();
        assert_eq!(observer.poll_after(5000, ON_A_LOCK), Likely);
        assert_eq!(observer.poll_after(1, IDLE), Likely);
        assert_eq!(observer.poll_after(1, ON_A_LOCK), Likely);
        assert_eq!(observer.poll_after(100, IDLE), Sure);
    }

    #[test]
    fn a_first_poll_just_after_a_collection_is_not_relied_on_and_is_soon_outweighed() {
        let mut observer = Observer::started();
        observer.collect_after(5000);
        assert_eq!(observer.poll_after(1, AT_A_SAFEPOINT), Likely);
        assert_eq!(observer.poll_after(100, IDLE), Sure);
        assert_eq!(observer.poll_after(2, AT_A_SAFEPOINT), Busy);
    }

    #[test]
    fn a_poll_after_an_hour_does_not_count_for_the_hour() {
        let mut observer = Observer::started();
        for _ in 0..3 {
            observer.poll_after(100, IDLE);
        }
        assert_eq!(observer.poll_after(3_600_000, ON_A_LOCK), Busy);
        assert_eq!(observer.poll_after(2, IDLE), Sure);
    }

    #[test]
    fn a_safepoint_that_is_seen_after_every_collection_does_not_pass_for_idleness() {
        let mut observer = Observer::started();
        observer.poll_after(100, IDLE);
        for _ in 0..1000 {
            observer.collect_after(90);
            assert_eq!(observer.poll_after(1, AT_A_SAFEPOINT), Busy);
            assert_eq!(observer.poll_after(2, IDLE), Sure);
            assert_eq!(observer.poll_after(2, IDLE), Sure);
        }
    }

    #[test]
    fn no_place_is_sure_while_two_have_about_the_same_time() {
        let mut observer = Observer::started();
        observer.poll_after(100, IDLE);
        assert_eq!(observer.poll_after(99, ON_A_LOCK), Busy);
        assert_eq!(observer.poll_after(2, ON_A_LOCK), Likely);
        assert_eq!(observer.poll_after(100, IDLE), Likely);
        assert_eq!(observer.poll_after(2, IDLE), Sure);
    }
}
