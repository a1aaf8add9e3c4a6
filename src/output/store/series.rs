//! One event of a period, which is what a store gets at a time.

use super::Period;
use crate::base::table::Table;
use crate::formats::pprof::{NamedFrame, PprofBuilder};
use crate::model::profile::{Bin, Tree};
use crate::model::{Event, FrameId, Metric, MetricId, StoreTypes};
use crate::output::pprof::{Column, LabelsByContext, PprofWriter, SpanLabels};

#[derive(Clone, Copy)]
pub struct Series<'a> {
    pub period: &'a Period,
    pub event: &'static Event,
    pub metric: MetricId,
    /// It has the context of each bin.
    pub span_labels: &'a LabelsByContext,
}

impl<'a> Series<'a> {
    pub fn metric(self) -> &'a Metric {
        &self.period.profile.metrics[self.metric]
    }

    pub fn store_types(self) -> &'static StoreTypes {
        self.event
            .in_stores
            .as_ref()
            .expect("watch takes only the events that stores have")
    }

    pub fn bins(self) -> impl Iterator<Item = (&'a Bin, &'a SpanLabels)> {
        let all = self.period.profile.bins.iter();
        all.filter(move |bin| bin.key.metric == self.metric)
            .map(move |bin| (bin, &self.span_labels[&bin.key.context]))
    }

    /// A pprof with all but its samples.
    pub fn start_pprof(
        self,
        columns: &'a [Column],
        stacks: &'a Tree<FrameId>,
        frames: &'a Table<FrameId, NamedFrame>,
    ) -> PprofWriter<'a> {
        let mut writer = PprofWriter::new(PprofBuilder::new(), columns, stacks, frames);
        let builder = &mut writer.builder;
        let (name, unit) = self.store_types().period;
        let interval = self.metric().interval.filter(|_| self.metric().is_cpu_time);
        builder.pprof.period_type = Some(builder.value_type(name, unit));
        builder.pprof.period = interval.map_or(1, |interval| interval.as_nanos() as u64);
        builder.pprof.time_nanos = self.period.date.as_nanos() as u64;
        builder.pprof.duration_nanos = self.period.length.as_nanos() as u64;
        writer
    }
}
