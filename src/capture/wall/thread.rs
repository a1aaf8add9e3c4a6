//! What we remember of one thread between two looks, and what we report of it.

use std::time::Duration;

use super::ledger::{Interval, Ledger};
use super::reader::{Reading, ScheduleCounts};
use super::{Sight, WallLook};
use crate::base::{Address, Tid, Time};
use crate::model::BlockedThread;
use crate::sys::procfs::BlockedCall;

#[derive(Default)]
pub struct PolledThread {
    pub tid: Tid,
    pub polled_at: Time,
    /// When it was last seen to have run. The first look cannot tell.
    pub ran_at: Option<Time>,
    /// These stay the same for as long as it is blocked where its stack was copied.
    pub counts_when_copied: Option<ScheduleCounts>,
    /// What we knew of it then.
    pub java_thread_when_copied: Option<Address>,
    /// The call in which it was last seen blocked, if we have its stack there.
    pub copied_call: Option<BlockedCall>,
    /// How long it has been there since we last said so.
    pub unreported: Duration,
    has_been_polled: bool,
    is_blocked: bool,
    counts_at_last_poll: Option<ScheduleCounts>,
    ledger: Ledger,
}

impl PolledThread {
    /// Its time counts from `since`.
    pub fn new(tid: Tid, since: Time) -> Self {
        Self {
            tid,
            polled_at: since,
            ..Self::default()
        }
    }

    pub fn state_of(&mut self, reading: Reading) -> Sight {
        match reading {
            Reading::Running => Sight::Running,
            Reading::Gone => Sight::Gone,
            Reading::Copied { thread, .. } => {
                self.copied_call = Some(thread.call());
                Sight::Blocked(thread)
            }
            // A wait that is about as short as a copy is caught whole only now and then. The same
            // call at the same depth goes to the stack that we did catch.
            Reading::WokeEarly(call) if self.copied_call == Some(call) => Sight::Unmoved,
            Reading::WokeEarly(call) => {
                self.copied_call = None;
                Sight::Blocked(BlockedThread::without_stack(call))
            }
        }
    }

    /// Shares out the time from the last look until the one at `time`.
    pub fn report_interval(
        &mut self,
        time: Time,
        sight: Sight,
        counts: Option<ScheduleCounts>,
        report: &mut dyn FnMut(WallLook),
    ) {
        let is_blocked = !matches!(sight, Sight::Running);
        // The time before the first look stands for all the threads that have come and gone unseen.
        // The CPU samples of those count their running time.
        if !std::mem::replace(&mut self.has_been_polled, true) && !is_blocked {
            self.polled_at = time;
        }
        let both_counts = counts.zip(self.counts_at_last_poll);
        let counted =
            both_counts.map(|(now, then)| now.time_running.saturating_sub(then.time_running));
        let turns = both_counts.map_or(0, |(now, then)| now.turns.saturating_sub(then.turns));
        let portions = self.ledger.share_out(Interval {
            elapsed: time.since(self.polled_at),
            counted,
            turns: turns as u32,
            was_blocked: self.is_blocked,
            is_blocked,
        });

        self.unreported += portions.before;
        self.report_unmoved(self.after_last_poll(), report);
        if !is_blocked || counted.is_some_and(|time| !time.is_zero()) {
            self.ran_at = Some(time);
        }
        // This must come after the CPU samples of that run, which have counted most of it.
        self.report_at(time, portions.running, Sight::Running, report);
        self.report_at(
            self.polled_at,
            portions.unseen,
            Sight::BlockedUnseen,
            report,
        );
        if is_blocked {
            report(WallLook {
                tid: self.tid,
                time,
                elapsed: portions.after,
                sight,
            });
        }

        self.polled_at = time;
        self.is_blocked = is_blocked;
        self.counts_at_last_poll = counts;
    }

    pub fn report_unmoved(&mut self, time: Time, report: &mut dyn FnMut(WallLook)) {
        let elapsed = std::mem::take(&mut self.unreported);
        self.report_at(time, elapsed, Sight::Unmoved, report);
    }

    /// The date for the rest of a wait that has ended since the last look. At any later one, the
    /// code of its stack may have been replaced. At the look's own, it would merge with that look's
    /// sample in a flight recording, which `--from` would then cut in another way.
    fn after_last_poll(&self) -> Time {
        self.polled_at.next()
    }

    /// Reports all the time that is left.
    pub fn close(&mut self, time: Time, report: &mut dyn FnMut(WallLook)) {
        self.report_unmoved(self.after_last_poll(), report);
        let elapsed = self.ledger.close();
        self.report_at(time, elapsed, Sight::Running, report);
    }

    fn report_at(
        &self,
        time: Time,
        elapsed: Duration,
        sight: Sight,
        report: &mut dyn FnMut(WallLook),
    ) {
        if !elapsed.is_zero() {
            report(WallLook {
                tid: self.tid,
                time,
                elapsed,
                sight,
            });
        }
    }
}
