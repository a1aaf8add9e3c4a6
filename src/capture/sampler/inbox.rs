//! What a sampler has found, until the recorder takes it.

use crate::model::{AgentNews, NamedThread, SpanLog, Task};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::base::{Pid, Time};
use crate::model::{Batch, Change, JvmUpdate, OwnedSample, Sample};

/// Once the recorder is this many bytes behind, the samples of the processes that have the most are thinned out.
const MOST_BYTES_AT_FULL_RATE: usize = 32 << 20;
/// Each further such amount halves the rate.
const BYTES_PER_HALVING: usize = 16 << 20;
const THINNED: &str = "samples came faster than jitprof could unwind them, so for a while it kept fewer, each with more weight. Lower the rate with -F";

/// A report may rest on earlier ones, so none can be dropped here. Past this many bytes of one JVM's,
/// the sampler takes no more of that, and its agent counts what it then loses.
const MOST_UPDATE_BYTES: usize = 32 << 20;

pub struct Inbox {
    contents: Mutex<Contents>,
    /// Ends the sampler's wait.
    alarm: EventFd,
    /// The thread that empties the inbox.
    recorder: Thread,
    has_thinned: AtomicBool,
}

#[derive(Default)]
struct Contents {
    batch: Batch,
    sample_bytes: usize,
    sample_bytes_by_pid: FxHashMap<Pid, usize>,
    update_bytes: FxHashMap<Pid, usize>,
}

impl Contents {
    /// How far behind the recorder would be if no process had more samples than this one.
    fn backlog_for(&self, pid: Pid) -> usize {
        let own = self.sample_bytes_by_pid.get(&pid).copied().unwrap_or(0);
        self.sample_bytes.min(own * self.sample_bytes_by_pid.len())
    }

    fn count_sample(&mut self, held: &OwnedSample) {
        self.sample_bytes += held.size();
        *self.sample_bytes_by_pid.entry(held.task().pid).or_default() += held.size();
    }

    fn count_update(&mut self, pid: Pid, size: usize) {
        *self.update_bytes.entry(pid).or_default() += size;
    }
}

