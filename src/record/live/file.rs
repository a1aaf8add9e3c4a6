//! Writing samples and changes to a perf.data, in time order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::utsname::uname;
use rustc_hash::FxHashMap;

use crate::base::{Address, Pid, Time};
use crate::codemap::NamedThread;
use crate::formats::perfdata::{
    EventAttrs, Features, FileId, MmapRecord, OwnSample, PerfWriter, RecordMaker, TaskRecord,
};
use crate::source::{Change, MappedFile, Sample, Task, metric_of};

/// perf takes a record for out of order if it is later than a whole round. A wall-clock sample can
/// be as late as the time between two looks at its thread, which is seconds among thousands.
const PERF_ROUND: Duration = Duration::from_secs(10);

/// A process announces its dump by mapping it. We do not keep where, and say that it is here.
const DUMP_MAPPING: Range<Address> = Address(0x1000)..Address(0x2000);

pub struct RecordingFile {
    records: RecordMaker,
    /// For each event, the period of a sample that weighs 1.
    unit_periods: Vec<u64>,
    /// Samples wait for their dumps, and these wait for the samples that come before them.
    pending: BTreeMap<Turn, Pending>,
    arrivals: u64,
    /// The names that JVMs have given for threads which are running.
    whole_names: FxHashMap<Task, String>,
    /// The time of the latest record.
    written_until: Time,
    round_start: Time,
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

impl RecordingFile {
    pub fn create(path: &Path, events: EventAttrs) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let unit_periods = events.all().iter().map(metric_of).map(|metric| {
            let interval = metric.interval.filter(|_| metric.is_cpu_time);
            interval.map_or(1, |interval| interval.as_nanos() as u64)
        });
        let unit_periods = unit_periods.collect();
        let mut records = RecordMaker::new(PerfWriter::file(&file, &events)?, events);
        if let Some(start) = kernel_start() {
            records.kernel_mapping(start)?;
        }
        // A file without any record would pass for one that perf has left unfinished.
        records.end_of_round()?;
        records.writer.checkpoint()?;
        Ok(Self {
            records,
            unit_periods,
            pending: BTreeMap::new(),
            arrivals: 0,
            whole_names: FxHashMap::default(),
            written_until: Time::ORIGIN,
            round_start: Time::ORIGIN,
        })
    }

    pub fn add_change(&mut self, time: Time, change: Change) {
        self.add(time, Pending::Change(change));
    }

    pub fn add_whole_name(&mut self, task: Task, thread: NamedThread) {
        self.add(thread.time, Pending::WholeName(task, thread));
    }

    fn add(&mut self, time: Time, pending: Pending) {
        self.arrivals += 1;
        self.pending.insert(
            Turn {
                time,
                arrival: self.arrivals,
            },
            pending,
        );
    }

    pub fn add_lost(&mut self, count: u64) -> io::Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.records.lost(count, self.written_until)
    }

    /// `user_chain` takes the place of the sample's own, and of its copy of the stack.
    pub fn write_sample(&mut self, sample: &Sample, user_chain: &[Address]) -> io::Result<()> {
        self.write_changes_until(sample.time)?;
        self.written_until = self.written_until.max(sample.time);
        let event = usize::from(sample.metric);
        self.records.sample(&OwnSample {
            event,
            pid: sample.task.pid,
            tid: sample.task.tid,
            time: sample.time,
            period: sample.weight.saturating_mul(self.unit_periods[event]),
            ip: sample.kernel_ip.or(sample.user_ip).unwrap_or_default(),
            is_in_kernel: sample.kernel_ip.is_some(),
            kernel_chain: sample.kernel_chain.0,
            user_chain,
            detail: sample.detail,
        })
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

    fn write_change(&mut self, time: Time, change: &Change) -> io::Result<()> {
        match change {
            Change::Map { pid, range, file } => self
                .records
                .mapping(&mapping_of(*pid, range, file.as_ref()), time),
            Change::Dump { pid, path } => {
                let path = path.as_os_str().as_encoded_bytes();
                self.records.mapping(
                    &MmapRecord {
                        path,
                        ..mapping_of(*pid, &DUMP_MAPPING, None)
                    },
                    time,
                )
            }
            Change::Fork { child, parent, .. } => {
                self.records.fork(task_record(*child, *parent), time)
            }
            Change::Exec { task, name } => self.records.name(task.pid, task.tid, name, true, time),
            Change::Rename { task, name } if self.is_start_of_whole_name(*task, name) => Ok(()),
            Change::Rename { task, name } => {
                self.whole_names.remove(task);
                self.records.name(task.pid, task.tid, name, false, time)
            }
            Change::Exit(task) => {
                self.whole_names.remove(task);
                self.records.exit(task_record(*task, *task), time)
            }
        }
    }

    /// The JVM tells the kernel a thread's name after it has told the agent. The kernel may cut
    /// that in the middle of a character.
    fn is_start_of_whole_name(&self, task: Task, name: &str) -> bool {
        let start = name.trim_end_matches(char::REPLACEMENT_CHARACTER);
        self.whole_names
            .get(&task)
            .is_some_and(|whole| whole.starts_with(start))
    }

    fn write_whole_name(&mut self, task: Task, thread: NamedThread) -> io::Result<()> {
        if self.whole_names.remove(&task).as_ref() != Some(&thread.name) {
            self.records
                .name(task.pid, task.tid, &thread.name, false, self.written_until)?;
        }
        if !thread.is_ending {
            self.whole_names.insert(task, thread.name);
        }
        Ok(())
    }

    /// From now on, the file opens with all that has been written, even if we never finish it.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        if self.written_until.since(self.round_start) >= PERF_ROUND {
            self.round_start = self.written_until;
            self.records.end_of_round()?;
        }
        self.records.writer.checkpoint()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let system = uname()?;
        let architecture = system.machine().to_string_lossy();
        let release = system.release().to_string_lossy();
        let mut features = Features::new(&self.records.events, &architecture, &release);
        features.set_origin_date(crate::sys::clock::origin_date());
        self.records.writer.finish(features)
    }
}

fn mapping_of<'a>(
    pid: Pid,
    range: &Range<Address>,
    file: Option<&'a MappedFile>,
) -> MmapRecord<'a> {
    let mut mapping = MmapRecord {
        pid,
        start: range.start,
        size: range.end.offset_from(range.start),
        file_offset: 0,
        path: b"//anon",
        id: FileId::Unknown,
    };
    if let Some(MappedFile { identity, offset }) = file {
        mapping.file_offset = *offset;
        mapping.path = identity.path.as_os_str().as_encoded_bytes();
        mapping.id = match (&identity.build_id, identity.inode) {
            (Some(build_id), _) => FileId::BuildId(build_id),
            (None, Some(inode)) => FileId::Inode(inode),
            (None, None) => FileId::Unknown,
        };
    }
    mapping
}

fn task_record(task: Task, parent: Task) -> TaskRecord {
    TaskRecord {
        pid: task.pid,
        ppid: parent.pid,
        tid: task.tid,
        ptid: parent.tid,
    }
}

/// Where the kernel's code begins, if we may know. Its symbol is among the first that it lists.
fn kernel_start() -> Option<Address> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    let line = lines
        .map_while(Result::ok)
        .find(|line| line.ends_with(" _text") || line.ends_with(" _stext"))?;
    let address = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
    (address != 0).then_some(Address(address))
}
