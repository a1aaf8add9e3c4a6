//! One compilation unit: a line table, and entries for functions and what is inlined in them.

use std::ops::Range;

use gimli::constants::*;
use gimli::write::{
    self, Address, AttributeValue, FileId, LineProgram, LineString, RangeList, StringId,
    StringTable, Unit, UnitEntryId,
};
use gimli::{Encoding, Format, LineEncoding};
use rustc_hash::FxHashMap;

use crate::base::machine::Machine;
use crate::base::text::source_file;
use crate::codemap::{Code, Dump};
use crate::image::Function;

/// Version 4 is the newest that every addr2line in use can read.
const ENCODING: Encoding = Encoding {
    format: Format::Dwarf32,
    version: 4,
    address_size: 8,
};

/// The names in one part's units.
#[derive(Default)]
pub struct Names {
    pub strings: StringTable,
    of_methods: FxHashMap<MethodKey, StringId>,
}

/// A method, by its dump's address and its id.
type MethodKey = (usize, u32);

/// A method inlined at one line of its caller.
struct Inlined {
    entry: UnitEntryId,
    ranges: Vec<Range<u64>>,
}

pub struct UnitBuilder<'a, 's> {
    pub unit: Unit,
    start: u64,
    machine: Machine,
    names: &'s mut Names,
    files: FxHashMap<&'a [u8], FileId>,
    /// The entry that names each inlined method.
    origins: FxHashMap<MethodKey, UnitEntryId>,
}

impl<'a, 's> UnitBuilder<'a, 's> {
    pub fn new(span: &Range<u64>, machine: Machine, names: &'s mut Names) -> Self {
        let name = || LineString::String(b"jit".to_vec());
        let mut unit = Unit::new(
            ENCODING,
            LineProgram::new(
                ENCODING,
                LineEncoding::default(),
                LineString::String(Vec::new()),
                None,
                name(),
                None,
            ),
        );
        let root = unit.get_mut(unit.root());
        root.set(DW_AT_name, AttributeValue::String(b"jit".to_vec()));
        root.set(
            DW_AT_low_pc,
            AttributeValue::Address(Address::Constant(span.start)),
        );
        root.set(DW_AT_high_pc, AttributeValue::Udata(span.end - span.start));
        Self {
            unit,
            start: span.start,
            machine,
            names,
            files: FxHashMap::default(),
            origins: FxHashMap::default(),
        }
    }

    fn file(&mut self, path: &'a [u8]) -> FileId {
        *self.files.entry(path).or_insert_with(|| {
            let name = source_file(&String::from_utf8_lossy(if path.is_empty() {
                b"?"
            } else {
                path
            }))
            .into_owned();
            let program = &mut self.unit.line_program;
            program.add_file(
                LineString::String(name.into_bytes()),
                program.default_directory(),
                None,
            )
        })
    }

    fn subprogram(&mut self, name: StringId) -> UnitEntryId {
        let entry = self.unit.add(self.unit.root(), DW_TAG_subprogram);
        // Without a linkage name, GNU addr2line calls the innermost inlined method by the enclosing
        // symbol's name.
        for attribute in [DW_AT_name, DW_AT_linkage_name] {
            self.unit
                .get_mut(entry)
                .set(attribute, AttributeValue::StringRef(name));
        }
        entry
    }

    pub fn add(&mut self, address: u64, function: &Function<'a>) {
        let name = self.names.strings.add(&*function.name);
        let entry = self.subprogram(name);
        self.set_range(entry, &(address..address + function.size()));
        self.add_lines(address, function);
        if let Some((dump, code)) = function.code {
            self.add_inlined(entry, address, dump, code);
        }
    }

    fn set_range(&mut self, entry: UnitEntryId, range: &Range<u64>) {
        let entry = self.unit.get_mut(entry);
        entry.set(
            DW_AT_low_pc,
            AttributeValue::Address(Address::Constant(range.start)),
        );
        entry.set(
            DW_AT_high_pc,
            AttributeValue::Udata(range.end - range.start),
        );
    }

