//! Looking at a JVM now and then, for the changes that no perf event tells us of.

use std::time::Duration;

use crate::base::{Pid, Time};
use crate::capture::sampler::Inbox;
use crate::capture::sampler::scan::{MappingScan, ThreadScan};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// A JVM loads most of its libraries as it starts, and may not live long. So the pause between two
/// looks at it starts short, and doubles up to the usual.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(100);

/// The pause grows to this many times the CPU time of a look at every JVM. Samples wait for the
/// next look, so there is a limit.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Scans {
    mappings: MappingScan,
    threads: ThreadScan,
    /// When the last look at the process began.
    pub scanned_at: Time,
    pub budget: CpuBudget,
}

impl Scans {
    /// Takes the first look, and dates what it finds `since`.
    pub fn start(pid: Pid, since: Time, inbox: &Inbox) -> Self {
        let mut scans = Self {
            mappings: MappingScan::new(pid),
            threads: ThreadScan::new(pid),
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
        inbox.add_changes(self.threads.changes(self.scanned_at, now));
        inbox.add_changes(self.mappings.changes(self.scanned_at));
        self.scanned_at = now;

        self.budget.charge(jvm_count * cost.used(), now);
    }

    /// The JVM has gone.
    pub fn end(self, inbox: &Inbox) {
        inbox.add_changes(self.threads.exits(clock::now()));
    }
}
