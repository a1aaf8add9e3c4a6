//! Telling which of the sampled threads a JVM's name is for.

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{JvmThreadNames, NamedThread};
use crate::base::text::single_line;
use crate::base::{Pid, Time};
use crate::model::Task;
use crate::sys::procfs::ThreadIds;

pub struct ThreadNames {
    since: Time,
    /// The samples have the ids that the JVM has.
    has_inner_tids: bool,
    /// For the JVMs in containers.
    ids: FxHashMap<Pid, ThreadIds>,
}

impl ThreadNames {
    /// Names from before `since` are passed over.
    pub fn new(since: Time, has_inner_tids: bool) -> Self {
        Self {
            since,
            has_inner_tids,
            ids: FxHashMap::default(),
        }
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.ids.remove(&pid);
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
        let ids = (pid != inner_pid && !self.has_inner_tids).then(|| {
            let ids = self.ids.entry(pid).or_insert_with(|| ThreadIds::new(pid));
            ids.refresh();
            ids
        });

        let mut identified = Vec::new();
        for mut thread in names {
            let tid = match &ids {
                Some(ids) => ids.outer(thread.tid),
                None => Some(thread.tid),
            };
            thread.name = single_line(&thread.name).into_owned();
            identified.extend(tid.map(|tid| (Task { pid, tid }, thread)));
        }
        identified
    }
}
