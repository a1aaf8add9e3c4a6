//! From a sample to its user-space frames, by its call chain or from its copy of the stack.

use super::modules::Modules;
use super::step::{Cut, Site, Step};
use super::unwind::Unwinder;
use crate::codemap::{CodeMap, Place, ProcessId, Resolver};
use crate::perfdata::{Recording, Sample};

/// `kernel.perf_event_max_stack`, unless the system has raised it.
const DEFAULT_MAX_STACK: usize = 127;

pub struct Walker<'a> {
    pub resolver: Resolver<'a>,
    recording: &'a Recording,
    unwinder: Option<Unwinder<'a>>,
}

impl<'a> Walker<'a> {
    /// Without `modules`, copies of the stack are not unwound.
    pub fn new(recording: &'a Recording, map: &'a CodeMap, modules: Option<&'a Modules>) -> Self {
        let unwinder = modules.zip(map.machine).map(|(modules, machine)| Unwinder::new(map, modules, machine));
        Self { resolver: Resolver::new(map), recording, unwinder }
    }

    /// Fills `steps`, leaf first.
    pub fn walk(&mut self, sample: &Sample, process: ProcessId, steps: &mut Vec<Step>) {
        steps.clear();
        if let Some(unwinder) = &mut self.unwinder
            && unwinder.unwind(&mut self.resolver, sample, process, steps)
        {
            return;
        }
        let lone_ip = (sample.user_chain.is_empty() && sample.is_in_user_space()).then_some(sample.ip);
        for (depth, address) in sample.user_chain.iter().chain(lone_ip).enumerate() {
            let place = self.resolver.find(process, address.wrapping_sub(u64::from(depth > 0)), sample.time);
            steps.push(Step { address, site: Site::At(place) });
        }
    }

    /// Ends a walked call chain where it stops being credible, and marks what is missing.
    pub fn mark_cuts(&self, sample: &Sample, steps: &mut Vec<Step>) {
        if sample.user_chain.is_empty() || matches!(steps.last(), Some(Step { site: Site::Cut(_), .. })) {
            return;
        }
        // Code that uses the frame pointer for data sends the kernel's walk astray.
        let credible = 1 + steps[1..].iter().take_while(|step| step.site != Site::At(Place::Unmapped)).count();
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
