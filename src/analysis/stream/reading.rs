//! Unwinding a stack, and having the code source read what that needs of a running JVM.

use super::queue::WaitingSample;
use super::{Sink, Stream};
use crate::analysis::codemap::{CodeMap, CodeSource, Place, ProcessId, UnnamedReason, Unread};
use crate::analysis::unwind::{
    Site, Step, Unwinder, is_pseudo_address, mark_cuts, unname_reused_code,
};
use crate::base::{Address, Time};
use crate::model::{
    BlockedThread, Chain, Cut, JavaEventKind, JavaFrame, JvmUpdate, OwnedSample, Sample, Task,
    ThreadObservation, UpdateContent,
};

impl<S: Sink, C: CodeSource> Stream<S, C> {
    /// Fills `self.steps` from the sample's call chain, or from its copy of the stack.
    pub(super) fn unwind(&mut self, sample: &Sample) {
        let process = self.process_of(sample.task, sample.time);
        self.read_as_needed(process, sample.time, |unwinder, map, steps| {
            unwinder.unwind(map, process, sample, steps);
            if sample.has_stack_copy() {
                return;
            }
            mark_cuts(sample, steps);
            unwinder.add_caller_of_leaf(map, process, sample, steps);
            if C::READS_ON_DEMAND {
                note_needs_of_chain(unwinder, map, process, sample.time, steps);
            }
        });
        if sample.has_stack_copy() {
            mark_cuts(sample, &mut self.steps);
        }
        if sample.is_sum {
            unname_reused_code(&self.map, process, &mut self.steps);
        }
    }

    /// Fills `self.steps`. Says whether all that they needed could be read.
    pub(super) fn unwind_blocked(
        &mut self,
        task: Task,
        time: Time,
        thread: &BlockedThread,
    ) -> bool {
        let process = self.process_of(task, time);
        self.read_as_needed(process, time, |unwinder, map, steps| {
            unwinder.unwind_blocked(map, process, (task.tid, time), thread, steps);
        });
        !self.unwinder.needs.has_gone_without()
    }

    /// A stack that is broken keeps its copy if it may have run into a mapping that we have yet to hear of.
    pub(super) fn unwind_early(&mut self, held: OwnedSample) -> WaitingSample {
        let mut sample = held.sample();
        self.unwind(&sample);
        let is_broken = |step: &Step| {
            matches!(
                step.site,
                Site::Cut(Cut::Broken) | Site::At(Place::Unmapped | Place::UNREAD)
            )
        };
        if sample.time > self.complete_until
            && (!sample.has_stack_copy() || self.steps.iter().any(is_broken))
        {
            return WaitingSample {
                sample: held,
                steps: None,
            };
        }
        sample.copy.bytes = &[];
        sample.copy.mounted = sample.copy.mounted.without_frames();
        WaitingSample {
            sample: OwnedSample::new(&sample),
            steps: Some(self.steps.clone()),
        }
    }

    /// Reads the code of an update's stack, which is unwound again in its turn.
    pub(super) fn read_for_update(&mut self, update: &JvmUpdate) {
        match &update.content {
            UpdateContent::Wall {
                observation: ThreadObservation::Blocked(thread),
                ..
            } => {
                self.unwind_blocked(update.task, update.time, thread);
            }
            UpdateContent::Event(event) if !event.frozen.is_empty() => {
                self.find_steps_of(update.task, update.time, event);
            }
            // Few mounts have a sample.
            UpdateContent::Event(event) if !matches!(event.kind, JavaEventKind::Mount) => {
                self.read_methods(update.task, update.time, &event.stack);
            }
            // Which blocks to probe is known only once all before the reading has been passed on.
            UpdateContent::Resident(_) => {
                let process = self.process_of(update.task, update.time);
                self.code.keep_alive_until(process, update.time);
            }
            _ => {}
        }
    }

    pub(super) fn read_methods(&mut self, task: Task, time: Time, frames: &[JavaFrame]) {
        let process = self.process_of(task, time);
        let Some(dump) = self.map.agent_dump_at(process, time) else {
            return;
        };
        for frame in frames {
            if self
                .map
                .dump(dump)
                .interpreted_at(frame.method, time)
                .is_none()
            {
                self.code
                    .read(&mut self.map, process, Unread::Method(frame.method), time);
            }
        }
    }

    /// For the stored chain of a thread that has not moved, which has kept all its code alive.
    pub(super) fn vouch_for(&mut self, task: Task, time: Time, chain: Chain) {
        let process = self.process_of(task, time);
        for (depth, entry) in chain
            .iter()
            .enumerate()
            .filter(|&(_, entry)| !is_pseudo_address(entry))
        {
            self.map
                .vouch_for(process, entry - u64::from(depth > 0), time);
        }
    }

    /// Gives each step in `self.steps` that is still unread the place that a later report will find.
    pub(super) fn settle_gaps(&mut self, task: Task, time: Time) {
        if !C::READS_ON_DEMAND {
            return;
        }
        let process = self.process_of(task, time);
        for (depth, address) in unread_addresses(&self.steps).collect::<Vec<_>>() {
            if self.map.find(process, address, time).found == Place::UNREAD {
                self.code.give_up(&mut self.map, process, address, time);
            }
            self.steps[depth].site = Site::At(match self.map.find(process, address, time).found {
                Place::UNREAD => Place::Anonymous(UnnamedReason::NotInDump),
                place => place,
            });
        }
    }

    /// Repeats `attempt` until it needs nothing more that can be read.
    pub(super) fn read_as_needed(
        &mut self,
        process: ProcessId,
        time: Time,
        attempt: impl Fn(&mut Unwinder, &CodeMap, &mut Vec<Step>),
    ) {
        self.unwinder.needs.reset();
        loop {
            attempt(&mut self.unwinder, &self.map, &mut self.steps);
            if !self.unwinder.needs.are_any() {
                return;
            }
            for unread in self.unwinder.needs.take() {
                self.code.read(&mut self.map, process, unread, time);
            }
            if let Some(meter) = &mut self.meter {
                meter.settle();
            }
        }
    }
}

fn note_needs_of_chain(
    unwinder: &mut Unwinder,
    map: &CodeMap,
    process: ProcessId,
    time: Time,
    steps: &[Step],
) {
    for (_, address) in unread_addresses(steps) {
        unwinder.needs.note(Unread::Code(address));
    }
    // A return barrier is known by the code at the return address, and not before it.
    let is_stub = |step: &&Step| match step.site {
        Site::At(Place::Code { id, .. }) => !map.code(id).is_method(),
        _ => false,
    };
    for step in steps.iter().skip(1).filter(is_stub) {
        if unwinder
            .resolver
            .find(map, process, step.address, time)
            .found
            == Place::UNREAD
        {
            unwinder.needs.note(Unread::Code(step.address));
        }
    }
}

/// The depth of each step that is unread, and the address at which a chain's reader looks it up.
fn unread_addresses(steps: &[Step]) -> impl Iterator<Item = (usize, Address)> {
    let unread = steps
        .iter()
        .enumerate()
        .filter(|(_, step)| step.site == Site::At(Place::UNREAD));
    unread.map(|(depth, step)| (depth, step.address - u64::from(depth > 0)))
}
