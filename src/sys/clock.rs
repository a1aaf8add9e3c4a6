//! The time, and what a piece of work has cost.

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

use super::procfs;
use crate::base::{NANOSECONDS_PER_SECOND, Time};

/// By how many nanoseconds our time namespace has put its clock forward. The kernel dates samples
/// by the host's clock, so times in a dump must leave this out.
static NAMESPACE_SHIFT: LazyLock<i64> = LazyLock::new(|| offset_of("self"));

/// The same for any process.
pub fn offset_of(process: impl std::fmt::Display) -> i64 {
    // A kernel without time namespaces has no such file.
    let offsets = procfs::read(process, "timens_offsets").unwrap_or_default();
    monotonic_offset(&offsets).unwrap_or(0)
}

/// `offsets` has a line for each clock, with its name, seconds and nanoseconds.
pub fn monotonic_offset(offsets: &str) -> Option<i64> {
    let (_, numbers) = offsets.split_once("monotonic")?;
    let mut numbers = numbers.split_ascii_whitespace();
    let seconds: i64 = numbers.next()?.parse().ok()?;
    let nanoseconds: i64 = numbers.next()?.parse().ok()?;
    seconds
        .checked_mul(NANOSECONDS_PER_SECOND as i64)?
        .checked_add(nanoseconds)
}

/// The time on the host's `CLOCK_MONOTONIC`, which is the clock of dumps and of
/// `perf record -k mono`. A signal handler may ask for it, once any other code has.
pub fn now() -> Time {
    let shift = *NAMESPACE_SHIFT;
    let in_namespace = Time::ORIGIN + read(ClockId::CLOCK_MONOTONIC);
    Time(in_namespace.0.saturating_add_signed(shift.saturating_neg()))
}

/// How long after the Unix epoch that clock read zero.
#[cfg(feature = "cli")]
pub fn origin_date() -> Duration {
    read(ClockId::CLOCK_REALTIME).saturating_sub(now().since(Time::ORIGIN))
}

/// Counts the CPU time of the thread that started it. Unlike the time that passes, that does not
/// grow on a busy machine.
#[cfg(feature = "_agent-code")]
#[derive(Clone, Copy)]
pub struct CpuStopwatch {
    used_at_start: Duration,
}

#[cfg(feature = "_agent-code")]
impl CpuStopwatch {
    pub fn start() -> Self {
        Self {
            used_at_start: read(ClockId::CLOCK_THREAD_CPUTIME_ID),
        }
    }

    /// The CPU time since the start. Only the thread that started the timer can ask for it.
    pub fn used(&self) -> Duration {
        read(ClockId::CLOCK_THREAD_CPUTIME_ID).saturating_sub(self.used_at_start)
    }
}

/// Every Linux has these clocks, so reading one cannot fail.
fn read(clock: ClockId) -> Duration {
    clock.now().map_or(Duration::ZERO, Duration::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_can_shift_its_clock_either_way() {
        let forward = "monotonic       86400         5\nboottime            7         0\n";
        assert_eq!(monotonic_offset(forward), Some(86_400_000_000_005));
        let back = "monotonic          -2 500000000\nboottime            0         0\n";
        assert_eq!(monotonic_offset(back), Some(-1_500_000_000));
        assert_eq!(monotonic_offset(""), None);
    }
}