impl Inbox {
    /// For the calling thread to empty.
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            contents: Mutex::default(),
            alarm: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            recorder: thread::current(),
            has_thinned: AtomicBool::new(false),
        })
    }

    pub fn wake_sampler(&self) {
        // The count cannot overflow, since each wait empties it.
        let _ = self.alarm.write(1);
    }

    /// Waits until the sampler is woken, `timeout` has passed, or any of `descriptors` may be ready. Says
    /// of each whether it may be.
    pub fn wait_for_any<'a>(
        &'a self,
        descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Duration,
    ) -> Vec<bool> {
        let all = [self.alarm.as_fd()].into_iter().chain(descriptors);
        let mut watched: Vec<_> = all
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        // A failure only makes the caller read sooner than it needs to.
        let ready = ppoll(&mut watched, Some(timeout.into()), None);
        if watched[0].any() == Some(true) {
            let _ = self.alarm.read();
        }
        watched[1..]
            .iter()
            .map(|descriptor| ready.is_err() || descriptor.any() != Some(false))
            .collect()
    }

    pub fn add_thread_name(&self, task: Task, thread: NamedThread) {
        let mut contents = self.contents.lock();
        contents.count_update(
            task.pid,
            size_of::<(Task, NamedThread)>() + thread.name.len(),
        );
        contents.batch.thread_names.push((task, thread));
    }

    pub fn add_pause(&self, pid: Pid, span: Range<Time>) {
        let mut contents = self.contents.lock();
        contents.count_update(pid, size_of::<(Pid, Range<Time>)>());
        contents.batch.pauses.push((pid, span));
    }

    pub fn add_span_log(&self, task: Task, mut log: SpanLog) {
        let mut contents = self.contents.lock();
        contents.count_update(task.pid, log.size());
        contents
            .batch
            .span_switches
            .push((task, std::mem::take(&mut log.switches)));
        contents.batch.span_logs.push((task, log));
    }

    /// Such news cannot wait, so this wakes the recorder.
    pub fn add_agent_news(&self, pid: Pid, news: AgentNews) {
        let mut contents = self.contents.lock();
        contents.count_update(pid, size_of::<(Pid, AgentNews)>());
        contents.batch.agents.push((pid, news));
        self.recorder.unpark();
    }

    pub fn has_agent_news(&self) -> bool {
        !self.contents.lock().batch.agents.is_empty()
    }

    pub fn add_changes(&self, changes: impl IntoIterator<Item = (Time, Change)>) {
        self.contents.lock().batch.changes.extend(changes);
    }

    /// A sample that is kept by chance weighs as much more, so amounts stay true.
    pub fn add_sample(&self, sample: &Sample) {
        let mut contents = self.contents.lock();
        let excess = contents
            .backlog_for(sample.task.pid)
            .checked_sub(MOST_BYTES_AT_FULL_RATE);
        let one_in = excess.map_or(1, |bytes| {
            2u64.saturating_pow(1 + (bytes / BYTES_PER_HALVING) as u32)
        });
        if one_in > 1
            && !BuildHasherDefault::<DefaultHasher>::new()
                .hash_one(sample.time)
                .is_multiple_of(one_in)
        {
            return;
        }
        let held = OwnedSample::new(&Sample {
            weight: sample.weight.saturating_mul(one_in),
            ..*sample
        });
        if one_in > 1 && !self.has_thinned.swap(true, Ordering::Relaxed) {
            contents.batch.warnings.add(THINNED.to_owned());
        }
        contents.count_sample(&held);
        contents.batch.samples.push(held);
    }

    pub fn add_deep_copy(&self, copy: &Sample) {
        let held = OwnedSample::new(copy);
        let mut contents = self.contents.lock();
        if contents.backlog_for(copy.task.pid) < MOST_BYTES_AT_FULL_RATE {
            contents.count_sample(&held);
            contents.batch.deep_copies.push(held);
        }
    }

    pub fn add_update(&self, update: JvmUpdate) {
        let mut contents = self.contents.lock();
        contents.count_update(update.task.pid, update.size());
        contents.batch.updates.push(update);
    }

    pub fn has_room_for_updates(&self, pid: Pid) -> bool {
        self.contents
            .lock()
            .update_bytes
            .get(&pid)
            .is_none_or(|&size| size < MOST_UPDATE_BYTES)
    }

    /// Nobody empties the inbox while the samplers finish, so each JVM gets its room once more.
    pub fn make_room_for_last_updates(&self) {
        self.contents.lock().update_bytes.clear();
    }

    pub fn add_cost(&self, pid: Pid, cost: Duration) {
        self.contents.lock().batch.costs.push((pid, cost));
    }

    pub fn set_events_until(&self, pid: Pid, time: Time) {
        self.contents.lock().batch.events_until.push((pid, time));
    }

    pub fn add_lost(&self, count: u64) {
        let batch = &mut self.contents.lock().batch;
        batch.lost = batch.lost.saturating_add(count);
    }

    pub fn add_warning(&self, warning: String) {
        self.contents.lock().batch.warnings.add(warning);
    }

    pub fn set_complete_until(&self, time: Time) {
        self.contents.lock().batch.complete_until = time;
    }

    pub fn take(&self) -> Batch {
        let mut contents = self.contents.lock();
        let taken = std::mem::take(&mut *contents).batch;
        contents.batch.complete_until = taken.complete_until;
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MetricId, StackCopy};

    #[test]
    fn a_recorder_that_is_behind_gets_fewer_samples_of_the_same_total_weight() {
        const SAMPLES: u64 = 40_000;
        let (inbox, stack) = (Inbox::new().unwrap(), [0; 8192]);
        for time in 0..SAMPLES {
            let copy = StackCopy {
                bytes: &stack,
                ..StackCopy::default()
            };
            inbox.add_sample(&Sample {
                copy,
                ..Sample::bare(MetricId::from(0), Task::default(), Time(time), 1)
            });
        }
        let modest = Task {
            pid: Pid(2),
            ..Task::default()
        };
        for time in 0..100 {
            inbox.add_sample(&Sample::bare(MetricId::from(0), modest, Time(time), 1));
        }
        let mut batch = inbox.take();
        assert_eq!(
            batch
                .samples
                .extract_if(.., |held| held.task() == modest)
                .count(),
            100
        );
        let weight: u64 = batch.samples.iter().map(|held| held.sample().weight).sum();
        assert!(batch.samples.len() < SAMPLES as usize / 3 && batch.lost == 0);
        assert!(weight.abs_diff(SAMPLES) < SAMPLES / 10, "{weight}");
    }
}
