//! What a source hands over at a time.

use super::{Change, JvmUpdate, OwnedSample};
use crate::base::{Pid, Time, Warnings};

#[derive(Default)]
pub struct Batch {
    /// None of these three is in time order.
    pub changes: Vec<(Time, Change)>,
    pub samples: Vec<OwnedSample>,
    pub updates: Vec<JvmUpdate>,
    /// For some JVMs, a time up to which all their events have been delivered.
    pub events_until: Vec<(Pid, Time)>,
    /// How many samples have found no room, here or on the way here.
    pub lost: u64,
    /// Every change before this time has been delivered.
    pub complete_until: Time,
    pub warnings: Warnings,
}

impl Batch {
    /// Drops what is about other processes, such as those that a JVM has started.
    pub fn retain_processes(&mut self, is_wanted: impl Fn(Pid) -> bool) {
        self.changes.retain(|(_, change)| is_wanted(change.pid()));
        self.samples.retain(|held| is_wanted(held.task().pid));
        self.updates.retain(|update| is_wanted(update.task.pid));
    }

    /// Makes one of what two samplers have delivered.
    pub fn join(mut self, mut other: Self) -> Self {
        self.changes.append(&mut other.changes);
        self.samples.append(&mut other.samples);
        self.updates.append(&mut other.updates);
        self.events_until.append(&mut other.events_until);
        self.lost = self.lost.saturating_add(other.lost);
        self.complete_until = self.complete_until.min(other.complete_until);
        self.warnings.append(other.warnings);
        self
    }
}

/// The warning for samples that one of our own samplers has lost.
pub fn loss_warning(lost: u64) -> String {
    format!(
        "{lost} samples were lost, because they came faster than jitprof could take them. Lower \
         the rate with -F, or the size of each with --stack-size. For allocations, raise \
         --alloc-interval"
    )
}
