//! Reading a compiled method from the code cache, as CompiledMethodLoad would describe it.
//!
//! HotSpot calls a compiled method an nmethod. While one is alive, so is the metadata of every
//! method in it: the JVM clears the nmethod's `_method`, or frees its block, before it frees any of
//! that. So whatever was read for an nmethod is right if the nmethod is still alive afterwards.

use std::ops::Range;

use super::blobs::{CompileId, PlaceField};
use super::compressed::{CompressedReadStream, Unsigned5};
use super::metadata::MetadataLayout;
use crate::base::Address;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// The `_state` of an nmethod that may be entered. Greater values mean that it has been retired.
const IN_USE: i64 = 0;
/// HotSpot's `serialized_null`. As an offset into the scopes, it stands for nothing.
const SERIALIZED_NULL: usize = 0;

// Limits on the work on a list that is read while it changes.
const MOST_OSR_NMETHODS: usize = 4096;
const DEEPEST_INLINING: usize = 256;
/// The largest real methods have about 2 MB of scopes, and of `PcDesc`s.
const LARGEST_SECTION: usize = 16 << 20;
/// Decoding takes at most this many scopes for each byte of the sections. Real methods have under one.
const MOST_SCOPES_PER_BYTE: usize = 4;
const MOST_SCOPES: usize = 4 << 20;

/// Tells one nmethod from another that takes its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nmethod {
    pub header: Address,
    /// The nmethod's `Method*`.
    pub method: Address,
    pub compile_id: CompileId,
}

/// One of the Java frames that a range of an nmethod's code stands for.
#[derive(Clone, Copy)]
pub struct RawScope {
    /// Its `Method*`.
    pub method: Address,
    pub bci: i32,
    /// The scope says where its local variables are, as only one at a safepoint does.
    pub describes_locals: bool,
    /// Where the scope lies among the compressed scopes.
    offset: usize,
}

/// Where an nmethod's debug information is.
struct ScopeSections {
    /// The address of the nmethod's table of `Method*`s.
    metadata_table: usize,
    scopes_data: Range<usize>,
    /// Each `PcDesc` leads from a place in the code to the innermost scope there.
    pc_descs: Range<usize>,
}

/// Where an nmethod's table of `Method*`s lies.
enum MetadataPlace {
    /// Up to JDK 22, at an offset from the header.
    Blob(IntField),
    /// On JDK 23 and 24, at an offset from the blob's data.
    Data {
        data_offset: IntField,
        offset: IntField,
    },
    /// From JDK 25 on, after the relocations in a block of the C heap.
    MutableData {
        block: usize,
        relocation_size: IntField,
    },
}

/// Where an nmethod's scopes and `PcDesc`s lie. Each section ends where the next begins.
enum ScopesPlace {
    InBlob {
        scopes_data: PlaceField,
        pc_descs: PlaceField,
        dependencies: PlaceField,
    },
    /// From JDK 23 on, in a block of the C heap.
    InImmutableData {
        block: usize,
        pc_descs: IntField,
        scopes_data: IntField,
        size: IntField,
    },
}

/// Where HotSpot keeps what we read. A `usize` here is an offset, unless it is a size.
pub struct NmethodLayout {
    pub metadata: MetadataLayout,
    /// `Method::_code`, which points to a method's ordinary nmethod.
    method_code: usize,
    /// `InstanceKlass::_osr_nmethods_head`, which starts the list of a class's other nmethods.
    class_osr_head: usize,
    // Fields of an `nmethod`.
    method: usize,
    compile_id: IntField,
    state: IntField,
    osr_link: usize,
    metadata_table: MetadataPlace,
    /// The size of the blob, or of the block of the C heap, that holds that table.
    #[cfg(feature = "cli")]
    size_around_table: Option<IntField>,
    scopes: ScopesPlace,
    number_form: Unsigned5,
    // The size and the fields of a `PcDesc`.
    pc_desc_size: usize,
    pc_offset: IntField,
    scope_decode_offset: IntField,
}

