//! The ELF container. This file is the only place that uses `object`'s writer, whose interface
//! changes often.

use std::io::{self, Write};

use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, SectionIndex, Sym, Writer};
use object::write::{StreamingBuffer, StringId};
use object::{Endianness, elf};

use super::{Image, TEXT_START, dwarf, unwind};
use crate::base::machine::Machine;
use crate::formats::image_kinds::{self, ImageKinds};

const NOTE_START: u64 = 0x180;
/// The position of `.text` among the sections.
const TEXT: usize = 1;

struct ElfSection {
    name: &'static str,
    kind: elf::SectionType,
    flags: elf::SectionFlags,
    offset: u64,
    size: u64,
    alignment: u64,
    /// Empty for `.text`, which is written straight from the functions.
    data: Vec<u8>,
}

impl ElfSection {
    /// A section that is only read from the file, such as debug info.
    fn unmapped(name: &'static str, offset: u64, data: Vec<u8>) -> Self {
        Self {
            name,
            kind: elf::SHT_PROGBITS,
            flags: elf::SectionFlags::default(),
            offset,
            size: data.len() as u64,
            alignment: 1,
            data,
        }
    }

    fn mapped(name: &'static str, offset: u64, alignment: u64, data: Vec<u8>) -> Self {
        Self {
            flags: elf::SHF_ALLOC,
            alignment,
            ..Self::unmapped(name, offset, data)
        }
    }

    fn end(&self) -> u64 {
        self.offset + self.size
    }

    fn segment(&self, p_type: elf::ProgramType) -> ProgramHeader {
        ProgramHeader {
            p_type,
            p_flags: elf::PF_R,
            p_offset: self.offset,
            p_vaddr: self.offset,
            p_paddr: self.offset,
            p_filesz: self.size,
            p_memsz: self.size,
            p_align: self.alignment,
        }
    }

    fn header(&self, sh_name: u32) -> SectionHeader {
        let is_mapped = self.flags != elf::SectionFlags::default();
        SectionHeader {
            sh_name,
            sh_type: self.kind,
            sh_flags: self.flags,
            sh_addr: if is_mapped { self.offset } else { 0 },
            sh_offset: self.offset,
            sh_size: self.size,
            sh_addralign: self.alignment,
            ..SectionHeader::default()
        }
    }
}

/// Everything but the symbols, in file order.
struct ElfLayout {
    sections: Vec<ElfSection>,
    segments: Vec<ProgramHeader>,
}

impl ElfLayout {
    fn of(image: &Image) -> io::Result<Self> {
        let debug_sections = dwarf::sections(image).map_err(io::Error::other)?;
        let note = build_id_note(image.build_id());
        let mut text = ElfSection::mapped(".text", TEXT_START, 16, Vec::new());
        text.flags = elf::SHF_ALLOC | elf::SHF_EXECINSTR;
        text.size = image.text_end - TEXT_START;
        let mut layout = Self {
            segments: vec![note.segment(elf::PT_NOTE)],
            sections: vec![note, text],
        };

        if let Some((frames, header)) = unwind::merge(image, layout.end()) {
            let frames = ElfSection::mapped(".eh_frame", layout.end(), 8, frames);
            let header = ElfSection::mapped(".eh_frame_hdr", frames.end(), 4, header);
            layout.segments.push(header.segment(elf::PT_GNU_EH_FRAME));
            layout.sections.extend([frames, header]);
        }
        layout.segments.insert(0, load_segment(layout.end()));

        for (name, bytes) in debug_sections {
            layout.add_unmapped(name, bytes);
        }
        let mut kinds = ImageKinds::default();
        for placed in &image.functions {
            kinds.push(placed.offset, placed.function.kind);
        }
        layout.add_unmapped(image_kinds::SECTION, kinds.to_bytes());
        Ok(layout)
    }

    fn end(&self) -> u64 {
        self.sections.last().map_or(0, ElfSection::end)
    }

    fn add_unmapped(&mut self, name: &'static str, data: Vec<u8>) {
        self.sections
            .push(ElfSection::unmapped(name, self.end(), data));
    }
}

fn build_id_note(build_id: &[u8]) -> ElfSection {
    const OWNER: &[u8] = b"GNU\0";
    const NT_GNU_BUILD_ID: u32 = 3;
    let header = [OWNER.len() as u32, build_id.len() as u32, NT_GNU_BUILD_ID].map(u32::to_le_bytes);
    let note = [header.as_flattened(), OWNER, build_id].concat();
    ElfSection {
        kind: elf::SHT_NOTE,
        ..ElfSection::mapped(".note.gnu.build-id", NOTE_START, 4, note)
    }
}

