//! Frames that have DWARF unwind tables: native code, and our trampolines.

use std::ops::Range;

use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use object::{Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;

use super::{Frame, Snapshot};
use crate::codemap::{CodeId, CodeMap, ModuleId, Place};
use crate::machine::Machine;
use crate::stacks::modules::Modules;
use crate::stacks::step::Cut;

type Bytes = &'static [u8];
type Module = framehop::Module<Bytes>;

/// Tables are looked up by file offset or code offset, moved here. So one set serves every process and address.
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
    /// Where offset 0 of each source lies in the engine's address space.
    origins: FxHashMap<Source, u64>,
}

impl<'a> NativeUnwinder<'a> {
    pub fn new(map: &'a CodeMap, modules: &'a Modules, machine: Machine) -> Self {
        let engine = match machine {
            Machine::X86_64 => Engine::X86_64(UnwinderX86_64::new(), Box::default()),
            Machine::Aarch64 => Engine::Aarch64(UnwinderAarch64::new(), Box::default()),
        };
        Self { map, modules, engine, origins: FxHashMap::default() }
    }

    /// The caller, or `None` at the thread's first frame. Code without tables is taken to keep a frame pointer.
    pub fn step(&mut self, snapshot: Snapshot, frame: Frame, link: u64, place: Place) -> Result<Option<Frame>, Cut> {
        let position = match place {
            Place::File { module, offset } if offset < ORIGIN => self.origin(Source::File(module)) + offset,
            Place::Code { id, offset } => self.origin(Source::Code(id)) + u64::from(offset),
            _ => 1,
        };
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
                let mut registers = UnwindRegsAarch64::new_with_ptr_auth_mask(mask, link, frame.sp, frame.fp);
                let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read);
                pc.map(|pc| pc.map(|pc| Frame::caller(pc, registers.sp(), registers.fp())))
            }
        };
        caller.map_err(|_| failure)
    }

    fn origin(&mut self, source: Source) -> u64 {
        let next = ORIGIN * 2 * (self.origins.len() as u64 + 1);
        *self.origins.entry(source).or_insert_with(|| {
            let module = match source {
                Source::File(id) => self.modules.file(id).and_then(|file| of_file(file.bytes, next)),
                Source::Code(id) => of_code(self.map.code(id), next),
            };
            match (&mut self.engine, module) {
                (Engine::X86_64(unwinder, _), Some(module)) => unwinder.add_module(module),
                (Engine::Aarch64(unwinder, _), Some(module)) => unwinder.add_module(module),
                (_, None) => {}
            }
            next
        })
    }
}

fn of_file(bytes: Bytes, origin: u64) -> Option<Module> {
    let file = object::File::parse(bytes).ok()?;
    let section = |name| {
        let section = file.section_by_name(name)?;
        Some((section.address()..section.address().checked_add(section.size())?, section.data().ok()?))
    };
    let text = section(".text")?.0;
    let code = file
        .segments()
        .find(|segment| (segment.address()..segment.address().saturating_add(segment.size())).contains(&text.start))?;
    let ((eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr)) =
        (section(".eh_frame").unzip(), section(".eh_frame_hdr").unzip());
    let sections = ExplicitModuleSectionInfo {
        // The address that file offset 0 would have, were it in the code's segment.
        base_svma: code.address().checked_sub(code.file_range().0)?,
        text_svma: Some(text),
        eh_frame_svma,
        eh_frame,
        eh_frame_hdr_svma,
        eh_frame_hdr,
        ..Default::default()
    };
    Some(Module::new(String::new(), origin..origin + ORIGIN, origin, sections))
}

fn of_code(code: &crate::codemap::Code<'static>, origin: u64) -> Option<Module> {
    let tables = code.unwinding.filter(|tables| !tables.eh_frame.is_empty())?;
    let size = code.bytes.len() as u64;
    let at = |start: u64, bytes: Bytes| -> Range<u64> { start..start + bytes.len() as u64 };
    let sections = ExplicitModuleSectionInfo {
        text_svma: Some(0..size),
        eh_frame_svma: Some(at(size.next_multiple_of(8), tables.eh_frame)),
        eh_frame: Some(tables.eh_frame),
        ..Default::default()
    };
    Some(Module::new(String::new(), origin..origin + size, origin, sections))
}
