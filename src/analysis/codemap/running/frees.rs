//! Since when a JVM cannot have freed anything that was on a stack.
//!
//! Metadata that is in use is freed only after a major pause that starts later, and only if a class is
//! unloaded or has been redefined. Compiled code is freed after such a pause too, or, up to JDK 19, after
//! the sweeper has scanned the stacks twice.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::base::{Pid, Time};
use crate::hotspot::known_bugs::FIRST_RELEASE_WITHOUT_SWEEPER;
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

/// What counts the sweeper's scans of the stacks, at least once for each.
enum Sweeps {
    NoSweeper,
    /// JDK 8 scans at safepoints.
    Safepoints,
    /// The sweeper's thread has not started, and may never.
    Searching(CpuBudget),
    /// The thread blocks for each scan, so it gets another turn on a processor. This is its `schedstat`.
    Turns(Option<File>),
}

pub struct Frees {
    pid: Pid,
    counters: Counters,
    counts: Counts,
    sweeps: Sweeps,
    sweep_count: u64,
    /// When we last saw that count grow.
    last_sweep: Time,
    /// No metadata that was on a stack at this time or later has been freed.
    pub metadata: Time,
    /// The same for compiled code.
    pub code: Time,
}

impl Frees {
    pub fn new(pid: Pid, release: u32, counters: Counters) -> Self {
        Self {
            pid,
            counters,
            counts: Counts::default(),
            sweeps: match release {
                FIRST_RELEASE_WITHOUT_SWEEPER.. => Sweeps::NoSweeper,
                8 => Sweeps::Safepoints,
                _ => find_sweeper(pid).unwrap_or_else(|| {
                    Sweeps::Searching(CpuBudget::one_part_in(SEARCH_PAUSE_FACTOR))
                }),
            },
            sweep_count: 0,
            last_sweep: Time::ORIGIN,
            metadata: Time::ORIGIN,
            code: Time::ORIGIN,
        }
    }

    /// Brings the times up to this moment. They then hold for all that has been read before it.
    pub fn poll(&mut self, memory: &impl Memory) -> Option<()> {
        let counts = self.counters.read(memory)?;
        let new_sweeps = self.count_new_sweeps(counts);
        let now = clock::now();
        let earlier = std::mem::replace(&mut self.counts, counts);

        let has_paused = counts.major_pauses != earlier.major_pauses;
        let may_have_unloaded = counts.unloaded_classes.map_or(has_paused, |count| {
            count != earlier.unloaded_classes.unwrap_or(0)
        });
        if may_have_unloaded || (has_paused && counts.can_redefine) {
            self.metadata = now;
        }
        if has_paused || may_have_unloaded {
            self.code = now;
        }
        if new_sweeps > 0 {
            let last_but_one = if new_sweeps == 1 {
                self.last_sweep
            } else {
                now
            };
            self.code = self.code.max(last_but_one.min(now - QUICKEST_SWEEPS));
            self.last_sweep = now;
        }
        Some(())
    }

    /// Whether metadata that was read at that time is sure to be as it was, up to the last poll.
    pub fn has_kept_metadata(&self, read_at: Time) -> bool {
        is_well_after(read_at, self.metadata)
    }

    /// The same for a compiled method.
    pub fn has_kept_code(&self, read_at: Time) -> bool {
        is_well_after(read_at, self.code.max(self.last_sweep))
    }

    /// Whether no collection or sweep has been seen for a while.
    pub fn is_quiet(&self, now: Time, last_collection: Time) -> bool {
        is_well_after(now, last_collection.max(self.code).max(self.last_sweep))
    }

    /// Where nothing tells, the sweeper may have run any number of times.
    fn count_new_sweeps(&mut self, counts: Counts) -> u64 {
        let count = match &mut self.sweeps {
            Sweeps::NoSweeper => return 0,
            Sweeps::Safepoints => counts.safepoints,
            Sweeps::Turns(file) => file.as_ref().and_then(turns_in),
            Sweeps::Searching(budget) => {
                if budget.time_until_due().is_zero() {
                    let cost = CpuStopwatch::start();
                    let found = find_sweeper(self.pid);
                    budget.charge(cost.used(), clock::now());
                    if let Some(Sweeps::Turns(file)) = found {
                        self.sweep_count = file.as_ref().and_then(turns_in).unwrap_or(0);
                        self.sweeps = Sweeps::Turns(file);
                    }
                }
                return 0;
            }
        };
        count.map_or(u64::MAX, |count| {
            count.wrapping_sub(std::mem::replace(&mut self.sweep_count, count))
        })
    }
}

fn is_well_after(time: Time, last_change: Time) -> bool {
    last_change == Time::ORIGIN || time.since(last_change) > TIME_TO_FINISH
}

fn find_sweeper(pid: Pid) -> Option<Sweeps> {
    let mut threads = procfs::thread_ids(pid)
        .into_iter()
        .take(SWEEPER_SEARCH)
        .map(|tid| format!("{pid}/task/{tid}"));
    let sweeper =
        threads.find(|thread| procfs::thread_name(thread).as_deref() == Some(SWEEPER_NAME))?;
    Some(Sweeps::Turns(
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
