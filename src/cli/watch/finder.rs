//! Finding the wanted JVMs as they start.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Pid, Time};
use crate::capture::attach::NamedJvm;
use crate::sys::{clock, procfs};

const LISTING_INTERVAL: Duration = Duration::from_millis(500);

/// A script may become a JVM at any time. Reading the maps of every process in every listing would
/// cost too much, so the interval between two polls of a process doubles, up to this limit.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(30);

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
struct NextPoll {
    due: Time,
    interval: Duration,
}

pub struct Finder {
    pub wanted: WantedJvms,
    /// When to poll each process of the last listing again.
    polls: FxHashMap<Pid, NextPoll>,
    next_listing: Time,
}

impl Finder {
    pub fn new(wanted: WantedJvms) -> Self {
        Self {
            wanted,
            polls: FxHashMap::default(),
            next_listing: Time::ORIGIN,
        }
    }

    /// The wanted JVMs among the processes that are due for a poll. A JVM is returned at each poll,
    /// unless it `is_taken`.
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

        let earlier = std::mem::take(&mut self.polls);
        let mut found = Vec::new();
        for pid in pids.into_iter().filter(|&pid| !is_taken(pid)) {
            let mut poll = earlier.get(&pid).copied().unwrap_or(NextPoll {
                due: now,
                interval: LISTING_INTERVAL,
            });
            if poll.due <= now {
                found.extend(NamedJvm::of(pid).filter(|jvm| self.wanted.includes(jvm)));
                poll.due = now + poll.interval;
                poll.interval = LONGEST_POLL_INTERVAL.min(2 * poll.interval);
            }
            self.polls.insert(pid, poll);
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
