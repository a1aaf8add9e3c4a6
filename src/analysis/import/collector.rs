//! Building the profile of an imported file, within that file's [`Budget`].

use rustc_hash::FxHashMap;

use super::budget::{Budget, TooLarge};
use crate::base::table::Table;
use crate::model::profile::{Bin, NodeId, Observation, Profile, ProfileBuilder, ThreadNumber};
use crate::model::{Cut, Frame, FrameId, FrameKind, FrameTable, SymbolId, Thread};

/// A deeper stack is cut, and marked so. The JDK records at most 2,048 frames.
pub const DEEPEST_STACK: usize = 65_536;
pub const UNKNOWN: &str = "[unknown]";

// The bytes that each thing takes, with its copies in the profile and in a report.
const NODE_COST: usize = 64;
const BIN_COST: usize = 256;
const FRAME_COST: usize = 192;
const NAME_COST: usize = 512;
const COPIES_OF_A_NAME: usize = 8;
/// Following a stack that the profile has already takes no memory, but it takes time.
const KNOWN_FRAMES_PER_BYTE: usize = 4;

pub struct Collector {
    pub budget: Budget,
    builder: ProfileBuilder,
    table: FrameTable,
    threads: FxHashMap<Thread, ThreadNumber>,
}

impl Collector {
    pub fn new(builder: ProfileBuilder, budget: Budget) -> Self {
        Self {
            budget,
            builder,
            table: FrameTable::default(),
            threads: FxHashMap::default(),
        }
    }

    pub fn table(&self) -> &FrameTable {
        &self.table
    }

    pub fn symbol(&mut self, name: &str, module: Option<&str>, file: &str) -> SymbolId {
        let length = name.len() + module.map_or(0, str::len) + file.len();
        let next = self.table.symbols().next_key();
        let symbol = self.table.add_symbol(name, module, file);
        self.budget.spend(if symbol == next {
            NAME_COST + COPIES_OF_A_NAME * length
        } else {
            length
        });
        symbol
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        let next = self.table.frames().next_key();
        let id = self.table.add_frame(frame);
        self.budget.spend(if id == next { FRAME_COST } else { 1 });
        id
    }

    /// A frame of which nothing is known but its name and kind.
    pub fn plain_frame(&mut self, name: &str, kind: FrameKind) -> FrameId {
        let symbol = self.symbol(name, None, "");
        self.frame(Frame {
            symbol,
            line: 0,
            kind,
        })
    }

    pub fn unknown_frame(&mut self) -> FrameId {
        self.plain_frame(UNKNOWN, FrameKind::Other)
    }

    /// The root of a stack whose outermost frames are missing.
    pub fn truncated_frame(&mut self) -> FrameId {
        self.plain_frame(Cut::TooDeep.name(), FrameKind::Other)
    }

    /// `None` if the filter leaves the thread out.
    pub fn thread(&mut self, thread: Thread) -> Option<ThreadNumber> {
        self.budget.spend(thread.name.len());
        let number = *self.threads.entry(thread).or_insert_with_key(|thread| {
            self.budget
                .spend(NAME_COST + COPIES_OF_A_NAME * thread.name.len());
            self.builder.add_thread(thread.clone())
        });
        self.builder.wants_thread(number).then_some(number)
    }

    /// `stack` has its leaf first. Says whether the filter let the samples in.
    pub fn add(&mut self, observation: Observation, stack: &[FrameId]) -> Result<bool, TooLarge> {
        self.budget.check()?;
        let before = cost_of(self.builder.profile());
        let is_added = self.builder.add(observation, &self.table, stack);
        let growth = cost_of(self.builder.profile()) - before;
        self.budget
            .spend(growth + stack.len() / KNOWN_FRAMES_PER_BYTE);
        Ok(is_added)
    }

    /// Adds a profile that was collected apart, with the same metrics, filter and timing.
    pub fn append(&mut self, other: Profile) -> Result<(), TooLarge> {
        let before = cost_of(self.builder.profile());
        self.builder.forget_frame_ids();
        let mut stacks = Table::<NodeId, NodeId>::new();
        for node in other.stacks.nodes() {
            let frame = self.builder.adopt(&other.frames, node.item).frame;
            stacks.push(
                self.builder
                    .stack(node.parent.map(|parent| stacks[parent]), frame),
            );
        }
        self.builder.forget_frame_ids();
        let threads: Table<ThreadNumber, _> = other
            .threads
            .into_iter()
            .map(|thread| self.thread(thread))
            .collect();
        for Bin { key, amount } in other.bins {
            if let Some(thread) = threads[key.thread] {
                let (metric, time, spans) = (key.metric, key.time, other.contexts.get(key.context));
                self.builder.add_at(
                    Observation {
                        metric,
                        thread,
                        time,
                        spans,
                        amount,
                    },
                    stacks[key.stack],
                );
            }
        }
        self.budget.spend(cost_of(self.builder.profile()) - before);
        self.budget.check()
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }
}

fn cost_of(profile: &Profile) -> usize {
    NODE_COST * profile.stacks.nodes().len() + BIN_COST * profile.bins.len()
}
