//! Which interval each thread's next allocation sample is drawn at.
//!
//! A thread draws the distance to its next sample when it starts, and at each sample. Setting the
//! JVM's interval does not make it draw again. So after a change, each thread has one more sample
//! at the earlier interval, and that sample must be weighed by it.

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::Tid;
use crate::sys::procfs;

/// The JVM's own default, which we also leave behind for the next agent.
pub const DEFAULT_INTERVAL: u32 = 512 << 10;

pub struct Intervals {
    current: u32,
    /// The interval of each thread that has had no sample since the last change.
    earlier: FxHashMap<Tid, u32>,
}

impl Intervals {
    pub const fn new() -> Self {
        Self {
            current: DEFAULT_INTERVAL,
            earlier: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    /// For just before the JVM is given this interval.
    pub fn change_to(&mut self, interval: u32) {
        if interval == self.current {
            return;
        }
        let drawn_at = |tid| self.earlier.get(&tid).copied().unwrap_or(self.current);
        self.earlier = procfs::thread_ids("self")
            .into_iter()
            .map(|tid| (tid, drawn_at(tid)))
            .collect();
        self.current = interval;
    }

    /// The interval that has led to this thread's sample, if it is one from before a change.
    pub fn take_earlier(&mut self, tid: Tid) -> Option<u32> {
        self.earlier.remove(&tid)
    }
}
