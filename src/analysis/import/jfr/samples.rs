//! The second pass: putting the wanted samples of each chunk in the profile.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::FlightRecording;
use super::earlier_bytes::{EarlierBytes, earlier_bytes};
use super::event_types::{EventType, Layout, Selection};
use super::first_pass::{ChunkInfo, MetricSource, Writer};
use super::frames::{FrameNamer, Subject};
use super::native_memory::{Unfreed, label_call};
use super::nesting::Nesting;
use super::sums::{ChunkSums, WantedSource};
use super::threads::thread_of;
use crate::analysis::aggregate::{ChosenTime, Extent, ProfileRequest};
use crate::analysis::import::collector::Collector;
use crate::analysis::import::{Budget, TooLarge};
use crate::analysis::symbols::Naming;
use crate::base::{Time, Warnings};
use crate::formats::jfr::{Record, Types};
use crate::model::profile::{Amount, Observation, Profile, ProfileBuilder, ThreadNumber, Timing};
use crate::model::{JavaMetric, MetricId, Thread};

/// What all chunks are read with.
pub struct SampleContext<'a> {
    recording: &'a FlightRecording<'a>,
    request: &'a ProfileRequest,
    chosen_time: ChosenTime,
    naming: Naming,
    nesting: Nesting,
    earlier_bytes: EarlierBytes,
    unfreed: Unfreed,
    budget: Budget,
}

/// Reads some of the chunks. Each thread has its own.
pub struct SampleReader<'a> {
    context: &'a SampleContext<'a>,
    collector: Collector,
    /// How many samples the profile has, and how many of their stack traces the JDK truncated.
    samples: u64,
    cut_by_jdk: u64,
}

impl<'a> SampleContext<'a> {
    pub fn new(
        recording: &'a FlightRecording,
        request: &'a ProfileRequest,
        naming: Naming,
        nesting: Nesting,
        budget: Budget,
        warnings: &mut Warnings,
    ) -> Self {
        let mut context = Self {
            recording,
            request,
            chosen_time: ChosenTime::new(&request.span, &recording.span),
            naming,
            nesting,
            earlier_bytes: EarlierBytes::default(),
            unfreed: Unfreed::default(),
            budget,
        };
        let sources = recording.chunks.iter().flat_map(|chunk| &chunk.sources);
        let wanted = Vec::from_iter(sources.filter(|source| context.wanted(source).is_some()));
        if wanted
            .iter()
            .any(|source| source.event_type == EventType::Allocation)
        {
            context.earlier_bytes = earlier_bytes(&recording.chunks, &mut context.budget);
        }
        if wanted
            .iter()
            .any(|source| source.selection == Selection::Unfreed)
        {
            context.unfreed = Unfreed::of(&recording.chunks, warnings);
        }
        context
    }

    fn wanted(&self, source: &MetricSource) -> Option<MetricId> {
        let mut wanted = self.request.metrics.iter().copied();
        wanted.find(|&id| self.recording.metrics[id].name == source.metric.name)
    }

    fn wanted_sources_of<'types, 'bytes>(
        &self,
        info: &'types ChunkInfo,
        types: &'types Types,
    ) -> Vec<WantedSource<'types, 'bytes>> {
        let wanted_source_of = |source: &'types MetricSource| {
            let kind = types.get(source.type_id)?;
            Some(WantedSource {
                source,
                metric: self.wanted(source)?,
                extent: match info.writer {
                    Writer::Jitprof => Extent::of_own(&source.metric),
                    Writer::Jdk | Writer::AsyncProfiler => Extent::Moment,
                },
                layout: Layout::of(kind),
                event: Record::new(types, kind),
            })
        };
        info.sources.iter().filter_map(wanted_source_of).collect()
    }

    /// The time under which a sample is added up, and how much of it counts. `None` if the sample
    /// lies outside the wanted time.
    fn place_in_time(&self, time: Time, amount: Amount, extent: Extent) -> Option<(Time, Amount)> {
        let ProfileRequest { span, timing, .. } = self.request;
        // A last sample can come just after the end that its chunk states.
        let time = time.min(Time(self.recording.span.end.0 - 1));
        let weight = self.chosen_time.weight_of(time, amount.weight, extent)?;
        let time = extent.round(self.chosen_time.moment_of(time), weight, *timing, span);
        Some((time, Amount { weight, ..amount }))
    }
}

