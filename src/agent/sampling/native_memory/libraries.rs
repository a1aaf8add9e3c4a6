//! The libraries that the process has loaded, as their dynamic sections describe them.
//!
//! The loader has used every table that is read here, so those are trusted.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

use crate::agent::thread;

const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_RELACOUNT: i64 = 0x6fff_fff9;
const STT_FUNC: u8 = 2;

/// The types of relocation that store a function's address: in data, in the GOT, and for the PLT.
const ADDRESS_RELOCATIONS: [u32; 3] = if cfg!(target_arch = "x86_64") {
    [1, 6, 7]
} else {
    [257, 1025, 1026]
};

/// How many libraries the loader has ever added, and removed.
pub type Generation = (u64, u64);

/// A library, or the main program.
pub struct Library<'a> {
    bias: usize,
    segments: &'a [Elf64_Phdr],
    /// The pairs of a tag and a value.
    dynamic: &'a [[i64; 2]],
}

/// A word in which the loader keeps the address of a function for a library.
pub struct Import<'a> {
    pub name: &'a CStr,
    pub slot: usize,
    /// Until the first call, the word may lead to the loader.
    pub may_be_lazy: bool,
}

/// Runs `work` while no library can be unloaded. glibc lists a library before it has relocated it.
pub fn while_locked(work: impl FnOnce(Generation)) {
    let mut work = Some(work);
    iterate(&mut |info| {
        if let Some(work) = work.take() {
            work((info.dlpi_adds, info.dlpi_subs));
        }
        false
    });
}

/// Visits the libraries in the order in which they were loaded.
pub fn for_each(mut visit: impl FnMut(&Library)) {
    iterate(&mut |info| {
        // SAFETY: the loader keeps the library that it describes during this call.
        visit(&unsafe { Library::new(info) });
        true
    });
}

/// Returns once every library that is listed has been relocated.
pub fn wait_for_loads() {
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes the lock that a `dlopen` holds throughout, and only writes to `info`.
    unsafe { libc::dladdr(wait_for_loads as *const c_void, info.as_mut_ptr()) };
}

type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

/// Goes on while `visit` says so. The loader's lock for this can be taken again within it.
fn iterate(mut visit: Visitor) {
    unsafe extern "C" fn callback(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a description of one library, and the visitor that it was given.
        let (info, visit) = unsafe { (&*info, &mut *visit.cast::<Visitor>()) };
        let mut goes_on = false;
        thread::panics(|| goes_on = visit(info));
        (!goes_on).into()
    }
    // SAFETY: `callback` takes its last argument for a `Visitor`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visit).cast()) };
}

/// # Safety
///
/// Unless `count` is 0, that many values must lie at `address`, and stay as they are for `'a`.
unsafe fn table<'a, T>(address: usize, count: usize) -> &'a [T] {
    let start: *const T = ptr::with_exposed_provenance(address);
    if start.is_null() || !start.is_aligned() {
        return &[];
    }
    // SAFETY: the caller vouches for the values.
    unsafe { slice::from_raw_parts(start, count) }
}

impl<'a> Library<'a> {
    /// # Safety
    ///
    /// The library must stay loaded for `'a`.
    unsafe fn new(info: &'a libc::dl_phdr_info) -> Self {
        let mut library = Self {
            bias: info.dlpi_addr as usize,
            // SAFETY: the library has that many program headers there.
            segments: unsafe { table(info.dlpi_phdr.expose_provenance(), info.dlpi_phnum.into()) },
            dynamic: &[],
        };
        if let Some(range) = library.ranges_of(libc::PT_DYNAMIC, 0).next() {
            // SAFETY: the loader has mapped this segment, and changes it only before it lists the library.
            library.dynamic = unsafe { table(range.start, range.len() / size_of::<[i64; 2]>()) };
        }
        library
    }

    fn ranges_of(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let bias = self.bias;
        let is_wanted =
            move |segment: &&Elf64_Phdr| segment.p_type == kind && segment.p_flags & flags == flags;
        self.segments.iter().filter(is_wanted).map(move |segment| {
            let start = bias.wrapping_add(segment.p_vaddr as usize);
            start..start.saturating_add(segment.p_memsz as usize)
        })
    }

    /// From its first segment to its last.
    pub fn range(&self) -> Range<usize> {
        let whole = self
            .ranges_of(libc::PT_LOAD, 0)
            .reduce(|first, next| first.start..next.end);
        whole.unwrap_or_default()
    }

