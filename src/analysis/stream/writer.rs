//! Turning what the samplers have found into the samples of a recording, in time order.

use std::io;
use std::time::Duration;

use super::history::{History, SampleSink};
use super::java_stacks;
use super::running_time::{RunningTimes, Unsampled};
use super::survivors::{Candidates, JavaSample};
use super::virtual_threads::VirtualThreads;
use super::wall::{BlockedStack, WallThreads};
use crate::analysis::codemap::{CodeMap, ProcessId};
use crate::analysis::unwind::{Step, UNSAMPLED_CHAIN, Unwinder, mark_cuts, store_steps};
use crate::base::{Address, Pid, Time, Warnings};
use crate::capture::sampler::{RecordedEvent, SamplingPlan};
use crate::formats::perfdata::DEFAULT_MAX_STACK;
use crate::hotspot::allocation::objects_per_sample;
use crate::hotspot::names::type_name;
use crate::model::{
    BlockedThread, Cut, JavaEventKind, JavaMetric, JvmReport, LiveId, MetricId, ReportContent,
    ReportedEvent, Sample, SampleDetail, Sight, Task, ThreadState,
};

pub struct SampleWriter<Sink> {
    pub map: CodeMap,
    pub history: History<Sink>,
    pub virtual_threads: VirtualThreads,
    plan: SamplingPlan,
    unwinder: Unwinder,
    wall: WallThreads,
    running_times: RunningTimes,
    candidates: Candidates,
    /// These two are the current sample's, and are kept for their memory.
    steps: Vec<Step>,
    chain: Vec<Address>,
}

impl<Sink: SampleSink> SampleWriter<Sink> {
    pub fn new(plan: SamplingPlan, map: CodeMap, history: History<Sink>) -> Self {
        Self {
            running_times: RunningTimes::new(plan.period()),
            map,
            history,
            virtual_threads: VirtualThreads::default(),
            plan,
            unwinder: Unwinder::default(),
            wall: WallThreads::default(),
            candidates: Candidates::default(),
            steps: Vec::new(),
            chain: Vec::new(),
        }
    }

    /// Forgets the code that no sample from `horizon` on can hit.
    pub fn retire_if_due(&mut self, horizon: Time) {
        if self.map.retire_if_due(horizon) {
            self.forget_code();
        }
    }

    pub fn forget_process(&mut self, pid: Pid, horizon: Time) -> io::Result<()> {
        let unsampled = self.running_times.close_processes(|other| other == pid);
        self.write_unsampled(unsampled)?;
        self.wall.blocked.retain(|task, _| task.pid != pid);
        self.virtual_threads.forget_process(pid);
        self.history.forget_process(pid);
        self.map.retire_process(pid, horizon);
        self.forget_code();
        Ok(())
    }

    fn forget_code(&mut self) {
        self.unwinder.forget_code();
        self.wall.forget_methods();
        self.history.sink.forget_code(&self.map);
    }

    pub fn write_sample(&mut self, sample: &Sample) -> io::Result<()> {
        let metric = self.plan.id_of(RecordedEvent::Sampled(sample.metric));
        let mut running_time = None;
        // Time without a stack is that of the whole process, and `wall` has each thread's own.
        let has_stack = sample.user_chain.0 != UNSAMPLED_CHAIN;
        if self.plan.cpu_event() == Some(sample.metric) && has_stack {
            running_time = self
                .running_times
                .take(sample.task, sample.time, sample.weight);
        }
        if metric.is_none() && running_time.is_none() {
            return Ok(());
        }

        let process = self.process_of(sample.task, sample.time);
        let has_copy = sample.copy.registers.mask != 0;
        let mut task = sample.task;
        if has_copy {
            self.unwinder
                .unwind(&self.map, process, sample, &mut self.steps);
            task = self.store_stack(process, sample.task, sample.time);
        } else {
            self.chain.clear();
            self.chain.extend(sample.user_chain.iter());
        }
        if let Some(metric) = metric {
            self.history.write_sample(
                &mut self.map,
                &Sample {
                    metric,
                    task,
                    ..*sample
                },
                &self.chain,
            )?;
        }

        let Some(elapsed) = running_time else {
            return Ok(());
        };
        // A reader trusts every wall-clock chain, so we mark the gaps of one that the kernel made.
        if !has_copy {
            self.unwinder
                .resolve_chain(&self.map, process, sample, &mut self.steps);
            mark_cuts(sample, DEFAULT_MAX_STACK, &mut self.steps);
            store_steps(&self.map, &self.steps, &mut self.chain);
        }
        self.write_wall(Sample { task, ..*sample }, elapsed, ThreadState::Running)
    }

