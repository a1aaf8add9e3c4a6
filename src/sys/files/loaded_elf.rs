//! Rebuilding a 64-bit ELF file from the memory of a process that has loaded it.
//!
//! Section headers are not loaded, but symbolizers and unwinders go by them. So we make new ones
//! for what the program headers and the dynamic section lead to. Writable segments are left blank,
//! since they hold the process's own data.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::{PF_W, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};

use crate::base::bytes::Cursor;

pub const MAGIC: &[u8; 4] = b"\x7fELF";
/// A greater size is taken for a damaged header.
const LARGEST_FILE: u64 = 1 << 30;

// Sizes of ELF's structures, and offsets in its file header.
const EHDR_SIZE: u64 = 64;
const PHDR_SIZE: u64 = 56;
const SHDR_SIZE: u16 = 64;
const SYM_SIZE: u64 = 24;
const E_PHOFF: usize = 32;
const E_SHOFF: usize = 40;
const E_PHNUM: usize = 56;
const E_SHENTSIZE: usize = 58;

const SHT_PROGBITS: u32 = 1;
const SHT_STRTAB: u32 = 3;
const SHT_NOTE: u32 = 7;
const SHT_DYNSYM: u32 = 11;
const SHF_ALLOC: u64 = 2;
const SHF_EXECINSTR: u64 = 4;

const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
/// The tables that linkers put after the symbols: `DT_HASH`, `DT_STRTAB`, `DT_GNU_HASH` and
/// `DT_VERSYM`.
const TABLES_AFTER_SYMBOLS: [u64; 4] = [4, DT_STRTAB, 0x6fff_fef5, 0x6fff_fff0];
/// How every linker starts `.eh_frame_hdr`: version 1, and a pc-relative 32-bit pointer to
/// `.eh_frame`.
const EH_FRAME_HDR_START: [u8; 2] = [1, 0x1b];

/// In the sections that we make, the dynamic strings come first after the null section.
const DYNSTR_INDEX: u32 = 1;

struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    /// The addresses that its bytes in the file have, before the library is moved to its place.
    addresses: Range<u64>,
    alignment: u64,
}

struct Section {
    name: &'static str,
    kind: u32,
    flags: u64,
    addresses: Range<u64>,
    alignment: u64,
}

struct Library<'a> {
    memory: &'a File,
    /// What the loader has added to every address.
    bias: u64,
    segments: Vec<Segment>,
}

/// `memory` is the process's `/proc/PID/mem`, and `start` the address of the file's first byte.
pub fn rebuild(memory: &File, start: u64) -> Option<Vec<u8>> {
    let library = Library::open(memory, start)?;
    let mut image = Vec::new();
    for segment in library
        .segments
        .iter()
        .filter(|segment| segment.kind == PT_LOAD && segment.flags & PF_W == 0)
    {
        let bytes = library.read(&segment.addresses)?;
        let offset = segment.offset as usize;
        image.resize(image.len().max(offset + bytes.len()), 0);
        image[offset..offset + bytes.len()].copy_from_slice(&bytes);
    }
    if !image.starts_with(MAGIC) || (image.len() as u64) < EHDR_SIZE {
        return None;
    }
    library.blank_writable_segments(&mut image)?;
    library.append_section_headers(&mut image, &library.sections()?)?;
    Some(image)
}

fn read(memory: &File, address: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    memory.read_exact_at(&mut bytes, address).ok()?;
    Some(bytes)
}

impl Segment {
    fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = Cursor::new(header);
        let kind = fields.u32()?;
        let flags = fields.u32()?;
        let offset = fields.u64()?;
        let address = fields.u64()?;
        let _physical_address = fields.u64()?;
        let size = fields.u64()?;
        let _size_in_memory = fields.u64()?;
        let alignment = fields.u64()?;
        if offset.checked_add(size)? > LARGEST_FILE {
            return None;
        }
        Some(Self {
            kind,
            flags,
            offset,
            addresses: address..address.checked_add(size)?,
            alignment,
        })
    }
}

