//! The ELF container. This is the only place that uses `object`'s writer, whose interface changes
//! often.

use std::io::{self, Write};

use object::write::StreamingBuffer;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use super::{Image, TEXT_START, dwarf, kinds, unwind};
use crate::base::machine::Machine;

const NOTE_START: u64 = 0x180;
// Positions among the sections.
const TEXT: usize = 1;
const EH_FRAME: usize = 2;

struct Section {
    name: &'static str,
    kind: elf::SectionType,
    flags: elf::SectionFlags,
    offset: u64,
    size: u64,
    alignment: u64,
    data: Vec<u8>,
}

impl Section {
    fn new(name: &'static str, flags: elf::SectionFlags, offset: u64, data: Vec<u8>) -> Self {
        Self {
            name,
            kind: elf::SHT_PROGBITS,
            flags,
            offset,
            size: data.len() as u64,
            alignment: 1,
            data,
        }
    }

    fn end(&self) -> u64 {
        self.offset + self.size
    }

    fn segment(&self, p_type: elf::ProgramType) -> ProgramHeader {
        segment(p_type, elf::PF_R, self.offset, self.size, self.alignment)
    }
}

fn segment(
    p_type: elf::ProgramType,
    p_flags: elf::ProgramFlags,
    start: u64,
    size: u64,
    p_align: u64,
) -> ProgramHeader {
    ProgramHeader {
        p_type,
        p_flags,
        p_offset: start,
        p_vaddr: start,
        p_paddr: start,
        p_filesz: size,
        p_memsz: size,
        p_align,
    }
}

fn lay_out(image: &Image) -> io::Result<(Vec<Section>, Vec<ProgramHeader>)> {
    let note = [
        &[4, 0, 0, 0, 20, 0, 0, 0, 3, 0, 0, 0][..],
        b"GNU\0",
        &image.build_id,
    ]
    .concat();
    let text = Section::new(
        ".text",
        elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        TEXT_START,
        Vec::new(),
    );
    let mut sections = vec![
        Section {
            kind: elf::SHT_NOTE,
            alignment: 4,
            ..Section::new(".note.gnu.build-id", elf::SHF_ALLOC, NOTE_START, note)
        },
        Section {
            size: image.text_end - TEXT_START,
            alignment: 16,
            ..text
        },
    ];
    let mut segments = vec![sections[0].segment(elf::PT_NOTE)];
    if let Some((eh_frame, header)) = unwind::merge(image, image.text_end) {
        sections.push(Section {
            alignment: 8,
            ..Section::new(".eh_frame", elf::SHF_ALLOC, image.text_end, eh_frame)
        });
        let header = Section {
            alignment: 4,
            ..Section::new(
                ".eh_frame_hdr",
                elf::SHF_ALLOC,
                sections[EH_FRAME].end(),
                header,
            )
        };
        segments.push(header.segment(elf::PT_GNU_EH_FRAME));
        sections.push(header);
    }
    let mut end = sections[sections.len() - 1].end();
    segments.insert(0, segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, end, 16));

    for (name, data) in dwarf::sections(image)
        .map_err(io::Error::other)?
        .into_iter()
        .chain([(kinds::SECTION, kinds::section(image))])
    {
        let section = Section::new(name, elf::SectionFlags::default(), end, data);
        end = section.end();
        sections.push(section);
    }
    Ok((sections, segments))
}

pub fn write(image: &Image, out: &mut impl Write) -> io::Result<()> {
    let (sections, segments) = lay_out(image)?;
    let mut buffer = StreamingBuffer::new(out);
    write_laid_out(
        image,
        &sections,
        &segments,
        &mut Writer::new(Endianness::Little, true, &mut buffer),
    )
    .map_err(io::Error::other)?;
    buffer.result()
}

fn write_laid_out<'a>(
    image: &'a Image,
    sections: &[Section],
    segments: &[ProgramHeader],
    writer: &mut Writer<'a>,
) -> object::write::Result<()> {
    writer.reserve_file_header();
    writer.reserve_program_headers(segments.len() as u32);
    writer.reserve_until(sections[sections.len() - 1].end());
    let named: Vec<_> = sections
        .iter()
        .map(|section| {
            (
                writer.reserve_section_index(),
                writer.add_section_name(section.name.as_bytes()),
            )
        })
        .collect();
    let text = named[TEXT].0;
    let mut names = Vec::with_capacity(image.functions.len());
    for (_, function) in &image.functions {
        writer.reserve_symbol_index(Some(text));
        names.push(writer.add_string(function.name.as_bytes()));
    }
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    writer.reserve_symtab();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    let (e_machine, filler): (_, &[u8]) = match image.machine {
        // int3, and udf
        Machine::X86_64 => (elf::EM_X86_64, &[0xcc; 64]),
        Machine::Aarch64 => (elf::EM_AARCH64, &[0; 64]),
    };
    writer.write_file_header(&FileHeader {
        e_type: elf::ET_DYN,
        e_machine,
        ..FileHeader::default()
    })?;
    writer.write_align_program_headers();
    segments
        .iter()
        .for_each(|segment| writer.write_program_header(segment));
    for (position, section) in sections.iter().enumerate() {
        writer.pad_until(section.offset);
        writer.write(&section.data);
        for (index, (_, function)) in image
            .functions
            .iter()
            .enumerate()
            .filter(|_| position == TEXT)
        {
            writer.write(function.bytes());
            let next = image
                .functions
                .get(index + 1)
                .map_or(image.text_end, |&(address, _)| address);
            while writer.offset() < next {
                writer.write(&filler[..filler.len().min((next - writer.offset()) as usize)]);
            }
        }
    }

    writer.write_null_symbol();
    for ((address, function), name) in image.functions.iter().zip(names) {
        writer.write_symbol(&Sym {
            section: Some(text.0),
            st_name: writer.string_offset(Some(name)),
            st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC),
            st_value: *address,
            st_size: function.size(),
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SymbolSection::default(),
        });
    }
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    for (section, (_, name)) in sections.iter().zip(named) {
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(name)),
            sh_type: section.kind,
            sh_flags: section.flags,
            sh_addr: if section.flags == elf::SectionFlags::default() {
                0
            } else {
                section.offset
            },
            sh_offset: section.offset,
            sh_size: section.size,
            sh_addralign: section.alignment,
            ..SectionHeader::default()
        });
    }
    writer.write_symtab_section_header(image.functions.len() as u32 + 1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(())
}
