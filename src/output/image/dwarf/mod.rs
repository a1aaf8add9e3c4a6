//! An image's debug sections. Two threads each write a part, and the parts are then linked.

mod inlined;
mod unit;

use std::ops::Range;

use gimli::write::{
    self, Dwarf, EndianVec, RelocateWriter, Relocation, RelocationTarget, Sections, Writer,
};
use gimli::{LittleEndian, SectionId};
use unit::{PartNames, UnitBuilder};

use super::{Image, PlacedFunction};
use crate::base::bytes::Cursor;
use crate::base::machine::Machine;
use crate::sys::parallel::join;

/// Readers parse a whole unit to answer for one address, so units are kept small.
const FUNCTIONS_PER_UNIT: usize = 32;

/// The piece of a section that one part contributes.
#[derive(Clone)]
struct Piece {
    bytes: EndianVec<LittleEndian>,
    /// The 32-bit offsets into the part's other pieces, which read 0 until they are linked.
    offsets: Vec<Relocation>,
}

impl RelocateWriter for Piece {
    type Writer = EndianVec<LittleEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.offsets.push(relocation);
    }
}

/// The name and the bytes of each debug section that is not empty.
pub fn sections(image: &Image) -> write::Result<Vec<(&'static str, Vec<u8>)>> {
    let units: Vec<_> = image.functions.raw.chunks(FUNCTIONS_PER_UNIT).collect();
    let middle = units.partition_point(|unit| span_of(unit).start < image.text_end / 2);
    let write_first = || write_part(&units[..middle], image.machine);
    let write_second = || write_part(&units[middle..], image.machine);
    let (first, second) = if middle == units.len() {
        (write_first(), write_second())
    } else {
        join(write_first, write_second)
    };
    let mut first = first?;
    let mut second = second?;
    link(&mut first, |_| 0)?;
    link(&mut second, |id| {
        first.get(id).map_or(0, |piece| piece.bytes.len())
    })?;

    let mut linked = Vec::new();
    first.for_each_mut(|id, piece| {
        let mut bytes = piece.bytes.take();
        if let Some(rest) = second.get_mut(id) {
            bytes.extend(rest.bytes.take());
        }
        if id == SectionId::DebugInfo {
            linked.insert(0, (".debug_aranges", address_ranges(&bytes, &units)));
        }
        linked.push((id.name(), bytes));
        write::Result::Ok(())
    })?;
    linked.retain(|(_, bytes)| !bytes.is_empty());
    Ok(linked)
}

/// The offsets that a unit's code covers. A unit is never empty.
fn span_of(unit: &[PlacedFunction]) -> Range<u64> {
    unit[0].offset..unit[unit.len() - 1].end()
}

fn write_part(units: &[&[PlacedFunction]], machine: Machine) -> write::Result<Sections<Piece>> {
    let mut sections = Sections::new(Piece {
        bytes: EndianVec::new(LittleEndian),
        offsets: Vec::new(),
    });
    let mut names = PartNames::default();
    for &unit in units {
        let mut builder = UnitBuilder::new(&span_of(unit), machine, &mut names);
        for placed in unit {
            builder.add(placed);
        }
        // Units are written one at a time, since entries take far more memory than their bytes.
        let mut dwarf = Dwarf::new();
        dwarf.units.add(builder.unit);
        dwarf
            .units
            .write(&mut sections, &mut dwarf.line_strings, &mut names.strings)?;
    }
    names.strings.write(&mut sections.debug_str)?;
    Ok(sections)
}

/// Fills in a part's offsets, given where its piece of each section will start.
fn link(part: &mut Sections<Piece>, start_of: impl Fn(SectionId) -> usize) -> write::Result<()> {
    part.for_each_mut(|_, piece| {
        for relocation in std::mem::take(&mut piece.offsets) {
            let RelocationTarget::Section(section) = relocation.target else {
                return Err(write::Error::InvalidAddress);
            };
            let value = start_of(section) as u64 + relocation.addend as u64;
            piece
                .bytes
                .write_udata_at(relocation.offset, value, relocation.size)?;
        }
        Ok(())
    })
}

/// gimli has no writer for `.debug_aranges`, which libdw needs to find a unit.
fn address_ranges(debug_info: &[u8], units: &[&[PlacedFunction]]) -> Vec<u8> {
    /// The header's other fields with their padding, one range, and an empty one to end the set.
    const UNIT_LENGTH: u32 = 12 + 16 + 16;
    const VERSION: u16 = 2;
    const ADDRESS_SIZE: u8 = 8;
    const SEGMENT_SIZE: u8 = 0;

    let mut out = Vec::new();
    let mut unread = Cursor::new(debug_info);
    for unit in units {
        let debug_info_offset = (debug_info.len() - unread.rest().len()) as u32;
        if let Some(length) = unread.u32() {
            unread.take(length.into());
        }
        out.extend(UNIT_LENGTH.to_le_bytes());
        out.extend(VERSION.to_le_bytes());
        out.extend(debug_info_offset.to_le_bytes());
        out.extend([ADDRESS_SIZE, SEGMENT_SIZE]);
        out.resize(out.len().next_multiple_of(16), 0);
        let span = span_of(unit);
        for word in [span.start, span.end - span.start, 0, 0] {
            out.extend(word.to_le_bytes());
        }
    }
    out
}
