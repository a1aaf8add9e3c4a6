//! The changes that wait for the samples before them, merged with the JVMs' names for their threads.
//!
//! The kernel keeps only 15 bytes of a thread's name, so a JVM's *whole name* for it wins.

use rustc_hash::FxHashMap;

use super::queue::TimeQueue;
use crate::base::{Pid, Time};
use crate::hotspot::thread_name::is_short_form;
use crate::model::NamedThread;
use crate::model::{Change, Task};

#[derive(Default)]
pub struct PendingChanges {
    queue: TimeQueue<Pending>,
    /// The whole names of the threads that are running.
    whole_names: FxHashMap<Task, String>,
    /// The latest time that the sink has had.
    passed_until: Time,
}

enum Pending {
    Change(Change),
    WholeName(Task, NamedThread),
}

impl PendingChanges {
    pub fn add(&mut self, time: Time, change: Change) {
        self.queue.push(time, Pending::Change(change));
    }

    pub fn add_whole_name(&mut self, task: Task, thread: NamedThread) {
        self.queue
            .push(thread.time, Pending::WholeName(task, thread));
    }

    /// The next change up to `limit`. A whole name comes as a rename.
    pub fn pop_until(&mut self, limit: Time) -> Option<(Time, Change)> {
        while let Some((time, pending)) = self.queue.pop_until(limit) {
            self.note_passed(time);
            match pending {
                Pending::Change(change) if self.adds_information(&change) => {
                    return Some((time, change));
                }
                Pending::Change(_) => {}
                Pending::WholeName(
                    task,
                    NamedThread {
                        name, is_ending, ..
                    },
                ) => {
                    let earlier = self.whole_names.remove(&task);
                    if !is_ending {
                        self.whole_names.insert(task, name.clone());
                    }
                    if earlier.as_ref() != Some(&name) {
                        return Some((self.passed_until, Change::Rename { task, name }));
                    }
                }
            }
        }
        None
    }

    /// A name that comes late is dated to the latest time that the sink has had, so that perf does
    /// not find it out of order.
    pub fn note_passed(&mut self, time: Time) {
        self.passed_until = self.passed_until.max(time);
    }

    pub fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        let charged = self
            .whole_names
            .iter()
            .filter(|(task, _)| is_charged(task.pid));
        charged
            .map(|entry| 2 * size_of::<(Task, String)>() + entry.1.len())
            .sum()
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.whole_names.retain(|task, _| task.pid != pid);
    }

    /// The JVM tells the kernel a thread's name after it has told the agent, so that rename adds nothing.
    fn adds_information(&mut self, change: &Change) -> bool {
        if let Change::Rename { task, name } = change
            && let Some(whole) = self.whole_names.get(task)
            && is_short_form(name, whole)
        {
            return false;
        }
        if let Change::Rename { task, .. } | Change::Exit(task) = change {
            self.whole_names.remove(task);
        }
        true
    }
}
