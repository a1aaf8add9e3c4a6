//! The heaps that make up the code cache, and the blocks that are allocated in them.
//!
//! We cannot take the code cache's lock, so every read is checked against a heap's committed
//! memory, which only grows.

use std::ops::Range;

use super::memory::{DirectMemory, read, read_int};
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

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
pub struct CodeHeaps {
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

/// The committed parts of one heap at one moment. Both stay mapped for the life of the process.
struct CommittedHeap {
    memory: Range<usize>,
    segment_map: Range<usize>,
    log2_segment_size: u32,
}

/// In bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HeapSize {
    /// The most that the heap has needed so far.
    pub committed: u64,
    pub reserved: u64,
}

impl CodeHeaps {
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

    /// The allocated block that `address` lies in: from its blob's header to its end. All of it is
    /// committed.
    pub fn block_at(&self, address: usize) -> Option<Range<usize>> {
        let heap = self.heaps().find(|heap| heap.memory.contains(&address))?;
        let mut segment = heap.segment_of(address);
        loop {
            match heap.mark_of(segment)? {
                FIRST_SEGMENT => break,
                FREE_SEGMENT => return None,
                distance => segment = segment.checked_sub(distance.into())?,
            }
        }
        let block = self.block_from(&heap, segment)?;
        block.contains(&address).then_some(block)
    }

    /// Calls `visit` with the address of every blob's header. One that is allocated or freed
    /// meanwhile may be missed.
    pub fn for_each_header(&self, mut visit: impl FnMut(usize)) {
        for heap in self.heaps() {
            let mut segment = 0;
            while let Some(mark) = heap.mark_of(segment) {
                if mark == FIRST_SEGMENT
                    && let Some(block) = self.block_from(&heap, segment)
                {
                    visit(block.start);
                    segment = heap.segment_of(block.end);
                } else {
                    // Free blocks are split and merged while we read, so we cross them one segment
                    // at a time.
                    segment += 1;
                }
            }
        }
    }

    /// There are none if the JVM does not tell how far a heap can grow.
    pub fn sizes(&self) -> Vec<HeapSize> {
        let Some(high_boundary) = self.high_boundary else {
            return Vec::new();
        };
        let size_of = |heap: usize| {
            // SAFETY: the list holds only `CodeHeap`s.
            let memory = unsafe { self.committed_heap(heap) }.memory;
            // SAFETY: this is a field of the heap's `VirtualSpace`, which lies within the heap.
            let end: usize = unsafe { read(heap + self.memory + high_boundary) };
            HeapSize {
                committed: memory.len() as u64,
                reserved: end.saturating_sub(memory.start) as u64,
            }
        };
        self.list.addresses().map(size_of).collect()
    }

    /// The block that starts at `segment`, if it is in use. It is never empty.
    fn block_from(&self, heap: &CommittedHeap, segment: usize) -> Option<Range<usize>> {
        let start = heap.memory.start + (segment << heap.log2_segment_size);
        if self.block_used.value_in(heap, start)? == 0 {
            return None;
        }
        let segments = usize::try_from(self.block_length.value_in(heap, start)?).ok()?;
        let size = segments.checked_mul(1 << heap.log2_segment_size)?;
        let block = start + self.block_header_size..start.checked_add(size)?;
        if block.is_empty() || block.end > heap.memory.end {
            return None;
        }
        Some(block)
    }

    fn heaps(&self) -> impl Iterator<Item = CommittedHeap> {
        // SAFETY: the list holds only `CodeHeap`s.
        self.list
            .addresses()
            .map(|heap| unsafe { self.committed_heap(heap) })
    }

    /// # Safety
    /// `heap` must be one of the JVM's `CodeHeap`s. Heaps are created before any code, and never
    /// freed.
    unsafe fn committed_heap(&self, heap: usize) -> CommittedHeap {
        let committed_part = |space: usize| {
            // SAFETY: the space is a field of the heap.
            let low = unsafe { read(space + self.low) };
            // SAFETY: the same holds here. The JVM raises this end only after it has committed the
            // memory below it.
            let high = unsafe { read(space + self.high) };
            low..high
        };
        CommittedHeap {
            memory: committed_part(heap + self.memory),
            segment_map: committed_part(heap + self.segmap),
            // SAFETY: this is a field of the heap.
            log2_segment_size: unsafe { read_int(self.log2_segment_size, heap) } as u32,
        }
    }
}

impl Memory for CodeHeaps {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        self.heaps().find_map(|heap| heap.copy(address, bytes))
    }
}

impl CommittedHeap {
    fn segment_of(&self, address: usize) -> usize {
        (address - self.memory.start) >> self.log2_segment_size
    }

    /// `None` past the heap's last segment.
    fn mark_of(&self, segment: usize) -> Option<u8> {
        let committed_segments = self.memory.len() >> self.log2_segment_size;
        if segment >= committed_segments || segment >= self.segment_map.len() {
            return None;
        }
        // SAFETY: the byte lies in the committed part of the segment map.
        Some(unsafe { read(self.segment_map.start + segment) })
    }
}

impl Memory for CommittedHeap {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        if address < self.memory.start || address.checked_add(bytes.len())? > self.memory.end {
            return None;
        }
        // SAFETY: the bytes are committed, and HotSpot never gives that memory back.
        unsafe { DirectMemory::new() }.copy(address, bytes)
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

    fn addresses(&self) -> impl Iterator<Item = usize> {
        let (first, count) = self.array().unwrap_or_default();
        (0..count)
            // SAFETY: the position is inside the array, which no longer changes once there is code.
            .map(move |position| unsafe { read::<usize>(first + position * WORD) })
            .filter(|&heap| heap != 0)
    }

    /// The start and the length of the array of pointers to `CodeHeap`s, which may be null.
    fn array(&self) -> Option<(usize, usize)> {
        // SAFETY: `variable` is a static field. The array that it points to is filled before any code
        // is generated, and never freed.
        let memory = unsafe { DirectMemory::new() };
        match *self {
            Self::One(variable) => Some((variable, 1)),
            Self::Many {
                variable,
                len,
                data,
            } => {
                let array = memory.pointer(variable, 0)?;
                let count = len.value_in(&memory, array)?;
                Some((memory.pointer(array, data)?, count as usize))
            }
        }
    }
}
