//! A first pass over a recording, for everything but the samples' contents.
//!
//! perf writes records only roughly in time order. With all of this known beforehand, samples can
//! be handled in file order and never need sorting.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::timeline::{Entry, Timeline};
use crate::base::text::single_line;
use crate::formats::perfdata::{FileId, Mapping, Recording, Sideband, TimeConversion};
use crate::jitdump::file_name::pid_of_dump;
use crate::sys::files::path_from;

pub type ProcessId = u32;
pub type ThreadId = u32;
pub type ModuleId = u32;

/// One address space: a pid from its fork or exec until the next.
#[derive(Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub start: u64,
    /// The process whose memory it began with.
    pub parent: Option<ProcessId>,
    /// A mapped file and the offset at the mapping's start, or `None` for anonymous memory.
    pub mappings: Timeline<Option<(ModuleId, u64)>>,
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// Its last one: a JVM names a thread only after starting it.
    pub name: String,
}

/// An executable file that was mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    pub inode: Option<u64>,
    pub build_id: Option<Vec<u8>>,
}

/// The mapping by which a process announced a dump.
#[derive(Clone, Debug)]
pub struct Marker {
    pub process: ProcessId,
    pub path: PathBuf,
    pub time: u64,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    /// Each with the pid that first mapped it.
    pub modules: Vec<(Module, u32)>,
    pub markers: Vec<Marker>,
    /// For each event.
    pub sample_counts: Vec<u64>,
    pub sample_times: Range<u64>,
    pub lost: u64,
    pub clock: Option<TimeConversion>,
    /// Where the kernel's text began.
    pub kernel_start: Option<u64>,
    /// All that were sampled, in ascending order.
    pub kernel_addresses: Vec<u64>,
    processes_by_pid: FxHashMap<u32, Vec<(u64, ProcessId)>>,
    threads_by_tid: FxHashMap<u32, Vec<(u64, ThreadId)>>,
}

enum Change {
    Map {
        pid: u32,
        range: Range<u64>,
        file: Option<(ModuleId, u64)>,
    },
    Marker {
        pid: u32,
        path: PathBuf,
    },
    Name {
        pid: u32,
        tid: u32,
        name: String,
        is_exec: bool,
    },
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
}

/// The dump that a mapping announces. A deleted one is still worth a warning.
pub fn marked_dump(mapping: &Mapping) -> Option<PathBuf> {
    let path = path_from(
        mapping
            .path
            .strip_suffix(crate::sys::procfs::DELETED_SUFFIX.as_bytes())
            .unwrap_or(mapping.path),
    );
    pid_of_dump(&path).map(|_| path)
}

fn at_time(history: Option<&Vec<(u64, u32)>>, time: u64) -> Option<u32> {
    let history = history?;
    history
        .get(
            history
                .partition_point(|&(start, _)| start <= time)
                .saturating_sub(1),
        )
        .map(|&(_, id)| id)
}

impl Survey {
    pub fn of(recording: &Recording) -> Result<Self> {
        let mut survey = Self {
            sample_counts: vec![0; recording.events.all().len()],
            ..Self::default()
        };
        let listed_ids: FxHashMap<_, _> = recording.features.build_ids().collect();
        let (mut changes, mut module_ids, mut sampled_threads) =
            (Vec::new(), FxHashMap::default(), BTreeSet::new());
        let mut kernel_addresses = FxHashSet::default();
        let (mut first, mut last, mut lost, mut lost_samples) = (u64::MAX, 0, 0u64, 0u64);
        recording.for_each(|record| {
            if let Some(sample) = recording.sample(&record)? {
                survey.sample_counts[sample.event] += 1;
                (first, last) = (first.min(sample.time), last.max(sample.time));
                sampled_threads.insert((sample.tid, sample.pid));
                kernel_addresses.extend(sample.kernel_positions());
                return Ok(());
            }
            let change = match Sideband::parse(&record) {
                Some(Sideband::Map(mapping)) => match marked_dump(&mapping) {
                    Some(path) => Change::Marker {
                        pid: mapping.pid,
                        path,
                    },
                    None => {
                        let module = (!mapping.is_anonymous()).then(|| {
                            *module_ids
                                .entry(Module::of(&mapping, &listed_ids))
                                .or_insert_with_key(|module| {
                                    survey.modules.push((module.clone(), mapping.pid));
                                    survey.modules.len() as ModuleId - 1
                                })
                        });
                        Change::Map {
                            pid: mapping.pid,
                            range: mapping.start..mapping.end(),
                            file: module.map(|id| (id, mapping.file_offset)),
                        }
                    }
                },
                Some(Sideband::Name {
                    pid,
                    tid,
                    name,
                    is_exec,
                }) => Change::Name {
                    pid,
                    tid,
                    name: single_line(&String::from_utf8_lossy(name)).into_owned(),
                    is_exec,
                },
                Some(Sideband::Fork {
                    pid,
                    tid,
                    parent_pid,
                    parent_tid,
                }) => Change::Fork {
                    pid,
                    tid,
                    parent_pid,
                    parent_tid,
                },
                other => {
                    match other {
                        Some(Sideband::Lost(count)) => lost = lost.saturating_add(count),
                        Some(Sideband::LostSamples(count)) => {
                            lost_samples = lost_samples.saturating_add(count)
                        }
                        Some(Sideband::Clock(clock)) => survey.clock = Some(clock),
                        Some(Sideband::KernelMap(map))
                            if map.path.starts_with(b"[kernel.kallsyms]") =>
                        {
                            survey.kernel_start = Some(map.file_offset)
                        }
                        _ => {}
                    }
                    return Ok(());
                }
            };
            changes.push((recording.events.time_of(&record).unwrap_or(0), change));
            Ok(())
        })?;
        survey.sample_times = first.min(last)..last.saturating_add(1);
        survey.lost = lost.max(lost_samples);
        changes.sort_by_key(|&(time, _)| time);
        survey.replay(changes);
        survey.kernel_addresses.extend(kernel_addresses);
        survey.kernel_addresses.sort_unstable();
        for (tid, pid) in sampled_threads {
            survey.current_process(pid);
            survey.current_thread(pid, tid);
        }
        Ok(survey)
    }

