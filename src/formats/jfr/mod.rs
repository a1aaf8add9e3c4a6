//! Flight recordings, as the JDK's Flight Recorder (JFR) and async-profiler write them.
//!
//! A file is a series of *chunks*, each of which can be read alone. A chunk is a header and events.
//! One event, the *metadata*, declares the fields of every type. Others, the *checkpoints*, hold
//! *pools* of constants, such as threads and stack traces, to which the rest refer by number.

mod chunk;
mod declare;
mod encoding;
mod metadata;
mod pools;
mod record;
pub mod vocabulary;
pub mod written_types;

pub use chunk::{
    CHECKPOINT, Chunk, ChunkClock, ChunkWriter, EventId, OtherVersion, RawEvent, find_chunk,
    starts_like_jfr,
};
pub use declare::Schema;
pub use encoding::Encoder;
pub use metadata::{Type, Types};
pub use pools::Pools;
pub use record::{FieldPosition, Record};

/// The number of a type, which holds within one chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub u64);

/// The number of a constant in the pool of its type. No constant has 0, which stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConstantId(pub u64);
