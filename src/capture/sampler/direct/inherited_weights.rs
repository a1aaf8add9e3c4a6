//! An inherited timer's periods, and how many regular periods each of its samples stands for.
//!
//! A thread's regular timer fires at the same times of every thread's life, so threads of one
//! length would all have the same error, and all be seen at the same place. An inherited timer's
//! period is drawn evenly from a regular period, and so its samples can cover the start of a
//! thread's life evenly.

use std::time::Duration;

use crate::base::phases::Phases;

/// An inherited timer's periods are counted in this many equal ranges.
const RANGES: usize = 16;

/// An inherited timer covers this many regular periods of a thread's time on a processor. After
/// that many, the half period by which the regular timer can be off is at most 6%.
pub const COVERED_PERIODS: u32 = 8;

/// Spreads an inherited timer's periods evenly over the threads that inherit them. Even shares of
/// the time would not do, since a short period slows a thread down, and so fewer start meanwhile.
#[derive(Default)]
pub struct InheritedPeriods {
    /// How many threads have inherited a period of each range.
    inheritors: [u32; RANGES],
    current_range: usize,
}

impl InheritedPeriods {
    pub fn count_inheritor(&mut self) {
        self.inheritors[self.current_range] += 1;
    }

    /// The next period, from a range that has had the fewest inheritors.
    pub fn draw(&mut self, phases: &mut Phases, regular: Duration) -> Duration {
        let fewest = self.inheritors.into_iter().min();
        loop {
            let period = phases.next_part_of(regular);
            let range = (period.div_duration_f64(regular) * RANGES as f64) as usize;
            self.current_range = range.min(RANGES - 1);
            if Some(self.inheritors[self.current_range]) == fewest {
                return period;
            }
        }
    }
}

/// The weight of an inherited timer's `number`th sample, counted from 1. `period` is that timer's,
/// as a part of the regular period.
pub fn weight_of(number: u32, period: f64) -> f64 {
    // The first sample falls anywhere in the first regular period.
    if number == 1 {
        return 1.0;
    }
    let time = f64::from(number) * period;
    // Taking every `stride`th sample gives a period that is spread evenly from a half to one.
    let stride = 1 << (period.recip() as u32).max(1).ilog2();
    if !number.is_multiple_of(stride) || number == stride || time > f64::from(COVERED_PERIODS) {
        return 0.0;
    }
    // The nth sample of that period falls evenly between n/2 and n, with a density of 2/n. It weighs
    // in proportion to 1/n, and the weights of all that can fall at one time add up to 1.
    let possible = (time.ceil() as u32).max(2)..(2.0 * time).ceil() as u32;
    let sum: f64 = possible.map(|n| 2.0 / f64::from(n * n)).sum();
    f64::from(stride) / f64::from(number) / sum
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean weight of the samples up to `length`, over evenly spread periods.
    fn mean_weight_until(length: f64) -> f64 {
        const PERIODS: u32 = 4000;
        let weight_at = |period: f64| -> f64 {
            let numbers = (1..).take_while(|&number| f64::from(number) * period <= length);
            numbers.map(|number| weight_of(number, period)).sum()
        };
        let periods = (0..PERIODS).map(|step| (f64::from(step) + 0.5) / f64::from(PERIODS));
        periods.map(weight_at).sum::<f64>() / f64::from(PERIODS)
    }

    #[test]
    fn periods_under_which_fewer_threads_start_are_drawn_more_often() {
        let regular = Duration::from_millis(1);
        let (mut periods, mut phases) = (InheritedPeriods::default(), Phases::default());
        for _ in 0..4000 {
            let is_short = periods.draw(&mut phases, regular) < regular / 8;
            for _ in 0..if is_short { 6 } else { 9 } {
                periods.count_inheritor();
            }
        }
        let (fewest, most) = (
            periods.inheritors.iter().min(),
            periods.inheritors.iter().max(),
        );
        assert!(
            most.unwrap() - fewest.unwrap() < 100,
            "{:?}",
            periods.inheritors
        );
    }

    #[test]
    fn a_thread_of_any_length_gets_its_time_on_average() {
        for twentieths in 1..=20 * COVERED_PERIODS {
            let length = f64::from(twentieths) / 20.0;
            let found = mean_weight_until(length);
            assert!((found / length - 1.0).abs() < 0.01, "{found} for {length}");
        }
        let beyond = mean_weight_until(20.0);
        assert!((beyond - f64::from(COVERED_PERIODS)).abs() < 0.02);
    }
}
