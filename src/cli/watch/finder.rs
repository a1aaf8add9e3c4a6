//! Finding the wanted JVMs as they start.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Pid, Time};
use crate::capture::attach::NamedJvm;
use crate::sys::{clock, procfs};

const LISTING_INTERVAL: Duration = Duration::from_millis(500);

/// A script may become a JVM at any time. Reading the maps of every process in every listing would
/// cost too much, so the pause between two looks at one doubles, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct WantedJvms {
    pub all: bool,
    pub pids: Vec<Pid>,
    /// Every JVM that has one of these names is wanted, whenever it starts.
    pub names: Vec<String>,
}

impl WantedJvms {
    /// Whether a JVM that starts later can be wanted.
    pub fn is_open_ended(&self) -> bool {
        self.all || !self.names.is_empty()
    }

    fn includes(&self, jvm: &NamedJvm) -> bool {
        self.all
            || self.pids.contains(&jvm.pid)
            || self.names.iter().any(|name| jvm.is_called(name))
    }
}

#[derive(Clone, Copy)]
struct NextLook {
    due: Time,
    pause: Duration,
}

pub struct Finder {
    pub wanted: WantedJvms,
    /// For each process that the last listing had.
    looks: FxHashMap<Pid, NextLook>,
    next_listing: Time,
}

impl Finder {
    pub fn new(wanted: WantedJvms) -> Self {
        Self {
            wanted,
            looks: FxHashMap::default(),
            next_listing: Time::ORIGIN,
        }
    }

    /// The wanted JVMs among the processes whose turn it is. A JVM comes again and again, unless it
    /// `is_taken`.
    pub fn find(&mut self, is_taken: impl Fn(Pid) -> bool) -> Vec<NamedJvm> {
        let now = clock::now();
        if now < self.next_listing {
            return Vec::new();
        }
        self.next_listing = now + LISTING_INTERVAL;
        let pids = if self.wanted.is_open_ended() {
            procfs::all_pids().unwrap_or_default()
        } else {
            self.wanted.pids.clone()
        };

        let earlier = std::mem::take(&mut self.looks);
        let mut found = Vec::new();
        for pid in pids.into_iter().filter(|&pid| !is_taken(pid)) {
            let mut look = earlier.get(&pid).copied().unwrap_or(NextLook {
                due: now,
                pause: LISTING_INTERVAL,
            });
            if look.due <= now {
                found.extend(NamedJvm::of(pid).filter(|jvm| self.wanted.includes(jvm)));
                look.due = now + look.pause;
                look.pause = LONGEST_PAUSE.min(2 * look.pause);
            }
            self.looks.insert(pid, look);
        }
        found
    }

    /// The JVM has ended, and a later process with its pid is not the one that the user has meant.
    pub fn forget_pid(&mut self, pid: Pid) {
        self.wanted.pids.retain(|&wanted| wanted != pid);
    }

    /// Whether no JVM can be found any more.
    pub fn is_exhausted(&self) -> bool {
        !self.wanted.is_open_ended() && self.wanted.pids.is_empty()
    }
}
