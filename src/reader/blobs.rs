//! The header of a blob, which is one allocation in the code cache: a compiled method, one stub, or a
//! buffer of many.
//!
//! The JVM changes the cache while we read it, so a blob counts only if its header agrees with
//! itself and with its block.

use std::ops::Range;

use crate::base::Address;
use crate::formats::meta::FrameLayout;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// HotSpot's `InvocationEntryBci`: the `_entry_bci` of a method that is not an on-stack
/// replacement.
const INVOCATION_ENTRY_BCI: i64 = -1;
/// A blob whose name contains one of these is a scratch buffer.
const SCRATCH_NAME_PARTS: [&str; 4] = [
    "temporary CodeBuffer",
    "Compile::",
    "Temp Buffer",
    "static buffer",
];

/// Two found blobs are equal only if the same kind of code lies at the same place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FoundBlob {
    pub header: Address,
    /// The address of the blob's name, which is a literal of the JVM's and tells what kind of blob
    /// it is.
    pub name: Address,
    pub code: Range<Address>,
}

/// What a blob's name says about it.
#[derive(Clone)]
pub enum BlobKind {
    Nmethod {
        /// The code is the JVM's wrapper around a native method.
        is_wrapper: bool,
    },
    Stub(String),
}

impl BlobKind {
    /// `None` if the header was read while the JVM was writing it.
    pub fn of(blob: &FoundBlob, memory: &impl Memory) -> Option<Self> {
        let name = memory.name_at(blob.name.to_usize())?;
        Some(match name.as_str() {
            "nmethod" => Self::Nmethod { is_wrapper: false },
            "native nmethod" => Self::Nmethod { is_wrapper: true },
            _ => Self::Stub(name),
        })
    }
}

/// Whether a blob of this name is a buffer in which code is assembled but never runs.
pub fn is_scratch_buffer(name: &str) -> bool {
    name == "adapters" || SCRATCH_NAME_PARTS.iter().any(|part| name.contains(part))
}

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
    pub(super) fn read(self, memory: &impl Memory, header: usize) -> Option<usize> {
        match self {
            Self::Pointer(field) => memory.pointer(header, field),
            Self::Offset(field) => {
                header.checked_add_signed(field.value_in(memory, header)? as isize)
            }
        }
    }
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

/// Where HotSpot keeps the fields of a `CodeBlob`.
pub struct BlobLayout {
    name: usize,
    size: IntField,
    code_begin: PlaceField,
    code_end: PlaceField,
    frame_size_in_words: IntField,
    frame_complete_offset: IntField,
    nmethod: NmethodHeaderFields,
}

impl BlobLayout {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            name: structs.offset("CodeBlob::_name")?,
            size: structs.int_field("CodeBlob::_size")?,
            code_begin: PlaceField::probe(
                structs,
                "CodeBlob::_code_begin",
                &["CodeBlob::_code_offset"],
            )?,
            code_end: PlaceField::probe(
                structs,
                "CodeBlob::_code_end",
                &["CodeBlob::_data_offset"],
            )?,
            frame_size_in_words: structs.int_field("CodeBlob::_frame_size")?,
            frame_complete_offset: structs.int_field("CodeBlob::_frame_complete_offset")?,
            nmethod: NmethodHeaderFields::probe(structs)?,
        })
    }

    /// The blob whose header is at the start of `block`.
    pub fn blob_in(&self, memory: &impl Memory, block: &Range<usize>) -> Option<FoundBlob> {
        let header = block.start;
        let size = usize::try_from(self.size.value_in(memory, header)?).ok()?;
        if size > block.len() {
            return None;
        }
        let code = self.code_begin(memory, header)?..self.code_end.read(memory, header)?;
        let lies_inside = header < code.start && !code.is_empty() && code.end <= header + size;
        if !lies_inside {
            return None;
        }
        Some(FoundBlob {
            header: Address::from_usize(header),
            name: Address::from_usize(memory.pointer(header, self.name)?),
            code: Address::from_usize(code.start)..Address::from_usize(code.end),
        })
    }

    pub fn code_begin(&self, memory: &impl Memory, header: usize) -> Option<usize> {
        self.code_begin.read(memory, header)
    }

    /// What the header of a compiled method with this code says.
    pub fn method_header(
        &self,
        memory: &impl Memory,
        header: usize,
        code: &Range<Address>,
    ) -> Option<BlobHeader> {
        let fields = &self.nmethod;
        let value_of = |field: IntField| field.value_in(memory, header);
        // In a frame layout, 0 stands for a place that the method does not have.
        let offset_of =
            |field: PlaceField| match field.read(memory, header).map(Address::from_usize) {
                Some(address) if code.contains(&address) => address.offset_from(code.start) as u32,
                _ => 0,
            };
        let frame = FrameLayout {
            stubs: offset_of(fields.stubs),
            deopt_handler: fields.deopt_handler.map_or(0, offset_of),
            deopt_method_handle_handler: fields.deopt_mh_handler.map_or(0, offset_of),
            original_pc: u32::try_from(value_of(fields.orig_pc_offset)?).unwrap_or(0),
            ..self.frame_of(memory, header)?
        };
        Some(BlobHeader {
            tier: u8::try_from(value_of(fields.comp_level)?).unwrap_or(0),
            is_osr: value_of(fields.entry_bci)? != INVOCATION_ENTRY_BCI,
            compile_id: CompileId(value_of(fields.compile_id)? as u32),
            frame,
        })
    }

    /// The JVM marks what a blob does not have with a negative number, for which we write 0.
    pub fn frame_of(&self, memory: &impl Memory, header: usize) -> Option<FrameLayout> {
        let words = self.frame_size_in_words.value_in(memory, header)?;
        let complete = self.frame_complete_offset.value_in(memory, header)?;
        Some(FrameLayout {
            size: u32::try_from(words.saturating_mul(WORD as i64)).unwrap_or(0),
            complete: u32::try_from(complete).unwrap_or(0),
            ..FrameLayout::default()
        })
    }
}
