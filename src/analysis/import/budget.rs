//! Bounding the memory and the time that an input can demand.
//!
//! Every format lets a few bytes refer to a long name or a deep stack, and gzip multiplies that. A
//! fixed limit would refuse large real files, so the budget follows the input's size on disk.

use std::fmt;

/// What any input may take, however small it is.
const BASE_BYTES: u64 = 256 << 20;
/// What each byte on disk adds to the budget.
const BYTES_PER_STORED_BYTE: u64 = 500;

/// Counts bytes of memory. Work that keeps no memory is counted by the bytes that it reads.
#[derive(Clone, Copy)]
pub struct Budget {
    allowed: u64,
    spent: u64,
}

impl Budget {
    /// `stored_size` is the input's size before it is unpacked.
    pub fn for_input(stored_size: u64) -> Self {
        let mut budget = Self {
            allowed: BASE_BYTES,
            spent: 0,
        };
        budget.add_input(stored_size);
        budget
    }

    /// Raises the budget for a further file of the same profile.
    pub fn add_input(&mut self, stored_size: u64) {
        let share = stored_size.saturating_mul(BYTES_PER_STORED_BYTE);
        self.allowed = self.allowed.saturating_add(share);
    }

    pub fn spend(&mut self, bytes: usize) {
        self.spent = self.spent.saturating_add(bytes as u64);
    }

    pub fn is_exceeded(self) -> bool {
        self.spent > self.allowed
    }

    pub fn check(self) -> Result<(), TooLarge> {
        if !self.is_exceeded() {
            return Ok(());
        }
        Err(TooLarge(format!(
            "its stacks and names expand to more than {} MB, the limit for a file of its size. If \
             it is gzipped and sound, unpack it with gunzip first; otherwise make it anew",
            self.allowed >> 20
        )))
    }
}

/// The input is past a limit, though it may be well formed. The text has the cause and a remedy.
#[derive(Debug)]
pub struct TooLarge(pub(super) String);

impl fmt::Display for TooLarge {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for TooLarge {}
