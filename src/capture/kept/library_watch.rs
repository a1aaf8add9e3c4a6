//! Looking for the libraries that JVMs load, before they are gone.
//!
//! A library may be deleted as its JVM exits, so we must see it soon after it is loaded. A look at
//! all processes costs time for each of their threads, and is therefore rare where those are many.
//! Between two such rounds we ask only how much library code each JVM has, which is cheap, and look
//! at a JVM when that has changed.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Keeper;
use crate::base::Pid;
use crate::capture::attach::{Target, is_jvm};
use crate::sys::clock::CpuTimer;
use crate::sys::procfs::{self, Kilobytes};

const INTERVAL: Duration = Duration::from_millis(100);

/// Over time, each kind of look takes no more than one part in this many of a core.
const TIME_PER_CPU_TIME: u32 = 400;
/// With this much CPU time to start with, rounds are frequent while a command starts its JVMs.
const ADVANCE_FOR_ROUNDS: Duration = Duration::from_millis(10);
/// This is enough for a JVM with thousands of threads to load dozens of libraries in a row. It runs
/// out only if a program keeps mapping code of its own.
const ADVANCE_FOR_CHANGES: Duration = Duration::from_millis(250);

/// The JVMs whose libraries are wanted.
pub enum WatchedJvms<'a> {
    Running(&'a Target),
    /// Every JVM among these processes and their descendants.
    Below(Vec<Pid>),
}

pub struct LibraryWatch<'a> {
    pub jvms: WatchedJvms<'a>,
    /// How much library code each JVM had at our last look.
    known_sizes: FxHashMap<Pid, Kilobytes>,
    next_turn: Instant,
    rounds: CpuBudget,
    changes: CpuBudget,
}

impl<'a> LibraryWatch<'a> {
    pub fn new(jvms: WatchedJvms<'a>) -> Self {
        let now = Instant::now();
        Self {
            jvms,
            known_sizes: FxHashMap::default(),
            next_turn: now,
            rounds: CpuBudget::new(ADVANCE_FOR_ROUNDS, now),
            changes: CpuBudget::new(ADVANCE_FOR_CHANGES, now),
        }
    }

    /// Has `keeper` hold what is new, unless it is too soon to look again.
    pub fn look_if_due(&mut self, keeper: &mut Keeper) {
        let now = Instant::now();
        if now < self.next_turn {
            return;
        }
        self.next_turn = now + INTERVAL;

        let cost = CpuTimer::start();
        if self.rounds.has_time_left(now) {
            self.look_at_all(keeper);
            self.rounds.charge(cost.used(), now);
        } else if self.changes.has_time_left(now) {
            self.look_at_changed(keeper);
            self.changes.charge(cost.used(), now);
        }
    }

    /// Has `keeper` hold every library that is loaded now.
    pub fn look_at_all(&mut self, keeper: &mut Keeper) {
        let processes = match &self.jvms {
            WatchedJvms::Running(target) => vec![target.pid],
            WatchedJvms::Below(roots) => roots.iter().copied().flat_map(procfs::family).collect(),
        };
        self.known_sizes.clear();
        for pid in processes {
            self.look_at(pid, keeper);
        }
    }

    fn look_at_changed(&mut self, keeper: &mut Keeper) {
        let has_changed =
            |&pid: &Pid, size: &mut Kilobytes| procfs::library_size(pid) != Some(*size);
        let changed: Vec<_> = self.known_sizes.extract_if(has_changed).collect();
        for (pid, _) in changed {
            self.look_at(pid, keeper);
        }
    }

    fn look_at(&mut self, pid: Pid, keeper: &mut Keeper) {
        // The size is read first, so that a library that comes during this look leads to another.
        let size = procfs::library_size(pid);
        let mappings = procfs::mappings(pid).unwrap_or_default();
        if !is_jvm(&mappings) {
            return;
        }
        let container = match self.jvms {
            WatchedJvms::Running(target) if target.is_foreign => Some(target),
            _ => None,
        };
        keeper.hold_libraries(pid, &mappings, container);
        if matches!(self.jvms, WatchedJvms::Below(_)) {
            keeper.hold_fallback_dump(pid, &mappings);
        }
        if let Some(size) = size {
            self.known_sizes.insert(pid, size);
        }
    }
}

/// CPU time that is earned as time passes. Some may be spent in advance, so that one costly look
/// does not put off the next.
struct CpuBudget {
    advance: Duration,
    /// When all that has been spent will have been earned.
    paid_off_at: Instant,
}

impl CpuBudget {
    fn new(advance: Duration, now: Instant) -> Self {
        Self {
            advance,
            paid_off_at: now,
        }
    }

    fn has_time_left(&self, now: Instant) -> bool {
        self.paid_off_at <= now + TIME_PER_CPU_TIME * self.advance
    }

    fn charge(&mut self, cost: Duration, now: Instant) {
        self.paid_off_at = self.paid_off_at.max(now) + TIME_PER_CPU_TIME * cost;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many turns have a round, if each round has this cost.
    fn rounds_in(turns: u32, cost: Duration) -> u32 {
        let start = Instant::now();
        let mut budget = CpuBudget::new(ADVANCE_FOR_ROUNDS, start);
        let mut rounds = 0;
        for turn in 0..turns {
            let now = start + turn * INTERVAL;
            if budget.has_time_left(now) {
                budget.charge(cost, now);
                rounds += 1;
            }
        }
        rounds
    }

    #[test]
    fn the_first_rounds_come_at_every_turn() {
        assert_eq!(rounds_in(6, Duration::from_millis(2)), 6);
    }

    #[test]
    fn over_time_rounds_keep_to_their_share() {
        // An hour earns 9 s, and the advance pays for one round more.
        assert_eq!(rounds_in(36_000, Duration::from_millis(10)), 901);
    }
}
