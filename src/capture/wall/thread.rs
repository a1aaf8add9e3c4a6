//! What we remember of one thread between two polls, and how its time is passed on.

use std::ops::Range;
use std::time::Duration;

use super::ledger::{Interval, Ledger};
use super::reader::{Reading, ScheduleCounts};
use super::{ThreadObservation, WallSample};
use crate::base::{Address, Tid, Time};
use crate::model::{BlockedThread, Stall};
use crate::sys::procfs::BlockedCall;

#[derive(Default)]
pub struct PolledThread {
    pub tid: Tid,
    pub polled_at: Time,
    /// When the thread was last seen to have run. The first poll cannot tell.
    pub ran_at: Option<Time>,
    /// The counts stay the same for as long as the thread is blocked where its stack was copied.
    pub counts_when_copied: Option<ScheduleCounts>,
    /// The thread's `JavaThread`, as far as we knew it when the stack was copied.
    pub java_thread_when_copied: Option<Address>,
    /// The safepoint that the JVM was at then, if any. The thread may wait on after it, for another reason.
    pub stall_when_copied: Option<Stall>,
    /// The call in which the thread was last seen blocked, if we have its stack there.
    pub copied_call: Option<BlockedCall>,
    /// How long the thread has been in that call since we last passed on its time.
    pub pending: Duration,
    has_been_polled: bool,
    is_blocked: bool,
    counts_at_last_poll: Option<ScheduleCounts>,
    ledger: Ledger,
}

impl PolledThread {
    /// The thread's time counts from `since`.
    pub fn new(tid: Tid, since: Time) -> Self {
        Self {
            tid,
            polled_at: since,
            ..Self::default()
        }
    }

    pub fn state_of(&mut self, reading: Reading) -> ThreadObservation {
        match reading {
            Reading::Running => ThreadObservation::Running,
            Reading::Gone => ThreadObservation::Gone,
            Reading::Copied { thread, .. } => {
                self.copied_call = Some(thread.call());
                ThreadObservation::Blocked(thread)
            }
            // A wait that is about as short as a copy is caught whole only now and then. The same
            // call at the same depth goes to the stack that we did catch.
            Reading::WokeEarly(call) if self.copied_call == Some(call) => {
                ThreadObservation::Unmoved
            }
            Reading::WokeEarly(call) => {
                self.copied_call = None;
                ThreadObservation::Blocked(Box::new(BlockedThread::without_stack(call)))
            }
        }
    }

    /// Shares out the time from the last poll until the one at `time`.
    pub fn emit_interval(
        &mut self,
        time: Time,
        observation: ThreadObservation,
        counts: Option<ScheduleCounts>,
        emit: &mut dyn FnMut(WallSample),
    ) {
        let is_blocked = !matches!(observation, ThreadObservation::Running);
        // The time before the first poll stands for all the threads that have come and gone unseen.
        // The CPU samples of those threads count their running time.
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

        self.pending += portions.before;
        self.emit_unmoved(
            self.after_last_poll()..self.polled_at + portions.before,
            emit,
        );
        if !is_blocked || counted.is_some_and(|time| !time.is_zero()) {
            self.ran_at = Some(time);
        }
        // The running time must come after the CPU samples of that run, which have counted most of
        // it.
        self.emit_at(
            time..time,
            portions.running,
            ThreadObservation::Running,
            emit,
        );
        self.emit_at(
            self.polled_at..time,
            portions.unseen,
            ThreadObservation::BlockedUnseen,
            emit,
        );
        if is_blocked {
            emit(WallSample {
                tid: self.tid,
                time,
                elapsed: portions.after,
                end: time,
                observation,
            });
        }

        self.polled_at = time;
        self.is_blocked = is_blocked;
        self.counts_at_last_poll = counts;
    }

    pub fn emit_unmoved(&mut self, times: Range<Time>, emit: &mut dyn FnMut(WallSample)) {
        let elapsed = std::mem::take(&mut self.pending);
        self.emit_at(times, elapsed, ThreadObservation::Unmoved, emit);
    }

    /// The time at which to date the rest of a wait that has ended since the last poll. At any
    /// later time, the code in its stack may have been replaced. At the last poll's own time, it
    /// would merge with that poll's sample in a flight recording, and `--from` would then cut the
    /// recording differently.
    fn after_last_poll(&self) -> Time {
        self.polled_at.next()
    }

    /// Passes on all the time that is left.
    pub fn close(&mut self, time: Time, emit: &mut dyn FnMut(WallSample)) {
        self.emit_unmoved(self.after_last_poll()..time, emit);
        let elapsed = self.ledger.close();
        self.emit_at(time..time, elapsed, ThreadObservation::Running, emit);
    }

    /// `times` runs from the sample's date to the end of `elapsed`.
    fn emit_at(
        &self,
        times: Range<Time>,
        elapsed: Duration,
        observation: ThreadObservation,
        emit: &mut dyn FnMut(WallSample),
    ) {
        if !elapsed.is_zero() {
            emit(WallSample {
                tid: self.tid,
                time: times.start,
                elapsed,
                end: times.end,
                observation,
            });
        }
    }
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use super::*;
    use crate::model::{JvmUpdate, Task, UpdateContent};

    #[test]
    fn a_recording_that_starts_between_two_polls_has_the_time_from_its_start() {
        let at = |milliseconds| Time::ORIGIN + Duration::from_millis(milliseconds);
        for start in [10, 300, 500] {
            let (mut thread, mut counted) = (PolledThread::new(Tid(1), at(0)), Duration::ZERO);
            let mut count = |sample: WallSample| {
                let mut update = JvmUpdate {
                    task: Task::default(),
                    time: sample.time,
                    content: UpdateContent::Wall {
                        elapsed: sample.elapsed,
                        end: sample.end,
                        observation: sample.observation,
                    },
                };
                update.count_from(at(start));
                if let UpdateContent::Wall { elapsed, .. } = update.content {
                    assert!(elapsed.is_zero() || update.time >= at(start));
                    counted += elapsed;
                }
            };
            for poll in [5, 605] {
                thread.emit_interval(at(poll), ThreadObservation::Unmoved, None, &mut count);
            }
            assert_eq!(counted, Duration::from_millis(605 - start));
        }
    }
}
