//! What is copied of a virtual thread from the Java heap: its name, and its frozen frames.
//!
//! When a virtual thread yields, the JVM *freezes* its frames into *stack chunks*, which are objects. It thaws them a
//! few at a time, as the thread returns to them. A copy is a row of pieces, each after a word with its kind and its size.
//! A signal handler can send that form straight from the heap.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::Address;

/// The most bytes of frozen frames in a copy. A thread that has more keeps its gap.
pub const LARGEST_FROZEN_STACK: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    Latin1Name = 0,
    Utf16Name = 1,
    /// The words of one chunk, from two below its stack pointer up to its bottom. The innermost chunk comes first.
    Chunk = 2,
}

impl PieceKind {
    pub fn header(self, size: usize) -> [u8; 8] {
        ((size as u64) << 32 | self as u64).to_le_bytes()
    }
}

/// Empty if the thread is no virtual one, or nothing could be read of it.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, Default)]
pub struct VirtualCopy<'a>(pub &'a [u8]);

#[cfg(feature = "cli")]
impl<'a> VirtualCopy<'a> {
    fn pieces(self) -> impl Iterator<Item = (u32, &'a [u8])> {
        let mut cursor = crate::base::bytes::Cursor::new(self.0);
        std::iter::from_fn(move || {
            let (kind, size) = (cursor.u32()?, cursor.u32()?);
            Some((kind, cursor.take(size.into())?))
        })
    }

    pub fn chunks(self) -> impl Iterator<Item = &'a [u8]> {
        self.pieces()
            .filter_map(|(kind, bytes)| (kind == PieceKind::Chunk as u32).then_some(bytes))
    }

    /// The name may be empty.
    pub fn name(self) -> Option<String> {
        let (kind, bytes) = self.pieces().next()?;
        let bytes = &bytes[..bytes.len().min(LONGEST_VIRTUAL_NAME)];
        if kind == PieceKind::Utf16Name as u32 {
            let units = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&unit| u16::from_ne_bytes(unit));
            return Some(String::from_utf16_lossy(&Vec::from_iter(units)));
        }
        (kind == PieceKind::Latin1Name as u32)
            .then(|| bytes.iter().copied().map(char::from).collect())
    }

    /// The copy with only its name.
    pub fn without_frames(self) -> Self {
        let size = self
            .pieces()
            .next()
            .map_or(0, |(_, name)| size_of::<u64>() + name.len());
        Self(&self.0[..size])
    }
}

/// In bytes.
pub const LONGEST_VIRTUAL_NAME: usize = 1024;

/// How the JVM stores a reference to an object.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ReferenceForm {
    Plain,
    /// A field holds 32 bits, and a handle the whole address.
    Compressed {
        base: Address,
        shift: u8,
    },
    /// ZGC keeps bits in a reference, which tell whether the object may have moved. `bad_mask` is the variable that has
    /// those. Its generational form keeps them below the address.
    Colored {
        bad_mask: Address,
        is_shifted: bool,
    },
}

/// The offsets that lead from a carrier's `JavaThread` to the name and the chunks of its virtual thread.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ContinuationLayout {
    pub references: ReferenceForm,
    // Handles in a `JavaThread`.
    pub carrier_handle: u16,
    pub virtual_thread_handles: [u16; 2],
    // Fields of the JDK's classes.
    pub carrier_continuation: u16,
    pub own_continuation: u16,
    pub thread_name: u16,
    pub string_bytes: u16,
    pub string_coder: u16,
    pub array_length: u16,
    pub array_start: u16,
    pub tail: u16,
    pub chunk_parent: u16,
    pub chunk_size: u16,
    pub chunk_sp: u16,
    /// The field `bottom`, or in early updates of JDK 21 `argsize`, which counts from the chunk's end.
    pub chunk_bottom: u16,
    pub has_argsize: bool,
    pub chunk_start: u16,
}

impl ContinuationLayout {
    /// Which bytes of a chunk a copy has, given three of its fields. `None` if those make no sense.
    pub fn bytes_of_chunk(&self, size: i32, sp: i32, bottom: i32) -> Option<Range<usize>> {
        let bottom = if self.has_argsize {
            size.checked_sub(bottom)?
        } else {
            bottom
        };
        let offset_of = |word: i32| usize::from(self.chunk_start) + 8 * word as usize;
        if sp >= bottom && sp <= size {
            return Some(0..0);
        }
        (2 <= sp && sp < bottom && bottom <= size).then(|| offset_of(sp - 2)..offset_of(bottom))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_gives_back_its_pieces_and_stops_at_one_that_is_cut_off() {
        let bytes = [
            &PieceKind::Utf16Name.header(4)[..],
            &0x3b1_u16.to_ne_bytes(),
            &0x3b2_u16.to_ne_bytes(),
            &PieceKind::Chunk.header(3),
            b"abc",
            &PieceKind::Chunk.header(9),
            b"short",
        ]
        .concat();
        let copy = VirtualCopy(&bytes);
        assert_eq!(Vec::from_iter(copy.chunks()), [b"abc"]);
        assert_eq!(copy.without_frames().name().unwrap(), "\u{3b1}\u{3b2}");
        assert_eq!(copy.without_frames().chunks().count(), 0);
        assert_eq!(VirtualCopy::default().name(), None);
    }
}
