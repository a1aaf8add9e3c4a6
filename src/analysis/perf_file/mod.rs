//! A finished perf.data as a source.
//!
//! A first pass (`first_pass.rs`) collects the changes, so that the code map can answer for any time. The
//! second pass can then take the samples in the order of the file, which is only roughly that of time.

mod deferred;
mod first_pass;
mod flaws;

use std::sync::Arc;

use anyhow::{Result, ensure};
pub use deferred::DeferredChains;
use first_pass::{FirstPass, is_made_up};
use flaws::warn_of_flaws;

use crate::analysis::codemap::{CodeMap, CodeSource, FinishedDumps, SearchPaths};
use crate::analysis::stream::{Sink, Stream};
use crate::base::machine::Machine;
use crate::base::{Time, Warnings};
use crate::formats::perfdata::{Recording, metrics_of};
use crate::model::{Batch, Clock, Processor, SourceInfo};

pub struct PerfFile<'a> {
    recording: &'a Recording,
    pub info: SourceInfo,
    first_pass: FirstPass,
    /// The time of the last sample or change.
    end: Time,
}

impl<'a> PerfFile<'a> {
    /// How many times a recording is read, from opening it to the end of `send_samples`.
    pub const PASSES: u64 = 2;

    pub fn open(recording: &'a Recording, warnings: &mut Warnings) -> Result<Self> {
        let file = Self::open_even_if_empty(recording, warnings)?;
        // perf writes only when a buffer fills, so the usual advice for no samples is of no use.
        let is_from_killed_perf = recording.was_killed && !recording.is_own();
        ensure!(
            !is_from_killed_perf || file.first_pass.has_samples.contains(&true),
            "it holds no samples, because perf has not written those that it took. Record again, \
             and let perf finish"
        );
        Ok(file)
    }

    /// For a caller that copies a recording, and so has a use for one without samples.
    pub fn open_even_if_empty(recording: &'a Recording, warnings: &mut Warnings) -> Result<Self> {
        let first_pass = FirstPass::of(recording)?;
        warn_of_flaws(recording, &first_pass, warnings);
        let info = info_of(recording, &first_pass);
        Ok(Self {
            recording,
            end: info.span.end,
            info,
            first_pass,
        })
    }

    pub fn into_deferred_chains(self) -> DeferredChains {
        self.first_pass.deferred_chains
    }

    /// A map with every change and every dump, which answers for any sample in any order.
    pub fn whole_map(&self, paths: &SearchPaths) -> Result<CodeMap> {
        let mut map = CodeMap::new(&self.info, paths);
        for (time, change) in &self.first_pass.changes {
            map.apply(*time, change.clone());
        }
        let mut tasks: Vec<_> = self.first_pass.sampled_tasks.iter().copied().collect();
        tasks.sort_unstable_by_key(|task| (task.tid, task.pid));
        for task in tasks {
            map.processes.identify(task, Time::ORIGIN);
        }
        FinishedDumps::new(&self.info, paths)?.update(&mut map)?;
        Ok(map)
    }

    /// A stream that has had every change, and is ready for [`Self::send_samples`].
    pub fn start_stream<S: Sink>(&mut self, paths: &SearchPaths, sink: S) -> Result<Stream<S>> {
        let dumps = FinishedDumps::new(&self.info, paths)?;
        let mut stream = Stream::new(&self.info, paths, dumps, sink);
        for (time, change) in std::mem::take(&mut self.first_pass.changes) {
            self.end = self.end.max(time);
            stream.add_change(time, change);
        }
        Ok(stream)
    }

    pub fn send_samples(&self, stream: &mut Stream<impl Sink>) -> Result<()> {
        stream.run_round(Batch {
            complete_until: Time::NEVER,
            ..Batch::default()
        })?;
        let events = &self.recording.events;
        self.recording.visit_records(|record| {
            if record.is_sample() {
                let stored = self.recording.sample(record)?;
                let mut sample = self
                    .first_pass
                    .deferred_chains
                    .whole_sample(events, &stored);
                if events.all()[stored.event].has_fields_in_raw_data() {
                    sample.task = self.first_pass.task_of_wait(sample.task);
                }
                if is_made_up(sample.time) {
                    (sample.is_sum, sample.time) = (true, self.end);
                }
                stream.add_sample(&sample)?;
            }
            Ok(())
        })
    }
}

fn info_of(recording: &Recording, first_pass: &FirstPass) -> SourceInfo {
    let events = recording.events.all();
    let mut clock = Clock {
        origin_date: recording.features.origin_date(),
        ..Clock::default()
    };
    if events.iter().all(|event| event.has_times()) {
        clock.is_monotonic = events.iter().all(|event| event.is_monotonic());
        if let Some(conversion) = first_pass.time_conversion {
            clock.from_cycles = Some(Arc::new(move |cycles| conversion.convert(cycles)));
        }
    }
    let processor = match recording.features.architecture() {
        Some(name) => Machine::from_name(name).map_or(Processor::Unsupported, Processor::Known),
        None => Processor::Unstated,
    };
    let is_ours = |release| nix::sys::utsname::uname().is_ok_and(|ours| ours.release() == release);
    // The samples of an idle JVM, or of its locks, may lie in a small part of the time.
    let stated = recording.features.sample_time();
    let spans = stated.filter(|_| recording.is_own()).into_iter();
    let span = spans
        .chain(first_pass.span.clone())
        .reduce(|first, second| first.start.min(second.start)..first.end.max(second.end))
        .unwrap_or(Time::ORIGIN..Time::ORIGIN.next());
    SourceInfo {
        metrics: metrics_of(events, &first_pass.has_samples),
        span,
        processor,
        clock,
        is_from_this_kernel: recording.features.kernel_release().is_none_or(is_ours),
        is_own: recording.is_own(),
        kernel_start: first_pass.kernel_start,
        wall_clock: None,
    }
}
