//! Private copies of the libraries of a JVM that is not trusted. Nothing that is done to the originals can
//! then end us, and nobody else's file lends the JVM a name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use object::elf::{FileHeader64, SHT_DYNSYM, SHT_SYMTAB, SectionHeader64};
use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

use super::budget::{JvmBudget, LibraryCharge, LibraryCost};
use crate::sys::{files, parallel};

/// A user can mount a file system that never answers.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Reading a table of symbols takes about this many times its size.
const MEMORY_PER_SYMBOL_BYTE: u64 = 3;
/// A section's names, and the name of a file of debug information, take far less than this.
const LONGEST_NAMES: u64 = 1 << 20;
/// Compressed debug information that inflates to more is left out. The library's symbols then name its code.
const MOST_INFLATED: u64 = 32 << 20;
const SECTION_HEADER_SIZE: usize = size_of::<SectionHeader64<LE>>();

/// What a copy of a library takes.
struct Plan {
    /// The disk is that of the part which the headers refer to.
    cost: LibraryCost,
    /// Where the headers are of the sections that the symbolizer must not see.
    left_out: Vec<u64>,
}

pub struct LibraryCopy {
    pub file: Arc<File>,
    pub charge: LibraryCharge,
}

/// Copies the file that `find` opens, unless one of the `known` copies is equal to it. Each container has a JDK
/// of its own, but most are equal. A build-id would not do, as any file can claim one.
///
/// The error says why a library that was found has no copy.
pub fn copy_library(
    budget: &Arc<JvmBudget>,
    known: Vec<Arc<File>>,
    find: impl FnOnce() -> Option<File> + Send + 'static,
) -> Result<Option<LibraryCopy>, String> {
    let payer = Arc::clone(budget);
    match parallel::within(TIMEOUT, move || {
        find()
            .map(|original| copy(&payer, known, &original))
            .transpose()
    }) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => {
            budget.exceed(format!("one of its files has not been read in {TIMEOUT:?}"));
            Ok(None)
        }
        Err(RecvTimeoutError::Disconnected) => Err("no thread could copy it".to_owned()),
    }
}

fn copy(
    budget: &Arc<JvmBudget>,
    known: Vec<Arc<File>>,
    original: &File,
) -> Result<LibraryCopy, String> {
    const UNSOUND: &str = "its headers are unsound";
    let Plan { cost, left_out } = plan_for(original).ok_or(UNSOUND)?;
    let charge = budget.charge_library(cost)?;
    let is_equal = |copy: &Arc<File>| {
        copy.metadata().is_ok_and(|copy| copy.len() == cost.disk)
            && files::start_alike([copy, original], cost.disk)
    };
    let file = match known.into_iter().find(is_equal) {
        Some(equal) => equal,
        None => new_copy(original, cost.disk, &left_out).map_err(|error| {
            format!(
                "it cannot be copied to TMPDIR: {}",
                files::without_path(error)
            )
        })?,
    };
    // The original may have changed since it was judged.
    plan_for(&file)
        .filter(|now| now.cost.memory <= cost.memory && now.left_out.is_empty())
        .ok_or(UNSOUND)?;
    Ok(LibraryCopy { file, charge })
}

fn new_copy(original: &File, size: u64, left_out: &[u64]) -> io::Result<Arc<File>> {
    let copy = tempfile::tempfile()?;
    files::extend_copy(&copy, original, size)?;
    for &header in left_out {
        copy.write_all_at(&[0; SECTION_HEADER_SIZE], header)?;
    }
    Ok(Arc::new(copy))
}

/// `None` if parsing the file could harm us.
fn plan_for(file: &File) -> Option<Plan> {
    let bytes = &ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(bytes).ok()?;
    // Larger counts are stored elsewhere, and no library has them.
    if header
        .phnum(LE, bytes)
        .ok()?
        .max(header.shnum(LE, bytes).ok()?)
        > u16::MAX.into()
    {
        return None;
    }
    let (segments, sections) = (
        header.program_headers(LE, bytes).ok()?,
        header.section_headers(LE, bytes).ok()?,
    );
    let tables = [
        (header.e_phoff(LE), size_of_val(segments) as u64),
        (header.e_shoff(LE), size_of_val(sections) as u64),
    ];
    let of_segments = segments.iter().map(|segment| segment.file_range(LE));
    let parts = of_segments
        .chain(sections.iter().filter_map(|section| section.file_range(LE)))
        .chain(tables);
    let end = parts
        .map(|(offset, size)| offset.saturating_add(size))
        .max()?;

    let contents = |section: &SectionHeader64<LE>| {
        let (offset, size) = section
            .file_range(LE)
            .filter(|&(_, size)| size <= LONGEST_NAMES)?;
        bytes.read_bytes_at(offset, size).ok()
    };
    let (mut of_symbols, mut inflated): (u64, u64) = (0, 0);
    let (mut left_out, mut compressed) = (Vec::new(), Vec::new());
    let places = (header.e_shoff(LE)..).step_by(SECTION_HEADER_SIZE);
    for (section, place) in sections.iter().zip(places) {
        let names = contents(sections.get(header.shstrndx(LE, bytes).ok()? as usize)?)?;
        let name = names.get(section.sh_name(LE) as usize..)?;
        // The symbolizer would follow this name with our rights, and inflate this older kind of section unasked.
        let leads_elsewhere = name.starts_with(b".gnu_debuglink\0")
            && contents(section)?
                .split(|&byte| byte == 0)
                .next()?
                .contains(&b'/');
        if leads_elsewhere || name.starts_with(b".zdebug") {
            left_out.push(place);
        } else if let Some((compression, _, _)) = section.compression(LE, bytes).ok()? {
            compressed.push(place);
            inflated = inflated.saturating_add(compression.ch_size(LE));
        } else if [SHT_SYMTAB, SHT_DYNSYM].contains(&section.sh_type(LE)) {
            of_symbols = of_symbols.saturating_add(section.sh_size(LE));
        }
    }
    if inflated > MOST_INFLATED {
        inflated = 0;
        left_out.extend(compressed);
    }
    let cost = LibraryCost {
        disk: end.min(file.metadata().ok()?.len()),
        memory: of_symbols
            .saturating_mul(MEMORY_PER_SYMBOL_BYTE)
            .saturating_add(inflated),
    };
    Some(Plan { cost, left_out })
}
