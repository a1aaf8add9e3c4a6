//! Working out where a library's sections lie, from its program headers and its dynamic section.

use std::ops::Range;

use object::elf::{
    DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB, DT_VERSYM, Dyn64, DynamicTag, PF_X,
    PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE, SHF_ALLOC, SHF_EXECINSTR, SHT_DYNSYM, SHT_NOTE,
    SHT_PROGBITS, SHT_STRTAB, SectionFlags, SectionHeader64, SectionType, Sym64,
};
use object::{LittleEndian as LE, U32, U64, pod};

use super::library::{ElfSegment, LoadedLibrary};
use crate::base::bytes::Cursor;

/// The tables that linkers put after the symbols.
const TABLES_AFTER_SYMBOLS: [DynamicTag; 4] = [DT_HASH, DT_STRTAB, DT_GNU_HASH, DT_VERSYM];

// Every linker starts `.eh_frame_hdr` with version 1, and gives `eh_frame_ptr` as a signed 32-bit
// distance from that field itself.
const DW_EH_PE_PCREL: u8 = 0x10;
const DW_EH_PE_SDATA4: u8 = 0x0b;
const EH_FRAME_HDR_START: [u8; 2] = [1, DW_EH_PE_PCREL | DW_EH_PE_SDATA4];
const EH_FRAME_PTR_OFFSET: usize = 4;

const SYM_SIZE: u64 = size_of::<Sym64<LE>>() as u64;
/// In the sections that we make, the dynamic strings come first after the null section.
const DYNSTR_INDEX: u32 = 1;

/// A section for which we make a header.
#[derive(Default)]
pub struct RebuiltSection {
    pub name: &'static str,
    pub sh_type: SectionType,
    pub sh_flags: SectionFlags,
    pub addresses: Range<u64>,
    pub sh_addralign: u64,
}

impl RebuiltSection {
    /// `sh_name` is the offset of the section's name in the table of names, and `sh_offset` that of
    /// its bytes in the file.
    pub fn push_header(&self, headers: &mut Vec<u8>, sh_name: u32, sh_offset: u64) {
        let is_symbol_table = self.sh_type == SHT_DYNSYM;
        headers.extend(pod::bytes_of(&SectionHeader64 {
            sh_name: U32::new(LE, sh_name),
            sh_type: U32::new(LE, self.sh_type),
            sh_flags: U64::new(LE, self.sh_flags),
            sh_addr: U64::new(LE, self.addresses.start),
            sh_offset: U64::new(LE, sh_offset),
            sh_size: U64::new(LE, self.addresses.end - self.addresses.start),
            sh_link: U32::new(LE, if is_symbol_table { DYNSTR_INDEX } else { 0 }),
            sh_info: U32::new(LE, 0),
            sh_addralign: U64::new(LE, self.sh_addralign),
            sh_entsize: U64::new(LE, if is_symbol_table { SYM_SIZE } else { 0 }),
        }));
    }
}

/// The sections that symbolizers and unwinders need. `.dynstr` comes first.
pub fn find(library: &LoadedLibrary) -> Option<Vec<RebuiltSection>> {
    let dynamic = DynamicSection::read(library)?;
    let strings = loaded_section(".dynstr", SHT_STRTAB, dynamic.strings()?);

    let mut symbols = loaded_section(".dynsym", SHT_DYNSYM, dynamic.symbols()?);
    symbols.sh_addralign = align_of::<u64>() as u64;

    let code = library
        .segments_of_type(PT_LOAD)
        .find(|segment| segment.p_flags.contains(PF_X))?;
    let mut text = loaded_section(".text", SHT_PROGBITS, code.addresses.clone());
    text.sh_flags |= SHF_EXECINSTR;

    let mut sections = vec![strings, symbols, text];
    for segment in library.segments_of_type(PT_NOTE) {
        let mut notes = loaded_section(".note.gnu.build-id", SHT_NOTE, segment.addresses.clone());
        notes.sh_addralign = segment.p_align;
        sections.push(notes);
    }
    if let Some(header) = library.segments_of_type(PT_GNU_EH_FRAME).next()
        && let Some(eh_frame) = find_eh_frame(library, header)
    {
        let eh_frame_hdr = header.addresses.clone();
        sections.push(loaded_section(".eh_frame_hdr", SHT_PROGBITS, eh_frame_hdr));
        sections.push(loaded_section(".eh_frame", SHT_PROGBITS, eh_frame));
    }
    Some(sections)
}

fn loaded_section(
    name: &'static str,
    sh_type: SectionType,
    addresses: Range<u64>,
) -> RebuiltSection {
    RebuiltSection {
        name,
        sh_type,
        sh_flags: SHF_ALLOC,
        addresses,
        sh_addralign: 1,
    }
}

/// Nothing states the size of `.eh_frame`. It ends in a terminator, so it may be taken to reach the
/// end of its segment.
fn find_eh_frame(library: &LoadedLibrary, eh_frame_hdr: &ElfSegment) -> Option<Range<u64>> {
    let bytes = library.read(&eh_frame_hdr.addresses)?;
    if !bytes.starts_with(&EH_FRAME_HDR_START) {
        return None;
    }
    let eh_frame_ptr = Cursor::new(bytes.get(EH_FRAME_PTR_OFFSET..)?).u32()? as i32;
    let address_of_field = eh_frame_hdr.addresses.start + EH_FRAME_PTR_OFFSET as u64;
    let start = address_of_field.checked_add_signed(eh_frame_ptr.into())?;
    let end = library.segment_loaded_at(start)?.addresses.end;
    Some(start..end)
}

/// The list of tags and values by which the loader finds a library's symbols.
struct DynamicSection<'a> {
    library: &'a LoadedLibrary<'a>,
    bytes: Vec<u8>,
}

impl<'a> DynamicSection<'a> {
    fn read(library: &'a LoadedLibrary) -> Option<Self> {
        let segment = library.segments_of_type(PT_DYNAMIC).next()?;
        let bytes = library.read(&segment.addresses)?;
        Some(Self { library, bytes })
    }

    fn strings(&self) -> Option<Range<u64>> {
        let start = self.address(DT_STRTAB)?;
        let size = self.value(DT_STRSZ)?;
        Some(start..start.checked_add(size)?)
    }

    /// Nothing states the number of symbols, so they are taken to reach up to the next table.
    fn symbols(&self) -> Option<Range<u64>> {
        let start = self.address(DT_SYMTAB)?;
        let next_table = TABLES_AFTER_SYMBOLS
            .into_iter()
            .filter_map(|tag| self.address(tag))
            .filter(|&table| table > start)
            .min()?;
        let count = (next_table - start) / SYM_SIZE;
        Some(start..start + count * SYM_SIZE)
    }

    /// glibc adds the bias to the addresses in these entries as it loads the library, unless their
    /// page is read-only.
    fn address(&self, tag: DynamicTag) -> Option<u64> {
        Some(self.library.without_bias(self.value(tag)?))
    }

    /// The value of the first entry with this tag.
    fn value(&self, tag: DynamicTag) -> Option<u64> {
        let count = self.bytes.len() / size_of::<Dyn64<LE>>();
        let (entries, _) = pod::slice_from_bytes::<Dyn64<LE>>(&self.bytes, count).ok()?;
        let entry = entries.iter().find(|entry| entry.d_tag.get(LE) == tag)?;
        Some(entry.d_val.get(LE))
    }
}