    pub fn write_report(&mut self, report: JvmReport) -> io::Result<()> {
        let JvmReport {
            task,
            time,
            content,
        } = report;
        match content {
            ReportContent::Wall { elapsed, sight } => self.write_sight(task, time, elapsed, sight),
            ReportContent::Event(event) => self.write_event(task, time, event),
            ReportContent::Freed(ids) => {
                self.candidates.forget(task.pid, &ids);
                Ok(())
            }
            ReportContent::Survivors(ids) => {
                let survivors = self.candidates.take_survivors(task.pid, &ids);
                survivors
                    .iter()
                    .try_for_each(|sample| self.write_java(JavaMetric::Live, sample))
            }
        }
    }

    /// Writes what was still waiting for more to come.
    pub fn finish(&mut self, warnings: &mut Warnings) -> io::Result<()> {
        self.candidates.warn_of_unanswered(warnings);
        let unsampled = self.running_times.close_processes(|_| true);
        self.write_unsampled(unsampled)
    }

    fn process_of(&mut self, task: Task, time: Time) -> ProcessId {
        self.map.processes.process_or_new(task.pid, time)
    }

    fn id_of(&self, metric: JavaMetric) -> Option<MetricId> {
        self.plan.id_of(RecordedEvent::Java(metric))
    }

    /// Makes the current chain from the current steps. Returns the thread that it is of, which is
    /// another than `task` if that was carrying a virtual one.
    fn store_stack(&mut self, process: ProcessId, task: Task, time: Time) -> Task {
        let name = self
            .virtual_threads
            .complete(&self.map, process, task, time, &mut self.steps);
        store_steps(&self.map, &self.steps, &mut self.chain);
        self.task_for(task, name, time)
    }

    fn task_for(&mut self, carrier: Task, virtual_thread: Option<String>, time: Time) -> Task {
        match virtual_thread {
            Some(name) => {
                self.virtual_threads
                    .task_named(carrier.pid, name, time, &mut self.history)
            }
            None => carrier,
        }
    }

    fn write_sight(
        &mut self,
        task: Task,
        time: Time,
        elapsed: Duration,
        sight: Sight,
    ) -> io::Result<()> {
        self.running_times.begin(task.pid);
        match sight {
            Sight::Running => {
                self.running_times.credit(task, time, elapsed);
                Ok(())
            }
            Sight::Blocked(thread) => {
                self.unwind_blocked(task, time, &thread);
                self.write_blocked(task, time, elapsed)
            }
            Sight::Unmoved => self.write_blocked(task, time, elapsed),
            Sight::BlockedUnseen => {
                self.write_without_stack(task, time, elapsed, ThreadState::SystemCall)
            }
            Sight::Gone => {
                self.wall.blocked.remove(&task);
                let unsampled = self.running_times.close(task);
                self.write_unsampled(unsampled)
            }
        }
    }

    fn unwind_blocked(&mut self, task: Task, time: Time, thread: &BlockedThread) {
        let process = self.process_of(task, time);
        self.unwinder
            .unwind_blocked(&self.map, process, time, thread, &mut self.steps);
        let counts_for = self.store_stack(process, task, time);
        let state = self.wall.state_of(&self.map, &self.steps, thread);
        self.wall.blocked.insert(
            task,
            BlockedStack {
                task: counts_for,
                state,
                chain: self.chain.clone(),
            },
        );
    }

    fn write_blocked(&mut self, task: Task, time: Time, elapsed: Duration) -> io::Result<()> {
        let Some(stack) = self.wall.blocked.get(&task) else {
            return Ok(());
        };
        self.chain.clone_from(&stack.chain);
        self.write_wall(
            sample_at(stack.task, time, &self.chain),
            elapsed,
            stack.state,
        )
    }

    fn write_unsampled(&mut self, all: impl IntoIterator<Item = Unsampled>) -> io::Result<()> {
        all.into_iter().try_for_each(
            |Unsampled {
                 task,
                 time,
                 elapsed,
             }| { self.write_without_stack(task, time, elapsed, ThreadState::Running) },
        )
    }

