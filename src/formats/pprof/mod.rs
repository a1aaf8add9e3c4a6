//! pprof's `profile.proto`. Only the fields that we use are declared, under the names that they have
//! there. `docs/watch.md` says what we put in them.

mod builder;

pub use builder::{NamedFrame, PprofBuilder};
use prost::Message;

use crate::model::FrameKind;

/// The keys of the labels that samples can have.
pub const THREAD_LABEL: &str = "thread";
pub const PID_LABEL: &str = "pid";
pub const SERVICE_LABEL: &str = "service_name";
/// Pyroscope ignores an id that does not have exactly 16 hexadecimal digits, or 32 for a trace.
pub const SPAN_ID_LABEL: &str = "span_id";
pub const TRACE_ID_LABEL: &str = "trace_id";
pub const SPAN_NAME_LABEL: &str = "span_name";

/// A comment that starts with this goes on with the event, ` in `, and the code that it reaches.
pub const REACH_COMMENT: &str = "jitprof sampled: ";
/// Without this comment, a pprof of ours covers a program's run to its end.
pub const STRETCH_COMMENT: &str = "jitprof covers: a stretch of a running program";
/// The facts of one JVM follow, in JSON.
pub const FACTS_COMMENT: &str = "jitprof JVM: ";

#[derive(Message)]
pub struct Pprof {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<PprofSample>,
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub function: Vec<Function>,
    /// Other messages refer to these by position. The first is empty. Not every writer keeps to
    /// UTF-8.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub string_table: Vec<Vec<u8>>,
    #[prost(uint64, tag = "9")]
    pub time_nanos: u64,
    #[prost(uint64, tag = "10")]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    pub period: u64,
    #[prost(uint64, repeated, tag = "13")]
    pub comment: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    pub r#type: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(Message)]
pub struct PprofSample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub label: Vec<Label>,
}

#[derive(Clone, Copy, Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint64, tag = "2")]
    pub str: u64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "5")]
    pub filename: u64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<Line>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(uint64, tag = "2")]
    pub line: u64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "4")]
    pub filename: u64,
}

/// pprof's values are signed.
pub fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// pprof has no field for a frame's kind, so we give each kind a mapping of its own. The mapping's
/// file name starts with this, and a space and the module may follow.
pub fn mark_of(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::C2 => "[c2]",
        FrameKind::C1 => "[c1]",
        FrameKind::Compiled => "[compiled]",
        FrameKind::Inlined => "[inlined]",
        FrameKind::Interpreted => "[interpreted]",
        FrameKind::Native => "[native]",
        FrameKind::Jvm => "[jvm]",
        FrameKind::Kernel => "[kernel]",
        FrameKind::Java => "[java]",
        FrameKind::Label => "[label]",
        FrameKind::Other => "java",
    }
}

/// The kind and the module that a mapping's file name tells. A name from another writer tells
/// neither.
pub fn parse_mapping_name(name: &str) -> (FrameKind, Option<&str>) {
    let (mark, module) = match name.split_once(' ') {
        Some((mark, module)) => (mark, Some(module)),
        None => (name, None),
    };
    let mut kinds = FrameKind::ALL.into_iter();
    match kinds.find(|&kind| mark_of(kind) == mark) {
        Some(kind) => (kind, module),
        None => (FrameKind::Other, None),
    }
}
