//! The time, and what a piece of work has cost.

use std::time::Duration;

use nix::time::ClockId;

use crate::base::Time;

/// The time on `CLOCK_MONOTONIC`, which is the clock of dumps and of `perf record -k mono`.
pub fn now() -> Time {
    Time::ORIGIN + read(ClockId::CLOCK_MONOTONIC)
}

/// How long after the Unix epoch that clock read zero.
#[cfg(feature = "cli")]
pub fn origin_date() -> Duration {
    read(ClockId::CLOCK_REALTIME).saturating_sub(read(ClockId::CLOCK_MONOTONIC))
}

/// The CPU time of all the threads of this process.
#[cfg(feature = "_agent-code")]
pub fn process_cpu_time() -> Duration {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// Counts the CPU time of the thread that started it. Unlike the time that passes, that does not
/// grow on a busy machine.
#[cfg(feature = "_agent-code")]
#[derive(Clone, Copy)]
pub struct CpuTimer {
    used_at_start: Duration,
}

#[cfg(feature = "_agent-code")]
impl CpuTimer {
    pub fn start() -> Self {
        Self {
            used_at_start: read(ClockId::CLOCK_THREAD_CPUTIME_ID),
        }
    }

    /// The CPU time since the start. Only the thread that started the timer can ask for it.
    pub fn used(self) -> Duration {
        read(ClockId::CLOCK_THREAD_CPUTIME_ID).saturating_sub(self.used_at_start)
    }
}

/// Every Linux has these clocks, so reading one cannot fail.
fn read(clock: ClockId) -> Duration {
    clock.now().map_or(Duration::ZERO, Duration::from)
}
