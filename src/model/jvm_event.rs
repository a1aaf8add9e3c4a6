//! What a JVM's agent has told, or a look at one of its threads has shown.

use std::sync::Arc;
use std::time::Duration;

use crate::base::Time;
use crate::model::{JavaEventKind, JavaFrame, LiveId, Sight, Task};

pub struct JvmReport {
    pub task: Task,
    pub time: Time,
    pub content: ReportContent,
}

pub enum ReportContent {
    Wall {
        elapsed: Duration,
        sight: Sight,
    },
    Event(ReportedEvent),
    /// These objects have been collected. The task is any of the JVM's.
    Freed(Vec<LiveId>),
    /// These were still reachable at the end. The task is any of the JVM's.
    Survivors(Vec<LiveId>),
}

pub struct ReportedEvent {
    pub kind: JavaEventKind,
    /// Innermost first.
    pub stack: Arc<[JavaFrame]>,
    /// If the event is a virtual thread's, that one's name, which may be empty.
    pub virtual_thread: Option<String>,
}

impl JvmReport {
    /// At most about this many bytes are held for it.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.content {
                ReportContent::Wall {
                    sight: Sight::Blocked(thread),
                    ..
                } => thread.stack.len(),
                ReportContent::Wall { .. } => 0,
                ReportContent::Event(event) => size_of_val(&*event.stack),
                ReportContent::Freed(ids) | ReportContent::Survivors(ids) => size_of_val(&ids[..]),
            }
    }
}
