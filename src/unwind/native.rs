//! Frames that have DWARF unwind tables: native code, and our trampolines.

use std::ops::Range;

use bytes::Bytes;
use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, ParsedEhFrameHdr, UnwindSection,
};
use object::{Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;

use super::Cut;
use super::snapshot::{MachineFrame, Snapshot, UNKNOWN_REGISTER};
use crate::base::Address;
use crate::base::machine::Machine;
use crate::codemap::{CodeId, CodeMap, LoadedCode, ModuleId, Place};

/// framehop knows one address space. Each file or piece of code gets a region of this size there,
/// in which an offset stands for the same place in every process.
const REGION_SIZE: u64 = 1 << 32;
/// No region starts this low, so framehop finds no table for it.
const OUTSIDE_ALL_REGIONS: u64 = 1;
/// A signed return address keeps its signature above the 48 bits of an address.
const WITHOUT_SIGNATURE: PtrAuthMask = PtrAuthMask(u64::MAX >> 16);

/// What a set of tables belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TableOwner {
    File(ModuleId),
    Code(CodeId),
}

enum Engine {
    X86_64(UnwinderX86_64<Bytes>, Box<CacheX86_64>),
    Aarch64(UnwinderAarch64<Bytes>, Box<CacheAarch64>),
}

/// An owner's part of the engine's address space.
struct Region {
    start: u64,
    coverage: Coverage,
}

/// Which of an owner's code has unwind tables. framehop does not tell, and guesses where there are
/// none.
enum Coverage {
    Nothing,
    All,
    Listed(SearchTable),
}

/// The list in `.eh_frame_hdr` of the functions that `.eh_frame` covers.
struct SearchTable {
    /// The address that the file gives its offset 0.
    base: u64,
    eh_frame: SectionBytes,
    eh_frame_hdr: SectionBytes,
}

#[derive(Clone)]
struct SectionBytes {
    /// As the file states them.
    addresses: Range<u64>,
    bytes: Bytes,
}

/// An owner's tables, ready for the engine.
struct OwnedTables {
    size: u64,
    sections: ExplicitModuleSectionInfo<Bytes>,
    coverage: Coverage,
}

pub struct NativeUnwinder {
    engine: Engine,
    regions: FxHashMap<TableOwner, Region>,
    /// Whether a table covers each place that has made a call. Leaves are too many to be worth
    /// remembering.
    covered: FxHashMap<Place, bool>,
}

impl NativeUnwinder {
    pub fn new(machine: Machine) -> Self {
        let engine = match machine {
            Machine::X86_64 => Engine::X86_64(UnwinderX86_64::new(), Box::default()),
            Machine::Aarch64 => Engine::Aarch64(UnwinderAarch64::new(), Box::default()),
        };
        Self {
            engine,
            regions: FxHashMap::default(),
            covered: FxHashMap::default(),
        }
    }

    pub fn has_table(&mut self, map: &CodeMap, frame: MachineFrame, place: Place) -> bool {
        if let Some(&is_covered) = self.covered.get(&place) {
            return is_covered;
        }
        let located = self.locate(map, place);
        let is_covered = located.is_some_and(|(region, offset)| region.coverage.includes(offset));
        if !frame.is_interrupted {
            self.covered.insert(place, is_covered);
        }
        is_covered
    }

    /// `None` at the thread's first frame. Code without tables is taken to keep a frame pointer.
    pub fn caller_of(
        &mut self,
        map: &CodeMap,
        snapshot: &Snapshot,
        frame: MachineFrame,
        place: Place,
    ) -> Result<Option<MachineFrame>, Cut> {
        let located = self.locate(map, place);
        let position = located.map_or(OUTSIDE_ALL_REGIONS, |(region, offset)| {
            region.start + offset
        });
        let address = match FrameAddress::from_return_address(position + 1) {
            Some(return_address) if !frame.is_interrupted => return_address,
            _ => FrameAddress::InstructionPointer(position),
        };
        // framehop's error does not say why a read failed, so we note that ourselves.
        let mut failure = Cut::Broken;
        let mut read = |address| match snapshot.read(Address(address)) {
            Ok(word) => Ok(word.0),
            Err(cut) => {
                failure = cut;
                Err(())
            }
        };
        let (pc, sp, fp) = match &mut self.engine {
            Engine::X86_64(unwinder, cache) => {
                let mut registers = UnwindRegsX86_64::new(frame.pc.0, frame.sp.0, frame.fp.0);
                let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read);
                (pc, registers.sp(), registers.bp())
            }
            Engine::Aarch64(unwinder, cache) => {
                let link = link_register(snapshot, frame).unwrap_or_default();
                let mut registers = UnwindRegsAarch64::new_with_ptr_auth_mask(
                    WITHOUT_SIGNATURE,
                    link.0,
                    frame.sp.0,
                    frame.fp.0,
                );
                let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read);
                (pc, registers.sp(), registers.fp())
            }
        };
        match pc {
            Ok(pc) => Ok(pc.map(|pc| MachineFrame::caller(Address(pc), Address(sp), Address(fp)))),
            Err(_) => Err(failure),
        }
    }

    /// The offset in its file at which the function around `place` starts.
    pub fn function_start(&mut self, map: &CodeMap, place: Place) -> Option<u64> {
        match self.locate(map, place)? {
            (
                Region {
                    coverage: Coverage::Listed(table),
                    ..
                },
                offset,
            ) => table.function_start(offset),
            _ => None,
        }
    }

    /// The region that `place` lies in, and the offset there. Its tables are loaded on first use.
    fn locate(&mut self, map: &CodeMap, place: Place) -> Option<(&Region, u64)> {
        let (owner, offset) = match place {
            Place::File { module, offset } if offset < REGION_SIZE => {
                (TableOwner::File(module), offset)
            }
            Place::Code { id, offset } => (TableOwner::Code(id), offset.into()),
            _ => return None,
        };
        // Regions lie apart, so that a return address just past one is not in the next.
        let start = 2 * REGION_SIZE * (self.regions.len() as u64 + 1);
        let engine = &mut self.engine;
        let region = self
            .regions
            .entry(owner)
            .or_insert_with(|| engine.load(map, owner, start));
        Some((region, offset))
    }
}

