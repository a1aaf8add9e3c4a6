//! What the queue carries: the records of events, gathered into a batch for the writer.

use crate::base::Time;

/// Each buffer of a batch keeps at most this many bytes for the next batch.
const USUAL_BUFFER_SIZE: usize = 256 << 10;

/// The records of one event, for each file.
#[derive(Clone, Copy)]
pub struct QueueEntry<'a> {
    pub time: Time,
    /// The entry should reach the disk at once.
    pub is_urgent: bool,
    pub meta: &'a [u8],
    pub dump: &'a [u8],
    pub perf_map: &'a [u8],
}

impl QueueEntry<'_> {
    pub fn size(&self) -> usize {
        self.meta.len() + self.dump.len() + self.perf_map.len()
    }
}

/// A position in each of the buffers of a batch.
#[derive(Clone, Copy, Default)]
pub struct BatchPosition {
    pub meta: usize,
    pub dump: usize,
    pub perf_map: usize,
}

impl BatchPosition {
    /// The bytes of the batch up to here.
    pub fn size(&self) -> usize {
        self.meta + self.dump + self.perf_map
    }
}

/// What a batch keeps of an entry beside its bytes.
#[derive(Clone, Copy)]
pub struct BatchedEntry {
    pub time: Time,
    pub end: BatchPosition,
}

/// Entries, one after another.
#[derive(Default)]
pub struct QueueBatch {
    pub meta: Vec<u8>,
    pub dump: Vec<u8>,
    pub perf_map: Vec<u8>,
    pub entries: Vec<BatchedEntry>,
}

impl QueueBatch {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, entry: QueueEntry) {
        self.meta.extend_from_slice(entry.meta);
        self.dump.extend_from_slice(entry.dump);
        self.perf_map.extend_from_slice(entry.perf_map);
        self.entries.push(BatchedEntry {
            time: entry.time,
            end: BatchPosition {
                meta: self.meta.len(),
                dump: self.dump.len(),
                perf_map: self.perf_map.len(),
            },
        });
    }

    /// Also gives back the memory that a burst has taken.
    pub fn clear(&mut self) {
        for buffer in [&mut self.meta, &mut self.dump, &mut self.perf_map] {
            buffer.clear();
            buffer.shrink_to(USUAL_BUFFER_SIZE);
        }
        self.entries.clear();
        self.entries
            .shrink_to(USUAL_BUFFER_SIZE / size_of::<BatchedEntry>());
    }
}
