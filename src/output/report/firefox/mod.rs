//! The Firefox Profiler's processed format. The profiler upgrades a file of an older version itself.

mod markers;
mod thread;

use std::io::{self, Write};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use thread::thread_json;

use super::palette::Swatch;
use super::view::{ShownBin, View};
use crate::base::{Pid, Time};
use crate::model::FrameKind;

const FORMAT_VERSION: u32 = 55;
/// The format demands an interval, even of a profile that has none.
const NOMINAL_INTERVAL: Duration = Duration::from_millis(1);

/// Each thread has tables of its own, so only one thread is held at a time.
pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut bins: Vec<&ShownBin> = view.bins.iter().collect();
    bins.sort_by_key(|bin| (view.threads[bin.thread].task.pid, bin.thread, bin.time));
    let threads = || bins.chunk_by(|a, b| a.thread == b.thread);

    // A marker must belong to a thread, so those of a JVM go to its busiest.
    let mut most_bins = FxHashMap::<Pid, usize>::default();
    for of_thread in threads() {
        let pid = view.threads[of_thread[0].thread].task.pid;
        let most = most_bins.entry(pid).or_default();
        *most = of_thread.len().max(*most);
    }
    let mut markers = markers::markers_of(view);

    write!(out, r#"{{"meta":{},"libs":[],"threads":["#, meta_of(view))?;
    let mut tids = FxHashSet::default();
    for (position, of_thread) in threads().enumerate() {
        let thread = &view.threads[of_thread[0].thread];
        // The profiler tells threads apart by this text alone.
        let mut tid = thread.task.tid.to_string();
        if !tids.insert(thread.task.tid) {
            tid += &format!(".{position}");
        }
        let is_busiest = of_thread.len() == most_bins[&thread.task.pid];
        let own_markers = is_busiest.then(|| markers.remove(&thread.task.pid));
        let own_markers = own_markers.flatten().unwrap_or_default();
        let written = thread_json(view, thread, &tid, of_thread, &own_markers);
        if position > 0 {
            out.write_all(b",")?;
        }
        serde_json::to_writer(&mut *out, &written)?;
    }
    out.write_all(b"]}")
}

fn meta_of(view: &View) -> Value {
    let interval = view.metric.as_ref().and_then(|metric| metric.interval);
    let start = (view.origin_date).map(|date| date + view.origin.since(Time::ORIGIN));
    let categories = FrameKind::ALL.map(|kind| {
        json!({ "name": Swatch::of(kind).name, "color": colour_of(kind), "subcategories": ["Other"] })
    });
    json!({
        "preprocessedProfileVersion": FORMAT_VERSION,
        // The version of the unprocessed format, which the profiler demands but does not use.
        "version": 24,
        "product": view.title,
        "processType": 0,
        "startTime": milliseconds(start.unwrap_or_default()),
        "interval": milliseconds(interval.unwrap_or(NOMINAL_INTERVAL)),
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs" },
        "categories": categories,
        "markerSchema": markers::schemas(),
        // These flags keep the profiler from asking Mozilla's servers for symbols and sources.
        "symbolicated": true,
        "sourceCodeIsNotOnSearchfox": true,
        "usesOnlyOneStackType": true,
    })
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// The first grey category is the profiler's default.
fn colour_of(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::C2 | FrameKind::Compiled | FrameKind::Java => "green",
        FrameKind::C1 => "lightgreen",
        FrameKind::Inlined => "blue",
        FrameKind::Interpreted => "purple",
        FrameKind::Native => "red",
        FrameKind::Jvm => "yellow",
        FrameKind::Kernel => "orange",
        FrameKind::Other => "grey",
        FrameKind::Label => "lightblue",
    }
}
