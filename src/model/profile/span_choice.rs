//! Keeping only the samples of some spans.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::{Pattern, Profile, SpanIndex, SpanNumber, rank_of_percentile};
use crate::base::table::{Table, filled};
use crate::base::units::parse_duration;

pub const NO_SPANS: &str = "it has no spans. Record with --spans or --trace";

/// A span is chosen if it meets every condition that is set.
#[derive(Clone, Default)]
pub struct SpanChoice {
    /// If there are any, its name must match one.
    pub names: Vec<Pattern>,
    pub trace: Option<u128>,
    /// Without names, this is about the spans that have no parent.
    pub slower_than: Option<Slowness>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slowness {
    Time(Duration),
    /// Among the spans of the same name.
    Percentile(f64),
}

impl FromStr for Slowness {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = match text.strip_prefix(['p', 'P']) {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| (0.0..100.0).contains(percent))
                .map(Self::Percentile),
            None => parse_duration(text).ok().map(Self::Time),
        };
        parsed
            .ok_or("expected a time such as 100ms, or a percentile below 100 such as p99 or p99.9")
    }
}

impl Slowness {
    /// The position of the first slow span in `group`, which is sorted quickest first.
    pub fn first_slow(self, profile: &Profile, group: &[SpanNumber]) -> usize {
        match self {
            Self::Time(least) => {
                group.partition_point(|&span| profile.spans[span].latency() <= least)
            }
            Self::Percentile(percent) => rank_of_percentile(percent, group.len()),
        }
    }
}

impl SpanChoice {
    pub fn is_any(&self) -> bool {
        !self.names.is_empty() || self.trace.is_some() || self.slower_than.is_some()
    }
}

impl Profile {
    /// Drops the samples that are in no chosen span. Returns how many spans are chosen.
    pub fn keep_spans(&mut self, choice: &SpanChoice) -> Result<usize> {
        let index = SpanIndex::new(self);
        let chosen = self.chosen_spans(&index, choice)?;
        let mut is_chosen: Table<SpanNumber, bool> = filled(self.spans.len(), false);
        for &span in &chosen {
            is_chosen[span] = true;
        }
        let is_in_trace = |span: SpanNumber| Some(self.spans[span].trace) == choice.trace;
        let kept = self.bins.iter().copied().filter(|bin| {
            let spans = || index.spans_of(bin.key.context);
            spans().any(|span| is_chosen[span])
                && (choice.trace.is_none() || spans().any(is_in_trace))
        });
        self.bins = kept.collect();
        Ok(chosen.len())
    }

    fn chosen_spans(&self, index: &SpanIndex, choice: &SpanChoice) -> Result<Vec<SpanNumber>> {
        let mut groups = index.by_name();
        if !choice.names.is_empty() {
            groups.retain(|name, _| choice.names.iter().any(|pattern| pattern.is_match(name)));
            ensure!(
                !groups.is_empty(),
                "no span has a name that matches --span. jitprof spans lists the names"
            );
        }
        if let Some(trace) = choice.trace {
            ensure!(
                self.spans.iter().any(|span| span.trace == trace),
                "it has no span of trace {trace:032x}. jitprof spans gives the trace of each name's longest span"
            );
        }
        let mut chosen = Vec::new();
        let mut longest = Duration::ZERO;
        for mut group in groups.into_values() {
            if choice.names.is_empty() {
                group.retain(|&span| index.parent_of(span).is_none());
            }
            longest = group
                .last()
                .map_or(longest, |&span| self.spans[span].latency().max(longest));
            let first = choice
                .slower_than
                .map_or(0, |least| least.first_slow(self, &group));
            chosen.extend(&group[first..]);
        }
        if let (true, Some(Slowness::Time(least))) = (chosen.is_empty(), choice.slower_than) {
            bail!(
                "no span is slower than {least:?}; the longest took {longest:.1?}. Lower --slower-than"
            );
        }
        // A traced call is in a trace only by its samples.
        chosen.retain(|&span: &SpanNumber| {
            choice
                .trace
                .is_none_or(|trace| [trace, 0].contains(&self.spans[span].trace))
        });
        Ok(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Time;
    use crate::model::profile::{Amount, Bin, BinKey, Span};
    use crate::model::{SpanContext, SpanId, Task};

    /// Requests 1 to 10 take that many milliseconds, and are traces of their own. Each has a query, whose id is 100 more, and a
    /// sample in that. Request 3's sample is also in a recursive traced call. A last sample is in a span that never ends.
    fn profile() -> Profile {
        let mut profile = Profile {
            span: Time(0)..Time::NEVER,
            ..Profile::default()
        };
        let mut add = |id, parent, trace: u64, name: &str, milliseconds: u64| {
            profile.spans.push(Span {
                id: SpanId(id),
                parent: SpanId(parent),
                trace: trace.into(),
                name: name.into(),
                task: Task::default(),
                time: Time(0)..Time(milliseconds * 1_000_000),
            });
        };
        for request in 1..=10 {
            add(100 + request, request, request, "query", 1);
            add(request, 0, request, "request", request);
        }
        add(201, 200, 0, "call", 1);
        add(200, 0, 0, "call", 2);
        add(10, 0, 10, "request", 99);
        for request in 1..=11 {
            let call = SpanId(if request == 3 { 201 } else { 0 });
            let context = profile.contexts.id_of(SpanContext {
                scope: SpanId(100 + request),
                call,
            });
            let key = BinKey {
                metric: 0.into(),
                thread: 0.into(),
                stack: 0.into(),
                time: Time(request),
                context,
            };
            profile.bins.push(Bin {
                key,
                amount: Amount::default(),
            });
        }
        profile
    }

    fn kept(name: &str, trace: Option<u128>, slower_than: &str) -> Result<Vec<u64>> {
        let mut profile = profile();
        let names = Vec::from_iter(name.parse().ok().filter(|_| !name.is_empty()));
        profile.keep_spans(&SpanChoice {
            names,
            trace,
            slower_than: slower_than.parse().ok(),
        })?;
        Ok(profile.bins.iter().map(|bin| bin.key.time.0).collect())
    }

    #[test]
    fn a_sample_is_in_the_ancestors_of_both_its_spans() {
        assert_eq!(kept("request", None, "").unwrap(), Vec::from_iter(1..=10));
        assert_eq!(kept("call", None, "").unwrap(), [3]);
        assert_eq!(kept("", Some(4), "").unwrap(), [4]);
        assert_eq!(kept("call", Some(3), "").unwrap(), [3]);
        assert!(kept("call", Some(4), "").unwrap().is_empty());
    }

    #[test]
    fn slowness_is_a_time_or_a_rank() {
        assert_eq!(kept("request", None, "8ms").unwrap(), [9, 10]);
        assert_eq!(kept("request", None, "p70").unwrap(), [8, 9, 10]);
        assert_eq!(kept("request", None, "p99.9").unwrap(), [10]);
        assert_eq!(kept("", None, "p90").unwrap(), [3, 10]);
        let error = kept("", None, "1s").unwrap_err().to_string();
        assert!(error.contains("the longest took 10.0ms"), "{error}");
    }

    #[test]
    fn recursive_calls_and_a_second_end_count_once() {
        let profile = profile();
        let groups = SpanIndex::new(&profile).by_name();
        assert_eq!([groups["call"].len(), groups["request"].len()], [1, 10]);
    }
}
