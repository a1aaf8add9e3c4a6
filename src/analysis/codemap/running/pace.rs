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
}

impl Pace {
    pub fn note_doubt(&mut self, now: Time) {
        if now.since(self.last_doubt) > SHORTEST_DELAY {
            self.halvings = MOST_HALVINGS.min(self.halvings_at(now) + HALVINGS_PER_DOUBT);
        }
        self.last_doubt = now;
    }

    pub fn longest_delay(&self, usual: Duration, now: Time) -> Duration {
        SHORTEST_DELAY.max(usual / (1 << self.halvings_at(now)))
    }

    fn halvings_at(&self, now: Time) -> u32 {
        let doublings = now.since(self.last_doubt).div_duration_f32(TIME_TO_DOUBLE);
        self.halvings.saturating_sub(doublings as u32)
    }
}
