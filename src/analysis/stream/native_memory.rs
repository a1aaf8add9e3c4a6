//! Matching sampled blocks of native memory with their frees, and accounting for the growth of a JVM's memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::jvm_updates::bare_in;
use super::{Sink, Stream};
use crate::analysis::codemap::CodeSource;
use crate::analysis::unwind::Site;
use crate::base::{Address, Pid, Time};
use crate::formats::meta;
use crate::model::{
    JavaMetric, NativeBlock, NativeCall, NativeRelease, ResidentMemory, Sample, SampleDetail,
    SpanContext, Task,
};

/// An agent thins its samples of the allocator's blocks out long before this, so only mappings can reach it.
const MOST_BLOCKS: usize = 1 << 18;
/// The resident part of the blocks is judged by this many of their pages.
const PROBED_PAGES: u64 = 1024;
/// The kernel maps whole pages, of at least this size.
const PAGE_SIZE: u64 = 4096;

#[derive(Clone)]
struct UnfreedBlock {
    block: NativeBlock,
    /// How many such blocks the sample stands for.
    count: f64,
    task: Task,
    time: Time,
    spans: SpanContext,
    /// The stack as a recording would hold it. It is empty if no profile of unfreed memory is wanted.
    chain: Arc<[u8]>,
}

impl UnfreedBlock {
    fn weight(&self) -> f64 {
        self.count * self.block.size as f64
    }

    fn end(&self) -> Address {
        Address(self.block.address.0.saturating_add(self.block.size))
    }

    fn part(&self, start: Address, end: Address) -> Self {
        let block = NativeBlock {
            address: start,
            size: end.0 - start.0,
            ..self.block
        };
        Self {
            block,
            ..self.clone()
        }
    }
}

/// The sampled blocks of one JVM that have not been freed, by their addresses.
#[derive(Default)]
struct UnfreedBlocks {
    allocated: FxHashMap<Address, UnfreedBlock>,
    mapped: BTreeMap<Address, UnfreedBlock>,
    /// Whether their resident share could ever be read.
    has_been_probed: bool,
}

#[derive(Default)]
pub struct NativeMemory {
    of_jvms: FxHashMap<Pid, UnfreedBlocks>,
    /// Most blocks come from a few places, so each chain is held once.
    chains: FxHashSet<Arc<[u8]>>,
}

impl UnfreedBlocks {
    fn all(&self) -> impl Iterator<Item = &UnfreedBlock> {
        self.allocated.values().chain(self.mapped.values())
    }

    /// Says whether there was room.
    fn add(&mut self, unfreed: UnfreedBlock) -> bool {
        let NativeBlock {
            call,
            address,
            size,
            ..
        } = unfreed.block;
        let has_room = self.allocated.len() + self.mapped.len() < MOST_BLOCKS;
        if has_room && call == NativeCall::Mmap {
            self.release(unfreed.time, NativeRelease::Unmap { address, size });
            self.mapped.insert(address, unfreed);
        } else if has_room {
            self.allocated.insert(address, unfreed);
        }
        has_room
    }

    /// A release can come after the next block at its address, which it must leave alone.
    fn release(&mut self, time: Time, release: NativeRelease) {
        match release {
            NativeRelease::Free(address) => {
                if self
                    .allocated
                    .get(&address)
                    .is_some_and(|block| block.time <= time)
                {
                    self.allocated.remove(&address);
                }
            }
            NativeRelease::Unmap { address, size } => {
                let size = size.checked_next_multiple_of(PAGE_SIZE).unwrap_or(size);
                self.unmap(time, address, Address(address.0.saturating_add(size)));
            }
        }
    }

