//! Sharing out the time between two polls of a thread.
//!
//! The kernel counts how long a thread has run, so that part needs no sampling. The rest it has
//! spent blocked, and that goes to the stacks that we have seen it blocked in.

use std::time::Duration;

/// Blocked time waits for a stack for at most this many polls' worth. A thread that is never seen
/// blocked has lost that time to a hypervisor, is still waiting for a processor, or waits too
/// briefly to be seen.
const LONGEST_DEBT: u32 = 4;

/// The scheduler lets a busy thread run for longer than this. One that comes onto a processor more
/// often does so because it keeps blocking.
const SHORTEST_SLICE: Duration = Duration::from_micros(500);

/// What we know of the time between two polls.
#[derive(Clone, Copy)]
pub struct Interval {
    pub elapsed: Duration,
    /// By how much the kernel's count of running time has grown. It lags for a thread that runs.
    pub counted: Option<Duration>,
    /// How often the thread has come onto a processor, as far as the kernel tells.
    pub turns: u32,
    pub was_blocked: bool,
    pub is_blocked: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Portions {
    /// For the stack in which the thread was last seen blocked.
    pub before: Duration,
    pub running: Duration,
    /// For the stack of the later poll.
    pub after: Duration,
    /// For waits that no poll has seen.
    pub unseen: Duration,
}

/// One thread's account.
#[derive(Default)]
pub struct Ledger {
    /// Elapsed time that has gone nowhere yet.
    unexplained: Duration,
    /// Running time that the kernel has counted, and that we have found no elapsed time for.
    unclaimed: Duration,
    /// Time that we have taken for running before the kernel has counted it.
    advanced: Duration,
    has_been_seen_blocked: bool,
}

impl Ledger {
    pub fn share_out(&mut self, interval: Interval) -> Portions {
        let Interval {
            elapsed,
            counted,
            turns,
            was_blocked,
            is_blocked,
        } = interval;
        let counted = counted.unwrap_or(if is_blocked { Duration::ZERO } else { elapsed });
        let repaid = counted.min(self.advanced);
        self.advanced -= repaid;
        self.unclaimed += counted.saturating_sub(repaid);
        let debt = self.unexplained;
        self.unexplained += elapsed;
        self.has_been_seen_blocked |= was_blocked;

        let mut running = self.unclaimed.min(self.unexplained);
        self.unclaimed -= running;
        let blocked = std::mem::take(&mut self.unexplained).saturating_sub(running);

        // The count of a blocked thread is up to date, so nothing more will be repaid.
        if is_blocked {
            self.advanced = Duration::ZERO;
        }
        let mut unseen = Duration::ZERO;
        let (before, after) = match (was_blocked, is_blocked) {
            (true, true) => (blocked / 2, blocked / 2),
            (true, false) => (blocked, Duration::ZERO),
            // The waits that lie between polls of a running thread are as likely to have been in
            // the last stack as in this one.
            (false, true) if self.has_been_seen_blocked => {
                let earlier = debt.min(blocked) / 2;
                (earlier, blocked.saturating_sub(earlier))
            }
            (false, true) => (Duration::ZERO, blocked),
            (false, false) => {
                self.unexplained = blocked.min(LONGEST_DEBT * elapsed);
                let excess = blocked.saturating_sub(self.unexplained);
                if SHORTEST_SLICE * turns > elapsed {
                    unseen = excess;
                } else {
                    self.advanced += excess;
                    running += excess;
                }
                (Duration::ZERO, Duration::ZERO)
            }
        };
        Portions {
            before,
            running,
            after,
            unseen,
        }
    }

    /// The time that is left of a thread that we poll no more. The thread was running at the last
    /// poll.
    pub fn close(&mut self) -> Duration {
        std::mem::take(&mut self.unexplained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each poll is 10 ms after the last, and has the milliseconds counted and whether the thread
    /// is blocked. The thread is blocked at first. The result has the portions in milliseconds.
    fn portions(polls: &[(u64, bool)]) -> Vec<[u128; 3]> {
        let mut ledger = Ledger::default();
        let mut was_blocked = true;
        let mut all = Vec::new();
        for &(counted, is_blocked) in polls {
            let Portions {
                before,
                running,
                after,
                ..
            } = ledger.share_out(Interval {
                elapsed: Duration::from_millis(10),
                counted: Some(Duration::from_millis(counted)),
                turns: 1,
                was_blocked,
                is_blocked,
            });
            was_blocked = is_blocked;
            all.push([before, running, after].map(|portion| portion.as_millis()));
        }
        all
    }

    #[test]
    fn a_burst_between_two_polls_is_not_missed() {
        assert_eq!(portions(&[(4, true)]), [[3, 4, 3]]);
    }

    #[test]
    fn blocked_time_that_no_poll_has_seen_goes_to_the_stacks_on_both_sides() {
        assert_eq!(
            portions(&[(3, false), (4, false), (2, true)]),
            [[7, 3, 0], [0, 4, 0], [3, 2, 11]]
        );
    }

    #[test]
    fn a_long_wait_for_a_processor_counts_once_and_as_running() {
        let mut polls = vec![(10, false)];
        polls.extend([(0, false); 9]);
        polls.extend([(95, true), (0, true)]);
        let all = portions(&polls);
        let running: u128 = all.iter().map(|[_, running, _]| running).sum();
        assert_eq!(running, 105);
        assert_eq!(all[11], [5, 0, 5]);
    }

    #[test]
    fn waits_that_no_poll_sees_do_not_count_as_running() {
        let mut ledger = Ledger::default();
        let interval = Interval {
            elapsed: Duration::from_millis(10),
            counted: Some(Duration::from_millis(6)),
            turns: 80,
            was_blocked: false,
            is_blocked: false,
        };
        for _ in 0..100 {
            ledger.share_out(interval);
        }
        let expected = Portions {
            running: Duration::from_millis(6),
            unseen: Duration::from_millis(4),
            ..Portions::default()
        };
        assert_eq!(ledger.share_out(interval), expected);
    }

    #[test]
    fn stolen_time_does_not_pile_up_for_a_rare_wait() {
        let mut polls = vec![(9, false); 1000];
        polls.push((9, true));
        assert!(portions(&polls)[1000][2] <= 50);
    }
}
