//! The timer sampler, for where the kernel refuses perf_event_open.
//!
//! Each thread gets a timer on its own CPU time (`cpu_timer.rs`), which sends it a signal. The
//! handler (`handler.rs`) has the kernel copy the thread's registers and stack into a socket. The
//! command at the other end does all the rest.

mod balances;
mod cpu_timer;
mod deep_copies;
mod handler;
mod missed_ticks;
mod table;

use std::sync::Arc;
use std::time::Duration;

use crate::agent::cpu_clocks::CpuClock;
use balances::Balances;
pub use deep_copies::DeepCopies;
use handler::{OutletSlot, SampleSignal};
use missed_ticks::CpuTimes;
use parking_lot::RwLock;
use table::ThreadTimers;

use crate::agent::connection::Connection;
use crate::base::Time;
use crate::formats::protocol::sampling::TimerConfig;
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// No event tells of the JVM's own threads, so we poll for them. Most start with the JVM, so the
/// pause starts short and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(100);
/// With many threads, the pause grows to this many times the CPU time of a poll, up to the longest.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A JVM starts threads of its own only when it has work for them. A JVM that has run for less than
/// one part in this many of a pause is idle, and gets the longest pause.
const IDLE_PARTS: u32 = 50;

/// The timers of each recording that is sampling.
pub type RunningTimers = RwLock<Vec<Arc<ThreadTimers>>>;

/// One recording's use of the timer sampler. Sampling ends on drop.
pub struct TimerSampling<'a> {
    running: &'a RunningTimers,
    timers: Arc<ThreadTimers>,
    _slot: OutletSlot,
    budget: CpuBudget,
    polled_at: Time,
    /// The process's CPU time at the last poll.
    cpu_time: Duration,
    has_warned_of_refusal: bool,
    /// `None` once we have warned that ticks are missed.
    cpu_times_at_start: Option<CpuTimes>,
}

impl<'a> TimerSampling<'a> {
    pub fn start(
        running: &'a RunningTimers,
        config: TimerConfig,
        connection: &Connection,
    ) -> Result<Self, String> {
        let stack_size = config.stack_size.min(connection.largest_stack());
        let signal = SampleSignal::install()?;
        let balances = Arc::new(Balances::new(config.period));
        let sockets = connection.sample_sockets();
        let slot = OutletSlot::claim(sockets, stack_size, Arc::clone(&balances))?;
        let timers = Arc::new(ThreadTimers::new(
            signal,
            slot.address(),
            balances,
            config.period,
        ));
        running.write().push(Arc::clone(&timers));
        Ok(Self {
            running,
            timers,
            _slot: slot,
            budget: CpuBudget::one_part_in(PAUSE_FACTOR)
                .with_pauses(USUAL_PAUSE..=LONGEST_PAUSE)
                .with_first_pause(FIRST_PAUSE),
            polled_at: clock::now(),
            cpu_time: Duration::ZERO,
            has_warned_of_refusal: false,
            cpu_times_at_start: CpuClock::Exact.time_of_process().and_then(CpuTimes::beside),
        })
    }

    /// Polls for new threads if that is due. Returns the time until the next poll.
    pub fn poll(&mut self, connection: &Connection) -> Result<Duration, String> {
        if self.budget.time_until_due().is_zero() {
            self.timers.signal().check_still_ours()?;
            let cost = CpuStopwatch::start();
            self.timers.update_threads();
            self.timers.settle();
            let cpu_time = CpuClock::Exact.time_of_process().unwrap_or_default();
            self.warn_of_missed_ticks(cpu_time, connection);
            let now = clock::now();
            if self.has_been_idle(cpu_time, now) {
                self.budget.rest(now);
            } else {
                self.budget.charge(cost.used(), now);
            }
        }
        if !self.has_warned_of_refusal
            && let Some(refusal) = self.timers.refusal()
        {
            connection.send_problem(refusal);
            self.has_warned_of_refusal = true;
        }
        Ok(self.budget.time_until_due())
    }

    fn warn_of_missed_ticks(&mut self, cpu_time: Duration, connection: &Connection) {
        if let Some(start) = self.cpu_times_at_start
            && let Some(warning) =
                CpuTimes::beside(cpu_time).and_then(|now| now.warning_since(start))
        {
            connection.send_problem(warning);
            self.cpu_times_at_start = None;
        }
    }

    /// Whether the process has hardly run since the last call.
    fn has_been_idle(&mut self, cpu_time: Duration, now: Time) -> bool {
        let earlier = std::mem::replace(&mut self.cpu_time, cpu_time);
        let pause = now.since(std::mem::replace(&mut self.polled_at, now));
        cpu_time.saturating_sub(earlier) < pause / IDLE_PARTS
    }
}

impl Drop for TimerSampling<'_> {
    fn drop(&mut self) {
        self.timers.close_balances();
        self.running
            .write()
            .retain(|timers| !Arc::ptr_eq(timers, &self.timers));
    }
}
