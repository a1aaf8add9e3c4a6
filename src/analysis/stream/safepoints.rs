//! Giving the time that a JVM waits for a safepoint to the code that keeps it waiting.
//!
//! A thread that still runs Java code, or the JVM's own, during that wait has not stopped yet. We learn of a wait only after
//! its samples, so the stacks of the last moments are kept.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::jvm_updates::{bare, microseconds};
use super::{Sink, Stream};
use crate::analysis::codemap::{CodeMap, CodeSource, ModuleKind, Place};
use crate::analysis::unwind::{Site, Step};
use crate::base::{Pid, Time};
use crate::model::{Cut, JavaMetric, SafepointWait, Sample, SampleDetail, Task, ThreadState};

/// A wait is told within a small part of this time.
const LONGEST_AGE: Duration = Duration::from_secs(1);
const MOST_SAMPLES: usize = 1 << 15;

/// The samples of threads that a safepoint would have had to wait for, roughly in time order.
#[derive(Default)]
pub struct RecentSamples(VecDeque<(Task, Time, Arc<[u8]>)>);

impl RecentSamples {
    pub fn forget_process(&mut self, pid: Pid) {
        self.0.retain(|(task, ..)| task.pid != pid);
    }
}

impl<S: Sink, C: CodeSource> Stream<S, C> {
    /// For a CPU sample whose stack is in `self.steps`.
    pub(super) fn keep_for_safepoints(&mut self, sample: &Sample) {
        if delays_safepoints(&self.map, &self.steps) {
            let chain = self.store_steps();
            let recent = &mut self.jvms.recent_samples.0;
            while recent.len() >= MOST_SAMPLES
                || recent
                    .front()
                    .is_some_and(|&(_, time, _)| sample.time.since(time) > LONGEST_AGE)
            {
                recent.pop_front();
            }
            recent.push_back((sample.task, sample.time, chain));
        }
    }

    /// Shares the wait out among the samples in its window.
    pub(super) fn add_safepoint_wait(&mut self, jvm: Task, wait: &SafepointWait) -> io::Result<()> {
        let recent = self.jvms.recent_samples.0.iter().rev();
        let since_start = recent.take_while(|&&(_, time, _)| time >= wait.window.start);
        let inside = Vec::from_iter(
            since_start
                .filter(|(task, time, _)| task.pid == jvm.pid && *time <= wait.window.end)
                .cloned(),
        );
        let detail = SampleDetail::new(ThreadState::Running.name(), 0.0);
        let whole = microseconds(wait.elapsed);
        if inside.is_empty() && whole > 0 {
            self.steps = vec![Step::cut(Cut::Unsampled)];
            let task = self.unsampled_task(jvm, wait.window.end);
            return self.pass_on_as(
                JavaMetric::TimeToSafepoint,
                bare(task, wait.window.end),
                whole,
                detail,
            );
        }
        let count = inside.len() as u64;
        for (position, (task, time, chain)) in (0..).zip(inside.into_iter().rev()) {
            self.restore_steps(task, time, &chain);
            let weight = whole / count + u64::from(position < whole % count);
            self.pass_on_as(
                JavaMetric::TimeToSafepoint,
                bare(task, time),
                weight,
                detail,
            )?;
        }
        Ok(())
    }
}

/// A safepoint waits neither for the JVM's own threads, nor for a native method unless that has called the JVM.
fn delays_safepoints(map: &CodeMap, steps: &[Step]) -> bool {
    let is_in_jvm = |step: &Step| matches!(step.site, Site::At(Place::File { module, .. }) if map.modules.get(module).kind == ModuleKind::Jvm);
    let Some(innermost_java) = steps.iter().position(|step| !step.methods(map).is_empty()) else {
        return false;
    };
    let inner = &steps[..innermost_java];
    let is_in_library = inner
        .iter()
        .any(|step| matches!(step.site, Site::At(Place::File { .. })));
    !is_in_library || inner.iter().any(is_in_jvm)
}
