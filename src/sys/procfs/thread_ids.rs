//! A thread in a container has one id there, and another in our namespace.

use rustc_hash::FxHashMap;

use crate::base::{Pid, Tid};
use crate::sys::procfs;

/// The two ids of each of a process's threads.
pub struct ThreadIds {
    pid: Pid,
    /// From our ids to the process's own, for the threads that ran at the last refresh.
    inner: FxHashMap<Tid, Tid>,
    /// From the process's own ids to ours, for the threads that ran at either of the last two
    /// refreshes.
    outer: FxHashMap<Tid, Tid>,
}

impl ThreadIds {
    /// No thread is known before the first refresh.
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
