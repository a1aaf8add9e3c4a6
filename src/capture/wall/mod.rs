//! Where the threads of a JVM spend their elapsed time, learnt without disturbing them.
//!
//! We poll each thread now and then, and `ledger.rs` shares out the time since the last poll. The
//! command does this from outside. Where the kernel forbids that, the agent does it for its own
//! process, by the same means.

mod ledger;
mod reader;
mod thread;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use reader::{Reading, ThreadReader};
use rustc_hash::{FxHashMap, FxHashSet};
use thread::PolledThread;

use crate::base::phases::Phases;
use crate::base::{Address, Tid, Time};
use crate::model::{JavaThreadChanges, JavaThreadLayout, ThreadObservation, WallSample};
use crate::reader::SafepointLayout;
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// An agent may name any number. The stacks of further ones are unwound as those of native threads.
const MOST_JAVA_THREADS: usize = 1 << 18;

/// The mean time between two polls of a thread, at best.
const TICK: Duration = Duration::from_millis(5);
/// The pauses between polls add up to this many times their CPU time, which bounds our cost. The
/// active threads and the resting ones have pauses of their own. Otherwise a large idle pool would
/// leave few polls for the threads that work.
const ACTIVE_PAUSE_FACTOR: u32 = 100;
const RESTING_PAUSE_FACTOR: u32 = 150;
/// One pause pays only this part of what is owed. So a single costly sweep is followed by several
/// short pauses, and not by one in which we see nothing.
const INSTALMENTS: u32 = 8;
/// A stall of a virtual machine can count as our CPU time. Without this advance, one of 20 ms would
/// leave the resting threads unseen for 3 s, and among them any that has begun to work.
const RESTING_ADVANCE: Duration = Duration::from_millis(50);

/// A thread that has not run for this long counts as resting.
const TIME_TO_REST: Duration = Duration::from_secs(5);
/// Resting threads take turns, at most one in this much time, however many they are.
const RESTING_TURN: Duration = Duration::from_micros(800);
/// However few threads rest, each has its turn no more often than this.
const SHORTEST_REST: Duration = Duration::from_millis(50);

/// For each thread, this much time lies between two listings of all of them.
const LISTING_PAUSE_PER_THREAD: Duration = Duration::from_micros(500);

/// The time of a thread that does not move is passed on again after this long, or after so much for
/// each thread.
const SHORTEST_REPEAT: Duration = Duration::from_millis(100);
const REPEAT_PER_THREAD: Duration = Duration::from_millis(2);

pub struct WallClock {
    reader: ThreadReader,
    layout: Option<JavaThreadLayout>,
    /// By the ids that `reader` has for them.
    java_threads: FxHashMap<Tid, Address>,
    known: FxHashSet<Tid>,
    active: Vec<PolledThread>,
    /// The thread that we have polled longest ago comes first.
    resting: VecDeque<PolledThread>,
    listed_at: Time,
    /// The most threads that there have been at once.
    most_threads: usize,
    /// Resting threads earn their next turns from this time on, which may lie ahead.
    turns_from: Time,
    next_sweep: Time,
    active_budget: CpuBudget,
    resting_budget: CpuBudget,
    phases: Phases,
}

impl WallClock {
    /// `process` is a folder of `/proc`. Fails if we may not read the process's threads.
    pub fn open(process: &str, stack_size: usize) -> io::Result<Self> {
        let now = clock::now();
        Ok(Self {
            reader: ThreadReader::open(process, stack_size)?,
            layout: None,
            java_threads: FxHashMap::default(),
            known: FxHashSet::default(),
            active: Vec::new(),
            resting: VecDeque::new(),
            listed_at: now,
            most_threads: 0,
            turns_from: now,
            next_sweep: Time::NEVER,
            active_budget: CpuBudget::one_part_in(ACTIVE_PAUSE_FACTOR),
            resting_budget: CpuBudget::one_part_in(RESTING_PAUSE_FACTOR)
                .with_advance(RESTING_ADVANCE),
            phases: Phases::default(),
        })
    }

