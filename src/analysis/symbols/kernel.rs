//! Names for kernel addresses, from `/proc/kallsyms`.
//!
//! The kernel is slow to list its symbols, so a thread fetches them ahead of need. blazesym reads
//! that file too, but what it has read cannot leave the thread that read it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::thread::{self, JoinHandle};

use rustc_hash::FxHashMap;

use super::{FrameId, FrameTable};
use crate::base::Address;
use crate::model::{Frame, FrameKind};

const MODULE: &str = "kernel";
/// Only symbols of per-processor data lie before the kernel's code, at least this far off.
const DISTANCE_BEFORE_CODE: u64 = 1 << 20;

struct KernelSymbol {
    address: Address,
    /// Where `Kallsyms::names` has its name.
    name: Range<u32>,
}

#[derive(Default)]
pub struct Kallsyms {
    /// All names, one after the other, which takes half the size of the kernel's list.
    names: String,
    /// In ascending order of address, with only the first of several names for one address.
    symbols: Vec<KernelSymbol>,
}

impl Kallsyms {
    pub fn read(mut list: impl BufRead) -> io::Result<Self> {
        let mut kallsyms = Self::default();
        let mut line = String::new();
        while list.read_line(&mut line)? > 0 {
            if let Some((address, name)) = parse_line(&line) {
                kallsyms.add(address, name);
            }
            line.clear();
        }
        kallsyms.symbols.sort_by_key(|symbol| symbol.address);
        kallsyms.symbols.dedup_by_key(|symbol| symbol.address);
        Ok(kallsyms)
    }

    fn add(&mut self, address: Address, name: &str) {
        let start = self.names.len() as u32;
        self.names.push_str(name);
        self.symbols.push(KernelSymbol {
            address,
            name: start..self.names.len() as u32,
        });
    }

    pub fn name_at(&self, address: Address) -> Option<&str> {
        let Range { start, end } = self.symbol_at(address)?.name;
        self.names.get(start as usize..end as usize)
    }

    fn symbol_at(&self, address: Address) -> Option<&KernelSymbol> {
        let is_at_or_below = |symbol: &KernelSymbol| symbol.address <= address;
        self.symbols[..self.symbols.partition_point(is_at_or_below)].last()
    }

    /// A reboot moves the kernel, so a recording's addresses may not be today's.
    pub fn code_starts_at(&self, start: Address) -> bool {
        let has_symbol_there = self
            .symbol_at(start)
            .is_some_and(|symbol| symbol.address == start);
        let before = self.symbol_at(start - 1);
        has_symbol_there
            && before.is_none_or(|before| start.offset_from(before.address) > DISTANCE_BEFORE_CODE)
    }
}

/// A line has an address, a type and a name, and perhaps a tab and a module.
fn parse_line(line: &str) -> Option<(Address, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let address = Address(u64::from_str_radix(fields.next()?, 16).ok()?);
    let name = fields.nth(1)?;
    // A reader who may not know the addresses gets zeros.
    (address != Address::NULL).then_some((address, name))
}

#[derive(Default)]
pub struct KernelNamer {
    /// The thread that is reading the symbols.
    fetching: Option<JoinHandle<Option<Kallsyms>>>,
    /// `None` if the symbols have not been read yet, or are of no use.
    symbols: Option<Kallsyms>,
    /// Where the sampled kernel's code began, if it may be the one that we run on.
    pub(super) sampled_start: Option<Address>,
    frames: FxHashMap<Address, FrameId>,
    /// Whether a frame has gone without a name because the symbols are of no use.
    pub(super) has_failed: bool,
}

impl KernelNamer {
    /// Starts to read the symbols, if they are wanted. The default namer has none.
    pub fn fetch_if(are_wanted: bool) -> Self {
        if !are_wanted {
            return Self::default();
        }
        let fetching = thread::Builder::new().spawn(|| {
            let list = File::open("/proc/kallsyms").ok()?;
            Kallsyms::read(BufReader::new(list)).ok()
        });
        Self {
            fetching: fetching.ok(),
            ..Self::default()
        }
    }

    pub(super) fn forget_frames(&mut self) {
        self.frames.clear();
    }

    pub(super) fn frame(&mut self, address: Address, table: &mut FrameTable) -> FrameId {
        if let Some(&frame) = self.frames.get(&address) {
            return frame;
        }
        self.wait_for_symbols();
        self.has_failed |= self.symbols.is_none();
        let frame = match self
            .symbols
            .as_ref()
            .and_then(|symbols| symbols.name_at(address))
        {
            Some(name) => {
                let symbol = table.add_symbol(name, Some(MODULE), "");
                table.add_frame(Frame {
                    symbol,
                    line: 0,
                    kind: FrameKind::Kernel,
                })
            }
            None => table.add_plain_frame("[kernel]", FrameKind::Kernel),
        };
        self.frames.insert(address, frame);
        frame
    }

    fn wait_for_symbols(&mut self) {
        if let Some(start) = self.sampled_start
            && let Some(fetching) = self.fetching.take()
            && let Ok(Some(symbols)) = fetching.join()
            && symbols.code_starts_at(start)
        {
            self.symbols = Some(symbols);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_count_only_for_the_kernel_that_starts_where_they_do() {
        let list = "0000000000000000 A hidden\n0000000000001000 A per_cpu\nffffffff81000000 T _text\n\
             ffffffff81000000 T _stext\nffffffffc0000000 t in_module\t[module]\n\
             ffffffff81000040 T second\n";
        let symbols = Kallsyms::read(list.as_bytes()).unwrap();
        let name_at = |address| symbols.name_at(Address(address)).unwrap();
        assert_eq!(name_at(0xffff_ffff_8100_003f), "_text");
        assert_eq!(name_at(0xffff_ffff_8100_0040), "second");
        assert_eq!(name_at(0xffff_ffff_c000_0001), "in_module");
        assert!(symbols.symbol_at(Address(1)).is_none());

        assert!(symbols.code_starts_at(Address(0xffff_ffff_8100_0000)));
        assert!(!symbols.code_starts_at(Address(0xffff_ffff_8100_0040)));
        assert!(!symbols.code_starts_at(Address(0xffff_ffff_8120_0000)));
    }
}
