//! Turning what only a JVM can tell into samples. This file has the states of its threads, and `java_events.rs` what its agent
//! has seen.

use crate::analysis::codemap::CodeSource;
use crate::model::{BlockedThread, Deadlock, SpanContext, VirtualCopy};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::native_memory::NativeMemory;
use super::running_time::{RunningTimes, Unsampled};
use super::survivors::{JavaSample, NOT_REACHED, TrackedObjects};
use super::virtual_threads::VirtualThreads;
use super::wall::{BlockedStack, WallThreads};
use super::{Sink, Stream};
use crate::analysis::stream::safepoints::RecentSamples;
use crate::analysis::stream::span_timelines::SpanTimelines;
use crate::analysis::unwind::{Step, carrier_frames_from, stored_chain};
use crate::base::{Pid, Time};
use crate::model::{
    Chain, ChainKind, Cut, JavaMetric, JvmUpdate, MetricId, Sample, SampleDetail, Task,
    ThreadObservation, ThreadState, UpdateContent, WallClockSamples,
};

/// How often the stack of a thread that stays is unwound again. While a JVM redefines classes, which can take
/// seconds, every attempt is in doubt.
const MOST_ATTEMPTS: u8 = 64;

/// What must be remembered from one update to the next.
pub struct JvmState {
    pub virtual_threads: VirtualThreads,
    pub spans: SpanTimelines,
    pub wall: WallThreads,
    /// The metric whose samples give running time its stacks.
    clock: Option<MetricId>,
    running_times: RunningTimes,
    pub tracked_objects: TrackedObjects,
    pub native_memory: NativeMemory,
    pub recent_samples: RecentSamples,
    /// The threads so far of the deadlock that each JVM is telling of.
    pub deadlocks: FxHashMap<Pid, Deadlock>,
}

impl JvmState {
    pub fn new(clock: Option<WallClockSamples>) -> Self {
        Self {
            virtual_threads: VirtualThreads::default(),
            spans: SpanTimelines::default(),
            wall: WallThreads::default(),
            clock: clock.map(|clock| clock.metric),
            running_times: RunningTimes::new(clock.map(|clock| clock.period).unwrap_or_default()),
            tracked_objects: TrackedObjects::default(),
            native_memory: NativeMemory::default(),
            recent_samples: RecentSamples::default(),
            deadlocks: FxHashMap::default(),
        }
    }

    /// About how many bytes it holds for these processes. Virtual threads, objects and blocks have limits of their own.
    pub fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        const BYTES_PER_THREAD: usize = 256;
        let chains = self
            .wall
            .blocked
            .iter()
            .map(|(task, stack)| (task, stack.chain.len()));
        let copies = self
            .wall
            .unread
            .iter()
            .map(|(task, (thread, _))| (task, thread.size()));
        let threads = chains
            .chain(copies)
            .chain(self.running_times.tasks().map(|task| (task, 0)));
        threads
            .filter(|(task, _)| is_charged(task.pid))
            .map(|(_, size)| BYTES_PER_THREAD + size)
            .sum::<usize>()
            + self.spans.memory_of(&is_charged)
    }

    /// Whether a sample is of the clock whose stacks stand for the time that threads run.
    pub fn is_of_clock(&self, sample: &Sample) -> bool {
        self.clock == Some(sample.metric) && sample.chain_kind != ChainKind::NotSampled
    }

    /// The wall-clock time that a CPU sample stands for, if any. Time that is not sampled belongs to
    /// the whole process, and `wall` has each thread's own.
    pub fn running_time_of(&mut self, sample: &Sample) -> Option<Duration> {
        if !self.is_of_clock(sample) {
            return None;
        }
        self.running_times
            .take(sample.task, sample.time, sample.weight)
    }
}

impl<S: Sink, C: CodeSource> Stream<S, C> {
    pub(super) fn add_update(&mut self, update: JvmUpdate) -> io::Result<()> {
        let JvmUpdate {
            task,
            time,
            content,
        } = update;
        match content {
            UpdateContent::Wall {
                elapsed,
                observation,
                ..
            } => self.add_observation(task, time, elapsed, observation),
            UpdateContent::Event(event) => self.add_event(task, time, event),
            UpdateContent::SafepointWait(wait) => self.add_safepoint_wait(task, &wait),
            UpdateContent::NativeRelease(release) => {
                self.jvms.native_memory.release(task.pid, time, release);
                Ok(())
            }
            UpdateContent::Resident(reading) => {
                self.add_resident_memory(task, &reading);
                Ok(())
            }
            UpdateContent::Freed(ids) => {
                self.jvms.tracked_objects.forget(task.pid, &ids);
                Ok(())
            }
            UpdateContent::Survivors(ids) => self.add_survivors(task.pid, &ids, &[NOT_REACHED]),
            UpdateContent::Held(held) => self.add_survivors(task.pid, &held.ids, &held.path),
        }
    }

