//! A finished perf.data as a source.
//!
//! perf writes each processor's buffer in turn, so its records are only roughly in time order. A
//! first pass (`survey.rs`) collects the changes and measures the disorder. A second pass then
//! yields the samples, holding each back only for as long as an earlier one can still come.

mod changes;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
pub use changes::{ListedIds, announced_dump, change_of};
use survey::{BLOCK_SIZE, Survey};

use super::{
    Chain, Change, Clock, Event, Facts, Metric, Processor, Registers, Sample, SampleQueue, Source,
    StackCopy, Task, Unit,
};
use crate::base::machine::Machine;
use crate::base::{Time, Warnings};
use crate::formats::perfdata::{
    EventAttr, EventAttrs, RecordStream, Recording, SampleDetail, SampleRecord,
};
use crate::java::metric::JavaMetric;

pub struct PerfFile<'a> {
    recording: &'a Recording,
    facts: Facts,
    survey: Survey,
}

impl<'a> PerfFile<'a> {
    /// How many times a recording is read, from opening it to the end of `run`.
    pub const PASSES: u64 = 2;

    pub fn open(recording: &'a Recording, warnings: &mut Warnings) -> Result<Self> {
        let survey = Survey::of(recording)?;
        warn_of_flaws(recording, warnings);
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

    /// Every change, in time order. They are handed out only once.
    pub fn take_changes(&mut self) -> Vec<(Time, Change)> {
        std::mem::take(&mut self.survey.changes)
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
            reader.read_block(self.recording, &mut queue)?;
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
    fn read_block(&mut self, recording: &Recording, queue: &mut SampleQueue) -> Result<()> {
        self.floors = &self.floors[1..];
        let mut samples = 0;
        let mut has_more = true;
        while has_more && samples < BLOCK_SIZE {
            has_more = self.stream.visit_next(|record| {
                if record.is_sample() {
                    queue.push(&sample_of(&recording.events, &recording.sample(record)?));
                    samples += 1;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// What a record of one of these events says, in the form that every source shares.
pub fn sample_of<'a>(events: &EventAttrs, record: &SampleRecord<'a>) -> Sample<'a> {
    let event = &events.all()[record.event];
    Sample {
        metric: record.event.into(),
        task: Task {
            pid: record.pid,
            tid: record.tid,
        },
        time: record.time,
        weight: event.weight_of(record.period),
        user_ip: record.record.is_from_user().then_some(record.ip),
        kernel_ip: record.record.is_from_kernel().then_some(record.ip),
        kernel_chain: Chain(record.kernel_chain()),
        user_chain: Chain(record.user_chain()),
        is_unwound: event.has_unwound_chains(),
        detail: event
            .java_metric()
            .and_then(|_| SampleDetail::parse(record.raw))
            .unwrap_or_default(),
        copy: StackCopy {
            registers: Registers {
                mask: record.register_mask,
                values: record.registers,
            },
            bytes: record.stack,
            is_full: record.is_stack_copy_full,
        },
    }
}

/// The metric that an event measures, before it has any samples.
pub fn metric_of(event: &EventAttr) -> Metric {
    Metric {
        name: event.name.clone(),
        java: event.java_metric(),
        unit: match event.java_metric() {
            Some(JavaMetric::Wall | JavaMetric::Lock) => Unit::Microseconds,
            Some(JavaMetric::Alloc | JavaMetric::Live) => Unit::Bytes,
            None if event.has_varying_period() => Unit::Counts,
            None => Unit::Samples,
        },
        interval: event.interval(),
        is_cpu_time: event.counter().is_clock(),
        stack_copy_size: event.stack_copy_size().or(event.unwound_copy_size()),
        max_stack: event.max_stack(),
        has_samples: false,
    }
}

fn facts_of(recording: &Recording, survey: &Survey) -> Facts {
    let events = recording.events.all();
    let metrics = events
        .iter()
        .zip(&survey.has_samples)
        .map(|(event, &has_samples)| Metric {
            has_samples,
            ..metric_of(event)
        });

    let mut clock = Clock::default();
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
    Facts {
        metrics: metrics.collect(),
        span: survey.span(),
        processor,
        clock,
        is_from_this_kernel: recording.features.kernel_release().is_none_or(is_ours),
        kernel_start: survey.kernel_start,
        is_live: false,
        is_from_perf: !recording.is_own(),
    }
}

fn warn_of_flaws(recording: &Recording, warnings: &mut Warnings) {
    if recording.is_own() && recording.features.architecture().is_none() {
        warnings.add(
            "jitprof record did not finish this recording, so its last samples are missing. Stop \
             it with Ctrl-C or SIGTERM, and leave room on its disk",
        );
    } else if recording.was_killed {
        warnings.add(
            "perf did not finish this recording, so its last samples are missing. Stop perf with \
             Ctrl-C or SIGTERM",
        );
    }
    if let Some(event) = recording
        .events
        .all()
        .iter()
        .find(|event| event.has_stale_registers())
    {
        warnings.add(format!(
            "{} is a precise event, whose registers are older than its copies of the stack, so \
             callers near the top of a stack can be missing or wrong. Record with -e cycles or -e \
             cpu-clock, without a p",
            event.name
        ));
    }
}
