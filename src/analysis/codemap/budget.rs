//! What one JVM may cost us, if it is not to be trusted. All that is read from it is charged here.
//!
//! Memory is charged as it is taken, and nobody tells of what is freed. So once the sum passes the
//! limit, the stream measures what is really held, and only that can exceed the budget.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::base::Pid;
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

const MOST_MEMORY: usize = 192 << 20;
/// Until memory has been measured, a JVM can be charged this much more.
const UNMEASURED_MEMORY: usize = 64 << 20;
const MOST_DISK: u64 = 1 << 30;
/// A JVM may take one part in this many of a core, and this much CPU time in advance.
const TIME_PER_CPU_TIME: u32 = 2;
const TIME_IN_ADVANCE: Duration = Duration::from_secs(3);

type Opener = dyn Fn(&Path) -> io::Result<File> + Send + Sync;

pub struct JvmBudget {
    pub pid: Pid,
    /// Opens a path that the JVM names, inside its root and with its rights.
    pub open: Box<Opener>,
    state: Mutex<State>,
}

struct State {
    memory: usize,
    libraries: LibraryCost,
    time: CpuBudget,
    /// Why the JVM is over its budget, which it then stays.
    excess: Option<String>,
    /// Why a library has no names.
    refusal: Option<String>,
    has_refused: bool,
}

#[derive(Clone, Copy, Default)]
pub struct LibraryCost {
    pub disk: u64,
    pub memory: u64,
}

/// A library's part of a budget, which is given back when this is dropped.
pub struct LibraryCharge(Arc<JvmBudget>, LibraryCost);

#[derive(Default)]
pub struct Budgets {
    by_pid: FxHashMap<Pid, Arc<JvmBudget>>,
    /// The budget of every other process. Without one, those are trusted.
    pub of_others: Option<Arc<JvmBudget>>,
}

/// Charges a budget with the CPU time of this thread, until it is dropped.
pub struct Meter {
    budget: Arc<JvmBudget>,
    stopwatch: CpuStopwatch,
    /// The time that has been charged, or is free.
    settled: Duration,
}

impl Budgets {
    pub fn add(&mut self, budget: Arc<JvmBudget>) {
        self.by_pid.insert(budget.pid, budget);
    }

    pub fn remove(&mut self, pid: Pid) {
        self.by_pid.remove(&pid);
    }

    pub fn of(&self, pid: Pid) -> Option<&Arc<JvmBudget>> {
        self.by_pid.get(&pid).or(self.of_others.as_ref())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<JvmBudget>> {
        self.by_pid.values().chain(&self.of_others)
    }

    /// `None` for a process that is trusted. The first `free_time` is not charged.
    pub fn meter(&self, pid: Pid, free_time: Duration) -> Option<Meter> {
        Some(Meter {
            budget: Arc::clone(self.of(pid)?),
            stopwatch: CpuStopwatch::start(),
            settled: free_time,
        })
    }
}

impl JvmBudget {
    pub fn new(
        pid: Pid,
        open: impl Fn(&Path) -> io::Result<File> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let state = State {
            memory: 0,
            libraries: LibraryCost::default(),
            time: CpuBudget::one_part_in(TIME_PER_CPU_TIME).with_advance(TIME_IN_ADVANCE),
            excess: None,
            refusal: None,
            has_refused: false,
        };
        Arc::new(Self {
            pid,
            open: Box::new(open),
            state: Mutex::new(state),
        })
    }

    /// Whether more may be read from the JVM.
    pub fn has_room(&self) -> bool {
        let state = self.state.lock();
        state.excess.is_none() && state.all_memory() < MOST_MEMORY + UNMEASURED_MEMORY
    }

    /// Why the JVM is over its budget, as a clause for a message.
    pub fn excess(&self) -> Option<String> {
        self.state.lock().excess.clone()
    }

    pub(super) fn exceed(&self, cause: String) {
        self.state.lock().excess.get_or_insert(cause);
    }