    /// If `carrier` was running a virtual thread, makes `self.steps` that thread's whole stack. Returns
    /// the thread that the sample counts for.
    pub(super) fn complete_virtual_thread(
        &mut self,
        carrier: Task,
        time: Time,
        copy: VirtualCopy,
    ) -> Task {
        let process = self.process_of(carrier, time);
        if let Some(stack) = self
            .jvms
            .virtual_threads
            .frozen_frames(carrier, &self.steps)
        {
            self.read_methods(carrier, time, &stack);
        }
        let threads = &mut self.jvms.virtual_threads;
        let name = threads
            .complete(&self.map, process, carrier, time, &mut self.steps)
            .or_else(|| {
                let name = copy.name()?;
                self.steps
                    .truncate(carrier_frames_from(&self.map, &self.steps)?);
                Some(name)
            });
        self.task_for(carrier, name, time)
    }

    /// Gives `elapsed` to the stack of a CPU sample, which is in `self.steps`.
    pub(super) fn add_running_time(&mut self, cpu: &Sample, elapsed: Duration) -> io::Result<()> {
        self.pass_on_wall(*cpu, elapsed, ThreadState::Running)
    }

    pub(super) fn forget_jvm(&mut self, pid: Pid) -> io::Result<()> {
        self.finish_native_memory(|other| other == pid)?;
        let unsampled = self
            .jvms
            .running_times
            .close_processes(|other| other == pid);
        self.jvms.wall.blocked.retain(|task, _| task.pid != pid);
        self.jvms.wall.unread.retain(|task, _| task.pid != pid);
        self.jvms.virtual_threads.forget_process(pid);
        self.jvms.recent_samples.forget_process(pid);
        self.jvms.deadlocks.remove(&pid);
        self.jvms.spans.forget_process(pid);
        self.add_unsampled(unsampled)
    }

    pub(super) fn finish_jvms(&mut self) -> io::Result<()> {
        self.finish_native_memory(|_| true)?;
        self.jvms
            .tracked_objects
            .warn_of_unanswered(&mut self.warnings);
        let unsampled = self.jvms.running_times.close_processes(|_| true);
        self.add_unsampled(unsampled)?;
        self.sink.end_round(&self.map, Time::NEVER)
    }

    pub(super) fn task_for(
        &mut self,
        carrier: Task,
        virtual_thread: Option<String>,
        time: Time,
    ) -> Task {
        let Some(name) = virtual_thread else {
            return carrier;
        };
        let (task, changes) = self.jvms.virtual_threads.task_named(carrier.pid, name);
        for change in changes {
            self.add_change(time, change);
        }
        task
    }

    /// Stands for the thread of `jvm` that some time belongs to, where we do not know which that is.
    pub(super) fn unsampled_task(&mut self, jvm: Task, time: Time) -> Task {
        self.task_for(jvm, Some(Cut::Unsampled.name().to_owned()), time)
    }

    fn add_observation(
        &mut self,
        task: Task,
        time: Time,
        elapsed: Duration,
        observation: ThreadObservation,
    ) -> io::Result<()> {
        self.jvms.running_times.begin(task.pid);
        match observation {
            ThreadObservation::Running => {
                self.jvms.running_times.credit(task, time, elapsed);
                Ok(())
            }
            ThreadObservation::Blocked(thread) => self.add_blocked(task, time, elapsed, thread, 0),
            ThreadObservation::Unmoved => {
                if let Some((thread, attempts)) = self.jvms.wall.unread.remove(&task) {
                    return self.add_blocked(task, time, elapsed, thread, attempts);
                }
                let Some(stack) = self.jvms.wall.blocked.get(&task).cloned() else {
                    return Ok(());
                };
                self.vouch_for(task, time, Chain(&stack.chain));
                self.restore_steps(stack.task, time, &stack.chain);
                // A brief wait goes to the last stack that was like it, and that may be of another span.
                let has_moved = self
                    .jvms
                    .spans
                    .at(task, time)
                    .is_some_and(|spans| spans != stack.spans);
                let spans = if has_moved {
                    SpanContext::NONE
                } else {
                    stack.spans
                };
                self.pass_on_wall(bare_in(spans, stack.task, time), elapsed, stack.state)
            }
            ThreadObservation::BlockedUnseen => {
                self.steps = vec![Step::cut(Cut::Unsampled)];
                let spans = self.jvms.spans.at(task, time).unwrap_or_default();
                self.pass_on_wall(bare_in(spans, task, time), elapsed, ThreadState::SystemCall)
            }
            ThreadObservation::Gone => {
                self.jvms.wall.blocked.remove(&task);
                self.jvms.wall.unread.remove(&task);
                let unsampled = self.jvms.running_times.close(task);
                self.add_unsampled(unsampled)
            }
        }
    }

