//! The code cache, and the header of the blob in each of its blocks.
//!
//! A blob is one allocation in the code cache: a compiled method, one stub, or a buffer of many.

use std::ops::Range;

use super::code_heaps::{CodeHeaps, HeapSize};
use crate::base::Address;
use crate::formats::meta::FrameLayout;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// HotSpot's `InvocationEntryBci`: the `_entry_bci` of a method that is not an on-stack
/// replacement.
const INVOCATION_ENTRY_BCI: i64 = -1;

/// Every blob takes at least this many bytes, if only for its header.
const SMALLEST_BLOB: usize = 32;

/// The JVM's serial number for a compilation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompileId(pub u32);

impl CompileId {
    /// The id of a stub, and of a method whose header cannot be read.
    pub const UNKNOWN: Self = Self(0);
}

/// What a blob's header says.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlobHeader {
    /// 0 if the tier is unknown, and for code that no compiler made.
    pub tier: u8,
    pub is_osr: bool,
    pub compile_id: CompileId,
    /// The layout's `index` is for the recorder to fill in. The size is 0 for code that declares no
    /// frame.
    pub frame: FrameLayout,
}

/// A field of a header that tells of a place in the blob. Releases differ on whether they store
/// that as a pointer or as an offset from the header.
#[derive(Clone, Copy)]
pub(super) enum PlaceField {
    Pointer(usize),
    Offset(IntField),
}

impl PlaceField {
    /// Takes the first of the fields named by `offsets` that exists, or else the field named by
    /// `pointer`.
    pub(super) fn probe(
        structs: &VmStructs,
        pointer: &'static str,
        offsets: &[&'static str],
    ) -> Result<Self, Missing> {
        match offsets.iter().find_map(|name| structs.int_field(name).ok()) {
            Some(offset) => Ok(Self::Offset(offset)),
            None => structs.offset(pointer).map(Self::Pointer),
        }
    }

    /// The address of the place in the blob whose header is at `header`.
    pub(super) fn read(self, cache: &CodeCache, header: usize) -> Option<usize> {
        match self {
            Self::Pointer(field) => cache.pointer(header, field),
            Self::Offset(field) => {
                header.checked_add_signed(field.value_in(cache, header)? as isize)
            }
        }
    }
}

pub struct CodeCache {
    heaps: CodeHeaps,
    // Fields of a `CodeBlob`.
    code_begin: PlaceField,
    frame_size_in_words: IntField,
    frame_complete_offset: IntField,
    nmethod: NmethodHeaderFields,
}

/// The fields that the header of a compiled method has beyond those of any blob.
struct NmethodHeaderFields {
    comp_level: IntField,
    compile_id: IntField,
    entry_bci: IntField,
    orig_pc_offset: IntField,
    stubs: PlaceField,
    deopt_handler: Option<PlaceField>,
    deopt_mh_handler: Option<PlaceField>,
}

impl NmethodHeaderFields {
    fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let deopt_handler = PlaceField::probe(
            structs,
            "CompiledMethod::_deopt_handler_begin",
            &[
                "nmethod::_deoptimize_offset",
                "nmethod::_deopt_handler_offset",
                "nmethod::_deopt_handler_entry_offset",
            ],
        );
        let deopt_mh_handler = PlaceField::probe(
            structs,
            "CompiledMethod::_deopt_mh_handler_begin",
            &[
                "nmethod::_deoptimize_mh_offset",
                "nmethod::_deopt_mh_handler_offset",
            ],
        );
        Ok(Self {
            comp_level: structs.int_field("nmethod::_comp_level")?,
            compile_id: structs.int_field("nmethod::_compile_id")?,
            entry_bci: structs.int_field("nmethod::_entry_bci")?,
            orig_pc_offset: structs.int_field("nmethod::_orig_pc_offset")?,
            stubs: PlaceField::Offset(structs.int_field("nmethod::_stub_offset")?),
            deopt_handler: deopt_handler.ok(),
            deopt_mh_handler: deopt_mh_handler.ok(),
        })
    }
}

