//! The way of every sample: unwind it, and hand it to a sink.
//!
//! `report`, `record` and `watch` differ only in what feeds the stream, in its [`CodeSource`] and in its
//! [`Sink`]. The samples of a running JVM come in batches. Each is unwound at once, while the JVM still has
//! its code, and then waits until all that came before it is known. Those of a finished recording need not.

mod budgets;
mod changes;
mod deep_stacks;
mod java_events;
mod java_stacks;
mod jvm_updates;
mod native_memory;
mod queue;
mod reading;
mod running_time;
mod safepoints;
mod sink;
mod span_timelines;
mod survivors;
#[cfg(test)]
mod tests;
mod virtual_threads;
mod wall;

use std::io;
use std::time::Duration;

use budgets::FREE_TIME_PER_SAMPLE;
use changes::PendingChanges;
use deep_stacks::DeepStacks;
use jvm_updates::JvmState;
use queue::{SampleQueue, TimeQueue, WaitingSample};
pub use sink::Sink;

use crate::analysis::codemap::{CodeMap, CodeSource, FinishedDumps, Meter, ProcessId, SearchPaths};
use crate::analysis::unwind::{Step, Unwinder};
use crate::base::table::Table;
use crate::base::{Pid, Time, Warnings};
use crate::model::{
    Batch, ChainKind, Change, JavaMetric, JvmUpdate, Metric, MetricId, Sample, SourceInfo, Task,
};

pub struct Stream<S, C = FinishedDumps> {
    pub map: CodeMap,
    pub code: C,
    pub sink: S,
    /// What the samplers have told that the user should know.
    pub warnings: Warnings,
    pub deep_stacks: DeepStacks,

    metrics: Table<MetricId, Metric>,

    /// Every change before this time has come, and all code from before it can be read.
    complete_until: Time,
    waiting_samples: SampleQueue,
    waiting_updates: TimeQueue<JvmUpdate>,
    changes: PendingChanges,
    jvms: JvmState,
    unwinder: Unwinder,
    /// Runs while we work for a JVM that has a budget.
    meter: Option<Meter>,
    /// The stack of the current sample. It is a field so that its memory is reused.
    steps: Vec<Step>,
}

impl<S: Sink, C: CodeSource> Stream<S, C> {
    pub fn new(info: &SourceInfo, paths: &SearchPaths, code: C, sink: S) -> Self {
        Self {
            map: CodeMap::new(info, paths),
            sink,
            warnings: Warnings::default(),
            deep_stacks: DeepStacks::default(),
            metrics: info.metrics.clone(),
            code,
            complete_until: Time::ORIGIN,
            waiting_samples: SampleQueue::default(),
            waiting_updates: TimeQueue::default(),
            changes: PendingChanges::default(),
            jvms: JvmState::new(info.wall_clock),
            unwinder: Unwinder::default(),
            meter: None,
            steps: Vec::new(),
        }
    }

    /// The map has the change at once, and the sink when the samples before it have gone.
    pub fn add_change(&mut self, time: Time, change: Change) {
        self.changes.add(time, change.clone());
        self.map.apply(time, change);
    }

    /// Takes in a batch, and passes on the samples whose wait is over. Returns the time up to which it is.
    pub fn run_round(&mut self, batch: Batch) -> io::Result<Time> {
        self.take_in(batch)?;
        self.release()
    }

    /// Brings the map up to date, and reads the code that the batch needs.
    pub fn take_in(&mut self, mut batch: Batch) -> io::Result<()> {
        self.code.take_from(&mut batch);
        self.warnings.append(batch.warnings);

        for (pid, cost) in batch.costs {
            if let Some(budget) = self.map.budgets.of(pid) {
                budget.charge_time(cost);
            }
        }
        batch.changes.sort_by_key(|&(time, _)| time);
        for (time, change) in batch.changes {
            self.work_for(change.pid(), change.size(), Duration::ZERO);
            self.add_change(time, change);
        }
        self.meter = None;
        for (time, change) in self.code.update(&mut self.map)? {
            self.add_change(time, change);
        }
        self.complete_until = batch.complete_until.min(self.code.unreadable_since());
        for (task, thread) in batch.thread_names {
            if self.work_for(
                task.pid,
                2 * (size_of::<Change>() + thread.name.len()),
                Duration::ZERO,
            ) {
                self.changes.add_whole_name(task, thread);
            }
        }
        for sample in batch.samples {
            if self.work_for(sample.task().pid, 0, FREE_TIME_PER_SAMPLE) {
                let waiting = self.unwind_early(sample);
                self.waiting_samples
                    .extend(self.deep_stacks.hold_if_cut(&self.map, waiting));
            }
        }
        for copy in batch.deep_copies {
            if self.deep_stacks.awaits(copy.task())
                && self.work_for(copy.task().pid, 0, FREE_TIME_PER_SAMPLE)
            {
                let copy = self.unwind_early(copy);
                self.waiting_samples
                    .extend(self.deep_stacks.complete(&self.map, &copy));
            }
        }
        for update in batch.updates {
            if self.work_for(update.task.pid, update.size(), Duration::ZERO) {
                self.read_for_update(&update);
                self.waiting_updates.push(update.time, update);
            }
        }
        self.meter = None;
        for (pid, time) in batch.events_until {
            self.jvms.virtual_threads.set_known_until(pid, time);
            self.jvms.spans.set_known_until(pid, time);
        }
        for (task, switches) in batch.span_switches {
            if self.work_for(task.pid, size_of_val(&switches[..]), Duration::ZERO) {
                self.jvms.spans.add(task, &switches);
            }
        }
        self.meter = None;
        if batch.lost > 0 {
            self.sink.add_lost(batch.lost)?;
        }
        Ok(())
    }

