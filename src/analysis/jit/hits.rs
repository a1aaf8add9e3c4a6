//! Counting samples by the instruction at which they were.

use std::hash::Hash;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::analysis::codemap::{CodeId, DumpMethod, Place};
use crate::analysis::unwind::{MethodLine, Site};
use crate::base::table::{Table, filled, table_id};
use crate::model::profile::{NodeId, Tree};

table_id!(
/// One entry of the stacks in a tree of samples.
LocationId);

/// A byte of generated code.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct CodeSpot {
    pub code: CodeId,
    pub offset: u32,
}

/// What an instruction had called when a sample was taken.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Callee {
    Code(CodeId),
    Interpreted(DumpMethod),
    /// Native code, the kernel, or a gap.
    Other,
}

/// The stacks of a profile's samples, as machine frames.
pub struct CodeHits {
    pub(super) samples: u64,
    /// A stub has no frame, so a chain of frame pointers passes over its caller.
    pub knows_callers_of_stubs: bool,
    /// The samples that have interrupted the code itself, in the order of the spots.
    pub(super) own: Vec<(CodeSpot, u64)>,
    pub(super) interpreted: FxHashMap<DumpMethod, u64>,
    stacks: Tree<LocationId>,
    /// `None` for a location that is not in user space.
    sites: Table<LocationId, Option<Site>>,
    /// The samples that pass through each node.
    totals: Table<NodeId, u64>,
}

impl CodeHits {
    /// `counts` has the samples that end at each node of `stacks`.
    pub fn new(
        stacks: Tree<LocationId>,
        sites: Table<LocationId, Option<Site>>,
        mut counts: Table<NodeId, u64>,
    ) -> Self {
        let mut by_location: Table<LocationId, u64> = filled(sites.len(), 0);
        for (node, count) in stacks.nodes().iter().zip(&counts) {
            by_location[node.item] += count;
        }
        let (mut own, mut interpreted) = (Vec::new(), FxHashMap::default());
        for (&site, &count) in sites
            .iter()
            .zip(&by_location)
            .filter(|&(_, &count)| count > 0)
        {
            if let Callee::Interpreted(method) = callee_at(site) {
                *interpreted.entry(method).or_default() += count;
            }
            own.extend(spot_at(site).map(|spot| (spot, count)));
        }
        own.sort_unstable();
        stacks.accumulate(&mut counts);
        Self {
            samples: by_location.iter().sum(),
            knows_callers_of_stubs: true,
            own,
            interpreted,
            stacks,
            sites,
            totals: counts,
        }
    }

    /// The calls from each spot that `is_wanted`, each with the samples that were below it.
    pub(super) fn calls_from(
        &self,
        is_wanted: impl Fn(CodeSpot) -> bool,
    ) -> IndexMap<(CodeSpot, Callee), u64, FxBuildHasher> {
        let nodes = self.stacks.nodes();
        let spots: Table<LocationId, _> = self
            .sites
            .iter()
            .map(|&site| spot_at(site).filter(|&spot| is_wanted(spot)))
            .collect();
        let mut calls = IndexMap::default();
        // For each node, the innermost wanted call of its stack, as a node of a tree of such calls.
        let mut call_tree = Tree::<u32>::default();
        let mut innermost = Table::<NodeId, Option<NodeId>>::with_capacity(nodes.len());
        for (node, &total) in nodes.iter().zip(&self.totals) {
            let mut outer = node.parent.and_then(|parent| innermost[parent]);
            if let Some(from) = node
                .parent
                .and_then(|parent| spots[nodes[parent].item])
                .filter(|_| total > 0)
            {
                let entry = calls.entry((from, callee_at(self.sites[node.item])));
                let call = entry.index() as u32;
                let sum = entry.or_default();
                // A recursive call counts once for each sample.
                let has_call = |stack| {
                    call_tree
                        .ancestry(stack)
                        .any(|node| call_tree.nodes()[node].item == call)
                };
                if !outer.is_some_and(has_call) {
                    *sum += total;
                    outer = Some(call_tree.child(outer, call));
                }
            }
            innermost.push(outer);
        }
        calls
    }

    /// The spots at which samples have found a call to code that `is_wanted`.
    pub(super) fn callers_of(&self, is_wanted: impl Fn(CodeId) -> bool) -> FxHashSet<CodeSpot> {
        let nodes = self.stacks.nodes();
        let is_callee = |&site| spot_at(site).is_some_and(|spot| is_wanted(spot.code));
        let is_callee: Table<LocationId, _> = self.sites.iter().map(is_callee).collect();
        let sampled = nodes.iter().zip(&self.totals);
        sampled
            .filter(|&(node, &total)| total > 0 && is_callee[node.item])
            .filter_map(|(node, _)| spot_at(self.sites[nodes[node.parent?].item]))
            .collect()
    }

    pub(super) fn own_by_code(&self) -> FxHashMap<CodeId, u64> {
        let mut sums = FxHashMap::default();
        for (spot, samples) in &self.own {
            *sums.entry(spot.code).or_default() += samples;
        }
        sums
    }
}

fn spot_at(site: Option<Site>) -> Option<CodeSpot> {
    match site? {
        Site::At(Place::Code { id, offset }) => Some(CodeSpot { code: id, offset }),
        _ => None,
    }
}

fn callee_at(site: Option<Site>) -> Callee {
    match site {
        Some(Site::At(Place::Code { id, .. })) => Callee::Code(id),
        Some(Site::Interpreted(MethodLine { dump, method, .. })) => {
            Callee::Interpreted(DumpMethod { dump, method })
        }
        _ => Callee::Other,
    }
}
