//! Giving a sample of a virtual thread that thread's name, and only its own frames.
//!
//! Usually the sample comes with a copy of the thread's name and frozen frames. Under `--virtual-threads`, the agent also tells
//! the thread's stack at each mount. The frames that are still frozen have not changed since.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::java_stacks;
use crate::analysis::codemap::{CodeMap, DumpMethod, ProcessId};
use crate::analysis::unwind::{Site, Step, carrier_frames_from};
use crate::base::text::single_line;
use crate::base::{Pid, Tid, Time};
use crate::model::{Change, Cut, JavaFrame, Task};

/// We remember the ids of this many names. A name that comes again later gets a new one.
const MOST_NAMES: usize = 1 << 16;

const NAMELESS: &str = "virtual thread";

struct Mount {
    name: String,
    stack: Arc<[JavaFrame]>,
}

#[derive(PartialEq, Eq, Hash)]
struct NameInJvm {
    pid: Pid,
    name: String,
}

/// Which virtual thread is on each carrier. Mounts and samples must come in time order.
#[derive(Default)]
pub struct VirtualThreads {
    /// By carrier.
    mounted: FxHashMap<Task, Mount>,
    /// For each JVM, the time up to which we have all its mounts.
    known_until: FxHashMap<Pid, Time>,
    /// Virtual threads of one name are one thread of the recording.
    tids: FxHashMap<NameInJvm, Tid>,
    tids_given: u32,
    /// The current mount's stack. It is kept for its memory.
    mount_steps: Vec<Step>,
}

impl VirtualThreads {
    pub fn set_known_until(&mut self, pid: Pid, time: Time) {
        self.known_until.insert(pid, time);
    }

    pub fn mount(&mut self, carrier: Task, name: String, stack: Arc<[JavaFrame]>) {
        self.mounted.insert(carrier, Mount { name, stack });
    }

    pub fn unmount(&mut self, carrier: Task) {
        self.mounted.remove(&carrier);
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.mounted.retain(|carrier, _| carrier.pid != pid);
        self.known_until.remove(&pid);
        self.tids.retain(|name, _| name.pid != pid);
    }

    /// The stack at the last mount on `carrier`, if `steps` need that to be whole.
    pub fn frozen_frames(&self, carrier: Task, steps: &[Step]) -> Option<Arc<[JavaFrame]>> {
        let mount = self.mounted.get(&carrier)?;
        steps
            .contains(&Step::cut(Cut::Frozen))
            .then(|| Arc::clone(&mount.stack))
    }

    /// If a virtual thread was running on `carrier`, makes `steps` its stack, and returns its name.
    pub fn complete(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        carrier: Task,
        time: Time,
        steps: &mut Vec<Step>,
    ) -> Option<String> {
        let mount = self.mounted.get(&carrier)?;
        if time > *self.known_until.get(&carrier.pid)? {
            return None;
        }

        if let Some(gap) = steps
            .iter()
            .position(|step| step.site == Site::Cut(Cut::Frozen))
        {
            steps.truncate(gap);
            java_stacks::find_steps(map, process, time, &mount.stack, &mut self.mount_steps);
            add_frozen_frames(map, &self.mount_steps, steps);
        } else if let Some(entry) = carrier_frames_from(map, steps) {
            steps.truncate(entry);
        } else if !steps.last().is_some_and(Step::is_cut) {
            return None;
        }
        Some(mount.name.clone())
    }

