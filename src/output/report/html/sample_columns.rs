//! The samples of every event, as one table.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;

use super::TIME_SLICES;
use super::packed::Packed;
use super::span_data::SpanData;
use super::stack_columns::StackColumns;
use crate::analysis::aggregate::Extent;
use crate::base::Time;
use crate::model::Metric;
use crate::model::profile::{Amount, ContextId, Timing};
use crate::output::report::view::{ShownBin, View};

/// The page's `GRAIN_STEPS`: a grain is written in this many parts of a weight's unit.
const GRAIN_STEPS: f64 = 65536.0;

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
    until: Packed,
    grain: Packed,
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
    until: u64,
    span_set: Option<usize>,
}

impl SampleColumns {
    pub fn new(
        view: &View,
        events: &[(Option<&Metric>, &[ShownBin])],
        stacks: &StackColumns,
        spans: Option<&SpanData>,
    ) -> Self {
        let mut columns = Self {
            span_set: spans.map(|_| Packed::default()),
            ..Self::default()
        };
        // Each span has bins of its own, but the page tells few spans apart.
        let mut rows_in_spans = IndexMap::<_, Amount, FxBuildHasher>::default();
        for (event, &(metric, bins)) in (0..).zip(events) {
            let has_lengths =
                !view.is_comparison && metric.map(Extent::of_own) == Some(Extent::TimeBefore);
            for bin in bins {
                let key = RowKey {
                    event,
                    side: bin.side as u64,
                    thread: bin.thread.into(),
                    stack: stacks.row_of(bin.stack),
                    bucket: Timing::slice_of(bin.time, &view.span, TIME_SLICES),
                    until: if has_lengths {
                        until(view, bin.time)
                    } else {
                        0
                    },
                    span_set: spans.map(|spans| spans.set_of(bin.context)),
                };
                if view.is_comparison {
                    columns.push(&key, compared_amount(view, bin));
                } else if bin.context == ContextId::default() {
                    columns.push(&key, bin.amount);
                } else {
                    *rows_in_spans.entry(key).or_default() += bin.amount;
                }
            }
        }
        for (key, amount) in rows_in_spans {
            columns.push(&key, amount);
        }
        if view.is_comparison {
            columns.grain = grains(view);
        }
        columns
    }

    fn push(&mut self, key: &RowKey, amount: Amount) {
        self.event.push(key.event);
        self.side.push(key.side);
        self.thread.push(key.thread as u64);
        self.stack.push(key.stack);
        self.bucket.push(key.bucket.into());
        self.until.push(key.until);
        self.count.push(amount.samples);
        self.weight.push(amount.weight);
        if let Some((column, set)) = self.span_set.as_mut().zip(key.span_set) {
            column.push(set as u64);
        }
    }
}

/// For a sample that reaches back into earlier slices, the first whole microsecond of the recording
/// after its end. For any other, whose time is the start of its slice, 0.
fn until(view: &View, time: Time) -> u64 {
    if Timing::Slices(TIME_SLICES).round(time, &view.span) == time {
        0
    } else {
        time.since(view.origin).as_micros() as u64 + 1
    }
}

/// The weights of a shorter stretch have been scaled up, but its samples are to count as they were.
fn compared_amount(view: &View, bin: &ShownBin) -> Amount {
    let mut amount = bin.amount;
    if view.common_duration().is_some() {
        amount.samples = bin.taken;
    }
    amount
}

/// For each bin, the mean weight of one sample. A bin's weight times that is its variance, as
/// `noise.rs` has it. The mean is over all that the text report has in one bin, whatever the time
/// and the lines, so that both give the same verdicts.
fn grains(view: &View) -> Packed {
    let merged = view.stacks.merge(|frame| {
        let frame = view.frames[frame];
        (frame.function, frame.kind)
    });
    let group_of = |bin: &ShownBin| (bin.thread, merged.new_nodes[bin.stack], bin.context);
    let mut sums = FxHashMap::<_, (f64, f64)>::default();
    for bin in &view.bins {
        let (weight, taken) = sums.entry(group_of(bin)).or_default();
        *weight += bin.amount.weight as f64;
        *taken += bin.taken as f64;
    }
    Packed::of(&view.bins, |bin| {
        let (weight, taken) = sums[&group_of(bin)];
        (GRAIN_STEPS * weight / taken.max(1.0)).round() as u64
    })
}
