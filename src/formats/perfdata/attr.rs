//! The events of a recording, which decide how its records are laid out.

use std::mem::offset_of;
use std::time::Duration;

use perf_event_open_sys::bindings::{
    PERF_SAMPLE_ADDR, PERF_SAMPLE_BRANCH_CALL_STACK, PERF_SAMPLE_BRANCH_STACK,
    PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_CPU, PERF_SAMPLE_ID, PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP,
    PERF_SAMPLE_PERIOD, PERF_SAMPLE_RAW, PERF_SAMPLE_REGS_USER, PERF_SAMPLE_STACK_USER,
    PERF_SAMPLE_STREAM_ID, PERF_SAMPLE_TID, PERF_SAMPLE_TIME, perf_event_attr,
};
use rustc_hash::FxHashMap;

use super::record::{PERF_RECORD_USER_TYPE_START, PerfRecord};
use super::spec::flag::{
    EXCLUDE_CALLCHAIN_KERNEL, EXCLUDE_CALLCHAIN_USER, EXCLUDE_KERNEL, EXCLUDE_USER, FREQ,
    PRECISE_IP, SAMPLE_ID_ALL, USE_CLOCKID,
};
use super::spec::{CONFIG2, FLAGS, OWN_EVENT, SAMPLE_PERIOD_OR_FREQ};
use super::{Counter, DEFAULT_MAX_STACK, EventSpec, Rate};
use crate::base::bytes::Cursor;
use crate::base::{Pid, Time};
use crate::model::{JavaMetric, OFF_CPU_EVENT};

/// One of the `PERF_SAMPLE_*` bits, each of which stands for a field of a record.
type SampleField = u32;

/// The fields of a sample up to its id, in the order in which they are stored. Each is one word.
const SAMPLE_START: [SampleField; 6] = [
    PERF_SAMPLE_IDENTIFIER,
    PERF_SAMPLE_IP,
    PERF_SAMPLE_TID,
    PERF_SAMPLE_TIME,
    PERF_SAMPLE_ADDR,
    PERF_SAMPLE_ID,
];

/// The fields of the `sample_id` that ends every other record of the kernel's.
const SAMPLE_ID: [SampleField; 6] = [
    PERF_SAMPLE_TID,
    PERF_SAMPLE_TIME,
    PERF_SAMPLE_ID,
    PERF_SAMPLE_STREAM_ID,
    PERF_SAMPLE_CPU,
    PERF_SAMPLE_IDENTIFIER,
];

/// The BPF program of `perf record --off-cpu` has room for this many frames.
const OFF_CPU_MAX_STACK: usize = 32;

/// The events whose samples are read in a way of their own. Only their names tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SpecialEvent {
    /// The event of `perf record --off-cpu`. A sample's period is the nanoseconds of a wait.
    OffCpu,
    /// A tracepoint of the scheduler, which gives nanoseconds as the period of each sample.
    SchedulerStatistic,
}

/// One event that perf recorded.
#[derive(Clone, Debug)]
pub struct EventAttr {
    /// The event's `perf_event_attr` as it is stored, with the fields that a newer kernel has
    /// added.
    pub(super) bytes: Vec<u8>,
    /// The ids by which records refer to the event.
    pub(super) ids: Vec<u64>,
    /// A copy of the attr's `sample_type`, which is read many times in each record.
    sample_type: u64,
    pub name: String,
    special: Option<SpecialEvent>,
}

impl EventAttr {
    pub(super) fn new(bytes: &[u8], ids: &[u8]) -> Self {
        let mut event = Self {
            bytes: bytes.to_vec(),
            ids: ids
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
            sample_type: 0,
            name: String::new(),
            special: None,
        };
        event.sample_type = event.u64_at(offset_of!(perf_event_attr, sample_type));
        // The usual name serves a recording that has lost its feature sections, where the names are
        // stored.
        event.name = event.usual_name();
        event
    }

    fn usual_name(&self) -> String {
        let name = self.counter().usual_name();
        if self.is_own() {
            return name;
        }
        match (self.has_flag(EXCLUDE_USER), self.has_flag(EXCLUDE_KERNEL)) {
            (false, true) => name + ":u",
            (true, false) => name + ":k",
            _ => name,
        }
    }

