//! The parts of 64-bit little-endian ELF that a rebuild reads and writes, under the specification's
//! names.
//!
//! Addresses here are the file's own, from before the loader moved the library to its place.

use std::ops::Range;

use crate::base::bytes::Cursor;

pub const ELFMAG: [u8; 4] = *b"\x7fELF";

// The sizes of the file header, a program header, a section header and a symbol.
pub const EHDR_SIZE: usize = 64;
pub const PHDR_SIZE: usize = 56;
pub const SHDR_SIZE: usize = 64;
pub const SYM_SIZE: u64 = 24;

pub const SHDR_ALIGNMENT: usize = 8;
pub const SYM_ALIGNMENT: u64 = 8;

// The offsets of fields in the file header.
pub const E_PHOFF: usize = 32;
pub const E_SHOFF: usize = 40;
pub const E_PHNUM: usize = 56;
pub const E_SHENTSIZE: usize = 58;
pub const E_SHNUM: usize = 60;
pub const E_SHSTRNDX: usize = 62;

// The types and flags of sections.
pub const SHT_PROGBITS: u32 = 1;
pub const SHT_STRTAB: u32 = 3;
pub const SHT_NOTE: u32 = 7;
pub const SHT_DYNSYM: u32 = 11;
pub const SHF_ALLOC: u64 = 2;
pub const SHF_EXECINSTR: u64 = 4;

// The tags of entries in the dynamic section.
pub const DT_HASH: u64 = 4;
pub const DT_STRTAB: u64 = 5;
pub const DT_SYMTAB: u64 = 6;
pub const DT_STRSZ: u64 = 10;
pub const DT_GNU_HASH: u64 = 0x6fff_fef5;
pub const DT_VERSYM: u64 = 0x6fff_fff0;

/// A header that describes a larger file than this is taken to be damaged.
const LARGEST_FILE: u64 = 1 << 30;
/// In the sections that we make, the dynamic strings come first after the null section.
const DYNSTR_INDEX: u32 = 1;

/// What a program header says.
pub struct ElfSegment {
    pub p_type: u32,
    pub p_flags: u32,
    pub p_offset: u64,
    /// The addresses of those of its bytes that come from the file.
    pub addresses: Range<u64>,
    pub p_align: u64,
}

impl ElfSegment {
    pub fn parse(program_header: &[u8]) -> Option<Self> {
        let mut fields = Cursor::new(program_header);
        let p_type = fields.u32()?;
        let p_flags = fields.u32()?;
        let p_offset = fields.u64()?;
        let p_vaddr = fields.u64()?;
        let _p_paddr = fields.u64()?;
        let p_filesz = fields.u64()?;
        let _p_memsz = fields.u64()?;
        let p_align = fields.u64()?;
        if p_offset.checked_add(p_filesz)? > LARGEST_FILE {
            return None;
        }
        Some(Self {
            p_type,
            p_flags,
            p_offset,
            addresses: p_vaddr..p_vaddr.checked_add(p_filesz)?,
            p_align,
        })
    }

    pub fn is_writable(&self) -> bool {
        self.p_flags & libc::PF_W != 0
    }

    pub fn is_executable(&self) -> bool {
        self.p_flags & libc::PF_X != 0
    }
}

/// A section for which we make a header.
pub struct RebuiltSection {
    pub name: &'static str,
    pub sh_type: u32,
    pub sh_flags: u64,
    pub addresses: Range<u64>,
    pub sh_addralign: u64,
}

impl RebuiltSection {
    /// `sh_name` is the offset of its name in the table of names, and `sh_offset` that of its bytes
    /// in the file.
    pub fn push_header(&self, headers: &mut Vec<u8>, sh_name: u32, sh_offset: u64) {
        let is_symbol_table = self.sh_type == SHT_DYNSYM;
        let sh_addr = self.addresses.start;
        let sh_size = self.addresses.end - self.addresses.start;
        let sh_link = if is_symbol_table { DYNSTR_INDEX } else { 0 };
        let sh_info = 0u32;
        let sh_entsize = if is_symbol_table { SYM_SIZE } else { 0 };

        headers.extend(sh_name.to_le_bytes());
        headers.extend(self.sh_type.to_le_bytes());
        headers.extend(self.sh_flags.to_le_bytes());
        headers.extend(sh_addr.to_le_bytes());
        headers.extend(sh_offset.to_le_bytes());
        headers.extend(sh_size.to_le_bytes());
        headers.extend(sh_link.to_le_bytes());
        headers.extend(sh_info.to_le_bytes());
        headers.extend(self.sh_addralign.to_le_bytes());
        headers.extend(sh_entsize.to_le_bytes());
    }
}
