//! Making the records of a recording of our own, as the kernel and perf would have.

use std::io;

use perf_event_open_sys::bindings::{
    PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_LOST,
    PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_MISC_KERNEL, PERF_RECORD_MISC_USER, PERF_RECORD_MMAP,
    PERF_RECORD_SAMPLE, PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP,
    PERF_SAMPLE_PERIOD, PERF_SAMPLE_RAW, PERF_SAMPLE_TID, PERF_SAMPLE_TIME,
};

use super::record::{PERF_RECORD_FINISHED_ROUND, build_record};
use super::sample::chain_entries;
use super::sideband::padding_after;
use super::{EventAttrs, MmapRecord, PerfWriter, TaskRecord};
use crate::base::{Address, Pid, Tid, Time};
use crate::model::{SampleDetail, SpanContext};

/// The fields of an [`OwnSample`].
pub const OWN_SAMPLE_TYPE: u32 = PERF_SAMPLE_IDENTIFIER
    | PERF_SAMPLE_IP
    | PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_PERIOD
    | PERF_SAMPLE_CALLCHAIN;

/// The fields of a sample that has a [`SampleDetail`], or may be in a span.
pub const JAVA_SAMPLE_TYPE: u32 = OWN_SAMPLE_TYPE | PERF_SAMPLE_RAW;

/// The kernel's own mapping has this in place of a process.
const KERNEL_PID: Pid = Pid(u32::MAX);

pub struct OwnSample<'a> {
    /// The position of its event among the recording's.
    pub event: usize,
    pub pid: Pid,
    pub tid: Tid,
    pub time: Time,
    pub period: u64,
    pub ip: Address,
    pub is_in_kernel: bool,
    pub kernel_chain: &'a [u8],
    pub user_chain: &'a [Address],
    pub detail: SampleDetail<'a>,
    pub spans: SpanContext,
}

/// Makes records, and writes each as it is made.
pub struct RecordMaker {
    pub writer: PerfWriter,
    pub events: EventAttrs,
    made: Vec<u8>,
}

impl RecordMaker {
    pub fn new(writer: PerfWriter, events: EventAttrs) -> Self {
        Self {
            writer,
            events,
            made: Vec::new(),
        }
    }

    pub fn sample(&mut self, sample: &OwnSample) -> io::Result<()> {
        let entries = chain_entries(sample.kernel_chain, sample.user_chain);
        let event = &self.events.all()[sample.event];
        let detail = if event.has(PERF_SAMPLE_RAW) {
            super::detail::to_field(sample.detail, sample.spans)
        } else {
            Vec::new()
        };
        let fields = [
            event.ids[0],
            sample.ip.0,
            pair(sample.pid.0, sample.tid.0),
            sample.time.0,
            sample.period,
            entries.len() as u64 / 8,
        ];
        let misc = if sample.is_in_kernel {
            PERF_RECORD_MISC_KERNEL
        } else {
            PERF_RECORD_MISC_USER
        };
        let fields = fields.map(u64::to_le_bytes);
        self.write(
            PERF_RECORD_SAMPLE,
            misc,
            &[fields.as_flattened(), &entries, &detail],
        )
    }

    pub fn mapping(&mut self, mapping: &MmapRecord, time: Time) -> io::Result<()> {
        let built = mapping.build(&self.events, time, &mut self.made);
        built.ok_or(io::ErrorKind::InvalidFilename)?;
        self.writer.write_bytes(&self.made)
    }

    /// Says that the kernel's code begins at `start`, with its symbol `_text`.
    pub fn kernel_mapping(&mut self, start: Address) -> io::Result<()> {
        let name = b"[kernel.kallsyms]_text";
        let size = Address::MAX.offset_from(start);
        let fields = [pair(KERNEL_PID.0, 0), start.0, size, start.0].map(u64::to_le_bytes);
        let sample_id = self.sample_id(KERNEL_PID, Time::ORIGIN);
        let parts = [fields.as_flattened(), name, padding_after(name), &sample_id];
        self.write(PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL, &parts)
    }

    /// The kernel keeps 15 bytes of a name, but perf reads one of any length.
    pub fn name(
        &mut self,
        pid: Pid,
        tid: Tid,
        name: &str,
        is_exec: bool,
        time: Time,
    ) -> io::Result<()> {
        let misc = if is_exec {
            PERF_RECORD_MISC_COMM_EXEC
        } else {
            0
        };
        let ids = pair(pid.0, tid.0).to_le_bytes();
        let name = name.as_bytes();
        let sample_id = self.sample_id(pid, time);
        self.write(
            PERF_RECORD_COMM,
            misc,
            &[&ids, name, padding_after(name), &sample_id],
        )
    }

    pub fn fork(&mut self, task: TaskRecord, time: Time) -> io::Result<()> {
        self.task(PERF_RECORD_FORK, task, time)
    }

    pub fn exit(&mut self, task: TaskRecord, time: Time) -> io::Result<()> {
        self.task(PERF_RECORD_EXIT, task, time)
    }

    fn task(&mut self, kind: u32, task: TaskRecord, time: Time) -> io::Result<()> {
        let fields = [
            pair(task.pid.0, task.ppid.0),
            pair(task.tid.0, task.ptid.0),
            time.0,
        ];
        let sample_id = self.sample_id(task.pid, time);
        self.write(
            kind,
            0,
            &[fields.map(u64::to_le_bytes).as_flattened(), &sample_id],
        )
    }

    pub fn lost(&mut self, count: u64, time: Time) -> io::Result<()> {
        let fields = [self.events.all()[0].ids[0], count].map(u64::to_le_bytes);
        let sample_id = self.sample_id(Pid::default(), time);
        self.write(PERF_RECORD_LOST, 0, &[fields.as_flattened(), &sample_id])
    }

    /// perf holds records back to sort them. This record lets it process those of the round before.
    pub fn end_of_round(&mut self) -> io::Result<()> {
        self.write(PERF_RECORD_FINISHED_ROUND, 0, &[])
    }

    fn sample_id(&self, pid: Pid, time: Time) -> Vec<u8> {
        self.events.all()[0].sample_id(pid, time)
    }

    fn write(&mut self, kind: u32, misc: u32, parts: &[&[u8]]) -> io::Result<()> {
        let built = build_record(&mut self.made, kind, misc, parts);
        built.ok_or_else(|| io::Error::other("a record is larger than 64K"))?;
        self.writer.write_bytes(&self.made)
    }
}

/// The word that holds these two numbers, in this order.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}
