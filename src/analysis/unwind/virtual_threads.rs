//! Giving a virtual thread the frames that the JVM has frozen.

use super::native::NativeUnwinder;
use super::snapshot::Snapshot;
use super::walk::StackWalk;
use super::{Site, Step, Unwinder, rules_of};
use crate::analysis::codemap::{CodeMap, Place, ProcessId};
use crate::base::Time;
use crate::base::machine::Machine;
use crate::model::{Cut, VirtualCopy};

const CONTINUATION: &str = "jdk/internal/vm/Continuation";

impl Unwinder {
    /// Fills `steps` for a virtual thread that is on no carrier. One that has never run has no frames.
    pub fn unwind_unmounted(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        time: Time,
        copy: VirtualCopy,
        steps: &mut Vec<Step>,
    ) {
        if !self.walk_chunks(map, process, time, copy, steps) && copy.chunks().next().is_some() {
            *steps = vec![Step::cut(Cut::Frozen)];
        }
    }

    /// If `steps` have a gap for the frames of `copy`, puts those in place of the gap and of the carrier's frames.
    pub(super) fn add_frozen_frames(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        time: Time,
        copy: VirtualCopy,
        steps: &mut Vec<Step>,
    ) {
        if copy.0.is_empty() || self.needs.are_any() {
            return;
        }
        let Some(gap) = steps
            .iter()
            .position(|&step| step == Step::cut(Cut::Frozen))
        else {
            return;
        };
        let mut frozen = Vec::new();
        // While a thread yields, its chunk may already have some of the frames that are still on the carrier.
        let is_yielding = |step: &Step| {
            is_wrapper(map, *step) || step.methods(map).is_empty() || is_in(map, *step, "yield0")
        };
        if !steps[..gap]
            .iter()
            .any(|&step| is_wrapper(map, step) && is_in(map, step, "doYield"))
            && self.walk_chunks(map, process, time, copy, &mut frozen)
            && !frozen.first().is_some_and(is_yielding)
        {
            steps.splice(gap.., frozen);
        }
    }

    /// Says whether the frames have led to the one with which every virtual thread starts. Nothing else vouches for what was
    /// read from a heap that others change.
    fn walk_chunks(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        time: Time,
        copy: VirtualCopy,
        steps: &mut Vec<Step>,
    ) -> bool {
        steps.clear();
        let native = self
            .native
            .get_or_insert_with(|| NativeUnwinder::new(Machine::HOST));
        let are_sound = copy.chunks().all(|bytes| {
            self.trail.clear();
            let snapshot =
                Snapshot::of_chunk(bytes, process, time, rules_of(Machine::HOST), &self.trail);
            StackWalk::new(
                map,
                &mut self.resolver,
                native,
                &self.needs,
                snapshot,
                steps,
            )
            .walk_chunk(bytes.len())
            .is_ok()
        });
        are_sound && steps.last().is_some_and(|&root| is_in(map, root, "enter"))
    }
}

/// Where the carrier's frames begin, if `steps` are those of a virtual thread that runs.
pub fn carrier_frames_from(map: &CodeMap, steps: &[Step]) -> Option<usize> {
    if let Some(gap) = steps
        .iter()
        .position(|&step| step == Step::cut(Cut::Frozen))
    {
        return Some(gap + 1);
    }
    let Some(entry) = steps
        .iter()
        .position(|&step| is_wrapper(map, step) && is_in(map, step, "enterSpecial"))
    else {
        return is_in(map, *steps.last()?, "enter").then_some(steps.len());
    };
    // The carrier may still be on its way in.
    steps[..entry]
        .iter()
        .any(|step| step.is_cut() || !step.methods(map).is_empty())
        .then_some(entry)
}

/// The JVM makes the code of `enterSpecial` and `doYield` as it does a native method's wrapper.
fn is_wrapper(map: &CodeMap, step: Step) -> bool {
    matches!(step.site, Site::At(Place::Code { id, .. }) if map.code(id).compiled().is_some_and(|compiled| compiled.is_wrapper))
}

/// Whether a step stands for this method of `Continuation`.
fn is_in(map: &CodeMap, step: Step, name: &str) -> bool {
    let mut definitions = step
        .methods(map)
        .into_iter()
        .filter_map(|method| map.dump(method.dump).methods.get(method.method));
    definitions.any(|method| (method.class, method.name) == (CONTINUATION, name))
}
