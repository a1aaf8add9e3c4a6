//! Cutting a series into pprofs that stay within Pyroscope's default limits. OTLP gets the same
//! parts, since its collectors often pass them on to Pyroscope.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::series::Series;
use crate::base::table::Table;
use crate::base::text::shortened;
use crate::formats::pprof::{NamedFrame, Pprof};
use crate::model::profile::{Amount, NodeId};
use crate::model::{Frame, FrameKind, SymbolId};
use crate::output::pprof::{Column, SpanLabels};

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

/// Returns what `encode` makes of each part. There is always at least one part. Threads are added
/// up, or a store would make a series of each.
pub fn encode_parts<T>(series: Series, columns: &[Column], encode: impl Fn(Pprof) -> T) -> Vec<T> {
    let table = &series.period.profile.frames;
    let texts: Table<SymbolId, _> = (table.symbols().iter())
        .map(|symbol| {
            (
                shortened(&symbol.name, LONGEST_NAME),
                shortened(&symbol.file, LONGEST_FILE),
            )
        })
        .collect();
    // A store tells only Java, native and kernel frames apart, so frames that differ in no more are one.
    let key_of = |&Frame { symbol, line, kind }| {
        let kind = match kind {
            FrameKind::Kernel => FrameKind::Kernel,
            FrameKind::Native | FrameKind::Jvm => FrameKind::Native,
            _ => FrameKind::Other,
        };
        (symbol, line, kind)
    };
    let mut first_at_line = FxHashMap::default();
    let mut frames = Table::new();
    for (id, frame) in table.frames().iter_enumerated() {
        let key @ (symbol, line, kind) = key_of(frame);
        first_at_line.entry(key).or_insert(id);
        frames.push(NamedFrame {
            kind,
            ..NamedFrame::plain(&texts[symbol].0, &texts[symbol].1, line)
        });
    }
    let merged = series
        .period
        .profile
        .stacks
        .merge(|id| first_at_line[&key_of(&table.frames()[id])]);
    let mut amounts = BTreeMap::<(NodeId, &SpanLabels), Amount>::new();
    for (bin, spans) in series.bins() {
        *amounts
            .entry((merged.new_nodes[bin.key.stack], spans))
            .or_default() += bin.amount;
    }

    let start_part = |number: usize| {
        let mut part = series.start_pprof(columns, &merged.tree, &frames);
        part.deepest_stack = DEEPEST_STACK;
        let (pprof, offset) = (&mut part.builder.pprof, PART_OFFSET * number as u64);
        pprof.time_nanos += offset;
        pprof.duration_nanos = pprof.duration_nanos.saturating_sub(offset);
        part
    };
    let mut parts = Vec::new();
    let mut part = start_part(0);
    for ((stack, spans), amount) in amounts {
        if part.builder.size() >= FULL_SIZE || part.builder.pprof.sample.len() == MOST_SAMPLES {
            let next = start_part(parts.len() + 1);
            parts.push(std::mem::replace(&mut part, next).builder.pprof);
        }
        let labels = spans.encode(&mut part.builder);
        let sample = part.sample(stack, amount, labels);
        part.builder.add_sample(sample);
    }
    parts.push(part.builder.pprof);
    parts.into_iter().map(encode).collect()
}
