//! The first pass: what each chunk's events measure, and which of them we do not read.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::event_types::{EventType, Selection};
use super::native_memory::{drop_live_without_frees, warn_of_unknown_interval};
use super::scan::{ChunkScan, Lifetime, MOST_METRICS, MOST_WARNINGS, WallEpoch};
use super::settings::Settings;
use crate::analysis::import::Budget;
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Pid, Time, Warnings};
use crate::formats::jfr::vocabulary::{FREE, METHOD_TRACE, OWN_METRIC, SPAN};
use crate::formats::jfr::{Chunk, ChunkClock, Pools, TypeId, Types};
use crate::model::{JvmFacts, Metric, MetricId};

/// The bytes that a `ChunkInfo` or a `MetricSource` takes, at most.
const ENTRY_COST: usize = 512;
/// A message names at most this many event types.
const MOST_NAMED_TYPES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Writer {
    Jdk,
    /// Also Datadog's profiler, which is a fork of it.
    AsyncProfiler,
    Jitprof,
}

/// The events of one type that belong to one metric.
pub struct MetricSource {
    pub type_id: TypeId,
    pub event_type: EventType,
    pub selection: Selection,
    pub metric: Metric,
    /// By default, a report shows the metric with the lowest rank.
    rank: usize,
}

pub struct ChunkInfo<'a> {
    pub chunk: Chunk<'a>,
    /// Where the chunk starts in the file.
    pub offset: usize,
    pub writer: Writer,
    pub pid: Pid,
    /// Chunks with the same number count the same ticks, and give a thread the same id.
    pub session: usize,
    pub has_spans: bool,
    pub has_frees: bool,
    /// The bytes between the samples of native memory, if the recording states that.
    pub malloc_interval: Option<u64>,
    pub sources: Vec<MetricSource>,
    /// In time order.
    pub epochs: Vec<WallEpoch>,
    pub lifetime: Lifetime,
    pub jvms: Vec<JvmFacts>,
}

/// How many events each type has, by the type's name.
type TypeCounts = BTreeMap<String, u64>;

