//! One compilation unit: a line table, and an entry for each function.

use std::ops::Range;

use gimli::write::{
    self, AttributeValue, FileId, LineProgram, LineString, RangeList, StringId, StringTable, Unit,
    UnitEntryId,
};
use gimli::{
    DW_AT_abstract_origin, DW_AT_call_file, DW_AT_call_line, DW_AT_high_pc, DW_AT_inline,
    DW_AT_linkage_name, DW_AT_low_pc, DW_AT_name, DW_AT_ranges, DW_INL_inlined,
    DW_TAG_inlined_subroutine, DW_TAG_subprogram, Encoding, Format, LineEncoding,
};
use rustc_hash::FxHashMap;

use super::inlined::{InlinedCall, InlinedCalls};
use crate::analysis::codemap::DumpMethod;
use crate::base::machine::Machine;
use crate::base::table::Table;
use crate::base::text::source_file;
use crate::output::image::{Body, ImageFunction, PlacedFunction};

/// Version 4 is the newest that every addr2line in use can read.
const ENCODING: Encoding = Encoding {
    format: Format::Dwarf32,
    version: 4,
    address_size: 8,
};
const UNIT_NAME: &[u8] = b"jit";

/// The names in one part's units.
#[derive(Default)]
pub struct PartNames {
    pub strings: StringTable,
    of_methods: FxHashMap<DumpMethod, StringId>,
}

/// The source line of a function's code, from `offset` up to the next row.
struct LineRow<'a> {
    offset: u64,
    file: &'a [u8],
    line: u32,
}

pub struct UnitBuilder<'a, 'names> {
    pub unit: Unit,
    start: u64,
    machine: Machine,
    names: &'names mut PartNames,
    files: FxHashMap<&'a [u8], FileId>,
    /// The entry that names each inlined method.
    origins: FxHashMap<DumpMethod, UnitEntryId>,
}

impl<'a, 'names> UnitBuilder<'a, 'names> {
    pub fn new(span: &Range<u64>, machine: Machine, names: &'names mut PartNames) -> Self {
        let no_folder = LineString::String(Vec::new());
        let name = LineString::String(UNIT_NAME.to_vec());
        let lines = LineProgram::new(
            ENCODING,
            LineEncoding::default(),
            no_folder,
            None,
            name,
            None,
        );
        let mut builder = Self {
            unit: Unit::new(ENCODING, lines),
            start: span.start,
            machine,
            names,
            files: FxHashMap::default(),
            origins: FxHashMap::default(),
        };
        let root = builder.unit.root();
        builder.set(root, DW_AT_name, AttributeValue::String(UNIT_NAME.to_vec()));
        builder.set_range(root, span);
        builder
    }

    pub fn add(&mut self, placed: &PlacedFunction<'a>) {
        let name = self.names.strings.add(&*placed.function.name);
        let entry = self.add_subprogram(name);
        self.set_range(entry, &(placed.offset..placed.end()));
        self.add_lines(placed);
        if let Some(body) = placed.function.body {
            self.add_inlined_calls(entry, placed.offset, body);
        }
    }

    fn add_file(&mut self, path: &'a [u8]) -> FileId {
        *self.files.entry(path).or_insert_with(|| {
            let path = String::from_utf8_lossy(if path.is_empty() { b"?" } else { path });
            let name = LineString::String(source_file(&path).into_owned().into_bytes());
            let program = &mut self.unit.line_program;
            program.add_file(name, program.default_directory(), None)
        })
    }

    fn add_subprogram(&mut self, name: StringId) -> UnitEntryId {
        let id = self.unit.add(self.unit.root(), DW_TAG_subprogram);
        self.set(id, DW_AT_name, AttributeValue::StringRef(name));
        // Without a linkage name, GNU addr2line gives the innermost inlined method the name of the
        // enclosing symbol.
        self.set(id, DW_AT_linkage_name, AttributeValue::StringRef(name));
        id
    }

    fn set(&mut self, id: UnitEntryId, attribute: gimli::DwAt, value: AttributeValue) {
        self.unit.get_mut(id).set(attribute, value);
    }

    fn set_range(&mut self, id: UnitEntryId, range: &Range<u64>) {
        let start = write::Address::Constant(range.start);
        let size = range.end - range.start;
        self.set(id, DW_AT_low_pc, AttributeValue::Address(start));
        self.set(id, DW_AT_high_pc, AttributeValue::Udata(size));
    }

    fn set_ranges(&mut self, id: UnitEntryId, ranges: &[Range<u64>]) {
        if let [only] = ranges {
            return self.set_range(id, only);
        }
        let pairs = ranges.iter().map(|range| write::Range::OffsetPair {
            begin: range.start - self.start,
            end: range.end - self.start,
        });
        let list = self.unit.ranges.add(RangeList(pairs.collect()));
        self.set(id, DW_AT_ranges, AttributeValue::RangeListRef(list));
    }