impl NmethodLayout {
    pub fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        Ok(Self {
            metadata: MetadataLayout::probe(structs, release)?,
            method_code: structs.offset("Method::_code")?,
            class_osr_head: structs.offset("InstanceKlass::_osr_nmethods_head")?,
            method: structs
                .offset("nmethod::_method")
                .or_else(|_| structs.offset("CompiledMethod::_method"))?,
            compile_id: structs.int_field("nmethod::_compile_id")?,
            state: structs.int_field("nmethod::_state")?,
            osr_link: structs.offset("nmethod::_osr_link")?,
            metadata_table: MetadataPlace::probe(structs)?,
            #[cfg(feature = "cli")]
            size_around_table: structs
                .int_field("CodeBlob::_mutable_data_size")
                .or_else(|_| structs.int_field("CodeBlob::_size"))
                .ok(),
            scopes: ScopesPlace::probe(structs)?,
            number_form: Unsigned5::of_release(release),
            pc_desc_size: structs.size_of("PcDesc")?.max(1),
            pc_offset: structs.int_field("PcDesc::_pc_offset")?,
            scope_decode_offset: structs.int_field("PcDesc::_scope_decode_offset")?,
        })
    }

    /// The nmethod whose header is at `header`. `None` once it is a zombie or its class is
    /// unloaded.
    pub fn nmethod_at(&self, memory: &impl Memory, header: Address) -> Option<Nmethod> {
        let method = memory.pointer(header.to_usize(), self.method)?;
        Some(Nmethod {
            header,
            method: Address::from_usize(method),
            compile_id: self.compile_id_at(memory, header)?,
        })
    }

    /// A dead nmethod keeps its id until its memory is used again.
    pub fn compile_id_at(&self, memory: &impl Memory, header: Address) -> Option<CompileId> {
        let id = self.compile_id.value_in(memory, header.to_usize())?;
        Some(CompileId(id as u32))
    }

    /// Whether the compiler has finished the nmethod. JDK 8 has no state for that, but nothing
    /// points to an unfinished one.
    pub fn is_installed(&self, memory: &impl Memory, nmethod: Nmethod) -> bool {
        let header = nmethod.header.to_usize();
        let method = nmethod.method.to_usize();
        let state = self.state.value_in(memory, header);
        let is_retired = state.is_some_and(|state| state > IN_USE);
        if is_retired || memory.pointer(method, self.method_code) == Some(header) {
            return true;
        }
        let holder = self.metadata.holder_of(memory, method);
        let first_osr = holder.and_then(|holder| memory.pointer(holder, self.class_osr_head));
        std::iter::successors(first_osr, |&osr| memory.pointer(osr, self.osr_link))
            .take(MOST_OSR_NMETHODS)
            .any(|osr| osr == header)
    }

    /// Calls `visit` with the end offset of each range of the code, and with its scopes, outermost first.
    pub fn visit_scopes(
        &self,
        memory: &impl Memory,
        nmethod: Nmethod,
        mut visit: impl FnMut(u32, &[RawScope]) -> Option<()>,
    ) -> Option<()> {
        let sections = self.sections_of(memory, nmethod.header.to_usize())?;
        let (mut scopes_data, mut pc_descs) = (Vec::new(), Vec::new());
        memory.copy_range(sections.scopes_data, &mut scopes_data)?;
        memory.copy_range(sections.pc_descs, &mut pc_descs)?;
        let mut decoder = ScopeDecoder {
            scopes_left: MOST_SCOPES
                .min(MOST_SCOPES_PER_BYTE * (scopes_data.len() + pc_descs.len())),
            scopes_data,
            number_form: self.number_form,
            metadata_table: sections.metadata_table,
            methods: Vec::new(),
            chain: Vec::new(),
            inner: Vec::new(),
        };
        for pc_desc in pc_descs.chunks_exact(self.pc_desc_size) {
            let innermost = self.scope_decode_offset.value_in(&pc_desc, 0)?;
            if innermost != SERIALIZED_NULL as i64 {
                decoder.move_to(memory, usize::try_from(innermost).ok()?)?;
                let end = self.pc_offset.value_in(&pc_desc, 0)?;
                visit(u32::try_from(end).unwrap_or(0), &decoder.chain)?;
            }
        }
        Some(())
    }

    /// The addresses of the methods and classes that the code refers to, among them all inlined methods.
    /// The size of their table is taken from `allowance`, which it must not exceed.
    #[cfg(feature = "cli")]
    pub fn metadata_of(
        &self,
        memory: &impl Memory,
        nmethod: Nmethod,
        allowance: &mut usize,
    ) -> Option<Vec<usize>> {
        let header = nmethod.header.to_usize();
        let sections = self.sections_of(memory, header)?;
        let size = || usize::try_from(self.size_around_table?.value_in(memory, header)?).ok();
        let end = match self.metadata_table {
            MetadataPlace::Blob(_) => sections.scopes_data.start,
            MetadataPlace::Data { .. } => header.checked_add(size()?)?,
            MetadataPlace::MutableData { block, .. } => {
                memory.pointer(header, block)?.checked_add(size()?)?
            }
        };
        *allowance = allowance.checked_sub(end.checked_sub(sections.metadata_table)?)?;
        let mut table = Vec::new();
        memory.copy_range(sections.metadata_table..end, &mut table)?;
        let entries = table
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(usize::from_ne_bytes);
        Some(entries.filter(|&entry| entry != 0).collect())
    }

    fn sections_of(&self, memory: &impl Memory, header: usize) -> Option<ScopeSections> {
        let add = |base: usize, field: IntField| {
            base.checked_add_signed(field.value_in(memory, header)? as isize)
        };
        let (scopes_data, pc_descs) = match self.scopes {
            ScopesPlace::InBlob {
                scopes_data,
                pc_descs,
                dependencies,
            } => {
                let start_of = |section: PlaceField| section.read(memory, header);
                let middle = start_of(pc_descs)?;
                (
                    start_of(scopes_data)?..middle,
                    middle..start_of(dependencies)?,
                )
            }
            ScopesPlace::InImmutableData {
                block,
                pc_descs,
                scopes_data,
                size,
            } => {
                let block = memory.word(header.checked_add(block)?)?;
                let middle = add(block, scopes_data)?;
                (middle..add(block, size)?, add(block, pc_descs)?..middle)
            }
        };
        let metadata_table = match self.metadata_table {
            MetadataPlace::Blob(offset) => add(header, offset)?,
            MetadataPlace::Data {
                data_offset,
                offset,
            } => add(header, data_offset)?.checked_add(offset.u16_in(memory, header)?.into())?,
            MetadataPlace::MutableData {
                block,
                relocation_size,
            } => add(memory.word(header.checked_add(block)?)?, relocation_size)?,
        };
        let is_sound = |section: &Range<usize>| {
            section.start <= section.end && section.len() <= LARGEST_SECTION
        };
        (is_sound(&scopes_data) && is_sound(&pc_descs)).then_some(ScopeSections {
            metadata_table,
            scopes_data,
            pc_descs,
        })
    }
}

