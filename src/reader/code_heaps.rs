//! The heaps that make up the code cache, and the blocks that are allocated in them.

use std::ops::Range;

use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// A JVM has up to four heaps, and 2 GB in all of them.
const MOST_HEAPS: usize = 8;
const LARGEST_HEAP: usize = 2 << 30;
/// A segment has from 32 to 1,024 bytes.
const LOG2_SEGMENT_SIZES: Range<i64> = 5..11;
/// A mark leads up to 254 segments back, so this many cross a block of 30 MB.
const MOST_HOPS: usize = 4096;

// The segment map has a mark for each segment, which is the unit of allocation. Any mark but these
// two is a distance back towards the first segment of the block.
const FIRST_SEGMENT: u8 = 0;
const FREE_SEGMENT: u8 = 0xff;

/// How the JVM points to its `CodeHeap`s.
enum HeapList {
    /// JDK 8 has one heap, and this is the address of `CodeCache::_heap`.
    One(usize),
    Many {
        /// The address of `CodeCache::_heaps`, which points to a `GrowableArray`.
        variable: usize,
        len: IntField,
        data: usize,
    },
}

/// Where HotSpot keeps what we read of a heap. A `usize` here is an offset, unless it is a size.
pub struct HeapLayout {
    list: HeapList,
    // Fields of a `CodeHeap`. The first two are `VirtualSpace`s.
    memory: usize,
    segmap: usize,
    log2_segment_size: IntField,
    // Fields of a `VirtualSpace`, which bound its committed part.
    low: usize,
    high: usize,
    /// The end of the space's reserved part, which also starts at `low`.
    high_boundary: Option<usize>,
    // The size and the fields of the `HeapBlock` with which each block starts.
    block_header_size: usize,
    block_length: IntField,
    block_used: IntField,
}

/// One heap at one moment. What it has committed stays so for the life of the process.
#[derive(Clone)]
pub struct Heap {
    pub committed: Range<usize>,
    pub segment_map: Range<usize>,
    /// `None` if the JVM does not tell how far the heap can grow.
    reserved_end: Option<usize>,
    log2_segment_size: u32,
}

/// In bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HeapSize {
    /// The most that the heap has needed so far.
    pub committed: u64,
    pub reserved: u64,
}

