//! Scanning a JVM's `/proc` now and then, for the changes that no perf event tells us of.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Pid, Tid, Time};
use crate::capture::sampler::Inbox;
use crate::capture::sampler::scan::{MappingScan, name_of};
use crate::model::{Change, Task};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;
use crate::sys::procfs;

/// A JVM loads most of its libraries as it starts, and may not live long. So the pause between two
/// scans starts short, and doubles up to the usual.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(100);

/// The pause grows to this many times the CPU time of a scan of every JVM. Samples wait for the
/// next scan, so there is a limit.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Scans {
    pid: Pid,
    is_in_own_namespace: bool,
    mappings: MappingScan,
    /// By our id for each thread, the task with the id that the JVM knows it by.
    threads: FxHashMap<Tid, Task>,
    /// When the last scan of the process began.
    pub scanned_at: Time,
    pub budget: CpuBudget,
}

impl Scans {
    /// Makes the first scan, and dates what it finds `since`.
    pub fn start(pid: Pid, since: Time, inbox: &Inbox) -> Self {
        let mut scans = Self {
            mappings: MappingScan::new(pid),
            pid,
            is_in_own_namespace: procfs::innermost_pid(pid).is_some_and(|inner| inner != pid),
            threads: FxHashMap::default(),
            scanned_at: since,
            budget: CpuBudget::one_part_in(PAUSE_FACTOR)
                .with_pauses(USUAL_PAUSE..=LONGEST_PAUSE)
                .with_first_pause(FIRST_PAUSE),
        };
        scans.scan(1, inbox);
        scans
    }

    /// `jvm_count` says how many JVMs share the CPU time for scans.
    pub fn scan(&mut self, jvm_count: u32, inbox: &Inbox) {
        let now = clock::now();
        let cost = CpuStopwatch::start();
        inbox.add_changes(self.thread_changes(now));
        inbox.add_changes(self.mappings.changes(self.scanned_at));
        self.scanned_at = now;

        self.budget.charge(jvm_count * cost.used(), now);
    }

    /// The JVM has gone.
    pub fn end(self, inbox: &Inbox) {
        inbox.add_changes(exits(self.threads, clock::now()));
    }

    fn thread_changes(&mut self, now: Time) -> Vec<(Time, Change)> {
        let mut gone = std::mem::take(&mut self.threads);
        let mut changes = Vec::new();
        for tid in procfs::thread_ids(self.pid) {
            if let Some(task) = gone.remove(&tid) {
                self.threads.insert(tid, task);
            } else if let Some(task) = self.task_of(tid) {
                self.threads.insert(tid, task);
                changes.extend(name_of(task, tid).map(|change| (self.scanned_at, change)));
            }
        }
        changes.extend(exits(gone, now));
        changes
    }

    fn task_of(&self, mut tid: Tid) -> Option<Task> {
        // The first thread keeps our id, which equals the pid and so marks it as the first.
        if self.is_in_own_namespace && tid.0 != self.pid.0 {
            tid = procfs::innermost_tid(tid)?;
        }
        Some(Task { pid: self.pid, tid })
    }
}

fn exits(threads: FxHashMap<Tid, Task>, now: Time) -> impl Iterator<Item = (Time, Change)> {
    threads
        .into_values()
        .map(move |task| (now, Change::Exit(task)))
}
