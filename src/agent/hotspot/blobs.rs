//! Listing the blobs of the code cache without JVMTI, for JVMs on which asking for them is not
//! safe.
//!
//! A blob is one allocation in the code cache: a compiled method, one stub, or a buffer of many.
//! The JVM changes the cache while we read it, so a blob counts only if its header agrees with
//! itself and with its block.

use std::ops::Range;

use super::code_cache::{CodeCache, Place};
use super::memory::Memory;
use super::vmstructs::{IntField, Missing, VmStructs};

/// Two of these are equal only if the same kind of code lies at the same place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundBlob {
    pub header: usize,
    /// The address of its name, which is a literal of the JVM's and tells what kind of blob it is.
    pub name: usize,
    pub code: Range<u64>,
}

pub struct BlobLayout {
    name: usize,
    size: IntField,
    code_end: Place,
}

impl BlobLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            name: structs.offset("CodeBlob::_name")?,
            size: structs.int("CodeBlob::_size")?,
            code_end: Place::probe(structs, "CodeBlob::_code_end", &["CodeBlob::_data_offset"])?,
        })
    }

    /// The blob whose header is at `header`, if one is there now.
    pub fn blob_at(&self, cache: &CodeCache, header: usize) -> Option<FoundBlob> {
        let block = cache
            .block_at(header)
            .filter(|block| block.start == header)?;
        let size = usize::try_from(self.size.value_in(cache, header)?)
            .ok()
            .filter(|&size| size <= block.len())?;
        let code = cache.code_start(header)?..self.code_end.read(cache, header)?;
        let lies_inside = (header as u64) < code.start
            && code.start < code.end
            && code.end <= (header + size) as u64;
        if !lies_inside {
            return None;
        }
        Some(FoundBlob {
            header,
            name: cache.pointer(header, self.name)?,
            code,
        })
    }
}
