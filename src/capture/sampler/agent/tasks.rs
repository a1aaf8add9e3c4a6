//! Giving a JVM's threads the same ids in every event of a recording.

use std::time::Duration;

use crate::base::{Pid, Tid, Time};
use crate::model::Task;
use crate::sys::procfs::ThreadIds;
use crate::sys::{clock, procfs};

/// We list a process's threads at most this often, to find one that we do not know.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// A thread that has ended before we learnt its other id gets this added to the one that we have.
/// No real id is that large, so it is taken for no other thread.
const UNMATCHED: u32 = 1 << 29;

pub struct JvmTasks {
    pid: Pid,
    /// The recording has the ids of the JVM's namespace, for all but the first thread.
    has_inner_tids: bool,
    /// `None` if the JVM is in our namespace.
    ids: Option<ThreadIds>,
    inner_pid: Pid,
    refreshed_at: Time,
}

impl JvmTasks {
    pub fn new(pid: Pid, has_inner_tids: bool) -> Self {
        let inner_pid = procfs::innermost_pid(pid).unwrap_or(pid);
        Self {
            pid,
            has_inner_tids,
            ids: (inner_pid != pid).then(|| ThreadIds::new(pid)),
            inner_pid,
            refreshed_at: Time::ORIGIN,
        }
    }

    pub fn leader(&self) -> Task {
        Task {
            pid: self.pid,
            tid: Tid(self.pid.0),
        }
    }

    /// For an id that the agent has given.
    pub fn of_inner(&mut self, tid: Tid) -> Task {
        if tid.0 == self.inner_pid.0 {
            return self.leader();
        }
        let tid = if self.has_inner_tids {
            tid
        } else {
            self.outer_tid(tid)
        };
        Task { pid: self.pid, tid }
    }

    /// For an id that our `/proc` has.
    pub fn of_outer(&mut self, tid: Tid) -> Task {
        let keeps_id = !self.has_inner_tids || tid.0 == self.pid.0;
        let tid = if keeps_id {
            tid
        } else {
            self.translate(tid, ThreadIds::inner)
        };
        Task { pid: self.pid, tid }
    }

    pub fn inner_tid(&mut self, outer: Tid) -> Tid {
        self.translate(outer, ThreadIds::inner)
    }

    pub fn outer_tid(&mut self, inner: Tid) -> Tid {
        self.translate(inner, ThreadIds::outer)
    }

    fn translate(&mut self, tid: Tid, look_up: fn(&ThreadIds, Tid) -> Option<Tid>) -> Tid {
        let Some(ids) = &mut self.ids else {
            return tid;
        };
        if look_up(ids, tid).is_none() && clock::now().since(self.refreshed_at) >= SHORTEST_PAUSE {
            ids.refresh();
            self.refreshed_at = clock::now();
        }
        look_up(ids, tid).unwrap_or(Tid(UNMATCHED | tid.0))
    }

    /// For when threads are known to have started.
    pub fn refresh(&mut self) {
        if let Some(ids) = &mut self.ids {
            ids.refresh();
        }
    }
}
