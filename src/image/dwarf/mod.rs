//! An image's debug sections. Two threads each write a part, and the parts are then linked.

mod unit;

use std::ops::Range;

use gimli::write::{
    self, Dwarf, EndianVec, RelocateWriter, Relocation, RelocationTarget, Sections,
};
use gimli::{LittleEndian, SectionId};
use unit::{Names, UnitBuilder};

use super::{Function, Image};
use crate::base::bytes::Cursor;
use crate::base::machine::Machine;
use crate::sys::parallel::join;

/// Readers parse a whole unit to answer for one address, so units are kept small.
const FUNCTIONS_PER_UNIT: usize = 32;

/// One part's share of a section.
#[derive(Clone)]
struct Piece {
    bytes: EndianVec<LittleEndian>,
    /// Its 32-bit offsets into the part's other pieces, which read 0 until they are linked.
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

pub fn sections(image: &Image) -> write::Result<Vec<(&'static str, Vec<u8>)>> {
    let units: Vec<_> = image.functions.chunks(FUNCTIONS_PER_UNIT).collect();
    let (first, second) =
        units.split_at(units.partition_point(|unit| unit[0].0 < image.text_end / 2));
    let (first, second) = match second {
        [] => (part(first, image.machine), part(second, image.machine)),
        _ => join(
            || part(first, image.machine),
            || part(second, image.machine),
        ),
    };
    let (mut all, mut second) = (first?, second?);
    link(&mut all, |_| 0)?;
    link(&mut second, |section| {
        all.get(section)
            .map_or(0, |piece| piece.bytes.slice().len())
    })?;

    let mut linked = Vec::new();
    all.for_each_mut(|id, piece| {
        let mut bytes = piece.bytes.take();
        bytes.extend(
            second
                .get_mut(id)
                .map(|piece| piece.bytes.take())
                .unwrap_or_default(),
        );
        if id == SectionId::DebugInfo {
            linked.insert(
                0,
                (
                    ".debug_aranges",
                    address_ranges(&bytes, units.iter().map(|unit| span_of(unit))),
                ),
            );
        }
        linked.push((id.name(), bytes));
        write::Result::Ok(())
    })?;
    linked.retain(|(_, bytes)| !bytes.is_empty());
    Ok(linked)
}

fn span_of(functions: &[(u64, Function)]) -> Range<u64> {
    let (last_start, last) = &functions[functions.len() - 1];
    functions[0].0..last_start + last.size()
}

fn part(units: &[&[(u64, Function)]], machine: Machine) -> write::Result<Sections<Piece>> {
    let mut sections = Sections::new(Piece {
        bytes: EndianVec::new(LittleEndian),
        offsets: Vec::new(),
    });
    let mut names = Names::default();
    for functions in units {
        let mut builder = UnitBuilder::new(&span_of(functions), machine, &mut names);
        functions
            .iter()
            .for_each(|(address, function)| builder.add(*address, function));
        // One unit at a time, since entries take far more memory than their bytes.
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
        std::mem::take(&mut piece.offsets).into_iter().try_for_each(
            |Relocation {
                 offset,
                 size,
                 target,
                 addend,
                 ..
             }| {
                let RelocationTarget::Section(section) = target else {
                    return Err(write::Error::InvalidAddress);
                };
                write::Writer::write_udata_at(
                    &mut piece.bytes,
                    offset,
                    start_of(section) as u64 + addend as u64,
                    size,
                )
            },
        )
    })
}

/// gimli has no writer for this section, which libdw needs to find a unit.
fn address_ranges(debug_info: &[u8], spans: impl Iterator<Item = Range<u64>>) -> Vec<u8> {
    let (mut units, mut out) = (Cursor::new(debug_info), Vec::new());
    for span in spans {
        let offset = (debug_info.len() - units.rest().len()) as u32;
        units.u32().and_then(|length| units.take(length.into()));
        out.extend(
            [
                &44u32.to_le_bytes()[..],
                &[2, 0],
                &offset.to_le_bytes(),
                &[8, 0, 0, 0, 0, 0],
            ]
            .concat(),
        );
        out.extend(
            [span.start, span.end - span.start, 0, 0]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
    }
    out
}
