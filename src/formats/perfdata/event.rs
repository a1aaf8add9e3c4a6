//! The events of a recording, which decide how its records are laid out.

use rustc_hash::FxHashMap;

use super::{Record, kind};
use crate::base::bytes::Cursor;

/// Bits of `sample_type`.
pub(super) mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The fields that end every record but a sample, in the order in which they are stored.
const TRAILER: [u64; 6] = [
    field::TID,
    field::TIME,
    field::ID,
    field::STREAM_ID,
    field::CPU,
    field::IDENTIFIER,
];

// Offsets in `perf_event_attr`.
const SAMPLE_TYPE: usize = 24;
const FLAGS: usize = 40;
const USER_REGISTERS: usize = 80;
const USER_STACK_SIZE: usize = 88;
pub(super) const SMALLEST_ATTR: usize = 64;

// Bits of its flags.
const FREQUENCY: u64 = 1 << 10;
const PRECISE_IP: u64 = 0b11 << 15;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
const USE_CLOCK_ID: u64 = 1 << 25;

const SOFTWARE: u32 = 1;

#[derive(Clone, Debug)]
pub struct Event {
    /// `perf_event_attr`, verbatim.
    pub(super) attr: Vec<u8>,
    pub(super) ids: Vec<u64>,
    pub(super) sample_type: u64,
    pub name: String,
}

impl Event {
    pub(super) fn new(attr: &[u8], ids: &[u8]) -> Self {
        let ids = ids
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect();
        let mut event = Self {
            attr: attr.to_vec(),
            ids,
            sample_type: 0,
            name: String::new(),
        };
        event.sample_type = event.word(SAMPLE_TYPE);
        // For a recording that has lost its feature sections.
        event.name = match event.identity() {
            (0, 0) => "cycles".to_owned(),
            (SOFTWARE, 0) => "cpu-clock".to_owned(),
            (SOFTWARE, 1) => "task-clock".to_owned(),
            (kind, config) => format!("event-{kind}-{config:#x}"),
        };
        event
    }

    /// Fields that an older perf did not know read as 0.
    pub(super) fn word(&self, offset: usize) -> u64 {
        self.attr
            .get(offset..)
            .and_then(|rest| Cursor::new(rest).u64())
            .unwrap_or(0)
    }

    fn set_word(&mut self, offset: usize, value: u64) {
        if let Some(place) = self.attr.get_mut(offset..offset + 8) {
            place.copy_from_slice(&value.to_le_bytes());
        }
    }

    fn identity(&self) -> (u32, u64) {
        (self.word(0) as u32, self.word(8))
    }

    pub(super) fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    pub(super) fn user_registers(&self) -> u64 {
        self.word(USER_REGISTERS)
    }

    /// Whether it was recorded with `-k mono`.
    pub fn is_monotonic(&self) -> bool {
        self.word(FLAGS) & USE_CLOCK_ID != 0
            && (self.word(88) >> 32) as i32 == libc::CLOCK_MONOTONIC
    }

    pub fn has_times(&self) -> bool {
        self.has(field::TIME)
    }

    pub fn has_call_chains(&self) -> bool {
        self.has(field::CALLCHAIN)
    }

    /// How many bytes of the stack each sample copies, if any.
    pub fn stack_copy_size(&self) -> Option<u32> {
        (self.has(field::STACK_USER) && self.has(field::REGS_USER) && self.has_call_chains())
            .then(|| self.word(USER_STACK_SIZE) as u32)
    }

    /// Whether its copies of the stack are taken later than its registers. A precise event has the
    /// processor note the registers by itself, and interrupt the program only some instructions
    /// afterwards.
    pub fn has_stale_registers(&self) -> bool {
        self.stack_copy_size().is_some()
            && self.word(FLAGS) & PRECISE_IP != 0
            && self.identity().0 != SOFTWARE
    }

    /// The most frames that the kernel puts in a chain, or 0 for the system's default.
    pub fn max_stack(&self) -> usize {
        (self.word(104) >> 32) as u16 as usize
    }

    /// Whether samples stand for different amounts: the kernel tunes a counter's period to reach a
    /// frequency.
    pub fn needs_weights(&self) -> bool {
        self.word(FLAGS) & FREQUENCY != 0 && self.has(field::PERIOD) && !self.is_clock()
    }

