//! The processes and threads that a source has told of. The kernel reuses their numbers, so each
//! gets an id of ours.

use std::path::PathBuf;

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;

use super::timeline::Timeline;
use super::{CodeId, DumpId, ModuleId, UnnamedReason};
use crate::base::{Address, Pid, Tid, Time};
use crate::model::{Change, Task, Thread};

slotmap::new_key_type! {
    pub struct ProcessId;
    pub struct ThreadId;
}

/// One address space: a pid from its fork or exec until the next.
#[derive(Debug, Default)]
pub struct Process {
    pub pid: Pid,
    pub start: Time,
    /// The process whose memory it began with.
    pub(super) parent: Option<ProcessId>,
    pub(super) mappings: Timeline<Backing>,
    pub(super) code: Timeline<Occupant>,
    /// The addresses of the code of its undated dumps.
    pub(super) undated_code: RangeSet<Address>,
    /// The paths of the dumps that it has announced, and those that were found.
    pub(super) announced: FxHashSet<PathBuf>,
    pub(super) dumps: Vec<DumpId>,
    /// The process is a running JVM, whose code is read when a sample needs it.
    pub(super) is_read_on_demand: bool,
    /// When its pid passed to another process or program.
    replaced: Option<Time>,
    /// When its first thread ended. Its others may run on.
    pub(super) leader_exit: Option<Time>,
}

/// What holds the contents of mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    Anonymous,
    /// `base` is the address that the file's first byte would have in this mapping.
    File {
        module: ModuleId,
        base: Address,
    },
}

/// What a process's dumps have at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Occupant {
    Code(CodeId),
    /// There is code, but we cannot know its name.
    Nameless(UnnamedReason),
    /// There was code, which has ended and been retired. A file may have been mapped there since.
    Gone(UnnamedReason),
}

struct ThreadEntry {
    thread: Thread,
    start: Time,
    end: Option<Time>,
    /// A change has told of the thread, so one will also tell of its end. Otherwise only a sample or a
    /// JVM has.
    is_announced: bool,
}

/// Our ids for a task at some time.
#[derive(Clone, Copy)]
pub struct TaskIds {
    pub process: ProcessId,
    pub thread: ThreadId,
}

#[derive(Default)]
pub struct Processes {
    pub(super) all: SlotMap<ProcessId, Process>,
    threads: SlotMap<ThreadId, ThreadEntry>,
    /// The processes that have had each pid, and the threads that have had each tid, in time order.
    by_pid: FxHashMap<Pid, Vec<ProcessId>>,
    by_tid: FxHashMap<Tid, Vec<ThreadId>>,
}

/// The last of `history` that `has_begun`, or else the first. A sample can be a little earlier than
/// the record of its thread's start.
fn current<Id: Copy>(history: &[Id], has_begun: impl Fn(Id) -> bool) -> Option<Id> {
    let begun = history.partition_point(|&id| has_begun(id));
    history.get(begun.saturating_sub(1)).copied()
}

