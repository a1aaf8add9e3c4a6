//! Frames that have DWARF unwind tables: native code, and our trampolines.

use std::ops::Range;

use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;

use super::{Frame, Snapshot};
use crate::base::machine::Machine;
use crate::codemap::{CodeId, CodeMap, ModuleId, Place};
use crate::stacks::modules::Modules;
use crate::stacks::step::Cut;

type Bytes = &'static [u8];
type Module = framehop::Module<Bytes>;

/// Tables are looked up by file offset or code offset, moved here. So one set serves every process
/// and address.
const ORIGIN: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    File(ModuleId),
    Code(CodeId),
}

enum Engine {
    X86_64(UnwinderX86_64<Bytes>, Box<CacheX86_64>),
    Aarch64(UnwinderAarch64<Bytes>, Box<CacheAarch64>),
}

pub struct NativeUnwinder<'a> {
    map: &'a CodeMap,
    modules: &'a Modules,
    engine: Engine,
    sources: FxHashMap<Source, Loaded>,
    /// Whether a table covers each place that has made a call. Leaves are too many to be worth
    /// remembering.
    covered: FxHashMap<Place, bool>,
}

#[derive(Clone, Copy)]
struct Loaded {
    /// Where its offset 0 lies in the engine's address space.
    origin: u64,
    coverage: Coverage,
}

/// Which of a source's code has unwind tables. framehop does not tell, and guesses where there are
/// none.
#[derive(Clone, Copy)]
enum Coverage {
    Nothing,
    All,
    /// Whatever the search table in `.eh_frame_hdr` lists. Addresses are the file's own, and `base`
    /// that of offset 0.
    Listed {
        base: u64,
        eh_frame: (u64, Bytes),
        eh_frame_hdr: (u64, Bytes),
    },
}

impl Coverage {
    fn includes(self, offset: u64) -> bool {
        let Self::Listed {
            base,
            eh_frame,
            eh_frame_hdr,
        } = self
        else {
            return matches!(self, Self::All);
        };
        let bases = BaseAddresses::default()
            .set_eh_frame(eh_frame.0)
            .set_eh_frame_hdr(eh_frame_hdr.0);
        let Ok(header) = EhFrameHdr::new(eh_frame_hdr.1, LittleEndian).parse(&bases, 8) else {
            return false;
        };
        let tables = EhFrame::new(eh_frame.1, LittleEndian);
        let address = base.wrapping_add(offset);
        header.table().is_none_or(|list| {
            list.fde_for_address(&tables, &bases, address, EhFrame::cie_from_offset)
                .is_ok()
        })
    }
}

impl<'a> NativeUnwinder<'a> {
    pub fn new(map: &'a CodeMap, modules: &'a Modules, machine: Machine) -> Self {
        let engine = match machine {
            Machine::X86_64 => Engine::X86_64(UnwinderX86_64::new(), Box::default()),
            Machine::Aarch64 => Engine::Aarch64(UnwinderAarch64::new(), Box::default()),
        };
        Self {
            map,
            modules,
            engine,
            sources: FxHashMap::default(),
            covered: FxHashMap::default(),
        }
    }

    pub fn has_table(&mut self, place: Place, is_leaf: bool) -> bool {
        if let Some(&is_covered) = self.covered.get(&place) {
            return is_covered;
        }
        let is_covered = self
            .locate(place)
            .is_some_and(|(loaded, offset)| loaded.coverage.includes(offset));
        if !is_leaf {
            self.covered.insert(place, is_covered);
        }
        is_covered
    }

