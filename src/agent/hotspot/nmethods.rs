//! Reading a compiled method of JDK 8 to 17 from the code cache, as CompiledMethodLoad would
//! describe it.
//!
//! HotSpot calls a compiled method an nmethod. While one is alive, so is the metadata of every
//! method in it: the JVM clears the nmethod's `_method` before it frees any of that. So whatever
//! was read for an nmethod is right if the nmethod is still alive afterwards.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use super::blobs::FoundBlob;
use super::code_cache::{CodeCache, CompileId, PlaceField};
use super::compressed::CompressedReadStream;
use super::memory::ProcessMemory;
use super::metadata::{MetadataLayout, RawClass, RawMethod};
use crate::base::Address;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// The `_state` of an nmethod that may be entered. Greater values mean that it has been retired.
const IN_USE: i64 = 0;
/// HotSpot's `serialized_null`. As an offset into the scopes, it stands for no scope.
const SERIALIZED_NULL: usize = 0;

// Limits on the work on a list that is read while it changes.
const MOST_OSR_NMETHODS: usize = 4096;
const DEEPEST_INLINING: usize = 256;

/// Tells one nmethod from another that takes its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nmethod {
    pub header: Address,
    /// The nmethod's `Method*`.
    pub method: Address,
    pub compile_id: CompileId,
}

/// The methods that the ranges of an nmethod's code stand for.
#[derive(Default)]
pub struct RawScopes {
    pub ranges: Vec<RawScopeRange>,
    /// `Method*`s, innermost first within each range.
    pub methods: Vec<Address>,
    pub bcis: Vec<i32>,
}

pub struct RawScopeRange {
    pub end: Address,
    /// The range's part of the `methods` and `bcis` of `RawScopes`.
    pub frames: Range<usize>,
}

/// An nmethod's debug information.
struct ScopeSections {
    /// The address of the nmethod's table of `Method*`s.
    metadata_table: usize,
    /// A copy of the compressed scopes.
    scopes_data: Vec<u8>,
    /// Where the `PcDesc`s are. Each leads from a place in the code to the innermost scope there.
    pc_descs: Range<usize>,
}

/// Where HotSpot keeps what we read. A `usize` here is an offset, unless it is a size.
pub struct NmethodLayout {
    metadata: MetadataLayout,
    /// `Method::_code`, which points to a method's ordinary nmethod.
    method_code: usize,
    /// `InstanceKlass::_osr_nmethods_head`, which starts the list of a class's other nmethods.
    class_osr_head: usize,

    // Fields of an `nmethod`.
    method: usize,
    compile_id: IntField,
    state: IntField,
    osr_link: usize,

    // These sections of an nmethod follow one another, so each ends where the next begins.
    metadata_table: PlaceField,
    scopes_data: PlaceField,
    pc_descs: PlaceField,
    dependencies: PlaceField,

    // The size and the fields of a `PcDesc`.
    pc_desc_size: usize,
    pc_offset: IntField,
    scope_decode_offset: IntField,
}

