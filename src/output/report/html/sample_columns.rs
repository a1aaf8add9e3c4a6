//! The samples of every event, as one table.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::TIME_SLICES;
use super::packed::Packed;
use super::span_data::SpanData;
use super::stack_columns::StackColumns;
use crate::model::profile::{Amount, ContextId, Timing};
use crate::output::report::view::{ShownBin, View};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SampleColumns {
    event: Packed,
    side: Packed,
    thread: Packed,
    stack: Packed,
    bucket: Packed,
    count: Packed,
    weight: Packed,
    #[serde(skip_serializing_if = "Option::is_none")]
    span_set: Option<Packed>,
}

/// What the page can tell samples apart by.
#[derive(PartialEq, Eq, Hash)]
struct RowKey {
    event: u64,
    side: u64,
    thread: usize,
    stack: u64,
    bucket: u32,
    span_set: Option<usize>,
}

impl SampleColumns {
    pub fn new(
        view: &View,
        bins_of_events: &[&[ShownBin]],
        stacks: &StackColumns,
        spans: Option<&SpanData>,
    ) -> Self {
        let mut columns = Self {
            span_set: spans.map(|_| Packed::default()),
            ..Self::default()
        };
        // Each span has bins of its own, but the page tells few spans apart.
        let mut rows_in_spans = IndexMap::<_, Amount, FxBuildHasher>::default();
        for (event, bins) in (0..).zip(bins_of_events) {
            for bin in *bins {
                let key = RowKey {
                    event,
                    side: bin.side as u64,
                    thread: bin.thread.into(),
                    stack: stacks.row_of(bin.stack),
                    bucket: Timing::slice_of(bin.time, &view.span, TIME_SLICES),
                    span_set: spans.map(|spans| spans.set_of(bin.context)),
                };
                if bin.context == ContextId::default() {
                    columns.push(&key, bin.amount);
                } else {
                    *rows_in_spans.entry(key).or_default() += bin.amount;
                }
            }
        }
        for (key, amount) in rows_in_spans {
            columns.push(&key, amount);
        }
        columns
    }

    fn push(&mut self, key: &RowKey, amount: Amount) {
        self.event.push(key.event);
        self.side.push(key.side);
        self.thread.push(key.thread as u64);
        self.stack.push(key.stack);
        self.bucket.push(key.bucket.into());
        self.count.push(amount.samples);
        self.weight.push(amount.weight);
        if let Some((column, set)) = self.span_set.as_mut().zip(key.span_set) {
            column.push(set as u64);
        }
    }
}
