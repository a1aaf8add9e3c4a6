//! Sample records.

use std::ops::Range;

use super::event::field;
use super::{
    CPU_MODE_KERNEL, CPU_MODE_MASK, CPU_MODE_USER, Events, RECORD_HEADER_SIZE, Record, build_record,
};
use crate::base::bytes::Cursor;

/// Entries of a call chain from this value up say whose addresses follow.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const USER_CONTEXT: u64 = -512i64 as u64;
const KERNEL_CONTEXT: u64 = -128i64 as u64;

// Bits of `read_format` and `branch_sample_type`.
const READ_TIMES: u64 = 0b11;
const READ_PER_VALUE: u64 = 0b1_0100;
const READ_GROUP: u64 = 1 << 3;
const BRANCH_HARDWARE_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// Addresses, leaf first.
#[derive(Clone, Copy, Default)]
pub struct Chain<'a>(&'a [[u8; 8]]);

impl Chain<'_> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = u64> + DoubleEndedIterator + Clone {
        self.0.iter().copied().map(u64::from_le_bytes)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Its first stretch of the kernel's addresses, and its first of the user's.
    fn parts(self) -> [Self; 2] {
        let (mut parts, mut rest) = ([None; 2], self.0);
        while let Some((&context, after)) = rest.split_first() {
            let length = Self(after)
                .iter()
                .position(|entry| entry >= FIRST_CONTEXT)
                .unwrap_or(after.len());
            if let Some(part) = [KERNEL_CONTEXT, USER_CONTEXT]
                .iter()
                .position(|&known| known == u64::from_le_bytes(context))
            {
                parts[part].get_or_insert(Self(&after[..length]));
            }
            rest = &after[length..];
        }
        parts.map(Option::unwrap_or_default)
    }
}

/// The user-space registers that a sample holds.
#[derive(Clone, Copy)]
pub struct Registers<'a> {
    mask: u64,
    /// A word for each bit of the mask.
    values: &'a [u8],
}

impl<'a> Registers<'a> {
    pub fn new(mask: u64, values: &'a [u8]) -> Self {
        Self { mask, values }
    }

    /// By perf's number for it.
    pub fn get(&self, number: u32) -> Option<u64> {
        if self.mask >> number & 1 == 0 {
            return None;
        }
        let position = (self.mask & ((1 << number) - 1)).count_ones();
        Cursor::new(self.values.get(8 * position as usize..)?).u64()
    }
}

pub struct Sample<'a> {
    /// Its index among the recording's events.
    pub event: usize,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub period: u64,
    pub ip: u64,
    pub kernel_chain: Chain<'a>,
    pub user_chain: Chain<'a>,
    /// A copy of the user stack, from the stack pointer up.
    pub stack: &'a [u8],
    /// The kernel copied as much of the stack as the record has room for.
    pub is_stack_copy_full: bool,
    pub registers: Registers<'a>,
    record: Record<'a>,
    /// Where in the record the chain is, and where the registers and the stack are.
    chain_span: Range<usize>,
    copy_span: Range<usize>,
}

