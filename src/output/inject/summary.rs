//! The line that ends an inject.

use std::collections::BTreeMap;
use std::fmt;

use crate::analysis::codemap::{Place, UnnamedReason};

/// Counts the samples that were taken in generated code.
#[derive(Default)]
pub struct Summary {
    pub(super) named: u64,
    unnamed: BTreeMap<UnnamedReason, u64>,
    pub(super) elsewhere: u64,
}

impl Summary {
    pub fn count(&mut self, place: Place) {
        match place {
            Place::Code { .. } => self.named += 1,
            Place::Anonymous(reason) => *self.unnamed.entry(reason).or_default() += 1,
            Place::File { .. } | Place::Unmapped => self.elsewhere += 1,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.named += other.named;
        self.elsewhere += other.elsewhere;
        for (reason, count) in other.unnamed {
            *self.unnamed.entry(reason).or_default() += count;
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let unnamed: u64 = self.unnamed.values().sum();
        write!(
            formatter,
            "{} samples in generated code named, {unnamed} not",
            self.named
        )?;
        if !self.unnamed.is_empty() {
            let reasons: Vec<_> = self
                .unnamed
                .iter()
                .map(|(unnamed, count)| format!("{count} {}", unnamed.reason()))
                .collect();
            write!(formatter, " ({})", reasons.join(", "))?;
        }
        write!(formatter, "; {} samples elsewhere", self.elsewhere)
    }
}