    fn write_without_stack(
        &mut self,
        task: Task,
        time: Time,
        elapsed: Duration,
        state: ThreadState,
    ) -> io::Result<()> {
        store_steps(&self.map, &[Step::cut(Cut::Unsampled)], &mut self.chain);
        self.write_wall(sample_at(task, time, &self.chain), elapsed, state)
    }

    /// With the current chain.
    fn write_wall(
        &mut self,
        place: Sample,
        elapsed: Duration,
        state: ThreadState,
    ) -> io::Result<()> {
        let Some(metric) = self.id_of(JavaMetric::Wall) else {
            return Ok(());
        };
        let detail = SampleDetail::new(state.name(), 0.0);
        self.history.write_sample(
            &mut self.map,
            &Sample {
                metric,
                weight: microseconds(elapsed),
                detail,
                ..place
            },
            &self.chain,
        )
    }

    fn write_event(&mut self, task: Task, time: Time, event: ReportedEvent) -> io::Result<()> {
        // An agent that serves several recordings sends each of them what any of them wants.
        let order = self.plan.java_event_order();
        match event.kind {
            JavaEventKind::Mount => {
                self.virtual_threads.mount(
                    task,
                    event.virtual_thread.unwrap_or_default(),
                    event.stack,
                );
            }
            JavaEventKind::Unmount => self.virtual_threads.unmount(task),
            JavaEventKind::Allocation {
                ref class,
                size,
                interval,
                thinning,
                live_id,
            } if order.allocations.is_some() => {
                let count = f64::from(thinning) * objects_per_sample(size, interval);
                let weight = (count * size as f64).round() as u64;
                let sample = JavaSample {
                    weight,
                    count,
                    ..self.java_sample(task, time, class, &event)
                };
                self.write_allocation(sample, live_id)?;
            }
            JavaEventKind::Wait {
                ref class,
                duration,
                stands_for,
            } if order
                .lock_threshold
                .is_some_and(|threshold| duration >= threshold) =>
            {
                let count = stands_for.div_duration_f64(duration);
                let weight = microseconds(stands_for);
                let sample = JavaSample {
                    weight,
                    count,
                    ..self.java_sample(task, time, class, &event)
                };
                self.write_java(JavaMetric::Lock, &sample)?;
            }
            JavaEventKind::Allocation { .. } | JavaEventKind::Wait { .. } => {}
        }
        Ok(())
    }

    /// It stands for nothing yet.
    fn java_sample(
        &mut self,
        task: Task,
        time: Time,
        signature: &str,
        event: &ReportedEvent,
    ) -> JavaSample {
        let process = self.process_of(task, time);
        java_stacks::find_steps(&self.map, process, time, &event.stack, &mut self.steps);
        store_steps(&self.map, &self.steps, &mut self.chain);
        JavaSample {
            task: self.task_for(task, event.virtual_thread.clone(), time),
            time,
            weight: 0,
            count: 0.0,
            class: type_name(signature),
            chain: self.chain[..].into(),
        }
    }

    fn write_allocation(&mut self, sample: JavaSample, live_id: Option<LiveId>) -> io::Result<()> {
        self.write_java(JavaMetric::Alloc, &sample)?;
        if let Some(id) = live_id
            && self.plan.has(JavaMetric::Live)
        {
            self.candidates.add(id, sample);
        }
        Ok(())
    }

    /// This does nothing if the recording lacks that event.
    fn write_java(&mut self, metric: JavaMetric, sample: &JavaSample) -> io::Result<()> {
        let Some(metric) = self.id_of(metric) else {
            return Ok(());
        };
        let stored = Sample {
            metric,
            weight: sample.weight,
            detail: SampleDetail::new(&sample.class, sample.count),
            ..sample_at(sample.task, sample.time, &sample.chain)
        };
        self.history
            .write_sample(&mut self.map, &stored, &sample.chain)
    }
}

/// A sample at the leaf of `chain`, whose event and weight are still to be set.
fn sample_at(task: Task, time: Time, chain: &[Address]) -> Sample<'static> {
    Sample {
        user_ip: chain.first().copied(),
        ..Sample::bare(MetricId::from(0), task, time, 0)
    }
}

fn microseconds(duration: Duration) -> u64 {
    (duration.as_secs_f64() * 1e6).round() as u64
}
