//! The messages about allocations, waits for locks and virtual threads.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Tid, Time};
use crate::model::{JavaEventKind, JavaFrame, ObjectId, SpanContext};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JavaEventConfig {
    pub allocations: Option<AllocationConfig>,
    /// Waits for locks are wanted, if they last at least this long.
    pub lock_threshold: Option<Duration>,
    pub virtual_threads: bool,
    /// Virtual threads that are on no carrier are to be sampled, at most this often.
    pub unmounted_interval: Option<Duration>,
    pub deadlocks: bool,
    pub holders: bool,
    /// Each thread is to log its spans.
    pub spans: bool,
    /// Those of OpenTelemetry and of our Java library are among them, beside the calls of traced methods.
    pub library_spans: bool,
}

impl JavaEventConfig {
    pub fn is_any(&self) -> bool {
        *self != Self::default()
    }

    /// Whether the JVM's own threads make events, which must be passed on promptly.
    pub fn has_callbacks(&self) -> bool {
        self.allocations.is_some() || self.lock_threshold.is_some() || self.delays_samples()
    }

    /// Whether a sample can be understood only once all events up to its time have come.
    pub fn delays_samples(&self) -> bool {
        self.virtual_threads || self.spans
    }

    /// The config that serves both recordings. The JVM has one interval for allocations, so that of
    /// `self` wins.
    pub fn merge(self, other: Self) -> Self {
        let mut allocations = self.allocations.or(other.allocations);
        if let Some((merged, other)) = allocations.as_mut().zip(other.allocations) {
            merged.is_live |= other.is_live;
            merged.may_thin &= other.may_thin;
        }
        let thresholds = self.lock_threshold.into_iter().chain(other.lock_threshold);
        Self {
            allocations,
            lock_threshold: thresholds.min(),
            virtual_threads: self.virtual_threads || other.virtual_threads,
            unmounted_interval: self
                .unmounted_interval
                .into_iter()
                .chain(other.unmounted_interval)
                .min(),
            deadlocks: self.deadlocks || other.deadlocks,
            holders: self.holders || other.holders,
            spans: self.spans || other.spans,
            library_spans: self.library_spans || other.library_spans,
        }
    }

    pub fn is_live(&self) -> bool {
        self.allocations
            .is_some_and(|allocations| allocations.is_live)
    }

    pub fn holders_pause(&self) -> Option<Duration> {
        self.allocations?.holders_pause
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocationConfig {
    /// The mean number of bytes that a thread allocates between two samples.
    pub interval: u32,
    /// The agent may take fewer samples, to bound their cost.
    pub may_thin: bool,
    /// The agent is to tell which of the sampled objects survive.
    pub is_live: bool,
    /// It is also to find what holds them, and may stop the world for this long to do so.
    pub holders_pause: Option<Duration>,
}

/// `Stack` is the frames, innermost first, or what stands for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JavaEvent<Stack> {
    /// In the JVM's own namespace. For a virtual thread, this is its carrier.
    pub tid: Tid,
    pub time: Time,
    pub kind: JavaEventKind,
    pub stack: Stack,
    /// For a virtual thread that is on no carrier, a [`VirtualCopy`](crate::model::VirtualCopy) takes the place of `stack`.
    #[serde(with = "serde_bytes")]
    pub frozen: Vec<u8>,
    /// If the event is a virtual thread's, that thread's name, which may be empty.
    pub virtual_thread: Option<String>,
    /// The spans of a virtual thread that is on no carrier. Those of any other thread are in the log of its `tid`.
    pub spans: Option<SpanContext>,
}

impl<Stack> JavaEvent<Stack> {
    pub fn map_stack<Other>(self, convert: impl FnOnce(Stack) -> Other) -> JavaEvent<Other> {
        JavaEvent {
            tid: self.tid,
            time: self.time,
            kind: self.kind,
            stack: convert(self.stack),
            frozen: self.frozen,
            virtual_thread: self.virtual_thread,
            spans: self.spans,
        }
    }

    /// About how many bytes the event takes, apart from its stack.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + self.kind.text_size()
            + self.frozen.len()
            + self.virtual_thread.as_ref().map_or(0, String::len)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EventBatch {
    /// An event refers to its stack by its position here.
    pub stacks: Vec<Vec<JavaFrame>>,
    pub events: Vec<JavaEvent<u32>>,
    /// How many events have found no room in the agent since the last batch.
    pub lost: u64,
    /// Every earlier event is in this batch, or has been in an earlier one. Only a mount can be
    /// late.
    pub complete_until: Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectList {
    pub time: Time,
    pub ids: Vec<ObjectId>,
}
