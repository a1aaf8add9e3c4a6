//! Since when a JVM cannot have freed anything that was on a stack.
//!
//! Metadata that is in use is freed only by a later redefinition, or after a later major pause if a class is
//! unloaded or has been redefined. Compiled code is freed after such a pause too, or, up to JDK 19, after
//! the sweeper has scanned the stacks twice.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::base::{Pid, Time};
use crate::hotspot::known_bugs::{
    FIRST_RELEASE_SCANNING_BY_HANDSHAKE, FIRST_RELEASE_WITHOUT_SWEEPER,
};
use crate::hotspot::memory::Memory;
use crate::reader::{Counters, Counts};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;
use crate::sys::procfs;

/// A count grows when the JVM begins to free memory, which can go on for a while. So what we read within
/// this time of a change may be freed without another.
const TIME_TO_FINISH: Duration = Duration::from_secs(1);
/// No JVM sweeps twice and compiles a method into the freed place within this time.
const QUICKEST_SWEEPS: Duration = Duration::from_millis(2);
const SWEEPER_NAME: &str = "Sweeper thread";
/// The sweeper starts with the JVM, so it is among this many of the first threads.
const SWEEPER_SEARCH: usize = 512;
const SEARCH_PAUSE_FACTOR: u32 = 200;

/// The thread that sweeps. It blocks between two sweeps, so each gives it another turn on a processor.
enum Sweeper {
    /// On JDK 8 the compilers sweep.
    NoThread,
    /// The thread has not started, and may never.
    Searching(CpuBudget),
    /// This is the thread's `schedstat`.
    Found(Option<File>),
}

/// A count that grows with each sweep, and for other reasons too.
#[derive(Default)]
struct SweepCount {
    count: u64,
    /// When we have seen it grow for the last time, and for the last but one.
    last: Time,
    last_but_one: Time,
}

impl SweepCount {
    /// Where nothing tells the count, it may have grown by any amount.
    fn update(&mut self, count: Option<u64>, now: Time) {
        match count.map(|count| count.wrapping_sub(std::mem::replace(&mut self.count, count))) {
            Some(0) => {}
            Some(1) => self.last_but_one = std::mem::replace(&mut self.last, now),
            _ => (self.last_but_one, self.last) = (now, now),
        }
    }
}

pub struct Frees {
    pid: Pid,
    counters: Counters,
    counts: Counts,
    release: u32,
    sweeper: Sweeper,
    /// Freeing code takes two of each, so either count can clear a doubt.
    scans: SweepCount,
    turns: SweepCount,
    /// No metadata that was on a stack at this time or later has been freed.
    pub metadata: Time,
    /// The same for compiled code.
    pub code: Time,
    /// The same for code that lies where the sweeper never comes.
    pub unswept_code: Time,
}

impl Frees {
    pub fn new(pid: Pid, release: u32, counters: Counters) -> Self {
        Self {
            pid,
            counters,
            counts: Counts::default(),
            release,
            sweeper: match release {
                8 | FIRST_RELEASE_WITHOUT_SWEEPER.. => Sweeper::NoThread,
                _ => Sweeper::Searching(CpuBudget::one_part_in(SEARCH_PAUSE_FACTOR)),
            },
            scans: SweepCount::default(),
            turns: SweepCount::default(),
            metadata: Time::ORIGIN,
            code: Time::ORIGIN,
            unswept_code: Time::ORIGIN,
        }
    }

    /// Brings the times up to this moment. They then hold for all that has been read before it.
    pub fn poll(&mut self, memory: &impl Memory) -> Option<()> {
        let counts = self.counters.read(memory)?;
        let turns = self.count_turns(counts);
        let now = clock::now();
        let earlier = std::mem::replace(&mut self.counts, counts);

        let has_paused = counts.major_pauses != earlier.major_pauses;
        let may_have_unloaded = counts.unloaded_classes.map_or(has_paused, |count| {
            count != earlier.unloaded_classes.unwrap_or(0)
        });
        let has_redefined = counts.redefinitions != earlier.redefinitions;
        if may_have_unloaded || has_redefined || (has_paused && counts.may_have_redefined) {
            self.metadata = now;
        }
        if has_paused || may_have_unloaded {
            (self.code, self.unswept_code) = (now, now);
        }
        if self.release < FIRST_RELEASE_WITHOUT_SWEEPER {
            self.scans.update(counts.scans.or(counts.safepoints), now);
            // A handshake has no count, but its time adds to that of the VM Thread's operations.
            if counts.scans.is_none()
                && self.release >= FIRST_RELEASE_SCANNING_BY_HANDSHAKE
                && counts.operation_time != earlier.operation_time
            {
                self.scans.update(None, now);
            }
            self.turns.update(turns, now);
            let last_but_one = self.scans.last_but_one.min(self.turns.last_but_one);
            self.code = self.code.max(last_but_one.min(now - QUICKEST_SWEEPS));
        }
        Some(())
    }

    /// Whether metadata that was read at that time is sure to be as it was, up to the last poll.
    pub fn has_kept_metadata(&self, read_at: Time) -> bool {
        is_well_after(read_at, self.metadata)
    }

    /// The same for a compiled method.
    pub fn has_kept_code(&self, read_at: Time) -> bool {
        is_well_after(read_at, self.code.max(self.turns.last))
    }

    /// Whether no collection or sweep has been seen for a while.
    pub fn is_quiet(&self, now: Time, last_collection: Time) -> bool {
        is_well_after(now, last_collection.max(self.code).max(self.turns.last))
    }

    /// A count that grows with each of the sweeper's turns.
    fn count_turns(&mut self, counts: Counts) -> Option<u64> {
        if let Sweeper::Searching(budget) = &mut self.sweeper
            && budget.time_until_due().is_zero()
        {
            let cost = CpuStopwatch::start();
            let found = find_sweeper(self.pid);
            budget.charge(cost.used(), clock::now());
            if let Some(found) = found {
                self.sweeper = found;
            }
        }
        match &self.sweeper {
            Sweeper::NoThread => counts.safepoints,
            Sweeper::Searching(_) => Some(0),
            Sweeper::Found(schedstat) => schedstat.as_ref().and_then(turns_in),
        }
    }
}

fn is_well_after(time: Time, last_change: Time) -> bool {
    last_change == Time::ORIGIN || time.since(last_change) > TIME_TO_FINISH
}

fn find_sweeper(pid: Pid) -> Option<Sweeper> {
    let mut threads = procfs::thread_ids(pid)
        .into_iter()
        .take(SWEEPER_SEARCH)
        .map(|tid| format!("{pid}/task/{tid}"));
    let sweeper =
        threads.find(|thread| procfs::thread_name(thread).as_deref() == Some(SWEEPER_NAME))?;
    Some(Sweeper::Found(
        File::open(procfs::path(sweeper, "schedstat")).ok(),
    ))
}

/// A kernel that keeps no such count gives 0.
fn turns_in(schedstat: &File) -> Option<u64> {
    let mut line = [0; 64];
    let size = schedstat.read_at(&mut line, 0).ok()?;
    let turns = str::from_utf8(&line[..size])
        .ok()?
        .split_ascii_whitespace()
        .nth(2)?;
    turns.parse().ok().filter(|&turns| turns > 0)
}
