//! What happened at some time of a recording, apart from its samples.

use std::ops::Range;

use crate::base::{Time, Warnings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    pub span: Range<Time>,
    pub kind: MarkerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerKind {
    /// This many records did not fit the sampler's buffer.
    SamplerLost(u64),
    /// This many records did not fit the agent's queue.
    AgentDropped(u64),
}

/// Warns if the sampler has lost anything.
pub fn explain_losses(markers: &[Marker], is_from_perf: bool, warnings: &mut Warnings) {
    let mut lost = 0u64;
    for marker in markers {
        if let MarkerKind::SamplerLost(records) = marker.kind {
            lost = lost.saturating_add(records);
        }
    }
    if lost > 0 && is_from_perf {
        warnings.add(format!(
            "perf lost {lost} records. Lower the rate with -F, or give perf a larger buffer \
             (-m32M, which jitprof record takes as --perf-arg=-m32M)"
        ));
    } else if lost > 0 {
        warnings.add(format!(
            "{lost} samples were lost, because they came faster than jitprof could take them. \
             Lower the rate with -F, or the size of each with --stack-size. For allocations, \
             raise --alloc-interval"
        ));
    }
}
