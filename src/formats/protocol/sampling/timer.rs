//! The timer's samples. A signal handler makes them, so they are plain little-endian words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::bytes::Cursor;
use crate::base::machine::Machine;
use crate::base::{Address, Tid, Time};

/// The most bytes of a stack that one message holds.
pub const LARGEST_TIMER_COPY: u32 = 256 << 10;

pub const REGISTER_COUNT: usize = Machine::HOST.sampled_registers().len();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerConfig {
    /// How much of a thread's CPU time lies between two samples.
    pub period: Duration,
    pub stack_size: u32,
}

/// Asks for copies of one thread's stack. They come as the timer's samples do, but stand for no periods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeepCopyRequest {
    /// In the JVM's own namespace.
    pub tid: Tid,
    /// No copy is made while the stack pointer is above this. Null ends the copies.
    pub highest_sp: Address,
    pub period: Duration,
}

/// The start of a message. A word for each of [`Machine::sampled_registers`] follows, then any
/// [`VirtualCopy`](crate::model::VirtualCopy), and then the stack. A message that ends here tells of time that no sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerSample {
    /// In the JVM's own namespace.
    pub tid: Tid,
    pub time: Time,
    /// How many periods the sample stands for. The kernel checks timers only on its tick.
    pub periods: u64,
    /// How many periods' samples have found no room in the socket since the last that did.
    pub lost: u64,
    /// The stack goes on beyond the copy.
    pub is_full: bool,
    /// How many bytes the copy of a virtual thread has.
    pub mounted_size: u64,
}

impl TimerSample {
    /// Allocates nothing, so a signal handler may call it.
    pub fn to_words(self) -> [[u8; 8]; 6] {
        let (tid, is_full) = (self.tid.0.into(), self.is_full.into());
        [
            tid,
            self.time.0,
            self.periods,
            self.lost,
            is_full,
            self.mounted_size,
        ]
        .map(u64::to_le_bytes)
    }

    pub fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(Self {
            tid: Tid(cursor.u64()?.try_into().ok()?),
            time: Time(cursor.u64()?),
            periods: cursor.u64()?,
            lost: cursor.u64()?,
            is_full: cursor.u64()? != 0,
            mounted_size: cursor.u64()?,
        })
    }
}
