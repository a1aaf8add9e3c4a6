//! A pprof of one metric.

use std::io::{self, Write};

use prost::Message;

use super::view::View;
use crate::base::Time;
use crate::base::table::Table;
use crate::formats::pprof::{
    Label, NamedFrame, Pprof, PprofBuilder, PprofSample, STRETCH_COMMENT, THREAD_LABEL, signed,
};
use crate::model::profile::{Amount, Coverage, ThreadNumber};
use crate::model::{FrameId, JavaMetric, Unit};

/// One of the values that each sample has.
struct Column<'a> {
    name: &'a str,
    unit: &'static str,
    value: fn(Amount) -> u64,
}

/// pprof shows the last unless it is told otherwise. The names are those that it has for Go.
fn columns_of(view: &View) -> Vec<Column<'_>> {
    let samples = Column {
        name: "samples",
        unit: "count",
        value: |amount| amount.samples,
    };
    let count = |name| Column {
        name,
        unit: "count",
        value: Amount::count,
    };
    let weight = |name, unit| Column {
        name,
        unit,
        value: |amount| amount.weight,
    };

    let Some(metric) = view.weighted_metric() else {
        return vec![samples];
    };
    match metric.java {
        None if metric.unit == Unit::Counts => vec![samples, weight(&metric.name, "count")],
        None if metric.is_cpu_time => vec![samples, weight("cpu", metric.unit.stored_name())],
        None => vec![samples, weight(&metric.name, metric.unit.stored_name())],
        Some(JavaMetric::Wall) => vec![samples, weight("wall", "microseconds")],
        Some(JavaMetric::Alloc) => vec![count("alloc_objects"), weight("alloc_space", "bytes")],
        Some(JavaMetric::Live) => vec![count("inuse_objects"), weight("inuse_space", "bytes")],
        Some(JavaMetric::Lock) => vec![count("contentions"), weight("delay", "microseconds")],
    }
}

/// A pprof that says what was sampled, and when.
fn start_pprof(view: &View) -> PprofBuilder {
    let mut head = PprofBuilder::new();
    head.pprof.duration_nanos = view.duration().as_nanos() as u64;
    if let Some(origin_date) = view.origin_date {
        head.pprof.time_nanos =
            (origin_date + view.span.start.since(Time::ORIGIN)).as_nanos() as u64;
    }
    if let Some(metric) = &view.metric {
        head.add_reach_comment(&metric.name, metric.reach.stored_name());
        if let Some(interval) = metric.interval.filter(|_| metric.is_cpu_time) {
            head.pprof.period_type = Some(head.value_type("cpu", "nanoseconds"));
            head.pprof.period = interval.as_nanos() as u64;
        }
    }
    if let Coverage::Stretch(duration) = view.coverage {
        head.pprof.duration_nanos = duration.as_nanos() as u64;
        head.add_comment(STRETCH_COMMENT);
    }
    for warning in view.warnings.iter() {
        head.add_comment(warning);
    }
    head
}

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut head = start_pprof(view);
    let columns = columns_of(view);
    for column in &columns {
        head.add_sample_type(column.name, column.unit);
    }
    let threads = view.threads.iter();
    let thread_labels: Table<ThreadNumber, Label> = threads
        .map(|thread| head.label(THREAD_LABEL, &thread.name))
        .collect();
    let mut locations = Table::<FrameId, u64>::new();
    for frame in &view.frames {
        let function = &view.functions[frame.function];
        locations.push(head.location(NamedFrame {
            name: &function.name,
            file: &function.file,
            line: frame.line,
            kind: frame.kind,
            module: None,
        }));
    }
    out.write_all(&head.pprof.encode_to_vec())?;

    // Messages written one after another merge into one, so the samples need not be held.
    for bin in &view.bins {
        let nodes = view.stacks.ancestry(bin.stack);
        let values = columns.iter().map(|column| (column.value)(bin.amount));
        let sample = PprofSample {
            location_id: nodes
                .map(|node| locations[view.stacks.nodes()[node].item])
                .collect(),
            value: values.map(signed).collect(),
            label: vec![thread_labels[bin.thread]],
        };
        let part = Pprof {
            sample: vec![sample],
            ..Pprof::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    Ok(())
}
