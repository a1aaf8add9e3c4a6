//! Reading the code of running JVMs from their memory, when a sample needs it.
//!
//! Memory is read after the sample, so it may have been freed and used again. `frees.rs` knows whether
//! that can have happened, and what is in doubt stays a gap. `docs/reading.md` has the reasoning.
//!
//! What `code.rs`, `stubs.rs` and `methods.rs` read becomes the records of a dump (`records.rs`). Those go
//! to the map and to the files alike, so a later report sees the same. `census.rs` lists the
//! compilations that no sample has needed, and `deoptimisations.rs` follows why they were thrown away.

mod census;
mod code;
mod deoptimisations;
#[cfg(any(test, feature = "_fuzzing"))]
mod fake;
mod frees;
mod jvm;
mod methods;
mod pace;
mod records;
mod stubs;

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(any(test, feature = "_fuzzing"))]
pub use fake::FakeSource;
use jvm::{JvmReader, OpenError};
use pace::Pace;
pub use records::DumpPlace;
use records::Records;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CodeMap, CodeSource, DumpMethod, JvmMapping, ProcessId, Unread};
use crate::base::{Address, Pid, Time, Warnings};
use crate::capture::remote_memory::RemoteMemory;
use crate::formats::meta;
use crate::formats::protocol::options::Options;
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
use crate::jitdump::file_name::meta_path;
use crate::model::{AgentNews, Batch, Change, Deadlock, SpanLog, Task};
use crate::reader::ReadableJvm;
use crate::sys::rights::opener_for;
use crate::sys::{clock, procfs};

/// A JVM is kept for this long after its end, for the samples that come late.
const TIME_AFTER_END: Duration = Duration::from_secs(5);
/// A JVM that cannot be read this long after we have found it is not just starting.
const TIME_TO_START: Duration = Duration::from_secs(2);
/// A command that is `java` has mapped the JVM within this time.
const TIME_TO_LOAD_JVM: Duration = Duration::from_millis(20);
const DELAY_WHILE_STARTING: Duration = Duration::from_millis(5);
/// A look-up follows a chain of forks through at most this many parents.
const MOST_ANCESTORS: usize = 64;

#[derive(Clone)]
pub struct ReadingOptions {
    /// Of the agent's options, those about the dump hold for ours too.
    pub dump: Options,
    /// Where the dumps go. Without files, nothing is kept of code that samples have stopped needing.
    pub place: Option<DumpPlace>,
}

/// The JVMs among the sampled processes. Each is found by its mapping of `libjvm.so`.
pub struct RunningJvms {
    options: ReadingOptions,
    created: Time,
    /// No JVM can have run before the recording.
    pub starts_all: bool,
    jvms: FxHashMap<ProcessId, RunningJvm>,
    /// What batches have told of agents, pauses and spans, until the next update.
    news: Vec<(Pid, AgentNews)>,
    pauses: Vec<(Pid, Range<Time>)>,
    span_logs: Vec<(Task, SpanLog)>,
    /// The links of agents whose JVMs we have not found yet.
    early_links: FxHashMap<Pid, (OwnedFd, bool)>,
    pace: Pace,
    /// The changes that the next update returns.
    announcements: Vec<(Time, Change)>,
    /// The dumps that have been begun since the caller last took them.
    pub new_dumps: Vec<(Pid, PathBuf)>,
    /// The JVMs that have become readable since then.
    pub newly_readable: Vec<ReadableJvm>,
    pub warnings: Warnings,
}

struct RunningJvm {
    pid: Pid,
    library: JvmMapping,
    found: Time,
    memory: RemoteMemory,
    /// The JVM's exit waits while we hold this socket, or one that serves `memory`.
    link: Option<OwnedFd>,
    is_exiting: bool,
    /// Its exit waits until a round has reached this time.
    needed_until: Time,
    /// When its agent last told of a collection. [`Time::NEVER`] while nothing would tell.
    last_collection: Time,
    records: Records,
    /// `None` while the JVM is starting, or cannot be read.
    reader: Option<JvmReader>,
    /// No further attempt is made to open a reader.
    has_given_up: bool,
}

impl RunningJvms {
    pub fn new(options: ReadingOptions) -> Self {
        Self {
            options,
            created: clock::now(),
            starts_all: false,
            jvms: FxHashMap::default(),
            news: Vec::new(),
            pauses: Vec::new(),
            span_logs: Vec::new(),
            early_links: FxHashMap::default(),
            pace: Pace::default(),
            announcements: Vec::new(),
            new_dumps: Vec::new(),
            newly_readable: Vec::new(),
            warnings: Warnings::default(),
        }
    }

