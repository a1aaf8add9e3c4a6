//! Whole stacks for the samples whose copy ends too soon.
//!
//! The kernel copies under 64K of a stack. Once a thread needs more, its agent is asked for larger copies of
//! it, on a timer. Those *deep copies* weigh nothing. Each takes the place of the cut samples that the
//! thread has had since the last, so the total stays the kernel's and every stack is one that the thread had.
//!
//! The kernel's samples of a virtual thread lack its name and its frozen frames, and get those in the same way.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::queue::WaitingSample;
use crate::analysis::codemap::{CodeMap, Place};
use crate::analysis::unwind::{Site, Step, carrier_frames_from, stack_pointer_of};
use crate::base::machine::Machine;
use crate::base::{Address, Pid, Time};
use crate::model::{Cut, MetricId, OwnedSample, Sample, Task};

/// A cut sample waits this long for a deep copy, and is then passed on as it is.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Further threads keep their cut samples.
const MOST_THREADS: usize = 4096;
/// A thread's copies end once it has had no cut sample for this long.
const TIME_TO_FORGET: Duration = Duration::from_secs(10);
/// Any thread has a few copies that end at an untouched page, while its stack grows. This many have a lasting cause.
const FEWEST_UNREADABLE: u32 = 20;
/// Samples pile up until a thread's first copy. A copy takes only this many, or one part in that many, so the next ones share the rest.
const USUAL_SHARE: usize = 16;
const PARTS_OF_A_PILE: usize = 8;

#[derive(Default)]
pub struct DeepStacks {
    /// The clock whose samples get deep copies. Without one, none do.
    pub metric: Option<MetricId>,
    /// For the caller to pass on: each thread is to be copied while its stack pointer is at most this. Null ends its copies.
    pub requests: FxHashMap<Task, Address>,
    /// The samples of virtual threads get deep copies too.
    pub takes_virtual_threads: bool,
    threads: FxHashMap<Task, DeepThread>,
}

struct CutSample {
    waiting: WaitingSample,
    /// The address after the system call that it is in.
    call: Option<Address>,
}

#[derive(Default)]
struct DeepThread {
    /// What its agent has been asked for.
    highest_sp: Address,
    /// The highest stack pointer of a sample that was cut at the kernel's limit.
    too_deep_sp: Address,
    unreadable: u32,
    last_cut: Time,
    /// In time order.
    waiting: VecDeque<CutSample>,
}

impl DeepStacks {
    /// Keeps the sample if it is cut, and otherwise gives it back.
    pub fn hold_if_cut(&mut self, map: &CodeMap, waiting: WaitingSample) -> Option<WaitingSample> {
        let sample = waiting.sample.sample();
        let has_room = self.threads.len() < MOST_THREADS || self.threads.contains_key(&sample.task);
        if !has_room || self.metric != Some(sample.metric) {
            return Some(waiting);
        }
        let is_cut = ends_in(&waiting, Cut::TooDeep) || ends_in(&waiting, Cut::Unreadable);
        let lacks_copy = self.takes_virtual_threads
            && sample.copy.mounted.0.is_empty()
            && is_of_virtual_thread(map, &waiting);
        let Some(mut sp) = stack_pointer_of(&sample).filter(|_| is_cut || lacks_copy) else {
            return Some(waiting);
        };
        let thread = self.threads.entry(sample.task).or_default();
        thread.last_cut = sample.time.max(thread.last_cut);
        if !is_cut {
            sp = Address::MAX;
        } else if ends_in(&waiting, Cut::TooDeep) {
            thread.too_deep_sp = sp.max(thread.too_deep_sp);
        } else if thread.unreadable < FEWEST_UNREADABLE {
            thread.unreadable += 1;
            return Some(waiting);
        }
        if sp > thread.highest_sp {
            thread.highest_sp = sp;
            self.requests.insert(sample.task, sp);
        }
        let position = thread
            .waiting
            .partition_point(|other| other.waiting.sample.time() <= sample.time);
        let call = system_call_of(map, &waiting);
        thread.waiting.insert(position, CutSample { waiting, call });
        None
    }

    /// Whether a deep copy may take the place of any sample, and so is worth unwinding.
    pub fn awaits(&self, task: Task) -> bool {
        self.threads
            .get(&task)
            .is_some_and(|thread| !thread.waiting.is_empty())
    }

