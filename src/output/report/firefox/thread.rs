//! One thread of a Firefox profile. Each of its tables is an object with an array for each column.

use std::time::Duration;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use serde_json::{Number, Value, json};

use super::markers::Marker;
use super::milliseconds;
use crate::model::profile::NodeId;
use crate::model::{FrameKind, JavaMetric, Thread, ThreadState, Unit};
use crate::output::report::names::{FunctionId, ShownFrame};
use crate::output::report::view::{ShownBin, View};

/// The values of a marker's `phase`.
const INSTANT: u8 = 0;
const INTERVAL: u8 = 1;
/// Stands for no address, and for no resource.
const NONE: i8 = -1;

/// Gives each key the number of its row.
type Rows<Key> = IndexSet<Key, FxBuildHasher>;

/// The two tables that grow with the samples are typed, since a JSON value takes 32 bytes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ThreadJson {
    samples: SampleTable,
    stack_table: StackTable,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct SampleTable {
    length: usize,
    stack: Vec<usize>,
    time: Vec<f64>,
    weight: Vec<Number>,
    weight_type: &'static str,
    /// In microseconds. Without CPU times, the profiler draws its graph from the samples alone.
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu_time: Option<Vec<u64>>,
}

#[derive(Default, Serialize)]
struct StackTable {
    length: usize,
    /// The row of the callers.
    prefix: Vec<Option<usize>>,
    frame: Vec<usize>,
}

/// `samples` are in time order. `tid` is unique in the profile.
pub fn thread_json(
    view: &View,
    thread: &Thread,
    tid: &str,
    samples: &[&ShownBin],
    markers: &[Marker],
) -> impl Serialize + use<> {
    let mut tables = Tables::new(view);
    let samples = tables.sample_table(samples);
    let pid = thread.task.pid;
    let rest = json!({
        "name": thread.name,
        "tid": tid,
        "pid": pid.to_string(),
        "processName": format!("pid {pid}"),
        "processType": "default",
        "isMainThread": thread.task.is_leader(),
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
        "frameTable": tables.frame_table(),
        "funcTable": tables.function_table(),
        "markers": tables.marker_table(markers),
        "resourceTable": { "length": 0, "lib": [], "name": [], "host": [], "type": [] },
        "nativeSymbols": { "length": 0, "libIndex": [], "address": [], "name": [], "functionSize": [] },
        "stringArray": Vec::from_iter(tables.strings),
    });
    ThreadJson {
        samples,
        stack_table: tables.stacks,
        rest,
    }
}

/// Each table adds the rows to which it refers, so the tables are built as listed here, top first.
struct Tables<'a> {
    view: &'a View,
    stacks: StackTable,
    stack_rows: FxHashMap<NodeId, usize>,
    frames: Rows<ShownFrame>,
    functions: Rows<FunctionId>,
    strings: Rows<&'a str>,
}

impl<'a> Tables<'a> {
    fn new(view: &'a View) -> Self {
        Self {
            view,
            stacks: StackTable::default(),
            stack_rows: FxHashMap::default(),
            frames: Rows::default(),
            functions: Rows::default(),
            strings: Rows::default(),
        }
    }

    fn sample_table(&mut self, samples: &[&ShownBin]) -> SampleTable {
        let view = self.view;
        let (weight_type, weight_of): (_, fn(u64) -> Number) = match view.unit() {
            Unit::Samples | Unit::Counts => ("samples", Number::from),
            Unit::Microseconds => ("tracing-ms", |microseconds| {
                Number::from_f64(microseconds as f64 / 1000.0).expect("it is finite")
            }),
            Unit::Bytes => ("bytes", Number::from),
        };
        let samples = samples.iter();
        SampleTable {
            length: samples.len(),
            stack: samples
                .clone()
                .map(|bin| self.add_stack(bin.stack))
                .collect(),
            time: (samples.clone())
                .map(|bin| milliseconds(bin.time.since(view.origin)))
                .collect(),
            weight: (samples.clone())
                .map(|bin| weight_of(bin.amount.weight))
                .collect(),
            weight_type,
            cpu_time: samples
                .map(|bin| Some(cpu_time_of(view, bin)?.as_micros() as u64))
                .collect(),
        }
    }