    /// How long samples may wait before they are unwound: `usual`, or less while JVMs free code quickly.
    pub fn longest_delay(&self, usual: Duration) -> Duration {
        let now = clock::now();
        // What a JVM has done before we first read it is in doubt, so we read it as soon as we can.
        if now.since(self.created) < TIME_TO_LOAD_JVM || self.unreadable_since() != Time::NEVER {
            return DELAY_WHILE_STARTING;
        }
        self.pace.longest_delay(usual, now)
    }

    /// Whether a JVM's exit waits for the end of the round.
    pub fn holds_exit(&self) -> bool {
        self.jvms.values().any(|jvm| jvm.is_exiting)
    }

    fn add_new_jvms(&mut self, map: &mut CodeMap) -> io::Result<()> {
        for library in std::mem::take(&mut map.jvm_mappings) {
            let process = library.process;
            if !self.options.dump.jitdump
                || self.jvms.contains_key(&process)
                || !map.processes.all.contains_key(process)
            {
                continue;
            }
            let pid = map.processes.get(process).pid;
            let mut records =
                Records::start(map, process, library.time.max(self.created), &self.options)?;
            let age = procfs::started_at(pid).and_then(|start| start.elapsed().ok());
            records.is_attached =
                !self.starts_all && age.is_none_or(|age| age > clock::now().since(self.created));
            if let Some(path) = records.path() {
                self.new_dumps.push((pid, path.to_owned()));
                self.announcements.push((
                    library.time,
                    Change::Dump {
                        pid,
                        path: path.to_owned(),
                    },
                ));
            }
            let mut jvm = RunningJvm {
                pid,
                library,
                found: clock::now(),
                memory: RemoteMemory::Direct(pid),
                link: None,
                is_exiting: false,
                needed_until: Time::ORIGIN,
                last_collection: Time::NEVER,
                records,
                reader: None,
                has_given_up: false,
            };
            if let Some((link, serves_memory)) = self.early_links.remove(&pid) {
                jvm.take_link(link, serves_memory);
            }
            self.jvms.insert(process, jvm);
        }
        Ok(())
    }

    fn take_news(&mut self, map: &CodeMap) {
        let latest = |pid| {
            map.processes
                .process_at(pid, Time::NEVER)
                .unwrap_or_default()
        };
        for (pid, news) in self.news.drain(..) {
            match (news, self.jvms.get_mut(&latest(pid))) {
                (
                    AgentNews::Linked {
                        link,
                        serves_memory,
                    },
                    Some(jvm),
                ) => jvm.take_link(link, serves_memory),
                (
                    AgentNews::Linked {
                        link,
                        serves_memory,
                    },
                    None,
                ) => {
                    self.early_links.insert(pid, (link, serves_memory));
                }
                (AgentNews::Exiting, Some(jvm)) => jvm.is_exiting = true,
                (AgentNews::Exiting | AgentNews::HungUp, None) => {
                    drop(self.early_links.remove(&pid));
                }
                (AgentNews::Collecting, Some(jvm)) => jvm.last_collection = clock::now(),
                (AgentNews::HungUp, Some(_)) | (AgentNews::Collecting, None) => {}
            }
        }
        for (pid, span) in self.pauses.drain(..) {
            if let Some(jvm) = self.jvms.get_mut(&latest(pid)) {
                meta::Pause {
                    from: span.start,
                    until: span.end,
                }
                .write(&mut jvm.records.meta);
            }
        }
        for (task, log) in self.span_logs.drain(..) {
            if let Some(jvm) = self.jvms.get_mut(&latest(task.pid)) {
                write_spans(task, &log, jvm);
            }
        }
    }

