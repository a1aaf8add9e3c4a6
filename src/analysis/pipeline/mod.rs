//! The way of a sample: from its source, through the code map, the unwinder and the symbols, into
//! a profile.

mod chosen_time;
mod tally;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
pub use chosen_time::{ChosenTime, Extent};
use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, SearchPaths, ThreadId};
use crate::analysis::jit::{CodeHits, RecordedCode};
use crate::analysis::source::{Event, SampleQueue, Source};
use crate::analysis::symbols::{NamedStack, Symbols};
use crate::analysis::unwind::{Step, Unwinder, mark_cuts, unname_reused_code};
use crate::base::table::Table;
use crate::base::{Pid, Time, Warnings};
use crate::model::profile::{
    Amount, Filter, Observation, Profile, ProfileBuilder, ThreadNumber, Timing,
};
use crate::model::{Change, Facts, Marker, Metric, MetricId, Sample, explain_losses, is_made_up};
use tally::Tally;

/// Which samples are wanted, and what the profile is to know of them.
#[derive(Clone)]
pub struct ProfileRequest {
    pub metrics: Vec<MetricId>,
    pub span: Range<Time>,
    /// If there are any, only the samples of these processes.
    pub pids: Vec<Pid>,
    pub filter: Filter,
    pub timing: Timing,
    pub paths: SearchPaths,
    pub wants_code: bool,
}

#[cfg(any(test, feature = "_fuzzing"))]
impl ProfileRequest {
    pub fn for_all(metrics: &Table<MetricId, Metric>, span: &Range<Time>, timing: Timing) -> Self {
        Self {
            metrics: metrics.keys().collect(),
            span: span.clone(),
            pids: Vec::new(),
            filter: Filter::default(),
            timing,
            paths: SearchPaths::default(),
            wants_code: false,
        }
    }
}

/// The profile, and the code in which the samples of its first metric were.
pub struct Outcome {
    pub profile: Profile,
    /// Only if the request has asked for it.
    pub code: Option<RecordedCode>,
}

pub fn make_profile(
    source: &mut dyn Source,
    request: ProfileRequest,
    symbols: Symbols,
) -> Result<Outcome> {
    let mut pipeline = Pipeline::new(source.facts(), request, symbols)?;
    source.run(&mut |event| pipeline.receive(event))?;
    Ok(pipeline.finish())
}

const MADE_UP_TIMES: &str = "perf has added up off-CPU time over the whole recording. Those sums \
                             are all shown at the start, and --from and --to leave none of them \
                             out";

/// Whether a sample's time is that at which it was taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Known,
    Unknown,
}

struct Pipeline {
    request: ProfileRequest,
    chosen_time: ChosenTime,
    metrics: Table<MetricId, Metric>,
    is_from_perf: bool,
    origin_date: Option<Duration>,
    has_had_samples: bool,
    /// The end of the recording, or its latest change if that is later.
    last_moment: Time,
    has_made_up_times: bool,
    /// Code runs before the agent hears of it, so these samples wait for their dumps to catch up.
    waiting: SampleQueue,
    map: CodeMap,
    unwinder: Unwinder,
    symbols: Symbols,
    builder: ProfileBuilder,
    threads: FxHashMap<ThreadId, ThreadNumber>,
    tallies: Table<MetricId, Tally>,
    markers: Vec<Marker>,
    hits: CodeHits,
    /// These two are the current sample's, and are kept for their memory.
    steps: Vec<Step>,
    stack: NamedStack,
}

impl Pipeline {
    fn new(facts: &Facts, request: ProfileRequest, symbols: Symbols) -> Result<Self> {
        let metrics = facts.metrics.clone();
        let filter = request.filter.clone();
        Ok(Self {
            map: CodeMap::new(facts, &request.paths)?,
            builder: ProfileBuilder::new(
                metrics.clone(),
                request.span.clone(),
                filter,
                request.timing,
            ),
            tallies: metrics.iter().map(|_| Tally::default()).collect(),
            chosen_time: ChosenTime::new(&request.span, &facts.span),
            request,
            metrics,
            is_from_perf: facts.is_from_perf,
            origin_date: facts.clock.origin_date,
            has_had_samples: false,
            last_moment: facts.span.end,
            has_made_up_times: false,
            waiting: SampleQueue::default(),
            unwinder: Unwinder::default(),
            symbols,
            threads: FxHashMap::default(),
            markers: Vec::new(),
            hits: CodeHits::default(),
            steps: Vec::new(),
            stack: NamedStack::default(),
        })
    }

    fn receive(&mut self, event: Event) {
        match event {
            Event::Change { time, change } => self.apply(time, change),
            Event::Sample(sample) => self.admit(&sample),
            Event::Marker(marker) => self.markers.push(marker),
            Event::Progress(now) => self.catch_up(now),
        }
    }

