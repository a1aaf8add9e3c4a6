//! A view as the JSON that the page embeds. `profile.js` describes its shape.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use crate::formats::kinds::FrameKind;
use crate::profile::Timing;
use crate::report::palette::Swatch;
use crate::report::view::{ShownBin, View};

pub const TIME_SLICES: u32 = 240;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageData<'a> {
    title: &'a str,
    event: &'a str,
    other_events: &'a [String],
    unit: &'a str,
    is_absolute: bool,
    duration_ms: f64,
    buckets: u32,
    notes: Vec<&'a str>,
    kinds: [PageKind; FrameKind::ALL.len()],
    functions: FunctionColumns<'a>,
    threads: Vec<&'a str>,
    frames: FrameColumns<'a>,
    stacks: StackColumns<'a>,
    samples: SampleColumns<'a>,
}

#[derive(Serialize)]
struct PageKind {
    label: &'static str,
    color: String,
}

#[derive(Serialize)]
struct FunctionColumns<'a> {
    name: Vec<&'a str>,
    file: Vec<&'a str>,
}

#[derive(Serialize)]
struct FrameColumns<'a> {
    function: Column<'a>,
    line: Column<'a>,
    kind: Column<'a>,
}

#[derive(Serialize)]
struct StackColumns<'a> {
    /// How many rows earlier its parent is, or 0 for a root.
    up: Column<'a>,
    frame: Column<'a>,
}

#[derive(Serialize)]
struct SampleColumns<'a> {
    thread: Column<'a>,
    stack: Column<'a>,
    bucket: Column<'a>,
    count: Column<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<Column<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    side: Option<Column<'a>>,
}

/// A number for each row of a table. They are too many to hold twice, so each is computed as it is
/// written.
struct Column<'a> {
    rows: usize,
    value_at: Box<dyn Fn(usize) -> u64 + 'a>,
}

impl<'a> Column<'a> {
    fn of<Row>(rows: &'a [Row], value: impl Fn(&Row) -> u64 + 'a) -> Self {
        Self {
            rows: rows.len(),
            value_at: Box::new(move |row| value(&rows[row])),
        }
    }
}

impl Serialize for Column<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.rows).map(&self.value_at))
    }
}

/// Writes JSON in which no name can end the script element around it.
struct ScriptSafe;

impl Formatter for ScriptSafe {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}

pub fn write_data(view: &View, out: &mut impl Write) -> io::Result<()> {
    let duration = view.duration();
    let data = PageData {
        title: &view.title,
        event: view.metric.as_ref().map_or("", |metric| &metric.name),
        other_events: &view.other_metrics,
        unit: view.unit_name(),
        is_absolute: view.is_absolute,
        duration_ms: duration.as_nanos() as f64 / 1e6,
        buckets: if duration.is_zero() { 0 } else { TIME_SLICES },
        notes: view.warnings.iter().collect(),
        kinds: FrameKind::ALL.map(page_kind),
        functions: FunctionColumns {
            name: view
                .functions
                .iter()
                .map(|function| &*function.name)
                .collect(),
            file: view
                .functions
                .iter()
                .map(|function| &*function.file)
                .collect(),
        },
        threads: view.threads.iter().map(|thread| &*thread.name).collect(),
        frames: frame_columns(view),
        stacks: stack_columns(view),
        samples: sample_columns(view),
    };
    Ok(data.serialize(&mut serde_json::Serializer::with_formatter(out, ScriptSafe))?)
}

fn page_kind(kind: FrameKind) -> PageKind {
    let swatch = Swatch::of(kind);
    PageKind {
        label: swatch.label,
        color: swatch.colour.to_string(),
    }
}

/// The page refers to a row by its position.
fn row_of(id: impl Into<usize>) -> u64 {
    id.into() as u64
}

fn frame_columns(view: &View) -> FrameColumns<'_> {
    let frames = &view.frames.raw;
    FrameColumns {
        function: Column::of(frames, |frame| row_of(frame.function)),
        line: Column::of(frames, |frame| frame.line.into()),
        kind: Column::of(frames, |frame| frame.kind as u64),
    }
}

fn stack_columns(view: &View) -> StackColumns<'_> {
    let nodes = &view.stacks.nodes().raw;
    let distance_to_parent = |row: usize| {
        nodes[row]
            .parent
            .map_or(0, |parent| row as u64 - row_of(parent))
    };
    StackColumns {
        up: Column {
            rows: nodes.len(),
            value_at: Box::new(distance_to_parent),
        },
        frame: Column::of(nodes, |node| row_of(node.item)),
    }
}

fn sample_columns(view: &View) -> SampleColumns<'_> {
    let bins = &view.bins;
    let bucket_of = |bin: &ShownBin| {
        if view.span.is_empty() {
            return 0;
        }
        Timing::slice_of(bin.time, &view.span, TIME_SLICES).into()
    };
    SampleColumns {
        thread: Column::of(bins, |bin| row_of(bin.thread)),
        stack: Column::of(bins, |bin| row_of(bin.stack)),
        bucket: Column::of(bins, bucket_of),
        count: Column::of(bins, |bin| bin.amount.samples),
        weight: view
            .weighted_metric()
            .map(|_| Column::of(bins, |bin| bin.amount.weight)),
        side: view
            .is_comparison
            .then(|| Column::of(bins, |bin| bin.side as u64)),
    }
}
