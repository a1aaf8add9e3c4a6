//! Adding stacks to a profile.

use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::filter::FilterMatch;
use super::{Amount, Bin, BinKey, Filter, NodeId, Profile, ThreadNumber};
use crate::base::Time;
use crate::base::table::Table;
use crate::model::{Frame, FrameId, FrameTable, Metric, MetricId, SpanContext, Thread};

/// The limit that keeps sums of weights far from overflowing, whatever a file claims.
const GREATEST_TOTAL: u64 = 1 << 62;
/// Threads share this many last stacks, which bounds the memory. Frames are compared, so sharing
/// costs only time.
const REMEMBERED_STACKS: usize = 64;

/// How precisely a profile knows when its samples were taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    None,
    /// The profile's span is cut into this many slices, and a sample has the time at which its slice starts.
    Slices(u32),
    /// The only timing whose memory grows with the number of samples.
    Exact,
}

impl Timing {
    /// Which of `slices` equal parts of `span` a time lies in.
    pub fn slice_of(time: Time, span: &Range<Time>, slices: u32) -> u32 {
        let duration = span.end.since(span.start).as_nanos().max(1);
        let slice = time.since(span.start).as_nanos() * u128::from(slices) / duration;
        slice.min((slices - 1).into()) as u32
    }

    /// The time that a profile of this span keeps for a sample.
    pub fn round(self, time: Time, span: &Range<Time>) -> Time {
        match self {
            Self::None => span.start,
            Self::Slices(slices) => {
                let duration = span.end.since(span.start).as_nanos();
                let slice = u128::from(Self::slice_of(time, span, slices));
                let nanoseconds = (slice * duration).div_ceil(slices.into());
                span.start + Duration::from_nanos(nanoseconds as u64)
            }
            Self::Exact => time,
        }
    }
}

/// Some samples that have all but their stack in common.
#[derive(Clone, Copy)]
pub struct Observation {
    pub metric: MetricId,
    pub thread: ThreadNumber,
    pub time: Time,
    pub spans: SpanContext,
    pub amount: Amount,
}

/// What a frame of the caller's table is in the profile.
#[derive(Clone, Copy)]
pub struct Adopted {
    pub frame: FrameId,
    pub filter_match: FilterMatch,
}

/// A frame of a stack that was added earlier, and the stack from the root up to it.
#[derive(Clone, Copy)]
struct PathStep {
    /// In the caller's table.
    frame: FrameId,
    node: NodeId,
    filter_match: FilterMatch,
}

pub struct ProfileBuilder {
    profile: Profile,
    filter: Filter,
    timing: Timing,
    adopted: Table<FrameId, Option<Adopted>>,
    is_thread_wanted: Table<ThreadNumber, bool>,
    /// A thread's next stack mostly differs from its last only near the leaf.
    last_stacks: Vec<Vec<PathStep>>,
    /// The position of each bin in the profile. A map would hold each key a second time.
    bins: HashTable<u32>,
    total: u64,
}

impl ProfileBuilder {
    pub fn new(
        metrics: Table<MetricId, Metric>,
        span: Range<Time>,
        filter: Filter,
        timing: Timing,
    ) -> Self {
        Self {
            profile: Profile {
                metrics,
                span,
                ..Profile::default()
            },
            filter,
            timing,
            adopted: Table::new(),
            is_thread_wanted: Table::new(),
            last_stacks: vec![Vec::new(); REMEMBERED_STACKS],
            bins: HashTable::new(),
            total: 0,
        }
    }

    pub fn add_thread(&mut self, thread: Thread) -> ThreadNumber {
        self.is_thread_wanted
            .push(self.filter.admits_thread(&thread));
        self.profile.threads.push_and_get_key(thread)
    }

    pub fn wants_thread(&self, thread: ThreadNumber) -> bool {
        self.is_thread_wanted[thread]
    }

    /// `stack` is frames of `table`, leaf first. Says whether the filter let the samples in.
    pub fn add(&mut self, observation: Observation, table: &FrameTable, stack: &[FrameId]) -> bool {
        if !self.wants_thread(observation.thread) {
            return false;
        }
        let slot = usize::from(observation.thread) % REMEMBERED_STACKS;
        let mut path = std::mem::take(&mut self.last_stacks[slot]);
        let leaf = self.add_stack(&mut path, table, stack);
        self.last_stacks[slot] = path;
        leaf.map(|leaf| self.add_at(observation, leaf)).is_some()
    }

