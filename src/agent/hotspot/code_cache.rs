//! The code cache's heaps, their blocks, and the header of the blob in each block.
//!
//! We cannot take the code cache's lock, so every read is checked against a heap's committed
//! memory, which only grows.

use std::ops::Range;
use std::ptr;

use super::memory::Memory;
use super::read;
use super::vmstructs::{IntField, Missing, VmStructs};
use crate::formats::meta::FrameLayout;

/// In the segment map: this segment is the first of its block, or belongs to no block. Any other
/// value is a distance back towards the first.
const FIRST_SEGMENT: u8 = 0;
const FREE_SEGMENT: u8 = 0xff;
/// `_entry_bci` of a method that is not an on-stack replacement.
const NORMAL_ENTRY: i64 = -1;

/// What a blob's header says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blob {
    /// 0 if unknown, and for code that no compiler made.
    pub tier: u8,
    pub osr: bool,
    /// The JVM's serial number for the compilation, or 0 for a stub.
    pub compile_id: u32,
    /// Its `index` is for the recorder to fill in. Its size is 0 for code that declares no frame.
    pub frame: FrameLayout,
}

/// A place in a blob: releases differ on whether they store it as a pointer or as an offset from
/// the header.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Pointer(usize),
    Offset(IntField),
}

enum Heaps {
    One(usize),
    Many {
        array: usize,
        length: IntField,
        data: usize,
    },
}

/// The committed parts of one heap at one moment. Both stay mapped for the life of the process.
struct Heap {
    memory: Range<usize>,
    /// One byte for each segment, which is the unit of allocation.
    segment_map: Range<usize>,
    segment_shift: u32,
}

pub struct CodeCache {
    heaps: Heaps,
    memory: usize,
    segment_map: usize,
    low: usize,
    high: usize,
    segment_shift: IntField,
    block_header_size: usize,
    block_segments: IntField,
    block_is_used: IntField,
    code: Place,
    frame_words: IntField,
    frame_complete: IntField,
    method: MethodFields,
}

struct MethodFields {
    tier: IntField,
    compile_id: IntField,
    entry_bci: IntField,
    original_pc: IntField,
    stubs: Place,
    deopt_handler: Option<Place>,
    deopt_method_handle_handler: Option<Place>,
}

impl CodeCache {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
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
            tier: structs.int("nmethod::_comp_level")?,
            compile_id: structs.int("nmethod::_compile_id")?,
            entry_bci: structs.int("nmethod::_entry_bci")?,
            original_pc: structs.int("nmethod::_orig_pc_offset")?,
            stubs: Place::Offset(structs.int("nmethod::_stub_offset")?),
            deopt_handler: Place::probe(
                structs,
                "CompiledMethod::_deopt_handler_begin",
                &[
                    "nmethod::_deoptimize_offset",
                    "nmethod::_deopt_handler_offset",
                    "nmethod::_deopt_handler_entry_offset",
                ],
            )
            .ok(),
            deopt_method_handle_handler: Place::probe(
                structs,
                "CompiledMethod::_deopt_mh_handler_begin",
                &[
                    "nmethod::_deoptimize_mh_offset",
                    "nmethod::_deopt_mh_handler_offset",
                ],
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
            block_segments: structs.int("HeapBlock::Header::_length")?,
            block_is_used: structs.int("HeapBlock::Header::_used")?,
            code: Place::probe(
                structs,
                "CodeBlob::_code_begin",
                &["CodeBlob::_code_offset"],
            )?,
            frame_words: structs.int("CodeBlob::_frame_size")?,
            frame_complete: structs.int("CodeBlob::_frame_complete_offset")?,
            method,
        })
    }

    /// The compiled method whose code is exactly `code`.
    pub fn method(&self, code: &Range<u64>) -> Option<Blob> {
        let header = self.header_of(code.start)?;
        let offset_of = |place: Place| match place.read(self, header) {
            Some(address) if code.contains(&address) => (address - code.start) as u32,
            _ => 0,
        };
        let frame = FrameLayout {
            stubs: offset_of(self.method.stubs),
            deopt_handler: self.method.deopt_handler.map_or(0, offset_of),
            deopt_method_handle_handler: self
                .method
                .deopt_method_handle_handler
                .map_or(0, offset_of),
            original_pc: self
                .method
                .original_pc
                .value_in(self, header)?
                .try_into()
                .unwrap_or(0),
            ..self.frame_of(header)?
        };
        Some(Blob {
            tier: self
                .method
                .tier
                .value_in(self, header)?
                .try_into()
                .unwrap_or(0),
            osr: self.method.entry_bci.value_in(self, header)? != NORMAL_ENTRY,
            compile_id: self.method.compile_id.value_in(self, header)? as u32,
            frame,
        })
    }

    /// The blob whose code starts where `code` does. Stubs that share a blob have no header of
    /// their own.
    pub fn stub(&self, code: &Range<u64>) -> Option<Blob> {
        Some(Blob {
            frame: self.frame_of(self.header_of(code.start)?)?,
            ..Blob::default()
        })
    }

    /// Whether all of `code` lies in one blob.
    pub(super) fn holds(&self, code: &Range<u64>) -> bool {
        self.block_at(code.start as usize)
            .is_some_and(|block| code.end <= block.end as u64)
    }

    /// The allocated block that `address` lies in: from its blob's header to its end. All of it is
    /// committed.
    pub(super) fn block_at(&self, address: usize) -> Option<Range<usize>> {
        let heap = self.heaps().find(|heap| heap.memory.contains(&address))?;
        let mut segment = (address - heap.memory.start) >> heap.segment_shift;
        loop {
            match heap.mark_of(segment)? {
                FIRST_SEGMENT => break,
                FREE_SEGMENT => return None,
                distance => segment = segment.checked_sub(distance.into())?,
            }
        }
        self.block_from(&heap, segment)
            .filter(|block| block.contains(&address))
    }

    /// The address of every blob's header. One that is allocated or freed meanwhile may be missed.
    pub fn headers(&self) -> Vec<usize> {
        let mut headers = Vec::new();
        for heap in self.heaps() {
            let mut segment = 0;
            while let Some(mark) = heap.mark_of(segment) {
                // Free blocks are split and merged under our feet, so we cross them one segment at
                // a time.
                let block = if mark == FIRST_SEGMENT {
                    self.block_from(&heap, segment)
                } else {
                    None
                };
                segment = match block {
                    Some(block) => {
                        headers.push(block.start);
                        (block.end - heap.memory.start) >> heap.segment_shift
                    }
                    None => segment + 1,
                };
            }
        }
        headers
    }

    pub(super) fn code_start(&self, header: usize) -> Option<u64> {
        self.code.read(self, header)
    }

    /// The block that starts at `segment`, if it is in use. It is never empty.
    fn block_from(&self, heap: &Heap, segment: usize) -> Option<Range<usize>> {
        let start = heap.memory.start + (segment << heap.segment_shift);
        if self.block_is_used.value_in(heap, start)? == 0 {
            return None;
        }
        let segments = usize::try_from(self.block_segments.value_in(heap, start)?).ok()?;
        let end = segments
            .checked_mul(1 << heap.segment_shift)?
            .checked_add(start)?;
        let block = start + self.block_header_size..end;
        (!block.is_empty() && block.end <= heap.memory.end).then_some(block)
    }

    fn header_of(&self, code: u64) -> Option<usize> {
        let header = self.block_at(code as usize)?.start;
        (self.code_start(header)? == code).then_some(header)
    }

    fn frame_of(&self, header: usize) -> Option<FrameLayout> {
        let size = u32::try_from(self.frame_words.value_in(self, header)? * 8).unwrap_or(0);
        let complete = self
            .frame_complete
            .value_in(self, header)?
            .try_into()
            .unwrap_or(0);
        Some(FrameLayout {
            size,
            complete,
            ..FrameLayout::default()
        })
    }

    fn heaps(&self) -> impl Iterator<Item = Heap> {
        self.heaps.addresses().map(|heap| {
            // SAFETY: heaps are created before any code and never freed. The JVM raises a space's
            // end only after it has committed the memory below it.
            unsafe {
                let committed = |space: usize| {
                    read::<usize>(space + self.low)..read::<usize>(space + self.high)
                };
                Heap {
                    memory: committed(heap + self.memory),
                    segment_map: committed(heap + self.segment_map),
                    segment_shift: self.segment_shift.read(heap) as u32,
                }
            }
        })
    }
}