impl NmethodLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let offset_field = |name| structs.int_field(name).map(PlaceField::Offset);
        Ok(Self {
            metadata: MetadataLayout::probe(structs)?,
            method_code: structs.offset("Method::_code")?,
            class_osr_head: structs.offset("InstanceKlass::_osr_nmethods_head")?,
            method: structs
                .offset("nmethod::_method")
                .or_else(|_| structs.offset("CompiledMethod::_method"))?,
            compile_id: structs.int_field("nmethod::_compile_id")?,
            state: structs.int_field("nmethod::_state")?,
            osr_link: structs.offset("nmethod::_osr_link")?,
            metadata_table: offset_field("nmethod::_metadata_offset")?,
            scopes_data: PlaceField::probe(
                structs,
                "CompiledMethod::_scopes_data_begin",
                &["nmethod::_scopes_data_offset"],
            )?,
            pc_descs: offset_field("nmethod::_scopes_pcs_offset")?,
            dependencies: offset_field("nmethod::_dependencies_offset")?,
            pc_desc_size: structs.size_of("PcDesc")?,
            pc_offset: structs.int_field("PcDesc::_pc_offset")?,
            scope_decode_offset: structs.int_field("PcDesc::_scope_decode_offset")?,
        })
    }

    /// The nmethod whose header is at `header`. `None` once it is a zombie or its class is
    /// unloaded.
    pub fn nmethod_at(&self, cache: &CodeCache, header: Address) -> Option<Nmethod> {
        let compile_id = self.compile_id_at(cache, header)?;
        let method = cache.pointer(header.to_usize(), self.method)?;
        Some(Nmethod {
            header,
            method: Address::from_usize(method),
            compile_id,
        })
    }

    /// A dead nmethod keeps its id until its memory is used again.
    pub fn compile_id_at(&self, cache: &CodeCache, header: Address) -> Option<CompileId> {
        let id = self.compile_id.value_in(cache, header.to_usize())?;
        Some(CompileId(id as u32))
    }

    pub fn is_alive(&self, cache: &CodeCache, nmethod: Nmethod) -> bool {
        // The answer vouches for earlier reads, which AArch64 could otherwise make after this one.
        fence(Ordering::Acquire);
        self.nmethod_at(cache, nmethod.header) == Some(nmethod)
    }

    /// Whether the compiler has finished the nmethod. JDK 8 has no state for that, but nothing
    /// points to an unfinished one.
    pub fn is_installed(
        &self,
        cache: &CodeCache,
        memory: &ProcessMemory,
        nmethod: Nmethod,
    ) -> bool {
        let header = nmethod.header.to_usize();
        let method = nmethod.method.to_usize();
        let state = self.state.value_in(cache, header);
        let is_retired = state.is_some_and(|state| state > IN_USE);
        if is_retired || memory.pointer(method, self.method_code) == Some(header) {
            return true;
        }
        let holder = self.metadata.holder_of(memory, method);
        let first_osr = holder.and_then(|holder| memory.pointer(holder, self.class_osr_head));
        std::iter::successors(first_osr, |&osr| cache.pointer(osr, self.osr_link))
            .take(MOST_OSR_NMETHODS)
            .any(|osr| osr == header)
    }

    pub fn read_scopes(&self, cache: &CodeCache, blob: &FoundBlob) -> Option<RawScopes> {
        let sections = self.read_sections(cache, blob.header.to_usize())?;
        let mut scopes = RawScopes::default();
        for pc_desc in sections.pc_descs.clone().step_by(self.pc_desc_size) {
            let innermost = self.scope_decode_offset.value_in(cache, pc_desc)?;
            let innermost = usize::try_from(innermost).ok()?;
            let frames = sections.read_frames(cache, innermost, &mut scopes)?;
            if frames.is_empty() {
                continue;
            }
            let pc_offset = self.pc_offset.value_in(cache, pc_desc)?;
            let end = Address(blob.code.start.0.checked_add_signed(pc_offset)?);
            scopes.ranges.push(RawScopeRange { end, frames });
        }
        Some(scopes)
    }

    /// `None` if the header puts a section outside the nmethod's block.
    fn read_sections(&self, cache: &CodeCache, header: usize) -> Option<ScopeSections> {
        let block = cache.block_at(header)?;
        let start_of = |section: PlaceField| {
            let start = section.read(cache, header)?;
            (start <= block.end).then_some(start)
        };
        let metadata_table = start_of(self.metadata_table)?;
        let scopes_start = start_of(self.scopes_data)?;
        let pc_descs = start_of(self.pc_descs)?..start_of(self.dependencies)?;
        if scopes_start < block.start || pc_descs.start < scopes_start {
            return None;
        }
        let mut scopes_data = Vec::new();
        cache.copy_range(scopes_start..pc_descs.start, &mut scopes_data)?;
        Some(ScopeSections {
            metadata_table,
            scopes_data,
            pc_descs,
        })
    }

    /// Reads the `Method` at `address`.
    pub fn read_method(&self, memory: &ProcessMemory, address: Address) -> Option<RawMethod> {
        let mut method = RawMethod::default();
        self.metadata
            .read_method(memory, address.to_usize(), &mut method)?;
        Some(method)
    }

    /// Reads the class that declares the `Method` at `address`.
    pub fn read_class_of(&self, memory: &ProcessMemory, address: Address) -> Option<RawClass> {
        let holder = self.metadata.holder_of(memory, address.to_usize())?;
        self.metadata.read_class(memory, holder)
    }
}

impl ScopeSections {
    /// Adds the scope at the offset `innermost` and its callers to the methods and bytecode indexes
    /// of `scopes`, and returns their positions there.
    fn read_frames(
        &self,
        cache: &CodeCache,
        innermost: usize,
        scopes: &mut RawScopes,
    ) -> Option<Range<usize>> {
        let first = scopes.methods.len();
        let mut offset = innermost;
        while offset != SERIALIZED_NULL {
            // A scope is its caller's offset, its method's position counted from 1, and its
            // bytecode index plus 1.
            let mut scope = CompressedReadStream::new(self.scopes_data.get(offset..)?);
            let caller_offset = scope.read_int()? as usize;
            let position = scope.read_int()?.checked_sub(1)? as usize;
            let bci = scope.read_int()?.wrapping_sub(1) as i32;

            let method = cache.pointer(self.metadata_table, position * WORD)?;
            scopes.methods.push(Address::from_usize(method));
            scopes.bcis.push(bci);
            if scopes.methods.len() - first > DEEPEST_INLINING {
                return None;
            }
            offset = caller_offset;
        }
        Some(first..scopes.methods.len())
    }
}
