//! What only the JVM can tell: allocations, waits for locks, and which virtual thread runs where.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Address;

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
#[derive(Debug, Serialize, Deserialize)]
pub enum JavaEventKind {
    Allocation {
        class: String,
        size: u64,
        interval: u32,
        /// The agent has taken one in this many of the JVM's samples.
        thinning: u32,
        object_id: Option<ObjectId>,
    },
    /// Short waits are sampled, so that one can stand for more than its own `duration`.
    Wait {
        class: String,
        duration: Duration,
        stands_for: Duration,
    },
    /// A virtual thread begins to run on the carrier, with the stack that it had when it yielded.
    Mount,
    Unmount,
}