    /// Gives the event the name that the recording has stored.
    pub(super) fn set_name(&mut self, name: String) {
        if self.counter() == Counter::BPF_OUTPUT && name.starts_with(OFF_CPU_EVENT) {
            self.special = Some(SpecialEvent::OffCpu);
        } else if name.starts_with("sched:sched_stat_") {
            self.special = Some(SpecialEvent::SchedulerStatistic);
        }
        self.name = name;
    }

    /// Whether its samples are waits, as `perf record --off-cpu` takes them.
    pub fn is_off_cpu(&self) -> bool {
        self.special == Some(SpecialEvent::OffCpu)
    }

    /// Whether the thread, period and chain of each sample are in its raw data.
    pub fn has_fields_in_raw_data(&self) -> bool {
        self.is_off_cpu() && self.has(PERF_SAMPLE_RAW)
    }

    /// Whether the processor has noted the callers, as `--call-graph lbr` asks.
    pub fn has_callers_in_branch_stack(&self) -> bool {
        let call_stack = u64::from(PERF_SAMPLE_BRANCH_CALL_STACK);
        self.has(PERF_SAMPLE_BRANCH_STACK) && self.branch_sample_type() & call_stack != 0
    }

    pub(super) fn rate(&self) -> Rate {
        let period_or_frequency = self.u64_at(SAMPLE_PERIOD_OR_FREQ);
        if self.has_flag(FREQ) {
            Rate::Frequency(period_or_frequency)
        } else {
            Rate::Period(period_or_frequency)
        }
    }

    /// Fields that an older perf did not know read as 0.
    fn field<const SIZE: usize>(&self, offset: usize) -> [u8; SIZE] {
        let bytes = self.bytes.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.copied().unwrap_or([0; SIZE])
    }