    pub fn charge_memory(&self, bytes: usize) {
        self.state.lock().memory += bytes;
    }

    pub fn needs_measuring(&self) -> bool {
        let state = self.state.lock();
        state.excess.is_none() && state.all_memory() > MOST_MEMORY
    }

    /// `bytes` is all that is held for the JVM, apart from its libraries.
    pub fn set_measured_memory(&self, bytes: usize) {
        self.state.lock().memory = bytes;
        if self.needs_measuring() {
            self.exceed(format!(
                "it takes more than {} MB of our memory",
                MOST_MEMORY >> 20
            ));
        }
    }

    pub fn charge_time(&self, cost: Duration) {
        let mut state = self.state.lock();
        state.time.charge(cost, clock::now());
        if !state.time.time_until_due().is_zero() {
            state
                .excess
                .get_or_insert("reading it takes more than half a core".to_owned());
        }
    }

    /// A library that does not fit costs the JVM only its names. It can take half of the memory.
    pub(super) fn charge_library(
        self: &Arc<Self>,
        cost: LibraryCost,
    ) -> Result<LibraryCharge, String> {
        let held = &mut self.state.lock().libraries;
        let (disk, memory) = (
            held.disk.saturating_add(cost.disk),
            held.memory.saturating_add(cost.memory),
        );
        if disk > MOST_DISK || memory > MOST_MEMORY as u64 / 2 {
            return Err(format!(
                "its JVM's libraries would take more than {} MB of our disk, or {} MB of our memory",
                MOST_DISK >> 20,
                MOST_MEMORY >> 21
            ));
        }
        *held = LibraryCost { disk, memory };
        Ok(LibraryCharge(Arc::clone(self), cost))
    }

    /// Only a JVM's first refusal is told, since it could have any number.
    pub(super) fn note_refusal(&self, refusal: String) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.has_refused, true) {
            state.refusal = Some(refusal);
        }
    }

    pub fn take_refusal(&self) -> Option<String> {
        self.state.lock().refusal.take()
    }
}

impl State {
    fn all_memory(&self) -> usize {
        self.memory + self.libraries.memory as usize
    }
}

impl Drop for LibraryCharge {
    fn drop(&mut self) {
        let held = &mut self.0.state.lock().libraries;
        held.disk -= self.1.disk;
        held.memory -= self.1.memory;
    }
}

impl Meter {
    pub fn settle(&mut self) {
        let used = self.stopwatch.used();
        if used > self.settled {
            self.budget
                .charge_time(used - std::mem::replace(&mut self.settled, used));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.settle();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget() -> Arc<JvmBudget> {
        JvmBudget::new(Pid(1), |path| File::open(path))
    }

    #[test]
    fn only_memory_that_is_still_held_exceeds_a_budget() {
        let budget = budget();
        budget.charge_memory(2 * MOST_MEMORY);
        assert!(budget.needs_measuring() && !budget.has_room() && budget.excess().is_none());
        budget.set_measured_memory(MOST_MEMORY);
        assert!(!budget.needs_measuring() && budget.has_room());
        budget.set_measured_memory(MOST_MEMORY + 1);
        budget.set_measured_memory(0);
        assert!(!budget.has_room() && budget.excess().unwrap().contains("memory"));
    }

    #[test]
    fn a_library_that_is_dropped_makes_room_for_another() {
        let (budget, cost) = (
            budget(),
            LibraryCost {
                disk: MOST_DISK,
                memory: 0,
            },
        );
        let first = budget.charge_library(cost).unwrap();
        assert!(budget.charge_library(cost).is_err() && budget.has_room());
        drop(first);
        assert!(budget.charge_library(cost).is_ok());
    }

    #[test]
    fn time_is_over_once_its_advance_is() {
        let budget = budget();
        budget.charge_time(TIME_IN_ADVANCE / 2);
        assert!(budget.has_room());
        budget.charge_time(TIME_IN_ADVANCE);
        assert!(budget.excess().unwrap().contains("core"));
    }
}