    /// The samples that a deep copy stands for, with its stack and its time.
    ///
    /// The timer's signal comes as the thread leaves the kernel. So a sample in a system call takes only a
    /// copy from the same call, and keeps its kernel frames.
    pub fn complete(&mut self, map: &CodeMap, copy: &WaitingSample) -> Vec<WaitingSample> {
        let deep = copy.sample.sample();
        let is_whole = outermost_step(copy).is_some_and(|step| !step.is_cut());
        let Some(thread) = self.threads.get_mut(&deep.task).filter(|_| is_whole) else {
            return Vec::new();
        };
        let call = system_call_of(map, copy);
        let sp = stack_pointer_of(&deep);
        let is_virtual = !deep.copy.mounted.0.is_empty() && is_of_virtual_thread(map, copy);
        let has_same_cause = |cut: &WaitingSample| match (cut.steps.as_deref(), &copy.steps) {
            _ if ends_in(cut, Cut::TooDeep) => sp <= Some(thread.too_deep_sp),
            _ if !ends_in(cut, Cut::Unreadable) => is_virtual,
            (Some([_, .., large_frame, _]), Some(steps)) => steps.contains(large_frame),
            _ => sp == stack_pointer_of(&cut.sample.sample()),
        };
        let is_alike = |cut: &CutSample| {
            cut.waiting.sample.time() <= deep.time
                && cut.call == call
                && has_same_cause(&cut.waiting)
        };
        let mut share = USUAL_SHARE
            .max(thread.waiting.iter().filter(|cut| is_alike(cut)).count() / PARTS_OF_A_PILE);
        let is_taken = |cut: &CutSample| {
            let is_taken = share > 0 && is_alike(cut);
            share -= usize::from(is_taken);
            is_taken
        };
        let (taken, left): (VecDeque<_>, _) = std::mem::take(&mut thread.waiting)
            .into_iter()
            .partition(is_taken);
        thread.waiting = left;
        let with_deep_stack = |cut: &CutSample| {
            let cut = cut.waiting.sample.sample();
            let sample = match call {
                Some(_) => Sample {
                    time: deep.time,
                    copy: deep.copy,
                    ..cut
                },
                None => Sample {
                    metric: cut.metric,
                    weight: cut.weight,
                    ..deep
                },
            };
            WaitingSample {
                sample: OwnedSample::new(&sample),
                steps: copy.steps.clone(),
            }
        };
        taken.iter().map(with_deep_stack).collect()
    }

    /// Gives back the samples that have waited long enough by `now`.
    pub fn take_overdue(&mut self, now: Time) -> Vec<WaitingSample> {
        let mut overdue = Vec::new();
        self.threads.retain(|&task, thread| {
            let count = thread
                .waiting
                .partition_point(|cut| now.since(cut.waiting.sample.time()) > LONGEST_WAIT);
            overdue.extend(thread.waiting.drain(..count).map(|cut| cut.waiting));
            let is_kept = now.since(thread.last_cut) < TIME_TO_FORGET;
            if !is_kept && thread.highest_sp != Address::NULL {
                self.requests.insert(task, Address::NULL);
            }
            is_kept
        });
        overdue
    }

    /// [`Time::NEVER`] if no sample waits.
    pub fn earliest(&self) -> Time {
        let firsts = self
            .threads
            .values()
            .filter_map(|thread| thread.waiting.front());
        firsts
            .map(|cut| cut.waiting.sample.time())
            .min()
            .unwrap_or(Time::NEVER)
    }

    /// The next agent of that process has to be asked anew.
    pub fn forget_process(&mut self, pid: Pid) {
        self.threads.retain(|task, _| task.pid != pid);
    }
}

/// The address after the system call that a sample is in, or has just come back from.
fn system_call_of(map: &CodeMap, waiting: &WaitingSample) -> Option<Address> {
    let leaf = waiting.steps.as_ref()?.first()?;
    let Site::At(Place::File { module, offset }) = leaf.site else {
        return None;
    };
    let before = map
        .modules
        .file(module)?
        .bytes
        .get(..usize::try_from(offset).ok()?)?;
    Machine::HOST
        .ends_in_system_call(before)
        .then_some(leaf.address)
}

fn is_of_virtual_thread(map: &CodeMap, waiting: &WaitingSample) -> bool {
    waiting
        .steps
        .as_ref()
        .is_some_and(|steps| carrier_frames_from(map, steps).is_some())
}

fn outermost_step(waiting: &WaitingSample) -> Option<&Step> {
    waiting.steps.as_ref()?.last()
}

fn ends_in(waiting: &WaitingSample, cut: Cut) -> bool {
    outermost_step(waiting) == Some(&Step::cut(cut))
}
