//! An image: an ELF file for generated code, with symbols, lines, inlined methods and unwind
//! tables.
//!
//! Every address in it equals its file offset, so a mapping picks a function by offset alone.

mod dwarf;
mod elf;
mod unwind;

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::OnceLock;

use elf::ElfFile;
use md5::{Digest, Md5};

use crate::analysis::codemap::{Dump, LoadedCode};
use crate::base::machine::Machine;
use crate::base::table::{Table, table_id};
use crate::model::FrameKind;

/// The ELF headers and the build-id lie before this offset.
const TEXT_START: u64 = 0x200;
const FUNCTION_ALIGNMENT: u64 = 16;
const STAND_IN_SIZE: u64 = 4;

table_id!(ImageFunctionId);

pub struct ImageFunction<'a> {
    pub name: Cow<'a, str>,
    pub kind: FrameKind,
    /// `None` for a method that appears only inlined or interpreted.
    pub body: Option<Body<'a>>,
    /// Each stand-in gets a few bytes after the code, so that a call chain can name it.
    pub stand_ins: Vec<SourceLine<'a>>,
}

/// Code, and the dump that names its methods.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub dump: &'a Dump,
    pub code: &'a LoadedCode,
}

#[derive(Clone, Copy)]
pub struct SourceLine<'a> {
    pub file: &'a str,
    pub line: u32,
}

/// A function of an image, and a position among its stand-ins.
#[derive(Clone, Copy)]
pub struct StandIn {
    pub function: ImageFunctionId,
    pub position: u32,
}

impl<'a> ImageFunction<'a> {
    pub fn of_code(dump: &'a Dump, code: &'a LoadedCode) -> Self {
        Self {
            body: Some(Body { dump, code }),
            ..Self::without_code(code.name(), code.kind())
        }
    }

    pub fn without_code(name: Cow<'a, str>, kind: FrameKind) -> Self {
        Self {
            name,
            kind,
            body: None,
            stand_ins: Vec::new(),
        }
    }

    fn bytes(&self) -> &'a [u8] {
        self.body.map_or(&[], |body| &body.code.bytes)
    }

    fn stand_in_offset(&self, position: usize) -> u64 {
        let first = (self.bytes().len() as u64).next_multiple_of(STAND_IN_SIZE);
        first + STAND_IN_SIZE * position as u64
    }

    fn size(&self) -> u64 {
        if self.stand_ins.is_empty() {
            self.bytes().len() as u64
        } else {
            self.stand_in_offset(self.stand_ins.len())
        }
    }

    fn add_to_hash(&self, hash: &mut Md5) {
        let mut add = |bytes: &[u8]| {
            hash.update((bytes.len() as u64).to_le_bytes());
            hash.update(bytes);
        };
        let load_address = self.body.map_or(0, |body| body.code.load_address.0);
        add(self.name.as_bytes());
        add(self.bytes());
        add(&load_address.to_le_bytes());
        for stand_in in &self.stand_ins {
            add(stand_in.file.as_bytes());
            add(&stand_in.line.to_le_bytes());
        }
    }
}

struct PlacedFunction<'a> {
    offset: u64,
    function: ImageFunction<'a>,
}

impl PlacedFunction<'_> {
    fn end(&self) -> u64 {
        self.offset + self.function.size()
    }
}

pub struct Image<'a> {
    machine: Machine,
    functions: Table<ImageFunctionId, PlacedFunction<'a>>,
    pub text_end: u64,
    build_id: OnceLock<[u8; 20]>,
}

impl<'a> Image<'a> {
    pub fn new(machine: Machine, functions: Table<ImageFunctionId, ImageFunction<'a>>) -> Self {
        let mut offset = TEXT_START;
        let mut all = Table::with_capacity(functions.len());
        for function in functions {
            let placed = PlacedFunction { offset, function };
            // The gap keeps a return address at a function's very end out of the next one.
            offset = (placed.end() + 1).next_multiple_of(FUNCTION_ALIGNMENT);
            all.push(placed);
        }
        Self {
            machine,
            functions: all,
            text_end: offset,
            build_id: OnceLock::new(),
        }
    }

    /// An MD5 of the load addresses, code and names, padded to perf's size. The first caller computes
    /// it, so another thread can make the debug sections meanwhile.
    ///
    /// A faster hash would give the same code another id than released versions gave it, and
    /// recordings find their images by that id.
    pub fn build_id(&self) -> &[u8; 20] {
        self.build_id.get_or_init(|| {
            let mut hash = Md5::new();
            for placed in &self.functions {
                placed.function.add_to_hash(&mut hash);
            }
            let mut build_id = [0; 20];
            build_id[..16].copy_from_slice(&hash.finalize());
            build_id
        })
    }

    pub fn offset_of(&self, function: ImageFunctionId) -> u64 {
        self.functions[function].offset
    }

    /// An offset that is inside the stand-in even if a tool subtracts 1, as from a return address.
    pub fn offset_in(&self, stand_in: StandIn) -> u64 {
        let placed = &self.functions[stand_in.function];
        placed.offset + placed.function.stand_in_offset(stand_in.position as usize) + 1
    }

    /// Makes the sections, which is most of the work of writing.
    pub fn to_elf(&self) -> io::Result<ElfFile<'_>> {
        ElfFile::of(self)
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.to_elf()?.write(out)
    }
}
