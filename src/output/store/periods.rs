//! The sink that names stacks, and adds them up in a profile for each JVM and period.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::labels::JvmLabels;
use crate::analysis::codemap::{CodeMap, ProcessId};
use crate::analysis::stream::{SampleSink, is_virtual};
use crate::analysis::symbols::{KernelNamer, LinesWanted, NamedStack, Naming, Symbols};
use crate::analysis::unwind::{Step, Unwinder};
use crate::base::table::Table;
use crate::base::{Address, Pid, Tid, Time};
use crate::formats::period_name::WatchedEvent;
use crate::model::profile::{
    Amount, Filter, Observation, Profile, ProfileBuilder, ThreadNumber, Timing,
};
use crate::model::{Chain, Change, Metric, MetricId, Sample, StackCopy, Thread};
use crate::sys::{clock, kernel};

/// Two readings of the clocks never quite agree. A greater difference than this means that someone
/// has set the date.
const LEAST_CLOCK_STEP: Duration = Duration::from_secs(1);

/// What one JVM has done in one period.
pub struct Period {
    pub labels: Arc<JvmLabels>,
    /// When it began, after the Unix epoch.
    pub date: Duration,
    pub length: Duration,
    /// The events that this JVM has, each with its number in the profile.
    pub events: Vec<(WatchedEvent, MetricId)>,
    pub profile: Profile,
}

struct WatchedJvm {
    labels: Arc<JvmLabels>,
    events: Vec<(WatchedEvent, MetricId)>,
    thread_names: FxHashMap<Tid, String>,
    /// When its sampling has ended. No period goes beyond that.
    end: Time,
    current: OpenPeriod,
}

struct OpenPeriod {
    span: Range<Time>,
    builder: ProfileBuilder,
    /// Threads of one name are one thread of the profile.
    threads: FxHashMap<String, ThreadNumber>,
}

impl OpenPeriod {
    fn new(start: Time, length: Duration, metrics: &Table<MetricId, Metric>) -> Self {
        let span = start..start + length;
        let filter = Filter::default();
        Self {
            builder: ProfileBuilder::new(metrics.clone(), span.clone(), filter, Timing::None),
            span,
            threads: FxHashMap::default(),
        }
    }
}

pub struct Periods {
    metrics: Table<MetricId, Metric>,
    length: Duration,
    origin_date: Duration,
    jvms: FxHashMap<Pid, WatchedJvm>,
    /// These two are for the watcher to take.
    pub finished: Vec<Period>,
    pub lost_samples: u64,
    unwinder: Unwinder,
    symbols: Symbols,
    /// These three are the current sample's, and are kept for their memory.
    words: Vec<u8>,
    steps: Vec<Step>,
    stack: NamedStack,
}

impl Periods {
    pub fn new(
        metrics: Table<MetricId, Metric>,
        length: Duration,
        has_kernel_frames: bool,
    ) -> Self {
        let mut kernel = KernelNamer::default();
        if has_kernel_frames && let Some(start) = kernel::code_start() {
            kernel = KernelNamer::fetch();
            kernel.expect_start(start);
        }
        let naming = Naming {
            inlines: true,
            lines: LinesWanted::OfGeneratedCode,
            ..Naming::default()
        };
        Self {
            metrics,
            length,
            origin_date: clock::origin_date(),
            jvms: FxHashMap::default(),
            finished: Vec::new(),
            lost_samples: 0,
            unwinder: Unwinder::default(),
            symbols: Symbols::new(naming, kernel),
            words: Vec::new(),
            steps: Vec::new(),
            stack: NamedStack::default(),
        }
    }

    /// Its first period starts now.
    pub fn add_jvm(&mut self, labels: Arc<JvmLabels>, events: Vec<(WatchedEvent, MetricId)>) {
        let jvm = WatchedJvm {
            labels,
            events,
            thread_names: FxHashMap::default(),
            end: Time::NEVER,
            current: OpenPeriod::new(clock::now(), self.length, &self.metrics),
        };
        self.jvms.insert(jvm.labels.pid, jvm);
    }