impl Memory for CodeCache {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        self.heaps().find_map(|heap| heap.copy(address, bytes))
    }
}

impl Heap {
    fn mark_of(&self, segment: usize) -> Option<u8> {
        if segment
            >= self
                .segment_map
                .len()
                .min(self.memory.len() >> self.segment_shift)
        {
            return None;
        }
        // SAFETY: the byte lies in the committed part of the segment map.
        Some(unsafe { read(self.segment_map.start + segment) })
    }
}

impl Memory for Heap {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        if address < self.memory.start || address.checked_add(bytes.len())? > self.memory.end {
            return None;
        }
        // SAFETY: the source is committed, and HotSpot never gives that memory back. The JVM may
        // write there meanwhile, which Rust's model does not cover. But no reference to the source
        // is formed, each byte is read once into our own buffer, and callers treat that as
        // untrusted input.
        unsafe {
            bytes
                .as_mut_ptr()
                .copy_from_nonoverlapping(ptr::with_exposed_provenance(address), bytes.len())
        };
        Some(())
    }
}

impl Place {
    /// Takes the first of the fields named by `offsets` that exists, or else the field named by
    /// `pointer`.
    pub(super) fn probe(
        structs: &VmStructs,
        pointer: &'static str,
        offsets: &[&'static str],
    ) -> Result<Self, Missing> {
        match offsets.iter().find_map(|name| structs.int(name).ok()) {
            Some(offset) => Ok(Self::Offset(offset)),
            None => structs.offset(pointer).map(Self::Pointer),
        }
    }

    pub(super) fn read(self, cache: &CodeCache, header: usize) -> Option<u64> {
        match self {
            Self::Pointer(field) => cache.pointer(header, field).map(|address| address as u64),
            Self::Offset(field) => {
                (header as u64).checked_add_signed(field.value_in(cache, header)?)
            }
        }
    }
}

impl Heaps {
    fn addresses(&self) -> impl Iterator<Item = usize> {
        // SAFETY: these are static fields, and the array they lead to is filled before any code is
        // generated.
        unsafe {
            let (first, count) = match *self {
                Self::One(heap) => (heap, 1),
                Self::Many {
                    array,
                    length,
                    data,
                } => match read::<usize>(array) {
                    0 => (0, 0),
                    array => (read::<usize>(array + data), length.read(array) as usize),
                },
            };
            (0..count)
                .map(move |n| read::<usize>(first + n * size_of::<usize>()))
                .filter(|&heap| heap != 0)
        }
    }
}
