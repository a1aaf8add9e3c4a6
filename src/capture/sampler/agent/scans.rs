//! Looking at a JVM now and then, for the changes that no perf event tells us of.

use std::time::Duration;

use crate::base::{Pid, Time};
use crate::capture::sampler::Inbox;
use crate::capture::sampler::scan::{MappingScan, ThreadScan};
use crate::sys::clock::{self, CpuTimer};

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
    pause: Duration,
    /// How many JVMs we look at in this way.
    pub jvm_count: u32,
}

impl Scans {
    /// Takes the first look, and dates what it finds `since`.
    pub fn start(pid: Pid, since: Time, inbox: &Inbox) -> Self {
        let mut scans = Self {
            mappings: MappingScan::new(pid),
            threads: ThreadScan::new(pid),
            scanned_at: since,
            pause: FIRST_PAUSE / 2,
            jvm_count: 1,
        };
        scans.scan(inbox);
        scans
    }

    pub fn time_until_due(&self) -> Duration {
        (self.scanned_at + self.pause).since(clock::now())
    }

    pub fn scan(&mut self, inbox: &Inbox) {
        let now = clock::now();
        let cost = CpuTimer::start();
        inbox.add_changes(self.threads.changes(self.scanned_at, now));
        inbox.add_changes(self.mappings.changes(self.scanned_at));
        self.scanned_at = now;

        let earned_pause = PAUSE_FACTOR * self.jvm_count * cost.used();
        let settled_pause = earned_pause.clamp(USUAL_PAUSE, LONGEST_PAUSE);
        self.pause = settled_pause.min(2 * self.pause);
    }

    /// The JVM has gone.
    pub fn end(self, inbox: &Inbox) {
        inbox.add_changes(self.threads.exits(clock::now()));
    }
}
