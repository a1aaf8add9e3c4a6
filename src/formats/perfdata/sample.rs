//! Sample records.

use std::ops::Range;

use perf_event_open_sys::bindings::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER, PERF_FORMAT_GROUP, PERF_FORMAT_ID,
    PERF_FORMAT_LOST, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING,
    PERF_RECORD_MISC_USER, PERF_SAMPLE_ADDR, PERF_SAMPLE_BRANCH_COUNTERS,
    PERF_SAMPLE_BRANCH_HW_INDEX, PERF_SAMPLE_BRANCH_STACK, PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_CPU,
    PERF_SAMPLE_ID, PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP, PERF_SAMPLE_PERIOD, PERF_SAMPLE_RAW,
    PERF_SAMPLE_READ, PERF_SAMPLE_REGS_USER, PERF_SAMPLE_STACK_USER, PERF_SAMPLE_STREAM_ID,
    PERF_SAMPLE_TID, PERF_SAMPLE_TIME, perf_branch_entry,
};

use super::deferred::PERF_CONTEXT_USER_DEFERRED;
use super::record::{HEADER_SIZE, LARGEST_RECORD, build_record};
use super::{Cookie, EventAttr, EventAttrs, PerfRecord};
use crate::base::bytes::Cursor;
use crate::base::{Address, Pid, Tid, Time};

/// The kernel's number for an open event, or for one thread's copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub u64);

pub struct SampleRecord<'a> {
    /// The event that was opened, and the copy of it that took the sample.
    pub identifier: EventId,
    pub stream_id: EventId,
    pub cpu: u32,
    /// The position of its event among the recording's.
    pub event: usize,
    pub pid: Pid,
    pub tid: Tid,
    pub time: Time,
    pub period: u64,
    pub ip: Address,
    pub record: PerfRecord<'a>,
    /// The entries of the call chain, context entries included.
    chain: &'a [u8],
    /// The raw data, without its size.
    pub raw: &'a [u8],
    /// The user-space registers that the sample holds, and a word for each of them.
    pub register_mask: u64,
    pub registers: &'a [u8],
    /// A copy of the user stack, from the stack pointer up.
    pub stack: &'a [u8],
    /// The kernel copied as much of the stack as the record has room for.
    pub is_stack_copy_full: bool,
    /// Where in the record the chain is, and where the registers and the stack are.
    chain_span: Range<usize>,
    copy_span: Range<usize>,
}

impl<'a> SampleRecord<'a> {
    /// The first field of a sample, for one that is known to start with its event's id.
    pub fn identifier_of(record: &PerfRecord) -> Option<EventId> {
        record.body().u64().map(EventId)
    }

    /// `None` if the record is too short for its event's fields.
    pub fn parse(events: &EventAttrs, record: &PerfRecord<'a>) -> Option<Self> {
        let position = events.position_of(record);
        let event = &events.all()[position];
        let mut body = record.body();
        let word = |body: &mut Cursor, field| {
            if event.has(field) {
                body.u64()
            } else {
                Some(0)
            }
        };
        let offset_of = |body: &Cursor| record.bytes.len() - body.rest().len();

        let identifier = word(&mut body, PERF_SAMPLE_IDENTIFIER)?;
        let ip = word(&mut body, PERF_SAMPLE_IP)?;
        let pid_and_tid = word(&mut body, PERF_SAMPLE_TID)?;
        let time = word(&mut body, PERF_SAMPLE_TIME)?;
        word(&mut body, PERF_SAMPLE_ADDR)?;
        word(&mut body, PERF_SAMPLE_ID)?;
        let stream_id = word(&mut body, PERF_SAMPLE_STREAM_ID)?;
        let cpu = word(&mut body, PERF_SAMPLE_CPU)?;
        let period = word(&mut body, PERF_SAMPLE_PERIOD)?;
        skip_counter_values(&mut body, event)?;

        let chain_start = offset_of(&body);
        let chain_length = word(&mut body, PERF_SAMPLE_CALLCHAIN)?;
        let chain = body.take(chain_length.checked_mul(8)?)?;
        let chain_span = chain_start..offset_of(&body);
        let raw = take_raw_data(&mut body, event)?;
        skip_branches(&mut body, event)?;

        let copy_start = offset_of(&body);
        // A kernel thread has no user-space registers, and says so by an ABI of 0.
        let abi = word(&mut body, PERF_SAMPLE_REGS_USER)?;
        let register_mask = if abi == 0 {
            0
        } else {
            event.sample_regs_user()
        };
        let registers = body.take(8 * u64::from(register_mask.count_ones()))?;
        let room_size = word(&mut body, PERF_SAMPLE_STACK_USER)?;
        let room = body.take(room_size)?;
        let dyn_size = if room.is_empty() { 0 } else { body.u64()? };

        let mut sample = Self {
            identifier: EventId(identifier),
            stream_id: EventId(stream_id),
            cpu: cpu as u32,
            event: position,
            pid: Pid(pid_and_tid as u32),
            tid: Tid((pid_and_tid >> 32) as u32),
            time: Time(time),
            period,
            ip: Address(ip),
            record: *record,
            chain,
            raw,
            register_mask,
            registers,
            stack: room.get(..usize::try_from(dyn_size).ok()?)?,
            is_stack_copy_full: dyn_size == room_size,
            chain_span,
            copy_span: copy_start..offset_of(&body),
        };
        if event.has_fields_in_raw_data() {
            sample.take_fields_from_raw_data()?;
        }
        Some(sample)
    }

