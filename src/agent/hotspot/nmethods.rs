//! Reading a compiled method of JDK 8 to 17 from the code cache, as CompiledMethodLoad would
//! describe it.
//!
//! HotSpot calls a compiled method an nmethod. While one is alive, so is the metadata of every
//! method in it: the JVM clears the nmethod's `_method` before it frees any of that. So whatever
//! was read for an nmethod is right if the nmethod is still alive afterwards.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use super::blobs::FoundBlob;
use super::code_cache::{CodeCache, Place};
use super::memory::{Memory, ProcessMemory};
use super::metadata::{MetadataLayout, RawClass, RawMethod, next_unsigned};
use super::vmstructs::{IntField, Missing, VmStructs};

/// `_state` while the nmethod may be entered. Greater values mean that it has been retired.
const IN_USE: i64 = 0;
/// As an offset into the scopes: there is no scope.
const NO_SCOPE: usize = 0;
/// These bound the work on a list that is read while it changes.
const MOST_OSR_NMETHODS: usize = 4096;
const DEEPEST_INLINING: usize = 256;

/// Tells one nmethod from another that takes its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nmethod {
    pub header: usize,
    /// Its `Method*`.
    pub method: usize,
    pub compile_id: u32,
}

/// The methods that the ranges of an nmethod's code stand for.
#[derive(Default)]
pub struct RawScopes {
    /// For each range, its end address and its part of `methods` and `bcis`.
    pub ranges: Vec<(u64, Range<usize>)>,
    /// `Method*`s, innermost first within each range.
    pub methods: Vec<usize>,
    pub bcis: Vec<i32>,
}

pub struct NmethodLayout {
    metadata: MetadataLayout,
    method: usize,
    compile_id: IntField,
    state: IntField,
    osr_link: usize,
    method_code: usize,
    class_osr_head: usize,
    /// The table of `Method*`s. It ends where the scopes begin.
    metadata_table: Place,
    /// The scopes end where the `PcDesc`s begin, and those where the dependencies do.
    scopes: Place,
    pc_descs: Place,
    dependencies: Place,
    pc_desc_size: usize,
    pc_offset: IntField,
    scope_decode_offset: IntField,
}

impl NmethodLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            metadata: MetadataLayout::probe(structs)?,
            method: structs
                .offset("nmethod::_method")
                .or_else(|_| structs.offset("CompiledMethod::_method"))?,
            compile_id: structs.int("nmethod::_compile_id")?,
            state: structs.int("nmethod::_state")?,
            osr_link: structs.offset("nmethod::_osr_link")?,
            method_code: structs.offset("Method::_code")?,
            class_osr_head: structs.offset("InstanceKlass::_osr_nmethods_head")?,
            metadata_table: Place::Offset(structs.int("nmethod::_metadata_offset")?),
            scopes: Place::probe(
                structs,
                "CompiledMethod::_scopes_data_begin",
                &["nmethod::_scopes_data_offset"],
            )?,
            pc_descs: Place::Offset(structs.int("nmethod::_scopes_pcs_offset")?),
            dependencies: Place::Offset(structs.int("nmethod::_dependencies_offset")?),
            pc_desc_size: structs.size_of("PcDesc")?,
            pc_offset: structs.int("PcDesc::_pc_offset")?,
            scope_decode_offset: structs.int("PcDesc::_scope_decode_offset")?,
        })
    }

    /// The nmethod whose header is at `header`. `None` once it is a zombie or its class is
    /// unloaded.
    pub fn nmethod_at(&self, cache: &CodeCache, header: usize) -> Option<Nmethod> {
        let compile_id = self.compile_id_at(cache, header)?;
        Some(Nmethod {
            header,
            method: cache.pointer(header, self.method)?,
            compile_id,
        })
    }

    /// A dead nmethod keeps its id until its memory is used again.
    pub fn compile_id_at(&self, cache: &CodeCache, header: usize) -> Option<u32> {
        self.compile_id.value_in(cache, header).map(|id| id as u32)
    }

    pub fn is_alive(&self, cache: &CodeCache, nmethod: Nmethod) -> bool {
        // The answer vouches for earlier reads, which AArch64 could otherwise make after this one.
        fence(Ordering::Acquire);
        self.nmethod_at(cache, nmethod.header) == Some(nmethod)
    }

    /// Whether the compiler has finished it. JDK 8 has no state for that, but nothing points to an
    /// unfinished one.
    pub fn is_installed(
        &self,
        cache: &CodeCache,
        memory: &ProcessMemory,
        nmethod: Nmethod,
    ) -> bool {
        if self
            .state
            .value_in(cache, nmethod.header)
            .is_some_and(|state| state > IN_USE)
        {
            return true;
        }
        if memory.pointer(nmethod.method, self.method_code) == Some(nmethod.header) {
            return true;
        }
        let holder = self.metadata.holder_of(memory, nmethod.method);
        let first = holder.and_then(|holder| memory.pointer(holder, self.class_osr_head));
        let osr_nmethods =
            std::iter::successors(first, |&header| cache.pointer(header, self.osr_link));
        osr_nmethods
            .take(MOST_OSR_NMETHODS)
            .any(|header| header == nmethod.header)
    }

    pub fn read_scopes(&self, cache: &CodeCache, blob: &FoundBlob) -> Option<RawScopes> {
        let block = cache.block_at(blob.header)?;
        let bound = |place: Place| {
            Some(place.read(cache, blob.header)? as usize).filter(|at| *at <= block.end)
        };
        let table_start = bound(self.metadata_table)?;
        let scopes_start = bound(self.scopes).filter(|&start| start >= block.start)?;
        let pc_descs =
            bound(self.pc_descs).filter(|&start| start >= scopes_start)?..bound(self.dependencies)?;
        let mut packed = Vec::new();
        cache.copy_range(scopes_start..pc_descs.start, &mut packed)?;

        let mut scopes = RawScopes::default();
        for pc_desc in pc_descs.step_by(self.pc_desc_size) {
            let first = scopes.methods.len();
            let mut offset =
                usize::try_from(self.scope_decode_offset.value_in(cache, pc_desc)?).ok()?;
            while offset != NO_SCOPE {
                // A scope is its caller's offset, its method's position counted from 1, and its
                // bytecode index plus 1.
                let mut fields = packed.get(offset..)?;
                offset = next_unsigned(&mut fields)? as usize;
                let position = next_unsigned(&mut fields)?.checked_sub(1)? as usize;
                scopes
                    .methods
                    .push(cache.pointer(table_start, position * size_of::<usize>())?);
                scopes
                    .bcis
                    .push(next_unsigned(&mut fields)?.wrapping_sub(1) as i32);
                if scopes.methods.len() - first > DEEPEST_INLINING {
                    return None;
                }
            }
            if scopes.methods.len() > first {
                let end = blob
                    .code
                    .start
                    .checked_add_signed(self.pc_offset.value_in(cache, pc_desc)?)?;
                scopes.ranges.push((end, first..scopes.methods.len()));
            }
        }
        Some(scopes)
    }

    /// The `Method` at `address`, and the class that declares it.
    pub fn read_method(
        &self,
        memory: &ProcessMemory,
        address: usize,
    ) -> Option<(RawClass, RawMethod)> {
        let mut class = RawClass::default();
        let mut method = RawMethod::default();
        self.metadata.read_method(memory, address, &mut method)?;
        self.metadata.read_class(
            memory,
            self.metadata.holder_of(memory, address)?,
            &mut class,
        )?;
        Some((class, method))
    }
}