    fn add_blocked(
        &mut self,
        task: Task,
        time: Time,
        elapsed: Duration,
        thread: Box<BlockedThread>,
        earlier_attempts: u8,
    ) -> io::Result<()> {
        let has_read_all = self.unwind_blocked(task, time, &thread);
        self.settle_gaps(task, time);
        let stack = BlockedStack {
            task: self.complete_virtual_thread(task, time, VirtualCopy(&thread.mounted)),
            state: self
                .jvms
                .wall
                .state_of_blocked(&self.map, &self.steps, &thread),
            spans: self.jvms.spans.at(task, time).unwrap_or_default(),
            chain: self.store_steps(),
        };
        self.jvms.wall.blocked.insert(task, stack.clone());
        self.jvms.wall.unread.remove(&task);
        if !has_read_all && earlier_attempts < MOST_ATTEMPTS {
            self.jvms
                .wall
                .unread
                .insert(task, (thread, earlier_attempts + 1));
        }
        self.pass_on_wall(bare_in(stack.spans, stack.task, time), elapsed, stack.state)
    }

    fn add_unsampled(&mut self, all: impl IntoIterator<Item = Unsampled>) -> io::Result<()> {
        self.steps = vec![Step::cut(Cut::Unsampled)];
        for Unsampled {
            task,
            time,
            elapsed,
        } in all
        {
            self.pass_on_wall(bare(task, time), elapsed, ThreadState::Running)?;
        }
        Ok(())
    }

    /// `self.steps` as a recording holds them. Unlike steps, that form outlasts the retiring of code.
    pub(super) fn store_steps(&self) -> Arc<[u8]> {
        let chain = stored_chain(&self.map, &self.steps);
        chain.flat_map(|entry| entry.0.to_le_bytes()).collect()
    }

    pub(super) fn restore_steps(&mut self, task: Task, time: Time, chain: &[u8]) {
        self.unwind(&Sample {
            user_chain: Chain(chain),
            ..bare(task, time)
        });
        self.settle_gaps(task, time);
    }

    pub(super) fn pass_on_wall(
        &mut self,
        base: Sample,
        elapsed: Duration,
        state: ThreadState,
    ) -> io::Result<()> {
        if elapsed.is_zero() {
            return Ok(());
        }
        let detail = SampleDetail::new(state.name(), 0.0);
        self.pass_on_as(JavaMetric::Wall, base, microseconds(elapsed), detail)
    }

    pub(super) fn pass_on_java(
        &mut self,
        metric: JavaMetric,
        sample: &JavaSample,
    ) -> io::Result<()> {
        let detail = SampleDetail::new(&sample.class, sample.count);
        self.pass_on_as(
            metric,
            bare_in(sample.spans, sample.task, sample.time),
            sample.weight,
            detail,
        )
    }

    /// Passes on a sample of `metric` with the stack in `self.steps`, if the source has that metric.
    /// `base` has its thread, its time and any kernel frames.
    pub(super) fn pass_on_as(
        &mut self,
        metric: JavaMetric,
        base: Sample,
        weight: u64,
        detail: SampleDetail,
    ) -> io::Result<()> {
        let Some(metric) = self.id_of(metric) else {
            return Ok(());
        };
        self.pass_on(&Sample {
            metric,
            weight,
            detail,
            chain_kind: ChainKind::Unwound,
            ..base
        })
    }

    pub(super) fn id_of(&self, java: JavaMetric) -> Option<MetricId> {
        self.metrics.position(|metric| metric.java == Some(java))
    }
}

/// A sample whose metric and weight are still to be set.
pub(super) fn bare(task: Task, time: Time) -> Sample<'static> {
    Sample {
        chain_kind: ChainKind::Unwound,
        ..Sample::bare(MetricId::from(0), task, time, 0)
    }
}

pub(super) fn bare_in(spans: SpanContext, task: Task, time: Time) -> Sample<'static> {
    Sample {
        spans,
        ..bare(task, time)
    }
}

pub(super) fn microseconds(duration: Duration) -> u64 {
    (duration.as_secs_f64() * 1e6).round() as u64
}
