//! A pprof of one metric.

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashMap;

use super::view::View;
use crate::base::Time;
use crate::base::table::Table;
use crate::formats::pprof::{
    Label, NamedFrame, Pprof, PprofBuilder, STRETCH_COMMENT, THREAD_LABEL,
};
use crate::model::Unit;
use crate::model::profile::{Coverage, ThreadNumber};
use crate::output::pprof::{Column, PprofWriter, SpanLabels};

/// pprof shows the last column unless it is told otherwise.
fn columns_of(view: &View) -> Vec<Column<'_>> {
    let metric = view.metric.as_ref();
    let Some(metric) = metric.filter(|metric| metric.unit != Unit::Samples) else {
        return vec![Column::SAMPLES];
    };
    let types = metric
        .event()
        .filter(|_| metric.unit != Unit::Counts)
        .map(|event| event.pprof);
    let count = types.and_then(|types| types.count);
    let name = types.map_or(&*metric.name, |types| types.weight);
    vec![
        count.map_or(Column::SAMPLES, Column::count),
        Column::weight(name, metric.unit.stored_name()),
    ]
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
    head.add_facts(&view.jvms);
    for warning in view.warnings.iter() {
        head.add_comment(warning);
    }
    head
}

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let frames = view.frames.iter().map(|frame| {
        let function = &view.functions[frame.function];
        NamedFrame {
            kind: frame.kind,
            ..NamedFrame::plain(&function.name, &function.file, frame.line)
        }
    });
    let (columns, frames) = (columns_of(view), frames.collect());
    let mut writer = PprofWriter::new(start_pprof(view), &columns, &view.stacks, &frames);
    let threads = view.threads.iter();
    let thread_labels: Table<ThreadNumber, Label> = threads
        .map(|thread| writer.builder.label(THREAD_LABEL, &thread.name))
        .collect();
    let contexts = view.bins.iter().map(|bin| bin.context);
    let span_labels: FxHashMap<_, _> = (SpanLabels::of_each(contexts, &view.spans).into_iter())
        .map(|(context, labels)| (context, labels.encode(&mut writer.builder)))
        .collect();
    for frame in view.frames.keys() {
        writer.location(frame);
    }
    out.write_all(&writer.builder.pprof.encode_to_vec())?;

    // Messages written one after another merge into one, so the samples need not be held.
    for bin in &view.bins {
        let labels = [&[thread_labels[bin.thread]], &span_labels[&bin.context][..]].concat();
        let part = Pprof {
            sample: vec![writer.sample(bin.stack, bin.amount, labels)],
            ..Pprof::default()
        };
        out.write_all(&part.encode_to_vec())?;
    }
    Ok(())
}
