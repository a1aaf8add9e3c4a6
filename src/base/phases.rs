//! Where in its period a timer first fires.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Steps of this size, the golden ratio's fraction of 2^64, cover a circle as evenly as any can.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// Parts of a period that are spread evenly, however few are taken.
///
/// A timer that first fires after a whole period never samples a thread that runs for less. A timer
/// that first fires after such a part samples every thread in proportion to its time.
#[derive(Default)]
pub struct Phases(u64);

impl Phases {
    /// Phases that differ from one process to the next.
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(0))
    }

    /// The result is more than zero, and at most `period`.
    pub fn next_part_of(&mut self, period: Duration) -> Duration {
        self.0 = self.0.wrapping_add(STEP);
        let nanoseconds = (period.as_nanos() * u128::from(self.0)) >> u64::BITS;
        Duration::from_nanos(nanoseconds as u64 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_parts_fill_each_tenth_of_the_period_alike() {
        let mut phases = Phases::default();
        let mut tenths = [0; 10];
        for _ in 0..100 {
            let part = phases.next_part_of(Duration::from_millis(10));
            tenths[part.as_millis() as usize] += 1;
        }
        assert!(
            tenths.iter().all(|count| (9..=11).contains(count)),
            "{tenths:?}"
        );
    }
}
