//! Telling a thread that waits for work from one that only waits for a lock.
//!
//! Both are asleep to the kernel, but each kind of wait has its own stack pointer. A thread that is
//! mostly idle spends more time at that of its idle wait than at any other.

use std::time::Duration;

use crate::base::{Address, Time};

/// A thread has a dozen places to sleep at. This only bounds our memory if that is ever not so.
const MOST_PLACES: usize = 64;
/// No look counts for more than this. Hours can pass between two sessions, and the first look of
/// the second must not outweigh all that follow.
const MOST_WEIGHT: Duration = Duration::from_millis(100);

struct SleepingPlace {
    stack_pointer: Address,
    /// An estimate of how long the thread has slept here in all.
    time_spent: Duration,
}

/// Where one thread has been seen asleep.
pub struct SleepingPlaces {
    places: Vec<SleepingPlace>,
    last_look: Option<Time>,
}

impl SleepingPlaces {
    pub const fn new() -> Self {
        Self {
            places: Vec::new(),
            last_look: None,
        }
    }

    /// Takes in a look at the thread, and says whether it was idle. `stack_pointer` is `None` if it
    /// was awake.
    pub fn is_idle_at(&mut self, stack_pointer: Option<Address>, now: Time) -> bool {
        // We look most often when the thread is busy, so a look counts for the time since the last.
        let weight = now.since(self.last_look.unwrap_or(now)).min(MOST_WEIGHT);
        self.last_look = Some(now);
        let Some(stack_pointer) = stack_pointer else {
            return false;
        };
        self.add_time(stack_pointer, weight);
        let idle = self.places.iter().max_by_key(|place| place.time_spent);
        idle.is_some_and(|place| place.stack_pointer == stack_pointer)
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
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Option<Address> = Some(Address(0x7000));
    const ON_A_LOCK: Option<Address> = Some(Address(0x7018));
    const AWAKE: Option<Address> = None;

    /// Each look has the milliseconds since the one before.
    fn answers(looks: &[(u64, Option<Address>)]) -> Vec<bool> {
        let mut places = SleepingPlaces::new();
        let mut now = Time::ORIGIN;
        let mut all = Vec::new();
        for &(milliseconds, stack_pointer) in looks {
            now = now + Duration::from_millis(milliseconds);
            all.push(places.is_idle_at(stack_pointer, now));
        }
        all
    }

    #[test]
    fn many_quick_looks_at_a_wait_for_a_lock_do_not_make_it_idle() {
        let mut looks = vec![(100, IDLE), (100, IDLE), (2, AWAKE)];
        looks.extend([(2, ON_A_LOCK); 40]);
        looks.push((2, IDLE));

        let mut expected = vec![true, true];
        expected.extend([false; 41]);
        expected.push(true);
        assert_eq!(answers(&looks), expected);
    }

    #[test]
    fn a_first_look_at_a_wait_for_a_lock_is_soon_outweighed() {
        let looks = [(0, ON_A_LOCK), (100, IDLE), (2, ON_A_LOCK), (2, IDLE)];
        assert_eq!(answers(&looks)[1..], [true, false, true]);
    }

    #[test]
    fn a_look_after_an_hour_does_not_count_for_the_hour() {
        let mut looks = vec![(100, IDLE); 3];
        looks.extend([(3_600_000, ON_A_LOCK), (2, IDLE)]);
        assert_eq!(answers(&looks)[3..], [false, true]);
    }
}
