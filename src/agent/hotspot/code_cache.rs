//! From a code address to the header of its blob.
//!
//! We cannot take the code cache's lock, so every read is checked against a heap's committed memory, which only grows.

use std::ops::Range;

use super::read;
use super::vmstructs::{IntField, Missing, VmStructs};
use crate::meta::FrameLayout;

/// In the segment map: this segment belongs to no block.
const FREE_SEGMENT: u8 = 0xff;
/// `_entry_bci` of a method that is not an on-stack replacement.
const NORMAL_ENTRY: i64 = -1;

/// What a blob's header says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blob {
    /// 0 if unknown, and for code that no compiler made.
    pub tier: u8,
    pub osr: bool,
    /// With no index yet. Its size is 0 for code that declares no frame.
    pub frame: FrameLayout,
}

/// A place in a blob: releases differ on whether they store it as a pointer or as an offset from the header.
#[derive(Clone, Copy)]
enum Place {
    Pointer(usize),
    Offset(IntField),
}

enum Heaps {
    One(usize),
    Many { array: usize, length: IntField, data: usize },
}

pub struct CodeCache {
    heaps: Heaps,
    memory: usize,
    segment_map: usize,
    low: usize,
    high: usize,
    segment_shift: IntField,
    block_header_size: usize,
    blob_header_size: usize,
    code: Place,
    frame_words: IntField,
    frame_complete: IntField,
    method: MethodFields,
}

struct MethodFields {
    header_size: usize,
    tier: IntField,
    entry_bci: IntField,
    original_pc: IntField,
    stubs: Place,
    deopt_handler: Option<Place>,
    deopt_method_handle_handler: Option<Place>,
}

