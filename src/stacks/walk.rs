//! From a sample to its user-space frames, by its call chain or from its copy of the stack.

use std::ops::Range;

use super::modules::Modules;
use super::step::{Cut, Site, Step};
use super::unwind::Unwinder;
use crate::codemap::{CodeMap, Place, ProcessId, Resolver};
use crate::formats::perfdata::{Recording, Sample};

/// `kernel.perf_event_max_stack`, unless the system has raised it.
const DEFAULT_MAX_STACK: usize = 127;

/// Threads share these, which bounds the memory. Frames are compared, so sharing costs only time.
const REMEMBERED_CHAINS: usize = 64;

#[derive(Clone)]
struct Caller {
    process: ProcessId,
    step: Step,
    /// From its sample's time until other code may be there.
    valid: Range<u64>,
}

pub struct Walker<'a> {
    pub resolver: Resolver<'a>,
    recording: &'a Recording,
    unwinder: Option<Unwinder<'a>>,
    /// Threads' last chains, outermost first. The next mostly differs only near the leaf.
    last_chains: Vec<Vec<Caller>>,
}

impl<'a> Walker<'a> {
    /// Without `modules`, copies of the stack are not unwound.
    pub fn new(recording: &'a Recording, map: &'a CodeMap, modules: Option<&'a Modules>) -> Self {
        let unwinder = modules
            .zip(map.machine)
            .map(|(modules, machine)| Unwinder::new(map, modules, machine));
        Self {
            resolver: Resolver::new(map),
            recording,
            unwinder,
            last_chains: vec![Vec::new(); REMEMBERED_CHAINS],
        }
    }

    /// Fills `steps`, leaf first. Returns how many at the outer end were also those of an earlier
    /// sample.
    pub fn walk(&mut self, sample: &Sample, process: ProcessId, steps: &mut Vec<Step>) -> usize {
        steps.clear();
        if let Some(unwinder) = &mut self.unwinder
            && unwinder.unwind(&mut self.resolver, sample, process, steps)
        {
            return 0;
        }
        let (mut addresses, time) = (sample.user_chain.iter(), sample.time);
        let Some(leaf) = addresses
            .next()
            .or(sample.is_in_user_space().then_some(sample.ip))
        else {
            return 0;
        };
        // Leaves are too many to be worth remembering, and would make memory grow with the samples.
        steps.push(Step {
            address: leaf,
            site: Site::At(self.resolver.map.find(process, leaf, time).0),
        });

        let chain = &mut self.last_chains[sample.tid as usize % REMEMBERED_CHAINS];
        let is_same = |&(address, old): &(u64, &Caller)| {
            (process, address) == (old.process, old.step.address) && old.valid.contains(&time)
        };
        let repeated = addresses
            .clone()
            .rev()
            .zip(&*chain)
            .take_while(is_same)
            .count();
        chain.truncate(repeated);
        chain.extend(addresses.rev().skip(repeated).map(|address| {
            let (place, valid) =
                self.resolver
                    .find_with_span(process, address.wrapping_sub(1), time);
            Caller {
                process,
                step: Step {
                    address,
                    site: Site::At(place),
                },
                valid: time..valid.end,
            }
        }));
        steps.extend(chain.iter().rev().map(|caller| caller.step));
        repeated
    }

    /// Ends a walked call chain where it stops being credible, and marks what is missing.
    pub fn mark_cuts(&self, sample: &Sample, steps: &mut Vec<Step>) {
        if sample.user_chain.is_empty()
            || matches!(
                steps.last(),
                Some(Step {
                    site: Site::Cut(_),
                    ..
                })
            )
        {
            return;
        }
        // Code that uses the frame pointer for data sends the kernel's walk astray.
        let credible = 1 + steps[1..]
            .iter()
            .take_while(|step| step.site != Site::At(Place::Unmapped))
            .count();
        let limit = Some(self.recording.events.all()[sample.event].max_stack())
            .filter(|&limit| limit > 0)
            .unwrap_or(DEFAULT_MAX_STACK);
        let is_at_limit = credible == steps.len() && sample.kernel_chain.len() + credible == limit;
        steps.truncate(credible);
        if is_at_limit {
            steps.push(Step::cut(Cut::TooDeep));
        } else if steps[credible - 1].code().is_some() {
            // No thread begins in generated code.
            steps.push(Step::cut(Cut::Broken));
        }
    }
}