    /// Passes on the samples whose wait is over. Returns the time up to which it is.
    pub fn release(&mut self) -> io::Result<Time> {
        self.waiting_samples
            .extend(self.deep_stacks.take_overdue(self.complete_until));
        let limit = self.complete_until.min(self.deep_stacks.earliest());
        while let Some(WaitingSample { sample, steps }) = self.waiting_samples.pop_until(limit) {
            self.release_updates_until(sample.time())?;
            if self.work_for(sample.task().pid, 0, FREE_TIME_PER_SAMPLE) {
                self.add_with_steps(&sample.sample(), steps)?;
            }
        }
        self.release_updates_until(limit)?;
        self.meter = None;
        self.release_changes_until(limit)?;
        self.jvms.spans.forget_before(limit);
        self.code.end_round(&mut self.map, limit)?;
        self.sink.end_round(&self.map, limit)?;
        Ok(limit)
    }

    /// Unwinds a sample whose wait is over, and hands it to the sink.
    pub fn add_sample(&mut self, sample: &Sample) -> io::Result<()> {
        self.add_with_steps(sample, None)
    }

    /// Passes on all that is left. No round follows this.
    pub fn finish(&mut self) -> io::Result<()> {
        self.complete_until = Time::NEVER;
        self.release()?;
        self.finish_jvms()
    }

    /// Frees the code that no sample from `horizon` on can hit, if there is enough of it. The sink must
    /// hold no steps.
    pub fn retire_code(&mut self, horizon: Time) {
        if self.map.is_retiring_due() {
            self.retire(horizon);
        }
    }

    /// Frees all that is held for a process, whose samples end before `horizon`. A round must have
    /// reached that time.
    pub fn forget_process(&mut self, pid: Pid, horizon: Time) -> io::Result<()> {
        self.forget_jvm(pid)?;
        self.sink.end_round(&self.map, horizon)?;
        self.changes.forget_process(pid);
        self.deep_stacks.forget_process(pid);
        self.map.end_process(pid);
        self.map.budgets.remove(pid);
        self.retire(horizon);
        Ok(())
    }

    /// `steps` are those of the sample's stack, if it has been unwound already.
    fn add_with_steps(&mut self, sample: &Sample, steps: Option<Vec<Step>>) -> io::Result<()> {
        let is_wanted = self.metrics.get(sample.metric).is_some() && self.sink.wants(sample);
        let running_time = self.jvms.running_time_of(sample);
        let may_delay_safepoint =
            self.jvms.is_of_clock(sample) && self.id_of(JavaMetric::TimeToSafepoint).is_some();
        if !is_wanted && running_time.is_none() && !may_delay_safepoint {
            return Ok(());
        }
        let mut sample = *sample;
        sample.spans = self
            .jvms
            .spans
            .at(sample.task, sample.time)
            .unwrap_or(sample.spans);
        match steps {
            Some(steps) => self.steps = steps,
            None => self.unwind(&sample),
        }
        self.settle_gaps(sample.task, sample.time);
        if sample.has_stack_copy() {
            sample.chain_kind = ChainKind::Unwound;
            sample.task =
                self.complete_virtual_thread(sample.task, sample.time, sample.copy.mounted);
        }
        if let Some(block) = sample.block {
            return self.add_native_block(&sample, block);
        }
        if may_delay_safepoint {
            self.keep_for_safepoints(&sample);
        }
        if is_wanted {
            self.pass_on(&sample)?;
        }
        running_time.map_or(Ok(()), |elapsed| self.add_running_time(&sample, elapsed))
    }

    fn release_updates_until(&mut self, limit: Time) -> io::Result<()> {
        while let Some((_, update)) = self.waiting_updates.pop_until(limit) {
            if self.work_for(update.task.pid, 0, Duration::ZERO) {
                self.add_update(update)?;
            }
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

    /// Hands the sink a sample whose stack is in `self.steps`.
    fn pass_on(&mut self, sample: &Sample) -> io::Result<()> {
        self.release_changes_until(sample.time)?;
        self.changes.note_passed(sample.time);
        let ids = self.map.processes.identify(sample.task, sample.time);
        self.sink.add_sample(&self.map, ids, sample, &self.steps)
    }

    fn process_of(&mut self, task: Task, time: Time) -> ProcessId {
        self.map.processes.process_or_new(task.pid, time)
    }

    fn retire(&mut self, horizon: Time) {
        let horizon = horizon
            .min(self.waiting_samples.earliest())
            .min(self.deep_stacks.earliest())
            .min(self.waiting_updates.earliest());
        let in_stacks: Vec<_> = self
            .jvms
            .wall
            .methods_in_stacks(&self.map, horizon)
            .collect();
        self.map
            .retire(horizon, self.code.methods_in_use().chain(in_stacks));
        self.unwinder.forget_code();
        self.jvms.wall.forget_methods();
        self.sink.forget_code(&self.map);
    }
}
