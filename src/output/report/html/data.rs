//! A view as the JSON that the page embeds. `profile.js` describes its shape.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

use super::TIME_SLICES;
use super::jit_data::JitData;
use super::packed::Packed;
use super::sample_columns::SampleColumns;
use super::script::in_ascii;
use super::span_data::SpanData;
use super::stack_columns::StackColumns;
use crate::model::profile::Timing;
use crate::model::{FrameKind, JavaMetric, Metric};
use crate::output::report::amounts::seconds_since;
use crate::output::report::names::ShownFrame;
use crate::output::report::palette::Swatch;
use crate::output::report::view::{ShownBin, SourceLine, View};
use crate::output::report::{comparison, facts};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageData<'a> {
    title: &'a str,
    events: Vec<PageEvent<'a>>,
    is_diff: bool,
    is_absolute: bool,
    rate_seconds: Option<f64>,
    durations: Option<String>,
    start_ms: f64,
    duration_ms: f64,
    buckets: u32,
    clock: Option<Clock>,
    periods: Vec<PeriodExtent>,
    notes: Vec<&'a str>,
    jvms: Vec<String>,
    deadlocks: Vec<String>,
    kinds: [Swatch; FrameKind::ALL.len()],
    functions: FunctionColumns<'a>,
    threads: Vec<&'a str>,
    frames: FrameColumns,
    samples: SampleColumns,
    stacks: StackColumns,
    source_lines: &'a [SourceLine],
    jit: Option<JitData<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spans: Option<SpanData<'a>>,
}

/// The time of day, in the command's time zone.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Clock {
    /// What it reads when the profile's times read zero, counted as if the zone were UTC.
    zero_ms: f64,
    zone: String,
}

/// The time that the periods cover which start in one bucket, in buckets.
#[derive(Serialize)]
struct PeriodExtent {
    bucket: u32,
    from: f64,
    until: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageEvent<'a> {
    name: &'a str,
    unit: &'a str,
    label: &'a str,
    meaning: &'a str,
    has_holders: bool,
}

impl<'a> PageEvent<'a> {
    fn of(metric: Option<&'a Metric>) -> Self {
        let java = metric.and_then(|metric| metric.java);
        Self {
            name: metric.map_or("", |metric| &metric.name),
            unit: metric.map_or("samples", Metric::unit_name),
            label: java.map_or("", |java| java.event().label),
            meaning: java.map_or("", |java| java.event().meaning),
            has_holders: has_holders(metric),
        }
    }
}

#[derive(Serialize)]
struct FunctionColumns<'a> {
    name: Vec<&'a str>,
    file: Vec<&'a str>,
    /// In UTF-16 units, as JavaScript counts.
    added: Packed,
}

/// The class by which the page's filters hide a frame. `profile.js` has the same numbers.
#[derive(Clone, Copy)]
enum Role {
    Native,
    Java,
    Gap,
    Thread,
    Label,
}

#[derive(Serialize)]
struct FrameColumns {
    function: Packed,
    line: Packed,
    kind: Packed,
    role: Packed,
}

/// Writes JSON in which no name can end the script element around it.
struct ScriptSafe;

impl Formatter for ScriptSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(in_ascii(text).replace('<', "\\u003c").as_bytes())
    }
}

