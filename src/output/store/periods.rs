//! The sink that names stacks, and adds them up in a profile for each JVM and period.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::labels::JvmLabels;
use super::spans::{PeriodSpans, too_many_spans};
use crate::analysis::aggregate::{SampleTree, TreeNamer};
use crate::analysis::codemap::{CodeMap, TaskIds};
use crate::analysis::stream::Sink;
use crate::analysis::symbols::{KernelNamer, LinesWanted, Naming, Symbols};
use crate::analysis::unwind::Step;
use crate::base::table::Table;
use crate::base::{Pid, Time, Warnings};
use crate::model::profile::{Filter, Profile, ProfileBuilder, Span, ThreadNumber, Timing};
use crate::model::{Event, JvmFacts, Metric, MetricId, Sample, SourceInfo, Thread};
use crate::sys::clock;

/// Two readings of the clocks never quite agree. A greater difference than this means that someone
/// has set the date.
const LEAST_CLOCK_STEP: Duration = Duration::from_secs(1);

/// A step can stand for 256 frames, so only this many are named before the JVM is charged for them.
const MOST_UNNAMED_STEPS: usize = 16 << 10;

/// What one JVM has done in one period.
pub struct Period {
    pub labels: Arc<JvmLabels>,
    /// When the period began, after the Unix epoch.
    pub date: Duration,
    pub length: Duration,
    /// The events that this JVM has, each with its number in the profile.
    pub events: Vec<(&'static Event, MetricId)>,
    pub profile: Profile,
}

struct WatchedJvm {
    labels: Arc<JvmLabels>,
    events: Vec<(&'static Event, MetricId)>,
    /// When the JVM's sampling ended. No period goes beyond that.
    end: Time,
    has_warned_of_spans: bool,
    current: OpenPeriod,
}

struct OpenPeriod {
    span: Range<Time>,
    builder: ProfileBuilder,
    /// The samples of the current round, which `builder` does not have yet.
    unnamed: SampleTree,
    unnamed_steps: usize,
    /// Threads with the same name become one thread of the profile.
    threads: FxHashMap<String, ThreadNumber>,
    facts: Vec<JvmFacts>,
    spans: PeriodSpans,
}

impl OpenPeriod {
    fn new(start: Time, length: Duration, metrics: &Table<MetricId, Metric>) -> Self {
        let span = start..start + length;
        let filter = Filter::default();
        Self {
            builder: ProfileBuilder::new(metrics.clone(), span.clone(), filter, Timing::None),
            span,
            unnamed: SampleTree::default(),
            unnamed_steps: 0,
            threads: FxHashMap::default(),
            facts: Vec::new(),
            spans: PeriodSpans::default(),
        }
    }

    /// The map may retire code after each round, so no sample stays unnamed for longer.
    fn name_samples(&mut self, pid: Pid, map: &CodeMap, symbols: &mut Symbols) {
        if std::mem::take(&mut self.unnamed_steps) == 0 {
            return;
        }
        let before = self.memory();
        let (stacks, bins) = std::mem::take(&mut self.unnamed).finish();
        let namer = TreeNamer::new(&stacks, &bins, map, symbols);
        namer.add_all(&mut self.builder, symbols.table(), bins, |_, _| {});
        if let Some(budget) = map.budgets.of(pid) {
            budget.charge_memory(self.memory() - before);
        }
    }

    fn memory(&self) -> usize {
        self.builder.profile().memory() + self.spans.memory()
    }
}

fn memory_of_thread(name: &str) -> usize {
    2 * (size_of::<Thread>() + name.len())
}

pub struct Periods {
    metrics: Table<MetricId, Metric>,
    length: Duration,
    origin_date: Duration,
    jvms: FxHashMap<Pid, WatchedJvm>,
    /// The watcher takes `finished` and `lost_samples` after each round.
    pub finished: Vec<Period>,
    pub lost_samples: u64,
    symbols: Symbols,
}

impl Periods {
    pub fn new(info: &SourceInfo, length: Duration, kernel: KernelNamer) -> Self {
        let naming = Naming {
            inlines: true,
            lines: LinesWanted::OfGeneratedCode,
            ..Naming::default()
        };
        Self {
            metrics: info.metrics.clone(),
            length,
            origin_date: clock::origin_date(),
            jvms: FxHashMap::default(),
            finished: Vec::new(),
            lost_samples: 0,
            symbols: Symbols::new(naming, kernel, info),
        }
    }