impl CodeCache {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let place = |pointer, offsets: &[&'static str]| {
            let offset = offsets.iter().find_map(|name| structs.int(name).ok()).map(Place::Offset);
            offset.map_or_else(|| structs.offset(pointer).map(Place::Pointer), Ok)
        };
        let heaps = match structs.address("CodeCache::_heap") {
            Ok(heap) => Heaps::One(heap),
            Err(_) => Heaps::Many {
                array: structs.address("CodeCache::_heaps")?,
                length: structs
                    .int("GenericGrowableArray::_len")
                    .or_else(|_| structs.int("GrowableArrayBase::_len"))?,
                data: structs.offset("GrowableArray<int>::_data")?,
            },
        };
        let method = MethodFields {
            header_size: structs.size_of("nmethod")?,
            tier: structs.int("nmethod::_comp_level")?,
            entry_bci: structs.int("nmethod::_entry_bci")?,
            original_pc: structs.int("nmethod::_orig_pc_offset")?,
            stubs: Place::Offset(structs.int("nmethod::_stub_offset")?),
            deopt_handler: place(
                "CompiledMethod::_deopt_handler_begin",
                &[
                    "nmethod::_deoptimize_offset",
                    "nmethod::_deopt_handler_offset",
                    "nmethod::_deopt_handler_entry_offset",
                ],
            )
            .ok(),
            deopt_method_handle_handler: place(
                "CompiledMethod::_deopt_mh_handler_begin",
                &["nmethod::_deoptimize_mh_offset", "nmethod::_deopt_mh_handler_offset"],
            )
            .ok(),
        };
        Ok(Self {
            heaps,
            memory: structs.offset("CodeHeap::_memory")?,
            segment_map: structs.offset("CodeHeap::_segmap")?,
            low: structs.offset("VirtualSpace::_low")?,
            high: structs.offset("VirtualSpace::_high")?,
            segment_shift: structs.int("CodeHeap::_log2_segment_size")?,
            block_header_size: structs.size_of("HeapBlock")?,
            blob_header_size: structs.size_of("CodeBlob")?,
            code: place("CodeBlob::_code_begin", &["CodeBlob::_code_offset"])?,
            frame_words: structs.int("CodeBlob::_frame_size")?,
            frame_complete: structs.int("CodeBlob::_frame_complete_offset")?,
            method,
        })
    }

    /// The compiled method whose code is exactly `code`.
    pub fn method(&self, code: &Range<u64>) -> Option<Blob> {
        let header = self.header(code.start, self.method.header_size)?;
        let offset_of = |place: Place| {
            // SAFETY: `header` checked that this much memory is committed.
            let address = unsafe { place.read(header) };
            if code.contains(&address) { (address - code.start) as u32 } else { 0 }
        };
        // SAFETY: as above.
        let (tier, entry_bci, original_pc) = unsafe {
            (self.method.tier.read(header), self.method.entry_bci.read(header), self.method.original_pc.read(header))
        };
        let frame = FrameLayout {
            stubs: offset_of(self.method.stubs),
            deopt_handler: self.method.deopt_handler.map_or(0, offset_of),
            deopt_method_handle_handler: self.method.deopt_method_handle_handler.map_or(0, offset_of),
            original_pc: original_pc.try_into().unwrap_or(0),
            ..self.stub(code)?.frame
        };
        Some(Blob { tier: tier.try_into().unwrap_or(0), osr: entry_bci != NORMAL_ENTRY, frame })
    }

    /// The blob whose code starts where `code` does. Stubs that share a blob have no header of their own.
    pub fn stub(&self, code: &Range<u64>) -> Option<Blob> {
        let header = self.header(code.start, self.blob_header_size)?;
        // SAFETY: `header` checked that this much memory is committed.
        let (words, complete) = unsafe { (self.frame_words.read(header), self.frame_complete.read(header)) };
        let size = u32::try_from(words * 8).unwrap_or(0);
        Some(Blob {
            frame: FrameLayout { size, complete: complete.try_into().unwrap_or(0), ..FrameLayout::default() },
            ..Blob::default()
        })
    }

    /// The header of the blob whose code starts at `code`, if `size` bytes of it lie before that code.
    fn header(&self, code: u64, size: usize) -> Option<usize> {
        let code = code as usize;
        // SAFETY: heaps are created before any code and never freed. The segment map is read below its committed
        // end, and the header between the heap's start and `code`, which is committed.
        unsafe {
            let committed = |space: usize| read::<usize>(space + self.low)..read::<usize>(space + self.high);
            let heap = self.heaps.iter().find(|heap| committed(heap + self.memory).contains(&code))?;
            let (start, map) = (committed(heap + self.memory).start, committed(heap + self.segment_map));
            let shift = self.segment_shift.read(heap);
            let mut segment = Some((code - start) >> shift).filter(|&segment| segment < map.len())?;
            loop {
                match read::<u8>(map.start + segment) {
                    0 => break,
                    FREE_SEGMENT => return None,
                    distance => segment = segment.checked_sub(distance.into())?,
                }
            }
            let header = start + (segment << shift) + self.block_header_size;
            (header + size <= code && self.code.read(header) == code as u64).then_some(header)
        }
    }
}

impl Place {
    /// # Safety
    /// `header` must be mapped memory as large as the class that holds the field.
    unsafe fn read(self, header: usize) -> u64 {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self {
                Self::Pointer(field) => read(header + field),
                Self::Offset(field) => (header as u64).wrapping_add_signed(field.read(header)),
            }
        }
    }
}

impl Heaps {
    fn iter(&self) -> impl Iterator<Item = usize> {
        // SAFETY: these are static fields, and the array they lead to is filled before any code is generated.
        unsafe {
            let (first, count) = match *self {
                Self::One(heap) => (heap, 1),
                Self::Many { array, length, data } => match read::<usize>(array) {
                    0 => (0, 0),
                    array => (read::<usize>(array + data), length.read(array) as usize),
                },
            };
            (0..count).map(move |n| read::<usize>(first + n * size_of::<usize>())).filter(|&heap| heap != 0)
        }
    }
}