impl<'a> Library<'a> {
    fn open(memory: &'a File, start: u64) -> Option<Self> {
        let header = read(memory, start, EHDR_SIZE).filter(|header| header.starts_with(MAGIC))?;
        let table_offset = Cursor::new(&header[E_PHOFF..]).u64()?;
        let count = Cursor::new(&header[E_PHNUM..]).u16()?;
        let table = read(
            memory,
            start.checked_add(table_offset)?,
            u64::from(count) * PHDR_SIZE,
        )?;
        let segments: Vec<_> = table
            .chunks(PHDR_SIZE as usize)
            .map(Segment::parse)
            .collect::<Option<_>>()?;
        let first = segments.iter().find(|segment| segment.kind == PT_LOAD)?;
        let bias = start.checked_sub(first.addresses.start.checked_sub(first.offset)?)?;
        Some(Self {
            memory,
            bias,
            segments,
        })
    }

    fn read(&self, addresses: &Range<u64>) -> Option<Vec<u8>> {
        read(
            self.memory,
            self.bias.checked_add(addresses.start)?,
            addresses.end - addresses.start,
        )
    }

    fn of_kind(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(move |segment| segment.kind == kind)
    }

    fn loaded_at(&self, address: u64) -> Option<&Segment> {
        self.of_kind(PT_LOAD)
            .find(|segment| segment.addresses.contains(&address))
    }

    fn sections(&self) -> Option<Vec<Section>> {
        let section = |name, kind, addresses| Section {
            name,
            kind,
            flags: SHF_ALLOC,
            addresses,
            alignment: 1,
        };
        let (strings, symbols) = self.dynamic_tables()?;
        let code = self
            .of_kind(PT_LOAD)
            .find(|segment| segment.flags & PF_X != 0)?;
        let mut sections = vec![
            section(".dynstr", SHT_STRTAB, strings),
            Section {
                alignment: 8,
                ..section(".dynsym", SHT_DYNSYM, symbols)
            },
            Section {
                flags: SHF_ALLOC | SHF_EXECINSTR,
                ..section(".text", SHT_PROGBITS, code.addresses.clone())
            },
        ];
        for notes in self.of_kind(PT_NOTE) {
            let name = ".note.gnu.build-id";
            sections.push(Section {
                alignment: notes.alignment,
                ..section(name, SHT_NOTE, notes.addresses.clone())
            });
        }
        if let Some(header) = self.of_kind(PT_GNU_EH_FRAME).next()
            && let Some(tables) = self.eh_frame(header)
        {
            sections.push(section(
                ".eh_frame_hdr",
                SHT_PROGBITS,
                header.addresses.clone(),
            ));
            sections.push(section(".eh_frame", SHT_PROGBITS, tables));
        }
        Some(sections)
    }

    /// The addresses of the dynamic strings, and of the dynamic symbols.
    fn dynamic_tables(&self) -> Option<(Range<u64>, Range<u64>)> {
        let dynamic = self.read(&self.of_kind(PT_DYNAMIC).next()?.addresses)?;
        let value_of = |wanted| {
            let mut entries = Cursor::new(&dynamic);
            std::iter::from_fn(|| Some((entries.u64()?, entries.u64()?)))
                .find(|&(tag, _)| tag == wanted)
                .map(|(_, value)| value)
        };
        // glibc adds the bias to these entries as it loads the library, unless their page is
        // read-only.
        let address_of =
            |tag| value_of(tag).map(|address| address.checked_sub(self.bias).unwrap_or(address));
        let strings = address_of(DT_STRTAB)?;
        let symbols = address_of(DT_SYMTAB)?;
        // Nothing states the number of symbols, so they are taken to reach up to the next table.
        let next_table = TABLES_AFTER_SYMBOLS
            .into_iter()
            .filter_map(address_of)
            .filter(|&table| table > symbols)
            .min()?;
        let symbols_size = (next_table - symbols) / SYM_SIZE * SYM_SIZE;
        Some((
            strings..strings.checked_add(value_of(DT_STRSZ)?)?,
            symbols..symbols + symbols_size,
        ))
    }

    /// Nothing states its size either. It ends in a terminator, so it may be taken to reach the end
    /// of its segment.
    fn eh_frame(&self, header: &Segment) -> Option<Range<u64>> {
        let bytes = self
            .read(&header.addresses)
            .filter(|bytes| bytes.starts_with(&EH_FRAME_HDR_START))?;
        let distance = Cursor::new(bytes.get(4..)?).u32()? as i32;
        let start = (header.addresses.start + 4).checked_add_signed(distance.into())?;
        Some(start..self.loaded_at(start)?.addresses.end)
    }

