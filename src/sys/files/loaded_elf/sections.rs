//! Working out where a library's sections lie, from its program headers and its dynamic section.

use std::ops::Range;

use libc::{PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};

use super::format::{
    DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB, DT_VERSYM, ElfSegment, RebuiltSection,
    SHF_ALLOC, SHF_EXECINSTR, SHT_DYNSYM, SHT_NOTE, SHT_PROGBITS, SHT_STRTAB, SYM_ALIGNMENT,
    SYM_SIZE,
};
use super::library::LoadedLibrary;
use crate::base::bytes::Cursor;

/// The tables that linkers put after the symbols.
const TABLES_AFTER_SYMBOLS: [u64; 4] = [DT_HASH, DT_STRTAB, DT_GNU_HASH, DT_VERSYM];

// Every linker starts `.eh_frame_hdr` with version 1, and gives `eh_frame_ptr` as a signed 32-bit
// distance from that field itself.
const DW_EH_PE_PCREL: u8 = 0x10;
const DW_EH_PE_SDATA4: u8 = 0x0b;
const EH_FRAME_HDR_START: [u8; 2] = [1, DW_EH_PE_PCREL | DW_EH_PE_SDATA4];
const EH_FRAME_PTR_OFFSET: usize = 4;

/// The sections that symbolizers and unwinders need. `.dynstr` comes first.
pub fn find(library: &LoadedLibrary) -> Option<Vec<RebuiltSection>> {
    let dynamic = DynamicSection::read(library)?;
    let strings = loaded_section(".dynstr", SHT_STRTAB, dynamic.strings()?);

    let mut symbols = loaded_section(".dynsym", SHT_DYNSYM, dynamic.symbols()?);
    symbols.sh_addralign = SYM_ALIGNMENT;

    let code = library
        .segments_of_type(PT_LOAD)
        .find(|segment| segment.is_executable())?;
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

fn loaded_section(name: &'static str, sh_type: u32, addresses: Range<u64>) -> RebuiltSection {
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
    fn address(&self, tag: u64) -> Option<u64> {
        Some(self.library.without_bias(self.value(tag)?))
    }

    /// The value of the first entry with this tag.
    fn value(&self, tag: u64) -> Option<u64> {
        let mut entries = Cursor::new(&self.bytes);
        loop {
            let d_tag = entries.u64()?;
            let d_val = entries.u64()?;
            if d_tag == tag {
                return Some(d_val);
            }
        }
    }
}
