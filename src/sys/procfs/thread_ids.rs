//! A thread in a container has one id there, and another in our namespace.

use rustc_hash::FxHashMap;

use crate::base::{Pid, Tid};
use crate::sys::procfs;

/// The two ids of each of a process's threads.
pub struct ThreadIds {
    pid: Pid,
    /// From ours to theirs, for the threads that ran at the last refresh.
    inner: FxHashMap<Tid, Tid>,
    /// From theirs to ours, for those and for the threads that ran at the refresh before.
    outer: FxHashMap<Tid, Tid>,
}

impl ThreadIds {
    /// It knows no thread until it is refreshed.
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            inner: FxHashMap::default(),
            outer: FxHashMap::default(),
        }
    }

    pub fn refresh(&mut self) {
        let earlier = std::mem::take(&mut self.inner);
        for outer in procfs::thread_ids(self.pid) {
            let known = earlier.get(&outer).copied();
            if let Some(inner) = known.or_else(|| procfs::innermost_tid(outer)) {
                self.inner.insert(outer, inner);
            }
        }
        self.outer = earlier
            .iter()
            .chain(&self.inner)
            .map(|(&outer, &inner)| (inner, outer))
            .collect();
    }

    pub fn outer(&self, inner: Tid) -> Option<Tid> {
        self.outer.get(&inner).copied()
    }

    pub fn inner(&self, outer: Tid) -> Option<Tid> {
        self.inner.get(&outer).copied()
    }
}
