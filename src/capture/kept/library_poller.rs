//! Polling for the libraries that JVMs load, before they are gone.
//!
//! A library may be deleted as its JVM exits, so we must see it soon after it is loaded. A poll of
//! all processes costs time for each of their threads, and is therefore rare where those are many.
//! Between two such full polls we ask only how much library code each JVM has, which is cheap, and
//! read a JVM's mappings when that amount has changed. Where the kernel tells of each mapping, neither is needed.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::KeptFiles;
use crate::base::{Pid, Time};
use crate::capture::attach::{Target, is_jvm};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;
use crate::sys::procfs::{self, Kilobytes};

const INTERVAL: Duration = Duration::from_millis(100);

/// Over time, each kind of poll takes no more than one part in this many of a core.
const TIME_PER_CPU_TIME: u32 = 400;
/// With this much CPU time to start with, full polls are frequent while a command starts its JVMs.
const ADVANCE_FOR_FULL_POLLS: Duration = Duration::from_millis(10);
/// Enough for a JVM with thousands of threads to load dozens of libraries in a row. The advance
/// runs out only if a program keeps mapping code of its own.
const ADVANCE_FOR_CHANGES: Duration = Duration::from_millis(250);

/// The JVMs whose libraries are wanted.
pub enum PolledJvms<'a> {
    Running(&'a Target),
    /// Every JVM among these processes and their descendants.
    Below(Vec<Pid>),
}

pub struct LibraryPoller<'a> {
    pub jvms: PolledJvms<'a>,
    /// How much library code each JVM had at our last poll.
    known_sizes: FxHashMap<Pid, Kilobytes>,
    next_poll: Time,
    full_polls: CpuBudget,
    changes: CpuBudget,
}

impl<'a> LibraryPoller<'a> {
    pub fn new(jvms: PolledJvms<'a>) -> Self {
        Self {
            jvms,
            known_sizes: FxHashMap::default(),
            next_poll: Time::ORIGIN,
            full_polls: CpuBudget::one_part_in(TIME_PER_CPU_TIME)
                .with_advance(ADVANCE_FOR_FULL_POLLS),
            changes: CpuBudget::one_part_in(TIME_PER_CPU_TIME).with_advance(ADVANCE_FOR_CHANGES),
        }
    }

    /// Has `kept` hold what is new, unless it is too soon to poll again.
    pub fn poll_if_due(&mut self, kept: &mut KeptFiles) {
        let now = clock::now();
        if kept.mappers.is_some() {
            return self.poll_mappers(kept, now);
        } else if now < self.next_poll {
            return;
        }
        self.next_poll = now + INTERVAL;

        let cost = CpuStopwatch::start();
        if self.full_polls.due_at() <= now {
            self.poll_all(kept);
            self.full_polls.charge(cost.used(), now);
        } else if self.changes.due_at() <= now {
            self.poll_changed(kept);
            self.changes.charge(cost.used(), now);
        }
    }

    /// Has `kept` hold every library that is loaded now.
    pub fn poll_all(&mut self, kept: &mut KeptFiles) {
        let processes = match &self.jvms {
            PolledJvms::Running(target) => vec![target.pid],
            PolledJvms::Below(roots) => roots.iter().copied().flat_map(procfs::family).collect(),
        };
        self.known_sizes.clear();
        for pid in processes {
            self.poll_one(pid, kept);
        }
    }

    fn poll_mappers(&mut self, kept: &mut KeptFiles, now: Time) {
        let Some(mappers) = kept
            .mappers
            .as_mut()
            .filter(|mappers| !mappers.is_empty() && self.changes.due_at() <= now)
        else {
            return;
        };
        let cost = CpuStopwatch::start();
        for pid in std::mem::take(mappers) {
            if !matches!(self.jvms, PolledJvms::Running(target) if target.pid != pid) {
                self.poll_one(pid, kept);
            }
        }
        self.changes.charge(cost.used(), now);
    }

    fn poll_changed(&mut self, kept: &mut KeptFiles) {
        let has_changed =
            |&pid: &Pid, size: &mut Kilobytes| procfs::library_size(pid) != Some(*size);
        let changed: Vec<_> = self.known_sizes.extract_if(has_changed).collect();
        for (pid, _) in changed {
            self.poll_one(pid, kept);
        }
    }

    fn poll_one(&mut self, pid: Pid, kept: &mut KeptFiles) {
        // The size is read first, so that a library that comes during this poll leads to another.
        let size = procfs::library_size(pid);
        let mappings = procfs::mappings(pid).unwrap_or_default();
        if !is_jvm(&mappings) {
            return;
        }
        let container = match self.jvms {
            PolledJvms::Running(target) if target.is_foreign => Some(target),
            _ => None,
        };
        kept.hold_libraries(pid, &mappings, container);
        if matches!(self.jvms, PolledJvms::Below(_)) {
            kept.keep_fallback_dump(pid, &mappings);
        }
        if let Some(size) = size {
            self.known_sizes.insert(pid, size);
        }
    }
}