    /// Opens the JVM's reader if it has none. `sampled` is an address that a sample has.
    fn open(
        &mut self,
        map: &mut CodeMap,
        process: ProcessId,
        sampled: Option<Address>,
    ) -> Option<&mut RunningJvm> {
        let jvm = self.jvms.get_mut(&process)?;
        if jvm.reader.is_some() || jvm.has_given_up {
            return Some(jvm);
        }
        let pid = jvm.pid;
        if !jvm.records.has_room() {
            return None;
        }
        let _meter = sampled
            .is_none()
            .then(|| map.budgets.meter(pid, Duration::ZERO));
        match JvmReader::open(map, &jvm.library, &jvm.memory, sampled, &mut jvm.records) {
            Ok(reader) => {
                if reader.layout().release > NEWEST_KNOWN_RELEASE {
                    self.warnings.add(format!(
                        "this jitprof knows the interpreter's frames only up to JDK {NEWEST_KNOWN_RELEASE}, so in CPU and \
                         wall-clock stacks of JVM {pid} they all read Interpreter. Use a later jitprof"
                    ));
                }
                self.pace.last_opening = clock::now();
                self.newly_readable.push(reader.as_readable());
                // Without perf events we hear late that a heap has grown, and by then its code may be in doubt.
                let mapping_of = |range| {
                    (
                        jvm.records.start,
                        Change::Map {
                            pid,
                            range,
                            file: None,
                        },
                    )
                };
                self.announcements
                    .extend(reader.code_heaps().map(mapping_of));
                jvm.reader = Some(reader);
            }
            Err(OpenError::Starting) => {}
            Err(error) if clock::now().since(jvm.found) >= TIME_TO_START => {
                jvm.give_up_opening(&error, &mut self.warnings);
            }
            Err(_) => {}
        }
        Some(jvm)
    }

    /// The JVM whose code a process has, and the time at which it had that. A forked child has its
    /// parent's, as it was at the fork.
    fn owner_of(
        &self,
        map: &CodeMap,
        mut process: ProcessId,
        mut time: Time,
    ) -> Option<(ProcessId, Time)> {
        for _ in 0..MOST_ANCESTORS {
            if self.jvms.contains_key(&process) {
                return Some((process, time));
            }
            let child = map.processes.get(process);
            (process, time) = (child.parent?, child.start);
        }
        None
    }
}

impl RunningJvm {
    fn take_link(&mut self, link: OwnedFd, serves_memory: bool) {
        self.records.has_agent = true;
        self.last_collection = Time::ORIGIN;
        if serves_memory {
            self.memory = RemoteMemory::served_on(link);
            self.has_given_up = false;
        } else {
            self.link = Some(link);
        }
    }

    fn give_up_opening(&mut self, error: &OpenError, warnings: &mut Warnings) {
        self.has_given_up = true;
        if let Some(problem) = error.explain(self.pid, &self.memory) {
            warnings.add(format!(
                "the Java frames of JVM {} have no names: {problem}",
                self.pid
            ));
        }
    }

    fn begin_round(&mut self, map: &mut CodeMap) {
        if let Some(reader) = &mut self.reader
            && reader.begin_round(&self.memory).is_none()
        {
            let last_collection = std::mem::replace(&mut self.last_collection, Time::NEVER);
            reader.keep_unchecked(map, &self.records, last_collection);
        }
    }

    /// Reads all that later samples can need, and lets the JVM go.
    fn release_exit(&mut self, map: &mut CodeMap) {
        if let Some(reader) = &mut self.reader {
            reader.record_vitals(&self.memory, &mut self.records, true);
            reader.take_census(map, &self.memory, &mut self.records, true);
            reader.keep_for_good(map, &self.memory, &mut self.records);
        }
        (self.link, self.memory) = (None, RemoteMemory::Direct(self.pid));
        self.is_exiting = false;
    }
}

fn write_spans(task: Task, log: &SpanLog, jvm: &mut RunningJvm) {
    for span in &log.ended {
        meta::Span {
            id: span.id.0,
            parent: span.parent.0,
            trace_high: span.trace[0],
            trace_low: span.trace[1],
            tid: task.tid.0,
            end: span.end,
            latency: span.latency.as_nanos() as u64,
            name: log.names.get(span.name as usize).map_or("", String::as_str),
        }
        .write(&mut jvm.records.meta);
    }
}

impl CodeSource for RunningJvms {
    const READS_ON_DEMAND: bool = true;

    /// A JVM may have our agent write a dump too, for its own user. Our recording has no use for that, and a watch for no dump at all.
    fn take_from(&mut self, batch: &mut Batch) {
        self.news.append(&mut batch.agents);
        self.pauses.append(&mut batch.pauses);
        self.span_logs.append(&mut batch.span_logs);
        batch.changes.retain(|(_, change)| match change {
            Change::Dump { .. } if self.options.place.is_none() => false,
            Change::Dump { pid, path } => {
                let meta = meta_path(path);
                !meta.exists() && opener_for(*pid).and_then(|open| open(&meta)).is_err()
            }
            _ => true,
        });
    }

    fn update(&mut self, map: &mut CodeMap) -> io::Result<Vec<(Time, Change)>> {
        map.announced.clear();
        self.pace.begin_round();
        self.jvms
            .retain(|&process, _| map.processes.all.contains_key(process));
        self.add_new_jvms(map)?;
        self.take_news(map);
        let processes: FxHashSet<_> = self.jvms.keys().copied().collect();
        for process in processes {
            if let Some(jvm) = self.open(map, process, None) {
                jvm.begin_round(map);
            }
        }
        Ok(std::mem::take(&mut self.announcements))
    }