    /// The caller, or `None` at the thread's first frame. Code without tables is taken to keep a
    /// frame pointer.
    pub fn step(
        &mut self,
        snapshot: Snapshot,
        frame: Frame,
        link: u64,
        place: Place,
    ) -> Result<Option<Frame>, Cut> {
        let position = self
            .locate(place)
            .map_or(1, |(loaded, offset)| loaded.origin + offset);
        let address = match FrameAddress::from_return_address(position + 1) {
            Some(address) if !frame.is_interrupted => address,
            _ => FrameAddress::InstructionPointer(position),
        };
        let mut failure = Cut::Broken;
        let mut read = |address| snapshot.read(address).map_err(|cut| failure = cut);
        let caller = match &mut self.engine {
            Engine::X86_64(unwinder, cache) => {
                let mut registers = UnwindRegsX86_64::new(frame.pc, frame.sp, frame.fp);
                let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read);
                pc.map(|pc| pc.map(|pc| Frame::caller(pc, registers.sp(), registers.bp())))
            }
            Engine::Aarch64(unwinder, cache) => {
                // Signed return addresses keep their signature above the 48 bits of an address.
                let mask = framehop::aarch64::PtrAuthMask(u64::MAX >> 16);
                let mut registers =
                    UnwindRegsAarch64::new_with_ptr_auth_mask(mask, link, frame.sp, frame.fp);
                let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read);
                pc.map(|pc| pc.map(|pc| Frame::caller(pc, registers.sp(), registers.fp())))
            }
        };
        caller.map_err(|_| failure)
    }

    /// The source that `place` lies in, and the offset there.
    fn locate(&mut self, place: Place) -> Option<(Loaded, u64)> {
        let (source, offset) = match place {
            Place::File { module, offset } if offset < ORIGIN => (Source::File(module), offset),
            Place::Code { id, offset } => (Source::Code(id), offset.into()),
            _ => return None,
        };
        let origin = ORIGIN * 2 * (self.sources.len() as u64 + 1);
        let loaded = *self.sources.entry(source).or_insert_with(|| {
            let found = match source {
                Source::File(id) => self
                    .modules
                    .file(id)
                    .and_then(|file| of_file(file.bytes, origin)),
                Source::Code(id) => {
                    of_code(self.map.code(id), origin).map(|module| (module, Coverage::All))
                }
            };
            let Some((module, coverage)) = found else {
                return Loaded {
                    origin,
                    coverage: Coverage::Nothing,
                };
            };
            match &mut self.engine {
                Engine::X86_64(unwinder, _) => unwinder.add_module(module),
                Engine::Aarch64(unwinder, _) => unwinder.add_module(module),
            }
            Loaded { origin, coverage }
        });
        Some((loaded, offset))
    }
}

fn of_file(bytes: Bytes, origin: u64) -> Option<(Module, Coverage)> {
    let file = object::File::parse(bytes).ok()?;
    let section = |name| {
        let section = file.section_by_name(name)?;
        Some((
            section.address()..section.address().checked_add(section.size())?,
            section.data().ok()?,
        ))
    };
    let text = section(".text")?.0;
    let code = file.segments().find(|segment| {
        (segment.address()..segment.address().saturating_add(segment.size())).contains(&text.start)
    })?;
    // The address that file offset 0 would have, were it in the code's segment.
    let base = code.address().checked_sub(code.file_range().0)?;
    let (eh_frame_svma, eh_frame) = section(".eh_frame")?;
    let (eh_frame_hdr_svma, eh_frame_hdr) = section(".eh_frame_hdr").unzip();
    let coverage = match eh_frame_hdr_svma.as_ref().zip(eh_frame_hdr) {
        Some((header, bytes)) => Coverage::Listed {
            base,
            eh_frame: (eh_frame_svma.start, eh_frame),
            eh_frame_hdr: (header.start, bytes),
        },
        None => Coverage::All,
    };
    let sections = ExplicitModuleSectionInfo {
        base_svma: base,
        text_svma: Some(text),
        eh_frame_svma: Some(eh_frame_svma),
        eh_frame: Some(eh_frame),
        eh_frame_hdr_svma,
        eh_frame_hdr,
        ..Default::default()
    };
    Some((
        Module::new(String::new(), origin..origin + ORIGIN, origin, sections),
        coverage,
    ))
}

fn of_code(code: &crate::codemap::Code<'static>, origin: u64) -> Option<Module> {
    let tables = code
        .unwinding
        .filter(|tables| !tables.eh_frame.is_empty())?;
    let size = code.bytes.len() as u64;
    let at = |start: u64, bytes: Bytes| -> Range<u64> { start..start + bytes.len() as u64 };
    let sections = ExplicitModuleSectionInfo {
        text_svma: Some(0..size),
        eh_frame_svma: Some(at(size.next_multiple_of(8), tables.eh_frame)),
        eh_frame: Some(tables.eh_frame),
        ..Default::default()
    };
    Some(Module::new(
        String::new(),
        origin..origin + size,
        origin,
        sections,
    ))
}
