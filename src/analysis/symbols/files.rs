//! Frames in mapped files: libraries, and the images that `inject` makes of generated code.

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::elf::{ElfFunction, ElfSymbols, Lookup, SourceFrame, without_parameters};
use super::{FrameId, FrameTable, LinesWanted, Naming};
use crate::analysis::codemap::{CodeMap, Module, ModuleFile, ModuleId, ModuleKind};
use crate::formats::image_kinds::ImageKinds;
use crate::hotspot::names::restyle;
use crate::hotspot::stub_kind::StubKind;
use crate::model::FrameKind;

/// Stock `perf inject` makes thousands of images, and each open one holds a descriptor.
const MOST_OPEN_IMAGES: usize = 256;

/// The files whose symbols nearly every stack of a JVM needs.
pub struct CommonFiles {
    jvm: Option<ModuleFile>,
    c_library: Option<ModuleFile>,
}

impl CommonFiles {
    pub fn of(map: &CodeMap) -> Self {
        let first = |is_wanted: fn(&Module) -> bool| map.modules.first_file(is_wanted).cloned();
        Self {
            jvm: first(|module| module.kind == ModuleKind::Jvm),
            c_library: first(|module| module.file_name().starts_with("libc.so")),
        }
    }
}

#[derive(Default)]
pub struct FileNamer {
    naming: Naming,
    elf: ElfSymbols,
    /// How many files the map had closed when `elf` was made.
    closed_files: u64,
    /// The frame for the known offsets of each native function, where its name is all that is
    /// wanted.
    functions: FxHashMap<ModuleId, RangeMap<u64, FrameId>>,
    /// The frame kinds of each image in which a frame has been named.
    image_kinds: FxHashMap<ModuleId, ImageKinds>,
    is_return_barrier: FxHashMap<(ModuleId, u64), bool>,
}

impl FileNamer {
    pub fn new(naming: Naming) -> Self {
        Self {
            naming,
            ..Self::default()
        }
    }

    pub fn forget_frames(&mut self, map: &CodeMap) {
        self.functions.clear();
        // What has been read of a file is known by its path, and keeps the file mapped.
        if self.closed_files != map.modules.closed_files() {
            self.closed_files = map.modules.closed_files();
            self.elf = ElfSymbols::default();
        }
    }

    pub fn preload(&self, files: &CommonFiles) {
        if let Some(file) = &files.jvm {
            self.elf.preload(&file.path, Lookup::SymbolTable);
        }
        // Every thread starts in functions of the C library that only its debug info names.
        if let Some(file) = &files.c_library {
            self.elf.preload(&file.path, Lookup::DebugInfo);
        }
    }

    /// The frame for an offset in a function that has been named before.
    fn known_frame(&self, module: ModuleId, offset: u64) -> Option<FrameId> {
        self.functions.get(&module)?.get(&offset).copied()
    }

    /// Adds the frames for an offset in a file to `out`, innermost first.
    pub fn name(
        &mut self,
        map: &CodeMap,
        module: ModuleId,
        offset: u64,
        table: &mut FrameTable,
        out: &mut Vec<FrameId>,
    ) {
        if let Some(frame) = self.known_frame(module, offset) {
            return out.push(frame);
        }
        let module_kind = map.modules.get(module).kind;
        let file_name = map.modules.get(module).file_name();
        let kind = if module_kind == ModuleKind::Jvm {
            FrameKind::Jvm
        } else {
            FrameKind::Native
        };
        let Some(mut function) = self.function_at(map, module, offset) else {
            let name = format!("[{}]", file_name.trim_matches(['[', ']']));
            return out.push(table.add_plain_frame(&name, kind));
        };
        if !self.naming.inlines {
            function.inlined.clear();
        }
        if module_kind == ModuleKind::Image {
            return self.name_in_image(&function, self.kind_in_image(module, offset), table, out);
        }

        let mut frame_of = |source: &SourceFrame| {
            let name = without_parameters(&source.name);
            let symbol = table.add_symbol(name, Some(&file_name), &source.file);
            table.add_frame(source.frame(symbol, kind))
        };
        out.extend(function.inlined.iter().rev().map(&mut frame_of));
        let frame = frame_of(&function.outermost);
        out.push(frame);
        let has_sources = function.outermost.line != 0 || !function.inlined.is_empty();
        if self.naming.lines != LinesWanted::All && !has_sources {
            self.functions
                .entry(module)
                .or_default()
                .insert(function.known_offsets, frame);
        }
    }

    fn function_at(&mut self, map: &CodeMap, module: ModuleId, offset: u64) -> Option<ElfFunction> {
        let file = map.modules.file(module)?;
        let is_image = map.modules.get(module).kind == ModuleKind::Image;
        if is_image && !self.image_kinds.contains_key(&module) {
            self.image_kinds
                .insert(module, ImageKinds::read(&file.bytes));
            if self.image_kinds.len().is_multiple_of(MOST_OPEN_IMAGES) {
                self.elf.close_debug_info();
            }
        }
        // An image's debug info is where its inlined methods are.
        if is_image || self.naming.lines == LinesWanted::All {
            self.elf.function_with_sources(&file.path, offset)
        } else {
            self.elf.function(&file.path, offset)
        }
    }

    /// An image's functions are generated code, so they belong to no module.
    fn name_in_image(
        &self,
        function: &ElfFunction,
        stored_kind: Option<FrameKind>,
        table: &mut FrameTable,
        out: &mut Vec<FrameId>,
    ) {
        let mut add = |source: &SourceFrame, kind| {
            let name = restyle(&source.name, self.naming.style);
            let symbol = table.add_symbol(&name, None, &source.file);
            out.push(table.add_frame(source.frame(symbol, kind)));
        };
        for inlined in function.inlined.iter().rev() {
            add(inlined, FrameKind::Inlined);
        }
        let outermost = &function.outermost;
        add(
            outermost,
            stored_kind.unwrap_or_else(|| FrameKind::by_name(&outermost.name)),
        );
    }

    /// `None` unless we wrote the image, and have named a frame in it already.
    fn kind_in_image(&self, module: ModuleId, offset: u64) -> Option<FrameKind> {
        self.image_kinds.get(&module)?.at(offset)
    }

    /// Whether the offset is in an image, and not known to be in anything but a stub.
    pub fn may_be_stub(&self, map: &CodeMap, module: ModuleId, offset: u64) -> bool {
        map.modules.get(module).kind == ModuleKind::Image
            && self
                .kind_in_image(module, offset)
                .is_none_or(|kind| kind == FrameKind::Jvm)
    }

    pub fn starts_return_barrier(&mut self, map: &CodeMap, module: ModuleId, offset: u64) -> bool {
        if map.modules.get(module).kind != ModuleKind::Image {
            return false;
        }
        *self
            .is_return_barrier
            .entry((module, offset))
            .or_insert_with(|| {
                let file = map.modules.file(module);
                let function =
                    file.and_then(|file| self.elf.function_with_sources(&file.path, offset));
                function.is_some_and(|function| {
                    function.known_offsets.start == offset
                        && StubKind::of(&function.outermost.name) == StubKind::ReturnBarrier
                })
            })
    }
}
