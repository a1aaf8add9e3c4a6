//! Giving the time that threads run to the stacks of their CPU samples, for a wall-clock profile.
//!
//! Polls of a thread tell how long it has run or waited for a processor, but only afterwards. So each
//! CPU sample counts its own time at once, and an account for each thread settles the difference.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Pid, Time};
use crate::model::Task;

/// The kernel's count of a running thread's time lags by up to a tick.
const LONGEST_TICK: Duration = Duration::from_millis(10);
/// A thread that no poll has found this long after its last sample has ended.
const TIME_TO_BE_FOUND: Duration = Duration::from_secs(10);
const MOST_ADVANCE_OF_A_PROCESS: Duration = Duration::from_secs(1);

/// Running time that no sample stands for.
pub struct Unsampled {
    pub task: Task,
    pub time: Time,
    pub elapsed: Duration,
}

#[derive(Default)]
struct Account {
    /// What polls have found, and no sample has counted. Either this or `advance` is zero.
    credit: Duration,
    /// What samples have counted, and no poll has found.
    advance: Duration,
    /// The part of `advance` that the next samples must give back, as after a hypervisor's theft.
    excess: Duration,
    is_found: bool,
    latest: Time,
}

impl Account {
    fn balance(&mut self) {
        let common = self.credit.min(self.advance);
        self.credit -= common;
        self.advance -= common;
    }
}

pub struct RunningTimes {
    /// The time between two CPU samples.
    period: Duration,
    accounts: FxHashMap<Task, Account>,
    /// For each process that is polled, the advance of the threads that have ended. Chance gives
    /// one short thread the samples that another lacks.
    advances: FxHashMap<Pid, Duration>,
    next_purge: Time,
}

impl RunningTimes {
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            accounts: FxHashMap::default(),
            advances: FxHashMap::default(),
            next_purge: Time::ORIGIN,
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.accounts.keys()
    }

    /// From now on, the CPU samples of this process count.
    pub fn begin(&mut self, pid: Pid) {
        self.advances.entry(pid).or_default();
    }

    /// A poll has found that a thread has run. The sums saturate, since an agent may say anything.
    pub fn credit(&mut self, task: Task, time: Time, elapsed: Duration) {
        let account = self.accounts.entry(task).or_default();
        // No poll will find the time of the samples before a thread's first.
        if !std::mem::replace(&mut account.is_found, true) {
            account.advance = account.advance.min(elapsed);
        }
        account.credit = account.credit.saturating_add(elapsed);
        account.balance();
        account.excess = account.advance.saturating_sub(LONGEST_TICK + self.period);
        account.latest = time;
    }

    /// The time that a CPU sample of so many periods stands for, if any.
    pub fn take(&mut self, task: Task, time: Time, periods: u64) -> Option<Duration> {
        self.advances.get(&task.pid)?;
        let own = self
            .period
            .saturating_mul(periods.try_into().unwrap_or(u32::MAX));
        let account = self.accounts.entry(task).or_default();
        let given_back = own.min(account.excess);
        account.excess -= given_back;
        let elapsed = account.credit.max(own.saturating_sub(given_back));
        account.advance = account.advance.saturating_add(elapsed);
        account.balance();
        account.latest = time;

        if time >= self.next_purge {
            self.next_purge = time + TIME_TO_BE_FOUND;
            self.accounts.retain(|_, account| {
                account.is_found || time.since(account.latest) < TIME_TO_BE_FOUND
            });
        }
        (!elapsed.is_zero()).then_some(elapsed)
    }

    /// For a thread that has ended.
    pub fn close(&mut self, task: Task) -> Option<Unsampled> {
        let account = self
            .accounts
            .remove(&task)
            .filter(|account| account.is_found)?;
        let of_process = self.advances.entry(task.pid).or_default();
        let advance = of_process.saturating_add(account.advance);
        *of_process = advance
            .saturating_sub(account.credit)
            .min(MOST_ADVANCE_OF_A_PROCESS);
        let elapsed = account.credit.saturating_sub(advance);
        (!elapsed.is_zero()).then_some(Unsampled {
            task,
            time: account.latest,
            elapsed,
        })
    }

    pub fn close_processes(&mut self, is_chosen: impl Fn(Pid) -> bool) -> Vec<Unsampled> {
        let mut tasks: Vec<_> = self.accounts.keys().copied().collect();
        tasks.retain(|task| is_chosen(task.pid));
        // The advances come first, so that they can cover the credits.
        tasks.sort_by_key(|task| self.accounts[task].credit);
        let unsampled = tasks
            .into_iter()
            .filter_map(|task| self.close(task))
            .collect();
        self.advances.retain(|&pid, _| !is_chosen(pid));
        unsampled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Tid;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn task(tid: u32) -> Task {
        Task {
            pid: Pid(1),
            tid: Tid(tid),
        }
    }

    fn times() -> RunningTimes {
        let mut times = RunningTimes::new(MILLISECOND);
        assert_eq!(times.take(task(1), Time(0), 1), None);
        times.begin(Pid(1));
        times
    }

    #[test]
    fn a_burst_goes_to_its_own_samples_and_a_wait_for_a_processor_to_the_next() {
        let mut times = times();
        for _ in 0..6 {
            assert_eq!(times.take(task(1), Time(0), 1), Some(MILLISECOND));
        }
        times.credit(task(1), Time(0), 9 * MILLISECOND);
        assert_eq!(times.take(task(1), Time(0), 1), Some(3 * MILLISECOND));
        assert!(times.close(task(1)).is_none());
    }

    #[test]
    fn samples_never_get_far_ahead_of_the_polls() {
        let mut times = times();
        let mut total = Duration::ZERO;
        for _ in 0..1000 {
            total += times.take(task(1), Time(0), 5).unwrap_or_default();
            times.credit(task(1), Time(0), 4 * MILLISECOND);
        }
        assert!((4000..4020).contains(&total.as_millis()), "{total:?}");
    }

    #[test]
    fn a_thread_without_samples_is_not_counted_again_in_those_of_another() {
        let mut times = times();
        times.credit(task(2), Time(0), MILLISECOND);
        times.take(task(2), Time(0), 5);
        assert!(times.close(task(2)).is_none());
        times.credit(task(3), Time(0), 5 * MILLISECOND);
        assert_eq!(times.close(task(3)).unwrap().elapsed, MILLISECOND);
    }

    #[test]
    fn an_agent_cannot_overflow_an_account() {
        let mut times = times();
        times.credit(task(1), Time(1), Duration::MAX);
        times.credit(task(1), Time(2), Duration::MAX);
        assert_eq!(times.take(task(1), Time(3), u64::MAX), Some(Duration::MAX));
    }
}
