//! Finding the DWARF unwind tables of a file, or of a piece of generated code.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, ParsedEhFrameHdr, UnwindContext, UnwindSection, UnwindTableRow, Vendor,
};
use object::{Object, ObjectSection, ObjectSegment};
use rangemap::RangeMap;

use crate::analysis::codemap::LoadedCode;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone)]
pub struct SectionBytes {
    /// As the file states them.
    pub addresses: Range<u64>,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TableSection {
    EhFrame,
    /// Code that is built without tables for exceptions may still have these, for debuggers.
    DebugFrame,
}

pub struct Tables {
    /// The address that the file gives its offset 0.
    pub base: u64,
    pub text: Range<u64>,
    pub format: TableFormat,
}

pub enum TableFormat {
    EhFrame {
        entries: SectionBytes,
        /// Lists the functions that the entries cover.
        header: Option<SectionBytes>,
    },
    /// This section has no list, so we make one of the functions and the offsets of their entries.
    DebugFrame {
        entries: Bytes,
        functions: RangeMap<u64, usize>,
    },
}

impl Tables {
    pub fn of_file(bytes: &Bytes, section_name: TableSection) -> Option<Self> {
        let file = object::File::parse(&**bytes).ok()?;
        let section = |name| {
            let section = file.section_by_name(name)?;
            Some(SectionBytes {
                addresses: section.address()..section.address().checked_add(section.size())?,
                bytes: bytes.slice_ref(section.data().ok()?),
            })
        };
        let text = section(".text")?.addresses;
        let code_segment = file.segments().find(|segment| {
            let end = segment.address().saturating_add(segment.size());
            (segment.address()..end).contains(&text.start)
        })?;
        // The base is the address that file offset 0 would have, were it in the code's segment.
        let (segment_offset, _) = code_segment.file_range();
        Some(Self {
            base: code_segment.address().checked_sub(segment_offset)?,
            text,
            format: match section_name {
                TableSection::EhFrame => TableFormat::EhFrame {
                    entries: section(".eh_frame")?,
                    header: section(".eh_frame_hdr"),
                },
                TableSection::DebugFrame => {
                    let entries = match file
                        .section_by_name(".debug_frame")?
                        .uncompressed_data()
                        .ok()?
                    {
                        Cow::Borrowed(stored) => bytes.slice_ref(stored),
                        Cow::Owned(inflated) => inflated.into(),
                    };
                    TableFormat::DebugFrame {
                        functions: list_functions(&entries),
                        entries,
                    }
                }
            },
        })
    }

    pub fn of_code(code: &LoadedCode) -> Option<Self> {
        let eh_frame = &code.unwind_tables.as_ref()?.eh_frame;
        if eh_frame.is_empty() {
            return None;
        }
        // A jitdump's tables are laid out for a place just after their code.
        let size = code.bytes.len() as u64;
        let start = size.next_multiple_of(8);
        Some(Self {
            base: 0,
            text: 0..size,
            format: TableFormat::EhFrame {
                entries: SectionBytes {
                    addresses: start..start + eh_frame.len() as u64,
                    bytes: eh_frame.clone(),
                },
                header: None,
            },
        })
    }

    /// A linker may leave the list out, and then nothing speaks against the tables.
    pub fn cover(&self, offset: u64) -> bool {
        !self.has_list() || self.entry(offset).is_some()
    }

    /// `None` if no function that is listed holds this offset.
    pub fn function_start(&self, offset: u64) -> Option<u64> {
        let entry = self.has_list().then(|| self.entry(offset))??;
        Some(entry.initial_address().wrapping_sub(self.base))
    }

    /// The entry for the function that holds this offset, whether or not there is a list.
    pub fn entry(&self, offset: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let (address, bases) = (self.base.wrapping_add(offset), self.bases());
        let found = match &self.format {
            TableFormat::EhFrame { entries, .. } => {
                let section = eh_frame(&entries.bytes);
                match self.header().as_ref().and_then(ParsedEhFrameHdr::table) {
                    Some(list) => {
                        list.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
                    }
                    None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset),
                }
            }
            TableFormat::DebugFrame { entries, functions } => debug_frame(entries).fde_from_offset(
                &bases,
                (*functions.get(&address)?).into(),
                DebugFrame::cie_from_offset,
            ),
        };
        found.ok()
    }

    /// The rules of `entry` at this offset.
    pub fn row<'c>(
        &self,
        entry: &FrameDescriptionEntry<Slice>,
        offset: u64,
        context: &'c mut UnwindContext<usize>,
    ) -> Option<&'c UnwindTableRow<usize>> {
        let (address, bases) = (self.base.wrapping_add(offset), self.bases());
        let found = match &self.format {
            TableFormat::EhFrame { entries, .. } => {
                entry.unwind_info_for_address(&eh_frame(&entries.bytes), &bases, context, address)
            }
            TableFormat::DebugFrame { entries, .. } => {
                entry.unwind_info_for_address(&debug_frame(entries), &bases, context, address)
            }
        };
        found.ok()
    }

    fn has_list(&self) -> bool {
        matches!(self.format, TableFormat::DebugFrame { .. })
            || self.header().is_some_and(|header| header.table().is_some())
    }

    fn bases(&self) -> BaseAddresses {
        let bases = BaseAddresses::default().set_text(self.text.start);
        let TableFormat::EhFrame { entries, header } = &self.format else {
            return bases;
        };
        bases
            .set_eh_frame(entries.addresses.start)
            .set_eh_frame_hdr(header.as_ref().map_or(0, |header| header.addresses.start))
    }

    fn header(&self) -> Option<ParsedEhFrameHdr<Slice<'_>>> {
        let TableFormat::EhFrame {
            header: Some(header),
            ..
        } = &self.format
        else {
            return None;
        };
        EhFrameHdr::new(&header.bytes, LittleEndian)
            .parse(&self.bases(), 8)
            .ok()
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    // Code that signs its return addresses says so by an instruction of that vendor's.
    section.set_vendor(Vendor::AArch64);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Slice<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_address_size(8);
    section.set_vendor(Vendor::AArch64);
    section
}

fn list_functions(bytes: &[u8]) -> RangeMap<u64, usize> {
    let (section, bases) = (debug_frame(bytes), BaseAddresses::default());
    let (mut entries, mut functions) = (section.entries(&bases), RangeMap::new());
    while let Ok(Some(entry)) = entries.next() {
        // The linker moves the entries of the functions that it has dropped to address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(DebugFrame::cie_from_offset)
            && (1..function.end_address()).contains(&function.initial_address())
        {
            functions.insert(
                function.initial_address()..function.end_address(),
                function.offset(),
            );
        }
    }
    functions
}