    /// What makes the profile less exact on this kernel, if anything.
    pub fn limitation(&self) -> Option<&'static str> {
        (!self.reader.has_schedule_counts()).then_some(
            "running time is only an estimate, and brief runs and waits may be missed, since this \
             kernel has no /proc/PID/schedstat. -e cpu measures it",
        )
    }

    /// The ids in `news` must be those that `/proc` has. Sweeps begin with the first news, since
    /// every stack would be copied once more after that.
    pub fn apply_changes(&mut self, news: JavaThreadChanges) {
        if self.next_sweep == Time::NEVER {
            self.next_sweep = clock::now();
        }
        self.layout = news.layout;
        for (tid, java_thread) in news.changes {
            match java_thread {
                Some(address) if self.java_threads.len() < MOST_JAVA_THREADS => {
                    self.java_threads.insert(tid, address)
                }
                _ => self.java_threads.remove(&tid),
            };
        }
    }

    /// Until this is called, no thread reads as stopped by the JVM.
    pub fn set_safepoints(&mut self, layout: SafepointLayout) {
        self.reader.safepoints = layout;
    }

    pub fn time_until_due(&self) -> Duration {
        self.next_sweep.since(clock::now())
    }

    /// Polls the threads whose turn it is.
    pub fn sweep_if_due(&mut self, emit: &mut dyn FnMut(WallSample)) {
        let now = clock::now();
        if now < self.next_sweep {
            return;
        }
        let mut additions = Vec::new();
        if now.since(self.listed_at) >= LISTING_PAUSE_PER_THREAD * self.known.len() as u32 {
            additions = self.list_threads(now);
        }
        let cost = CpuStopwatch::start();
        let active = std::mem::take(&mut self.active);
        self.poll_all(active, emit);
        self.active_budget.charge(cost.used(), clock::now());
        // Each added thread costs a copy of its stack only once, so no pause has to pay for it.
        self.poll_all(additions, emit);
        self.give_resting_turns(now, emit);

        let mean_pause = TICK.max(self.active_budget.time_until_due() / INSTALMENTS);
        // A fixed pause could lock on to a thread's own rhythm.
        let pause = mean_pause / 2 + self.phases.next_part_of(mean_pause);
        self.next_sweep = clock::now() + pause;
    }

    /// Polls every thread for the last time.
    pub fn finish(mut self, emit: &mut dyn FnMut(WallSample)) {
        let now = clock::now();
        // A process that has ended leaves at most its first thread. The threads that were resting
        // have not been polled for a while, and we take them to have rested until now.
        if self.reader.threads().len() <= 1 {
            for thread in &mut self.resting {
                thread.pending += now.since(thread.polled_at);
            }
        } else {
            let mut all = self.list_threads(now);
            all.append(&mut self.active);
            all.extend(self.resting.drain(..));
            self.poll_all(all, emit);
        }
        for thread in self.active.iter_mut().chain(&mut self.resting) {
            thread.close(clock::now(), emit);
        }
    }

    /// A new thread may have started at any time since the last listing. Giving it all that time
    /// makes up for the threads that come and go between two.
    ///
    /// Returns the new threads that raise the count above its earlier peak. Other new threads count
    /// as active, so that pauses pay for threads that keep coming and going.
    fn list_threads(&mut self, now: Time) -> Vec<PolledThread> {
        let mut additions = Vec::new();
        for tid in self.reader.threads() {
            if !self.known.insert(tid) {
                continue;
            }
            let thread = PolledThread::new(tid, self.listed_at);
            if self.known.len() > self.most_threads {
                self.most_threads = self.known.len();
                additions.push(thread);
            } else {
                self.active.push(thread);
            }
        }
        self.listed_at = now;
        additions
    }

    fn give_resting_turns(&mut self, now: Time, emit: &mut dyn FnMut(WallSample)) {
        if now < self.turns_from {
            return;
        }
        let earned = now
            .since(self.turns_from)
            .div_duration_f32(RESTING_TURN)
            .ceil() as usize;
        let rested = self
            .resting
            .partition_point(|thread| now.since(thread.polled_at) >= SHORTEST_REST);
        let turns = earned.min(rested);

        let cost = CpuStopwatch::start();
        let due = self.resting.drain(..turns).collect();
        self.poll_all(due, emit);
        self.resting_budget.charge(cost.used(), self.turns_from);
        self.turns_from = self.resting_budget.due_at().max(now);
    }

    fn poll_all(&mut self, threads: Vec<PolledThread>, emit: &mut dyn FnMut(WallSample)) {
        for mut thread in threads {
            if !self.poll_one(&mut thread, emit) {
                self.known.remove(&thread.tid);
            } else if thread
                .ran_at
                .is_some_and(|time| thread.polled_at.since(time) < TIME_TO_REST)
            {
                self.active.push(thread);
            } else {
                self.resting.push_back(thread);
            }
        }
    }

    /// Says whether the thread still exists.
    fn poll_one(&mut self, thread: &mut PolledThread, emit: &mut dyn FnMut(WallSample)) -> bool {
        let tid = thread.tid;
        // If the counts have not changed after this time, the thread has not moved until it.
        let mut time = clock::now();
        let counts = self.reader.schedule_counts(tid);
        let elapsed = time.since(thread.polled_at);
        let java_thread = self.java_threads.get(&tid).copied();

        let is_unmoved = counts.is_some()
            && counts == thread.counts_when_copied
            && (thread.stall_when_copied.is_none()
                || thread.stall_when_copied == self.reader.stall());
        if is_unmoved && java_thread == thread.java_thread_when_copied {
            thread.polled_at = time;
            thread.pending += elapsed;
            if thread.pending >= SHORTEST_REPEAT.max(REPEAT_PER_THREAD * self.known.len() as u32) {
                thread.emit_unmoved(time..time, emit);
            }
            return true;
        }

        let mut reading = self.reader.read(tid, counts, java_thread.zip(self.layout));
        if let Reading::WokeEarly(call) = reading
            && thread.copied_call != Some(call)
        {
            reading = self
                .reader
                .read_again(tid, call, java_thread.zip(self.layout));
        }
        let mut counts_of_copy = None;
        if let Reading::Copied {
            thread: blocked,
            counts,
            time: copied_at,
        } = &mut reading
        {
            time = *copied_at;
            // An agent that has been detached lists no threads.
            blocked.runs_no_java = java_thread.is_none() && !self.java_threads.is_empty();
            counts_of_copy = *counts;
            thread.stall_when_copied.clone_from(&blocked.stall);
        }
        let observation = thread.state_of(reading);
        if matches!(observation, ThreadObservation::Gone) {
            thread.close(time, emit);
            emit(WallSample {
                tid,
                time,
                elapsed,
                end: time,
                observation,
            });
            return false;
        }

        thread.emit_interval(time, observation, counts_of_copy.or(counts), emit);
        thread.counts_when_copied = counts_of_copy;
        thread.java_thread_when_copied = java_thread;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::current_tid;

    /// How long the resting threads wait after a turn that has taken this much CPU time.
    fn pause_after(cost: Duration) -> Duration {
        let mut wall = WallClock::open("self", 4096).unwrap();
        let mut thread = PolledThread::new(current_tid(), Time::ORIGIN);
        thread.pending = TICK;
        wall.resting.push_back(thread);
        let (now, stopwatch) = (clock::now() + RESTING_TURN, CpuStopwatch::start());
        wall.give_resting_turns(now, &mut |_| while stopwatch.used() < cost {});
        assert!(stopwatch.used() >= cost);
        wall.turns_from.since(now)
    }

    #[test]
    fn one_costly_turn_delays_no_other_but_costs_past_the_advance_do() {
        assert_eq!(pause_after(Duration::from_millis(20)), Duration::ZERO);
        assert!(pause_after(2 * RESTING_ADVANCE) > Duration::from_secs(7));
    }
}