    /// The thread of the recording that stands for the virtual threads of this name, and the changes
    /// that tell of it if it is new.
    pub fn task_named(&mut self, pid: Pid, name: String) -> (Task, Vec<Change>) {
        let mut changes = Vec::new();
        if self.tids.len() >= MOST_NAMES {
            let forgotten = self.tids.drain();
            changes.extend(
                forgotten.map(|(NameInJvm { pid, .. }, tid)| Change::Exit(Task { pid, tid })),
            );
        }
        let tid = *self
            .tids
            .entry(NameInJvm { pid, name })
            .or_insert_with_key(|key| {
                let tid = Tid(Task::FIRST_VIRTUAL_TID + self.tids_given % Task::FIRST_VIRTUAL_TID);
                self.tids_given = self.tids_given.wrapping_add(1);
                let name = if key.name.is_empty() {
                    NAMELESS
                } else {
                    &key.name
                };
                changes.push(Change::Rename {
                    task: Task { pid, tid },
                    name: single_line(name).into_owned(),
                });
                tid
            });
        (Task { pid, tid }, changes)
    }
}

/// Adds to `thawed` what lies beyond its outermost frame in `at_mount`.
fn add_frozen_frames(map: &CodeMap, at_mount: &[Step], thawed: &mut Vec<Step>) {
    // A meta file may give one method several ids.
    let spelling = |method: DumpMethod| {
        let definition = map.dump(method.dump).methods.get(method.method)?;
        Some((definition.class, definition.name, definition.descriptor))
    };
    let outermost_method = |step: &Step| spelling(*step.methods(map).last()?);

    let at_mount_methods: Vec<_> = at_mount.iter().map(outermost_method).collect();
    let joint = Joint::find(&at_mount_methods, thawed.last().and_then(outermost_method));
    if !joint.is_exact {
        thawed.push(Step::cut(Cut::Broken));
    }
    thawed.extend(&at_mount[joint.first_frozen..]);
}

/// Where the frames that a thread had at its mount continue those that are thawed.
#[derive(Debug, PartialEq, Eq)]
struct Joint {
    /// The frames from this position on are certainly still frozen.
    first_frozen: usize,
    /// No others are.
    is_exact: bool,
}

impl Joint {
    /// `at_mount` is innermost first, and has `None` for a gap. The outermost thawed frame was one
    /// of those. If its method was there several times, or may have been, nothing tells which.
    fn find<Method: PartialEq>(
        at_mount: &[Option<Method>],
        outermost_thawed: Option<Method>,
    ) -> Self {
        let nowhere = Self {
            first_frozen: at_mount.len(),
            is_exact: false,
        };
        if outermost_thawed.is_none() {
            return nowhere;
        }
        let may_be_it = |method: &Option<Method>| method.is_none() || *method == outermost_thawed;
        let Some(outermost) = at_mount.iter().rposition(may_be_it) else {
            return nowhere;
        };
        let is_exact =
            at_mount[outermost].is_some() && !at_mount[..outermost].iter().any(may_be_it);
        Self {
            first_frozen: outermost + 1,
            is_exact,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a method, and `?` a gap. The result has `?` where frames may be missing.
    fn frozen(at_mount: &str, outermost_thawed: char) -> String {
        let method = |letter| (letter != '?').then_some(letter);
        let methods: Vec<_> = at_mount.chars().map(method).collect();
        let joint = Joint::find(&methods, method(outermost_thawed));
        let gap = if joint.is_exact { "" } else { "?" };
        format!("{gap}{}", &at_mount[joint.first_frozen..])
    }

    #[test]
    fn a_method_that_was_there_once_is_joined_exactly() {
        assert_eq!(frozen("abcd", 'b'), "cd");
        assert_eq!(frozen("abcd", 'd'), "");
    }

    #[test]
    fn recursion_leaves_a_gap_before_the_certain_frames() {
        assert_eq!(frozen("abcbde", 'b'), "?de");
    }

    #[test]
    fn an_unknown_frame_may_be_the_thawed_one() {
        assert_eq!(frozen("abc?e", 'b'), "?e");
        assert_eq!(frozen("?bcd", 'b'), "?cd");
        assert_eq!(frozen("abc?", 'b'), "?");
    }

    #[test]
    fn a_method_that_was_not_there_joins_nothing() {
        assert_eq!(frozen("abc", 'x'), "?");
        assert_eq!(frozen("abc", '?'), "?");
    }
}