/// Maps the first `size` bytes of the file at address 0.
fn load_segment(size: u64) -> ProgramHeader {
    ProgramHeader {
        p_type: elf::PT_LOAD,
        p_flags: elf::PF_R | elf::PF_X,
        p_offset: 0,
        p_vaddr: 0,
        p_paddr: 0,
        p_filesz: size,
        p_memsz: size,
        p_align: 16,
    }
}

/// An image whose sections are made.
pub struct ElfFile<'a> {
    image: &'a Image<'a>,
    layout: ElfLayout,
}

impl<'a> ElfFile<'a> {
    pub(super) fn of(image: &'a Image) -> io::Result<Self> {
        let layout = ElfLayout::of(image)?;
        Ok(Self { image, layout })
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { image, layout } = self;
        let mut buffer = StreamingBuffer::new(out);
        let mut writer = Writer::new(Endianness::Little, true, &mut buffer);
        let reserved = reserve(image, layout, &mut writer).map_err(io::Error::other)?;
        write_contents(image, layout, &mut writer).map_err(io::Error::other)?;
        write_tables(image, layout, &reserved, &mut writer);
        buffer.result()
    }
}

/// What the writer has handed out while room was reserved.
struct Reserved {
    text: SectionIndex,
    section_names: Vec<StringId>,
    function_names: Vec<StringId>,
}

/// `object`'s writer needs room reserved for every part, in file order, before it writes any.
fn reserve<'a>(
    image: &'a Image,
    layout: &ElfLayout,
    writer: &mut Writer<'a>,
) -> object::write::Result<Reserved> {
    writer.reserve_file_header();
    writer.reserve_program_headers(layout.segments.len() as u32);
    writer.reserve_until(layout.end());
    let mut indexes = Vec::new();
    let mut section_names = Vec::new();
    for section in &layout.sections {
        indexes.push(writer.reserve_section_index());
        section_names.push(writer.add_section_name(section.name.as_bytes()));
    }
    let text = indexes[TEXT];
    let mut function_names = Vec::with_capacity(image.functions.len());
    for placed in &image.functions {
        writer.reserve_symbol_index(Some(text));
        function_names.push(writer.add_string(placed.function.name.as_bytes()));
    }
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();
    Ok(Reserved {
        text,
        section_names,
        function_names,
    })
}

fn write_contents(
    image: &Image,
    layout: &ElfLayout,
    writer: &mut Writer,
) -> object::write::Result<()> {
    let e_machine = match image.machine {
        Machine::X86_64 => elf::EM_X86_64,
        Machine::Aarch64 => elf::EM_AARCH64,
    };
    writer.write_file_header(&FileHeader {
        e_type: elf::ET_DYN,
        e_machine,
        ..FileHeader::default()
    })?;
    writer.write_align_program_headers();
    for segment in &layout.segments {
        writer.write_program_header(segment);
    }
    for (position, section) in layout.sections.iter().enumerate() {
        writer.pad_until(section.offset);
        if position == TEXT {
            write_text(image, writer);
        } else {
            writer.write(&section.data);
        }
    }
    Ok(())
}

/// The room between functions is filled with an instruction that traps: `int3`, or `udf`.
fn write_text(image: &Image, writer: &mut Writer) {
    let filler = match image.machine {
        Machine::X86_64 => [0xcc; 64],
        Machine::Aarch64 => [0; 64],
    };
    let fill_until = |writer: &mut Writer, end: u64| {
        while writer.offset() < end {
            let missing = (end - writer.offset()) as usize;
            writer.write(&filler[..missing.min(filler.len())]);
        }
    };
    for placed in &image.functions {
        fill_until(writer, placed.offset);
        writer.write(placed.function.bytes());
    }
    fill_until(writer, image.text_end);
}

/// Writes the symbols, their names and the section headers.
fn write_tables(image: &Image, layout: &ElfLayout, reserved: &Reserved, writer: &mut Writer) {
    writer.write_null_symbol();
    for (placed, &name) in image.functions.iter().zip(&reserved.function_names) {
        writer.write_symbol(&Sym {
            section: Some(reserved.text.0),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC),
            st_value: placed.offset,
            st_size: placed.function.size(),
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SymbolSection::default(),
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();

    writer.write_null_section_header();
    for (section, &name) in layout.sections.iter().zip(&reserved.section_names) {
        writer.write_section_header(&section.header(writer.section_name_offset(Some(name))));
    }
    let local_symbols = image.functions.len() as u32 + 1;
    writer.write_symtab_section_header(local_symbols);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
}