    fn replay(&mut self, changes: Vec<(u64, Change)>) {
        let mut mappings = FxHashMap::<ProcessId, Vec<_>>::default();
        for (time, change) in changes {
            match change {
                Change::Map { pid, range, file } => mappings
                    .entry(self.current_process(pid))
                    .or_default()
                    .push(Entry {
                        range,
                        from: time,
                        value: file,
                    }),
                Change::Marker { pid, path } => {
                    let process = self.current_process(pid);
                    self.markers.push(Marker {
                        process,
                        path,
                        time,
                    });
                }
                Change::Name {
                    pid,
                    tid,
                    name,
                    is_exec,
                } => {
                    let process = if is_exec {
                        self.add_process(pid, time, None)
                    } else {
                        self.current_process(pid)
                    };
                    if pid == tid {
                        self.processes[process as usize].name.clone_from(&name);
                    }
                    let thread = self.current_thread(pid, tid);
                    self.threads[thread as usize].name = name;
                }
                Change::Fork {
                    pid,
                    tid,
                    parent_pid,
                    parent_tid,
                } => {
                    let name = self
                        .thread_at(parent_tid, time)
                        .map(|parent| self.threads[parent as usize].name.clone())
                        .unwrap_or_default();
                    if pid != parent_pid {
                        // perf makes up a fork, without a time, for each process that was there
                        // before it.
                        let parent = self.process_at(parent_pid, time).filter(|_| time != 0);
                        let process = self.add_process(pid, time, parent);
                        self.processes[process as usize].name.clone_from(&name);
                    }
                    self.add_thread(Thread { pid, tid, name }, time);
                }
            }
        }
        for (process, entries) in mappings {
            self.processes[process as usize].mappings = Timeline::new(entries);
        }
    }

    fn add_process(&mut self, pid: u32, start: u64, parent: Option<ProcessId>) -> ProcessId {
        let id = self.processes.len() as ProcessId;
        self.processes.push(Process {
            pid,
            start,
            parent,
            ..Process::default()
        });
        self.processes_by_pid
            .entry(pid)
            .or_default()
            .push((start, id));
        id
    }

    fn add_thread(&mut self, thread: Thread, start: u64) -> ThreadId {
        let id = self.threads.len() as ThreadId;
        self.threads_by_tid
            .entry(thread.tid)
            .or_default()
            .push((start, id));
        self.threads.push(thread);
        id
    }

    fn current_process(&mut self, pid: u32) -> ProcessId {
        self.process_at(pid, u64::MAX)
            .unwrap_or_else(|| self.add_process(pid, 0, None))
    }

    fn current_thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        self.thread_at(tid, u64::MAX).unwrap_or_else(|| {
            self.add_thread(
                Thread {
                    pid,
                    tid,
                    name: String::new(),
                },
                0,
            )
        })
    }

    pub fn process_at(&self, pid: u32, time: u64) -> Option<ProcessId> {
        at_time(self.processes_by_pid.get(&pid), time)
    }

    pub fn thread_at(&self, tid: u32, time: u64) -> Option<ThreadId> {
        at_time(self.threads_by_tid.get(&tid), time)
    }
}

impl Module {
    fn of(mapping: &Mapping, listed_ids: &FxHashMap<&[u8], &[u8]>) -> Self {
        let listed = listed_ids.get(mapping.path).copied();
        let (inode, build_id) = match mapping.id {
            FileId::BuildId(id) => (None, Some(id)),
            FileId::Inode(inode) => (Some(inode), listed),
            FileId::Unknown => (None, listed),
        };
        Self {
            path: path_from(mapping.path),
            inode,
            build_id: build_id.map(<[u8]>::to_vec),
        }
    }
}
