//! Reading a loaded library from a process's memory, by the addresses that its file uses.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{ELFMAG, FileHeader64, PT_LOAD, ProgramFlags, ProgramHeader64, ProgramType};
use object::{LittleEndian as LE, pod};

use crate::base::Address;

/// A header that describes a larger file than this is taken to be damaged.
const LARGEST_FILE: u64 = 128 << 20;

/// What a program header says.
pub struct ElfSegment {
    p_type: ProgramType,
    pub p_flags: ProgramFlags,
    pub p_offset: u64,
    /// Where the bytes that come from the file lie, before the loader adds its bias.
    pub addresses: Range<u64>,
    pub p_align: u64,
}

impl ElfSegment {
    fn of(header: &ProgramHeader64<LE>) -> Option<Self> {
        let (p_offset, p_vaddr) = (header.p_offset.get(LE), header.p_vaddr.get(LE));
        let p_filesz = header.p_filesz.get(LE);
        (p_offset.checked_add(p_filesz)? <= LARGEST_FILE).then_some(Self {
            p_type: header.p_type.get(LE),
            p_flags: header.p_flags.get(LE),
            p_offset,
            addresses: p_vaddr..p_vaddr.checked_add(p_filesz)?,
            p_align: header.p_align.get(LE),
        })
    }
}

pub struct LoadedLibrary<'a> {
    memory: &'a File,
    /// What the loader has added to every address of the file.
    bias: u64,
    /// In the order of their program headers.
    pub segments: Vec<ElfSegment>,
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

    pub fn segments_of_type(&self, p_type: ProgramType) -> impl Iterator<Item = &ElfSegment> {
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
    let bytes = read_memory(memory, start, size_of::<FileHeader64<LE>>())?;
    let (header, _) = pod::from_bytes::<FileHeader64<LE>>(&bytes).ok()?;
    if header.e_ident.magic != ELFMAG {
        return None;
    }
    let table_start = Address(start.0.checked_add(header.e_phoff.get(LE))?);
    let table_size = usize::from(header.e_phnum.get(LE)) * size_of::<ProgramHeader64<LE>>();
    let table = read_memory(memory, table_start, table_size)?;
    let headers = pod::slice_from_all_bytes(&table).ok()?;
    headers.iter().map(ElfSegment::of).collect()
}

fn read_memory(memory: &File, start: Address, size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size];
    memory.read_exact_at(&mut bytes, start.0).ok()?;
    Some(bytes)
}