/// Only the leaf's is known.
fn link_register(snapshot: &Snapshot, frame: MachineFrame) -> Option<Address> {
    if frame == snapshot.leaf {
        Some(
            snapshot
                .register(snapshot.rules.link?)
                .unwrap_or(UNKNOWN_REGISTER),
        )
    } else {
        None
    }
}

impl Engine {
    fn load(&mut self, map: &CodeMap, owner: TableOwner, start: u64) -> Region {
        let tables = match owner {
            TableOwner::File(id) => map
                .modules
                .file(id)
                .and_then(|file| tables_of_file(&file.bytes)),
            TableOwner::Code(id) => tables_of_code(map.code(id)),
        };
        let Some(OwnedTables {
            size,
            sections,
            coverage,
        }) = tables
        else {
            return Region {
                start,
                coverage: Coverage::Nothing,
            };
        };
        let module = framehop::Module::new(String::new(), start..start + size, start, sections);
        match self {
            Self::X86_64(unwinder, _) => unwinder.add_module(module),
            Self::Aarch64(unwinder, _) => unwinder.add_module(module),
        }
        Region { start, coverage }
    }
}

impl Coverage {
    fn includes(&self, offset: u64) -> bool {
        match self {
            Self::Nothing => false,
            Self::All => true,
            Self::Listed(table) => table.function_start(offset).is_some() || table.lacks_list(),
        }
    }
}

impl SearchTable {
    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default()
            .set_eh_frame(self.eh_frame.addresses.start)
            .set_eh_frame_hdr(self.eh_frame_hdr.addresses.start)
    }

    fn header(&self) -> Option<ParsedEhFrameHdr<EndianSlice<'_, LittleEndian>>> {
        EhFrameHdr::new(&self.eh_frame_hdr.bytes, LittleEndian)
            .parse(&self.bases(), 8)
            .ok()
    }

    /// A linker may leave the list out, and then nothing speaks against the tables.
    fn lacks_list(&self) -> bool {
        self.header().is_some_and(|header| header.table().is_none())
    }

    /// `None` if no function that is listed holds this offset.
    fn function_start(&self, offset: u64) -> Option<u64> {
        let header = self.header()?;
        let tables = EhFrame::new(&self.eh_frame.bytes, LittleEndian);
        let address = self.base.wrapping_add(offset);
        let entry = header.table()?.fde_for_address(
            &tables,
            &self.bases(),
            address,
            EhFrame::cie_from_offset,
        );
        Some(entry.ok()?.initial_address().wrapping_sub(self.base))
    }
}

fn tables_of_file(bytes: &Bytes) -> Option<OwnedTables> {
    let file = object::File::parse(&**bytes).ok()?;
    let section = |name| {
        let section = file.section_by_name(name)?;
        Some(SectionBytes {
            addresses: section.address()..section.address().checked_add(section.size())?,
            bytes: bytes.slice_ref(section.data().ok()?),
        })
    };
    let text = section(".text")?.addresses;
    let code_segment = file.segments().find(|segment| {
        let end = segment.address().saturating_add(segment.size());
        (segment.address()..end).contains(&text.start)
    })?;
    // This is the address that file offset 0 would have, were it in the code's segment.
    let (segment_offset, _) = code_segment.file_range();
    let base = code_segment.address().checked_sub(segment_offset)?;

    let eh_frame = section(".eh_frame")?;
    let mut sections = ExplicitModuleSectionInfo {
        base_svma: base,
        text_svma: Some(text),
        eh_frame_svma: Some(eh_frame.addresses.clone()),
        eh_frame: Some(eh_frame.bytes.clone()),
        ..ExplicitModuleSectionInfo::default()
    };
    let mut coverage = Coverage::All;
    if let Some(eh_frame_hdr) = section(".eh_frame_hdr") {
        sections.eh_frame_hdr_svma = Some(eh_frame_hdr.addresses.clone());
        sections.eh_frame_hdr = Some(eh_frame_hdr.bytes.clone());
        coverage = Coverage::Listed(SearchTable {
            base,
            eh_frame,
            eh_frame_hdr,
        });
    }
    Some(OwnedTables {
        size: REGION_SIZE,
        sections,
        coverage,
    })
}

fn tables_of_code(code: &LoadedCode) -> Option<OwnedTables> {
    let eh_frame = &code.unwind_tables.as_ref()?.eh_frame;
    if eh_frame.is_empty() {
        return None;
    }
    // A jitdump's tables are laid out for a place just after their code.
    let size = code.bytes.len() as u64;
    let start = size.next_multiple_of(8);
    let sections = ExplicitModuleSectionInfo {
        text_svma: Some(0..size),
        eh_frame_svma: Some(start..start + eh_frame.len() as u64),
        eh_frame: Some(eh_frame.clone()),
        ..ExplicitModuleSectionInfo::default()
    };
    Some(OwnedTables {
        size,
        sections,
        coverage: Coverage::All,
    })
}
