//! What async-profiler's `profiler.Malloc` events weigh, and which of their blocks were never freed.
//!
//! With an interval, async-profiler takes the call in which a counter of all bytes passes that
//! interval, and writes the call's own size. It writes every free, unless it was given `nofree`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::event_types::{EventType, Selection};
use super::first_pass::{ChunkInfo, Writer};
use crate::analysis::import::collector::{Collector, UNKNOWN};
use crate::base::Warnings;
use crate::formats::jfr::vocabulary::{FREE, MALLOC};
use crate::formats::jfr::{Chunk, EventId, Record, Types};
use crate::model::profile::Amount;
use crate::model::{FrameId, FrameKind};

/// The table of this many blocks takes up to about 170 MB.
const MOST_BLOCKS: usize = 1 << 20;
/// The last frame of async-profiler's stacks is its hook, such as `malloc_hook`.
const HOOK_SUFFIX: &str = "_hook";

/// What a sampled block stands for. One below the interval had a chance of `size / interval`, and a
/// larger one is always sampled.
pub fn amount_of_block(size: u64, interval: u64) -> Amount {
    let weight = if size == 0 { 0 } else { size.max(interval) };
    Amount {
        samples: 1,
        weight,
        thousandths: (1000.0 * weight as f64 / size.max(1) as f64).round() as u64,
    }
}

/// Makes the leaf of a stack, which comes first, the label frame that names the call.
pub fn label_call(stack: &mut Vec<FrameId>, collector: &mut Collector) {
    let table = collector.table();
    if table.frames()[stack[0]].kind == FrameKind::Label {
        return;
    }
    let call = table.symbol_of(stack[0]).name.strip_suffix(HOOK_SUFFIX);
    match call.map(str::to_owned) {
        Some(call) => stack[0] = collector.plain_frame(&call, FrameKind::Label),
        None => stack.insert(0, collector.plain_frame(UNKNOWN, FrameKind::Label)),
    }
    if stack.len() == 1 {
        stack.push(collector.unknown_frame());
    }
}

/// Leaves `nativemem:live` only to the recordings that have frees. No setting tells of `nofree`.
pub fn drop_live_without_frees(chunks: &mut [ChunkInfo]) {
    let mut chunks = Vec::from_iter(chunks.iter_mut().filter(|info| is_async_profilers(info)));
    for recording in chunks.chunk_by_mut(|first, second| follows(first, second)) {
        if !recording.iter().any(|info| info.has_frees) {
            for info in recording {
                info.sources
                    .retain(|source| source.selection != Selection::Unfreed);
            }
        }
    }
}

pub fn warn_of_unknown_interval(chunks: &[ChunkInfo], warnings: &mut Warnings) {
    let is_unknown = |info: &ChunkInfo| {
        let mut types = info.sources.iter().map(|source| source.event_type);
        is_async_profilers(info)
            && info.malloc_interval.is_none()
            && types.any(|event_type| event_type == EventType::Malloc)
    };
    if chunks.iter().any(is_unknown) {
        warnings.add(
            "it does not state the interval of nativemem, so each block counts with only its own \
             size. If it was recorded with an interval, small blocks weigh too little",
        );
    }
}

fn is_async_profilers(info: &ChunkInfo) -> bool {
    info.writer == Writer::AsyncProfiler
}

fn follows(first: &ChunkInfo, second: &ChunkInfo) -> bool {
    first.session == second.session && second.chunk.clock.adjoins(&first.chunk.clock)
}

/// The `profiler.Malloc` events whose blocks had not been freed when their recording ended.
#[derive(Default)]
pub struct Unfreed {
    pub events: FxHashSet<EventId>,
    /// The interval to which the blocks have been thinned out, or 0.
    pub interval: u64,
}

impl Unfreed {
    pub fn of(chunks: &[ChunkInfo], warnings: &mut Warnings) -> Self {
        Self::within(MOST_BLOCKS, chunks, warnings)
    }

