//! An ELF file for generated code, with symbols, lines, inlined methods and unwind tables.
//!
//! Every address in it equals its file offset, so a mapping picks a function by offset alone.

mod dwarf;
mod elf;
mod kinds;
mod unwind;

use std::borrow::Cow;
use std::io::{self, Write};

pub use kinds::{CodeKind, kinds_in};
use md5::{Digest, Md5};

use crate::base::machine::Machine;
use crate::codemap::{Code, Dump};

/// Room for the ELF headers and the build-id.
const TEXT_START: u64 = 0x200;
const FUNCTION_ALIGNMENT: u64 = 16;
const STAND_IN_SIZE: u64 = 4;

pub struct Function<'a> {
    pub name: Cow<'a, str>,
    pub kind: CodeKind,
    /// Absent for a method that appears only inlined or interpreted.
    pub code: Option<(&'a Dump<'a>, &'a Code<'a>)>,
    /// Source positions that get a few bytes each after the code, so that a call chain can name
    /// them.
    pub stand_ins: Vec<(&'a str, u32)>,
}

impl<'a> Function<'a> {
    pub fn of_code(dump: &'a Dump<'a>, code: &'a Code<'a>) -> Self {
        Self {
            name: code.name(),
            kind: CodeKind::of(code),
            code: Some((dump, code)),
            stand_ins: Vec::new(),
        }
    }

    fn bytes(&self) -> &'a [u8] {
        self.code.map_or(&[], |(_, code)| code.bytes)
    }

    fn stand_in_offset(&self, position: usize) -> u64 {
        (self.bytes().len() as u64).next_multiple_of(STAND_IN_SIZE)
            + STAND_IN_SIZE * position as u64
    }

    fn size(&self) -> u64 {
        if self.stand_ins.is_empty() {
            self.bytes().len() as u64
        } else {
            self.stand_in_offset(self.stand_ins.len())
        }
    }
}

pub struct Image<'a> {
    machine: Machine,
    /// Each with its address.
    functions: Vec<(u64, Function<'a>)>,
    text_end: u64,
    build_id: [u8; 20],
}

impl<'a> Image<'a> {
    pub fn new(machine: Machine, functions: Vec<Function<'a>>) -> Self {
        let (mut next, mut hash) = (TEXT_START, Md5::new());
        let mut add = |bytes: &[u8]| {
            hash.update((bytes.len() as u64).to_le_bytes());
            hash.update(bytes);
        };
        let mut placed = Vec::with_capacity(functions.len());
        for function in functions {
            add(function.name.as_bytes());
            add(function.bytes());
            add(&function
                .code
                .map_or(0, |(_, code)| code.address)
                .to_le_bytes());
            for (file, line) in &function.stand_ins {
                add(file.as_bytes());
                add(&line.to_le_bytes());
            }
            let start = next;
            // The gap keeps a return address at a function's very end out of the next one.
            next = (start + function.size() + 1).next_multiple_of(FUNCTION_ALIGNMENT);
            placed.push((start, function));
        }
        let mut build_id = [0; 20];
        build_id[..16].copy_from_slice(&hash.finalize());
        Self {
            machine,
            functions: placed,
            text_end: next,
            build_id,
        }
    }

    /// An MD5 of the load addresses, code and names, padded to perf's size.
    pub fn build_id(&self) -> &[u8; 20] {
        &self.build_id
    }

    pub fn address_of(&self, function: usize) -> u64 {
        self.functions[function].0
    }

    /// An address that stands for that position even when a tool looks one byte before it.
    pub fn stand_in_address(&self, function: usize, position: usize) -> u64 {
        let (start, function) = &self.functions[function];
        start + function.stand_in_offset(position) + 1
    }

    pub fn text_end(&self) -> u64 {
        self.text_end
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        elf::write(self, out)
    }
}