    pub fn set_end(&mut self, pid: Pid, end: Time) {
        if let Some(jvm) = self.jvms.get_mut(&pid) {
            jvm.end = end;
        }
    }

    /// Finishes its last period.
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
            // A thread can end without our hearing of it, but the map then does not know it either.
            jvm.thread_names
                .retain(|&tid, _| is_virtual(tid) || map.processes.thread_at(tid, time).is_some());
            self.finish_period(pid);
        }
    }

    /// The next period starts where this one ends.
    fn finish_period(&mut self, pid: Pid) {
        let Some(jvm) = self.jvms.get_mut(&pid) else {
            return;
        };
        let Range { start, end } = jvm.current.span;
        let next = OpenPeriod::new(end, self.length, &self.metrics);
        let period = std::mem::replace(&mut jvm.current, next);

        let origin_date = clock::origin_date();
        if origin_date.abs_diff(self.origin_date) > LEAST_CLOCK_STEP {
            self.origin_date = origin_date;
        }
        self.finished.push(Period {
            labels: Arc::clone(&jvm.labels),
            date: self.origin_date + start.since(Time::ORIGIN),
            length: end.min(jvm.end).since(start),
            events: jvm.events.clone(),
            profile: period.builder.finish(),
        });
    }

    /// Fills `self.stack`, as a report would from a recording that had this chain.
    fn name_stack(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        chain: &[Address],
    ) {
        self.words.clear();
        self.words
            .extend(chain.iter().flat_map(|address| address.0.to_le_bytes()));
        let stored = Sample {
            user_chain: Chain(&self.words),
            is_unwound: true,
            copy: StackCopy::default(),
            ..*sample
        };
        self.unwinder
            .resolve_chain(map, process, &stored, &mut self.steps);
        self.symbols
            .name(map, process, &stored, &self.steps, &mut self.stack);
    }
}

impl SampleSink for Periods {
    fn write_change(&mut self, _time: Time, change: &Change) -> io::Result<()> {
        let Some(jvm) = self.jvms.get_mut(&change.pid()) else {
            return Ok(());
        };
        let names = &mut jvm.thread_names;
        match change {
            Change::Rename { task, name } => {
                names.insert(task.tid, name.clone());
            }
            Change::Fork { child, parent, .. } => {
                let inherited = names.get(&parent.tid).cloned().unwrap_or_default();
                names.insert(child.tid, inherited);
            }
            // A real thread keeps its name for its stragglers.
            Change::Exit(task) if is_virtual(task.tid) => {
                names.remove(&task.tid);
            }
            _ => {}
        }
        Ok(())
    }

    fn write_sample(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        user_chain: &[Address],
    ) -> io::Result<()> {
        self.advance(map, sample.task.pid, sample.time);
        self.name_stack(map, process, sample, user_chain);
        let Some(jvm) = self.jvms.get_mut(&sample.task.pid) else {
            return Ok(());
        };
        let OpenPeriod {
            builder, threads, ..
        } = &mut jvm.current;
        let name = jvm.thread_names.get(&sample.task.tid);
        let thread = threads
            .entry(name.cloned().unwrap_or_default())
            .or_insert_with_key(|name| {
                builder.add_thread(Thread {
                    task: sample.task,
                    name: name.clone(),
                })
            });
        let observation = Observation {
            metric: sample.metric,
            thread: *thread,
            time: sample.time,
            amount: Amount {
                samples: 1,
                weight: sample.weight,
                thousandths: sample.detail.thousandths,
            },
        };
        builder.add(observation, self.symbols.table(), &self.stack.frames);
        Ok(())
    }

    fn add_lost(&mut self, count: u64) -> io::Result<()> {
        self.lost_samples = self.lost_samples.saturating_add(count);
        Ok(())
    }

    fn end_round(&mut self, map: &CodeMap, limit: Time) -> io::Result<()> {
        for pid in self.jvms.keys().copied().collect::<Vec<_>>() {
            self.advance(map, pid, limit);
        }
        Ok(())
    }

    fn forget_code(&mut self, map: &CodeMap) {
        self.symbols.forget_frames(map);
        for jvm in self.jvms.values_mut() {
            jvm.current.builder.forget_frame_ids();
        }
    }
}
