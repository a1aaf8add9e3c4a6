//! Telling which of the sampled threads a JVM's name is for.

use rustc_hash::FxHashMap;

use crate::base::text::single_line;
use crate::base::{Pid, Tid, Time};
use crate::codemap::{JvmThreadNames, NamedThread};
use crate::source::Task;
use crate::sys::procfs;

pub struct ThreadNames {
    since: Time,
    /// The samples have the ids that the JVM has.
    has_inner_tids: bool,
    /// For the threads of JVMs in containers, from our id to the JVM's.
    inner_tids: FxHashMap<Pid, FxHashMap<Tid, Tid>>,
}

impl ThreadNames {
    /// Names from before `since` are passed over.
    pub fn new(since: Time, has_inner_tids: bool) -> Self {
        Self {
            since,
            has_inner_tids,
            inner_tids: FxHashMap::default(),
        }
    }

    /// In a container, this leaves out a thread that has come and gone since the last call.
    pub fn identify(&mut self, of_jvm: JvmThreadNames) -> Vec<(Task, NamedThread)> {
        let JvmThreadNames {
            pid,
            inner_pid,
            mut names,
        } = of_jvm;
        names.retain(|thread| thread.time >= self.since);
        if names.is_empty() {
            return Vec::new();
        }
        let outer_tids = (pid != inner_pid && !self.has_inner_tids).then(|| self.outer_tids(pid));

        let mut identified = Vec::new();
        for mut thread in names {
            let tid = match &outer_tids {
                Some(outer_tids) => outer_tids.get(&thread.tid).copied(),
                None => Some(thread.tid),
            };
            thread.name = single_line(&thread.name).into_owned();
            identified.extend(tid.map(|tid| (Task { pid, tid }, thread)));
        }
        identified
    }

    /// From the JVM's id to ours, for the threads that run now or ran at the last call.
    fn outer_tids(&mut self, pid: Pid) -> FxHashMap<Tid, Tid> {
        let earlier = self.inner_tids.remove(&pid).unwrap_or_default();
        let mut running = FxHashMap::default();
        for outer in procfs::thread_ids(pid) {
            if let Some(inner) = earlier
                .get(&outer)
                .copied()
                .or_else(|| procfs::innermost_tid(outer))
            {
                running.insert(outer, inner);
            }
        }
        let outer_tids = earlier
            .iter()
            .chain(&running)
            .map(|(&outer, &inner)| (inner, outer))
            .collect();
        self.inner_tids.insert(pid, running);
        outer_tids
    }
}
