//! Counting samples by the instruction at which they were.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeId, DumpMethod, Place};
use crate::analysis::unwind::{MethodLine, Site};
use crate::base::table::Table;
use crate::model::profile::{Children, NodeId, Tree, Visit};

/// A byte of generated code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub from: CodeSpot,
    pub callee: Callee,
}

#[derive(Default)]
pub struct CodeHits {
    pub(super) samples: u64,
    /// The samples that have interrupted the code itself.
    pub(super) own: FxHashMap<CodeSpot, u64>,
    pub(super) interpreted: FxHashMap<DumpMethod, u64>,
    pub(super) calls: FxHashMap<Call, u64>,
}

impl CodeHits {
    /// `counts` has the samples that end at each node of `stacks`. `site_of` gives `None` for an entry
    /// that is not in user space.
    pub fn count<Entry: Copy + Eq + Hash>(
        stacks: &Tree<Entry>,
        counts: &Table<NodeId, u64>,
        site_of: impl Fn(Entry) -> Option<Site>,
    ) -> Self {
        let mut hits = Self {
            samples: counts.iter().sum(),
            ..Self::default()
        };
        let mut totals = counts.clone();
        stacks.accumulate(&mut totals);

        // For each depth of the current stack: where its code is, and the call that has led there.
        let mut path: Vec<(Option<CodeSpot>, Option<Call>)> = Vec::new();
        for Visit { node, depth } in Children::of(stacks, |_| ()).depth_first() {
            if totals[node] == 0 {
                continue;
            }
            path.truncate(depth);
            let (spot, callee) = spot_and_callee(site_of(stacks.nodes()[node].item));
            match (spot, callee) {
                _ if counts[node] == 0 => {}
                (Some(spot), _) => *hits.own.entry(spot).or_default() += counts[node],
                (_, Callee::Interpreted(method)) => {
                    *hits.interpreted.entry(method).or_default() += counts[node]
                }
                _ => {}
            }
            let caller = path.last().and_then(|&(spot, _)| spot);
            let call = caller.map(|from| Call { from, callee });
            // A recursive call counts once for each sample.
            if let Some(new) = call.filter(|_| path.iter().all(|&(_, outer)| outer != call)) {
                *hits.calls.entry(new).or_default() += totals[node];
            }
            path.push((spot, call));
        }
        hits
    }

    pub(super) fn own_by_code(&self) -> FxHashMap<CodeId, u64> {
        let mut sums = FxHashMap::default();
        for (spot, samples) in &self.own {
            *sums.entry(spot.code).or_default() += samples;
        }
        sums
    }
}

fn spot_and_callee(site: Option<Site>) -> (Option<CodeSpot>, Callee) {
    match site {
        Some(Site::At(Place::Code { id, offset })) => {
            (Some(CodeSpot { code: id, offset }), Callee::Code(id))
        }
        Some(Site::Interpreted(MethodLine { dump, method, .. })) => {
            (None, Callee::Interpreted(DumpMethod { dump, method }))
        }
        _ => (None, Callee::Other),
    }
}
