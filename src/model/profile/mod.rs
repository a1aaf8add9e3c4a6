//! A profile: stacks of named frames, and how much was measured in each.

mod activity;
mod builder;
mod coverage;
mod filter;
mod pattern;
mod programs;
mod reshape;
mod span_choice;
mod span_names;
mod spans;
mod sum;
mod tree;

use std::ops::{AddAssign, Range};
use std::time::Duration;

pub use activity::Activity;
pub use builder::{Observation, ProfileBuilder, Timing};
pub use coverage::Coverage;
pub use filter::{Filter, FilterMatch};
pub use pattern::Pattern;
pub use reshape::{Grouping, Relation};
pub use span_choice::{NO_SPANS, Slowness, SpanChoice};
pub use span_names::{MOST_SPAN_NAMES, OTHER_SPANS, SpanNames};
pub use spans::{ContextId, Contexts, MOST_SPANS, Span, SpanIndex, SpanNumber, rank_of_percentile};
pub use tree::{Children, Merged, Node, NodeId, Tree, Visit};

use crate::base::table::{Table, table_id};
use crate::base::{Time, Warnings};
use crate::model::{FrameId, FrameTable, JvmFacts, Metric, MetricId, Thread};

table_id!(
    /// A thread of one profile.
    ThreadNumber
);

#[derive(Default)]
pub struct Profile {
    /// What was measured, each in its own unit.
    pub metrics: Table<MetricId, Metric>,
    /// The time that it covers, on its source's clock. Empty if that is unknown.
    pub span: Range<Time>,
    pub coverage: Coverage,
    /// When its source began. Reports count times from there.
    pub start_of_source: Time,
    /// How long after the Unix epoch that clock read zero, if that is known.
    pub origin_date: Option<Duration>,
    /// The periods that have been added up, if it is of a watch's folder. Their samples have their starts as times.
    pub periods: Vec<Range<Time>>,
    pub frames: FrameTable,
    /// Each path from a root is a stack.
    pub stacks: Tree<FrameId>,
    pub threads: Table<ThreadNumber, Thread>,
    /// What the process of each thread runs. Empty until [`Self::name_programs`].
    pub programs: Table<ThreadNumber, String>,
    pub bins: Vec<Bin>,
    /// In the order in which they ended, for each thread.
    pub spans: Table<SpanNumber, Span>,
    pub contexts: Contexts,
    /// What is known of each JVM, for the time that it covers.
    pub jvms: Vec<JvmFacts>,
    /// How many samples end in code whose inlining is known only at its safepoints.
    pub coarse_samples: u64,
    /// What a reader should know about how complete it is.
    pub warnings: Warnings,
}

/// What the samples of one bin have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinKey {
    pub metric: MetricId,
    pub thread: ThreadNumber,
    /// The leaf of their stack.
    pub stack: NodeId,
    /// As precise as the [`Timing`] asked.
    pub time: Time,
    /// The spans that they are in.
    pub context: ContextId,
}

#[derive(Clone, Copy, Debug)]
pub struct Bin {
    pub key: BinKey,
    pub amount: Amount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub samples: u64,
    /// In the metric's unit.
    pub weight: u64,
    /// How many objects or waits the samples stand for, in thousandths.
    pub thousandths: u64,
}

impl Amount {
    /// The objects or waits, rounded.
    pub fn count(self) -> u64 {
        self.thousandths.saturating_add(500) / 1000
    }
}

/// The sums saturate, since amounts come from files.
impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
        self.thousandths = self.thousandths.saturating_add(other.thousandths);
    }
}

impl Profile {
    /// Whether the samples of an inlined method can have gone to another, in more than 1% of it.
    pub fn is_coarse(&self) -> bool {
        let samples = self.bins.iter().map(|bin| bin.amount.samples);
        self.coarse_samples > samples.fold(0, u64::saturating_add) / 100
    }

    /// The class of the `main` method that starts the first stack with one.
    pub fn main_class(&self) -> Option<&str> {
        let class_of = |id| {
            self.frames
                .symbol_of(id)
                .name
                .strip_suffix(".main(java.lang.String[])")
        };
        let classes: Table<FrameId, _> = self.frames.frames().keys().map(class_of).collect();
        self.stacks
            .nodes()
            .iter()
            .find_map(|node| classes[node.item])
    }

    /// About how many bytes its stacks and frames take while it is built.
    pub fn memory(&self) -> usize {
        const BYTES_PER_ENTRY: usize = 48;
        let entries = self.stacks.nodes().len() + self.bins.len() + self.frames.frames().len();
        BYTES_PER_ENTRY * entries + self.frames.bytes_of_names()
    }

    /// Whether anything was measured at all.
    pub fn has_weight(&self) -> bool {
        self.bins.iter().any(|bin| bin.amount.weight > 0)
    }
}
