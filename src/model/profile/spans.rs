//! The spans of a profile, and which of them each sample is in.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Profile;
use crate::base::Time;
use crate::base::table::{Table, table_id};
use crate::model::{SpanContext, SpanId, Task};

/// A profile has at most this many spans of one JVM.
pub const MOST_SPANS: usize = 4_000_000;
/// No more ancestors are followed. Those in a file may form a cycle.
const DEEPEST_NESTING: usize = 256;

table_id!(
    /// A span of one profile.
    SpanNumber
);

/// A span that has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub id: SpanId,
    /// A parent in another process counts as none.
    pub parent: SpanId,
    /// OpenTelemetry's id for the trace, or 0.
    pub trace: u128,
    pub name: Arc<str>,
    /// The thread that ended it. For a virtual thread, this is its carrier.
    pub task: Task,
    pub time: Range<Time>,
}

impl Span {
    pub fn latency(&self) -> Duration {
        self.time.end.since(self.time.start)
    }
}

/// A [`SpanContext`] by its number in [`Contexts`], which keeps a bin small. The default is that of no span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextId(u32);

#[derive(Default)]
pub struct Contexts(IndexSet<SpanContext, FxBuildHasher>);

impl Contexts {
    pub fn id_of(&mut self, context: SpanContext) -> ContextId {
        if context == SpanContext::NONE {
            return ContextId::default();
        }
        ContextId(self.0.insert_full(context).0 as u32 + 1)
    }

    pub fn get(&self, id: ContextId) -> SpanContext {
        id.0.checked_sub(1)
            .map_or(SpanContext::NONE, |position| self.0[position as usize])
    }
}

/// Follows the ids in a profile's contexts and spans. An id whose span has not ended, or was lost, leads nowhere.
pub struct SpanIndex<'a> {
    profile: &'a Profile,
    numbers: FxHashMap<SpanId, SpanNumber>,
    parents: Table<SpanNumber, Option<SpanNumber>>,
}

impl<'a> SpanIndex<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        // A span can be ended twice, and only the first time counts.
        let spans = profile.spans.iter_enumerated().rev();
        let mut numbers = FxHashMap::from_iter(spans.map(|(number, span)| (span.id, number)));
        numbers.remove(&SpanId::NONE);
        let parents = profile
            .spans
            .iter()
            .map(|span| numbers.get(&span.parent).copied());
        Self {
            profile,
            parents: parents.collect(),
            numbers,
        }
    }

    pub fn parent_of(&self, span: SpanNumber) -> Option<SpanNumber> {
        self.parents[span]
    }

    /// The span with this id and its ancestors, innermost first.
    pub fn ancestry(&self, id: SpanId) -> impl Iterator<Item = SpanNumber> {
        std::iter::successors(self.numbers.get(&id).copied(), |&span| self.parents[span])
            .take(DEEPEST_NESTING)
    }

    /// All spans that the samples of this context are in.
    pub fn spans_of(&self, context: ContextId) -> impl Iterator<Item = SpanNumber> {
        let SpanContext { scope, call } = self.profile.contexts.get(context);
        self.ancestry(call).chain(self.ancestry(scope))
    }

    /// For each name, its spans that overlap the profile's time, quickest first. A span inside another of its name, such as a
    /// recursive call, is part of that one.
    pub fn by_name(&self) -> IndexMap<&'a str, Vec<SpanNumber>, FxBuildHasher> {
        let Profile {
            spans, span: time, ..
        } = self.profile;
        let mut groups: IndexMap<_, Vec<_>, _> = IndexMap::default();
        for (number, span) in spans.iter_enumerated() {
            let mut ancestry = self.ancestry(span.id);
            let is_outermost = ancestry.next() == Some(number)
                && ancestry.all(|outer| spans[outer].name != span.name);
            if is_outermost && span.time.start < time.end && time.start <= span.time.end {
                groups.entry(&*span.name).or_default().push(number);
            }
        }
        for group in groups.values_mut() {
            group.sort_by_key(|&span| {
                spans[span]
                    .time
                    .end
                    .0
                    .saturating_sub(spans[span].time.start.0)
            });
        }
        groups
    }
}

/// The position of a percentile among `count` sorted values. The values from there on are the highest 100 − `percent` percent.
pub fn rank_of_percentile(percent: f64, count: usize) -> usize {
    // The small addend keeps a product that is a whole number from being rounded below it.
    ((percent * count as f64 / 100.0 + 1e-9) as usize).min(count.saturating_sub(1))
}
