//! Other profilers' spans have only a thread and a time. Those tell which span is inside which, and
//! which span a sample is in.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::first_pass::ChunkInfo;
use crate::formats::jfr::ConstantId;
use crate::model::SpanId;

/// A sample whose time reaches out of more spans than this gets none. That bounds the work for each.
const MOST_SPANS_LEFT: usize = 64;

/// A stretch of time, with both its ends. Ticks compare exactly across chunks, where times do not.
#[derive(Clone, Copy)]
pub struct Ticks {
    first: i64,
    last: i64,
}

impl Ticks {
    pub fn new(start: u64, duration: u64) -> Self {
        let first = start.cast_signed();
        Self {
            first,
            last: first.saturating_add(duration.cast_signed().max(0)),
        }
    }

    fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }
}

/// A thread, in all the chunks of one session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionThread(usize, ConstantId);

impl SessionThread {
    pub fn of(info: &ChunkInfo, thread: ConstantId) -> Self {
        Self(info.session, thread)
    }
}

struct NestedSpan {
    id: SpanId,
    ticks: Ticks,
    /// A position among its thread's spans.
    parent: Option<usize>,
}

#[derive(Default)]
pub struct Nesting {
    /// Once they are arranged, a thread's spans are in the order of their starts, outermost first.
    threads: FxHashMap<SessionThread, Vec<NestedSpan>>,
}

impl Nesting {
    /// A thread's spans must come in the order in which they ended.
    pub fn add(&mut self, thread: SessionThread, id: SpanId, ticks: Ticks) {
        let spans = self.threads.entry(thread).or_default();
        spans.push(NestedSpan {
            id,
            ticks,
            parent: None,
        });
    }

    /// Finds the parents. Spans that overlap without nesting cannot all have run on their thread, so
    /// that thread's spans are dropped. Returns how many those are.
    pub fn arrange(&mut self) -> usize {
        let crossing = self.threads.extract_if(|_, spans| !find_parents(spans));
        crossing.map(|(_, spans)| spans.len()).sum()
    }

    /// Each span that has a parent, with that parent.
    pub fn parents(&self) -> impl Iterator<Item = (SpanId, SpanId)> {
        self.threads.values().flat_map(|spans| {
            spans
                .iter()
                .filter_map(|span| Some((span.id, spans[span.parent?].id)))
        })
    }

    /// The innermost of the thread's spans that covers all of `ticks`.
    pub fn innermost(&self, thread: SessionThread, ticks: Ticks) -> SpanId {
        let spans = self.threads.get(&thread).map_or(&[][..], Vec::as_slice);
        let begun = spans.partition_point(|span| span.ticks.first <= ticks.first);
        std::iter::successors(begun.checked_sub(1), |&position| spans[position].parent)
            .take(MOST_SPANS_LEFT)
            .map(|position| &spans[position])
            .find(|span| span.ticks.covers(ticks))
            .map_or(SpanId::NONE, |span| span.id)
    }
}

/// Returns false if two spans overlap, and neither covers the other.
fn find_parents(spans: &mut [NestedSpan]) -> bool {
    // Of two spans with the same ticks, the one that ended later is the outer one.
    spans.reverse();
    spans.sort_by_key(|span| (span.ticks.first, Reverse(span.ticks.last)));
    for position in 1..spans.len() {
        let ticks = spans[position].ticks;
        let mut outer = Some(position - 1);
        while let Some(earlier) = outer.map(|outer| &spans[outer])
            && !earlier.ticks.covers(ticks)
        {
            if ticks.first < earlier.ticks.last {
                return false;
            }
            outer = earlier.parent;
        }
        spans[position].parent = outer;
    }
    true
}
