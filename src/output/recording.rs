//! The sink that writes samples and changes to a perf.data.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::utsname::uname;
use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, TaskIds};
use crate::analysis::stream::Sink;
use crate::analysis::unwind::{Step, stored_chain};
use crate::base::{Address, Pid, Time, Warnings};
use crate::formats::perfdata::{
    EventAttrs, Features, FileId, MmapRecord, OwnSample, PerfWriter, RecordMaker, TaskRecord,
};
use crate::model::{ChainKind, Change, MappedFile, Sample, SourceInfo, Task, loss_warning};

/// perf rejects a record as unsorted if it comes more than a round late. A wall-clock sample can be
/// as late as the time between two polls of its thread: seconds, with thousands of threads.
const PERF_ROUND: Duration = Duration::from_secs(10);

/// A process announces its dump by mapping it. We keep no address, and record this one.
const DUMP_MAPPING: Range<Address> = Address(0x1000)..Address(0x2000);

pub struct RecordingFile {
    records: RecordMaker,
    /// For each event, the period of a sample that weighs 1.
    unit_periods: Vec<u64>,
    /// From a dump's path as its process sees it, to the path at which stock perf will find it.
    pub dump_paths: FxHashMap<(Pid, PathBuf), PathBuf>,
    /// The time of the latest record.
    written_until: Time,
    round_start: Time,
    info: SourceInfo,
    /// From the first sample to just after the last.
    samples: Range<Time>,
    lost: u64,
    /// The chain of the current sample. The buffer is a field so that its memory is reused.
    chain: Vec<Address>,
}

impl RecordingFile {
    pub fn create(path: &Path, events: EventAttrs, info: SourceInfo) -> io::Result<Self> {
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let unit_periods = info.metrics.iter().map(|metric| {
            let interval = metric.interval.filter(|_| metric.is_cpu_time);
            interval.map_or(1, |interval| interval.as_nanos() as u64)
        });
        let unit_periods = unit_periods.collect();
        let mut records = RecordMaker::new(PerfWriter::file(&file, &events)?, events);
        if let Some(start) = info.kernel_start {
            records.kernel_mapping(start)?;
        }
        // A file without any record would pass for one that perf has left unfinished.
        records.end_of_round()?;
        records.writer.checkpoint()?;
        Ok(Self {
            records,
            unit_periods,
            dump_paths: FxHashMap::default(),
            written_until: Time::ORIGIN,
            round_start: Time::ORIGIN,
            info,
            samples: Time::NEVER..Time::ORIGIN,
            lost: 0,
            chain: Vec::new(),
        })
    }

    /// `sampled` is the time in which the samplers ran. Returns the source info and the warnings
    /// that reading the file back would give.
    pub fn finish(&mut self, sampled: Range<Time>) -> io::Result<(SourceInfo, Warnings)> {
        let system = uname()?;
        let architecture = system.machine().to_string_lossy();
        let release = system.release().to_string_lossy();
        let mut features = Features::new(&self.records.events, &architecture, &release);
        let origin_date = crate::sys::clock::origin_date();
        features.set_origin_date(origin_date);
        features.set_sample_time(sampled.clone());
        self.records.writer.finish(features)?;

        let mut info = self.info.clone();
        info.clock.origin_date = Some(origin_date);
        info.span = sampled.start.min(self.samples.start)..sampled.end.max(self.samples.end);
        let mut warnings = Warnings::default();
        if self.lost > 0 {
            warnings.add(loss_warning(self.lost));
        }
        Ok((info, warnings))
    }
}

impl Sink for RecordingFile {
    fn add_change(&mut self, time: Time, change: &Change) -> io::Result<()> {
        self.written_until = self.written_until.max(time);
        match change {
            Change::Map { pid, range, file } => self
                .records
                .mapping(&mapping_of(*pid, range, file.as_ref()), time),
            Change::Dump { pid, path } => {
                let path = self.dump_paths.get(&(*pid, path.clone())).unwrap_or(path);
                let mapping = MmapRecord {
                    path: path.as_os_str().as_encoded_bytes(),
                    ..mapping_of(*pid, &DUMP_MAPPING, None)
                };
                self.records.mapping(&mapping, time)
            }
            Change::Fork { child, parent, .. } => {
                self.records.fork(task_record(*child, *parent), time)
            }
            Change::Exec { task, name } => self.records.name(task.pid, task.tid, name, true, time),
            Change::Rename { task, name } => {
                self.records.name(task.pid, task.tid, name, false, time)
            }
            Change::Exit(task) => self.records.exit(task_record(*task, *task), time),
        }
    }

    fn add_sample(
        &mut self,
        map: &CodeMap,
        _ids: TaskIds,
        sample: &Sample,
        steps: &[Step],
    ) -> io::Result<()> {
        self.written_until = self.written_until.max(sample.time);
        self.info.metrics[sample.metric].has_samples = true;
        self.samples =
            self.samples.start.min(sample.time)..self.samples.end.max(sample.time.next());
        self.chain.clear();
        match sample.chain_kind {
            ChainKind::Unwound | ChainKind::NotSampled => {
                self.chain.extend(stored_chain(map, steps));
            }
            _ => self.chain.extend(sample.user_chain.iter()),
        }
        let user_ip = sample.user_ip.or(self.chain.first().copied());
        let event = usize::from(sample.metric);
        self.records.sample(&OwnSample {
            event,
            pid: sample.task.pid,
            tid: sample.task.tid,
            time: sample.time,
            period: sample.weight.saturating_mul(self.unit_periods[event]),
            ip: sample.kernel_ip.or(user_ip).unwrap_or_default(),
            is_in_kernel: sample.kernel_ip.is_some(),
            kernel_chain: sample.kernel_chain.0,
            user_chain: &self.chain,
            detail: sample.detail,
            spans: sample.spans,
        })
    }

    fn add_lost(&mut self, count: u64) -> io::Result<()> {
        self.lost = self.lost.saturating_add(count);
        self.records.lost(count, self.written_until)
    }

    /// Checkpoints the file, so that all written so far can be read even if we never finish it.
    fn end_round(&mut self, _map: &CodeMap, _limit: Time) -> io::Result<()> {
        if self.written_until.since(self.round_start) >= PERF_ROUND {
            self.round_start = self.written_until;
            self.records.end_of_round()?;
        }
        self.records.writer.checkpoint()
    }
}

pub(super) fn anonymous_mapping(pid: Pid, start: Address, size: u64) -> MmapRecord<'static> {
    MmapRecord {
        pid,
        start,
        size,
        file_offset: 0,
        path: b"//anon",
        id: FileId::Unknown,
    }
}

fn mapping_of<'a>(
    pid: Pid,
    range: &Range<Address>,
    file: Option<&'a MappedFile>,
) -> MmapRecord<'a> {
    let mut mapping = anonymous_mapping(pid, range.start, range.end.offset_from(range.start));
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