impl Processes {
    pub fn get(&self, id: ProcessId) -> &Process {
        &self.all[id]
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id].thread
    }

    pub fn process_at(&self, pid: Pid, time: Time) -> Option<ProcessId> {
        current(self.by_pid.get(&pid)?, |id| self.all[id].start <= time)
    }

    pub fn thread_at(&self, tid: Tid, time: Time) -> Option<ThreadId> {
        current(self.by_tid.get(&tid)?, |id| self.threads[id].start <= time)
    }

    /// Adds the task if no change has told of it.
    pub fn identify(&mut self, task: Task, time: Time) -> TaskIds {
        TaskIds {
            process: self.process_or_new(task.pid, time),
            thread: self.thread_or_new(task, time),
        }
    }

    pub fn process_or_new(&mut self, pid: Pid, time: Time) -> ProcessId {
        match self.process_at(pid, time) {
            Some(id) => id,
            None => self.start_process(pid, Time::ORIGIN, None),
        }
    }

    fn thread_or_new(&mut self, task: Task, time: Time) -> ThreadId {
        self.thread_at(task.tid, time)
            .unwrap_or_else(|| self.start_thread(task, Time::ORIGIN))
    }

    fn start_thread(&mut self, task: Task, start: Time) -> ThreadId {
        let history = self.by_tid.entry(task.tid).or_default();
        if let Some(&predecessor) = history.last() {
            self.threads[predecessor].end.get_or_insert(start);
        }
        let name = String::new();
        let id = self.threads.insert(ThreadEntry {
            thread: Thread { task, name },
            start,
            end: None,
            is_announced: false,
        });
        history.push(id);
        id
    }

    pub(super) fn announce_thread(&mut self, task: Task, time: Time) {
        let id = self.identify(task, time).thread;
        self.threads[id].is_announced = true;
    }

    /// Gives a thread the name that a change gives it, if any. Changes must come in time order.
    pub fn name_thread(&mut self, time: Time, change: &Change) {
        let (task, name) = match change {
            Change::Exec { task, name } | Change::Rename { task, name } => (*task, name.clone()),
            Change::Fork { child, parent, .. } => match self.thread_at(parent.tid, time) {
                Some(parent) => (*child, self.thread(parent).name.clone()),
                None => return,
            },
            _ => return,
        };
        let id = self.thread_or_new(task, time);
        self.threads[id].thread.name = name;
    }

    /// Whether any process has announced a dump.
    pub fn has_announced_dump(&self) -> bool {
        self.all
            .values()
            .any(|process| !process.announced.is_empty())
    }

    /// Whether a JVM has ended, or any process if there is no JVM.
    pub fn has_run_ended(&self) -> bool {
        let has_jvm = self.has_announced_dump();
        self.all.values().any(|process| {
            process.leader_exit.is_some() && !(has_jvm && process.announced.is_empty())
        })
    }

    pub(super) fn start_process(
        &mut self,
        pid: Pid,
        start: Time,
        parent: Option<ProcessId>,
    ) -> ProcessId {
        let history = self.by_pid.entry(pid).or_default();
        if let Some(&predecessor) = history.last() {
            self.all[predecessor].replaced = Some(start);
        }
        let id = self.all.insert(Process {
            pid,
            start,
            parent,
            ..Process::default()
        });
        history.push(id);
        id
    }

    pub(super) fn fork(&mut self, child: Task, parent: Task, copies_memory: bool, time: Time) {
        if child.pid != parent.pid {
            let source = self.process_at(parent.pid, time).filter(|_| copies_memory);
            self.start_process(child.pid, time, source);
        }
        // A sample can come before the fork of its thread.
        let sampled = self.thread_at(child.tid, time);
        let id = sampled
            .filter(|&id| !self.threads[id].is_announced && self.threads[id].end.is_none())
            .unwrap_or_else(|| self.start_thread(child, time));
        self.threads[id].is_announced = true;
    }

    pub(super) fn exit(&mut self, task: Task, time: Time) {
        if let Some(id) = self.thread_at(task.tid, time) {
            self.threads[id].end = Some(time);
        }
        if task.is_leader()
            && let Some(id) = self.process_at(task.pid, time)
        {
            self.all[id].leader_exit = Some(time);
        }
    }

    /// Marks every process with this pid, and its threads, as having ended long ago.
    pub(super) fn end_at_once(&mut self, pid: Pid) {
        for process in self.all.values_mut().filter(|process| process.pid == pid) {
            process.replaced = Some(Time::ORIGIN);
        }
        for entry in self.threads.values_mut() {
            if entry.thread.task.pid == pid {
                entry.end = Some(Time::ORIGIN);
            }
        }
    }

    /// Whether the process can have no sample from `time` on.
    pub(super) fn has_ended_before(&self, id: ProcessId, time: Time) -> bool {
        let process = &self.all[id];
        let is_past = |end: Option<Time>| end.is_some_and(|end| end < time);
        let is_running = |entry: &ThreadEntry| {
            let task = entry.thread.task;
            task.pid == process.pid
                && entry.is_announced
                && !task.is_virtual()
                && !is_past(entry.end)
        };
        is_past(process.replaced)
            || (is_past(process.leader_exit) && !self.threads.values().any(is_running))
    }

    /// Forgets the threads and processes that have ended before `horizon`, unless a process that is
    /// still running began with their memory.
    pub(super) fn retire(&mut self, horizon: Time) {
        let has_ended = |&id: &ProcessId| self.has_ended_before(id, horizon);
        let mut ended: FxHashSet<_> = self.all.keys().filter(has_ended).collect();
        for parent in self.all.values().filter_map(|process| process.parent) {
            ended.remove(&parent);
        }
        self.all.retain(|id, _| !ended.contains(&id));
        self.by_pid.retain(|_, history| {
            history.retain(|&id| self.all.contains_key(id));
            !history.is_empty()
        });

        self.threads
            .retain(|_, entry| entry.is_announced && entry.end.is_none_or(|end| end >= horizon));
        self.by_tid.retain(|_, history| {
            history.retain(|&id| self.threads.contains_key(id));
            !history.is_empty()
        });
    }

    pub(super) fn memory_of_threads(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        let charged = self
            .threads
            .values()
            .filter(|entry| is_charged(entry.thread.task.pid));
        charged
            .map(|entry| 2 * size_of::<ThreadEntry>() + entry.thread.name.len())
            .sum()
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }
}
