//! Call chains, which the kernel has made by following frame pointers, or we by unwinding.

use std::ops::Range;

use super::stored::site_of_pseudo_address;
use super::{Cut, Site, Step};
use crate::analysis::codemap::{CodeMap, Generation, Place, ProcessId, Resolver, UnnamedReason};
use crate::base::Time;
use crate::model::{ChainKind, Sample};

/// Threads share this many remembered chains, which bounds the memory. Frames are compared, so
/// sharing costs only time.
const REMEMBERED_CHAINS: usize = 64;

/// A caller in an earlier sample.
#[derive(Clone)]
struct KnownCaller {
    process: ProcessId,
    step: Step,
    /// From that sample's time until other code may be there.
    valid: Range<Time>,
}

/// Looks up the addresses of chains. A thread's next chain mostly differs from its last only near
/// the leaf, so the rest need not be looked up again.
pub struct ChainResolver {
    /// Outermost first.
    last_chains: Vec<Vec<KnownCaller>>,
    /// The map's generation when it gave the places in `last_chains`.
    generation: Generation,
}

impl Default for ChainResolver {
    fn default() -> Self {
        Self {
            last_chains: vec![Vec::new(); REMEMBERED_CHAINS],
            generation: Generation::default(),
        }
    }
}

impl ChainResolver {
    /// As [`super::Unwinder::unwind`].
    pub fn resolve(
        &mut self,
        map: &CodeMap,
        resolver: &mut Resolver,
        process: ProcessId,
        sample: &Sample,
        steps: &mut Vec<Step>,
    ) -> usize {
        steps.clear();
        let time = sample.time;
        let mut addresses = sample.user_chain.iter();
        // A sample of ours that has only a label is stored with the address 0.
        let user_ip = sample
            .user_ip
            .filter(|ip| ip.0 != 0 || !sample.is_unwound());
        let Some(leaf) = addresses.next().or(user_ip) else {
            return 0;
        };
        // The kernel's walk can go astray and find any word, so only our own chains have
        // pseudo-addresses.
        let decode = |address| {
            if !sample.is_unwound() {
                return None;
            }
            Some(Step {
                address,
                site: site_of_pseudo_address(map, process, time, address)?,
            })
        };
        // Leaves are too many to be worth caching, and would make memory grow with the samples.
        steps.push(
            decode(leaf).unwrap_or_else(|| Step::at(leaf, map.find(process, leaf, time).found)),
        );

        if self.generation != map.generation() {
            self.last_chains.fill(Vec::new());
            self.generation = map.generation();
        }
        let chain = &mut self.last_chains[sample.task.tid.0 as usize % REMEMBERED_CHAINS];
        let outermost_first = addresses.rev();
        let pairs = outermost_first.clone().zip(chain.iter());
        let repeated = pairs
            .take_while(|(address, old)| {
                old.step.address == *address && old.process == process && old.valid.contains(&time)
            })
            .count();
        chain.truncate(repeated);
        for address in outermost_first.skip(repeated) {
            let (step, valid_until) = if let Some(step) = decode(address) {
                (step, end_of_validity(map, step.site))
            } else {
                let answer = resolver.find(map, process, address - 1, time);
                (Step::at(address, answer.found), answer.valid.end)
            };
            chain.push(KnownCaller {
                process,
                step,
                valid: time..valid_until,
            });
        }
        steps.extend(chain.iter().rev().map(|caller| caller.step));
        repeated
    }
}

/// Until when a pseudo-address stands for the same site. The next dump gives its ids to other
/// methods.
fn end_of_validity(map: &CodeMap, site: Site) -> Time {
    match site {
        Site::Interpreted(at) | Site::Java(at) => map.dump(at.dump).trusted_until(),
        Site::Cut(_) => Time::NEVER,
        Site::At(_) => Time::ORIGIN,
    }
}

/// Ends the steps of a call chain where it stops being credible, and marks what is missing.
pub fn mark_cuts(sample: &Sample, steps: &mut Vec<Step>) {
    let is_at_limit = match sample.chain_kind {
        ChainKind::Missing => return steps.push(Step::cut(Cut::Deferred)),
        ChainKind::NotSampled => return steps.push(Step::cut(Cut::Unsampled)),
        ChainKind::Unwound => return,
        _ if sample.user_chain.is_empty() => return,
        ChainKind::AtDepthLimit => true,
        ChainKind::FramePointers => false,
    };
    // Code that uses the frame pointer for data sends the kernel's walk astray.
    let mut callers = steps.iter().skip(1);
    if let Some(credible_callers) =
        callers.position(|step| matches!(step.site, Site::At(Place::Unmapped)))
    {
        steps.truncate(1 + credible_callers);
    } else if is_at_limit {
        steps.push(Step::cut(Cut::TooDeep));
        return;
    }
    // No thread begins in generated code.
    if matches!(
        steps.last(),
        Some(Step {
            site: Site::At(Place::Code { .. }),
            ..
        })
    ) {
        steps.push(Step::cut(Cut::Broken));
    }
}

/// For a sample of no particular moment: takes the name from each step whose address has had other
/// code too.
pub fn unname_reused_code(map: &CodeMap, process: ProcessId, steps: &mut [Step]) {
    for step in steps {
        if let Site::At(Place::Code { id, offset }) = step.site
            && map.was_reused(
                process,
                map.code(id).range.start.saturating_add(offset.into()),
            )
        {
            step.site = Site::At(Place::Anonymous(UnnamedReason::Ambiguous));
        }
    }
}
