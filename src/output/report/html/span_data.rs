//! The spans of a view, cut down to a size that does not depend on their number. `spans.js` describes the shape.
//!
//! A *group* is the spans that the page cannot tell apart: one that it lists, or all the others of one bar of a histogram. A sample
//! refers to the set of groups that it is in, so a choice of bars is exact however few spans are listed.

use std::cmp::Reverse;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::latencies::Latencies;
use super::packed::Packed;
use crate::base::table::{Table, filled};
use crate::model::profile::{ContextId, Profile, Span, SpanIndex, SpanNumber};
use crate::output::report::amounts::seconds_since;

const MOST_NAMES: usize = 200;
const MOST_LISTED: usize = 10_000;
/// The page shows no more rows at a time.
const MOST_LISTED_OF_A_BAR: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpanData<'a> {
    names: Vec<Name<'a>>,
    omitted_names: usize,
    listed: Vec<ListedSpan>,
    groups: GroupColumns,
    members: MemberColumns,
    #[serde(skip)]
    sets: FxHashMap<ContextId, usize>,
}

#[derive(Serialize)]
struct Name<'a> {
    name: &'a str,
    #[serde(flatten)]
    latencies: Latencies,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedSpan {
    latency: u64,
    start_ms: f64,
    trace: String,
}

/// The listed spans come first, in their order.
#[derive(Serialize)]
struct GroupColumns {
    name: Packed,
    bar: Packed,
}

/// A row for each group of each set.
#[derive(Default, Serialize)]
struct MemberColumns {
    set: Packed,
    group: Packed,
}

/// One bar of one name's histogram.
struct Bar {
    name: usize,
    position: usize,
    /// Those that have samples, slowest first.
    spans: Vec<SpanNumber>,
}

impl<'a> SpanData<'a> {
    /// `contexts` are those of the samples. `None` if no span overlaps the profile's time.
    pub fn of(profile: &'a Profile, contexts: impl Iterator<Item = ContextId>) -> Option<Self> {
        let index = SpanIndex::new(profile);
        let mut by_name = Vec::from_iter(index.by_name());
        if by_name.is_empty() {
            return None;
        }
        let latency_of = |&span: &SpanNumber| nanoseconds(&profile.spans[span]);
        by_name.sort_by_cached_key(|(_, spans)| {
            Reverse(spans.iter().map(latency_of).fold(0, u64::saturating_add))
        });
        let omitted_names = by_name.len().saturating_sub(MOST_NAMES);
        by_name.truncate(MOST_NAMES);

        let contexts = IndexSet::<_, FxBuildHasher>::from_iter(contexts);
        let mut has_samples: Table<SpanNumber, bool> = filled(profile.spans.len(), false);
        for span in contexts.iter().flat_map(|&context| index.spans_of(context)) {
            has_samples[span] = true;
        }

        let (mut names, mut bars) = (Vec::new(), Vec::new());
        for (name, spans) in by_name {
            let latencies = Latencies::of(&Vec::from_iter(spans.iter().map(latency_of)));
            let mut rest = &spans[..];
            for (position, &count) in latencies.counts().iter().enumerate() {
                let slowest_first = rest[..count].iter().rev().copied();
                bars.push(Bar {
                    name: names.len(),
                    position,
                    spans: slowest_first.filter(|&span| has_samples[span]).collect(),
                });
                rest = &rest[count..];
            }
            names.push(Name { name, latencies });
        }
        bars.retain(|bar| !bar.spans.is_empty());

        let listed = choose_listed(profile, &bars);
        let groups = group_of_each_span(profile, &listed, &bars);
        let (members, sets) = collect_sets(contexts, |context| {
            Vec::from_iter(index.spans_of(context).filter_map(|span| groups[span]))
        });
        let bar_of_each_group = || listed.iter().map(|&(_, bar)| bar).chain(&bars);
        Some(Self {
            names,
            omitted_names,
            groups: GroupColumns {
                name: Packed::of(bar_of_each_group(), |bar| bar.name as u64),
                bar: Packed::of(bar_of_each_group(), |bar| bar.position as u64),
            },
            listed: Vec::from_iter(
                listed
                    .iter()
                    .map(|&(span, _)| ListedSpan::of(profile, span)),
            ),
            members,
            sets,
        })
    }

    /// The number of the set of groups that the samples of one of the `contexts` are in.
    pub fn set_of(&self, context: ContextId) -> usize {
        self.sets[&context]
    }
}

impl ListedSpan {
    fn of(profile: &Profile, span: SpanNumber) -> Self {
        let span = &profile.spans[span];
        Self {
            latency: nanoseconds(span),
            start_ms: (1e6 * seconds_since(profile.start_of_source, span.time.start)).round() / 1e3,
            trace: match span.trace {
                0 => String::new(),
                trace => format!("{trace:032x}"),
            },
        }
    }
}

