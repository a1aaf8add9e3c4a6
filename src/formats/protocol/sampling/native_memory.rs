//! The messages about `malloc`, `mmap` and their kin.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Address, Tid, Time};
use crate::model::{NativeBlock, NativeRelease};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NativeMemoryConfig {
    /// The mean number of bytes that are allocated between two samples.
    pub interval: u32,
    /// The interval grows for a place that would have more samples than this in a second.
    pub highest_rate: Option<u32>,
    /// The agent is to tell when sampled blocks are freed, and how much memory is resident.
    pub follows_blocks: bool,
    /// How long an event may wait in the agent.
    pub round: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NativeEvent {
    Allocation(NativeAllocation),
    /// The time is from before the call, so no later block at that address is older.
    Release(Time, NativeRelease),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NativeAllocation {
    /// In the JVM's own namespace.
    pub tid: Tid,
    pub time: Time,
    pub block: NativeBlock,
    /// How many bytes the sample stands for.
    pub weight: u64,
    /// The caller's registers, as they are when the call returns.
    pub pc: Address,
    pub sp: Address,
    pub fp: Address,
    /// How many bytes the copy of a virtual thread has.
    pub mounted_size: u32,
    /// The stack goes on beyond the copy.
    pub is_full: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NativeRecord {
    pub event: NativeEvent,
    /// For an allocation, any [`VirtualCopy`](crate::model::VirtualCopy), and then the stack.
    #[serde(with = "serde_bytes")]
    pub copy: Vec<u8>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NativeBatch {
    pub records: Vec<NativeRecord>,
    /// How many events have found no room in the agent since the last batch.
    pub lost: u64,
}
