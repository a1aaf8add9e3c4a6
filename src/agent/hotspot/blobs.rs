//! Reading the blobs of the code cache without JVMTI, for JVMs on which asking for them is not
//! safe.
//!
//! The JVM changes the cache while we read it, so a blob counts only if its header agrees with
//! itself and with its block.

use std::ops::Range;

use super::code_cache::{CodeCache, PlaceField};
use crate::base::Address;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// Two found blobs are equal only if the same kind of code lies at the same place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundBlob {
    pub header: Address,
    /// The address of the blob's name, which is a literal of the JVM's and tells what kind of blob
    /// it is.
    pub name: Address,
    pub code: Range<Address>,
}

/// The fields of a `CodeBlob` that only a walk needs.
pub struct BlobLayout {
    name: usize,
    size: IntField,
    code_end: PlaceField,
}

impl BlobLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            name: structs.offset("CodeBlob::_name")?,
            size: structs.int_field("CodeBlob::_size")?,
            code_end: PlaceField::probe(
                structs,
                "CodeBlob::_code_end",
                &["CodeBlob::_data_offset"],
            )?,
        })
    }

    /// The blob whose header is at `address`, if one is there now.
    pub fn blob_at(&self, cache: &CodeCache, address: Address) -> Option<FoundBlob> {
        let header = address.to_usize();
        let block = cache.block_at(header)?;
        if block.start != header {
            return None;
        }
        let size = usize::try_from(self.size.value_in(cache, header)?).ok()?;
        if size > block.len() {
            return None;
        }
        let code = cache.code_begin(header)?..self.code_end.read(cache, header)?;
        let lies_inside = header < code.start && !code.is_empty() && code.end <= header + size;
        if !lies_inside {
            return None;
        }
        Some(FoundBlob {
            header: address,
            name: Address::from_usize(cache.pointer(header, self.name)?),
            code: Address::from_usize(code.start)..Address::from_usize(code.end),
        })
    }
}