    /// A newer perf has a BPF program write its off-CPU samples. The usual fields then describe
    /// that program, and the raw data describes the thread that has waited.
    fn take_fields_from_raw_data(&mut self) -> Option<()> {
        let mut raw = Cursor::new(self.raw);
        self.pid = Pid(raw.u32()?);
        self.tid = Tid(raw.u32()?);
        self.period = raw.u64()?;
        let chain_length = raw.u64()?;
        self.chain = raw.take(chain_length.checked_mul(8)?)?;
        let leaf = Cursor::new(self.user_chain()).u64();
        self.ip = leaf.map_or(Address::NULL, Address);
        self.record.misc = PERF_RECORD_MISC_USER;
        Some(())
    }

    /// If the user-space part of its chain is in a record of its own, that record's cookie.
    pub fn deferred_cookie(&self) -> Option<Cookie> {
        match *self.chain.as_chunks().0 {
            [.., context, cookie] if u64::from_le_bytes(context) == PERF_CONTEXT_USER_DEFERRED => {
                Some(Cookie(u64::from_le_bytes(cookie)))
            }
            _ => None,
        }
    }

    /// The kernel's part of the call chain, as little-endian addresses, leaf first.
    pub fn kernel_chain(&self) -> &'a [u8] {
        self.chain_in_context(PERF_CONTEXT_KERNEL)
    }

    pub fn user_chain(&self) -> &'a [u8] {
        self.chain_in_context(PERF_CONTEXT_USER)
    }

    /// Between its addresses, a chain has entries that say whose addresses follow.
    fn chain_in_context(&self, context: u64) -> &'a [u8] {
        let entries: &[[u8; 8]] = self.chain.as_chunks().0;
        let Some(position) = entries
            .iter()
            .position(|&entry| entry == context.to_le_bytes())
        else {
            return &[];
        };
        let following = &entries[position + 1..];
        let is_address = |entry: &&[u8; 8]| u64::from_le_bytes(**entry) < PERF_CONTEXT_MAX;
        following[..following.iter().take_while(is_address).count()].as_flattened()
    }

    /// Makes this sample anew in `out`, with as much of `user_chain` as fits, and with or without
    /// its stack copy.
    pub fn rewrite(&self, user_chain: &[Address], keeps_copy: bool, out: &mut Vec<u8>) {
        let bytes = self.record.bytes;
        let before = &bytes[HEADER_SIZE..self.chain_span.start];
        let between = &bytes[self.chain_span.end..self.copy_span.start];
        let after = if keeps_copy {
            &bytes[self.copy_span.start..]
        } else {
            &bytes[self.copy_span.end..]
        };

        let mut entries = chain_entries(self.kernel_chain(), user_chain);
        let size_without_entries = HEADER_SIZE + before.len() + 8 + between.len() + after.len();
        entries.truncate(LARGEST_RECORD.saturating_sub(size_without_entries) / 8 * 8);
        let length = (entries.len() as u64 / 8).to_le_bytes();

        let parts = [before, &length, &entries, between, after];
        if build_record(out, self.record.kind, self.record.misc, &parts).is_none() {
            bytes.clone_into(out);
        }
    }
}

/// The entries of a call chain that has these two parts.
pub(super) fn chain_entries(kernel_chain: &[u8], user_chain: &[Address]) -> Vec<u8> {
    let mut entries = Vec::with_capacity(kernel_chain.len() + 8 * (user_chain.len() + 2));
    if !kernel_chain.is_empty() {
        entries.extend(PERF_CONTEXT_KERNEL.to_le_bytes());
        entries.extend(kernel_chain);
    }
    if !user_chain.is_empty() {
        entries.extend(PERF_CONTEXT_USER.to_le_bytes());
        for address in user_chain {
            entries.extend(address.0.to_le_bytes());
        }
    }
    entries
}

fn count_bits(word: u64, bits: u32) -> u64 {
    (word & u64::from(bits)).count_ones().into()
}

fn skip_counter_values(body: &mut Cursor, event: &EventAttr) -> Option<()> {
    if event.has(PERF_SAMPLE_READ) {
        let format = event.read_format();
        let is_group = format & u64::from(PERF_FORMAT_GROUP) != 0;
        let values = if is_group { body.u64()? } else { 1 };
        let times = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
        body.take(8 * count_bits(format, times))?;
        let words_per_value = 1 + count_bits(format, PERF_FORMAT_ID | PERF_FORMAT_LOST);
        body.take(values.checked_mul(8 * words_per_value)?)?;
    }
    Some(())
}

fn take_raw_data<'a>(body: &mut Cursor<'a>, event: &EventAttr) -> Option<&'a [u8]> {
    if !event.has(PERF_SAMPLE_RAW) {
        return Some(&[]);
    }
    let size = body.u32()?;
    body.take(size.into())
}

/// Changes the address of a sample that we have written.
pub fn set_own_address(record: &mut [u8], address: Address) {
    // The address follows the event's identifier.
    let offset = HEADER_SIZE + size_of::<u64>();
    if let Some(field) = record.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
        *field = address.0.to_le_bytes();
    }
}

fn skip_branches(body: &mut Cursor, event: &EventAttr) -> Option<()> {
    if event.has(PERF_SAMPLE_BRANCH_STACK) {
        let format = event.branch_sample_type();
        let branches = body.u64()?;
        body.take(8 * count_bits(format, PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let counter_size = 8 * count_bits(format, PERF_SAMPLE_BRANCH_COUNTERS);
        body.take(branches.checked_mul(size_of::<perf_branch_entry>() as u64 + counter_size)?)?;
    }
    Some(())
}
