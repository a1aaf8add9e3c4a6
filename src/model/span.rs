//! A span is a named piece of work with a start and an end, such as a request or a call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Tid, Time};

/// OpenTelemetry's id for a span, or one that the agent has drawn. 0 stands for no span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpanId(pub u64);

impl SpanId {
    pub const NONE: Self = Self(0);
}

/// The innermost spans that a thread is in. It is in their ancestors too.
///
/// OpenTelemetry's spans have only each other as parents, so one id would lose a traced call that lies between two of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SpanContext {
    /// The span of OpenTelemetry's current scope.
    pub scope: SpanId,
    /// A traced call, or a span of our Java library.
    pub call: SpanId,
}

impl SpanContext {
    pub const NONE: Self = Self {
        scope: SpanId::NONE,
        call: SpanId::NONE,
    };
}

/// A longer name is cut to this many bytes.
pub const LONGEST_SPAN_NAME: usize = 240;

/// What one thread has logged, in the order of time.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SpanLog {
    /// In the JVM's own namespace. A virtual thread logs as its carrier.
    pub tid: Tid,
    /// From each time on, the thread is in these spans. Each is the whole state, so none depends on an earlier one.
    pub switches: Vec<(Time, SpanContext)>,
    pub ended: Vec<EndedSpan>,
    /// A span refers to its name by its position here.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EndedSpan {
    pub id: SpanId,
    pub parent: SpanId,
    /// The high and the low half.
    pub trace: [u64; 2],
    pub name: u32,
    pub end: Time,
    pub latency: Duration,
}

impl SpanLog {
    /// About how many bytes it holds. Its encoding takes hardly more.
    pub fn size(&self) -> usize {
        let names: usize = self
            .names
            .iter()
            .map(|name| size_of::<String>() + name.len())
            .sum();
        size_of::<Self>() + size_of_val(&self.switches[..]) + size_of_val(&self.ended[..]) + names
    }
}