    fn is_clock(&self) -> bool {
        matches!(self.identity(), (SOFTWARE, 0 | 1))
    }

    /// The intended nanoseconds between samples, where that is known.
    pub fn interval(&self) -> Option<u64> {
        match self.word(16) {
            frequency if self.word(FLAGS) & FREQUENCY != 0 => {
                1_000_000_000u64.checked_div(frequency)
            }
            period => self.is_clock().then_some(period),
        }
    }

    /// Describes samples whose stack copies have been turned into call chains.
    pub fn drop_stack_copies(&mut self) {
        if self.stack_copy_size().is_some() {
            self.sample_type &= !(field::STACK_USER | field::REGS_USER);
            self.set_word(SAMPLE_TYPE, self.sample_type);
            self.set_word(FLAGS, self.word(FLAGS) & !EXCLUDE_CALLCHAIN_USER);
            self.set_word(USER_REGISTERS, 0);
            self.set_word(USER_STACK_SIZE, self.word(USER_STACK_SIZE) >> 32 << 32);
        }
    }

    fn trailer_fields(&self) -> impl DoubleEndedIterator<Item = u64> {
        TRAILER
            .into_iter()
            .filter(|&field| self.has(field) && self.word(FLAGS) & SAMPLE_ID_ALL != 0)
    }

    fn trailer_field(&self, record: &Record, wanted: u64) -> Option<u64> {
        let from_end = self
            .trailer_fields()
            .rev()
            .position(|field| field == wanted)?;
        Cursor::new(&record.bytes[record.bytes.len().checked_sub(8 * (from_end + 1))?..]).u64()
    }

    fn sample_field(&self, record: &Record, wanted: u64) -> Option<u64> {
        let leading = [
            field::IDENTIFIER,
            field::IP,
            field::TID,
            field::TIME,
            field::ADDR,
            field::ID,
        ];
        let position = leading
            .into_iter()
            .filter(|&field| self.has(field))
            .position(|field| field == wanted)?;
        let mut body = record.body();
        body.take(8 * position as u64)?;
        body.u64()
    }

    fn field(&self, record: &Record, wanted: u64) -> Option<u64> {
        if record.kind == kind::SAMPLE {
            self.sample_field(record, wanted)
        } else {
            self.trailer_field(record, wanted)
        }
    }

    pub(super) fn trailer_size(&self) -> usize {
        8 * self.trailer_fields().count()
    }

    /// A trailer with zero ids, which stand for the first event.
    pub(super) fn trailer(&self, pid: u32, time: u64) -> Vec<u8> {
        let value = |field| match field {
            field::TID => u64::from(pid) << 32 | u64::from(pid),
            field::TIME => time,
            _ => 0,
        };
        self.trailer_fields()
            .flat_map(|field| value(field).to_le_bytes())
            .collect()
    }
}

/// Never empty.
#[derive(Clone, Debug)]
pub struct Events {
    list: Vec<Event>,
    by_id: FxHashMap<u64, usize>,
}

impl Events {
    pub(super) fn new(list: Vec<Event>) -> Option<Self> {
        let by_id = list
            .iter()
            .enumerate()
            .flat_map(|(index, event)| event.ids.iter().map(move |&id| (id, index)))
            .collect();
        (!list.is_empty()).then_some(Self { list, by_id })
    }

    pub fn all(&self) -> &[Event] {
        &self.list
    }

    pub fn all_mut(&mut self) -> &mut [Event] {
        &mut self.list
    }

    /// perf sees to it that all events keep their id in the same place.
    pub(super) fn index_of(&self, record: &Record) -> usize {
        let [first, _, ..] = &self.list[..] else {
            return 0;
        };
        let id = first.field(
            record,
            if first.has(field::IDENTIFIER) {
                field::IDENTIFIER
            } else {
                field::ID
            },
        );
        id.and_then(|id| self.by_id.get(&id).copied()).unwrap_or(0)
    }

    /// `None` for a record that has no place in time.
    pub fn time_of(&self, record: &Record) -> Option<u64> {
        let time = (record.kind < kind::HEADER_ATTR)
            .then(|| self.list[self.index_of(record)].field(record, field::TIME))?;
        time.filter(|&time| time != 0 && time != u64::MAX)
    }
}