    fn add_lines(&mut self, placed: &PlacedFunction<'a>) {
        let mut last_offset = None;
        // Most rows go on in the file of the last, and comparing is quicker than hashing.
        let mut last_file = None;
        for LineRow { offset, file, line } in line_rows(&placed.function, self.machine) {
            match last_offset {
                None => {
                    let start = write::Address::Constant(placed.offset);
                    self.unit.line_program.begin_sequence(Some(start));
                }
                // A line table cannot go backwards.
                Some(last) if offset < last => continue,
                Some(_) => {}
            }
            last_offset = Some(offset);
            let known = last_file.filter(|&(path, _)| path == file);
            let (_, file) = *last_file.insert(known.unwrap_or_else(|| (file, self.add_file(file))));
            let row = self.unit.line_program.row();
            row.address_offset = offset;
            row.file = file;
            row.line = line.into();
            self.unit.line_program.generate_row();
        }
        if last_offset.is_some() {
            self.unit.line_program.end_sequence(placed.function.size());
        }
    }

    fn add_inlined_calls(&mut self, function: UnitEntryId, offset: u64, body: Body<'a>) {
        let mut entries = Table::new();
        for call in InlinedCalls::of(body.code, offset, self.machine) {
            let parent = call.key.parent.map_or(function, |parent| entries[parent]);
            let entry = self.add_inlined_call(parent, body, &call);
            self.set_ranges(entry, &call.ranges);
            entries.push(entry);
        }
    }

    fn add_inlined_call(
        &mut self,
        parent: UnitEntryId,
        body: Body<'a>,
        call: &InlinedCall,
    ) -> UnitEntryId {
        let origin = self.origin_of(body, call);
        let id = self.unit.add(parent, DW_TAG_inlined_subroutine);
        self.unit.get_mut(id).reserve(5);
        self.set(id, DW_AT_abstract_origin, AttributeValue::UnitRef(origin));
        // A file is worth naming only in a unit that has a line table.
        if call.key.line != 0 {
            let file = self.add_file(body.dump.methods.file(call.caller).as_bytes());
            self.set(id, DW_AT_call_file, AttributeValue::FileIndex(Some(file)));
            self.set(
                id,
                DW_AT_call_line,
                AttributeValue::Udata(call.key.line.into()),
            );
        }
        id
    }

    /// The entry that names the method which is called.
    fn origin_of(&mut self, body: Body, call: &InlinedCall) -> UnitEntryId {
        let key = DumpMethod {
            dump: body.code.dump,
            method: call.key.callee,
        };
        if let Some(&origin) = self.origins.get(&key) {
            return origin;
        }
        let PartNames {
            strings,
            of_methods,
        } = self.names;
        let add_name = || strings.add(body.dump.methods.name(key.method, body.dump.style));
        let name = *of_methods.entry(key).or_insert_with(add_name);
        let origin = self.add_subprogram(name);
        self.set(origin, DW_AT_inline, AttributeValue::Inline(DW_INL_inlined));
        self.origins.insert(key, origin);
        origin
    }
}

/// The line rows of the function's code, and then those of its stand-ins.
fn line_rows<'a>(
    function: &ImageFunction<'a>,
    machine: Machine,
) -> impl Iterator<Item = LineRow<'a>> {
    let of_code = function
        .body
        .into_iter()
        .flat_map(move |body| rows_of_code(body, machine));
    let of_stand_ins = function
        .stand_ins
        .iter()
        .enumerate()
        .map(|(position, stand_in)| LineRow {
            offset: function.stand_in_offset(position),
            file: stand_in.file.as_bytes(),
            line: stand_in.line,
        });
    of_code.chain(of_stand_ins)
}

/// From the dump's line entries. Where it has none, the scopes tell.
fn rows_of_code(Body { code, dump, .. }: Body<'_>, machine: Machine) -> Vec<LineRow<'_>> {
    let of_entries = code.lines().map(|entry| LineRow {
        offset: entry.address.wrapping_sub(code.load_address.0),
        file: entry.file,
        line: entry.line,
    });
    let mut rows: Vec<_> = of_entries
        .filter(|row| row.offset < code.bytes.len() as u64)
        .collect();
    if !rows.is_empty() {
        return rows;
    }
    let (mut start, mut last) = (0, None);
    code.visit_scopes(|end, frames| {
        let end = machine.stretch_over_return(&code.bytes, end);
        if let Some(&innermost) = frames.last().filter(|_| end > start) {
            if last.replace(innermost) != Some(innermost) {
                rows.push(LineRow {
                    offset: start.into(),
                    file: dump.methods.file(innermost.method).as_bytes(),
                    line: innermost.line,
                });
            }
            start = end;
        }
    });
    if rows.iter().all(|row| row.line == 0) {
        rows.clear();
    }
    rows
}
