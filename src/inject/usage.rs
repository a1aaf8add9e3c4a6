//! The pass that finds out which code the samples use.

use std::collections::BTreeMap;

use anyhow::Result;

use super::job::{Job, is_stale};
use super::plan::Plan;
use super::summary::Summary;
use crate::codemap::{Place, ProcessId};
use crate::stacks::{ScopeIndex, Site, Step, Walker};

#[derive(Default)]
pub struct Usage<'a> {
    pub plans: BTreeMap<ProcessId, Plan<'a>>,
    pub summary: Summary,
    pub has_stale_sites: bool,
}

pub fn find<'a>(job: &Job<'a>, walker: &mut Walker) -> Result<Usage<'a>> {
    let Usage { mut plans, mut summary, mut has_stale_sites } = Usage::default();
    let (mut steps, mut scopes) = (Vec::new(), ScopeIndex::default());
    job.recording.for_each(|record| {
        let Some(sample) = job.recording.sample(&record)? else { return Ok(()) };
        let (process, rewrites) = (job.process_of(&sample), job.rewrites_chain_of(&sample));
        let repeated = walker.walk(&sample, process, &mut steps);
        let leaf = sample.is_in_user_space().then(|| match steps.first() {
            Some(&Step { address, site: Site::At(place) }) if address == sample.ip => place,
            _ => job.map.find(process, sample.ip, sample.time).0,
        });
        summary.count(leaf);
        has_stale_sites |= steps.iter().any(|step| is_stale(step.site));

        let mut use_code = |place| {
            if let Place::Code { id, .. } = place {
                plans.entry(job.map.dumps[id.dump as usize].process).or_default().use_code(job.map, id, sample.time);
            }
        };
        // perf looks up the sample's own address too, and other addresses that the sample holds.
        leaf.into_iter().for_each(&mut use_code);
        for &Step { address, site } in &steps[..steps.len() - repeated] {
            if let Site::At(place) = site {
                use_code(place);
                // A call may end its code, and perf then takes the return address for the next code's.
                if !matches!(place, Place::Code { id, .. } if job.map.placement(id).range.contains(&address))
                    && !matches!(place, Place::File { .. })
                {
                    use_code(walker.resolver.find(process, address, sample.time));
                }
            }
        }
        if !sample.stack.is_empty() && !job.unwinds {
            // perf will unwind this copy itself, and may arrive in any code that it points to.
            sample
                .stack
                .as_chunks()
                .0
                .iter()
                .for_each(|&word| use_code(walker.resolver.find(process, u64::from_le_bytes(word), sample.time)));
        }
        for step in steps.iter().filter(|_| rewrites) {
            if let Some(owner) = job.owner_of(step.site, process) {
                plans.entry(owner).or_default().prepare(
                    job.map,
                    step.site,
                    sample.time,
                    job.settings.inline.then_some(&mut scopes),
                );
            }
        }
        Ok(())
    })?;
    Ok(Usage { plans, summary, has_stale_sites })
}
