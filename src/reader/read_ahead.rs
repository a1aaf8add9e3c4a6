//! Reading an object of another process field by field, with one system call.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::hotspot::memory::Memory;

/// A read takes this many bytes, which cover a block's header and that of its nmethod.
const PIECE_SIZE: usize = 416;
/// A piece ends with its page unless more was asked for, since the next page may be unmapped.
const SMALLEST_PAGE: usize = 4096;

/// Keeps what it has read, so it serves only for one look at something.
pub struct ReadAhead<'a, M> {
    memory: &'a M,
    pieces: RefCell<Pieces>,
}

#[derive(Default)]
struct Pieces {
    bytes: Vec<u8>,
    /// From the address of each piece to its place in `bytes`.
    places: BTreeMap<usize, Range<usize>>,
}

impl<'a, M: Memory> ReadAhead<'a, M> {
    pub fn new(memory: &'a M) -> Self {
        Self {
            memory,
            pieces: RefCell::default(),
        }
    }

    /// Reads a piece at each of `addresses`, all at once.
    pub fn fetch(&self, addresses: impl Iterator<Item = usize>) {
        let ranges: Vec<_> = addresses.map(|address| piece_at(address, 1)).collect();
        self.pieces.borrow_mut().add(self.memory, &ranges);
    }
}

fn piece_at(address: usize, least: usize) -> Range<usize> {
    let rest_of_page = SMALLEST_PAGE - address % SMALLEST_PAGE;
    address..address.saturating_add(PIECE_SIZE.min(rest_of_page).max(least))
}

impl Pieces {
    fn add(&mut self, memory: &impl Memory, mut ranges: &[Range<usize>]) {
        while !ranges.is_empty() {
            let mut start = self.bytes.len();
            let count = memory.append_all(ranges, &mut self.bytes);
            for range in &ranges[..count] {
                self.places.insert(range.start, start..start + range.len());
                start += range.len();
            }
            // The range after those cannot be read.
            ranges = ranges.get(count + 1..).unwrap_or_default();
        }
    }

    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        let (start, place) = self.places.range(..=address).next_back()?;
        (&self.bytes[place.clone()]).copy(address - start, bytes)
    }
}

impl<M: Memory> Memory for ReadAhead<'_, M> {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        if bytes.len() > PIECE_SIZE {
            return self.memory.copy(address, bytes);
        }
        let mut pieces = self.pieces.borrow_mut();
        if bytes.is_empty() || pieces.copy(address, bytes).is_some() {
            return Some(());
        }
        pieces.add(self.memory, &[piece_at(address, bytes.len())]);
        pieces.copy(address, bytes)
    }
}