    /// To be called when the ids of the caller's table take on other meanings.
    pub fn forget_frame_ids(&mut self) {
        self.adopted.clear();
    }

    /// Makes room for this many more bins, which spares hashing the others again.
    pub fn reserve_bins(&mut self, count: usize) {
        let bins = &self.profile.bins;
        self.bins.reserve(count, |&known| {
            FxBuildHasher.hash_one(bins[known as usize].key)
        });
    }

    /// Whether the filter admits a stack whose frames together match like this.
    pub fn admits(&self, filter_match: FilterMatch) -> bool {
        self.filter.admits(filter_match)
    }

    /// The stack that an adopted frame ends, when `caller` has called it.
    pub fn stack(&mut self, caller: Option<NodeId>, frame: FrameId) -> NodeId {
        self.profile.stacks.child(caller, frame)
    }

    /// Adds samples to a stack of the profile.
    pub fn add_at(&mut self, observation: Observation, stack: NodeId) {
        let key = BinKey {
            metric: observation.metric,
            thread: observation.thread,
            stack,
            time: self.timing.round(observation.time, &self.profile.span),
            context: self.profile.contexts.id_of(observation.spans),
        };
        self.add_to_bin(key, observation.amount);
    }

    /// Notes that so many of the added samples end in code with coarse lines.
    pub fn count_as_coarse(&mut self, samples: u64) {
        self.profile.coarse_samples += samples;
    }

    /// Turns `path` from an earlier stack into this one, if the filter admits it.
    fn add_stack(
        &mut self,
        path: &mut Vec<PathStep>,
        table: &FrameTable,
        stack: &[FrameId],
    ) -> Option<NodeId> {
        let pairs = stack.iter().rev().zip(path.iter());
        let shared = pairs
            .take_while(|(frame, old)| **frame == old.frame)
            .count();
        path.truncate(shared);
        let new_frames = &stack[..stack.len() - shared];

        let shared_match = path
            .last()
            .map(|step| step.filter_match)
            .unwrap_or_default();
        let mut filter_match = shared_match;
        for &frame in new_frames {
            filter_match = filter_match.and(self.adopt(table, frame).filter_match);
        }
        if !self.filter.admits(filter_match) {
            return None;
        }

        let mut filter_match = shared_match;
        for &frame in new_frames.iter().rev() {
            let adopted = self.adopt(table, frame);
            filter_match = filter_match.and(adopted.filter_match);
            let node = self.stack(path.last().map(|step| step.node), adopted.frame);
            path.push(PathStep {
                frame,
                node,
                filter_match,
            });
        }
        path.last().map(|step| step.node)
    }

    /// Copies a frame of `table` into the profile, the first time that it comes.
    pub fn adopt(&mut self, table: &FrameTable, id: FrameId) -> Adopted {
        if let Some(&Some(known)) = self.adopted.get(id) {
            return known;
        }
        let symbol = table.symbol_of(id);
        let frames = &mut self.profile.frames;
        let own_symbol = frames.add_symbol(&symbol.name, symbol.module.as_deref(), &symbol.file);
        let adopted = Adopted {
            frame: frames.add_frame(Frame {
                symbol: own_symbol,
                ..table.frames()[id]
            }),
            filter_match: self.filter.judge(symbol, &table.frames()[id]),
        };
        self.adopted.resize(table.frames().len(), None);
        self.adopted[id] = Some(adopted);
        adopted
    }

    fn add_to_bin(&mut self, key: BinKey, amount: Amount) {
        let bins = &mut self.profile.bins;
        let key_at = |position: &u32| bins[*position as usize].key;
        let hash = |key| FxBuildHasher.hash_one(key);
        let entry = self.bins.entry(
            hash(key),
            |known| key_at(known) == key,
            |known| hash(key_at(known)),
        );
        let position = *entry.or_insert(bins.len() as u32).get();
        if position as usize == bins.len() {
            let amount = Amount::default();
            bins.push(Bin { key, amount });
        }
        let room = GREATEST_TOTAL - self.total;
        let samples = amount.samples.min(room);
        let weight = amount.weight.min(room);
        self.total += samples.max(weight);
        bins[position as usize].amount += Amount {
            samples,
            weight,
            ..amount
        };
    }

    /// What has been added so far.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn finish(self) -> Profile {
        self.profile
    }
}
