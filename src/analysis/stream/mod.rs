//! The way of every sample: wait until the code map has its code, unwind it, and hand it to a sink.
//!
//! `update`, `record` and `watch` differ only in what feeds the stream and in its [`Sink`]. Code runs
//! before the map hears of it, so the samples of a running JVM come in batches, and wait. Those of a
//! finished recording need not.

mod changes;
mod java_stacks;
mod jvm_updates;
mod queue;
mod running_time;
mod sink;
mod survivors;
#[cfg(test)]
mod tests;
mod virtual_threads;
mod wall;

use std::io;
use std::time::Duration;

use changes::PendingChanges;
use jvm_updates::JvmState;
use queue::{SampleQueue, TimeQueue};
pub use sink::Sink;

use crate::analysis::codemap::{CodeMap, CodeSource, ProcessId, SearchPaths};
use crate::analysis::unwind::{Step, Unwinder, mark_cuts, unname_reused_code};
use crate::base::table::Table;
use crate::base::{Pid, Time, Warnings};
use crate::model::{
    Batch, ChainKind, Change, JvmUpdate, Metric, MetricId, Sample, SourceInfo, Task,
};

/// A sample waits for its code for at most this long. The map then names no method that it cannot
/// vouch for.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

pub struct Stream<S> {
    pub map: CodeMap,
    pub sink: S,
    /// What the samplers have told that the user should know.
    pub warnings: Warnings,
    /// Some sample has gone on before the map had its code, which may have come since.
    pub has_given_up_waiting: bool,
    metrics: Table<MetricId, Metric>,
    code_source: Box<dyn CodeSource>,
    /// The map has all code that ran up to this time.
    code_until: Time,
    waiting_samples: SampleQueue,
    waiting_updates: TimeQueue<JvmUpdate>,
    changes: PendingChanges,
    jvms: JvmState,
    unwinder: Unwinder,
    /// The stack of the current sample. It is a field so that its memory is reused.
    steps: Vec<Step>,
}

impl<S: Sink> Stream<S> {
    pub fn new(
        info: &SourceInfo,
        paths: &SearchPaths,
        code_source: impl CodeSource + 'static,
        sink: S,
    ) -> Self {
        Self {
            map: CodeMap::new(info, paths),
            sink,
            warnings: Warnings::default(),
            has_given_up_waiting: false,
            metrics: info.metrics.clone(),
            code_source: Box::new(code_source),
            code_until: Time::ORIGIN,
            waiting_samples: SampleQueue::default(),
            waiting_updates: TimeQueue::default(),
            changes: PendingChanges::default(),
            jvms: JvmState::new(info.wall_clock),
            unwinder: Unwinder::default(),
            steps: Vec::new(),
        }
    }

    /// The map has the change at once, and the sink when the samples before it have gone.
    pub fn add_change(&mut self, time: Time, change: Change) {
        self.changes.add(time, change.clone());
        self.map.apply(time, change);
    }

    /// Takes in a batch, brings the map up to date, and passes on the samples whose wait is over.
    /// Returns the time up to which it is.
    pub fn run_round(&mut self, batch: Batch) -> io::Result<Time> {
        let now = batch.complete_until;
        self.take_in(batch)?;
        self.code_until = self.code_source.update(&mut self.map, now);
        let limit = self.end_of_waiting(now).min(now);
        self.release_until(limit)?;
        Ok(limit)
    }

    /// Unwinds a sample whose wait is over, and hands it to the sink.
    pub fn add_sample(&mut self, sample: &Sample) -> io::Result<()> {
        let is_wanted = self.metrics.get(sample.metric).is_some() && self.sink.wants(sample);
        let running_time = self.jvms.running_time_of(sample);
        if !is_wanted && running_time.is_none() {
            return Ok(());
        }

        let mut sample = *sample;
        self.unwind(&sample);
        if sample.has_stack_copy() {
            sample.chain_kind = ChainKind::Unwound;
            sample.task = self.complete_virtual_thread(sample.task, sample.time);
        }
        if is_wanted {
            self.pass_on(&sample)?;
        }
        running_time.map_or(Ok(()), |elapsed| self.add_running_time(&sample, elapsed))
    }

    /// Whether a sample from before `time` would gain by another round.
    pub fn waits_for_code_before(&self, time: Time, now: Time) -> bool {
        self.earliest_waiting() != Time::NEVER && self.end_of_waiting(now) < time
    }