impl CodeCache {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            heaps: CodeHeaps::probe(structs)?,
            nmethod: NmethodHeaderFields::probe(structs)?,
            code_begin: PlaceField::probe(
                structs,
                "CodeBlob::_code_begin",
                &["CodeBlob::_code_offset"],
            )?,
            frame_size_in_words: structs.int_field("CodeBlob::_frame_size")?,
            frame_complete_offset: structs.int_field("CodeBlob::_frame_complete_offset")?,
        })
    }

    /// The address of every blob's header. One that is allocated or freed meanwhile may be missed.
    pub fn headers(&self) -> Vec<Address> {
        let mut headers = Vec::new();
        self.heaps
            .for_each_header(|header| headers.push(Address::from_usize(header)));
        headers
    }

    pub fn heap_sizes(&self) -> Vec<HeapSize> {
        self.heaps.sizes()
    }

    /// The allocated block that `address` lies in: from its blob's header to its end.
    pub(super) fn block_at(&self, address: usize) -> Option<Range<usize>> {
        self.heaps.block_at(address)
    }

    pub(super) fn has_in_one_blob(&self, code: &Range<usize>) -> bool {
        let block = self.block_at(code.start);
        block.is_some_and(|block| code.end <= block.end)
    }

    pub(super) fn has_any_blob_in(&self, code: &Range<Address>) -> bool {
        let (start, end) = (code.start.to_usize(), code.end.to_usize());
        let mut probes = (start..end).step_by(SMALLEST_BLOB).chain([end - 1]);
        probes.any(|address| self.block_at(address).is_some())
    }

    pub(super) fn code_begin(&self, header: usize) -> Option<usize> {
        self.code_begin.read(self, header)
    }

    /// The header of the compiled method whose code is exactly `code`.
    pub(super) fn method_header(&self, code: &Range<Address>) -> Option<BlobHeader> {
        let header = self.header_before(code.start)?;
        let fields = &self.nmethod;
        let value_of = |field: IntField| field.value_in(self, header);
        // In a frame layout, 0 stands for a place that the method does not have.
        let offset_of = |field: PlaceField| match field.read(self, header).map(Address::from_usize)
        {
            Some(address) if code.contains(&address) => address.offset_from(code.start) as u32,
            _ => 0,
        };
        let frame = FrameLayout {
            stubs: offset_of(fields.stubs),
            deopt_handler: fields.deopt_handler.map_or(0, offset_of),
            deopt_method_handle_handler: fields.deopt_mh_handler.map_or(0, offset_of),
            original_pc: u32::try_from(value_of(fields.orig_pc_offset)?).unwrap_or(0),
            ..self.frame_of(header)?
        };
        Some(BlobHeader {
            tier: u8::try_from(value_of(fields.comp_level)?).unwrap_or(0),
            is_osr: value_of(fields.entry_bci)? != INVOCATION_ENTRY_BCI,
            compile_id: CompileId(value_of(fields.compile_id)? as u32),
            frame,
        })
    }

    /// The header of the blob whose code starts where `code` does. Stubs that share a blob have no
    /// header of their own.
    pub(super) fn stub_header(&self, code: &Range<Address>) -> Option<BlobHeader> {
        let header = self.header_before(code.start)?;
        Some(BlobHeader {
            frame: self.frame_of(header)?,
            ..BlobHeader::default()
        })
    }

    /// The address of the header of the blob whose code starts at `code_start`.
    fn header_before(&self, code_start: Address) -> Option<usize> {
        let code_start = code_start.to_usize();
        let header = self.block_at(code_start)?.start;
        (self.code_begin(header)? == code_start).then_some(header)
    }

    /// The JVM marks what a blob does not have with a negative number, for which we write 0.
    fn frame_of(&self, header: usize) -> Option<FrameLayout> {
        let words = self.frame_size_in_words.value_in(self, header)?;
        let complete = self.frame_complete_offset.value_in(self, header)?;
        Some(FrameLayout {
            size: u32::try_from(words * WORD as i64).unwrap_or(0),
            complete: u32::try_from(complete).unwrap_or(0),
            ..FrameLayout::default()
        })
    }
}

impl Memory for CodeCache {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        self.heaps.copy(address, bytes)
    }
}
