//! Memory that a JVM's native code takes from the C library's allocator, or maps.

use serde::{Deserialize, Serialize};

use crate::base::{Address, Time};

/// What native code has called for a block. Variants of a function share its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NativeCall {
    Malloc,
    Calloc,
    Realloc,
    AlignedAlloc,
    /// C++'s operator, where an allocator has its own. The usual one calls `malloc`.
    New,
    Mmap,
}

#[cfg(feature = "cli")]
impl NativeCall {
    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Calloc => "calloc",
            Self::Realloc => "realloc",
            Self::AlignedAlloc => "aligned_alloc",
            Self::New => "operator new",
            Self::Mmap => "mmap",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NativeBlock {
    pub call: NativeCall,
    pub address: Address,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NativeRelease {
    /// A sampled block of the allocator's.
    Free(Address),
    /// Any pages, which may be parts of sampled mappings.
    Unmap { address: Address, size: u64 },
}

/// How much of a JVM's memory is in RAM, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResidentMemory {
    pub time: Time,
    pub total: u64,
    pub java_heap: u64,
    /// What the allocator holds although it has been freed, if the allocator tells.
    pub kept_by_allocator: Option<u64>,
}
