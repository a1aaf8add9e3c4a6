//! Noticing that the kernel's ticks miss much of the process's work, as `clocks.rs` explains.

use std::time::Duration;

use crate::agent::cpu_clocks::CpuClock;

/// With less CPU time than this, chance alone could make the ticks too few.
const LEAST_CPU_TIME: Duration = Duration::from_secs(2);
const LEAST_SEEN_SHARE: f64 = 0.75;

/// The process's CPU time so far, by each clock.
#[derive(Clone, Copy)]
pub struct CpuTimes {
    by_ticks: Duration,
    exact: Duration,
}

impl CpuTimes {
    /// Reads the clock of ticks. `exact` must have been read just before.
    pub fn beside(exact: Duration) -> Option<Self> {
        let by_ticks = CpuClock::Ticks.time_of_process()?;
        Some(Self { by_ticks, exact })
    }

    /// A message with the cause and the remedy, if the ticks have missed much since `start`.
    pub fn warning_since(self, start: Self) -> Option<String> {
        let used = self.exact.saturating_sub(start.exact);
        let seen = self.by_ticks.saturating_sub(start.by_ticks);
        if used < LEAST_CPU_TIME || seen >= used.mul_f64(LEAST_SEEN_SHARE) {
            return None;
        }
        let percent = 100.0 * seen.div_duration_f64(used);
        Some(format!(
            "brief work can get too small a share of its thread's time, because the kernel's ticks \
             see only {percent:.0}% of the CPU time. That happens on a busy machine. Allow perf_event_open, and use \
             --sampler direct"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning_after(milliseconds_by_ticks: u64, exact_milliseconds: u64) -> Option<String> {
        let start = CpuTimes {
            by_ticks: Duration::from_secs(10),
            exact: Duration::from_secs(50),
        };
        let end = CpuTimes {
            by_ticks: start.by_ticks + Duration::from_millis(milliseconds_by_ticks),
            exact: start.exact + Duration::from_millis(exact_milliseconds),
        };
        end.warning_since(start)
    }

    #[test]
    fn only_a_large_shortfall_in_enough_time_is_told() {
        assert!(warning_after(1200, 3000).unwrap().contains("only 40% of"));
        assert_eq!(warning_after(2700, 3000), None);
        assert_eq!(warning_after(120, 300), None);
    }
}