    /// A JVM runs some stubs before it has made what we need to read them.
    fn unreadable_since(&self) -> Time {
        let now = clock::now();
        let starting = self.jvms.values().filter(|jvm| {
            jvm.reader.is_none()
                && !jvm.has_given_up
                && !jvm.is_exiting
                && now.since(jvm.found) < TIME_TO_START
        });
        starting
            .map(|jvm| jvm.records.start)
            .min()
            .unwrap_or(Time::NEVER)
    }

    fn read(&mut self, map: &mut CodeMap, process: ProcessId, unread: Unread, time: Time) {
        let Some((owner, time_in_owner)) = self.owner_of(map, process, time) else {
            return;
        };
        let (Unread::Code(address) | Unread::Method(address)) = unread;
        let Some(RunningJvm {
            reader: Some(reader),
            memory,
            records,
            ..
        }) = self.open(map, owner, Some(address))
        else {
            return;
        };
        let known_from = reader.read(map, memory, records, unread);
        if known_from.is_some_and(|from| from > time_in_owner) && time_in_owner == time {
            self.pace.note_doubt(time, clock::now());
        }
    }

    fn give_up(&mut self, map: &mut CodeMap, process: ProcessId, address: Address, time: Time) {
        if let Some((owner, time)) = self.owner_of(map, process, time)
            && let Some(RunningJvm {
                reader: Some(reader),
                records,
                ..
            }) = self.jvms.get_mut(&owner)
        {
            reader.give_up(map, records, address, time);
        }
    }

    fn add_deadlock(&mut self, process: ProcessId, time: Time, deadlock: &Deadlock) {
        if let Some((jvm, text)) = self
            .jvms
            .get_mut(&process)
            .zip(serde_json::to_string(deadlock).ok())
        {
            meta::Deadlock { time, text: &text }.write(&mut jvm.records.meta);
        }
    }

    fn add_resident_memory(&mut self, process: ProcessId, reading: &meta::Resident) {
        if let Some(jvm) = self.jvms.get_mut(&process) {
            reading.write(&mut jvm.records.meta);
        }
    }

    fn keep_alive_until(&mut self, process: ProcessId, time: Time) {
        if let Some(jvm) = self.jvms.get_mut(&process) {
            jvm.needed_until = time;
        }
    }

    fn resident_share(&self, process: ProcessId, addresses: &[Address]) -> Option<f64> {
        procfs::resident_share(self.jvms.get(&process)?.pid, addresses)
    }

    fn end_round(&mut self, map: &mut CodeMap, limit: Time) -> io::Result<()> {
        self.jvms
            .retain(|&process, _| map.processes.all.contains_key(process));
        let is_last = limit == Time::NEVER;
        for jvm in self.jvms.values_mut() {
            if jvm.is_exiting && jvm.needed_until <= limit {
                jvm.release_exit(map);
            } else if let Some(reader) = &mut jvm.reader {
                reader.record_vitals(&jvm.memory, &mut jvm.records, is_last);
                reader.take_census(map, &jvm.memory, &mut jvm.records, is_last);
                reader.forget_what_is_idle(map, &mut jvm.records);
            } else if is_last
                && !jvm.has_given_up
                && let Err(error) =
                    JvmReader::open(map, &jvm.library, &jvm.memory, None, &mut jvm.records)
            {
                jvm.give_up_opening(&error, &mut self.warnings);
            }
            jvm.records.commit(map);
            if let Some(warning) = jvm.records.stop_at_limit(map) {
                (jvm.reader, jvm.has_given_up) = (None, true);
                self.warnings.add(warning);
            }
            jvm.records.save()?;
        }
        self.jvms.retain(|&process, _| {
            !map.processes
                .has_ended_before(process, limit - TIME_AFTER_END)
        });
        Ok(())
    }

    fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        let charged = self.jvms.values().filter(|jvm| is_charged(jvm.pid));
        charged
            .filter_map(|jvm| Some(jvm.reader.as_ref()?.methods.memory()))
            .sum()
    }

    fn methods_in_use(&self) -> impl Iterator<Item = DumpMethod> {
        let of_each = self
            .jvms
            .values()
            .filter_map(|jvm| Some(jvm.reader.as_ref()?.known_methods(&jvm.records)));
        of_each.flatten()
    }
}
