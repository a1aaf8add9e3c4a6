//! Cutting a series into pprofs that stay within Pyroscope's default limits. OTLP gets the same
//! parts, since its collectors often pass them on to Pyroscope.

use std::collections::BTreeMap;

use super::types::Series;
use crate::base::text::shortened;
use crate::formats::pprof::{NamedFrame, Pprof, PprofBuilder, PprofSample};
use crate::model::profile::{Amount, NodeId, Tree};
use crate::model::{Cut, FrameKind, FrameTable, SymbolId};

const MOST_SAMPLES: usize = 16_000;
/// Pyroscope would cut a deeper stack at its leaf, which matters most.
const DEEPEST_STACK: usize = 1000;

// A profile over Pyroscope's burst of 2 MB never passes. A part ends with the stack that takes it
// past this size, and with names of these lengths one stack has at most 1.4 MB.
const FULL_SIZE: usize = 512 << 10;
const LONGEST_NAME: usize = 1024;
const LONGEST_FILE: usize = 256;

/// A store takes profiles with the same labels and time for copies of one. So each further part
/// starts this many nanoseconds later.
const PART_OFFSET: u64 = 1_000_000;

/// A store has no use for a frame's kind, so frames that differ only in that are one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SourcePosition {
    symbol: SymbolId,
    line: u32,
}

/// There is at least one. Threads are added up, since a store would make a series of each.
pub fn parts_of(series: Series) -> Vec<Pprof> {
    let profile = &series.period.profile;
    let merged = profile.stacks.merge(|id| {
        let frame = profile.frames.frames()[id];
        SourcePosition {
            symbol: frame.symbol,
            line: frame.line,
        }
    });
    let mut amounts = BTreeMap::<NodeId, Amount>::new();
    for bin in profile
        .bins
        .iter()
        .filter(|bin| bin.key.metric == series.metric)
    {
        *amounts.entry(merged.new_nodes[bin.key.stack]).or_default() += bin.amount;
    }

    let mut parts = Vec::new();
    let mut part = series.start_pprof();
    for (stack, amount) in amounts {
        if part.size() >= FULL_SIZE || part.pprof.sample.len() == MOST_SAMPLES {
            parts.push(std::mem::replace(&mut part, series.start_pprof()).pprof);
            let offset = PART_OFFSET * parts.len() as u64;
            part.pprof.time_nanos += offset;
            part.pprof.duration_nanos = part.pprof.duration_nanos.saturating_sub(offset);
        }
        let location_id = add_locations(&mut part, &merged.tree, stack, &profile.frames);
        part.add_sample(PprofSample {
            location_id,
            value: series.values_of(amount),
            label: Vec::new(),
        });
    }
    parts.push(part.pprof);
    parts
}

fn add_locations(
    part: &mut PprofBuilder,
    stacks: &Tree<SourcePosition>,
    leaf: NodeId,
    table: &FrameTable,
) -> Vec<u64> {
    let mut add = |name: &str, file: &str, line| {
        part.location(NamedFrame {
            name: &shortened(name, LONGEST_NAME),
            file: &shortened(file, LONGEST_FILE),
            line,
            kind: FrameKind::Other,
            module: None,
        })
    };
    let is_too_deep = stacks.ancestry(leaf).count() > DEEPEST_STACK;
    let mut locations = Vec::new();
    for node in stacks
        .ancestry(leaf)
        .take(DEEPEST_STACK - usize::from(is_too_deep))
    {
        let SourcePosition { symbol, line } = stacks.nodes()[node].item;
        let symbol = &table.symbols()[symbol];
        locations.push(add(&symbol.name, &symbol.file, line));
    }
    if is_too_deep {
        locations.push(add(Cut::TooDeep.name(), "", 0));
    }
    locations
}
