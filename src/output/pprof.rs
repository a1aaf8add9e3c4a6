//! From stacks and their amounts to a pprof, for reports and for every store.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::base::table::{Table, filled};
use crate::formats::pprof::{
    Label, NamedFrame, PprofBuilder, PprofSample, SPAN_ID_LABEL, SPAN_NAME_LABEL, TRACE_ID_LABEL,
    signed,
};
use crate::model::profile::{Amount, ContextId, NodeId, Profile, SpanIndex, Tree};
use crate::model::{Cut, FrameId, Metric, SpanContext, SpanId, Unit, ValueTypes};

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

/// What a sample's labels tell of its spans. As Pyroscope wants, they tell of the outermost span in the
/// process, the *local root*. An id of 0 gets no label.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanLabels {
    pub name: Option<Arc<str>>,
    pub span: u64,
    pub trace: u128,
}

pub type LabelsByContext = IndexMap<ContextId, SpanLabels, FxBuildHasher>;

impl SpanLabels {
    pub fn of_each(
        contexts: impl Iterator<Item = ContextId>,
        profile: &Profile,
    ) -> LabelsByContext {
        let index = SpanIndex::new(profile);
        let mut all = LabelsByContext::default();
        for context in contexts {
            all.entry(context).or_insert_with(|| {
                let innermost = Self::first_to_follow(profile.contexts.get(context));
                let Some(outermost) = index.ancestry(innermost).last() else {
                    return Self::default();
                };
                let span = &profile.spans[outermost];
                // If its parent has not ended, or was lost, only the trace is known.
                let root = Some(span).filter(|span| span.parent == SpanId::NONE);
                Self {
                    name: root
                        .map(|root| Arc::clone(&root.name))
                        .filter(|name| !name.is_empty()),
                    span: root.map_or(0, |root| root.id.0),
                    trace: span.trace,
                }
            });
        }
        all
    }

    /// The span whose root gives the labels. OpenTelemetry's come first, since a trace leads to those.
    pub fn first_to_follow(context: SpanContext) -> SpanId {
        if context.scope == SpanId::NONE {
            context.call
        } else {
            context.scope
        }
    }

    pub fn encode(&self, builder: &mut PprofBuilder) -> Vec<Label> {
        let mut labels = Vec::new();
        if let Some(name) = &self.name {
            labels.push(builder.label(SPAN_NAME_LABEL, name));
        }
        if self.span != 0 {
            labels.push(builder.label(SPAN_ID_LABEL, &format!("{:016x}", self.span)));
        }
        if self.trace != 0 {
            labels.push(builder.label(TRACE_ID_LABEL, &format!("{:032x}", self.trace)));
        }
        labels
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
