//! The spans that a period needs for the labels of its samples, within limits.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::labels::MOST_SPAN_NAMES;
use super::{Log, Period};
use crate::base::{Pid, Time};
use crate::model::profile::OTHER_SPANS;
use crate::model::profile::Span;
use crate::model::{SpanContext, SpanId};
use crate::output::pprof::{LabelsByContext, SpanLabels};

/// Samples of different spans do not merge, so a period tells only this many apart.
pub const MOST_SAMPLED_SPANS: usize = 100_000;
/// These are the sampled spans, their ancestors, and all that have just ended.
const MOST_HELD_SPANS: usize = 250_000;
/// A span is held for at least this long after its end, since its samples can come later than it does.
const SAMPLE_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PeriodSpans {
    sampled: FxHashSet<SpanId>,
    pub ended: Vec<Span>,
    /// A limit was reached, so some samples get no labels.
    pub is_incomplete: bool,
    next_sweep: Time,
}

impl PeriodSpans {
    /// What the period keeps of a sample's context: the one span that decides its labels.
    pub fn admit(&mut self, context: SpanContext) -> SpanContext {
        let id = SpanLabels::first_to_follow(context);
        if id == SpanId::NONE {
            return SpanContext::NONE;
        }
        if self.sampled.len() == MOST_SAMPLED_SPANS && !self.sampled.contains(&id) {
            self.is_incomplete = true;
            return SpanContext::NONE;
        }
        self.sampled.insert(id);
        SpanContext {
            scope: id,
            ..SpanContext::NONE
        }
    }

    pub fn add(&mut self, span: Span) {
        if self.ended.len() < MOST_HELD_SPANS {
            self.ended.push(span);
        } else {
            self.is_incomplete = true;
        }
    }

    /// Drops the old spans that no sample is in. All samples up to `limit` have come.
    pub fn forget_unsampled(&mut self, limit: Time) {
        if limit < self.next_sweep || self.ended.is_empty() {
            return;
        }
        self.next_sweep = limit + SAMPLE_DELAY;
        let mut unsampled =
            FxHashMap::from_iter(self.ended.iter().map(|span| (span.id, span.parent)));
        for mut id in self.sampled.iter().copied() {
            while let Some(parent) = unsampled.remove(&id) {
                id = parent;
            }
        }
        self.ended
            .retain(|span| may_get_samples(span, limit) || !unsampled.contains_key(&span.id));
    }

    /// Spans are read ahead of samples, so the next period starts with some of this one's.
    pub fn for_period_from(&self, start: Time) -> Self {
        let recent = self
            .ended
            .iter()
            .filter(|span| may_get_samples(span, start));
        Self {
            ended: recent.cloned().collect(),
            ..Self::default()
        }
    }

    /// About how many bytes it holds, with the profile's copy of each context.
    pub fn memory(&self) -> usize {
        size_of_val(&self.ended[..]) + 3 * size_of::<SpanContext>() * self.sampled.len()
    }
}

fn may_get_samples(span: &Span, limit: Time) -> bool {
    limit <= span.time.end + SAMPLE_DELAY
}

pub fn too_many_spans(pid: Pid) -> String {
    format!(
        "a period of JVM {pid} has samples in more than {MOST_SAMPLED_SPANS} spans, or needs more than {MOST_HELD_SPANS} at a time, \
         so some samples have no span. Shorten --every, or trace methods that are called less often"
    )
}

/// The labels as a store gets them.
pub fn labels_of(period: &Period, log: Log) -> LabelsByContext {
    let contexts = period.profile.bins.iter().map(|bin| bin.key.context);
    let mut all = SpanLabels::of_each(contexts, &period.profile);
    let mut names = period.labels.span_names.lock();
    let had_too_many = names.has_too_many();
    for labels in all.values_mut() {
        labels.name = labels.name.as_deref().map(|name| names.shared(name));
        // No trace leads to this span, so its id would only keep samples from merging.
        if labels.trace == 0 {
            labels.span = 0;
        }
    }
    if names.has_too_many() && !had_too_many {
        log(&format!(
            "the spans of JVM {} have more than {MOST_SPAN_NAMES} names, and each is a series in a store, so the later ones are all \
             called {OTHER_SPANS}. Keep ids out of their names",
            period.labels.pid
        ));
    }
    all
}
