//! Rebuilding a 64-bit ELF file from the memory of a process that has loaded it.
//!
//! Section headers are not loaded, but symbolizers and unwinders go by them. So we make new ones
//! for what the program headers and the dynamic section lead to. Writable segments are left blank,
//! since they hold the process's own data.

mod library;
mod sections;

use std::fs::File;

use library::LoadedLibrary;
use object::elf::{
    ELFMAG, FileHeader64, PF_W, PT_LOAD, ProgramHeader64, SHT_STRTAB, SectionHeader64,
};
use object::{LittleEndian as LE, pod};
use sections::RebuiltSection;

use crate::base::Address;

/// `memory` is the process's `/proc/PID/mem`, and `start` the address of the file's first byte.
pub fn rebuild(memory: &File, start: Address) -> Option<Vec<u8>> {
    let library = LoadedLibrary::open(memory, start)?;
    let mut file = copy_read_only_segments(&library)?;
    blank_writable_segments(&library, &mut file)?;
    append_section_headers(&library, &mut file)?;
    Some(file)
}

fn header_of(file: &mut [u8]) -> Option<&mut FileHeader64<LE>> {
    let (header, _) = pod::from_bytes_mut::<FileHeader64<LE>>(file).ok()?;
    (header.e_ident.magic == ELFMAG).then_some(header)
}

/// Puts each segment at the offset that it had in the original file.
fn copy_read_only_segments(library: &LoadedLibrary) -> Option<Vec<u8>> {
    let mut file = Vec::new();
    for segment in library.segments_of_type(PT_LOAD) {
        if !segment.p_flags.contains(PF_W) {
            let bytes = library.read(&segment.addresses)?;
            let place = segment.p_offset as usize..segment.p_offset as usize + bytes.len();
            file.resize(file.len().max(place.end), 0);
            file[place].copy_from_slice(&bytes);
        }
    }
    Some(file)
}

/// The bytes of writable segments are not in the new file. So their program headers, and those of
/// anything inside them, become `PT_NULL`.
fn blank_writable_segments(library: &LoadedLibrary, file: &mut [u8]) -> Option<()> {
    let e_phoff = header_of(file)?.e_phoff.get(LE) as usize;
    let headers = file
        .get_mut(e_phoff..)?
        .chunks_exact_mut(size_of::<ProgramHeader64<LE>>());
    for (header, segment) in headers.zip(&library.segments) {
        if let Some(holder) = library.segment_loaded_at(segment.addresses.start)
            && holder.p_flags.contains(PF_W)
        {
            header.fill(0);
        }
    }
    Some(())
}

/// Appends the names of the sections and then their headers, and points the file header at those.
fn append_section_headers(library: &LoadedLibrary, file: &mut Vec<u8>) -> Option<()> {
    const HEADER_SIZE: usize = size_of::<SectionHeader64<LE>>();
    // The table of names starts with the empty name and its own. The headers start with a null one.
    let mut names = b"\0.shstrtab\0".to_vec();
    let offset_of_own_name = 1;
    let mut headers = vec![0; HEADER_SIZE];

    for section in sections::find(library)? {
        let sh_offset = library.file_offset_of(section.addresses.start)?;
        section.push_header(&mut headers, names.len() as u32, sh_offset);
        names.extend(section.name.as_bytes());
        names.push(0);
    }
    let name_table = RebuiltSection {
        name: ".shstrtab",
        sh_type: SHT_STRTAB,
        addresses: 0..names.len() as u64,
        sh_addralign: 1,
        ..RebuiltSection::default()
    };
    name_table.push_header(&mut headers, offset_of_own_name, file.len() as u64);
    file.extend(names);

    file.resize(file.len().next_multiple_of(align_of::<u64>()), 0);
    let e_shoff = file.len() as u64;
    let e_shnum = u16::try_from(headers.len() / HEADER_SIZE).ok()?;
    file.extend(headers);
    let header = header_of(file)?;
    header.e_shoff.set(LE, e_shoff);
    header.e_shentsize.set(LE, HEADER_SIZE as u16);
    header.e_shnum.set(LE, e_shnum);
    header
        .e_shstrndx
        .set(LE, object::elf::SymbolSection(e_shnum - 1));
    Some(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use object::{Object, ObjectSection, ObjectSymbol};

    use super::*;
    use crate::sys::procfs;

    fn rebuild_from_our_memory(start: u64) -> Option<Vec<u8>> {
        rebuild(&File::open("/proc/self/mem").unwrap(), Address(start))
    }

    fn dynamic_symbols(file: &object::File) -> BTreeSet<String> {
        file.dynamic_symbols()
            .map(|symbol| format!("{} at {:#x}", symbol.name().unwrap(), symbol.address()))
            .collect()
    }

    #[test]
    fn the_c_library_rebuilt_from_our_memory_has_its_symbols_tables_and_id() {
        let mappings = procfs::mappings("self").unwrap();
        let libc = mappings
            .iter()
            .find(|mapping| mapping.file_name().starts_with("libc.so"))
            .unwrap();
        let original = std::fs::read(libc.path.as_ref().unwrap()).unwrap();
        let original = object::File::parse(original.as_slice()).unwrap();
        let rebuilt = rebuild_from_our_memory(libc.range.start).unwrap();
        let rebuilt = object::File::parse(rebuilt.as_slice()).unwrap();

        let original_symbols = dynamic_symbols(&original);
        assert!(original_symbols.len() > 1000);
        assert!(dynamic_symbols(&rebuilt) == original_symbols);

        let original_id = original.build_id().unwrap().unwrap();
        assert_eq!(rebuilt.build_id().unwrap(), Some(original_id));

        let original_tables = original.section_by_name(".eh_frame").unwrap();
        let rebuilt_tables = rebuilt.section_by_name(".eh_frame").unwrap();
        assert_eq!(rebuilt_tables.address(), original_tables.address());
        let original_bytes = original_tables.data().unwrap();
        assert!(rebuilt_tables.data().unwrap().starts_with(original_bytes));
    }

    #[test]
    fn other_memory_is_refused() {
        let bytes = [0u8; 256];
        assert!(rebuild_from_our_memory(bytes.as_ptr().addr() as u64).is_none());
    }
}
