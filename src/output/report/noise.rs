//! Telling a real change from the chance of sampling.
//!
//! Samples come independently, so the variance of a sum of them is the sum of their squared weights.
//! That says nothing of how a program's own time varies from run to run.

use std::ops::AddAssign;

use super::sides::{Side, Weights};
use super::view::ShownBin;

/// Chance makes a change of this many standard deviations about once in 370 times.
pub const SURE: f64 = 3.0;

/// Chance reaches this threshold once in 16,000 times, which suits testing many methods.
pub const VERY_SURE: f64 = 4.0;

/// The weight of some samples on each side, and how far that can be trusted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub weights: Weights,
    first_variance: f64,
    second_variance: f64,
}

impl Estimate {
    pub fn of_bin(bin: &ShownBin) -> Self {
        let mut estimate = Self::default();
        estimate.weights.add_to(bin.side, bin.amount.weight);
        let variance = (bin.amount.weight as f64).powi(2) / bin.taken.max(1) as f64;
        match bin.side {
            Side::First => estimate.first_variance = variance,
            Side::Second => estimate.second_variance = variance,
        }
        estimate
    }

    /// With the weights of each side multiplied by its factor.
    pub fn scaled(self, [first, second]: [f64; 2]) -> Self {
        Self {
            weights: Weights {
                first: (self.weights.first as f64 * first) as u64,
                second: (self.weights.second as f64 * second) as u64,
            },
            first_variance: self.first_variance * first * first,
            second_variance: self.second_variance * second * second,
        }
    }

    pub fn change(self) -> f64 {
        self.weights.second as f64 - self.weights.first as f64
    }

    /// The standard deviation of [`Self::change`].
    pub fn deviation(self) -> f64 {
        (self.first_variance + self.second_variance).sqrt()
    }

    pub fn has_changed(self, deviations: f64) -> bool {
        self.change().abs() > deviations * self.deviation()
    }

    /// Whether this part's share of `whole` has changed.
    pub fn has_changed_share(self, whole: Self, deviations: f64) -> bool {
        let shares = self.weights.shares_of(whole.weights);
        // If nothing has changed, the best guess at the share is the same for both sides.
        let share = (shares.first + shares.second) / 200.0;
        let relative = |variance: f64, weight: u64| variance / (weight.max(1) as f64).powi(2);
        let of_wholes = relative(whole.first_variance, whole.weights.first)
            + relative(whole.second_variance, whole.weights.second);
        (shares.change() / 100.0).abs() > deviations * (share * (1.0 - share) * of_wholes).sqrt()
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.weights += other.weights;
        self.first_variance += other.first_variance;
        self.second_variance += other.second_variance;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `first` and `second` samples on the two sides, of `weight` each.
    fn samples(first: u64, second: u64, weight: u64) -> Estimate {
        let variance = |count| (count * weight * weight) as f64;
        Estimate {
            weights: Weights {
                first: first * weight,
                second: second * weight,
            },
            first_variance: variance(first),
            second_variance: variance(second),
        }
    }

    #[test]
    fn noise_follows_the_number_of_samples_and_not_their_weight() {
        assert!(!samples(10, 20, 1_000_000).has_changed(SURE));
        assert!(samples(100, 200, 1).has_changed(SURE));
        assert!(!samples(10_000, 10_300, 1).has_changed(SURE));
    }

    #[test]
    fn a_share_stays_when_all_grows_alike() {
        let whole = samples(1000, 2000, 1);
        assert!(!samples(300, 620, 1).has_changed_share(whole, SURE));
        assert!(samples(300, 800, 1).has_changed_share(whole, SURE));
    }
}
