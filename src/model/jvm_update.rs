//! What a JVM's agent has told, or a poll of one of its threads has shown.

use std::sync::Arc;
use std::time::Duration;

use crate::base::Time;
use crate::model::{
    HeldObjects, JavaEventKind, JavaFrame, NativeRelease, ObjectId, ResidentMemory, SafepointWait,
    SpanContext, Task, ThreadObservation,
};

pub struct JvmUpdate {
    pub task: Task,
    pub time: Time,
    pub content: UpdateContent,
}

pub enum UpdateContent {
    Wall {
        elapsed: Duration,
        end: Time,
        observation: ThreadObservation,
    },
    Event(JavaEventRecord),
    /// The update's time is the end of the window. The task is any of the JVM's.
    SafepointWait(SafepointWait),
    /// Sampled objects that have been collected. The task is any of the JVM's.
    Freed(Vec<ObjectId>),
    /// Sampled objects that were still reachable at the end. The task is any of the JVM's.
    Survivors(Vec<ObjectId>),
    /// The task is any of the JVM's.
    NativeRelease(NativeRelease),
    /// The task is any of the JVM's.
    Resident(ResidentMemory),
    /// The same, for those whose holders are known.
    Held(HeldObjects),
}

pub struct JavaEventRecord {
    pub kind: JavaEventKind,
    /// Innermost first.
    pub stack: Arc<[JavaFrame]>,
    /// For a virtual thread that is on no carrier, this [`VirtualCopy`](super::VirtualCopy) takes the place of `stack`.
    pub frozen: Vec<u8>,
    /// If the event is a virtual thread's, that one's name, which may be empty.
    pub virtual_thread: Option<String>,
    /// The spans of a virtual thread that is on no carrier.
    pub spans: Option<SpanContext>,
}

impl JavaEventRecord {
    pub fn is_of_unknown_holder(&self) -> bool {
        let has_stack = !(self.stack.is_empty() && self.frozen.is_empty());
        matches!(self.kind, JavaEventKind::Holding { .. }) && !has_stack
    }
}

impl JvmUpdate {
    /// Takes the time before `start` out of it. Says whether it is still needed, as one is that later updates build on.
    pub fn count_from(&mut self, start: Time) -> bool {
        match &mut self.content {
            UpdateContent::Wall { elapsed, end, .. } => {
                *elapsed = end.since(start).min(*elapsed);
                if !elapsed.is_zero() {
                    self.time = self.time.max(start);
                }
                true
            }
            UpdateContent::Event(event) => {
                event.kind.count_at_most(self.time.since(start));
                self.time >= start
                    || matches!(event.kind, JavaEventKind::Mount | JavaEventKind::Unmount)
            }
            UpdateContent::SafepointWait(_) => self.time >= start,
            _ => true,
        }
    }

    /// At most about this many bytes are held for it.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.content {
                UpdateContent::Wall {
                    observation: ThreadObservation::Blocked(thread),
                    ..
                } => thread.size(),
                UpdateContent::Wall { .. }
                | UpdateContent::SafepointWait(_)
                | UpdateContent::NativeRelease(_)
                | UpdateContent::Resident(_) => 0,
                UpdateContent::Event(event) => {
                    size_of_val(&*event.stack)
                        + event.frozen.len()
                        + event.kind.text_size()
                        + event.virtual_thread.as_ref().map_or(0, String::len)
                }
                UpdateContent::Freed(ids) | UpdateContent::Survivors(ids) => size_of_val(&ids[..]),
                UpdateContent::Held(held) => held.size(),
            }
    }
}
