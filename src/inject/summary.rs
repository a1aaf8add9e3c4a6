//! The line that ends an inject.

use std::collections::BTreeMap;
use std::fmt;

use crate::codemap::{Gap, Place};

/// Counts the samples that were taken in generated code.
#[derive(Default)]
pub struct Summary {
    named: u64,
    unnamed: BTreeMap<Gap, u64>,
    elsewhere: u64,
}

impl Summary {
    /// `None` for a sample in the kernel.
    pub fn count(&mut self, place: Option<Place>) {
        match place {
            Some(Place::Code { .. }) => self.named += 1,
            Some(Place::Anonymous(gap)) => *self.unnamed.entry(gap).or_default() += 1,
            _ => self.elsewhere += 1,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.named += other.named;
        self.elsewhere += other.elsewhere;
        other
            .unnamed
            .into_iter()
            .for_each(|(gap, count)| *self.unnamed.entry(gap).or_default() += count);
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unnamed: u64 = self.unnamed.values().sum();
        write!(
            f,
            "{} samples in generated code named, {unnamed} not",
            self.named
        )?;
        let reasons: Vec<_> = self
            .unnamed
            .iter()
            .map(|(gap, count)| format!("{count} {}", gap.reason()))
            .collect();
        if !reasons.is_empty() {
            write!(f, " ({})", reasons.join(", "))?;
        }
        write!(f, "; {} samples elsewhere", self.elsewhere)
    }
}
