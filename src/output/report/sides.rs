//! A report shows one profile or compares two, so each of its figures has two sides.

use std::ops::AddAssign;

/// A single profile is the first side. In a comparison the first is before, and the second after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    First,
    Second,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weights {
    pub first: u64,
    pub second: u64,
}

/// Percentages, each of its own side's total.
#[derive(Clone, Copy)]
pub struct Shares {
    pub first: f64,
    pub second: f64,
}

impl Weights {
    pub fn add_to(&mut self, side: Side, weight: u64) {
        match side {
            Side::First => self.first += weight,
            Side::Second => self.second += weight,
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub fn shares_of(self, whole: Self) -> Shares {
        Shares {
            first: percent(self.first, whole.first),
            second: percent(self.second, whole.second),
        }
    }
}

impl AddAssign for Weights {
    fn add_assign(&mut self, other: Self) {
        self.first += other.first;
        self.second += other.second;
    }
}

impl Shares {
    /// In percentage points.
    pub fn change(self) -> f64 {
        self.second - self.first
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