    fn unmap(&mut self, time: Time, start: Address, end: Address) {
        let overlapping = self
            .mapped
            .range(..end)
            .rev()
            .take_while(|(_, old)| old.end() > start);
        let older = Vec::from_iter(
            overlapping
                .map(|(_, old)| old)
                .filter(|old| old.time <= time)
                .cloned(),
        );
        for old in older {
            self.mapped.remove(&old.block.address);
            let rests = [(old.block.address, start), (end, old.end())];
            for (from, to) in rests.into_iter().filter(|(from, to)| from < to) {
                if self.mapped.len() < 2 * MOST_BLOCKS {
                    self.mapped.insert(from, old.part(from, to));
                }
            }
        }
    }

    /// Addresses that are spread evenly over the bytes which the blocks stand for.
    fn probes(&self, total: f64) -> Vec<Address> {
        let step = total / PROBED_PAGES as f64;
        let (mut probes, mut passed) = (Vec::new(), 0.0);
        for unfreed in self.all() {
            let end = passed + unfreed.weight();
            let positions =
                (probes.len() as u64..PROBED_PAGES).map(|probe| (probe as f64 + 0.5) * step);
            let offsets = positions
                .take_while(|&position| position < end)
                .map(|position| (position - passed) / unfreed.count);
            probes.extend(
                offsets.map(|offset| Address(unfreed.block.address.0.wrapping_add(offset as u64))),
            );
            passed = end;
        }
        probes
    }
}

impl NativeMemory {
    pub fn release(&mut self, pid: Pid, time: Time, release: NativeRelease) {
        if let Some(blocks) = self.of_jvms.get_mut(&pid) {
            blocks.release(time, release);
        }
    }

    fn shared(&mut self, chain: Arc<[u8]>) -> Arc<[u8]> {
        if let Some(shared) = self.chains.get(&chain) {
            return Arc::clone(shared);
        }
        if self.chains.len() == self.chains.capacity() {
            self.chains.retain(|chain| Arc::strong_count(chain) > 1);
            self.chains.reserve(self.chains.len());
        }
        self.chains.insert(Arc::clone(&chain));
        chain
    }
}

impl<S: Sink, C: CodeSource> Stream<S, C> {
    /// The sample's stack is in `self.steps`.
    pub(super) fn add_native_block(
        &mut self,
        sample: &Sample,
        block: NativeBlock,
    ) -> io::Result<()> {
        // A chain's first entry is an instruction, and this one is a return address.
        if let Some(leaf) = self
            .steps
            .first_mut()
            .filter(|leaf| matches!(leaf.site, Site::At(_)))
        {
            leaf.address = leaf.address - 1;
        }
        let is_live = self.id_of(JavaMetric::LiveNativeMemory).is_some();
        let chain = if is_live {
            self.store_steps()
        } else {
            Arc::default()
        };
        let unfreed = UnfreedBlock {
            block,
            count: sample.weight as f64 / block.size.max(1) as f64,
            task: sample.task,
            time: sample.time,
            spans: sample.spans,
            chain: self.jvms.native_memory.shared(chain),
        };
        self.pass_on_block(JavaMetric::NativeMemory, &unfreed)?;
        let of_jvms = &mut self.jvms.native_memory.of_jvms;
        if block.is_followed && !of_jvms.entry(sample.task.pid).or_default().add(unfreed) {
            self.sink.add_lost(1)?;
        }
        Ok(())
    }

    fn pass_on_block(&mut self, metric: JavaMetric, unfreed: &UnfreedBlock) -> io::Result<()> {
        let base = bare_in(unfreed.spans, unfreed.task, unfreed.time);
        let detail = SampleDetail::new(unfreed.block.call.name(), unfreed.count);
        self.pass_on_as(metric, base, unfreed.weight().round() as u64, detail)
    }

