//! Telling which of the sampled threads a JVM's name is for.

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, KnownDump, NamedThread};
use crate::base::text::single_line;
use crate::base::{Pid, Time};
use crate::model::Task;
use crate::sys::procfs::ThreadIds;

pub struct ThreadNames {
    since: Time,
    /// The samples have the ids that the JVM has.
    has_inner_tids: bool,
    /// Translates the thread ids of each JVM that runs in a container.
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

    /// In a container, this leaves out a thread that has come and gone since the last call.
    pub(super) fn take_from(&mut self, map: &mut CodeMap) -> Vec<(Task, NamedThread)> {
        self.ids
            .retain(|&pid, _| map.processes.process_at(pid, Time::NEVER).is_some());
        let mut identified = Vec::new();
        for KnownDump { dump, provenance } in map.dumps.values_mut() {
            let pid = map.processes.get(provenance.process).pid;
            dump.thread_names.retain(|thread| thread.time >= self.since);
            let has_other_tids = pid.0 != dump.header.pid && !self.has_inner_tids;
            let ids = (has_other_tids && !dump.thread_names.is_empty()).then(|| {
                let ids = self.ids.entry(pid).or_insert_with(|| ThreadIds::new(pid));
                ids.refresh();
                ids
            });
            for mut thread in std::mem::take(&mut dump.thread_names) {
                let tid = match &ids {
                    Some(ids) => ids.outer(thread.tid),
                    None => Some(thread.tid),
                };
                thread.name = single_line(&thread.name).into_owned();
                identified.extend(tid.map(|tid| (Task { pid, tid }, thread)));
            }
        }
        identified
    }
}