    /// Passes on all that is left. No round follows this.
    pub fn finish(&mut self) -> io::Result<()> {
        self.code_source.finish(&mut self.map);
        self.code_until = Time::NEVER;
        self.release_until(Time::NEVER)?;
        self.finish_jvms()
    }

    /// Frees the code that no sample from `horizon` on can hit, if there is enough of it. The sink must
    /// hold no steps.
    pub fn retire_code(&mut self, horizon: Time) {
        if self.map.retire_if_due(self.earliest_waiting().min(horizon)) {
            self.forget_code();
        }
    }

    /// Frees all that is held for a process, whose samples end before `horizon`. A round must have
    /// reached that time.
    pub fn forget_process(&mut self, pid: Pid, horizon: Time) -> io::Result<()> {
        self.forget_jvm(pid)?;
        self.sink.end_round(&self.map, horizon)?;
        self.changes.forget_process(pid);
        self.map.retire_process(pid, horizon);
        self.forget_code();
        Ok(())
    }

    fn take_in(&mut self, mut batch: Batch) -> io::Result<()> {
        self.warnings.append(batch.warnings);
        batch.changes.sort_by_key(|&(time, _)| time);
        for (time, change) in batch.changes {
            self.add_change(time, change);
        }
        for sample in batch.samples {
            self.waiting_samples.push(sample);
        }
        for update in batch.updates {
            self.waiting_updates.push(update.time, update);
        }
        for (pid, time) in batch.events_until {
            self.jvms.virtual_threads.set_known_until(pid, time);
        }
        if batch.lost > 0 {
            self.sink.add_lost(batch.lost)?;
        }
        Ok(())
    }

    fn end_of_waiting(&self, now: Time) -> Time {
        self.code_until.max(now - LONGEST_WAIT)
    }

    /// [`Time::NEVER`] if nothing waits.
    fn earliest_waiting(&self) -> Time {
        self.waiting_samples
            .earliest()
            .min(self.waiting_updates.earliest())
    }

    fn release_until(&mut self, limit: Time) -> io::Result<()> {
        for (task, thread) in self.code_source.take_thread_names(&mut self.map) {
            self.changes.add_whole_name(task, thread);
        }
        while let Some(sample) = self.waiting_samples.pop_until(limit) {
            self.release_updates_until(sample.time())?;
            self.add_sample(&sample.sample())?;
        }
        self.release_updates_until(limit)?;
        self.release_changes_until(limit)?;
        self.sink.end_round(&self.map, limit)
    }

    fn release_updates_until(&mut self, limit: Time) -> io::Result<()> {
        while let Some((_, update)) = self.waiting_updates.pop_until(limit) {
            self.add_update(update)?;
        }
        Ok(())
    }

    fn release_changes_until(&mut self, limit: Time) -> io::Result<()> {
        while let Some((time, change)) = self.changes.pop_until(limit) {
            self.map.processes.name_thread(time, &change);
            self.sink.add_change(time, &change)?;
        }
        Ok(())
    }

    /// Fills `self.steps` from the sample's call chain, or from its copy of the stack.
    fn unwind(&mut self, sample: &Sample) {
        let process = self.process_of(sample.task, sample.time);
        let Self {
            map,
            unwinder,
            steps,
            ..
        } = self;
        unwinder.unwind(map, process, sample, steps);
        mark_cuts(sample, steps);
        unwinder.add_caller_of_leaf(map, process, sample, steps);
        if sample.is_sum {
            unname_reused_code(map, process, steps);
        }
    }

    /// Hands the sink a sample whose stack is in `self.steps`.
    fn pass_on(&mut self, sample: &Sample) -> io::Result<()> {
        self.has_given_up_waiting |= sample.time > self.code_until;
        self.release_changes_until(sample.time)?;
        self.changes.note_passed(sample.time);
        let ids = self.map.processes.identify(sample.task, sample.time);
        self.sink.add_sample(&self.map, ids, sample, &self.steps)
    }

    fn process_of(&mut self, task: Task, time: Time) -> ProcessId {
        self.map.processes.process_or_new(task.pid, time)
    }

    fn forget_code(&mut self) {
        self.unwinder.forget_code();
        self.jvms.wall.forget_methods();
        self.sink.forget_code(&self.map);
    }
}