    pub fn within(most_blocks: usize, chunks: &[ChunkInfo], warnings: &mut Warnings) -> Self {
        let mut table = BlockTable {
            most_blocks,
            blocks: FxHashMap::default(),
            threshold: 0.0,
        };
        let mut has_gap = false;
        let mut last: Option<&ChunkInfo> = None;
        for info in chunks.iter().filter(|info| is_async_profilers(info)) {
            has_gap |=
                last.is_some_and(|last| last.session == info.session && !follows(last, info));
            has_gap |= table.read(info).is_err();
            last = Some(info);
        }
        if has_gap {
            warnings.add(
                "the recording has a gap, and nativemem:live also has the blocks that were freed \
                 in that gap. Report on a recording that is whole",
            );
        }
        let interval = table.threshold.round() as u64;
        if interval > 0 {
            warnings.add(format!(
                "it has more than {most_blocks} blocks in use, so nativemem:live is estimated from \
                 one block for every {interval} bytes"
            ));
        }
        Self {
            events: table.blocks.values().map(|block| block.order.1).collect(),
            interval,
        }
    }
}

/// An event's ticks, and its place in the file. `realloc` frees and allocates one address within
/// the same tick of a coarse clock.
type Order = (u64, EventId);

struct Block {
    order: Order,
    /// The block's weight, divided by a random number between 0 and 1.
    priority: f64,
}

/// A block is in use if the last event at its address allocates it. So the events, which the file has
/// in the order of async-profiler's buffers, need no sorting.
struct BlockTable {
    most_blocks: usize,
    /// By session and address.
    blocks: FxHashMap<(usize, u64), Block>,
    /// Only blocks with a higher priority are followed. This is priority sampling, in which a lighter
    /// block stands for this many bytes.
    threshold: f64,
}

impl BlockTable {
    fn read(&mut self, info: &ChunkInfo) -> Result<()> {
        let types = info.chunk.types()?;
        let mut selections = info.sources.iter().map(|source| source.selection);
        if selections.any(|selection| selection == Selection::Unfreed) {
            let interval = info.malloc_interval.unwrap_or(0);
            visit_calls(&info.chunk, &types, MALLOC, |address, size, order| {
                let weight = amount_of_block(size, interval).weight;
                self.allocate((info.session, address), weight, order);
            })?;
        }
        visit_calls(&info.chunk, &types, FREE, |address, _, order| {
            let key = (info.session, address);
            if self
                .blocks
                .get(&key)
                .is_some_and(|block| block.order < order)
            {
                self.blocks.remove(&key);
            }
        })
    }

    fn allocate(&mut self, key: (usize, u64), weight: u64, order: Order) {
        if self
            .blocks
            .get(&key)
            .is_some_and(|block| block.order > order)
        {
            return;
        }
        // A hash stands in for chance, so that a file always gives the same answer.
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((key.1, order.0));
        let priority = weight as f64 * (u64::MAX as f64 / hash.max(1) as f64);
        if priority > self.threshold {
            self.blocks.insert(key, Block { order, priority });
        } else {
            self.blocks.remove(&key);
        }
        if self.blocks.len() > self.most_blocks {
            self.drop_half();
        }
    }

    fn drop_half(&mut self) {
        let mut priorities = Vec::from_iter(self.blocks.values().map(|block| block.priority));
        let middle = priorities.len() / 2;
        let threshold = *priorities.select_nth_unstable_by(middle, f64::total_cmp).1;
        self.blocks.retain(|_, block| block.priority > threshold);
        self.threshold = threshold;
    }
}

/// Calls `visit` with the address, the size and the order of each event of one type.
fn visit_calls(
    chunk: &Chunk,
    types: &Types,
    type_name: &str,
    mut visit: impl FnMut(u64, u64, Order),
) -> Result<()> {
    let Some(kind) = types.named(type_name) else {
        return Ok(());
    };
    let positions = ["startTime", "address", "size"].map(|field| kind.position_of(field));
    let mut fields = Record::new(types, kind);
    chunk.visit_events(|event| {
        if event.kind == kind.id {
            fields.read(event.fields)?;
            let [ticks, address, size] = positions.map(|position| fields.number_at(position));
            visit(address, size, (ticks, event.id()));
        }
        Some(())
    })
}
