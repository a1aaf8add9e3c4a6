//! Keeping one timer for each thread of the process.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::SigSet;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::balances::Balances;
use super::cpu_timer::ThreadCpuTimer;
use super::handler::{OutletAddress, SampleSignal};
use crate::agent::cpu_clocks::CpuClock;
use crate::base::phases::Phases;
use crate::base::{Tid, Time};
use crate::sys::{clock, current_tid, procfs};

/// Each timer counts as a pending signal, of which a user may have only so many. The JDK needs some
/// to wake threads that are blocked in I/O, so we take at most one in this many.
const SHARE_OF_PENDING_SIGNALS: u64 = 4;

/// A thread's timer starts on the clock of ticks. After this much CPU time it moves to the exact
/// clock, since what it runs after its last tick is by then a small part.
const TIME_BEFORE_EXACT_CLOCK: Duration = Duration::from_millis(100);

/// One recording's timers, which are deleted on drop.
pub struct ThreadTimers {
    signal: SampleSignal,
    outlet: OutletAddress,
    balances: Arc<Balances>,
    period: Duration,
    most_timers: u64,
    /// This lock is never held across a system call.
    state: Mutex<TimerTable>,
}

#[derive(Default)]
struct TimerTable {
    timers: FxHashMap<Tid, DatedTimer>,
    phases: Phases,
    /// The balances have the process's CPU time up to here.
    process_time: Duration,
    /// Why a thread that exists has got no timer.
    refusal: Option<io::Error>,
}

struct DatedTimer {
    made: Time,
    /// `None` once the timer has moved to the exact clock.
    on_ticks: Option<TickAges>,
    _timer: ThreadCpuTimer,
}

/// Two CPU times of a thread whose timer is on the clock of ticks.
struct TickAges {
    /// The balances have the thread's exact time up to here.
    counted_until: Duration,
    moves_at: Duration,
}

pub fn most_timers() -> u64 {
    let (limit, _) = getrlimit(Resource::RLIMIT_SIGPENDING).unwrap_or_default();
    limit / SHARE_OF_PENDING_SIGNALS
}

impl ThreadTimers {
    pub fn new(
        signal: SampleSignal,
        outlet: OutletAddress,
        balances: Arc<Balances>,
        period: Duration,
    ) -> Self {
        Self {
            most_timers: most_timers(),
            signal,
            outlet,
            balances,
            period,
            state: Mutex::new(TimerTable {
                process_time: CpuClock::Exact.time_of_process().unwrap_or_default(),
                ..TimerTable::default()
            }),
        }
    }

    pub fn signal(&self) -> SampleSignal {
        self.signal
    }

    pub fn add_this_thread(&self) {
        if SigSet::thread_get_mask().is_ok_and(|blocked| !self.signal.is_in(&blocked)) {
            self.add_on(CpuClock::Ticks, current_tid());
        }
    }

    /// Replaces any timer that the id has, which may be that of an earlier thread.
    fn add_on(&self, cpu_clock: CpuClock, tid: Tid) {
        let mut state = self.state.lock();
        if state.timers.len() as u64 >= self.most_timers {
            state.refusal = Some(io::ErrorKind::QuotaExceeded.into());
            return;
        }
        let first = state.phases.next_part_of(self.period);
        drop(state);

        let on_ticks = match cpu_clock {
            CpuClock::Ticks => {
                let used = CpuClock::Exact.time_of_thread(tid).unwrap_or_default();
                Some(TickAges {
                    counted_until: used,
                    moves_at: used + TIME_BEFORE_EXACT_CLOCK,
                })
            }
            CpuClock::Exact => None,
        };
        let value = self.outlet.signal_value(cpu_clock);
        let started = ThreadCpuTimer::create(tid, cpu_clock, self.signal.number(), value)
            .and_then(|timer| timer.start(first, self.period));
        match started {
            Ok(timer) => {
                let timer = DatedTimer {
                    made: clock::now(),
                    on_ticks,
                    _timer: timer,
                };
                let replaced = self.state.lock().timers.insert(tid, timer);
                drop(replaced);
            }
            // The thread has ended since it was listed.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ESRCH)) => {}
            Err(error) => self.state.lock().refusal = Some(error),
        }
    }

    pub fn remove(&self, tid: Tid) {
        let removed = self.state.lock().timers.remove(&tid);
        if let Some(ages) = removed.and_then(|timer| timer.on_ticks)
            && let Some(age) = CpuClock::Exact.time_of_thread(tid)
        {
            self.balances.add_exact_time(ages.counted_until..age);
        }
    }

    /// Adds timers for the threads that have none, and deletes those of threads that have ended.
    pub fn update_threads(&self) {
        let listed_at = clock::now();
        let mut threads: FxHashSet<Tid> = procfs::thread_ids("self").into_iter().collect();

        let mut state = self.state.lock();
        let has_ended =
            |tid: &Tid, timer: &mut DatedTimer| !threads.remove(tid) && timer.made < listed_at;
        let ended: Vec<_> = state.timers.extract_if(has_ended).collect();
        drop(state);
        drop(ended);

        // A thread that blocks the signal may mean to wait for it, or let it in only during a
        // blocking call. A new thread blocks all for a moment, so we ask again at each poll.
        for tid in threads {
            if !procfs::blocks_signal(tid, self.signal.number()) {
                self.add_on(CpuClock::Ticks, tid);
            }
        }
    }

    /// Settles the balances of the threads that are on the clock of ticks, and moves those that have
    /// run for long enough to the exact clock.
    pub fn settle(&self) {
        for tid in self.count_exact_times() {
            // The old timer goes first, so that no time counts twice.
            self.remove(tid);
            self.add_on(CpuClock::Exact, tid);
        }
        self.outlet.send_unsampled(self.balances.settle());
    }

    /// For the end of the sampling, or of the JVM.
    pub fn close_balances(&self) {
        self.count_exact_times();
        self.outlet.send_unsampled(self.balances.close());
    }

    /// Returns the threads that are due to move to the exact clock.
    fn count_exact_times(&self) -> Vec<Tid> {
        // The threads' clocks are read after this one, so their time is never taken for untimed.
        let process_time = CpuClock::Exact.time_of_process().unwrap_or_default();
        let mut state = self.state.lock();
        let used = process_time.saturating_sub(state.process_time);
        state.process_time += used;
        self.balances.add_process_time(used);
        let on_ticks = state
            .timers
            .iter()
            .filter(|(_, timer)| timer.on_ticks.is_some());
        let mut threads: Vec<_> = on_ticks.map(|(&tid, _)| tid).collect();
        drop(state);

        threads.retain(|&tid| {
            let age = CpuClock::Exact.time_of_thread(tid).unwrap_or_default();
            let mut state = self.state.lock();
            let timer = state.timers.get_mut(&tid);
            let Some(ages) = timer.and_then(|timer| timer.on_ticks.as_mut()) else {
                return false;
            };
            if age > ages.counted_until {
                self.balances.add_exact_time(ages.counted_until..age);
                ages.counted_until = age;
            }
            age >= ages.moves_at
        });
        threads
    }

    /// A message with the cause and the remedy, if some thread has been refused a timer.
    pub fn refusal(&self) -> Option<String> {
        let state = self.state.lock();
        let error = state.refusal.as_ref()?;
        Some(format!(
            "some threads are not sampled, because they can have no timer: {error}. Raise the \
             JVM's limit on pending signals (ulimit -i)"
        ))
    }
}