pub fn write_data(view: &View, spans: Option<SpanData>, out: &mut impl Write) -> io::Result<()> {
    let mut events = vec![(view.metric.as_ref(), &view.bins[..])];
    for further in &view.further {
        events.push((Some(&further.metric), &further.bins));
    }
    let bins = events.iter().flat_map(|&(_, bins)| bins);
    let stacks = StackColumns::new(view.stacks.nodes(), bins.map(|bin| bin.stack));

    let functions = view.functions.iter();
    let (name, file) = functions.map(|each| (&*each.name, &*each.file)).unzip();
    let added = Packed::of(&view.functions, |function| {
        let added = function.name.get(function.symbol_length..);
        added.map_or(0, |added| added.encode_utf16().count() as u64)
    });
    let duration = view.duration();
    let start_ms = 1000.0 * seconds_since(view.origin, view.span.start);
    let data = PageData {
        title: &view.title,
        events: Vec::from_iter(events.iter().map(|&(metric, _)| PageEvent::of(metric))),
        is_diff: view.is_comparison,
        is_absolute: view.is_absolute,
        rate_seconds: view.common_duration().map(|time| time.as_secs_f64()),
        durations: comparison::spell_durations(view),
        start_ms,
        clock: view.dates().map(|[start, _]| Clock {
            zero_ms: start.timestamp().as_millisecond() as f64
                + 1000.0 * f64::from(start.offset().seconds())
                - start_ms,
            zone: start.strftime("%Z").to_string(),
        }),
        periods: period_extents(view),
        duration_ms: duration.as_nanos() as f64 / 1e6,
        buckets: if duration.is_zero() { 0 } else { TIME_SLICES },
        notes: view.warnings.iter().collect(),
        jvms: view.jvms.iter().flat_map(facts::lines).collect(),
        deadlocks: view.jvms.iter().flat_map(facts::deadlock_lines).collect(),
        kinds: FrameKind::ALL.map(Swatch::of),
        functions: FunctionColumns { name, file, added },
        threads: view.threads.iter().map(|thread| &*thread.name).collect(),
        frames: frame_columns(view, &events),
        samples: SampleColumns::new(view, &events, &stacks, spans.as_ref()),
        stacks,
        source_lines: &view.source_lines,
        jit: view.jit.as_ref().map(|account| JitData::of(view, account)),
        spans,
    };
    Ok(data.serialize(&mut serde_json::Serializer::with_formatter(out, ScriptSafe))?)
}

fn period_extents(view: &View) -> Vec<PeriodExtent> {
    let length = seconds_since(view.span.start, view.span.end).max(f64::EPSILON);
    let position_of = |time| {
        f64::from(TIME_SLICES) * (seconds_since(view.span.start, time) / length).clamp(0.0, 1.0)
    };
    let mut extents = BTreeMap::new();
    for period in &view.periods {
        let bucket = Timing::slice_of(period.start, &view.span, TIME_SLICES);
        let (from, until) = (position_of(period.start), position_of(period.end));
        let extent = extents.entry(bucket).or_insert(PeriodExtent {
            bucket,
            from,
            until,
        });
        (extent.from, extent.until) = (extent.from.min(from), extent.until.max(until));
    }
    extents.into_values().collect()
}

/// The page refers to a row by its position.
fn row_of(id: impl Into<usize>) -> u64 {
    id.into() as u64
}

/// Whether its stacks are paths through the heap, and no code.
fn has_holders(metric: Option<&Metric>) -> bool {
    metric.and_then(|metric| metric.java) == Some(JavaMetric::HeapHolders)
}

fn frame_columns(view: &View, events: &[(Option<&Metric>, &[ShownBin])]) -> FrameColumns {
    // The root of such a path must not be folded away like the native code that starts a thread.
    let mut is_holder = vec![false; view.functions.len()];
    for (_, bins) in events.iter().filter(|(metric, _)| has_holders(*metric)) {
        for frame in bins.iter().flat_map(|bin| view.frames_of(bin.stack)) {
            is_holder[usize::from(frame.function)] = true;
        }
    }
    let mut is_thread = vec![false; view.functions.len()];
    if view.has_thread_roots {
        for root in view
            .stacks
            .nodes()
            .iter()
            .filter(|node| node.parent.is_none())
        {
            let function = view.frames[root.item].function;
            is_thread[usize::from(function)] = true;
        }
    }
    let role_of = |frame: &ShownFrame| {
        let name = &view.functions[frame.function].name;
        match frame.kind {
            _ if is_thread[usize::from(frame.function)] => Role::Thread,
            kind if kind.is_java_named(name) => Role::Java,
            FrameKind::Label => Role::Label,
            _ if is_holder[usize::from(frame.function)] => Role::Java,
            FrameKind::Other if name.starts_with('[') => Role::Gap,
            _ => Role::Native,
        }
    };
    FrameColumns {
        function: Packed::of(&view.frames, |frame| row_of(frame.function)),
        line: Packed::of(&view.frames, |frame| frame.line.into()),
        kind: Packed::of(&view.frames, |frame| frame.kind as u64),
        role: Packed::of(&view.frames, |frame| role_of(frame) as u64),
    }
}
