//! Unwinding what our own samplers deliver, while the program runs.
//!
//! Copying a stack is cheap, and storing it is not. So we unwind each copy as soon as the agent's
//! watermark has passed it, and hand only the call chain to a sink. That of `record` writes a
//! perf.data, and that of `watch` makes a profile for each period.

mod history;
mod java_stacks;
mod running_time;
mod survivors;
mod thread_names;
mod virtual_threads;
mod wall;
mod writer;

use std::collections::VecDeque;
use std::io;

use anyhow::Result;
use history::History;
pub use history::SampleSink;
pub use thread_names::ThreadNames;
pub use virtual_threads::is_virtual;
use writer::SampleWriter;

use crate::analysis::codemap::{CodeMap, SearchPaths};
use crate::analysis::source::SampleQueue;
use crate::base::machine::Machine;
use crate::base::{Pid, Time, Warnings};
use crate::capture::sampler::SamplingPlan;
use crate::formats::perfdata::metric_of;
use crate::model::{Change, Clock, Delivery, Facts, JvmReport, Processor};
use crate::sys::clock;

pub struct LiveStream<Sink> {
    /// Code runs before the agent hears of it, so these samples wait for their dumps to catch up.
    waiting: SampleQueue,
    /// So do these, in time order.
    waiting_reports: VecDeque<JvmReport>,
    writer: SampleWriter<Sink>,
    thread_names: ThreadNames,
    /// What the samplers have told that the user should know.
    pub warnings: Warnings,
}

impl<Sink: SampleSink> LiveStream<Sink> {
    pub fn new(
        plan: SamplingPlan,
        paths: &SearchPaths,
        thread_names: ThreadNames,
        sink: Sink,
    ) -> Result<Self> {
        let map = CodeMap::new(&facts_of(&plan), paths)?;
        Ok(Self {
            waiting: SampleQueue::default(),
            waiting_reports: VecDeque::new(),
            writer: SampleWriter::new(plan, map, History::new(sink)),
            thread_names,
            warnings: Warnings::default(),
        })
    }

    pub fn map(&self) -> &CodeMap {
        &self.writer.map
    }

    pub fn sink(&mut self) -> &mut Sink {
        &mut self.writer.history.sink
    }

    /// What the dumps have told since the last call.
    pub fn take_warnings_of_dumps(&mut self) -> Warnings {
        self.writer.map.markers.clear();
        std::mem::take(&mut self.writer.map.warnings)
    }

    pub fn apply(&mut self, time: Time, change: Change) {
        self.writer.history.add_change(time, change.clone());
        self.writer.map.apply(time, change);
    }

    /// Takes in a delivery, and writes the samples that have waited for long enough. Returns the
    /// time up to which they have.
    pub fn run_round(&mut self, delivery: Delivery) -> io::Result<Time> {
        let known_until = delivery.complete_until;
        self.take_in(delivery)?;

        self.writer.map.open_dumps();
        self.writer.map.follow_dumps(known_until);
        self.take_thread_names();
        let limit = self.writer.map.end_of_waiting(clock::now());
        let limit = limit.min(known_until);
        self.write_until(limit)?;
        self.writer
            .retire_if_due(self.earliest_waiting().min(limit));
        self.writer
            .history
            .sink
            .end_round(&self.writer.map, limit)?;
        Ok(limit)
    }

    /// Whether a sample from before `time` would gain by another round.
    pub fn waits_for_dumps_before(&self, time: Time) -> bool {
        self.earliest_waiting() != Time::NEVER
            && self.writer.map.end_of_waiting(clock::now()) < time
    }

    /// Writes all that is left. No round follows this.
    pub fn finish(&mut self) -> io::Result<()> {
        self.writer.map.finish();
        self.take_thread_names();
        self.write_until(Time::NEVER)?;
        self.writer.finish(&mut self.warnings)
    }

    /// Frees all that is held for a process, whose samples end before `horizon`. A round must have
    /// reached that time.
    pub fn forget_process(&mut self, pid: Pid, horizon: Time) -> io::Result<()> {
        self.thread_names.forget_process(pid);
        self.writer.forget_process(pid, horizon)
    }

    fn take_in(&mut self, mut delivery: Delivery) -> io::Result<()> {
        self.warnings.append(delivery.warnings);
        delivery.changes.sort_by_key(|&(time, _)| time);
        for (time, change) in delivery.changes {
            self.apply(time, change);
        }
        for sample in delivery.samples {
            self.waiting.push_held(sample);
        }
        self.waiting_reports.extend(delivery.reports);
        self.waiting_reports
            .make_contiguous()
            .sort_by_key(|report| report.time);
        for (pid, time) in delivery.events_until {
            self.writer.virtual_threads.set_known_until(pid, time);
        }
        if delivery.lost > 0 {
            self.sink().add_lost(delivery.lost)?;
        }
        Ok(())
    }

    fn take_thread_names(&mut self) {
        for of_jvm in self.writer.map.take_thread_names() {
            for (task, thread) in self.thread_names.identify(of_jvm) {
                self.writer.history.add_whole_name(task, thread);
            }
        }
    }

    /// [`Time::NEVER`] if nothing waits.
    fn earliest_waiting(&self) -> Time {
        let report = self
            .waiting_reports
            .front()
            .map_or(Time::NEVER, |report| report.time);
        report.min(self.waiting.earliest().unwrap_or(Time::NEVER))
    }

    fn write_until(&mut self, limit: Time) -> io::Result<()> {
        while let Some(sample) = self.waiting.pop_until(limit) {
            write_reports_until(sample.time, &mut self.waiting_reports, &mut self.writer)?;
            self.writer.write_sample(&sample)?;
        }
        write_reports_until(limit, &mut self.waiting_reports, &mut self.writer)?;
        self.writer.history.write_changes_until(limit)
    }
}

fn write_reports_until(
    limit: Time,
    reports: &mut VecDeque<JvmReport>,
    writer: &mut SampleWriter<impl SampleSink>,
) -> io::Result<()> {
    let due = reports.partition_point(|report| report.time <= limit);
    reports
        .drain(..due)
        .try_for_each(|report| writer.write_report(report))
}

fn facts_of(plan: &SamplingPlan) -> Facts {
    Facts {
        metrics: plan.recorded_events().all().iter().map(metric_of).collect(),
        span: Time::ORIGIN..Time::NEVER,
        processor: Processor::Known(Machine::HOST),
        clock: Clock {
            is_monotonic: true,
            origin_date: Some(clock::origin_date()),
            from_cycles: None,
        },
        is_from_this_kernel: true,
        kernel_start: None,
        is_live: true,
        is_from_perf: false,
    }
}
