//! The first pass: what each chunk's events measure, and which of them we do not read.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::carriers::{Carrier, Selection};
use super::findings::{Findings, Life, MOST_METRICS, MOST_WARNINGS, WallEpoch};
use super::settings::Settings;
use crate::analysis::import::Budget;
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Pid, Time, Warnings};
use crate::formats::jfr::vocabulary::OWN_METRIC;
use crate::formats::jfr::{Chunk, Pools, TypeId, Types};
use crate::model::{Metric, MetricId};

/// The bytes that a surveyed chunk or a feed takes, at most.
const ENTRY_COST: usize = 512;
/// A message names this many types.
const MOST_NAMED_TYPES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Jdk,
    /// Also Datadog's profiler, which is a fork of it.
    AsyncProfiler,
    Jitprof,
}

/// The events of one type that belong to one metric.
pub struct Feed {
    pub event_type: TypeId,
    pub carrier: Carrier,
    pub selection: Selection,
    pub metric: Metric,
    /// A report shows the metric with the lowest.
    rank: usize,
}

pub struct SurveyedChunk<'a> {
    pub chunk: Chunk<'a>,
    /// In the file.
    pub offset: usize,
    pub writer: Writer,
    pub pid: Pid,
    pub feeds: Vec<Feed>,
    /// In time order.
    pub epochs: Vec<WallEpoch>,
    pub life: Life,
}

/// How many events each type has, by the type's name.
type TypeCounts = BTreeMap<String, u64>;

pub struct Surveyor {
    pub budget: Budget,
    settings: Settings,
    /// The names of the metrics of which some chunk has a sample.
    sampled: Vec<String>,
    /// What files of ours say that they have recorded, with samples or without.
    own_metrics: Vec<Metric>,
    warnings: Vec<String>,
    /// The types with stacks that we do not read, apart from the JDK's own.
    unread: TypeCounts,
    /// Most of the JDK's events have stacks, and none of those is a sample that a report would lack.
    unread_of_jdk: TypeCounts,
}

impl Surveyor {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            settings: Settings::default(),
            sampled: Vec::new(),
            own_metrics: Vec::new(),
            warnings: Vec::new(),
            unread: TypeCounts::default(),
            unread_of_jdk: TypeCounts::default(),
        }
    }

    /// A chunk that fails tells nothing.
    pub fn survey<'a>(&mut self, chunk: Chunk<'a>, offset: usize) -> Result<SurveyedChunk<'a>> {
        let types = chunk.types()?;
        let findings = Findings::of(&chunk, &types, self.settings.clone())?;
        let writer = if types.named(OWN_METRIC).is_some() {
            Writer::Jitprof
        } else if types.named("jdk.GarbageCollection").is_some() {
            Writer::Jdk
        } else {
            Writer::AsyncProfiler
        };
        let mut feeds = match writer {
            Writer::Jitprof => own_feeds(&findings),
            Writer::Jdk | Writer::AsyncProfiler => usual_feeds(&findings, &types, writer),
        };
        self.keep_sampled(&mut feeds, &findings, &chunk, &types)?;
        for (_, metric) in &findings.notes.own_metrics {
            if self.own_metrics.len() < MOST_METRICS && !self.own_metrics.contains(metric) {
                self.own_metrics.push(metric.clone());
            }
        }
        self.count_unread(&feeds, &findings, writer);

        let mut notes = findings.notes;
        self.budget
            .spend(ENTRY_COST * (1 + feeds.len()) + size_of_val(&notes.epochs[..]));
        self.warnings.append(&mut notes.warnings);
        self.warnings.truncate(MOST_WARNINGS);
        self.settings = notes.settings;
        Ok(SurveyedChunk {
            chunk,
            offset,
            writer,
            pid: self.settings.pid,
            feeds,
            epochs: notes.epochs,
            life: notes.life,
        })
    }

    /// Drops the feeds that would offer a metric without samples, as threads do that park only to
    /// wait for work. That takes the chunk's constants, so a metric is tested only until it passes.
    fn keep_sampled(
        &mut self,
        feeds: &mut Vec<Feed>,
        findings: &Findings,
        chunk: &Chunk,
        types: &Types,
    ) -> Result<()> {
        let mut pools = None;
        for feed in &*feeds {
            if self.sampled.contains(&feed.metric.name) || self.sampled.len() == MOST_METRICS {
                continue;
            }
            let mut has_samples = feed.selection == Selection::All;
            if !has_samples {
                let pools = match &mut pools {
                    Some(known) => known,
                    None => pools.insert(Pools::of(chunk, types)?),
                };
                let mut subjects = findings.tallies[&feed.event_type].subjects.iter();
                has_samples = subjects.any(|&subject| {
                    self.budget.spend(pools.take_bytes_read());
                    self.budget.is_exceeded() || feed.selection.admits(pools, subject)
                });
            }
            if has_samples {
                self.sampled.push(feed.metric.name.clone());
            }
        }
        feeds.retain(|feed| self.sampled.contains(&feed.metric.name));
        Ok(())
    }

    fn count_unread(&mut self, feeds: &[Feed], findings: &Findings, writer: Writer) {
        for (&id, tally) in &findings.tallies {
            let name = &tally.event.kind.name;
            if !tally.has_stacks || feeds.iter().any(|feed| feed.event_type == id) {
                continue;
            }
            let counts = if writer == Writer::Jdk && name.starts_with("jdk.") {
                &mut self.unread_of_jdk
            } else {
                &mut self.unread
            };
            self.budget.spend(ENTRY_COST);
            *counts.entry(name.clone()).or_default() += tally.count;
        }
    }

    /// There is at least one metric. `warnings` also gets those that a file of ours has kept.
    pub fn finish(
        self,
        chunks: &mut [SurveyedChunk],
        warnings: &mut Warnings,
    ) -> Result<Table<MetricId, Metric>> {
        warnings.append(self.warnings.into());
        prefer_datadog(chunks, warnings);
        let mut metrics = metrics_of(chunks);
        for metric in self.own_metrics {
            if metrics.iter().all(|known| known.name != metric.name) {
                metrics.push(Metric {
                    has_samples: false,
                    ..metric
                });
            }
        }
        match (list_types(&self.unread), metrics.is_empty()) {
            (None, false) => {}
            (Some(list), false) => warnings.add(format!(
                "these events have stacks, but are not read: {list}. The JDK's jfr print --events shows them"
            )),
            (Some(list), true) => bail!(
                "it has stacks only in events that jitprof does not read: {list}. See those with the JDK's \
                 jfr print --events, or record cpu, wall, alloc or lock"
            ),
            (None, true) => {
                let others = list_types(&self.unread_of_jdk);
                let others = others.map(|list| format!(", and has stacks only in {list}"));
                bail!(
                    "it is a flight recording without samples{}. Record for longer, with \
                     -XX:StartFlightRecording=settings=profile",
                    others.unwrap_or_default()
                );
            }
        }
        Ok(metrics)
    }
}