    fn add_lines(&mut self, address: u64, function: &Function<'a>) {
        let of_code = function.code.into_iter().flat_map(|(_, code)| {
            let lines = code.lines.clone().into_iter().flatten();
            lines
                .map(|line| {
                    (
                        line.address.wrapping_sub(code.address),
                        line.file,
                        line.line,
                    )
                })
                .filter(|&(offset, ..)| offset < code.bytes.len() as u64)
        });
        let of_stand_ins =
            (function.stand_ins.iter().enumerate()).map(|(position, &(file, line))| {
                (function.stand_in_offset(position), file.as_bytes(), line)
            });
        let mut last = None;
        for (offset, file, line) in of_code.chain(of_stand_ins) {
            match last {
                None => self
                    .unit
                    .line_program
                    .begin_sequence(Some(Address::Constant(address))),
                Some(last) if offset < last => continue,
                Some(_) => {}
            }
            last = Some(offset);
            let file = self.file(file);
            let row = self.unit.line_program.row();
            (row.address_offset, row.file, row.line) = (offset, file, line.into());
            self.unit.line_program.generate_row();
        }
        if last.is_some() {
            self.unit.line_program.end_sequence(function.size());
        }
    }

    fn add_inlined(
        &mut self,
        function: UnitEntryId,
        address: u64,
        dump: &'a Dump<'a>,
        code: &Code,
    ) {
        let (mut all, mut by_site) = (Vec::<Inlined>::new(), FxHashMap::default());
        // The current range's inlined frames: each one's call line and method, and its position in
        // `all`.
        let (mut path, mut start) = (Vec::<((u32, u32), usize)>::new(), 0);
        code.for_each_scope(|end, frames| {
            let end = self.machine.stretch_over_return(code.bytes, end);
            if end <= start {
                return;
            }
            let sites = || frames.windows(2).map(|pair| (pair[0].line, pair[1].method));
            path.truncate(
                sites()
                    .zip(&path)
                    .take_while(|(site, (known, _))| site == known)
                    .count(),
            );
            for (site, caller) in sites().zip(frames).skip(path.len()) {
                let parent = path
                    .last()
                    .map_or(function, |&(_, position)| all[position].entry);
                let position = *by_site.entry((parent, site)).or_insert_with(|| {
                    all.push(Inlined {
                        entry: self.inlined_entry(
                            parent,
                            dump,
                            dump.method_file(caller.method),
                            site,
                        ),
                        ranges: Vec::new(),
                    });
                    all.len() - 1
                });
                path.push((site, position));
            }
            let range = address + u64::from(start)..address + u64::from(end);
            for &(_, position) in &path {
                match all[position].ranges.last_mut() {
                    Some(last) if last.end == range.start => last.end = range.end,
                    _ => all[position].ranges.push(range.clone()),
                }
            }
            start = end;
        });
        for Inlined { entry, ranges } in all {
            if let [range] = &ranges[..] {
                self.set_range(entry, range);
            } else {
                let pair = |range: &Range<u64>| write::Range::OffsetPair {
                    begin: range.start - self.start,
                    end: range.end - self.start,
                };
                let list = self
                    .unit
                    .ranges
                    .add(RangeList(ranges.iter().map(pair).collect()));
                self.unit
                    .get_mut(entry)
                    .set(DW_AT_ranges, AttributeValue::RangeListRef(list));
            }
        }
    }

    fn inlined_entry(
        &mut self,
        parent: UnitEntryId,
        dump: &Dump,
        call_file: &'a str,
        (call_line, method): (u32, u32),
    ) -> UnitEntryId {
        let key = (std::ptr::from_ref(dump).addr(), method);
        let origin = self.origins.get(&key).copied().unwrap_or_else(|| {
            let Names {
                strings,
                of_methods,
            } = self.names;
            let name = *of_methods
                .entry(key)
                .or_insert_with(|| strings.add(dump.method_name(method, dump.style)));
            let origin = self.subprogram(name);
            self.unit
                .get_mut(origin)
                .set(DW_AT_inline, AttributeValue::Inline(DW_INL_inlined));
            *self.origins.entry(key).or_insert(origin)
        });
        // A file is worth naming only in a unit that has a line table.
        let file = (call_line != 0).then(|| self.file(call_file.as_bytes()));
        let id = self.unit.add(parent, DW_TAG_inlined_subroutine);
        let entry = self.unit.get_mut(id);
        entry.reserve(5);
        entry.set(DW_AT_abstract_origin, AttributeValue::UnitRef(origin));
        if file.is_some() {
            entry.set(DW_AT_call_file, AttributeValue::FileIndex(file));
            entry.set(DW_AT_call_line, AttributeValue::Udata(call_line.into()));
        }
        id
    }
}
