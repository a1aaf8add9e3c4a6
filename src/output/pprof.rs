//! From stacks and their amounts to a pprof, for reports and for every store.

use crate::base::table::{Table, filled};
use crate::formats::pprof::{Label, NamedFrame, PprofBuilder, PprofSample, signed};
use crate::model::profile::{Amount, NodeId, Tree};
use crate::model::{Cut, FrameId, Metric, Unit, ValueTypes};

const NANOSECONDS_PER_MICROSECOND: u64 = 1000;

/// One of the values that each sample has.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub name: &'a str,
    unit: &'static str,
    value: fn(Amount) -> u64,
    factor: u64,
}

impl<'a> Column<'a> {
    pub const SAMPLES: Self = Self::new("samples", "count", |amount| amount.samples);

    const fn new(name: &'a str, unit: &'static str, value: fn(Amount) -> u64) -> Self {
        Self {
            name,
            unit,
            value,
            factor: 1,
        }
    }

    /// The number of objects or waits.
    pub fn count(name: &'a str) -> Self {
        Self::new(name, "count", Amount::count)
    }

    pub fn weight(name: &'a str, unit: &'static str) -> Self {
        Self::new(name, unit, |amount| amount.weight)
    }

    /// The count, if the event has one, and the weight in bytes or nanoseconds.
    pub fn for_store(types: ValueTypes, metric: &Metric) -> Vec<Self> {
        let nanoseconds = |factor| Self {
            factor,
            ..Self::weight(types.weight, "nanoseconds")
        };
        let weight = match metric.unit {
            Unit::Bytes => Self::weight(types.weight, "bytes"),
            Unit::Microseconds => nanoseconds(NANOSECONDS_PER_MICROSECOND),
            Unit::Samples | Unit::Counts => {
                nanoseconds(metric.interval.unwrap_or_default().as_nanos() as u64)
            }
        };
        types
            .count
            .map(Self::count)
            .into_iter()
            .chain([weight])
            .collect()
    }
}

pub struct PprofWriter<'a> {
    pub builder: PprofBuilder,
    /// A deeper stack loses its root, and is marked.
    pub deepest_stack: usize,
    columns: &'a [Column<'a>],
    stacks: &'a Tree<FrameId>,
    frames: &'a Table<FrameId, NamedFrame<'a>>,
    locations: Table<FrameId, Option<u64>>,
}

impl<'a> PprofWriter<'a> {
    pub fn new(
        mut builder: PprofBuilder,
        columns: &'a [Column<'a>],
        stacks: &'a Tree<FrameId>,
        frames: &'a Table<FrameId, NamedFrame<'a>>,
    ) -> Self {
        for column in columns {
            builder.add_sample_type(column.name, column.unit);
        }
        Self {
            builder,
            deepest_stack: usize::MAX,
            columns,
            stacks,
            frames,
            locations: filled(frames.len(), None),
        }
    }

    /// Adds the frame to the pprof's tables, the first time that it is needed.
    pub fn location(&mut self, frame: FrameId) -> u64 {
        *self.locations[frame].get_or_insert_with(|| self.builder.location(self.frames[frame]))
    }

    /// The sample for the stack that ends at `leaf`. The caller adds it to the pprof, or writes it.
    pub fn sample(&mut self, leaf: NodeId, amount: Amount, label: Vec<Label>) -> PprofSample {
        let stacks = self.stacks;
        let is_too_deep = stacks.ancestry(leaf).nth(self.deepest_stack).is_some();
        let nodes = stacks
            .ancestry(leaf)
            .take(self.deepest_stack - usize::from(is_too_deep));
        let mut location_id: Vec<_> = nodes
            .map(|node| self.location(stacks.nodes()[node].item))
            .collect();
        if is_too_deep {
            location_id.push(
                self.builder
                    .location(NamedFrame::plain(Cut::TooDeep.name(), "", 0)),
            );
        }
        let value_of =
            |column: &Column| signed((column.value)(amount).saturating_mul(column.factor));
        PprofSample {
            location_id,
            value: self.columns.iter().map(value_of).collect(),
            label,
        }
    }
}
