//! What a JVM's collector and compilers did, and how its Java code ran, as markers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::milliseconds;
use crate::base::{Pid, Time};
use crate::model::FrameKind;
use crate::model::profile::Timing;
use crate::output::report::View;

/// The share of each tier is given for this many equal parts of the profile.
const SLICES: u32 = 100;
const TIERS: [FrameKind; 3] = [FrameKind::Interpreted, FrameKind::C1, FrameKind::C2];

pub struct Marker<'a> {
    pub name: &'static str,
    /// In milliseconds. An instant has no end.
    pub start: f64,
    pub end: Option<f64>,
    pub data: MarkerData<'a>,
}

/// The variants and their fields are named as in [`schemas`].
#[derive(Serialize)]
#[serde(tag = "type")]
pub enum MarkerData<'a> {
    #[serde(rename = "GCPause")]
    Pause,
    Compilation {
        method: &'a str,
        compiler: String,
        size: usize,
    },
    /// Each field is a share of the samples in Java code, from 0 to 1.
    JavaTiers { interpreted: f64, c1: f64, c2: f64 },
}

/// How the profiler shows each type of marker.
pub fn schemas() -> Value {
    let field = |key, label, format| json!({ "key": key, "label": label, "format": format, "searchable": true });
    let line = |key, colour| json!({ "key": key, "type": "line", "color": colour });
    json!([
        {
            "name": "GCPause",
            "display": ["marker-chart", "marker-table", "timeline-overview"],
            "fields": [],
        },
        {
            "name": "Compilation",
            "display": ["marker-chart", "marker-table"],
            "tableLabel": "{marker.data.compiler}: {marker.data.method}",
            "fields": [
                field("method", "Method", "string"),
                field("compiler", "Compiler", "string"),
                field("size", "Size", "bytes"),
            ],
        },
        {
            "name": "JavaTiers",
            "display": ["marker-chart", "marker-table"],
            "fields": [
                field("interpreted", "Interpreted", "percentage"),
                field("c1", "C1", "percentage"),
                field("c2", "C2", "percentage"),
            ],
            "graphs": [line("interpreted", "purple"), line("c1", "teal"), line("c2", "green")],
        },
    ])
}

/// The markers of each process.
pub fn markers_of(view: &View) -> BTreeMap<Pid, Vec<Marker<'_>>> {
    let mut markers = BTreeMap::<_, Vec<_>>::new();
    let Some(account) = &view.jit else {
        return markers;
    };
    let mut add = |pid, name, start: Time, end: Option<Time>, data| {
        markers.entry(pid).or_default().push(Marker {
            name,
            start: milliseconds(start.since(view.origin)),
            end: end.map(|end| milliseconds(end.since(view.origin))),
            data,
        });
    };

    for pause in account.pauses.iter().flatten() {
        let Range { start, end } = pause.span;
        if view.span.contains(&start) {
            add(pause.pid, "GC pause", start, Some(end), MarkerData::Pause);
        }
    }
    for method in &account.methods {
        let compilations = method.compilations.iter();
        for compilation in compilations.filter(|each| view.span.contains(&each.start)) {
            let data = MarkerData::Compilation {
                method: &method.name,
                compiler: compilation.label(),
                size: compilation.size,
            };
            add(method.pid, "Compilation", compilation.start, None, data);
        }
    }
    let slice_length = view.duration() / SLICES;
    for ((pid, slice), samples) in samples_by_tier(view) {
        let start = view.span.start + slice_length * slice;
        let end = start + slice_length.max(Duration::from_nanos(1));
        let all = samples.iter().sum::<u64>().max(1);
        let [interpreted, c1, c2] = samples.map(|of_tier| of_tier as f64 / all as f64);
        let data = MarkerData::JavaTiers {
            interpreted,
            c1,
            c2,
        };
        add(pid, "Java tiers", start, Some(end), data);
    }
    markers
}

/// The samples in each of the [`TIERS`], by process and time slice. A sample goes by its innermost
/// Java frame that is not inlined.
fn samples_by_tier(view: &View) -> BTreeMap<(Pid, u32), [u64; TIERS.len()]> {
    let mut slices = BTreeMap::<_, [u64; TIERS.len()]>::new();
    for bin in &view.bins {
        let mut kinds = view.frames_of(bin.stack).map(|frame| frame.kind);
        if let Some(tier) = kinds.find_map(|kind| TIERS.iter().position(|&tier| tier == kind)) {
            let slice = Timing::slice_of(bin.time, &view.span, SLICES);
            slices
                .entry((view.threads[bin.thread].task.pid, slice))
                .or_default()[tier] += bin.amount.samples;
        }
    }
    slices
}
