//! The code cache of our own JVM.
//!
//! We cannot take the code cache's lock, so every read is checked against the committed memory of a
//! heap, which only grows.

use std::ops::Range;

use super::memory::DirectMemory;
use crate::base::Address;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::{BlobHeader, BlobLayout, FoundBlob, Heap, HeapLayout, HeapSize};

/// Every blob takes at least this many bytes, if only for its header.
const SMALLEST_BLOB: usize = 32;

pub struct CodeCache {
    layout: HeapLayout,
    blobs: BlobLayout,
    /// Only [`Self::heaps`] reads through this.
    heap_list: DirectMemory,
}

/// Reads only the committed parts of one heap and of its segment map.
struct HeapMemory<'a>(&'a Heap);

impl CodeCache {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            layout: HeapLayout::probe(structs)?,
            blobs: BlobLayout::probe(structs)?,
            // SAFETY: only our own JVM's list of heaps and its `CodeHeap`s are read, by the layout that
            // it describes. They are made before any code, and never freed.
            heap_list: unsafe { DirectMemory::new() },
        })
    }

    pub(super) fn heaps(&self) -> impl Iterator<Item = Heap> {
        self.layout.heaps(&self.heap_list)
    }

    /// The address of every blob's header. One that is allocated or freed meanwhile may be missed.
    pub fn headers(&self) -> Vec<Address> {
        let (mut headers, mut marks) = (Vec::new(), Vec::new());
        for heap in self.heaps() {
            let memory = HeapMemory(&heap);
            let all = self
                .layout
                .headers(&memory, &heap, &mut marks)
                .into_iter()
                .flatten();
            let in_use =
                all.filter(|&header| self.layout.block_of(&memory, &heap, header).is_some());
            headers.extend(in_use.map(Address::from_usize));
        }
        headers
    }

    pub fn heap_sizes(&self) -> Vec<HeapSize> {
        self.heaps().filter_map(|heap| heap.size()).collect()
    }

    /// The allocated block that `address` lies in: from its blob's header to its end.
    pub(super) fn block_at(&self, address: usize) -> Option<Range<usize>> {
        let heap = self
            .heaps()
            .find(|heap| heap.committed.contains(&address))?;
        self.layout.block_around(&HeapMemory(&heap), &heap, address)
    }

    /// The blob that `address` lies in.
    pub fn blob_around(&self, address: Address) -> Option<FoundBlob> {
        self.blobs
            .blob_in(self, &self.block_at(address.to_usize())?)
    }

    /// The blob whose header is at `header`, if one is there now.
    pub fn blob_at(&self, header: Address) -> Option<FoundBlob> {
        self.blob_around(header)
            .filter(|blob| blob.header == header)
    }

    pub(super) fn has_in_one_blob(&self, code: &Range<usize>) -> bool {
        let block = self.block_at(code.start);
        block.is_some_and(|block| code.end <= block.end)
    }

    pub(super) fn has_any_blob_in(&self, code: &Range<Address>) -> bool {
        let (start, end) = (code.start.to_usize(), code.end.to_usize());
        let mut probes = (start..end).step_by(SMALLEST_BLOB).chain([end - 1]);
        probes.any(|address| self.block_at(address).is_some())
    }

    /// The header of the compiled method whose code is exactly `code`.
    pub(super) fn method_header(&self, code: &Range<Address>) -> Option<BlobHeader> {
        self.blobs
            .method_header(self, self.header_before(code.start)?, code)
    }

    /// The header of the blob whose code starts where `code` does. Stubs that share a blob have no
    /// header of their own.
    pub(super) fn stub_header(&self, code: &Range<Address>) -> Option<BlobHeader> {
        let header = self.header_before(code.start)?;
        Some(BlobHeader {
            frame: self.blobs.frame_of(self, header)?,
            ..BlobHeader::default()
        })
    }

    /// The address of the header of the blob whose code starts at `code_start`.
    fn header_before(&self, code_start: Address) -> Option<usize> {
        let code_start = code_start.to_usize();
        let header = self.block_at(code_start)?.start;
        (self.blobs.code_begin(self, header)? == code_start).then_some(header)
    }
}

impl Memory for CodeCache {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        self.heaps()
            .find_map(|heap| HeapMemory(&heap).copy(address, bytes))
    }
}

impl Memory for HeapMemory<'_> {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        let end = address.checked_add(bytes.len())?;
        let holds_all = |part: &Range<usize>| part.start <= address && end <= part.end;
        if !holds_all(&self.0.committed) && !holds_all(&self.0.segment_map) {
            return None;
        }
        // SAFETY: the bytes are committed, and HotSpot never gives that memory back.
        unsafe { DirectMemory::new() }.copy(address, bytes)
    }
}
