//! What a JVM's collector and compilers did, and how its Java code ran, as markers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fxprof_processed_profile::{
    CategoryHandle, GraphColor, MarkerFieldFlags, MarkerFieldFormat, MarkerGraphType,
    MarkerLocations, MarkerTiming, Profile, StaticSchemaMarker, StaticSchemaMarkerField,
    StaticSchemaMarkerGraph, StringHandle, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use crate::base::{Pid, Time};
use crate::formats::kinds::FrameKind;
use crate::profile::Timing;
use crate::report::View;

/// The share of each tier is given for this many equal parts of the profile.
const SLICES: u32 = 100;
const TIERS: [FrameKind; 3] = [FrameKind::Interpreted, FrameKind::C1, FrameKind::C2];

/// `owners` has the thread that gets the markers of each process.
pub fn add_markers(view: &View, owners: &FxHashMap<Pid, ThreadHandle>, document: &mut Profile) {
    let Some(account) = &view.jit else {
        return;
    };
    let timestamp = |time: Time| {
        Timestamp::from_nanos_since_reference(time.since(view.origin).as_nanos() as u64)
    };
    let interval =
        |span: &Range<Time>| MarkerTiming::Interval(timestamp(span.start), timestamp(span.end));

    for pause in account.pauses.iter().flatten() {
        if let Some(&thread) = owners.get(&pause.pid)
            && view.span.contains(&pause.span.start)
        {
            document.add_marker(thread, interval(&pause.span), PauseMarker);
        }
    }
    for method in &account.methods {
        let Some(&thread) = owners.get(&method.pid) else {
            continue;
        };
        for compilation in method
            .compilations
            .iter()
            .filter(|compilation| view.span.contains(&compilation.start))
        {
            let marker = CompilationMarker {
                method: document.intern_string(&method.name),
                compiler: document.intern_string(&compilation.label()),
                size: compilation.size,
            };
            document.add_marker(
                thread,
                MarkerTiming::Instant(timestamp(compilation.start)),
                marker,
            );
        }
    }
    let slice_length = view.duration() / SLICES;
    for ((pid, slice), samples) in samples_by_tier(view) {
        let start = view.span.start + slice_length * slice;
        let span = start..start + slice_length.max(Duration::from_nanos(1));
        document.add_marker(owners[&pid], interval(&span), TierMarker(samples));
    }
}

/// For each process and slice of time, in the order of [`TIERS`]. A sample goes by its innermost
/// Java frame that is not inlined.
fn samples_by_tier(view: &View) -> BTreeMap<(Pid, u32), [u64; TIERS.len()]> {
    let mut slices = BTreeMap::<_, [u64; TIERS.len()]>::new();
    for bin in &view.bins {
        let mut kinds = view
            .stacks
            .ancestry(bin.stack)
            .map(|node| view.frame_at(node).kind);
        if let Some(tier) = kinds.find_map(|kind| TIERS.iter().position(|&tier| tier == kind)) {
            let slice = Timing::slice_of(bin.time, &view.span, SLICES);
            slices
                .entry((view.threads[bin.thread].task.pid, slice))
                .or_default()[tier] += bin.amount.samples;
        }
    }
    slices
}

const fn field(
    key: &'static str,
    label: &'static str,
    format: MarkerFieldFormat,
) -> StaticSchemaMarkerField {
    StaticSchemaMarkerField {
        key,
        label,
        format,
        flags: MarkerFieldFlags::SEARCHABLE,
    }
}

const fn line(key: &'static str, color: GraphColor) -> StaticSchemaMarkerGraph {
    StaticSchemaMarkerGraph {
        key,
        graph_type: MarkerGraphType::Line,
        color: Some(color),
    }
}

struct PauseMarker;

impl StaticSchemaMarker for PauseMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "GCPause";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART
        .union(MarkerLocations::MARKER_TABLE)
        .union(MarkerLocations::TIMELINE_OVERVIEW);
    const FIELDS: &'static [StaticSchemaMarkerField] = &[];

    fn name(&self, document: &mut Profile) -> StringHandle {
        document.intern_string("GC pause")
    }

    fn category(&self, _document: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _position: u32) -> StringHandle {
        unreachable!("it has no fields")
    }

    fn number_field_value(&self, _position: u32) -> f64 {
        unreachable!("it has no fields")
    }
}

struct CompilationMarker {
    method: StringHandle,
    compiler: StringHandle,
    size: usize,
}

impl StaticSchemaMarker for CompilationMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Compilation";
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.compiler}: {marker.data.method}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[
        field("method", "Method", MarkerFieldFormat::String),
        field("compiler", "Compiler", MarkerFieldFormat::String),
        field("size", "Size", MarkerFieldFormat::Bytes),
    ];

    fn name(&self, document: &mut Profile) -> StringHandle {
        document.intern_string("Compilation")
    }

    fn category(&self, _document: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, position: u32) -> StringHandle {
        [self.method, self.compiler][position as usize]
    }

    fn number_field_value(&self, _position: u32) -> f64 {
        self.size as f64
    }
}

/// The samples of each tier.
struct TierMarker([u64; TIERS.len()]);

impl StaticSchemaMarker for TierMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "JavaTiers";
    const FIELDS: &'static [StaticSchemaMarkerField] = &[
        field("interpreted", "Interpreted", MarkerFieldFormat::Percentage),
        field("c1", "C1", MarkerFieldFormat::Percentage),
        field("c2", "C2", MarkerFieldFormat::Percentage),
    ];
    const GRAPHS: &'static [StaticSchemaMarkerGraph] = &[
        line("interpreted", GraphColor::Purple),
        line("c1", GraphColor::Teal),
        line("c2", GraphColor::Green),
    ];

    fn name(&self, document: &mut Profile) -> StringHandle {
        document.intern_string("Java tiers")
    }

    fn category(&self, _document: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _position: u32) -> StringHandle {
        unreachable!("it has only numbers")
    }

    fn number_field_value(&self, position: u32) -> f64 {
        self.0[position as usize] as f64 / self.0.iter().sum::<u64>().max(1) as f64
    }
}