impl<'a> Sample<'a> {
    /// `None` if the record is too short for its event's fields.
    pub fn parse(events: &Events, record: &Record<'a>) -> Option<Self> {
        let index = events.index_of(record);
        let event = &events.all()[index];
        let mut body = record.body();
        let mut word = |field| {
            if event.has(field) {
                body.u64()
            } else {
                Some(0)
            }
        };
        let (_, ip, thread, time) = (
            word(field::IDENTIFIER)?,
            word(field::IP)?,
            word(field::TID)?,
            word(field::TIME)?,
        );
        let _ = (
            word(field::ADDR)?,
            word(field::ID)?,
            word(field::STREAM_ID)?,
            word(field::CPU)?,
        );
        let period = word(field::PERIOD)?;
        let position = |body: &Cursor| record.bytes.len() - body.rest().len();

        if event.has(field::READ) {
            let format = event.word(32);
            let values = if format & READ_GROUP != 0 {
                body.u64()?
            } else {
                1
            };
            body.take(8 * u64::from((format & READ_TIMES).count_ones()))?;
            body.take(
                values.checked_mul(8 + 8 * u64::from((format & READ_PER_VALUE).count_ones()))?,
            )?;
        }
        let chain_start = position(&body);
        let entries = if event.has(field::CALLCHAIN) {
            body.u64()?
        } else {
            0
        };
        let [kernel_chain, user_chain] =
            Chain(body.take(entries.checked_mul(8)?)?.as_chunks().0).parts();
        let chain_span = chain_start..position(&body);
        if event.has(field::RAW) {
            let size = body.u32()?;
            body.take(size.into())?;
        }
        if event.has(field::BRANCH_STACK) {
            let (format, branches) = (event.word(72), body.u64()?);
            body.take(if format & BRANCH_HARDWARE_INDEX != 0 {
                8
            } else {
                0
            })?;
            body.take(branches.checked_mul(if format & BRANCH_COUNTERS != 0 {
                32
            } else {
                24
            })?)?;
        }
        let copy_start = position(&body);
        let register_mask = if event.has(field::REGS_USER) && body.u64()? != 0 {
            event.user_registers()
        } else {
            0
        };
        let registers = body.take(8 * u64::from(register_mask.count_ones()))?;
        let reserved = if event.has(field::STACK_USER) {
            body.u64()?
        } else {
            0
        };
        let stack = body.take(reserved)?;
        let stack = if reserved == 0 {
            stack
        } else {
            stack.get(..usize::try_from(body.u64()?).ok()?)?
        };

        Some(Self {
            event: index,
            pid: thread as u32,
            tid: (thread >> 32) as u32,
            time,
            period,
            ip,
            kernel_chain,
            user_chain,
            stack,
            is_stack_copy_full: stack.len() as u64 == reserved,
            registers: Registers::new(register_mask, registers),
            record: *record,
            chain_span,
            copy_span: copy_start..position(&body),
        })
    }

    pub fn is_in_user_space(&self) -> bool {
        self.record.misc & CPU_MODE_MASK == CPU_MODE_USER
    }

    /// An address inside each kernel frame, leaf first.
    pub fn kernel_positions(&self) -> impl Iterator<Item = u64> {
        let lone_ip = (self.kernel_chain.is_empty()
            && self.record.misc & CPU_MODE_MASK == CPU_MODE_KERNEL)
            .then_some(self.ip);
        self.kernel_chain
            .iter()
            .chain(lone_ip)
            .enumerate()
            .map(|(depth, address)| address.wrapping_sub(u64::from(depth > 0)))
    }

    /// Makes this sample anew in `out`, with as much of `user_chain` as fits, and with or without
    /// its stack copy.
    pub fn rewrite(&self, user_chain: &[u64], keep_copy: bool, out: &mut Vec<u8>) {
        let bytes = self.record.bytes;
        let before = &bytes[RECORD_HEADER_SIZE..self.chain_span.start];
        let between = &bytes[self.chain_span.end..self.copy_span.start];
        let after = &bytes[if keep_copy {
            self.copy_span.start
        } else {
            self.copy_span.end
        }..];

        let mut chain = Vec::with_capacity(3 + self.kernel_chain.len() + user_chain.len());
        chain.push(0);
        chain.extend(
            (!self.kernel_chain.is_empty())
                .then_some(KERNEL_CONTEXT)
                .into_iter()
                .chain(self.kernel_chain.iter()),
        );
        chain.extend(
            (!user_chain.is_empty())
                .then_some(USER_CONTEXT)
                .iter()
                .chain(user_chain),
        );
        chain.truncate(
            (usize::from(u16::MAX) - 15)
                .saturating_sub(before.len() + between.len() + after.len())
                .max(8)
                / 8,
        );
        chain[0] = chain.len() as u64 - 1;

        let chain: Vec<_> = chain.into_iter().map(u64::to_le_bytes).collect();
        if build_record(
            out,
            self.record.kind,
            self.record.misc,
            &[before, chain.as_flattened(), between, after],
        )
        .is_none()
        {
            bytes.clone_into(out);
        }
    }
}