    /// Their bytes are not in the image, so their program headers become `PT_NULL`.
    fn blank_writable_segments(&self, image: &mut [u8]) -> Option<()> {
        let table_offset = Cursor::new(&image[E_PHOFF..]).u64()? as usize;
        let headers = image
            .get_mut(table_offset..)?
            .chunks_exact_mut(PHDR_SIZE as usize);
        for (header, segment) in headers.zip(&self.segments) {
            let holder = self.loaded_at(segment.addresses.start);
            if holder.is_some_and(|holder| holder.flags & PF_W != 0) {
                header.fill(0);
            }
        }
        Some(())
    }

    fn append_section_headers(&self, image: &mut Vec<u8>, sections: &[Section]) -> Option<()> {
        let mut names = b"\0.shstrtab\0".to_vec();
        let mut headers = vec![0; SHDR_SIZE.into()];
        for section in sections {
            let segment = self.loaded_at(section.addresses.start)?;
            let offset = segment.offset + (section.addresses.start - segment.addresses.start);
            push_section_header(&mut headers, section, names.len() as u32, offset);
            names.extend(section.name.bytes().chain([0]));
        }
        let addresses = 0..names.len() as u64;
        let name_table = Section {
            name: ".shstrtab",
            kind: SHT_STRTAB,
            flags: 0,
            addresses,
            alignment: 1,
        };
        push_section_header(&mut headers, &name_table, 1, image.len() as u64);
        image.extend(names);
        image.resize(image.len().next_multiple_of(8), 0);

        let table_offset = image.len() as u64;
        image[E_SHOFF..][..8].copy_from_slice(&table_offset.to_le_bytes());
        let count = u16::try_from(sections.len() + 2).ok()?;
        // `e_shentsize`, `e_shnum` and `e_shstrndx` follow each other.
        image[E_SHENTSIZE..][..6].copy_from_slice(
            [SHDR_SIZE, count, count - 1]
                .map(u16::to_le_bytes)
                .as_flattened(),
        );
        image.extend(headers);
        Some(())
    }
}

fn push_section_header(
    headers: &mut Vec<u8>,
    section: &Section,
    name_offset: u32,
    file_offset: u64,
) {
    let (link, entry_size) = if section.kind == SHT_DYNSYM {
        (DYNSTR_INDEX, SYM_SIZE)
    } else {
        (0, 0)
    };
    let size = section.addresses.end - section.addresses.start;
    headers.extend(
        [name_offset, section.kind]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    headers.extend(
        [section.flags, section.addresses.start, file_offset, size]
            .map(u64::to_le_bytes)
            .as_flattened(),
    );
    headers.extend([link, 0].map(u32::to_le_bytes).as_flattened());
    headers.extend(
        [section.alignment, entry_size]
            .map(u64::to_le_bytes)
            .as_flattened(),
    );
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use object::{Object, ObjectSection, ObjectSymbol};

    use super::*;

    #[test]
    fn the_c_library_rebuilt_from_our_memory_has_its_symbols_tables_and_id() {
        let mappings = crate::sys::procfs::mappings("self").unwrap();
        let libc = mappings
            .iter()
            .find(|mapping| mapping.file_name().starts_with("libc.so"))
            .unwrap();
        let original = std::fs::read(libc.path.as_ref().unwrap()).unwrap();
        let rebuilt = rebuild(&File::open("/proc/self/mem").unwrap(), libc.range.start).unwrap();
        let [original, rebuilt] =
            [&original, &rebuilt].map(|bytes| object::File::parse(&bytes[..]).unwrap());

        let [expected, found] = [&original, &rebuilt].map(|file| {
            BTreeSet::from_iter(
                file.dynamic_symbols()
                    .map(|symbol| (symbol.name().unwrap(), symbol.address())),
            )
        });
        assert!(expected.len() > 1000 && found == expected);
        assert_eq!(
            rebuilt.build_id().unwrap().unwrap(),
            original.build_id().unwrap().unwrap()
        );
        let [expected, found] =
            [&original, &rebuilt].map(|file| file.section_by_name(".eh_frame").unwrap());
        assert!(
            found.address() == expected.address()
                && found.data().unwrap().starts_with(expected.data().unwrap())
        );
    }

    #[test]
    fn other_memory_is_refused() {
        let bytes = [0u8; 256];
        assert!(
            rebuild(
                &File::open("/proc/self/mem").unwrap(),
                bytes.as_ptr().addr() as u64
            )
            .is_none()
        );
    }
}
