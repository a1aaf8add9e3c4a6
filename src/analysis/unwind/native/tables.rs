//! Finding the DWARF unwind tables of a file, or of a piece of generated code.

use std::ops::Range;

use bytes::Bytes;
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    ParsedEhFrameHdr, UnwindSection, Vendor,
};
use object::{Object, ObjectSection, ObjectSegment};

use crate::analysis::codemap::LoadedCode;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone)]
pub struct SectionBytes {
    /// As the file states them.
    pub addresses: Range<u64>,
    pub bytes: Bytes,
}

pub struct Tables {
    /// The address that the file gives its offset 0.
    pub base: u64,
    pub text: Range<u64>,
    pub eh_frame: SectionBytes,
    /// Lists the functions that `eh_frame` covers.
    pub eh_frame_hdr: Option<SectionBytes>,
}

impl Tables {
    pub fn of_file(bytes: &Bytes) -> Option<Self> {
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
            eh_frame: section(".eh_frame")?,
            eh_frame_hdr: section(".eh_frame_hdr"),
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
            eh_frame: SectionBytes {
                addresses: start..start + eh_frame.len() as u64,
                bytes: eh_frame.clone(),
            },
            eh_frame_hdr: None,
        })
    }

    /// A linker may leave the list out, and then nothing speaks against the tables.
    pub fn cover(&self, offset: u64) -> bool {
        let lacks_list = self.eh_frame_hdr.is_none()
            || self.header().is_some_and(|header| header.table().is_none());
        lacks_list || self.listed_entry(offset).is_some()
    }

    /// `None` if no function that is listed holds this offset.
    pub fn function_start(&self, offset: u64) -> Option<u64> {
        let entry = self.listed_entry(offset)?;
        Some(entry.initial_address().wrapping_sub(self.base))
    }

    /// The entry for the function that holds this offset, whether or not there is a list.
    pub fn entry(&self, offset: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        if self.header().is_some_and(|header| header.table().is_some()) {
            return self.listed_entry(offset);
        }
        let address = self.base.wrapping_add(offset);
        let found =
            self.section()
                .fde_for_address(&self.bases(), address, EhFrame::cie_from_offset);
        found.ok()
    }

    pub fn section(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.eh_frame.bytes, LittleEndian);
        section.set_address_size(8);
        // Code that signs its return addresses says so by an instruction of that vendor's.
        section.set_vendor(Vendor::AArch64);
        section
    }

    pub fn bases(&self) -> BaseAddresses {
        let header = self.eh_frame_hdr.as_ref();
        BaseAddresses::default()
            .set_text(self.text.start)
            .set_eh_frame(self.eh_frame.addresses.start)
            .set_eh_frame_hdr(header.map_or(0, |header| header.addresses.start))
    }

    fn header(&self) -> Option<ParsedEhFrameHdr<Slice<'_>>> {
        let header = EhFrameHdr::new(&self.eh_frame_hdr.as_ref()?.bytes, LittleEndian);
        header.parse(&self.bases(), 8).ok()
    }

    fn listed_entry(&self, offset: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let header = self.header()?;
        let address = self.base.wrapping_add(offset);
        let (section, bases) = (self.section(), self.bases());
        let found =
            header
                .table()?
                .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset);
        found.ok()
    }
}
