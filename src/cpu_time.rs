//! Measuring what a piece of work costs. Unlike the time that passes, this does not grow on a busy
//! machine.

use std::time::Duration;

use nix::time::ClockId;

/// Counts the CPU time of the thread that started it.
#[derive(Clone, Copy)]
pub struct CpuTimer(Duration);

impl CpuTimer {
    pub fn start() -> Self {
        Self(used_by_this_thread())
    }

    pub fn used(self) -> Duration {
        used_by_this_thread().saturating_sub(self.0)
    }
}

fn used_by_this_thread() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID
        .now()
        .map_or(Duration::ZERO, Duration::from)
}
