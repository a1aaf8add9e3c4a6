//! Places in the memory of a profiled process.

use std::fmt;
use std::ops::{Add, Sub};

/// An address in a profiled process, or in the kernel. It need not be valid.
///
/// Arithmetic wraps, as the processor's does, since any word of a stack may be tried as an address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "_agent-code", derive(serde::Serialize, serde::Deserialize))]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    /// How many bytes this lies above `start`.
    pub fn offset_from(self, start: Self) -> u64 {
        self.0.wrapping_sub(start.0)
    }

    /// The end of `size` bytes that start here. It stops at the end of the address space.
    pub fn saturating_add(self, size: u64) -> Self {
        Self(self.0.saturating_add(size))
    }

    /// The address that lies this many 64-bit words higher, or lower if the number is negative.
    pub fn add_words(self, words: i32) -> Self {
        Self(self.0.wrapping_add_signed(8 * i64::from(words)))
    }

    pub fn is_aligned_to(self, bytes: u64) -> bool {
        self.0.is_multiple_of(bytes)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub<u64> for Address {
    type Output = Self;

    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// For the agent, whose profiled process is its own.
impl Address {
    pub fn from_usize(pointer: usize) -> Self {
        Self(pointer as u64)
    }

    pub fn to_usize(self) -> usize {
        self.0 as usize
    }
}