impl HeapLayout {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            list: HeapList::probe(structs)?,
            memory: structs.offset("CodeHeap::_memory")?,
            segmap: structs.offset("CodeHeap::_segmap")?,
            low: structs.offset("VirtualSpace::_low")?,
            high: structs.offset("VirtualSpace::_high")?,
            high_boundary: structs.offset("VirtualSpace::_high_boundary").ok(),
            log2_segment_size: structs.int_field("CodeHeap::_log2_segment_size")?,
            block_header_size: structs.size_of("HeapBlock")?,
            block_length: structs.int_field("HeapBlock::Header::_length")?,
            block_used: structs.int_field("HeapBlock::Header::_used")?,
        })
    }

    /// This reads only the JVM's list and its `CodeHeap`s, which are made before any code and never freed.
    pub fn heaps(&self, memory: &impl Memory) -> impl Iterator<Item = Heap> {
        let (first, count) = self.list.array(memory).unwrap_or_default();
        (0..count.min(MOST_HEAPS)).filter_map(move |position| {
            self.heap_at(memory, memory.pointer(first, position * WORD)?)
        })
    }

    fn heap_at(&self, memory: &impl Memory, heap: usize) -> Option<Heap> {
        // The JVM raises the end of a space only after it has committed the memory below it.
        let committed_part = |space: usize| {
            let part =
                memory.pointer(heap, space + self.low)?..memory.pointer(heap, space + self.high)?;
            (part.start <= part.end && part.len() <= LARGEST_HEAP).then_some(part)
        };
        let log2_segment_size = self.log2_segment_size.value_in(memory, heap)?;
        if !LOG2_SEGMENT_SIZES.contains(&log2_segment_size) {
            return None;
        }
        let committed = committed_part(self.memory)?;
        let mut segment_map = committed_part(self.segmap)?;
        segment_map.end =
            segment_map.start + segment_map.len().min(committed.len() >> log2_segment_size);
        Some(Heap {
            committed,
            segment_map,
            reserved_end: self
                .high_boundary
                .and_then(|field| memory.pointer(heap, self.memory + field)),
            log2_segment_size: log2_segment_size as u32,
        })
    }

    /// The allocated block that `address` lies in: from its blob's header to its end. All of it is
    /// committed.
    pub fn block_around(
        &self,
        memory: &impl Memory,
        heap: &Heap,
        address: usize,
    ) -> Option<Range<usize>> {
        let mut segment = address.checked_sub(heap.committed.start)? >> heap.log2_segment_size;
        if segment >= heap.segment_map.len() {
            return None;
        }
        for _ in 0..MOST_HOPS {
            match memory.array(heap.segment_map.start + segment)? {
                [FIRST_SEGMENT] => {
                    let block = self.block_of(memory, heap, self.header_in(heap, segment))?;
                    return block.contains(&address).then_some(block);
                }
                [FREE_SEGMENT] => return None,
                [distance] => segment = segment.checked_sub(distance.into())?,
            }
        }
        None
    }

    /// The block whose blob has its header at `header`, if it is in use. It is never empty.
    pub fn block_of(
        &self,
        memory: &impl Memory,
        heap: &Heap,
        header: usize,
    ) -> Option<Range<usize>> {
        let start = self.start_of_block(header);
        if self.block_used.value_in(memory, start)? == 0 {
            return None;
        }
        let segments = usize::try_from(self.block_length.value_in(memory, start)?).ok()?;
        let end = start.checked_add(segments.checked_mul(1 << heap.log2_segment_size)?)?;
        (header < end && end <= heap.committed.end).then_some(header..end)
    }

    /// The address of the `HeapBlock` before a blob's header.
    pub fn start_of_block(&self, header: usize) -> usize {
        header.saturating_sub(self.block_header_size)
    }

    /// Where each block has its blob's header, whether the block is in use or free. One that is split
    /// or merged meanwhile may be missed. `marks` is a buffer.
    pub fn headers<'a>(
        &'a self,
        memory: &impl Memory,
        heap: &'a Heap,
        marks: &'a mut Vec<u8>,
    ) -> Option<impl Iterator<Item = usize> + 'a> {
        memory.copy_range(heap.segment_map.clone(), marks)?;
        Some(memchr::memchr_iter(FIRST_SEGMENT, marks).map(|segment| self.header_in(heap, segment)))
    }

    fn header_in(&self, heap: &Heap, segment: usize) -> usize {
        (heap.committed.start + (segment << heap.log2_segment_size))
            .saturating_add(self.block_header_size)
    }
}

impl Heap {
    /// All that the heap may come to hold, as far as that is known.
    pub fn reserved(&self) -> Range<usize> {
        self.committed.start..self.reserved_end.unwrap_or(self.committed.end)
    }

    pub fn size(&self) -> Option<HeapSize> {
        Some(HeapSize {
            committed: self.committed.len() as u64,
            reserved: self.reserved_end?.saturating_sub(self.committed.start) as u64,
        })
    }
}

impl HeapList {
    fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        if let Ok(variable) = structs.static_address("CodeCache::_heap") {
            return Ok(Self::One(variable));
        }
        Ok(Self::Many {
            variable: structs.static_address("CodeCache::_heaps")?,
            len: structs
                .int_field("GenericGrowableArray::_len")
                .or_else(|_| structs.int_field("GrowableArrayBase::_len"))?,
            data: structs.offset("GrowableArray<int>::_data")?,
        })
    }

    /// The start and the length of the array of pointers to `CodeHeap`s, which may be null.
    fn array(&self, memory: &impl Memory) -> Option<(usize, usize)> {
        match *self {
            Self::One(variable) => Some((variable, 1)),
            Self::Many {
                variable,
                len,
                data,
            } => {
                let array = memory.pointer(variable, 0)?;
                let count = len.value_in(memory, array)?;
                Some((memory.pointer(array, data)?, count as usize))
            }
        }
    }
}