    fn add_stack(&mut self, leaf: NodeId) -> usize {
        let tree = &self.view.stacks;
        let new: Vec<_> = tree
            .ancestry(leaf)
            .take_while(|node| !self.stack_rows.contains_key(node))
            .collect();
        for &node in new.iter().rev() {
            let parent = tree.nodes()[node].parent;
            let (frame, _) = self.frames.insert_full(self.view.frame_at(node));
            self.stacks.frame.push(frame);
            self.stacks
                .prefix
                .push(parent.map(|parent| self.stack_rows[&parent]));
            self.stack_rows.insert(node, self.stacks.length);
            self.stacks.length += 1;
        }
        self.stack_rows[&leaf]
    }

    fn frame_table(&mut self) -> Value {
        let (frames, length) = (self.frames.iter(), self.frames.len());
        let function_of = |frame: &ShownFrame| self.functions.insert_full(frame.function).0;
        json!({
            "length": length,
            "func": Vec::from_iter(frames.clone().map(function_of)),
            "line": Vec::from_iter(frames.clone().map(|frame| (frame.line > 0).then_some(frame.line))),
            "category": Vec::from_iter(frames.map(|frame| frame.kind as usize)),
            "subcategory": vec![0; length],
            "address": vec![NONE; length],
            "inlineDepth": vec![0; length],
            "innerWindowID": vec![0; length],
            "nativeSymbol": vec![(); length],
            "column": vec![(); length],
        })
    }

    fn function_table(&mut self) -> Value {
        let length = self.functions.len();
        let (mut names, mut files) = (Vec::new(), Vec::new());
        for &id in &self.functions {
            let function = &self.view.functions[id];
            let mut add = |text: &'a str| self.strings.insert_full(text).0;
            names.push(add(&function.name));
            files.push((!function.file.is_empty()).then(|| add(&function.file)));
        }
        json!({
            "length": length,
            "name": names,
            "fileName": files,
            "isJS": vec![false; length],
            "relevantForJS": vec![false; length],
            "resource": vec![NONE; length],
            "lineNumber": vec![(); length],
            "columnNumber": vec![(); length],
        })
    }

    fn marker_table(&mut self, markers: &[Marker]) -> Value {
        let each = || markers.iter();
        let phase_of = |marker: &Marker| marker.end.map_or(INSTANT, |_| INTERVAL);
        json!({
            "length": markers.len(),
            "name": Vec::from_iter(each().map(|marker| self.strings.insert_full(marker.name).0)),
            "startTime": Vec::from_iter(each().map(|marker| marker.start)),
            "endTime": Vec::from_iter(each().map(|marker| marker.end)),
            "phase": Vec::from_iter(each().map(phase_of)),
            "category": vec![FrameKind::Other as usize; markers.len()],
            "data": Vec::from_iter(each().map(|marker| &marker.data)),
        })
    }
}

/// The time on a processor that a sample stands for. `None` for a metric that does not tell.
fn cpu_time_of(view: &View, bin: &ShownBin) -> Option<Duration> {
    let metric = view.metric.as_ref()?;
    let weight = bin.amount.weight;
    if metric.java == Some(JavaMetric::Wall) {
        let leaf = &view.functions[view.frame_at(bin.stack).function];
        let is_running = leaf.name == ThreadState::Running.name();
        return Some(Duration::from_micros(if is_running { weight } else { 0 }));
    }
    match metric.unit {
        _ if !metric.is_cpu_time => None,
        Unit::Microseconds => Some(Duration::from_micros(weight)),
        _ => metric.interval?.checked_mul(weight.try_into().ok()?),
    }
}
