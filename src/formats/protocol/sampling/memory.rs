//! Requests for the JVM's memory, which the agent answers where the command may not read that itself.
//!
//! A reply is the request's number, and then the bytes of each range in turn, up to the first that
//! cannot be read.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A request has at most this many ranges, with at most this many bytes in all.
pub const MOST_RANGES: usize = 256;
pub const MOST_BYTES: usize = 64 << 10;
/// No request takes more bytes than this.
pub const LARGEST_REQUEST: usize = 16 + 20 * MOST_RANGES;

#[derive(Serialize, Deserialize)]
pub struct MemoryRequest {
    /// Tells a late reply from the one that is awaited.
    pub number: u8,
    pub ranges: Vec<Range<usize>>,
}

impl MemoryRequest {
    pub fn is_within_limits(&self) -> bool {
        let size = self
            .ranges
            .iter()
            .map(Range::len)
            .fold(0, usize::saturating_add);
        self.ranges.len() <= MOST_RANGES && size <= MOST_BYTES
    }
}
