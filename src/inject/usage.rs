//! The pass that finds out which code the samples use. Two threads each walk half of the samples.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::job::{Job, is_stale};
use super::plan::Plan;
use super::summary::Summary;
use crate::codemap::{CodeId, Place, ProcessId};
use crate::formats::perfdata::{Sample, kind};
use crate::stacks::{ScopeIndex, Site, Step, Walker};
use crate::sys::parallel::join;

/// How many samples in a row go to one thread. Neighbouring samples share most of their frames.
const TURN: u64 = 512;

pub struct Usage<'a> {
    pub plans: BTreeMap<ProcessId, Plan<'a>>,
    pub summary: Summary,
    pub has_stale_sites: bool,
}

enum Need {
    Code(CodeId),
    /// In the image of that process.
    StandIns(ProcessId, Site),
}

pub fn find<'a>(job: &Job<'a>, walker: &mut Walker) -> Result<Usage<'a>> {
    let (even, odd) = join(
        || Half::walk(job, walker, 0),
        || Half::walk(job, &mut job.walker(), 1),
    );
    let (mut all, odd) = (even?, odd?);
    all.summary.add(odd.summary);
    all.needs.extend(odd.needs);
    all.needs.sort_by_key(|&(sample, ..)| sample);

    let (mut plans, mut scopes) = (BTreeMap::<_, Plan>::new(), ScopeIndex::default());
    for (_, time, need) in all.needs {
        match need {
            Need::Code(id) => {
                _ = plans
                    .entry(job.map.dumps[id.dump as usize].process)
                    .or_default()
                    .use_code(job.map, id, time)
            }
            Need::StandIns(owner, site) => plans.entry(owner).or_default().prepare(
                job.map,
                site,
                time,
                job.settings.inline.then_some(&mut scopes),
            ),
        }
    }
    Ok(Usage {
        plans,
        summary: all.summary,
        has_stale_sites: all.has_stale_sites || odd.has_stale_sites,
    })
}

#[derive(Default)]
struct Half {
    /// What is new, or needed earlier than was known. Each with its sample's number and time.
    needs: Vec<(u64, u64, Need)>,
    summary: Summary,
    has_stale_sites: bool,
    /// For each dump and placement, the earliest time among the needs.
    first_uses: Vec<Vec<Option<u64>>>,
    sites: FxHashSet<(ProcessId, Site)>,
    samples: u64,
}

impl Half {
    fn walk(job: &Job, walker: &mut Walker, parity: u64) -> Result<Self> {
        let first_uses = job
            .map
            .dumps
            .iter()
            .map(|found| vec![None; found.dump.placements.len()])
            .collect();
        let (mut half, mut steps) = (
            Self {
                first_uses,
                ..Self::default()
            },
            Vec::new(),
        );
        job.recording.for_each(|record| {
            if half.samples / TURN % 2 == parity
                && let Some(sample) = job.recording.sample(&record)?
            {
                half.add(job, walker, &sample, &mut steps);
            }
            half.samples += u64::from(record.kind == kind::SAMPLE);
            Ok(())
        })?;
        Ok(half)
    }

    fn add(&mut self, job: &Job, walker: &mut Walker, sample: &Sample, steps: &mut Vec<Step>) {
        let (process, time) = (job.process_of(sample), sample.time);
        let repeated = walker.walk(sample, process, steps);
        self.has_stale_sites |= steps.iter().any(|step| is_stale(step.site));

        // perf looks up the sample's own address too, and other addresses that the sample holds.
        let leaf = sample.is_in_user_space().then(|| match steps.first() {
            Some(&Step {
                address,
                site: Site::At(place),
            }) if address == sample.ip => place,
            _ => job.map.find(process, sample.ip, time).0,
        });
        self.summary.count(leaf);
        leaf.inspect(|&place| self.use_code(place, time));
        for &Step { address, site } in &steps[..steps.len() - repeated] {
            let Site::At(place) = site else { continue };
            self.use_code(place, time);
            // A call may end its code, and perf then takes the return address for the next code's.
            if !matches!(place, Place::Code { id, .. } if job.map.placement(id).range.contains(&address))
                && !matches!(place, Place::File { .. })
            {
                self.use_code(walker.resolver.find(process, address, time), time);
            }
        }
        // perf will unwind this copy itself, and may arrive in any code that it points to.
        for &word in if job.unwinds {
            &[]
        } else {
            sample.stack.as_chunks().0
        } {
            self.use_code(
                walker
                    .resolver
                    .find(process, u64::from_le_bytes(word), time),
                time,
            );
        }
        for &Step { site, .. } in if job.rewrites_chain_of(sample) {
            &steps[..]
        } else {
            &[]
        } {
            if let Some(owner) = job
                .owner_of(site, process)
                .filter(|&owner| self.sites.insert((owner, site)))
            {
                self.needs
                    .push((self.samples, time, Need::StandIns(owner, site)));
            }
        }
    }

    fn use_code(&mut self, place: Place, time: u64) {
        let Place::Code { id, .. } = place else {
            return;
        };
        let first = &mut self.first_uses[id.dump as usize][id.placement as usize];
        if first.is_none_or(|first| time < first) {
            *first = Some(time);
            self.needs.push((self.samples, time, Need::Code(id)));
        }
    }
}
