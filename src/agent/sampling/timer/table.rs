//! Keeping one timer for each thread of the process.

use std::io;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cpu_timer::ThreadCpuTimer;
use super::handler::SampleSignal;
use crate::base::phases::Phases;
use crate::base::{Tid, Time};
use crate::sys::{clock, procfs};

/// Each timer counts as a pending signal, of which a user may have only so many. The JDK needs some
/// to wake threads that are blocked in I/O, so we take at most one in this many.
const SHARE_OF_PENDING_SIGNALS: u64 = 4;

/// Dropping it deletes the timers.
pub struct ThreadTimers {
    signal: SampleSignal,
    /// The number of the outlet that the handler is to use.
    outlet: usize,
    period: Duration,
    most_timers: u64,
    /// This lock is never held across a system call.
    state: Mutex<TimerTable>,
}

#[derive(Default)]
struct TimerTable {
    timers: FxHashMap<Tid, DatedTimer>,
    phases: Phases,
    /// Why a thread that exists has got no timer.
    refusal: Option<io::Error>,
}

struct DatedTimer {
    made: Time,
    _timer: ThreadCpuTimer,
}

impl ThreadTimers {
    pub fn new(signal: SampleSignal, outlet: usize, period: Duration) -> Self {
        let (limit, _) = getrlimit(Resource::RLIMIT_SIGPENDING).unwrap_or_default();
        Self {
            most_timers: limit / SHARE_OF_PENDING_SIGNALS,
            signal,
            outlet,
            period,
            state: Mutex::default(),
        }
    }

    pub fn signal(&self) -> SampleSignal {
        self.signal
    }

    /// Replaces any timer that the id has, which may be that of an earlier thread.
    pub fn add(&self, tid: Tid) {
        let mut state = self.state.lock();
        if state.timers.len() as u64 >= self.most_timers {
            state.refusal = Some(io::ErrorKind::QuotaExceeded.into());
            return;
        }
        let first = state.phases.next_part_of(self.period);
        drop(state);

        let started = ThreadCpuTimer::create(tid, self.signal.number(), self.outlet)
            .and_then(|timer| timer.start(first, self.period));
        match started {
            Ok(timer) => {
                let timer = DatedTimer {
                    made: clock::now(),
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
        drop(removed);
    }

    /// Adds timers for the threads that have none, and deletes those of threads that have ended.
    pub fn look_for_threads(&self) {
        let listed_at = clock::now();
        let mut threads: FxHashSet<Tid> = procfs::thread_ids("self").into_iter().collect();

        let mut state = self.state.lock();
        let has_ended =
            |tid: &Tid, timer: &mut DatedTimer| !threads.remove(tid) && timer.made < listed_at;
        let ended: Vec<_> = state.timers.extract_if(has_ended).collect();
        drop(state);
        drop(ended);

        // A thread that blocks the signal may mean to wait for it, or let it in only during a
        // blocking call. A new thread blocks all for a moment, so we ask again at each look.
        for tid in threads {
            if !procfs::blocks_signal(tid, self.signal.number()) {
                self.add(tid);
            }
        }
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
