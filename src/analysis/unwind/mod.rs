//! From a sample to the places of its user-space frames, by its call chain or from its copy of the
//! stack.
//!
//! A copy gives whole stacks with no need for frame pointers in compiled code. Unwinding it reads
//! nothing but the copy, the dump and the mapped files. Every caller must pass a check; where none
//! does, or the copy runs out, a cut stands for the missing frames. `docs/full-stacks.md` describes
//! the rules.

mod aarch64;
mod chain;
mod entry;
mod hotspot;
mod musl;
mod native;
mod needs;
mod reuse;
mod rules;
mod signal;
mod snapshot;
mod step;
mod stored;
#[cfg(test)]
mod tests;
mod virtual_threads;
mod walk;
mod x86_64;

use chain::ChainResolver;
pub use chain::{mark_cuts, unname_reused_code};
use native::NativeUnwinder;
use needs::Needs;
use reuse::{LastStacks, Trail};
use rules::{CodePoint, Rules, Shape};
use snapshot::Snapshot;
pub use step::{MethodLine, Site, Step};
pub use stored::{is_pseudo_address, methods_in_chain, stored_chain};
pub use virtual_threads::carrier_frames_from;
use walk::StackWalk;

use crate::analysis::codemap::{CodeMap, Place, ProcessId, Resolver};
use crate::base::machine::Machine;
use crate::base::{Address, Tid, Time};
use crate::model::{BlockedThread, Cut, Sample, VirtualCopy};

#[derive(Default)]
pub struct Unwinder {
    pub resolver: Resolver,
    pub needs: Needs,
    chains: ChainResolver,
    trail: Trail,
    last_stacks: LastStacks,
    /// Created for the first stack copy, since only the dumps may tell the processor.
    native: Option<NativeUnwinder>,
}

#[derive(Clone, Copy)]
enum Start<'a> {
    Sampled(&'a Sample<'a>, &'static Rules),
    Blocked(&'a BlockedThread, Time),
}

impl Unwinder {
    /// Fills `steps`, leaf first, from the sample's copy of the stack or else from its chain.
    /// Returns how many at the outer end were also those of an earlier sample.
    pub fn unwind(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        steps: &mut Vec<Step>,
    ) -> usize {
        if sample.user_chain.is_empty()
            && let Some(machine) = map.machine()
            && self.walk(
                map,
                sample.task.tid,
                Start::Sampled(sample, rules_of(machine)),
                process,
                steps,
            )
        {
            self.add_frozen_frames(map, process, sample.time, sample.copy.mounted, steps);
            return 0;
        }
        self.resolve_chain(map, process, sample, steps)
    }

    /// Fills `steps` for a thread of this machine.
    pub fn unwind_blocked(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        (tid, time): (Tid, Time),
        thread: &BlockedThread,
        steps: &mut Vec<Step>,
    ) {
        self.walk(map, tid, Start::Blocked(thread, time), process, steps);
        self.add_frozen_frames(map, process, time, VirtualCopy(&thread.mounted), steps);
        // The thread woke before its stack was copied, however small that was.
        if !self.needs.are_any()
            && thread.stack.is_empty()
            && steps.pop_if(|step| step.is_cut()).is_some()
        {
            steps.push(Step::cut(Cut::Unsampled));
        }
    }

    /// Says whether there were registers to start from.
    fn walk(
        &mut self,
        map: &CodeMap,
        tid: Tid,
        start: Start,
        process: ProcessId,
        steps: &mut Vec<Step>,
    ) -> bool {
        let snapshot = match start {
            Start::Sampled(sample, rules) => Snapshot::of(sample, process, rules, &self.trail),
            Start::Blocked(thread, time) => Some(Snapshot::of_blocked(
                thread,
                process,
                time,
                rules_of(Machine::HOST),
                &self.trail,
            )),
        };
        let Some(snapshot) = snapshot else {
            return false;
        };
        let native = self
            .native
            .get_or_insert_with(|| NativeUnwinder::new(snapshot.rules.machine));
        let from = self.needs.checkpoint.take();
        self.needs.checkpoint = StackWalk::new(
            map,
            &mut self.resolver,
            native,
            &self.needs,
            snapshot,
            steps,
        )
        .run(from, self.last_stacks.of(tid));
        true
    }

    /// As [`Self::unwind`], but leaves a copy of the stack alone.
    pub fn resolve_chain(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        steps: &mut Vec<Step>,
    ) -> usize {
        self.chains
            .resolve(map, &mut self.resolver, process, sample, steps)
    }

    /// On AArch64, a chain skips the caller of a leaf that has built no frame. perf records the link
    /// register with each chain, by which this adds that caller to `steps`.
    pub fn add_caller_of_leaf(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        sample: &Sample,
        steps: &mut Vec<Step>,
    ) {
        if sample.user_chain.is_empty() || sample.copy.registers.mask == 0 {
            return;
        }
        let rules = rules_of(map.machine().unwrap_or(Machine::X86_64));
        let link = rules.link.and_then(|link| sample.copy.registers.get(link));
        let (Some(link), Some(Site::At(leaf))) = (link, steps.first().map(|step| step.site)) else {
            return;
        };
        let link = Address(link & rules.return_address_mask);
        let is_frameless = if let Place::Code { id, offset } = leaf {
            let code = map.code(id);
            let point = CodePoint {
                code: &code.bytes,
                offset: offset as usize,
            };
            let layout = code.frame.filter(|_| code.is_method());
            let shape = layout.map(|layout| (rules.method_shape)(point, &layout, Address::NULL));
            matches!(shape, Some(Shape::Bare(_)))
        } else {
            let native = self
                .native
                .get_or_insert_with(|| NativeUnwinder::new(rules.machine));
            native.keeps_link(map, leaf)
        };
        let caller = self
            .resolver
            .find(map, process, link - 1, sample.time)
            .found;
        let is_in_chain = steps.get(1).is_some_and(|step| step.address == link);
        if is_frameless && !is_in_chain && caller != Place::Unmapped {
            steps.insert(1, Step::at(link, caller));
        }
    }

    /// Frees what is held for code that the map has retired.
    pub fn forget_code(&mut self) {
        self.native = None;
        self.last_stacks = LastStacks::default();
    }
}

/// For a sample of this machine.
pub fn stack_pointer_of(sample: &Sample) -> Option<Address> {
    sample
        .copy
        .registers
        .get(rules_of(Machine::HOST).sp)
        .map(Address)
}

fn rules_of(machine: Machine) -> &'static Rules {
    match machine {
        Machine::X86_64 => &x86_64::RULES,
        Machine::Aarch64 => &aarch64::RULES,
    }
}
