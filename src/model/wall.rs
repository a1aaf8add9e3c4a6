//! What reading a thread shows for a wall-clock profile.

use rustc_hash::FxHashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Address, Tid, Time};
use crate::sys::procfs::BlockedCall;

/// What a thread has done for some time.
#[derive(Debug, Serialize, Deserialize)]
pub struct WallSample {
    pub tid: Tid,
    pub time: Time,
    pub elapsed: Duration,
    pub observation: ThreadObservation,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ThreadObservation {
    /// The thread is on a processor, or waits for one. Its stack cannot be read from outside.
    Running,
    Blocked(BlockedThread),
    /// The thread is still, or again, where it was last seen blocked.
    Unmoved,
    /// The thread has ended, and no more samples follow.
    Gone,
    /// The thread has waited too briefly for any poll to see where.
    BlockedUnseen,
}

/// How the JVM's Java threads have changed. Ids are those of its own namespace.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JavaThreadChanges {
    pub layout: Option<JavaThreadLayout>,
    /// For each thread, the address of its `JavaThread`, or `None` if it has none any more.
    pub changes: Vec<(Tid, Option<Address>)>,
}

/// Where a `JavaThread` has the words that we read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JavaThreadLayout {
    pub stack_base: u16,
    pub current_pending_monitor: u16,
    pub last_java_sp: u16,
    pub last_java_pc: u16,
    pub last_java_fp: u16,
}

/// The Java frame from which a thread has called native code, as the JVM notes it. Its `pc` and its
/// `fp` may be null.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JavaFrameAnchor {
    pub sp: Address,
    pub pc: Address,
    pub fp: Address,
}

/// The kernel tells no register of such a thread but these two.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockedThread {
    pub sp: Address,
    pub pc: Address,
    /// The thread waits to enter a `synchronized` block.
    pub is_on_monitor: bool,
    pub anchor: Option<JavaFrameAnchor>,
    /// The agent lists the threads that may run Java code, and this one is not among them.
    pub runs_no_java: bool,
    /// From `sp` up.
    pub stack: Vec<u8>,
    /// The stack may go on beyond the copy.
    pub is_full: bool,
}

impl BlockedThread {
    /// Only the innermost frame is known, and the gap above it will be marked.
    pub fn without_stack(call: BlockedCall) -> Self {
        Self {
            sp: call.stack_pointer,
            pc: call.instruction_pointer,
            is_on_monitor: false,
            anchor: None,
            runs_no_java: false,
            stack: Vec::new(),
            is_full: true,
        }
    }

    pub fn call(&self) -> BlockedCall {
        BlockedCall {
            stack_pointer: self.sp,
            instruction_pointer: self.pc,
        }
    }
}

impl JavaThreadChanges {
    /// The changes that turn one list of threads into another.
    pub fn between(
        earlier: &FxHashMap<Tid, Address>,
        now: &FxHashMap<Tid, Address>,
    ) -> Vec<(Tid, Option<Address>)> {
        let ended = earlier.keys().filter(|tid| !now.contains_key(tid));
        let started = now
            .iter()
            .filter(|&(tid, address)| earlier.get(tid) != Some(address));
        ended
            .map(|&tid| (tid, None))
            .chain(started.map(|(&tid, &address)| (tid, Some(address))))
            .collect()
    }
}