fn nanoseconds(span: &Span) -> u64 {
    span.latency().as_nanos() as u64
}

/// The spans to list, slowest first. The bars take turns, so that the limit cuts the crowded bars and spares the rare latencies.
fn choose_listed<'b>(profile: &Profile, bars: &'b [Bar]) -> Vec<(SpanNumber, &'b Bar)> {
    let turns = (0..MOST_LISTED_OF_A_BAR).flat_map(|rank| {
        let slowest_first = bars.iter().rev();
        slowest_first.filter_map(move |bar| Some((*bar.spans.get(rank)?, bar)))
    });
    let mut listed = Vec::from_iter(turns.take(MOST_LISTED));
    listed.sort_by_key(|&(span, _)| Reverse(profile.spans[span].latency()));
    listed
}

fn group_of_each_span(
    profile: &Profile,
    listed: &[(SpanNumber, &Bar)],
    bars: &[Bar],
) -> Table<SpanNumber, Option<u32>> {
    let mut groups: Table<SpanNumber, _> = filled(profile.spans.len(), None);
    for (group, bar) in (listed.len() as u32..).zip(bars) {
        for &span in &bar.spans {
            groups[span] = Some(group);
        }
    }
    for (group, &(span, _)) in (0..).zip(listed) {
        groups[span] = Some(group);
    }
    groups
}

/// Numbers the distinct sets of groups, and gives the number of each context's.
fn collect_sets(
    contexts: impl IntoIterator<Item = ContextId>,
    groups_of: impl Fn(ContextId) -> Vec<u32>,
) -> (MemberColumns, FxHashMap<ContextId, usize>) {
    let mut sets = IndexSet::<_, FxBuildHasher>::default();
    let numbers = FxHashMap::from_iter(contexts.into_iter().map(|context| {
        let mut groups = groups_of(context);
        groups.sort_unstable();
        groups.dedup();
        (context, sets.insert_full(groups).0)
    }));
    let mut members = MemberColumns::default();
    for (set, groups) in (0..).zip(sets) {
        for group in groups {
            members.set.push(set);
            members.group.push(group.into());
        }
    }
    (members, numbers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Time;
    use crate::model::{SpanContext, SpanId, Task};

    /// Adds a span whose id is its number plus one, and returns the context of a sample in it.
    fn add(profile: &mut Profile, name: &str, parent: u64, latency: u64) -> ContextId {
        let id = SpanId(profile.spans.len() as u64 + 1);
        profile.span = Time(0)..Time::NEVER;
        profile.spans.push(Span {
            id,
            parent: SpanId(parent),
            trace: id.0.into(),
            name: name.into(),
            task: Task::default(),
            time: Time(0)..Time(latency),
        });
        profile.contexts.id_of(SpanContext {
            scope: id,
            call: SpanId::NONE,
        })
    }

    #[test]
    fn a_span_is_listed_if_it_or_a_descendant_has_samples() {
        let mut profile = Profile::default();
        assert!(SpanData::of(&profile, std::iter::empty()).is_none());
        add(&mut profile, "request", 0, 5000);
        let in_query = add(&mut profile, "query", 1, 1000);
        add(&mut profile, "request", 0, 5600);

        let data = SpanData::of(&profile, [in_query].into_iter()).unwrap();
        assert_eq!(data.names[0].latencies.counts(), [1, 1]);
        let listed = Vec::from_iter(data.listed.iter().map(|span| span.latency));
        assert_eq!(listed, [5000, 1000]);
        assert_eq!(data.listed[0].trace, "00000000000000000000000000000001");
        assert_eq!(data.members.group.len(), 2);
    }

    #[test]
    fn the_unlisted_spans_of_a_bar_share_a_set() {
        let mut profile = Profile::default();
        let latencies = (1_000_001..1_001_001).chain([9_000_000]);
        let contexts = Vec::from_iter(latencies.map(|time| add(&mut profile, "request", 0, time)));

        let data = SpanData::of(&profile, contexts.iter().copied()).unwrap();
        assert_eq!(data.listed.len(), 1 + MOST_LISTED_OF_A_BAR);
        assert_eq!(data.listed[1].latency, 1_001_000);
        assert_eq!(data.set_of(contexts[0]), data.set_of(contexts[899]));
        assert_ne!(data.set_of(contexts[0]), data.set_of(contexts[900]));
    }

    #[test]
    fn the_limits_keep_the_names_with_the_most_time() {
        let mut profile = Profile::default();
        let mut contexts = Vec::new();
        for number in 1..=MOST_NAMES as u64 + 5 {
            let name = number.to_string();
            contexts.extend((0..60).map(|_| add(&mut profile, &name, 0, number)));
        }

        let data = SpanData::of(&profile, contexts.into_iter()).unwrap();
        assert_eq!(data.omitted_names, 5);
        assert_eq!(data.names.last().unwrap().name, "6");
        assert_eq!(data.listed.len(), MOST_LISTED);
    }
}
