//! Reading a loaded library from a process's memory, by the addresses that its file uses.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::PT_LOAD;

use super::format::{E_PHNUM, E_PHOFF, EHDR_SIZE, ELFMAG, ElfSegment, PHDR_SIZE};
use crate::base::Address;
use crate::base::bytes::Cursor;

pub struct LoadedLibrary<'a> {
    memory: &'a File,
    /// What the loader has added to every address of the file.
    bias: u64,
    segments: Vec<ElfSegment>,
}

impl<'a> LoadedLibrary<'a> {
    /// Gives `None` unless there are sound ELF headers at `start`.
    pub fn open(memory: &'a File, start: Address) -> Option<Self> {
        let segments = read_program_headers(memory, start)?;
        let first = segments.iter().find(|segment| segment.p_type == PT_LOAD)?;
        let start_without_bias = first.addresses.start.checked_sub(first.p_offset)?;
        let bias = start.0.checked_sub(start_without_bias)?;
        Some(Self {
            memory,
            bias,
            segments,
        })
    }

    pub fn read(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        let start = Address(self.bias.checked_add(addresses.start)?);
        let size = addresses.end - addresses.start;
        read_memory(self.memory, start, size as usize)
    }

    /// The file's own address, for one to which the loader may or may not have added the bias.
    pub fn without_bias(&self, address: u64) -> u64 {
        address.checked_sub(self.bias).unwrap_or(address)
    }

    /// All segments, in the order of their program headers.
    pub fn segments(&self) -> &[ElfSegment] {
        &self.segments
    }

    pub fn segments_of_type(&self, p_type: u32) -> impl Iterator<Item = &ElfSegment> {
        self.segments
            .iter()
            .filter(move |segment| segment.p_type == p_type)
    }

    pub fn segment_loaded_at(&self, address: u64) -> Option<&ElfSegment> {
        self.segments_of_type(PT_LOAD)
            .find(|segment| segment.addresses.contains(&address))
    }

    pub fn file_offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.segment_loaded_at(address)?;
        Some(segment.p_offset + (address - segment.addresses.start))
    }
}

fn read_program_headers(memory: &File, start: Address) -> Option<Vec<ElfSegment>> {
    let file_header = read_memory(memory, start, EHDR_SIZE)?;
    if !file_header.starts_with(&ELFMAG) {
        return None;
    }
    let e_phoff = Cursor::new(&file_header[E_PHOFF..]).u64()?;
    let e_phnum = Cursor::new(&file_header[E_PHNUM..]).u16()?;
    let table_start = Address(start.0.checked_add(e_phoff)?);
    let table = read_memory(memory, table_start, usize::from(e_phnum) * PHDR_SIZE)?;
    table.chunks(PHDR_SIZE).map(ElfSegment::parse).collect()
}

fn read_memory(memory: &File, start: Address, size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size];
    memory.read_exact_at(&mut bytes, start.0).ok()?;
    Some(bytes)
}
