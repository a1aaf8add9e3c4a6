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
mod native;
mod rules;
mod snapshot;
mod step;
mod stored;
#[cfg(test)]
mod tests;
mod walk;
mod x86_64;

use chain::ChainResolver;
pub use chain::{mark_cuts, unname_reused_code};
use native::NativeUnwinder;
use rules::{CodePoint, Rules, Shape};
use snapshot::Snapshot;
pub use step::{MethodLine, Site, Step};
pub use stored::{is_pseudo_address, stored_chain};
use walk::StackWalk;

use crate::analysis::codemap::{CodeMap, Place, ProcessId, Resolver};
use crate::base::machine::Machine;
use crate::base::{Address, Time};
use crate::model::{BlockedThread, Cut, Sample};

#[derive(Default)]
pub struct Unwinder {
    pub resolver: Resolver,
    chains: ChainResolver,
    /// Created for the first stack copy, since only the dumps may tell the processor.
    native: Option<NativeUnwinder>,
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
            && let Some(snapshot) = Snapshot::of(sample, process, rules_of(machine))
        {
            self.walk(map, snapshot, steps);
            return 0;
        }
        self.resolve_chain(map, process, sample, steps)
    }

    /// Fills `steps` for a thread of this machine.
    pub fn unwind_blocked(
        &mut self,
        map: &CodeMap,
        process: ProcessId,
        time: Time,
        thread: &BlockedThread,
        steps: &mut Vec<Step>,
    ) {
        let snapshot = Snapshot::of_blocked(thread, process, time, rules_of(Machine::HOST));
        self.walk(map, snapshot, steps);
        // The thread woke before its stack was copied, however small that was.
        if thread.stack.is_empty() && steps.pop_if(|step| step.is_cut()).is_some() {
            steps.push(Step::cut(Cut::Unsampled));
        }
    }

    fn walk(&mut self, map: &CodeMap, snapshot: Snapshot, steps: &mut Vec<Step>) {
        steps.clear();
        let native = self
            .native
            .get_or_insert_with(|| NativeUnwinder::new(snapshot.rules.machine));
        StackWalk::new(map, &mut self.resolver, native, snapshot, steps).run();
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
    }
}

fn rules_of(machine: Machine) -> &'static Rules {
    match machine {
        Machine::X86_64 => &x86_64::RULES,
        Machine::Aarch64 => &aarch64::RULES,
    }
}