impl MetadataPlace {
    fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        if let Ok(block) = structs.offset("CodeBlob::_mutable_data") {
            let relocation_size = structs.int_field("CodeBlob::_relocation_size")?;
            return Ok(Self::MutableData {
                block,
                relocation_size,
            });
        }
        let offset = structs.int_field("nmethod::_metadata_offset")?;
        if structs.offset("nmethod::_immutable_data").is_err() {
            return Ok(Self::Blob(offset));
        }
        let data_offset = structs.int_field("CodeBlob::_data_offset")?;
        Ok(Self::Data {
            data_offset,
            offset,
        })
    }
}

impl ScopesPlace {
    fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let pc_descs = structs.int_field("nmethod::_scopes_pcs_offset")?;
        let Ok(block) = structs.offset("nmethod::_immutable_data") else {
            return Ok(Self::InBlob {
                scopes_data: PlaceField::probe(
                    structs,
                    "CompiledMethod::_scopes_data_begin",
                    &["nmethod::_scopes_data_offset"],
                )?,
                pc_descs: PlaceField::Offset(pc_descs),
                dependencies: PlaceField::Offset(
                    structs.int_field("nmethod::_dependencies_offset")?,
                ),
            });
        };
        Ok(Self::InImmutableData {
            block,
            pc_descs,
            scopes_data: structs.int_field("nmethod::_scopes_data_offset")?,
            size: structs.int_field("nmethod::_immutable_data_size")?,
        })
    }
}

/// Decodes the scopes of one range after another. Neighbours share most of their callers, and those are
/// decoded once.
struct ScopeDecoder {
    scopes_data: Vec<u8>,
    number_form: Unsigned5,
    metadata_table: usize,
    /// The start of that table, as far as scopes have referred to it.
    methods: Vec<u8>,
    /// The scopes of the current range, outermost first. A caller lies before its callee.
    chain: Vec<RawScope>,
    /// The scopes that the next range does not share, innermost first.
    inner: Vec<RawScope>,
    scopes_left: usize,
}

impl ScopeDecoder {
    /// Makes `chain` the scope at `offset` and its callers.
    fn move_to(&mut self, memory: &impl Memory, mut offset: usize) -> Option<()> {
        loop {
            while self.chain.pop_if(|scope| scope.offset > offset).is_some() {}
            if self
                .chain
                .last()
                .map_or(SERIALIZED_NULL, |scope| scope.offset)
                == offset
            {
                self.chain.extend(self.inner.drain(..).rev());
                return (self.chain.len() <= DEEPEST_INLINING).then_some(());
            }
            self.scopes_left = self.scopes_left.checked_sub(1)?;
            // A scope is its caller's offset, its method's position counted from 1, its bytecode index
            // plus 1, and the offset of its local variables.
            let mut scope =
                CompressedReadStream::new(self.scopes_data.get(offset..)?, self.number_form);
            let caller_offset = scope.read_int()? as usize;
            let position = scope.read_int()?.checked_sub(1)? as usize;
            let bci = scope.read_int()?.wrapping_sub(1) as i32;
            let describes_locals = scope.read_int()? as usize != SERIALIZED_NULL;
            let method = self.method_at(memory, position)?;
            self.inner.push(RawScope {
                method,
                bci,
                describes_locals,
                offset,
            });
            offset = Some(caller_offset).filter(|&caller| caller < offset)?;
        }
    }

    fn method_at(&mut self, memory: &impl Memory, position: usize) -> Option<Address> {
        let end = (position + 1) * WORD;
        if end > self.methods.len() && end <= LARGEST_SECTION {
            let missing = self.metadata_table.checked_add(self.methods.len())?
                ..self.metadata_table.checked_add(end)?;
            memory.append_all(&[missing], &mut self.methods);
        }
        self.methods
            .as_slice()
            .pointer(0, position * WORD)
            .map(Address::from_usize)
    }
}