/// Such as `profiler.Malloc (299), profiler.NativeLock (3)`, with the commonest first.
fn list_types(counts: &TypeCounts) -> Option<String> {
    let mut counts: Vec<_> = counts.iter().collect();
    counts.sort_by_key(|&(_, &count)| std::cmp::Reverse(count));
    let mut parts: Vec<_> = (counts.iter().take(MOST_NAMED_TYPES))
        .map(|(name, count)| format!("{} ({count})", single_line(name)))
        .collect();
    if counts.len() > MOST_NAMED_TYPES {
        parts.push(format!("and {} more", counts.len() - MOST_NAMED_TYPES));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn own_feeds(findings: &Findings) -> Vec<Feed> {
    let mut feeds = Vec::new();
    for (rank, (event_type, metric)) in findings.notes.own_metrics.iter().enumerate() {
        if let Some(tally) = findings.tallies.get(event_type) {
            feeds.push(Feed {
                event_type: *event_type,
                carrier: Carrier::of(tally.event.kind),
                selection: Selection::All,
                metric: metric.clone(),
                rank,
            });
        }
    }
    feeds
}

fn usual_feeds(findings: &Findings, types: &Types, writer: Writer) -> Vec<Feed> {
    let mut present = Vec::new();
    for (name, carrier) in Carrier::BY_NAME {
        if let Some(kind) = types.named(name)
            && kind.name == name
            && findings.tallies.contains_key(&kind.id)
        {
            present.push((kind.id, carrier));
        }
    }
    let has = |wanted| present.iter().any(|&(_, carrier)| carrier == wanted);

    let mut feeds = Vec::new();
    for &(event_type, carrier) in &present {
        let metrics = findings.notes.settings.metrics_of(carrier, writer, has);
        feeds.extend(metrics.into_iter().map(|(metric, selection)| Feed {
            event_type,
            carrier,
            selection,
            metric,
            rank: carrier as usize,
        }));
    }
    feeds
}

/// Datadog's agent joins the JDK's chunks to those of its own profiler, of the same time. Where both
/// have sampled a metric, their sum would count everything twice.
fn prefer_datadog(chunks: &mut [SurveyedChunk], warnings: &mut Warnings) {
    let mut covered = FxHashMap::<String, Range<Time>>::default();
    for surveyed in &*chunks {
        let span = &surveyed.chunk.clock.span;
        for feed in surveyed
            .feeds
            .iter()
            .filter(|feed| feed.carrier.is_datadogs())
        {
            let all = covered.entry(feed.metric.name.clone());
            let all = all.or_insert(span.clone());
            *all = all.start.min(span.start)..all.end.max(span.end);
        }
    }
    let mut left_out = std::collections::BTreeSet::new();
    for surveyed in chunks
        .iter_mut()
        .filter(|chunk| chunk.writer == Writer::Jdk)
    {
        let span = &surveyed.chunk.clock.span;
        let is_doubled = |feed: &mut Feed| {
            let all = covered.get(&feed.metric.name);
            !feed.carrier.is_datadogs()
                && all.is_some_and(|all| all.start < span.end && span.start < all.end)
        };
        let doubled = surveyed.feeds.extract_if(.., is_doubled);
        left_out.extend(doubled.map(|feed| feed.carrier.name()));
    }
    if !left_out.is_empty() {
        warnings.add(format!(
            "these events are left out, since Datadog's profiler has sampled the same: {}",
            Vec::from_iter(left_out).join(", ")
        ));
    }
}

fn metrics_of(chunks: &[SurveyedChunk]) -> Table<MetricId, Metric> {
    let mut ranked: Vec<(usize, Metric)> = Vec::new();
    for feed in chunks.iter().flat_map(|surveyed| &surveyed.feeds) {
        let mut known = ranked.iter_mut().map(|(_, metric)| metric);
        match known.find(|known| known.name == feed.metric.name) {
            // Samples of two rates say nothing about time.
            Some(known) if known.interval != feed.metric.interval => known.interval = None,
            Some(_) => {}
            None => ranked.push((feed.rank, feed.metric.clone())),
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, metric)| metric).collect()
}
