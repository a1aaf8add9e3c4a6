//! Bounding what allocation samples cost.
//!
//! The JVM's part in a sample is cheap, and taking its stack is not. So when samples come too fast,
//! we take only one in so many, by chance, and let that stand for the others.

use std::time::Duration;

use crate::base::Time;

/// A frame takes the JVM about half a microsecond, so this is about 1% of a core.
const FRAMES_PER_SECOND: f64 = 20_000.0;

/// A short program may use this many seconds' worth at once.
const BURST: Duration = Duration::from_secs(5);

/// We judge the rate over this long.
const WINDOW: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Thinning {
    /// How many frames we may still take without thinning.
    allowance: f64,
    window_start: Time,
    taken: u64,
    /// The frames that all of the window's samples have had, as estimated from the taken ones.
    offered: u64,
    factor: u32,
}

impl Thinning {
    /// Counts a sample that has been taken as one in `factor`.
    pub fn count(&mut self, frames: usize, factor: u32) {
        self.taken += frames as u64;
        self.offered += frames as u64 * u64::from(factor);
    }

    /// One in how many samples are to be taken from now on.
    pub fn factor(&mut self, now: Time) -> u32 {
        let elapsed = now.since(self.window_start);
        if elapsed < WINDOW {
            return self.factor.max(1);
        }
        let earned = FRAMES_PER_SECOND * elapsed.as_secs_f64();
        let most = FRAMES_PER_SECOND * BURST.as_secs_f64();
        self.allowance = ((self.allowance + earned).min(most) - self.taken as f64).max(0.0);

        let fitting = (self.offered as f64 / (earned + self.allowance)).ceil() as u32;
        // A window without samples says little if they were thinned, so the factor falls in steps.
        self.factor = fitting.max(self.factor / 2).max(1);
        self.window_start = now;
        self.taken = 0;
        self.offered = 0;
        self.factor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frames taken in each second, if samples of 50 frames come at these rates.
    fn frames_taken(samples_per_second: &[u32]) -> Vec<u32> {
        let mut thinning = Thinning::default();
        let mut now = Time::ORIGIN + Duration::from_secs(1000);
        let mut taken_in = |rate: u32| {
            let mut frames = 0;
            for _ in 0..10 {
                let factor = thinning.factor(now);
                for _ in 0..rate / 10 / factor {
                    thinning.count(50, factor);
                    frames += 50;
                }
                now = now + WINDOW;
            }
            frames
        };
        samples_per_second
            .iter()
            .map(|&rate| taken_in(rate))
            .collect()
    }

    #[test]
    fn a_short_burst_is_taken_whole() {
        assert_eq!(frames_taken(&[1000, 1000]), [50_000, 50_000]);
    }

    #[test]
    fn a_lasting_flood_costs_its_budget_and_ends_with_it() {
        let taken = frames_taken(&[10_000, 10_000, 10_000, 100, 100]);
        assert!((15_000..=25_000).contains(&taken[2]), "{taken:?}");
        assert_eq!(taken[4], 5000);
    }
}
