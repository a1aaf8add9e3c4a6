//! A finished perf.data as a source.
//!
//! perf writes each processor's buffer in turn, so its records are only roughly in time order. A
//! first pass (`survey.rs`) collects the changes and measures the disorder. A second pass then
//! yields the samples, holding each back only for as long as an earlier one can still come.

mod deferred;
mod flaws;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use deferred::DeferredChains;
use flaws::warn_of_flaws;
use rustc_hash::FxHashSet;
use survey::{BLOCK_SIZE, Survey};

use super::{Change, Event, Facts, SampleQueue, Source};
use crate::base::machine::Machine;
use crate::base::{Time, Warnings};
use crate::formats::perfdata::{RecordStream, Recording, metrics_of};
use crate::model::{Clock, Processor, Task};

pub struct PerfFile<'a> {
    recording: &'a Recording,
    facts: Facts,
    survey: Survey,
}

impl<'a> PerfFile<'a> {
    /// How many times a recording is read, from opening it to the end of `run`.
    pub const PASSES: u64 = 2;

    pub fn open(recording: &'a Recording, warnings: &mut Warnings) -> Result<Self> {
        let file = Self::open_even_if_empty(recording, warnings)?;
        // perf writes only when a buffer fills, so the usual advice for no samples is of no use.
        let is_from_killed_perf = recording.was_killed && !recording.is_own();
        ensure!(
            !is_from_killed_perf || file.survey.has_samples.contains(&true),
            "it holds no samples, because perf has not written those that it took. Record again, \
             and let perf finish"
        );
        Ok(file)
    }

    /// For a caller that copies a recording, and so has a use for one without samples.
    pub fn open_even_if_empty(recording: &'a Recording, warnings: &mut Warnings) -> Result<Self> {
        let survey = Survey::of(recording)?;
        warn_of_flaws(recording, &survey, warnings);
        Ok(Self {
            recording,
            facts: facts_of(recording, &survey),
            survey,
        })
    }

    /// Whether any process has announced a dump.
    pub fn has_dumps(&self) -> bool {
        self.survey
            .changes
            .iter()
            .any(|(_, change)| matches!(change, Change::Dump { .. }))
    }

    /// How long the recording lasted, if it ended while its JVMs ran on.
    pub fn stretch(&self) -> Option<Duration> {
        let changes = self.survey.changes.iter().map(|(_, change)| change);
        let dumps = changes
            .clone()
            .filter(|change| matches!(change, Change::Dump { .. }));
        let jvms: FxHashSet<_> = dumps.map(Change::pid).collect();
        let ends_run = |change: &Change| {
            matches!(change, Change::Exit(task) if task.is_leader())
                && (jvms.is_empty() || jvms.contains(&change.pid()))
        };
        if changes.clone().any(ends_run) {
            return None;
        }
        Some(self.facts.span.end.since(self.facts.span.start))
    }

    /// Every change, in time order. They are handed out only once.
    pub fn take_changes(&mut self) -> Vec<(Time, Change)> {
        std::mem::take(&mut self.survey.changes)
    }

    pub fn into_deferred_chains(self) -> DeferredChains {
        self.survey.deferred_chains
    }

    /// Every thread that has a sample.
    pub fn sampled_tasks(&self) -> Vec<Task> {
        let mut tasks: Vec<_> = self.survey.sampled_tasks.iter().copied().collect();
        tasks.sort_unstable_by_key(|task| (task.tid, task.pid));
        tasks
    }

    fn yield_samples(&self, receive: &mut dyn FnMut(Event)) -> Result<()> {
        let streams = self.recording.streams().zip(&self.survey.floors);
        let mut readers: Vec<_> = streams
            .map(|(stream, floors)| BlockReader { stream, floors })
            .collect();
        let mut queue = SampleQueue::default();
        loop {
            let unfinished = readers
                .iter_mut()
                .filter(|reader| !reader.floors.is_empty());
            let furthest_behind = unfinished.min_by_key(|reader| reader.floors[0]);
            let floor = furthest_behind
                .as_ref()
                .map_or(Time::NEVER, |reader| reader.floors[0]);
            while let Some(sample) = queue.pop_until(floor) {
                receive(Event::Sample(sample));
            }
            let Some(reader) = furthest_behind else {
                return Ok(());
            };
            receive(Event::Progress(floor));
            reader.read_block(self.recording, &self.survey, &mut queue)?;
        }
    }
}

impl Source for PerfFile<'_> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn run(&mut self, receive: &mut dyn FnMut(Event)) -> Result<()> {
        for (time, change) in self.take_changes() {
            receive(Event::Change { time, change });
        }
        for marker in self.survey.take_losses() {
            receive(Event::Marker(marker));
        }
        self.yield_samples(receive)
    }
}

/// Reads the samples of one of the recording's files, a block at a time.
struct BlockReader<'a> {
    stream: RecordStream<'a>,
    /// Those of the blocks that are still unread.
    floors: &'a [Time],
}

impl BlockReader<'_> {
    fn read_block(
        &mut self,
        recording: &Recording,
        survey: &Survey,
        queue: &mut SampleQueue,
    ) -> Result<()> {
        self.floors = &self.floors[1..];
        let mut samples = 0;
        let mut has_more = true;
        while has_more && samples < BLOCK_SIZE {
            has_more = self.stream.visit_next(|record| {
                if record.is_sample() {
                    let stored = recording.sample(record)?;
                    let events = &recording.events;
                    let mut sample = survey.deferred_chains.whole_sample(events, &stored);
                    if events.all()[stored.event].has_fields_in_raw_data() {
                        sample.task = survey.task_of_wait(sample.task);
                    }
                    queue.push(&sample);
                    samples += 1;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn facts_of(recording: &Recording, survey: &Survey) -> Facts {
    let events = recording.events.all();
    let mut clock = Clock {
        origin_date: recording.features.origin_date(),
        ..Clock::default()
    };
    if events.iter().all(|event| event.has_times()) {
        clock.is_monotonic = events.iter().all(|event| event.is_monotonic());
        if let Some(conversion) = survey.time_conversion {
            clock.from_cycles = Some(Arc::new(move |cycles| conversion.convert(cycles)));
        }
    }
    let processor = match recording.features.architecture() {
        Some(name) => Machine::from_name(name).map_or(Processor::Unsupported, Processor::Known),
        None => Processor::Unstated,
    };
    let is_ours = |release| nix::sys::utsname::uname().is_ok_and(|ours| ours.release() == release);
    // The samples of an idle JVM, or of its locks, may lie in a small part of the time.
    let mut span = survey.span();
    if let Some(stated) = recording
        .features
        .sample_time()
        .filter(|_| recording.is_own())
    {
        let has_samples = survey.has_samples.contains(&true);
        span = if has_samples {
            span.start.min(stated.start)..span.end.max(stated.end)
        } else {
            stated
        };
    }
    Facts {
        metrics: metrics_of(events, &survey.has_samples),
        span,
        processor,
        clock,
        is_from_this_kernel: recording.features.kernel_release().is_none_or(is_ours),
        kernel_start: survey.kernel_start,
        is_live: false,
        is_from_perf: !recording.is_own(),
    }
}
