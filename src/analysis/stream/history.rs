//! Giving a sink its samples and changes in time order, with the whole names of threads.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, NamedThread, ProcessId};
use crate::base::{Address, Pid, Time};
use crate::hotspot::thread_name::is_short_form;
use crate::model::{Change, Sample, Task};

/// Where unwound samples go.
pub trait SampleSink {
    /// Hears of a dump as soon as it is announced. Returns the path that its change is to have.
    fn note_dump(&mut self, _pid: Pid, path: &Path) -> PathBuf {
        path.to_owned()
    }

    fn write_change(&mut self, time: Time, change: &Change) -> io::Result<()>;

    /// `user_chain` takes the place of the sample's own, and of its copy of the stack.
    fn write_sample(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        user_chain: &[Address],
    ) -> io::Result<()>;

    fn add_lost(&mut self, count: u64) -> io::Result<()>;

    /// Every sample up to `limit` has been written, apart from stragglers.
    fn end_round(&mut self, map: &CodeMap, limit: Time) -> io::Result<()>;

    /// The map has retired code, so the ids that it gave before may be stale.
    fn forget_code(&mut self, _map: &CodeMap) {}
}

pub struct History<Sink> {
    pub sink: Sink,
    /// Samples wait for their dumps, and these wait for the samples that come before them.
    pending: BTreeMap<Turn, Pending>,
    arrivals: u64,
    /// The names that JVMs have given for threads which are running.
    whole_names: FxHashMap<Task, String>,
    /// The time of the latest that the sink has had.
    written_until: Time,
}

/// By time, and at equal times as they came.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    time: Time,
    arrival: u64,
}

enum Pending {
    Change(Change),
    WholeName(Task, NamedThread),
}

impl<Sink: SampleSink> History<Sink> {
    pub fn new(sink: Sink) -> Self {
        Self {
            sink,
            pending: BTreeMap::new(),
            arrivals: 0,
            whole_names: FxHashMap::default(),
            written_until: Time::ORIGIN,
        }
    }

    pub fn add_change(&mut self, time: Time, mut change: Change) {
        if let Change::Dump { pid, path } = &mut change {
            *path = self.sink.note_dump(*pid, path);
        }
        self.add(time, Pending::Change(change));
    }

    pub fn add_whole_name(&mut self, task: Task, thread: NamedThread) {
        self.add(thread.time, Pending::WholeName(task, thread));
    }

    fn add(&mut self, time: Time, pending: Pending) {
        self.arrivals += 1;
        let turn = Turn {
            time,
            arrival: self.arrivals,
        };
        self.pending.insert(turn, pending);
    }

    pub fn write_sample(
        &mut self,
        map: &mut CodeMap,
        sample: &Sample,
        user_chain: &[Address],
    ) -> io::Result<()> {
        self.write_changes_until(sample.time)?;
        self.written_until = self.written_until.max(sample.time);
        let process = map.processes.process_or_new(sample.task.pid, sample.time);
        self.sink.write_sample(map, process, sample, user_chain)
    }

    pub fn write_changes_until(&mut self, limit: Time) -> io::Result<()> {
        while let Some(first) = self.pending.first_entry()
            && first.key().time <= limit
        {
            let (Turn { time, .. }, pending) = first.remove_entry();
            self.written_until = self.written_until.max(time);
            match pending {
                Pending::Change(change) => self.write_change(time, &change)?,
                Pending::WholeName(task, thread) => self.write_whole_name(task, thread)?,
            }
        }
        Ok(())
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.whole_names.retain(|task, _| task.pid != pid);
    }

    fn write_change(&mut self, time: Time, change: &Change) -> io::Result<()> {
        match change {
            Change::Rename { task, name } if self.repeats_whole_name(*task, name) => {
                return Ok(());
            }
            Change::Rename { task, .. } | Change::Exit(task) => {
                self.whole_names.remove(task);
            }
            _ => {}
        }
        self.sink.write_change(time, change)
    }

    /// The JVM tells the kernel a thread's name after it has told the agent.
    fn repeats_whole_name(&self, task: Task, name: &str) -> bool {
        self.whole_names
            .get(&task)
            .is_some_and(|whole| is_short_form(name, whole))
    }

    fn write_whole_name(&mut self, task: Task, thread: NamedThread) -> io::Result<()> {
        if self.whole_names.remove(&task).as_ref() != Some(&thread.name) {
            let name = thread.name.clone();
            self.sink
                .write_change(self.written_until, &Change::Rename { task, name })?;
        }
        if !thread.is_ending {
            self.whole_names.insert(task, thread.name);
        }
        Ok(())
    }
}
