//! Turning an agent's events into samples, and into deadlocks.

use std::io;

use super::jvm_updates::{bare_in, microseconds};
use super::survivors::JavaSample;
use super::{Sink, Stream, java_stacks};
use crate::analysis::codemap::{CodeSource, Place};
use crate::analysis::unwind::{Site, Step};
use crate::base::Time;
use crate::base::text::shortened;
use crate::hotspot::allocation::objects_per_sample;
use crate::hotspot::names::{Style, type_name};
use crate::model::{
    Cut, DeadlockedThread, JavaEventKind, JavaEventRecord, JavaMetric, SpanContext, Task,
    VirtualCopy,
};

/// A deadlock's text has at most this many frames of each thread.
const MOST_DEADLOCKED_FRAMES: usize = 40;

impl<S: Sink, C: CodeSource> Stream<S, C> {
    pub(super) fn add_event(
        &mut self,
        task: Task,
        time: Time,
        event: JavaEventRecord,
    ) -> io::Result<()> {
        match event.kind {
            JavaEventKind::Mount => {
                let name = event.virtual_thread.unwrap_or_default();
                self.jvms.virtual_threads.mount(task, name, event.stack);
                return Ok(());
            }
            JavaEventKind::Unmount => {
                self.jvms.virtual_threads.unmount(task);
                return Ok(());
            }
            _ if event.is_of_unknown_holder() => self.steps = vec![Step::cut(Cut::Unsampled)],
            _ => self.find_steps_of(task, time, &event),
        }
        self.add_with_stack(task, time, event)
    }

    fn spans_of(&self, task: Task, time: Time, event: &JavaEventRecord) -> Option<SpanContext> {
        let tid = match event.kind {
            JavaEventKind::Holding { waiter, .. } => waiter,
            _ => Some(task.tid),
        };
        event
            .spans
            .or_else(|| self.jvms.spans.at(Task { tid: tid?, ..task }, time))
    }

    /// The event's stack is in `self.steps`.
    fn add_with_stack(&mut self, task: Task, time: Time, event: JavaEventRecord) -> io::Result<()> {
        let spans = self.spans_of(task, time, &event).unwrap_or_default();
        let task = if event.is_of_unknown_holder() {
            self.unsampled_task(task, time)
        } else {
            self.task_for(task, event.virtual_thread, time)
        };
        let sample = |class: &str, weight, count| JavaSample {
            task,
            time,
            spans,
            weight,
            count,
            class: type_name(class),
        };
        match event.kind {
            JavaEventKind::Allocation {
                class,
                size,
                interval,
                thinning,
                object_id,
            } => {
                let count = f64::from(thinning) * objects_per_sample(size, interval);
                let sample = sample(&class, (count * size as f64).round() as u64, count);
                self.pass_on_java(JavaMetric::Alloc, &sample)?;
                if let Some(id) = object_id.filter(|_| self.id_of(JavaMetric::Live).is_some()) {
                    let chain = self.store_steps();
                    self.jvms.tracked_objects.add(id, sample, chain);
                }
                Ok(())
            }
            JavaEventKind::Wait {
                class,
                stands_for,
                count,
                ..
            } => self.pass_on_java(
                JavaMetric::Lock,
                &sample(&class, microseconds(stands_for), count),
            ),
            JavaEventKind::Holding { class, delay, .. } => self.pass_on_java(
                JavaMetric::Holders,
                &sample(&class, microseconds(delay), 0.0),
            ),
            JavaEventKind::Unmounted { state, elapsed } => {
                let state = self
                    .jvms
                    .wall
                    .state_of_unmounted(&self.map, &self.steps, state);
                self.pass_on_wall(bare_in(spans, task, time), elapsed, state)
            }
            JavaEventKind::Deadlocked {
                class,
                thread,
                position,
                count,
            } => {
                let thread = DeadlockedThread {
                    name: thread,
                    lock: type_name(&class),
                    stack: self.spell_steps(),
                };
                self.add_deadlocked(task, time, thread, position.into(), count.into());
                Ok(())
            }
            JavaEventKind::Mount | JavaEventKind::Unmount => Ok(()),
        }
    }

    /// Fills `self.steps`.
    pub(super) fn find_steps_of(&mut self, task: Task, time: Time, event: &JavaEventRecord) {
        let process = self.process_of(task, time);
        if event.frozen.is_empty() {
            return java_stacks::find_steps(
                &self.map,
                process,
                time,
                &event.stack,
                &mut self.steps,
            );
        }
        self.read_as_needed(process, time, |unwinder, map, steps| {
            unwinder.unwind_unmounted(map, process, time, VirtualCopy(&event.frozen), steps);
        });
    }

    fn add_deadlocked(
        &mut self,
        task: Task,
        time: Time,
        thread: DeadlockedThread,
        position: usize,
        count: usize,
    ) {
        let deadlock = self.jvms.deadlocks.entry(task.pid).or_default();
        deadlock.threads.truncate(position);
        deadlock.threads.push(thread);
        if deadlock.threads.len() == count
            && let Some(deadlock) = self.jvms.deadlocks.remove(&task.pid)
        {
            let process = self.process_of(task, time);
            self.code.add_deadlock(process, time, &deadlock);
        }
    }

    /// The innermost Java frames of `self.steps`, as `Class.method(Arguments):LINE`.
    fn spell_steps(&self) -> Vec<String> {
        let mut frames = Vec::new();
        for step in self.steps.iter().take(MOST_DEADLOCKED_FRAMES) {
            let mut add = |dump, method, line| {
                let name = shortened(&self.map.dump(dump).methods.name(method, Style::Java), 512)
                    .into_owned();
                frames.push(if line == 0 {
                    name
                } else {
                    format!("{name}:{line}")
                });
            };
            match step.site {
                Site::Interpreted(at) | Site::Java(at) => add(at.dump, at.method, at.line),
                Site::At(Place::Code { id, offset }) => {
                    let code = self.map.code(id);
                    code.frames_at(offset)
                        .for_each(|frame| add(code.dump, frame.method, frame.line));
                }
                Site::At(_) => {}
                Site::Cut(cut) => frames.push(cut.name().to_owned()),
            }
        }
        if self.steps.len().max(frames.len()) > MOST_DEADLOCKED_FRAMES {
            frames.truncate(MOST_DEADLOCKED_FRAMES);
            frames.push(Cut::TooDeep.name().to_owned());
        }
        frames
    }
}
