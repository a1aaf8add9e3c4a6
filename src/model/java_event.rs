//! What only the JVM can tell: allocations, waits for locks, and which virtual thread runs where.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Address, Tid};
use crate::model::ThreadState;

/// A stack with this many frames may have had more.
pub const DEEPEST_JAVA_STACK: usize = 2048;

/// A frame as JVMTI gives it. The meta file's table of interpreted methods names it, so the agent
/// need not ask the JVM for any name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JavaFrame {
    /// The frame's `Method*`.
    pub method: Address,
    /// The index of its bytecode. A native method has none.
    pub bci: Option<u16>,
}

/// The agent's number for a sampled object that it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub u64);

/// A class is given by its JVMTI signature.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JavaEventKind {
    Allocation {
        class: String,
        size: u64,
        interval: u32,
        /// The agent has taken one in this many of the JVM's samples.
        thinning: u32,
        object_id: Option<ObjectId>,
    },
    /// A wait for a lock, which has lasted `duration` so far. Short waits are sampled and long ones come in
    /// parts, so the event stands for another time, and for any number of waits.
    Wait {
        class: String,
        duration: Duration,
        stands_for: Duration,
        count: f64,
    },
    /// The thread holds a lock, for which others have waited this long in all. Without a stack, the holder is unknown.
    Holding {
        class: String,
        delay: Duration,
        /// The event counts for the spans of this waiter, or for those that it states if the waiter is on no carrier.
        waiter: Option<Tid>,
    },
    /// The thread waits for a lock that the thread of the next such event holds. The last waits for the first.
    Deadlocked {
        class: String,
        thread: String,
        position: u8,
        count: u8,
    },
    /// A virtual thread is on no carrier. It stands for others too, so `elapsed` is the time of them all.
    Unmounted {
        state: ThreadState,
        elapsed: Duration,
    },
    /// A virtual thread begins to run on the carrier, with the stack that it had when it yielded.
    Mount,
    Unmount,
}

impl JavaEventKind {
    /// Shortens a part of a long wait. A sample of short waits stands for others too, and stays as it is.
    pub fn count_at_most(&mut self, time: Duration) {
        if let Self::Wait {
            duration,
            stands_for,
            ..
        } = self
            && stands_for <= duration
        {
            *stands_for = time.min(*stands_for);
        }
    }

    /// How many bytes its texts have.
    pub fn text_size(&self) -> usize {
        match self {
            Self::Allocation { class, .. }
            | Self::Wait { class, .. }
            | Self::Holding { class, .. } => class.len(),
            Self::Deadlocked { class, thread, .. } => class.len() + thread.len(),
            Self::Unmounted { .. } | Self::Mount | Self::Unmount => 0,
        }
    }
}