    fn value(&self, tag: i64) -> Option<usize> {
        let mut entries = self.dynamic.iter().take_while(|&&[own, _]| own != 0);
        entries
            .find(|&&[own, _]| own == tag)
            .map(|&[_, value]| value as usize)
    }

    /// glibc adds the bias to such an entry, and musl leaves that to each reader.
    fn address(&self, tag: i64) -> Option<usize> {
        let (value, range) = (self.value(tag)?, self.range());
        [value, value.wrapping_add(self.bias)]
            .into_iter()
            .find(|address| range.contains(address))
    }

    /// Returns a function that gives a symbol and its name by its index, which must come from the library's tables.
    fn symbols(&self) -> Option<impl Fn(u32) -> Option<(&'a Elf64_Sym, &'a CStr)> + use<'a>> {
        let (symbols, names) = (self.address(DT_SYMTAB)?, self.address(DT_STRTAB)?);
        Some(move |index| {
            let address = symbols + index as usize * size_of::<Elf64_Sym>();
            // SAFETY: the library's own tables refer to this symbol.
            let symbol: &Elf64_Sym = unsafe { table(address, 1) }.first()?;
            // SAFETY: a symbol's name is a string of the library's table of names.
            let name = unsafe {
                CStr::from_ptr(ptr::with_exposed_provenance(
                    names + symbol.st_name as usize,
                ))
            };
            Some((symbol, name))
        })
    }

    /// The address of the function, if the library defines it.
    pub fn function(&self, wanted: &CStr) -> Option<usize> {
        let symbols = self.symbols()?;
        self.candidates_for(wanted).find_map(|index| {
            let (symbol, name) = symbols(index)?;
            let is_defined = symbol.st_shndx != 0 && symbol.st_info & 0xf == STT_FUNC;
            (is_defined && name == wanted).then(|| self.bias.wrapping_add(symbol.st_value as usize))
        })
    }

    /// The indices of the symbols that may have this name.
    fn candidates_for(&self, name: &CStr) -> Range<u32> {
        let word = |start: usize, index: usize| {
            // SAFETY: each index below follows from the hash table's own header and chains.
            unsafe { table::<u32>(start + 4 * index, 1) }
                .first()
                .copied()
                .unwrap_or(1)
        };
        let Some(start) = self.address(DT_GNU_HASH) else {
            return 0..self.address(DT_HASH).map_or(0, |start| word(start, 1));
        };
        let [bucket_count, first_hashed, filter_words] = [0, 1, 2].map(|index| word(start, index));
        let bytes = name.to_bytes().iter();
        let hash = bytes.fold(5381_u32, |hash, &byte| {
            hash.wrapping_mul(33).wrapping_add(byte.into())
        });
        let buckets = start + 16 + 8 * filter_words as usize;
        let first = hash
            .checked_rem(bucket_count)
            .map_or(0, |bucket| word(buckets, bucket as usize));
        if first < first_hashed.max(1) {
            return 0..0;
        }
        let chains = buckets + 4 * bucket_count as usize;
        let is_last = |&index: &u32| word(chains, (index - first_hashed) as usize) & 1 == 1;
        first..(first..).find(is_last).map_or(first, |last| last + 1)
    }

    /// Those in the library's data. Any in its code would be text relocations.
    pub fn imports(&self) -> impl Iterator<Item = Import<'a>> {
        let relocations = |start, size| -> &[Elf64_Rela] {
            let count = self.value(size).unwrap_or(0) / size_of::<Elf64_Rela>();
            // SAFETY: the dynamic section says that they lie there.
            unsafe { table(self.address(start).unwrap_or(0), count) }
        };
        // Most of a large library's relocations have no symbol, and those come first.
        let of_data = relocations(DT_RELA, DT_RELASZ)
            .iter()
            .skip(self.value(DT_RELACOUNT).unwrap_or(0));
        let symbols = self.symbols();
        of_data
            .chain(relocations(DT_JMPREL, DT_PLTRELSZ))
            .filter_map(move |relocation| {
                let kind = relocation.r_info as u32;
                let slot = self.bias.wrapping_add(relocation.r_offset as usize);
                let is_wanted = ADDRESS_RELOCATIONS.contains(&kind)
                    && slot.is_multiple_of(align_of::<usize>())
                    && self
                        .ranges_of(libc::PT_LOAD, libc::PF_W)
                        .any(|data| data.contains(&slot));
                let (_, name) =
                    symbols.as_ref().filter(|_| is_wanted)?((relocation.r_info >> 32) as u32)?;
                let may_be_lazy = kind == ADDRESS_RELOCATIONS[2];
                Some(Import {
                    name,
                    slot,
                    may_be_lazy,
                })
            })
    }
}
