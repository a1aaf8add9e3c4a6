//! Describing an event: to the kernel, which is to sample it, or in a recording that we write.

use std::mem::offset_of;

use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER5, perf_event_attr};

use super::Counter;

// The bindings have no names for the unions of an attr, or for its word of bit fields.
pub(super) const SAMPLE_PERIOD_OR_FREQ: usize = offset_of!(perf_event_attr, __bindgen_anon_1);
const WAKEUP_WATERMARK: usize = offset_of!(perf_event_attr, __bindgen_anon_2);
pub(super) const CONFIG2: usize = offset_of!(perf_event_attr, __bindgen_anon_4);
pub(super) const FLAGS: usize = offset_of!(perf_event_attr, _bitfield_1);

/// The events of a recording that we have written hold this in `config2`.
pub(super) const OWN_EVENT: u64 = u64::from_le_bytes(*b"JITPROF1");

/// The bit fields of an attr.
pub mod flag {
    pub const DISABLED: u64 = 1;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQ: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const PRECISE_IP: u64 = 0b11 << 15;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const BUILD_ID: u64 = 1 << 34;
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Once in this many counts.
    Period(u64),
    /// The kernel tunes the period to give this many samples a second.
    Frequency(u64),
}

/// The fields of a `perf_event_attr` that we set. Every record of such an event has a time on
/// `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug)]
pub struct EventSpec {
    pub counter: Counter,
    pub rate: Rate,
    pub sample_type: u32,
    pub flags: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub wakeup_watermark: u32,
    /// The spec describes an event of our own recording, and is not for the kernel.
    pub is_own: bool,
}

impl EventSpec {
    pub fn new(counter: Counter, rate: Rate) -> Self {
        Self {
            counter,
            rate,
            sample_type: 0,
            flags: 0,
            sample_regs_user: 0,
            sample_stack_user: 0,
            wakeup_watermark: 0,
            is_own: false,
        }
    }

    /// We use the smallest attr that has our fields, since perf refuses one larger than it knows.
    pub fn to_bytes(self) -> Vec<u8> {
        let mut flags = self.flags | flag::USE_CLOCKID | flag::SAMPLE_ID_ALL;
        let rate = match self.rate {
            Rate::Period(period) => period,
            Rate::Frequency(frequency) => {
                flags |= flag::FREQ;
                frequency
            }
        };
        let words = [
            (offset_of!(perf_event_attr, config), self.counter.config),
            (SAMPLE_PERIOD_OR_FREQ, rate),
            (
                offset_of!(perf_event_attr, sample_type),
                self.sample_type.into(),
            ),
            (FLAGS, flags),
            (CONFIG2, if self.is_own { OWN_EVENT } else { 0 }),
            (
                offset_of!(perf_event_attr, sample_regs_user),
                self.sample_regs_user,
            ),
        ];
        let half_words = [
            (offset_of!(perf_event_attr, type_), self.counter.kind),
            (offset_of!(perf_event_attr, size), PERF_ATTR_SIZE_VER5),
            (WAKEUP_WATERMARK, self.wakeup_watermark),
            (
                offset_of!(perf_event_attr, sample_stack_user),
                self.sample_stack_user,
            ),
            (
                offset_of!(perf_event_attr, clockid),
                libc::CLOCK_MONOTONIC as u32,
            ),
        ];

        let mut bytes = vec![0; PERF_ATTR_SIZE_VER5 as usize];
        for (offset, value) in words {
            bytes[offset..][..8].copy_from_slice(&value.to_le_bytes());
        }
        for (offset, value) in half_words {
            bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    }
}