    /// Keeps a reading with the JVM's facts, beside what the blocks explain of it.
    pub(super) fn add_resident_memory(&mut self, task: Task, reading: &ResidentMemory) {
        let process = self.process_of(task, reading.time);
        let blocks = self.jvms.native_memory.of_jvms.entry(task.pid).or_default();
        let unfreed: f64 = blocks.all().map(UnfreedBlock::weight).sum();
        let share = self.code.resident_share(process, &blocks.probes(unfreed));
        // The JVM has gone. An earlier share may be that of quite other blocks, so the account ends there.
        if share.is_none() && unfreed > 0.0 && blocks.has_been_probed {
            return;
        }
        blocks.has_been_probed |= share.is_some();
        let record = meta::Resident {
            time: reading.time,
            total: reading.total,
            java_heap: reading.java_heap,
            unfreed: unfreed as u64,
            has_unfreed_resident: share.is_some() || unfreed == 0.0,
            unfreed_resident: (unfreed * share.unwrap_or(0.0)) as u64,
            has_kept: reading.kept_by_allocator.is_some(),
            kept: reading.kept_by_allocator.unwrap_or(0),
        };
        self.code.add_resident_memory(process, &record);
    }

    /// Passes on what these JVMs have not freed.
    pub(super) fn finish_native_memory(
        &mut self,
        is_ending: impl Fn(Pid) -> bool,
    ) -> io::Result<()> {
        let ending = Vec::from_iter(
            self.jvms
                .native_memory
                .of_jvms
                .extract_if(|&pid, _| is_ending(pid)),
        );
        let mut blocks = Vec::from_iter(ending.iter().flat_map(|(_, blocks)| blocks.all()));
        blocks.retain(|unfreed| !unfreed.chain.is_empty());
        blocks.sort_by_key(|unfreed| unfreed.time);
        for unfreed in blocks {
            self.restore_steps(unfreed.task, unfreed.time, &unfreed.chain);
            self.pass_on_block(JavaMetric::LiveNativeMemory, unfreed)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(call: NativeCall, address: u64, size: u64, time: u64) -> UnfreedBlock {
        UnfreedBlock {
            block: NativeBlock {
                call,
                address: Address(address),
                size,
                is_followed: true,
            },
            count: 2.0,
            task: Task::default(),
            time: Time(time),
            spans: SpanContext::NONE,
            chain: Arc::default(),
        }
    }

    #[test]
    fn unmapping_leaves_the_rest_of_each_mapping_and_all_later_ones() {
        let mut blocks = UnfreedBlocks::default();
        for (address, size, time) in [
            (0x1000, 0x3000, 1),
            (0x4000, 0x1000, 9),
            (0x5000, 0x2010, 2),
        ] {
            blocks.add(block(NativeCall::Mmap, address, size, time));
        }
        blocks.release(
            Time(5),
            NativeRelease::Unmap {
                address: Address(0x2000),
                size: 0x3001,
            },
        );
        let left = Vec::from_iter(
            blocks
                .all()
                .map(|left| (left.block.address.0, left.weight() as u64)),
        );
        assert_eq!(left, [(0x1000, 0x2000), (0x4000, 0x2000), (0x6000, 0x2020)]);
    }

    #[test]
    fn a_late_free_spares_the_next_block_at_its_address() {
        let mut blocks = UnfreedBlocks::default();
        blocks.add(block(NativeCall::Malloc, 64, 10, 7));
        for (time, count) in [(6, 1), (8, 0)] {
            blocks.release(Time(time), NativeRelease::Free(Address(64)));
            assert_eq!(blocks.all().count(), count);
        }
    }

    #[test]
    fn probes_fall_on_the_blocks_by_their_weights() {
        let mut blocks = UnfreedBlocks::default();
        blocks.add(block(NativeCall::Malloc, 0x1000, 300, 0));
        blocks.add(block(NativeCall::Mmap, 0x8000, 100, 0));
        let probes = blocks.probes(800.0);
        let within = |start, size| {
            probes
                .iter()
                .filter(|probe| (start..start + size).contains(&probe.0))
                .count()
        };
        assert_eq!((within(0x1000, 300), within(0x8000, 100)), (768, 256));
    }
}
