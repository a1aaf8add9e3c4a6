//! Finding the name and the frozen frames of the virtual thread that a carrier runs.
//!
//! The carrier must stand still: it is blocked, or the caller is its signal handler.

use std::ops::Range;

use crate::hotspot::memory::Memory;
use crate::model::{ContinuationLayout, LARGEST_FROZEN_STACK, LONGEST_VIRTUAL_NAME, PieceKind};

/// A thread gets a further chunk when a collection has met its last one, and rarely has more than three.
pub const MOST_CHUNKS: usize = 15;

impl ContinuationLayout {
    /// Calls `visit` with where each piece of a copy lies: the name, and then the chunks. There is none if the thread carries
    /// no virtual one. This allocates nothing.
    pub fn visit_pieces(
        &self,
        memory: &impl Memory,
        java_thread: usize,
        mut visit: impl FnMut(PieceKind, Range<usize>),
    ) -> Option<()> {
        let references = self.references;
        let carrier = references.follow_handle(memory, java_thread, self.carrier_handle)?;
        let continuation = references.follow_field(memory, carrier, self.carrier_continuation)?;
        // On JDK 21, a virtual thread acts as its carrier at times, and only the second handle still has it.
        let mut threads = self
            .virtual_thread_handles
            .iter()
            .filter_map(|&handle| references.follow_handle(memory, java_thread, handle));
        let thread = threads.find(|&thread| {
            thread != carrier
                && references.follow_field(memory, thread, self.own_continuation)
                    == Some(continuation)
        });
        let (kind, name) = thread
            .and_then(|thread| self.name_of(memory, thread))
            .unwrap_or((PieceKind::Latin1Name, 0..0));
        visit(kind, name);

        let mut room = LARGEST_FROZEN_STACK;
        let mut chunk = references.follow_field(memory, continuation, self.tail)?;
        for _ in 0..MOST_CHUNKS {
            let field = |offset: u16| memory.int(chunk, offset.into());
            let bytes = self.bytes_of_chunk(
                field(self.chunk_size)?,
                field(self.chunk_sp)?,
                field(self.chunk_bottom)?,
            )?;
            room = room.checked_sub(bytes.len())?;
            if !bytes.is_empty() {
                visit(
                    PieceKind::Chunk,
                    chunk.checked_add(bytes.start)?..chunk.checked_add(bytes.end)?,
                );
            }
            chunk = references.follow_field(memory, chunk, self.chunk_parent)?;
        }
        Some(())
    }

    /// The bytes of a [`VirtualCopy`](crate::model::VirtualCopy).
    pub fn copy(&self, memory: &impl Memory, java_thread: usize) -> Vec<u8> {
        let (mut copy, mut is_whole) = (Vec::new(), true);
        self.visit_pieces(memory, java_thread, |kind, range| {
            copy.extend(kind.header(range.len()));
            is_whole &= memory.append_all(&[range], &mut copy) == 1;
        });
        if is_whole { copy } else { Vec::new() }
    }

    fn name_of(&self, memory: &impl Memory, thread: usize) -> Option<(PieceKind, Range<usize>)> {
        let name = self
            .references
            .follow_field(memory, thread, self.thread_name)?;
        let bytes = self
            .references
            .follow_field(memory, name, self.string_bytes)?;
        let [coder] = memory.array(name.checked_add(self.string_coder.into())?)?;
        let size = usize::try_from(memory.int(bytes, self.array_length.into())?).ok()?;
        let start = bytes.checked_add(self.array_start.into())?;
        let kind = if coder == 0 {
            PieceKind::Latin1Name
        } else {
            PieceKind::Utf16Name
        };
        Some((
            kind,
            start..start.checked_add(size.min(LONGEST_VIRTUAL_NAME))?,
        ))
    }
}
