//! Which interval each thread's first allocation sample is drawn at.
//!
//! A thread draws the distance to its next sample when it starts, and at each sample. Setting the
//! JVM's interval does not make it draw again, and a sample must be weighed by the interval of its
//! draw. A thread that has had a sample remembers that interval itself. This table is for the other
//! threads.

use rustc_hash::FxHashMap;

use crate::base::Tid;
use crate::sys::procfs;

/// The JVM's own default, which we also leave behind for the next agent.
pub const DEFAULT_INTERVAL: u32 = 512 << 10;

#[derive(Default)]
pub struct Intervals {
    /// `None` until the first change.
    current: Option<u32>,
    /// For each thread that is older than the last change, the interval when it started.
    at_start: FxHashMap<Tid, u32>,
}

impl Intervals {
    /// For just before the JVM is given this interval.
    pub fn change_to(&mut self, interval: u32) {
        let current = self.current.replace(interval).unwrap_or(DEFAULT_INTERVAL);
        if interval == current {
            return;
        }
        let drawn_at = |tid| self.at_start.get(&tid).copied().unwrap_or(current);
        self.at_start = procfs::thread_ids("self")
            .into_iter()
            .map(|tid| (tid, drawn_at(tid)))
            .collect();
    }

    /// Also forgets the thread, whose id may pass to a later one.
    pub fn take_for_first_sample(&mut self, tid: Tid) -> u32 {
        let interval = self.at_start.remove(&tid).or(self.current);
        interval.unwrap_or(DEFAULT_INTERVAL)
    }
}