    /// The JVM's first period starts now.
    pub fn add_jvm(&mut self, labels: Arc<JvmLabels>, events: Vec<(&'static Event, MetricId)>) {
        let jvm = WatchedJvm {
            labels,
            events,
            end: Time::NEVER,
            has_warned_of_spans: false,
            current: OpenPeriod::new(clock::now(), self.length, &self.metrics),
        };
        self.jvms.insert(jvm.labels.pid, jvm);
    }

    /// They count for the JVM's current period.
    pub fn add_facts(&mut self, facts: JvmFacts) {
        if let Some(jvm) = self.jvms.get_mut(&Pid(facts.pid)) {
            facts.add_to(&mut jvm.current.facts);
        }
    }

    /// They count for their JVM's current period, and for those that this round has finished.
    pub fn add_spans(&mut self, spans: Vec<Span>) {
        for span in spans {
            for Period {
                labels, profile, ..
            } in &mut self.finished
            {
                if labels.pid == span.task.pid && span.time.start < profile.span.end {
                    profile.spans.push(span.clone());
                }
            }
            if let Some(jvm) = self.jvms.get_mut(&span.task.pid) {
                jvm.current.spans.add(span);
            }
        }
    }

    pub fn set_end(&mut self, pid: Pid, end: Time) {
        if let Some(jvm) = self.jvms.get_mut(&pid) {
            jvm.end = end;
        }
    }

    /// Finishes the JVM's last period.
    pub fn remove_jvm(&mut self, pid: Pid) {
        self.finish_period(pid);
        self.jvms.remove(&pid);
    }

    /// Finishes the periods that have ended by `time`. The last one stays open for stragglers.
    fn advance(&mut self, map: &CodeMap, pid: Pid, time: Time) {
        while let Some(jvm) = self.jvms.get_mut(&pid)
            && jvm.current.span.end <= time
            && jvm.current.span.end < jvm.end
        {
            jvm.current.name_samples(pid, map, &mut self.symbols);
            self.finish_period(pid);
        }
    }

    /// The next period starts where this one ends.
    fn finish_period(&mut self, pid: Pid) {
        let Some(jvm) = self.jvms.get_mut(&pid) else {
            return;
        };
        let Range { start, end } = jvm.current.span;
        let next = OpenPeriod {
            spans: jvm.current.spans.for_period_from(end),
            ..OpenPeriod::new(end, self.length, &self.metrics)
        };
        let period = std::mem::replace(&mut jvm.current, next);
        let mut warnings = Warnings::default();
        if period.spans.is_incomplete && !std::mem::replace(&mut jvm.has_warned_of_spans, true) {
            warnings.add(too_many_spans(pid));
        }

        let origin_date = clock::origin_date();
        if origin_date.abs_diff(self.origin_date) > LEAST_CLOCK_STEP {
            self.origin_date = origin_date;
        }
        self.finished.push(Period {
            labels: Arc::clone(&jvm.labels),
            date: self.origin_date + start.since(Time::ORIGIN),
            length: end.min(jvm.end).since(start),
            events: jvm.events.clone(),
            profile: Profile {
                jvms: period.facts,
                spans: period.spans.ended.into(),
                warnings,
                ..period.builder.finish()
            },
        });
    }
}

impl Sink for Periods {
    fn add_sample(
        &mut self,
        map: &CodeMap,
        ids: TaskIds,
        sample: &Sample,
        steps: &[Step],
    ) -> io::Result<()> {
        self.advance(map, sample.task.pid, sample.time);
        let Some(jvm) = self.jvms.get_mut(&sample.task.pid) else {
            return Ok(());
        };
        let OpenPeriod {
            span,
            builder,
            unnamed,
            unnamed_steps,
            threads,
            spans,
            ..
        } = &mut jvm.current;
        let thread = map.processes.thread(ids.thread);
        let number = threads.entry(thread.name.clone());
        let number = *number.or_insert_with(|| {
            if let Some(budget) = map.budgets.of(sample.task.pid) {
                budget.charge_memory(memory_of_thread(&thread.name));
            }
            builder.add_thread(thread.clone())
        });
        let sample = &Sample {
            spans: spans.admit(sample.spans),
            ..*sample
        };
        unnamed.add(ids.process, number, span.start, sample, steps);
        *unnamed_steps += 1 + steps.len();
        if *unnamed_steps > MOST_UNNAMED_STEPS {
            jvm.current
                .name_samples(sample.task.pid, map, &mut self.symbols);
        }
        Ok(())
    }

    fn add_lost(&mut self, count: u64) -> io::Result<()> {
        self.lost_samples = self.lost_samples.saturating_add(count);
        Ok(())
    }

    fn end_round(&mut self, map: &CodeMap, limit: Time) -> io::Result<()> {
        for (&pid, jvm) in self
            .jvms
            .iter_mut()
            .filter(|(_, jvm)| jvm.current.unnamed_steps > 0)
        {
            let _meter = map.budgets.meter(pid, Duration::ZERO);
            jvm.current.name_samples(pid, map, &mut self.symbols);
        }
        for pid in self.jvms.keys().copied().collect::<Vec<_>>() {
            self.advance(map, pid, limit.min(clock::now()));
        }
        for jvm in self.jvms.values_mut() {
            jvm.current.spans.forget_unsampled(limit.min(clock::now()));
        }
        Ok(())
    }

    fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        let charged = self.jvms.iter().filter(|&(&pid, _)| is_charged(pid));
        charged
            .map(|(_, jvm)| {
                jvm.current.memory()
                    + jvm
                        .current
                        .threads
                        .keys()
                        .map(|name| memory_of_thread(name))
                        .sum::<usize>()
            })
            .sum()
    }

    fn forget_code(&mut self, map: &CodeMap) {
        // The table would grow with all the code that there ever was.
        self.symbols.take_table(map);
        for jvm in self.jvms.values_mut() {
            jvm.current.builder.forget_frame_ids();
        }
    }
}