impl<'a> SampleReader<'a> {
    pub fn new(context: &'a SampleContext<'a>) -> Self {
        let builder = ProfileBuilder::new(
            context.recording.metrics.clone(),
            context.request.span.clone(),
            context.request.filter.clone(),
            // `place_in_time` rounds the times.
            Timing::Exact,
        );
        Self {
            context,
            collector: Collector::new(builder, context.budget),
            samples: 0,
            cut_by_jdk: 0,
        }
    }

    /// A damaged chunk adds nothing.
    pub fn read(&mut self, info: &ChunkInfo) -> Result<()> {
        let (context, types) = (self.context, info.chunk.types()?);
        let sources = context.wanted_sources_of(info, &types);
        let mut chunk_sums = ChunkSums::new(info, &types, sources, &context.nesting);
        if !chunk_sums.wanted_sources.is_empty() {
            let place = |time, amount, extent| context.place_in_time(time, amount, extent);
            info.chunk.visit_events(|event| {
                chunk_sums.add(&event, &context.earlier_bytes, &context.unfreed, place)
            })?;
            self.add_to_profile(chunk_sums)?;
        }
        Ok(())
    }

    /// Takes in what another reader has found in later chunks.
    pub fn append(&mut self, later: Self) -> Result<(), TooLarge> {
        self.samples = self.samples.saturating_add(later.samples);
        self.cut_by_jdk = self.cut_by_jdk.saturating_add(later.cut_by_jdk);
        self.collector.append(later.collector.finish())
    }

    fn add_to_profile(&mut self, mut chunk_sums: ChunkSums) -> Result<(), TooLarge> {
        let info = chunk_sums.info;
        let mut sums: Vec<_> = std::mem::take(&mut chunk_sums.by_key).into_iter().collect();
        sums.sort_unstable_by_key(|&(key, _)| key);

        let pools = &chunk_sums.pools;
        let mut namer = FrameNamer::new(
            pools,
            &chunk_sums.method_notes,
            info.writer,
            self.context.naming,
        );
        let mut threads = FxHashMap::default();
        let mut frames = Vec::new();
        for (key, amount) in sums {
            self.collector.budget.spend(pools.take_bytes_read());
            self.collector.budget.check()?;
            let WantedSource { source, metric, .. } = chunk_sums.wanted_sources[key.wanted];
            if !source.selection.admits(pools, key.subject) {
                continue;
            }
            let thread = *threads.entry(key.thread).or_insert_with(|| {
                let mut thread = thread_of(pools, key.thread, info.pid);
                thread.task = *chunk_sums.tasks.get(&key.thread).unwrap_or(&thread.task);
                self.number_of(thread)
            });
            let Some(thread) = thread else {
                continue;
            };

            frames.clear();
            let is_block = source.event_type == EventType::Malloc;
            if let Some(java) = self.context.recording.metrics[metric]
                .java
                .filter(|_| !is_block)
            {
                let subject = match java {
                    JavaMetric::Wall | JavaMetric::TimeToSafepoint => Subject::State(key.subject),
                    _ if source.event_type == EventType::Park => Subject::Parked(key.subject),
                    _ => Subject::Class(key.subject),
                };
                frames.push(namer.label_frame(subject, &mut self.collector));
            }
            let stack = namer.stack(key.stack, &mut self.collector);
            frames.extend(&stack.frames);
            if is_block {
                label_call(&mut frames, &mut self.collector);
            }
            let observation = Observation {
                spans: key.context(),
                metric,
                thread,
                time: key.time,
                amount,
            };
            if self.collector.add(observation, &frames)? {
                self.samples = self.samples.saturating_add(amount.samples);
                if stack.is_truncated && info.writer == Writer::Jdk {
                    self.cut_by_jdk = self.cut_by_jdk.saturating_add(amount.samples);
                }
            }
        }
        Ok(())
    }

    /// `None` if the thread or its process is not wanted.
    fn number_of(&mut self, thread: Thread) -> Option<ThreadNumber> {
        let pids = &self.context.request.pids;
        if !(pids.is_empty() || pids.contains(&thread.task.pid)) {
            return None;
        }
        self.collector.thread(thread)
    }

    pub fn finish(self) -> Profile {
        let mut profile = self.collector.finish();
        if self.context.request.timing == Timing::Exact {
            profile.bins.sort_by_key(|bin| bin.key.time);
        }
        if self.cut_by_jdk > 0 {
            let percent = 100.0 * self.cut_by_jdk as f64 / self.samples as f64;
            profile.warnings.add(format!(
                "{} of {} stacks ({percent:.1}%) are cut short: they are deeper than JFR records. Start the JVM with \
                 -XX:FlightRecorderOptions:stackdepth=2048",
                self.cut_by_jdk, self.samples
            ));
        }
        profile
    }
}