pub struct FirstPass {
    pub budget: Budget,
    settings: Settings,
    /// The session, the JVM and the clock of each writer's last chunk.
    last_chunks: FxHashMap<Writer, (usize, Pid, ChunkClock)>,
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

impl FirstPass {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            settings: Settings::default(),
            last_chunks: FxHashMap::default(),
            sampled: Vec::new(),
            own_metrics: Vec::new(),
            warnings: Vec::new(),
            unread: TypeCounts::default(),
            unread_of_jdk: TypeCounts::default(),
        }
    }

    /// Finds what a chunk's events measure. A damaged chunk leaves the settings as they were.
    pub fn read_chunk<'a>(&mut self, chunk: Chunk<'a>, offset: usize) -> Result<ChunkInfo<'a>> {
        let types = chunk.types()?;
        let scan = ChunkScan::of(&chunk, &types, self.settings.clone())?;
        let writer = if types.named(OWN_METRIC).is_some() {
            Writer::Jitprof
        } else if types.named("jdk.GarbageCollection").is_some() {
            Writer::Jdk
        } else {
            Writer::AsyncProfiler
        };
        let mut sources = match writer {
            Writer::Jitprof => own_sources(&scan),
            Writer::Jdk | Writer::AsyncProfiler => usual_sources(&scan, &types, writer),
        };
        self.keep_sampled(&mut sources, &scan, &chunk, &types)?;
        for (_, metric) in &scan.notes.own_metrics {
            if self.own_metrics.len() < MOST_METRICS && !self.own_metrics.contains(metric) {
                self.own_metrics.push(metric.clone());
            }
        }
        self.count_unread(&sources, &scan, writer);

        let has = |name| {
            scan.by_type
                .values()
                .any(|stats| stats.event.kind.name == name)
        };
        let (has_spans, has_frees) = (has(SPAN) || has(METHOD_TRACE), has(FREE));

        let mut notes = scan.notes;
        self.budget
            .spend(ENTRY_COST * (1 + sources.len()) + size_of_val(&notes.epochs[..]));
        self.warnings.append(&mut notes.warnings);
        self.warnings.truncate(MOST_WARNINGS);
        self.settings = notes.settings;
        Ok(ChunkInfo {
            session: self.session_of(&chunk, offset, writer),
            has_spans,
            has_frees,
            malloc_interval: self.settings.malloc_interval,
            chunk,
            offset,
            writer,
            pid: self.settings.pid,
            sources,
            epochs: notes.epochs,
            lifetime: notes.lifetime,
            jvms: notes.jvms,
        })
    }

    /// A session's number is the offset of its first chunk.
    fn session_of(&mut self, chunk: &Chunk, offset: usize, writer: Writer) -> usize {
        let pid = self.settings.pid;
        let session = match self.last_chunks.get(&writer) {
            Some((session, last_pid, clock))
                if *last_pid == pid && chunk.clock.continues(clock) =>
            {
                *session
            }
            _ => offset,
        };
        self.last_chunks
            .insert(writer, (session, pid, chunk.clock.clone()));
        session
    }

    /// Drops the sources whose metric would have no samples, as when threads park only to wait for
    /// work. The test needs the chunk's constant pools, so a metric is tested only until it passes.
    fn keep_sampled(
        &mut self,
        sources: &mut Vec<MetricSource>,
        scan: &ChunkScan,
        chunk: &Chunk,
        types: &Types,
    ) -> Result<()> {
        let mut pools = None;
        for source in &*sources {
            if self.sampled.contains(&source.metric.name) || self.sampled.len() == MOST_METRICS {
                continue;
            }
            let mut has_samples = matches!(source.selection, Selection::All | Selection::Unfreed);
            if !has_samples {
                let pools = match &mut pools {
                    Some(known) => known,
                    None => pools.insert(Pools::of(chunk, types)?),
                };
                let mut subjects = scan.by_type[&source.type_id].subjects.iter();
                has_samples = subjects.any(|&subject| {
                    self.budget.spend(pools.take_bytes_read());
                    self.budget.is_exceeded() || source.selection.admits(pools, subject)
                });
            }
            if has_samples {
                self.sampled.push(source.metric.name.clone());
            }
        }
        sources.retain(|source| self.sampled.contains(&source.metric.name));
        Ok(())
    }

    fn count_unread(&mut self, sources: &[MetricSource], scan: &ChunkScan, writer: Writer) {
        for (&id, stats) in &scan.by_type {
            let name = &stats.event.kind.name;
            if !stats.has_stacks || sources.iter().any(|source| source.type_id == id) {
                continue;
            }
            let counts =
                if (writer == Writer::Jdk && name.starts_with("jdk.")) || name == METHOD_TRACE {
                    &mut self.unread_of_jdk
                } else {
                    &mut self.unread
                };
            self.budget.spend(ENTRY_COST);
            *counts.entry(name.clone()).or_default() += stats.count;
        }
    }

    /// Returns the file's metrics, of which there is at least one. `warnings` also gets those that
    /// a file of ours has kept.
    pub fn finish(
        self,
        chunks: &mut [ChunkInfo],
        warnings: &mut Warnings,
    ) -> Result<Table<MetricId, Metric>> {
        warnings.append(self.warnings.into());
        prefer_datadog(chunks, warnings);
        drop_live_without_frees(chunks);
        warn_of_unknown_interval(chunks, warnings);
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
                 jfr print --events, or record cpu, wall, alloc, lock or nativemem"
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

/// Such as `profiler.NativeLock (299), shop.Order (3)`, with the commonest first.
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

fn own_sources(scan: &ChunkScan) -> Vec<MetricSource> {
    let mut sources = Vec::new();
    for (rank, (type_id, metric)) in scan.notes.own_metrics.iter().enumerate() {
        if let Some(stats) = scan.by_type.get(type_id) {
            sources.push(MetricSource {
                type_id: *type_id,
                event_type: EventType::of(stats.event.kind),
                selection: Selection::All,
                metric: metric.clone(),
                rank,
            });
        }
    }
    sources
}

fn usual_sources(scan: &ChunkScan, types: &Types, writer: Writer) -> Vec<MetricSource> {
    let mut present = Vec::new();
    for (name, event_type) in EventType::BY_NAME {
        if let Some(kind) = types.named(name)
            && kind.name == name
            && scan.by_type.contains_key(&kind.id)
        {
            present.push((kind.id, event_type));
        }
    }
    let has = |wanted| present.iter().any(|&(_, event_type)| event_type == wanted);

    let mut sources = Vec::new();
    for &(type_id, event_type) in &present {
        let metrics = scan.notes.settings.metrics_of(event_type, writer, has);
        sources.extend(metrics.into_iter().map(|(metric, selection)| MetricSource {
            type_id,
            event_type,
            selection,
            metric,
            rank: event_type as usize,
        }));
    }
    sources
}

/// Datadog's agent joins the JDK's chunks to those of its own profiler, of the same time. Where both
/// have sampled a metric, their sum would count everything twice.
fn prefer_datadog(chunks: &mut [ChunkInfo], warnings: &mut Warnings) {
    let mut covered = FxHashMap::<String, Range<Time>>::default();
    for info in &*chunks {
        let span = &info.chunk.clock.span;
        for source in info
            .sources
            .iter()
            .filter(|source| source.event_type.is_datadogs())
        {
            let all = covered.entry(source.metric.name.clone());
            let all = all.or_insert(span.clone());
            *all = all.start.min(span.start)..all.end.max(span.end);
        }
    }
    let mut left_out = std::collections::BTreeSet::new();
    for info in chunks
        .iter_mut()
        .filter(|chunk| chunk.writer == Writer::Jdk)
    {
        let span = &info.chunk.clock.span;
        let is_doubled = |source: &mut MetricSource| {
            let all = covered.get(&source.metric.name);
            !source.event_type.is_datadogs()
                && all.is_some_and(|all| all.start < span.end && span.start < all.end)
        };
        let doubled = info.sources.extract_if(.., is_doubled);
        left_out.extend(doubled.map(|source| source.event_type.name()));
    }
    if !left_out.is_empty() {
        warnings.add(format!(
            "these events are left out, since Datadog's profiler has sampled the same: {}",
            Vec::from_iter(left_out).join(", ")
        ));
    }
}

fn metrics_of(chunks: &[ChunkInfo]) -> Table<MetricId, Metric> {
    let mut ranked: Vec<(usize, Metric)> = Vec::new();
    for source in chunks.iter().flat_map(|info| &info.sources) {
        let mut known = ranked.iter_mut().map(|(_, metric)| metric);
        match known.find(|known| known.name == source.metric.name) {
            // Samples of two rates say nothing about time.
            Some(known) if known.interval != source.metric.interval => known.interval = None,
            Some(_) => {}
            None => ranked.push((source.rank, source.metric.clone())),
        }
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, metric)| metric).collect()
}
