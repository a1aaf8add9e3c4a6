//! Charging each JVM that is not trusted with what the stream does and holds for it.

use std::sync::Arc;
use std::time::Duration;

use super::{Sink, Stream};
use crate::analysis::codemap::CodeSource;
use crate::base::Pid;

/// A sample costs about a tenth of this. No JVM is charged for having many, since the inbox thins them out.
pub const FREE_TIME_PER_SAMPLE: Duration = Duration::from_micros(250);

impl<S: Sink, C: CodeSource> Stream<S, C> {
    /// Charges that process with `bytes`, and with our time until the next call. Says whether its budget has room.
    pub(super) fn work_for(&mut self, pid: Pid, bytes: usize, free_time: Duration) -> bool {
        self.meter = None;
        let Some(budget) = self.map.budgets.of(pid) else {
            return true;
        };
        if !budget.has_room() {
            return false;
        }
        budget.charge_memory(bytes);
        self.meter = self.map.budgets.meter(pid, free_time);
        true
    }

    /// Measures the memory of each JVM that seems to be over its budget. Its code should have been retired.
    pub fn check_budgets(&mut self) {
        let budgets = &self.map.budgets;
        for budget in budgets.iter() {
            if budget.needs_measuring() {
                let is_charged = |pid| {
                    budgets
                        .of(pid)
                        .is_some_and(|other| Arc::ptr_eq(other, budget))
                };
                budget.set_measured_memory(
                    self.map.memory_of(is_charged)
                        + self.code.memory_of(is_charged)
                        + self.sink.memory_of(is_charged)
                        + self.changes.memory_of(is_charged)
                        + self.jvms.memory_of(is_charged),
                );
            }
            if let Some(refusal) = budget.take_refusal() {
                self.warnings
                    .add(format!("in JVM {}, {refusal}", budget.pid));
            }
        }
    }
}
