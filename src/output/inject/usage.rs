//! The pass that finds out which code the samples use. Two threads each scan half of the samples.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashSet;
use slotmap::SecondaryMap;

use super::job::{InjectJob, is_stale};
use super::plan::ImagePlan;
use super::summary::Summary;
use crate::analysis::codemap::{CodeId, Place, ProcessId};
use crate::analysis::unwind::{Site, Step, Unwinder, is_pseudo_address};
use crate::base::{Address, Time};
use crate::model::Sample;
use crate::sys::parallel::join;

/// How many samples in a row go to one thread. Neighbouring samples share most of their frames.
const BATCH_SIZE: u64 = 512;

pub struct Usage<'a> {
    pub plans: BTreeMap<ProcessId, ImagePlan<'a>>,
    pub summary: Summary,
    pub has_stale_sites: bool,
}

/// Something that an image must hold.
struct Need {
    /// The position and the time of the sample that needs it.
    sample: u64,
    time: Time,
    what: Needed,
}

enum Needed {
    Code(CodeId),
    StandIns(SiteInImage),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteInImage {
    owner: ProcessId,
    site: Site,
}

pub fn find<'a>(job: &InjectJob<'a>, unwinder: &mut Unwinder) -> Result<Usage<'a>> {
    let (even, odd) = join(
        || HalfScan::new(job, unwinder).scan(0),
        || HalfScan::new(job, &mut Unwinder::default()).scan(1),
    );
    let (mut all, odd) = (even?, odd?);
    all.needs.extend(odd.needs);
    all.summary.add(odd.summary);
    // Sorting makes an image independent of which thread found what.
    all.needs.sort_by_key(|need| need.sample);

    let mut plans = BTreeMap::<ProcessId, ImagePlan>::new();
    for Need { time, what, .. } in all.needs {
        match what {
            Needed::Code(id) => {
                let owner = job.map.owner_of(job.map.code(id).dump);
                plans.entry(owner).or_default().use_code(job.map, id, time);
            }
            Needed::StandIns(SiteInImage { owner, site }) => {
                plans
                    .entry(owner)
                    .or_default()
                    .add_stand_ins(job, site, time);
            }
        }
    }
    Ok(Usage {
        plans,
        summary: all.summary,
        has_stale_sites: all.has_stale_sites || odd.has_stale_sites,
    })
}

#[derive(Default)]
struct Findings {
    /// Each need that was new, or had an earlier time than was known.
    needs: Vec<Need>,
    summary: Summary,
    has_stale_sites: bool,
}

/// One thread's scan over its half of the samples.
struct HalfScan<'a> {
    job: &'a InjectJob<'a>,
    unwinder: &'a mut Unwinder,
    findings: Findings,
    /// The earliest time among the needs for each piece of code.
    first_uses: SecondaryMap<CodeId, Time>,
    sites: FxHashSet<SiteInImage>,
    /// The position of the current sample among all.
    position: u64,
}

impl<'a> HalfScan<'a> {
    fn new(job: &'a InjectJob<'a>, unwinder: &'a mut Unwinder) -> Self {
        Self {
            job,
            unwinder,
            findings: Findings::default(),
            first_uses: SecondaryMap::new(),
            sites: FxHashSet::default(),
            position: 0,
        }
    }

    fn scan(mut self, parity: u64) -> Result<Findings> {
        let recording = self.job.recording;
        let mut steps = Vec::new();
        recording.visit_records(|record| {
            if record.is_sample() {
                if self.position / BATCH_SIZE % 2 == parity {
                    self.add(&self.job.sample_of(&recording.sample(record)?), &mut steps);
                }
                self.position += 1;
            }
            Ok(())
        })?;
        Ok(self.findings)
    }

    fn add(&mut self, sample: &Sample, steps: &mut Vec<Step>) {
        let Some(process) = self.job.process_of(sample) else {
            return;
        };
        let repeated = self.job.find_steps(self.unwinder, process, sample, steps);

        self.use_leaf(process, sample, steps);
        for &step in &steps[..steps.len() - repeated] {
            self.findings.has_stale_sites |= is_stale(step.site);
            self.use_step(process, step, sample.time);
        }
        if !self.job.unwinds {
            // perf will unwind this copy itself, and may arrive in any code that it points to.
            for &word in sample.copy.bytes.as_chunks().0 {
                self.use_address(process, Address(u64::from_le_bytes(word)), sample.time);
            }
        }
        if self.job.rewrites_chain_of(sample) {
            for step in steps {
                self.use_stand_ins(process, step.site, sample.time);
            }
        }
    }

    /// perf looks up the sample's own address, whatever its chain starts with.
    fn use_leaf(&mut self, process: ProcessId, sample: &Sample, steps: &[Step]) {
        let Some(ip) = sample.user_ip else {
            self.findings.summary.elsewhere += 1;
            return;
        };
        if sample.is_unwound() && is_pseudo_address(ip) {
            // The JVM itself supplied this stack, so the sample is in a Java method.
            self.findings.summary.named += 1;
            return;
        }
        let place = match steps.first() {
            Some(&Step {
                address,
                site: Site::At(place),
            }) if address == ip => place,
            _ => self.job.map.find(process, ip, sample.time).found,
        };
        self.findings.summary.count(place);
        self.use_place(place, sample.time);
    }

    fn use_step(&mut self, process: ProcessId, step: Step, time: Time) {
        let Site::At(place) = step.site else {
            return;
        };
        self.use_place(place, time);
        // A call may end its code, and perf then takes the return address for the next code's.
        let may_lie_in_other_code = match place {
            Place::Code { id, .. } => !self.job.map.code(id).range.contains(&step.address),
            Place::File { .. } => false,
            Place::Anonymous(_) | Place::Unmapped => true,
        };
        if may_lie_in_other_code {
            self.use_address(process, step.address, time);
        }
    }

    fn use_address(&mut self, process: ProcessId, address: Address, time: Time) {
        let place = self
            .unwinder
            .resolver
            .find(self.job.map, process, address, time)
            .found;
        self.use_place(place, time);
    }

    fn use_place(&mut self, place: Place, time: Time) {
        if let Place::Code { id, .. } = place
            && self.first_uses.get(id).is_none_or(|&first| time < first)
        {
            self.first_uses.insert(id, time);
            self.add_need(time, Needed::Code(id));
        }
    }

    fn use_stand_ins(&mut self, process: ProcessId, site: Site, time: Time) {
        let Some(owner) = self.job.owner_of(site, process) else {
            return;
        };
        let wanted = SiteInImage { owner, site };
        if self.sites.insert(wanted) {
            self.add_need(time, Needed::StandIns(wanted));
        }
    }

    fn add_need(&mut self, time: Time, what: Needed) {
        self.findings.needs.push(Need {
            sample: self.position,
            time,
            what,
        });
    }
}
