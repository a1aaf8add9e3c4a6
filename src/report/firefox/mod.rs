//! The Firefox Profiler's processed format.

mod markers;

use std::io::{self, Write};
use std::time::Duration;

use fxprof_processed_profile::{
    self as fxprof, CategoryColor, CategoryHandle, CpuDelta, FrameFlags, FrameInfo, ProcessHandle,
    ReferenceTimestamp, SamplingInterval, StackHandle, StringHandle, ThreadHandle, Timestamp,
    WeightType,
};
use rustc_hash::FxHashMap;

use super::labels::FunctionId;
use super::palette::Swatch;
use super::view::{ShownBin, View};
use crate::base::Pid;
use crate::base::table::Table;
use crate::codemap::Thread;
use crate::formats::kinds::FrameKind;
use crate::profile::NodeId;
use crate::source::Unit;

/// The format demands an interval, even of a profile that has none.
const NOMINAL_INTERVAL: Duration = Duration::from_millis(1);
/// A weight has only 32 bits there, so counts are scaled to make the average sample weigh this.
const AVERAGE_WEIGHT: f64 = 100.0;

struct FirefoxWriter<'a> {
    view: &'a View,
    document: fxprof::Profile,
    /// In the order of [`FrameKind::ALL`].
    categories: [CategoryHandle; FrameKind::ALL.len()],
    names: Table<FunctionId, StringHandle>,
    processes: FxHashMap<Pid, ProcessHandle>,
    interval: Option<Duration>,
    /// How much of the metric makes one unit of weight there.
    scale: f64,
}

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let mut bins: Vec<&ShownBin> = view.bins.iter().collect();
    bins.sort_by_key(|bin| (bin.thread, bin.time));
    let mut writer = FirefoxWriter::new(view);
    // A marker must belong to a thread, so those of a JVM go to its busiest.
    let mut busiest = FxHashMap::<Pid, (usize, ThreadHandle)>::default();
    for of_thread in bins.chunk_by(|a, b| a.thread == b.thread) {
        let thread = &view.threads[of_thread[0].thread];
        let handle = writer.add_thread(thread);
        writer.add_samples(handle, of_thread);
        let best = busiest.entry(thread.task.pid).or_insert((0, handle));
        *best = (of_thread.len(), handle).max(*best);
    }
    let owners = busiest
        .into_iter()
        .map(|(pid, (_, handle))| (pid, handle))
        .collect();
    markers::add_markers(view, &owners, &mut writer.document);
    Ok(serde_json::to_writer(out, &writer.document)?)
}

impl<'a> FirefoxWriter<'a> {
    fn new(view: &'a View) -> Self {
        let interval = view.metric.as_ref().and_then(|metric| metric.interval);
        let mut document = fxprof::Profile::new(
            &view.title,
            ReferenceTimestamp::from_millis_since_unix_epoch(0.0),
            SamplingInterval::from(interval.unwrap_or(NOMINAL_INTERVAL)),
        );
        let categories = FrameKind::ALL
            .map(|kind| document.add_category(Swatch::of(kind).label, colour_of(kind)));
        let names = view
            .functions
            .iter()
            .map(|function| document.intern_string(&function.name));
        let average = view.total_weights().first as f64 / view.samples() as f64;
        Self {
            view,
            names: names.collect(),
            document,
            categories,
            processes: FxHashMap::default(),
            interval,
            scale: match view.unit() {
                Unit::Samples | Unit::Bytes => 1.0,
                Unit::Counts => (average / AVERAGE_WEIGHT).max(1.0),
                Unit::Microseconds => 1000.0,
            },
        }
    }

    fn add_thread(&mut self, thread: &Thread) -> ThreadHandle {
        let start = Timestamp::from_nanos_since_reference(0);
        let task = thread.task;
        let add_process = || {
            self.document
                .add_process(&format!("pid {}", task.pid), task.pid.0, start)
        };
        let process = *self.processes.entry(task.pid).or_insert_with(add_process);
        let handle = self
            .document
            .add_thread(process, task.tid.0, start, task.is_leader());
        self.document.set_thread_name(handle, &thread.name);
        let weight_type = match self.view.unit() {
            Unit::Samples | Unit::Counts => WeightType::Samples,
            Unit::Microseconds => WeightType::TracingMs,
            Unit::Bytes => WeightType::Bytes,
        };
        self.document
            .set_thread_samples_weight_type(handle, weight_type);
        handle
    }

    fn add_samples(&mut self, thread: ThreadHandle, bins: &[&ShownBin]) {
        // Each thread has stacks of its own there.
        let mut stacks = FxHashMap::default();
        // A weight is a whole number there, so what rounding leaves goes to the stack's next
        // sample.
        let mut remainders = FxHashMap::<NodeId, f64>::default();
        for bin in bins {
            let stack = self.add_stack(thread, bin.stack, &mut stacks);
            let time = bin.time.since(self.view.origin).as_nanos() as u64;
            let interval = self.interval.unwrap_or_default().as_nanos() as u64;
            let remainder = remainders.entry(bin.stack).or_default();
            let exact = bin.amount.weight as f64 / self.scale + *remainder;
            let weight = match self.view.unit() {
                Unit::Counts => (bin.amount.weight as f64 / self.scale).ceil() as i32,
                Unit::Samples | Unit::Microseconds | Unit::Bytes => exact.round() as i32,
            };
            *remainder = exact - f64::from(weight);
            self.document.add_sample(
                thread,
                Timestamp::from_nanos_since_reference(time),
                stack,
                CpuDelta::from_nanos(interval.saturating_mul(bin.amount.samples)),
                weight,
            );
        }
    }

    fn add_stack(
        &mut self,
        thread: ThreadHandle,
        leaf: NodeId,
        stacks: &mut FxHashMap<NodeId, StackHandle>,
    ) -> Option<StackHandle> {
        let tree = &self.view.stacks;
        let new: Vec<_> = tree
            .ancestry(leaf)
            .take_while(|node| !stacks.contains_key(node))
            .collect();
        for &node in new.iter().rev() {
            let shown = self.view.frame_at(node);
            let info = FrameInfo {
                frame: fxprof::Frame::Label(self.names[shown.function]),
                category_pair: self.categories[shown.kind as usize].into(),
                flags: FrameFlags::empty(),
            };
            let frame = self.document.intern_frame(thread, info);
            let callers = tree.nodes()[node].parent.map(|parent| stacks[&parent]);
            stacks.insert(node, self.document.intern_stack(thread, callers, frame));
        }
        stacks.get(&leaf).copied()
    }
}

fn colour_of(kind: FrameKind) -> CategoryColor {
    match kind {
        FrameKind::C2 | FrameKind::Compiled | FrameKind::Java => CategoryColor::Green,
        FrameKind::C1 => CategoryColor::LightGreen,
        FrameKind::Inlined => CategoryColor::Blue,
        FrameKind::Interpreted => CategoryColor::Purple,
        FrameKind::Native => CategoryColor::Red,
        FrameKind::Jvm => CategoryColor::Yellow,
        FrameKind::Kernel => CategoryColor::Orange,
        FrameKind::Other => CategoryColor::Gray,
        FrameKind::Label => CategoryColor::LightBlue,
    }
}