    fn u64_at(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.field(offset))
    }

    fn set_field(&mut self, offset: usize, value: &[u8]) {
        if let Some(field) = self.bytes.get_mut(offset..offset + value.len()) {
            field.copy_from_slice(value);
        }
    }

    pub fn counter(&self) -> Counter {
        Counter {
            kind: u32::from_le_bytes(self.field(offset_of!(perf_event_attr, type_))),
            config: self.u64_at(offset_of!(perf_event_attr, config)),
        }
    }

    /// Whether one of our own samplers has recorded the event.
    pub fn is_own(&self) -> bool {
        self.u64_at(CONFIG2) == OWN_EVENT
    }

    /// If we have made its call chains from copies of the stack, the size of those.
    pub fn unwound_copy_size(&self) -> Option<u32> {
        let size = self.sample_stack_user();
        (self.is_own() && size > 0).then_some(size)
    }

    /// Whether we have made its call chains, rather than the kernel.
    pub fn has_unwound_chains(&self) -> bool {
        self.unwound_copy_size().is_some() || self.java_metric().is_some()
    }

    pub fn java_metric(&self) -> Option<JavaMetric> {
        self.counter().java_metric().filter(|_| self.is_own())
    }

    fn has_flag(&self, flag: u64) -> bool {
        self.u64_at(FLAGS) & flag != 0
    }

    pub(super) fn has(&self, field: SampleField) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    pub(super) fn read_format(&self) -> u64 {
        self.u64_at(offset_of!(perf_event_attr, read_format))
    }

    pub(super) fn branch_sample_type(&self) -> u64 {
        self.u64_at(offset_of!(perf_event_attr, branch_sample_type))
    }

    pub(super) fn sample_regs_user(&self) -> u64 {
        self.u64_at(offset_of!(perf_event_attr, sample_regs_user))
    }

    fn sample_stack_user(&self) -> u32 {
        u32::from_le_bytes(self.field(offset_of!(perf_event_attr, sample_stack_user)))
    }

    /// Whether the event was recorded with `-k mono`.
    pub fn is_monotonic(&self) -> bool {
        let clock = i32::from_le_bytes(self.field(offset_of!(perf_event_attr, clockid)));
        self.has_flag(USE_CLOCKID) && clock == libc::CLOCK_MONOTONIC
    }

    pub fn has_kernel_frames(&self) -> bool {
        let is_from_timer = self.is_own() && self.has_flag(EXCLUDE_CALLCHAIN_KERNEL);
        !self.has_flag(EXCLUDE_KERNEL) && !is_from_timer && !self.is_off_cpu()
    }

    pub fn has_times(&self) -> bool {
        self.has(PERF_SAMPLE_TIME)
    }

    pub fn has_call_chains(&self) -> bool {
        self.has(PERF_SAMPLE_CALLCHAIN)
    }

    /// How many bytes of the stack each sample copies, if any.
    pub fn stack_copy_size(&self) -> Option<u32> {
        let has_copies = self.has(PERF_SAMPLE_STACK_USER) && self.has(PERF_SAMPLE_REGS_USER);
        (has_copies && self.has_call_chains()).then(|| self.sample_stack_user())
    }

    /// Whether its copies of the stack are taken later than its registers. A precise event has the
    /// processor note the registers by itself, and interrupt the program only some instructions
    /// afterwards.
    pub fn has_stale_registers(&self) -> bool {
        let is_precise = self.has_flag(PRECISE_IP) && !self.counter().is_software();
        is_precise && self.stack_copy_size().is_some()
    }

    /// The most frames that the kernel puts in a call chain.
    pub fn max_stack(&self) -> usize {
        if self.is_off_cpu() {
            return OFF_CPU_MAX_STACK;
        }
        match u16::from_le_bytes(self.field(offset_of!(perf_event_attr, sample_max_stack))) {
            0 => DEFAULT_MAX_STACK,
            limit => limit.into(),
        }
    }

    /// Whether its samples stand for different amounts. The kernel tunes a counter's period to
    /// reach a frequency.
    pub fn has_varying_period(&self) -> bool {
        let is_tuned = self.has_flag(FREQ) && !self.counter().is_clock();
        self.has(PERF_SAMPLE_PERIOD) && (is_tuned || self.special.is_some())
    }

    /// Whether a sample weighs the counts that it stands for.
    pub fn weighs_counts(&self) -> bool {
        let has_fixed_period = !self.has_flag(FREQ) && self.counter().counts_occurrences();
        self.has_varying_period() || has_fixed_period
    }

    /// What a sample with this period weighs. Only our own recordings have clock samples that stand
    /// for several of the intended periods.
    pub fn weight_of(&self, period: u64) -> u64 {
        if self.is_off_cpu() {
            Duration::from_nanos(period).as_micros() as u64
        } else if self.weighs_counts() {
            match self.rate() {
                Rate::Period(fixed) if !self.has(PERF_SAMPLE_PERIOD) => fixed,
                _ => period,
            }
        } else if self.is_own() {
            period / self.u64_at(SAMPLE_PERIOD_OR_FREQ).max(1)
        } else {
            1
        }
    }

    /// The intended time between samples, where that is known.
    pub fn interval(&self) -> Option<Duration> {
        match self.rate() {
            _ if self.is_off_cpu() => None,
            Rate::Frequency(frequency) => {
                let nanoseconds = 1_000_000_000u64.checked_div(frequency)?;
                Some(Duration::from_nanos(nanoseconds))
            }
            Rate::Period(period) if self.counter().is_clock() => Some(Duration::from_nanos(period)),
            Rate::Period(_) => None,
        }
    }

    /// Makes the event describe samples whose stack copies have been turned into call chains.
    fn drop_stack_copies(&mut self) {
        if self.stack_copy_size().is_none() {
            return;
        }
        self.sample_type &= !u64::from(PERF_SAMPLE_STACK_USER | PERF_SAMPLE_REGS_USER);
        let sample_type = self.sample_type.to_le_bytes();
        self.set_field(offset_of!(perf_event_attr, sample_type), &sample_type);
        let flags = self.u64_at(FLAGS) & !EXCLUDE_CALLCHAIN_USER;
        self.set_field(FLAGS, &flags.to_le_bytes());
        self.set_field(offset_of!(perf_event_attr, sample_regs_user), &[0; 8]);
        self.set_field(offset_of!(perf_event_attr, sample_stack_user), &[0; 4]);
    }

    fn sample_id_fields(&self) -> impl DoubleEndedIterator<Item = SampleField> {
        let fields: &[SampleField] = if self.has_flag(SAMPLE_ID_ALL) {
            &SAMPLE_ID
        } else {
            &[]
        };
        fields.iter().copied().filter(|&field| self.has(field))
    }

    pub(super) fn sample_id_size(&self) -> usize {
        8 * self.sample_id_fields().count()
    }

    /// The `sample_id` for a record of ours. Its ids are zero, which stands for the first event.
    pub(super) fn sample_id(&self, pid: Pid, time: Time) -> Vec<u8> {
        let mut bytes = Vec::new();
        for field in self.sample_id_fields() {
            match field {
                PERF_SAMPLE_TID => bytes.extend([pid.0.to_le_bytes(); 2].as_flattened()),
                PERF_SAMPLE_TIME => bytes.extend(time.0.to_le_bytes()),
                _ => bytes.extend([0; 8]),
            }
        }
        bytes
    }

    /// Reads the time or an id from a record of any kind, without decoding the rest.
    pub(super) fn peek(&self, record: &PerfRecord, wanted: SampleField) -> Option<u64> {
        let body = record.body().rest();
        let offset = if record.is_sample() {
            let mut fields = SAMPLE_START.into_iter().filter(|&field| self.has(field));
            8 * fields.position(|field| field == wanted)?
        } else {
            let later_fields = self
                .sample_id_fields()
                .rev()
                .position(|field| field == wanted)?;
            body.len().checked_sub(8 * (later_fields + 1))?
        };
        Cursor::new(body.get(offset..)?).u64()
    }
}

