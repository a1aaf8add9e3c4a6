//! What reading a thread shows for a wall-clock profile.

use rustc_hash::FxHashMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Address, Tid, Time};
use crate::model::{ContinuationLayout, ThreadState};
use crate::sys::procfs::BlockedCall;

/// What a thread has done for some time.
#[derive(Debug, Serialize, Deserialize)]
pub struct WallSample {
    pub tid: Tid,
    pub time: Time,
    pub elapsed: Duration,
    /// When `elapsed` ends. That is after `time` for the rest of a wait, which is dated by its last poll.
    pub end: Time,
    pub observation: ThreadObservation,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ThreadObservation {
    /// The thread is on a processor, or waits for one. Its stack cannot be read from outside.
    Running,
    Blocked(Box<BlockedThread>),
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
    pub thread_state: u16,
    /// What `thread_state` holds while the thread is in a native method.
    pub in_native: i32,
    /// `None` until the JVM has a carrier, and where no agent tells.
    pub continuations: Option<ContinuationLayout>,
}

/// The JVM is at a safepoint, or is stopping its threads for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    /// The state of the threads that it has stopped.
    pub state: ThreadState,
    /// The parts of the function in which a thread stops.
    pub stopping_code: Vec<Range<Address>>,
}

/// The JVM has waited for its threads to reach a safepoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SafepointWait {
    /// The JVM has certainly waited throughout this time, which may be empty.
    pub window: Range<Time>,
    /// How long it has waited, there and just around it.
    pub elapsed: Duration,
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
    pub is_page_fault: bool,
    pub is_in_native: bool,
    pub stall: Option<Stall>,
    /// A [`VirtualCopy`](super::VirtualCopy) of the virtual thread that it carries, if any.
    #[serde(with = "serde_bytes")]
    pub mounted: Vec<u8>,
    /// The thread waits to enter a `synchronized` block.
    pub is_on_monitor: bool,
    pub anchor: Option<JavaFrameAnchor>,
    /// The agent lists the threads that may run Java code, and this one is not among them.
    pub runs_no_java: bool,
    /// From `sp` up.
    #[serde(with = "serde_bytes")]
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
            is_page_fault: call.is_page_fault,
            is_in_native: false,
            stall: None,
            mounted: Vec::new(),
            is_on_monitor: false,
            anchor: None,
            runs_no_java: false,
            stack: Vec::new(),
            is_full: true,
        }
    }

    /// How many bytes its copies have.
    pub fn size(&self) -> usize {
        let stopping_code = self.stall.as_ref().map(|stall| &stall.stopping_code[..]);
        self.stack.len() + self.mounted.len() + stopping_code.map_or(0, size_of_val)
    }

    pub fn call(&self) -> BlockedCall {
        BlockedCall {
            is_page_fault: self.is_page_fault,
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
