//! A pprof's sample holds its stack and its labels. OTLP has those in tables, with each entry once.

use std::iter::once;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::messages::{Link, Sample, Stack};
use crate::formats::pprof::{Pprof, SPAN_ID_LABEL, SPAN_NAME_LABEL, TRACE_ID_LABEL};

#[derive(Default)]
pub struct SampleTables {
    stacks: IndexSet<Vec<u64>, FxBuildHasher>,
    /// A trace's id and a span's.
    links: IndexSet<(u128, u64), FxBuildHasher>,
    pub span_names: IndexSet<String, FxBuildHasher>,
}

impl SampleTables {
    /// Takes the stacks out of `part`, and gives its samples with only their indices. `first_name` is
    /// the index that the first of `span_names` will have among the attributes.
    pub fn of(part: &mut Pprof, first_name: usize) -> (Self, Vec<Sample>) {
        let mut tables = Self::default();
        let mut samples = Vec::new();
        for sample in &mut part.sample {
            let string = |position| &part.string_table[position as usize];
            let label = |key: &str| {
                let found = sample
                    .label
                    .iter()
                    .find(|label| string(label.key) == key.as_bytes())?;
                str::from_utf8(string(found.str)).ok()
            };
            let id = |key| u128::from_str_radix(label(key)?, 16).ok();
            let link = id(TRACE_ID_LABEL).zip(id(SPAN_ID_LABEL));
            let link = link.map(|(trace, span)| tables.links.insert_full((trace, span as u64)).0);
            let name =
                label(SPAN_NAME_LABEL).map(|name| tables.span_names.insert_full(name.to_owned()).0);
            let stack = tables
                .stacks
                .insert_full(std::mem::take(&mut sample.location_id))
                .0;
            samples.push(Sample {
                stack_index: 1 + stack as u64,
                attribute_indices: Vec::from_iter(name.map(|name| (first_name + name) as u64)),
                link_index: link.map_or(0, |link| 1 + link as u64),
                ..Sample::default()
            });
        }
        (tables, samples)
    }

    /// Beside real links, the first entry has ids of the same lengths, which are all zero.
    pub fn link_table(&self) -> Vec<Link> {
        if self.links.is_empty() {
            return vec![Link::default()];
        }
        let link_of = |&(trace, span): &(u128, u64)| Link {
            trace_id: trace.to_be_bytes().into(),
            span_id: span.to_be_bytes().into(),
        };
        once(&(0, 0)).chain(&self.links).map(link_of).collect()
    }

    pub fn into_stack_table(self) -> Vec<Stack> {
        let stacks = once(Vec::new()).chain(self.stacks);
        stacks
            .map(|location_indices| Stack { location_indices })
            .collect()
    }
}
