//! How promptly samples are unwound. Each round costs a little, and each delay can cost names.

use std::time::Duration;

use crate::base::Time;

const SHORTEST_DELAY: Duration = Duration::from_millis(1);
/// Each round that has a name in doubt halves the delay this many times.
const HALVINGS_PER_DOUBT: u32 = 3;
const MOST_HALVINGS: u32 = 14;
/// The delay doubles again after each such time without doubt.
const TIME_TO_DOUBLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace {
    /// How often the usual delay was halved at the last doubt.
    halvings: u32,
    last_doubt: Time,
    has_doubt_in_round: bool,
    /// No pace could have saved a sample from before its JVM was first read.
    pub last_opening: Time,
}

impl Pace {
    pub fn begin_round(&mut self) {
        self.has_doubt_in_round = false;
    }

    /// For a sample from the time `sampled`.
    pub fn note_doubt(&mut self, sampled: Time, now: Time) {
        if sampled > self.last_opening && !std::mem::replace(&mut self.has_doubt_in_round, true) {
            self.halvings = MOST_HALVINGS.min(self.halvings_at(now) + HALVINGS_PER_DOUBT);
            self.last_doubt = now;
        }
    }

    pub fn longest_delay(&self, usual: Duration, now: Time) -> Duration {
        SHORTEST_DELAY.max(usual / (1 << self.halvings_at(now)))
    }

    fn halvings_at(&self, now: Time) -> u32 {
        let doublings = now.since(self.last_doubt).div_duration_f32(TIME_TO_DOUBLE);
        self.halvings.saturating_sub(doublings as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_counts_once_and_only_for_samples_that_came_after_the_opening() {
        let (usual, at) = (Duration::from_millis(64), |milliseconds| {
            Time::ORIGIN + Duration::from_millis(milliseconds)
        });
        let mut pace = Pace {
            last_opening: at(100),
            ..Pace::default()
        };
        pace.note_doubt(at(90), at(110));
        assert_eq!(pace.longest_delay(usual, at(110)), usual);
        for now in [200, 210, 220] {
            pace.note_doubt(at(150), at(now));
        }
        assert_eq!(pace.longest_delay(usual, at(220)), usual / 8);
        assert_eq!(pace.longest_delay(usual, at(3300)), usual);
    }
}