    /// The sample, with the metric and the weight by which it counts in the profile.
    fn wanted_part_of<'a>(&self, sample: &Sample<'a>) -> Option<Sample<'a>> {
        let ProfileRequest { metrics, pids, .. } = &self.request;
        let sum = self.metrics[sample.metric].part_of;
        let wanted_sum = sum.filter(|sum| metrics.contains(sum));
        let metric = wanted_sum.unwrap_or(sample.metric);
        let is_wanted =
            metrics.contains(&metric) && (pids.is_empty() || pids.contains(&sample.task.pid));
        if !is_wanted {
            return None;
        }
        let weight = if is_made_up(sample.time) {
            sample.weight
        } else {
            let extent = Extent::of_own(&self.metrics[metric]);
            self.chosen_time
                .weight_of(sample.time, sample.weight, extent)?
        };
        Some(Sample {
            metric,
            weight,
            ..*sample
        })
    }

    fn admit(&mut self, sample: &Sample) {
        let Some(sample) = &self.wanted_part_of(sample) else {
            return;
        };
        self.map.open_dumps();
        if !std::mem::replace(&mut self.has_had_samples, true) {
            self.symbols.read_ahead(&self.map);
        }
        if is_made_up(sample.time) {
            // Its thread and its libraries are taken to be those that the recording ends with.
            let time = self.last_moment;
            self.has_made_up_times = true;
            self.add_to_profile(&Sample { time, ..*sample }, Moment::Unknown);
        } else if self.waiting.is_empty() && sample.time <= self.map.complete_until() {
            self.add_to_profile(sample, Moment::Known);
        } else {
            self.waiting.push(sample);
        }
    }

    /// This is the way itself.
    fn add_to_profile(&mut self, sample: &Sample, moment: Moment) {
        let ids = self.map.processes.identify(sample.task, sample.time);
        let thread = self.number_of(ids.thread);
        if !self.builder.wants_thread(thread) {
            return;
        }
        self.unwinder
            .unwind(&self.map, ids.process, sample, &mut self.steps);
        mark_cuts(
            sample,
            self.metrics[sample.metric].max_stack,
            &mut self.steps,
        );
        self.unwinder
            .add_caller_of_leaf(&self.map, ids.process, sample, &mut self.steps);
        if moment == Moment::Unknown {
            unname_reused_code(&self.map, ids.process, &mut self.steps);
        }
        self.symbols
            .name(&self.map, ids.process, sample, &self.steps, &mut self.stack);

        let amount = Amount {
            samples: 1,
            weight: sample.weight,
            thousandths: sample.detail.thousandths,
        };
        let observation = Observation {
            metric: sample.metric,
            thread,
            time: match moment {
                Moment::Known => self.chosen_time.moment_of(sample.time),
                Moment::Unknown => self.request.span.start,
            },
            amount,
        };
        let table = self.symbols.table();
        if self.builder.add(observation, table, &self.stack.frames) {
            let is_jvm = self.map.has_jvm(ids.process);
            self.tallies[sample.metric].count(thread, is_jvm, &self.stack, table);
            if self.request.wants_code && sample.metric == self.request.metrics[0] {
                self.hits
                    .add(sample, self.metrics[sample.metric].unit, &self.steps);
            }
        }
    }

    fn number_of(&mut self, thread: ThreadId) -> ThreadNumber {
        let add = || {
            self.builder
                .add_thread(self.map.processes.thread(thread).clone())
        };
        *self.threads.entry(thread).or_insert_with(add)
    }

    fn apply(&mut self, time: Time, change: Change) {
        self.last_moment = self.last_moment.max(time);
        let renamed = change.renamed_task();
        self.map.apply(time, change);
        if let Some(task) = renamed
            && let Some(id) = self.map.processes.thread_at(task.tid, time)
            && let Some(&number) = self.threads.get(&id)
        {
            self.builder
                .update_thread(number, self.map.processes.thread(id).clone());
        }
    }

    /// Reads what the dumps have gained, lets the samples go on that they now cover, and forgets
    /// the code that no sample can hit any more.
    fn catch_up(&mut self, now: Time) {
        self.map.open_dumps();
        self.map.follow_dumps(now);
        self.release_until(self.map.end_of_waiting(now));

        let horizon = self.waiting.earliest().unwrap_or(now).min(now);
        if self.map.retire_if_due(horizon) {
            self.unwinder.forget_code();
            self.symbols.forget_frames(&self.map);
            self.builder.forget_frame_ids();
            self.threads
                .retain(|&id, _| self.map.processes.has_thread(id));
        }
    }

    fn release_until(&mut self, limit: Time) {
        let mut waiting = std::mem::take(&mut self.waiting);
        while let Some(sample) = waiting.pop_until(limit) {
            self.add_to_profile(&sample, Moment::Known);
        }
        self.waiting = waiting;
    }

    fn finish(mut self) -> Outcome {
        self.map.finish();
        self.release_until(Time::NEVER);

        let mut profile = self.builder.finish();
        profile.origin_date = self.origin_date;
        profile.markers = self.markers;
        profile.markers.append(&mut self.map.markers);

        let warnings = &mut profile.warnings;
        warnings.append(std::mem::take(&mut self.map.warnings));
        explain_losses(&profile.markers, self.is_from_perf, warnings);
        if self.has_made_up_times {
            warnings.add(MADE_UP_TIMES);
        }
        for (metric, tally) in self.metrics.iter().zip(&self.tallies) {
            let mut flaws = Warnings::default();
            tally.explain(metric, self.map.has_any_jvm(), &mut flaws);
            for flaw in flaws.iter() {
                if self.request.metrics.len() > 1 {
                    warnings.add(format!("{}: {flaw}", metric.name));
                } else {
                    warnings.add(flaw);
                }
            }
        }
        self.symbols.explain(&self.map, warnings);

        let ProfileRequest {
            wants_code, pids, ..
        } = self.request;
        let start = profile.span.start;
        let code =
            wants_code.then(|| RecordedCode::new(self.map, self.symbols, self.hits, pids, start));
        Outcome { profile, code }
    }
}