/// All the events of a recording. There is at least one.
#[derive(Clone, Debug)]
pub struct EventAttrs {
    list: Vec<EventAttr>,
    positions_by_id: FxHashMap<u64, usize>,
}

impl EventAttrs {
    pub(super) fn new(list: Vec<EventAttr>) -> Option<Self> {
        if list.is_empty() {
            return None;
        }
        let mut positions_by_id = FxHashMap::default();
        for (position, event) in list.iter().enumerate() {
            positions_by_id.extend(event.ids.iter().map(|&id| (id, position)));
        }
        Some(Self {
            list,
            positions_by_id,
        })
    }

    /// Events with these names, whose ids count from 1. `None` if there are none.
    pub fn from_specs(specs: &[(String, EventSpec)]) -> Option<Self> {
        let events = (1u64..).zip(specs).map(|(id, (name, spec))| EventAttr {
            name: name.clone(),
            ..EventAttr::new(&spec.to_bytes(), &id.to_le_bytes())
        });
        Self::new(events.collect())
    }

    pub fn all(&self) -> &[EventAttr] {
        &self.list
    }

    /// Makes the events describe a recording whose stack copies have been turned into call chains.
    pub fn drop_stack_copies(&mut self) {
        for event in &mut self.list {
            event.drop_stack_copies();
        }
    }

    /// The position of the event that a record belongs to.
    pub(super) fn position_of(&self, record: &PerfRecord) -> usize {
        if self.list.len() == 1 {
            return 0;
        }
        // perf sees to it that all events keep their id in the same place.
        let first = &self.list[0];
        let id = if first.has(PERF_SAMPLE_IDENTIFIER) {
            first.peek(record, PERF_SAMPLE_IDENTIFIER)
        } else {
            first.peek(record, PERF_SAMPLE_ID)
        };
        let position = id.and_then(|id| self.positions_by_id.get(&id));
        position.copied().unwrap_or(0)
    }

    /// `None` for a record that has no place in time, such as those that perf makes up for what
    /// was there before it started.
    pub fn time_of(&self, record: &PerfRecord) -> Option<Time> {
        if record.kind >= PERF_RECORD_USER_TYPE_START {
            return None;
        }
        match Time(self.list[self.position_of(record)].peek(record, PERF_SAMPLE_TIME)?) {
            Time::ORIGIN | Time::NEVER => None,
            time => Some(time),
        }
    }
}
