//! The kernel's two ways to count CPU time.
//!
//! The kernel checks timers only on its tick. On a busy machine it also starts a waiting thread
//! just after a tick, so work that is shorter than a tick is seldom seen by one.

use std::time::Duration;

use nix::time::ClockId;

use crate::base::Tid;

/// The low bits of a clock's id say whether it is a thread's, and which of its clocks it is.
const CPUCLOCK_PERTHREAD_MASK: libc::clockid_t = 4;
const CPUCLOCK_PROF: libc::clockid_t = 0;
const CPUCLOCK_SCHED: libc::clockid_t = 2;
const CLOCK_KIND_BITS: u32 = 3;
/// In a clock's id, this number stands for the caller's process.
const THIS_PROCESS: libc::clockid_t = 0;

#[derive(Clone, Copy)]
pub enum CpuClock {
    /// This clock counts the ticks that find a thread running. Threads then get samples however
    /// little they run, and `balances.rs` corrects their weights.
    Ticks,
    /// What ticks have missed goes to the thread's next sample. What it runs after its last tick is
    /// lost.
    Exact,
}

impl CpuClock {
    pub fn of_thread(self, tid: Tid) -> ClockId {
        self.with_owner(tid.0 as libc::clockid_t, CPUCLOCK_PERTHREAD_MASK)
    }

    /// `None` if the thread has ended.
    pub fn time_of_thread(self, tid: Tid) -> Option<Duration> {
        self.of_thread(tid).now().ok().map(Duration::from)
    }

    pub fn time_of_process(self) -> Option<Duration> {
        let clock = self.with_owner(THIS_PROCESS, 0);
        clock.now().ok().map(Duration::from)
    }

    fn with_owner(self, owner: libc::clockid_t, flags: libc::clockid_t) -> ClockId {
        let kind = match self {
            Self::Ticks => CPUCLOCK_PROF,
            Self::Exact => CPUCLOCK_SCHED,
        };
        ClockId::from_raw(!owner << CLOCK_KIND_BITS | flags | kind)
    }
}
