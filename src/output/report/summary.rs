//! The figures that sum a profile up. The text and the JSON report both show them.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::findings::{Finding, findings};
use super::methods::{MethodRow, method_rows};
use super::names::FunctionId;
use super::pass_through::passing_through;
use super::sides::percent;
use super::view::View;
use crate::base::table::Table;
use crate::model::profile::{Activity, Amount, NodeId, Relation, ThreadNumber};
use crate::model::{FrameKind, JvmFacts, Reach};

/// In less time than this, a few samples would make for any number of cores.
const SHORTEST_SPAN_FOR_CORES: Duration = Duration::from_millis(20);

/// The neighbour of a method that has none on that side.
const NO_CALLER: &str = "[root]";
const NO_CALLEE: &str = "[self]";

/// The field names are part of the JSON format, so they must not change. `None` means unmeasured.
#[derive(Default, Serialize)]
pub struct Summary<'a> {
    pub event: Option<&'a str>,
    pub other_events: &'a [String],
    /// What every amount counts.
    pub unit: &'a str,
    pub samples: u64,
    pub amount: u64,
    pub duration_seconds: Option<f64>,
    /// Only a watch's folder has these dates.
    pub start: Option<String>,
    pub end: Option<String>,
    pub cpu_seconds: Option<f64>,
    pub cores: Option<f64>,
    pub findings: Vec<Finding>,
    /// Java methods, each including the native and kernel code that it has called.
    pub hot_java: Vec<Part<'a>>,
    pub by_self: Vec<MethodFigures<'a>>,
    pub by_total: Vec<MethodFigures<'a>>,
    /// `by_total` without the methods that only pass through.
    pub by_total_pruned: Vec<MethodFigures<'a>>,
    pub activities: Vec<ActivityFigures>,
    /// The classes or the states that the stacks end in.
    pub labels: Vec<Part<'a>>,
    pub callers: Vec<Part<'a>>,
    pub callees: Vec<Part<'a>>,
    pub jvms: &'a [JvmFacts],
    pub warnings: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct Part<'a> {
    pub name: &'a str,
    pub amount: u64,
    pub percent: f64,
    /// The number of objects or waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Serialize)]
pub struct MethodFigures<'a> {
    pub name: &'a str,
    #[serde(rename = "self")]
    pub own: u64,
    #[serde(rename = "self_percent")]
    pub own_percent: f64,
    pub total: u64,
    pub total_percent: f64,
}

#[derive(Serialize)]
pub struct ActivityFigures {
    pub name: &'static str,
    pub amount: Option<u64>,
    pub percent: Option<f64>,
}

pub fn write_json(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, &Summary::of(view, rows))?;
    writeln!(out)
}

impl<'a> Summary<'a> {
    /// No list has more than `rows` entries.
    pub fn of(view: &'a View, rows: usize) -> Self {
        let mut summary = Self::header_of(view);
        summary.findings = findings(view);
        summary.activities = activities(view, summary.amount);
        summary.labels = labels(view, rows);
        summary.callers = neighbours(view, Relation::Callers, rows);
        summary.callees = neighbours(view, Relation::Callees, rows);
        summary.add_methods(view, rows);
        summary
    }

    /// Only the figures of the header, with every table empty.
    pub fn header_of(view: &'a View) -> Self {
        let amount = view.total_weights().first;
        let cpu_time = view.cpu_time();
        let has_cores = view.duration() >= SHORTEST_SPAN_FOR_CORES;
        let [start, end] =
            [0, 1].map(|side| Some(view.dates()?[side].strftime("%FT%T%.3f%:z").to_string()));
        Self {
            start,
            end,
            event: view.metric.as_ref().map(|metric| &*metric.name),
            other_events: &view.other_metrics,
            unit: view.unit_name(),
            samples: view.samples(),
            amount,
            duration_seconds: view.metric.as_ref().map(|_| view.duration().as_secs_f64()),
            cpu_seconds: cpu_time.map(|time| time.as_secs_f64()),
            cores: cpu_time
                .filter(|_| has_cores)
                .map(|time| time.div_duration_f64(view.duration())),
            jvms: &view.jvms,
            warnings: view.warnings.iter().collect(),
            ..Self::default()
        }
    }

    fn add_methods(&mut self, view: &'a View, rows: usize) {
        let mut methods = method_rows(view);
        methods.retain(|method| !method.is_label);
        let whole = self.amount;
        let figures = |method: &MethodRow<'a>| {
            let (own, total) = (method.own.weights.first, method.total.weights.first);
            MethodFigures::new(method.name, own, total, whole)
        };

        // For callers, every stack has been made to end in the same method.
        let has_leaves = !view.is_focused_on(Relation::Callers);
        if has_leaves {
            self.by_self = top(&methods, rows, |method| method.own.weights.first)
                .map(figures)
                .collect();
        }
        // Without native code `hot_java` would repeat `by_self`, so it stays empty.
        let calls_native_code = methods
            .iter()
            .any(|method| !method.is_java && !method.own.weights.is_zero());
        let is_of_code = view.grouping.is_of_code();
        if has_leaves && is_of_code && calls_native_code && view.java_metric().is_none() {
            let weight = |method: &MethodRow| method.own_with_native.weights.first;
            let part = |method: &MethodRow<'a>| Part::new(method.name, weight(method), whole);
            self.hot_java = top(&methods, rows, weight).map(part).collect();
        }
        // The functions that start each thread would otherwise fill this table.
        if methods.iter().any(|method| method.is_java) {
            methods.retain(|method| method.is_java);
        }
        if is_of_code {
            let total = |method: &MethodRow| method.total.weights.first;
            self.by_total = top(&methods, rows, total).map(figures).collect();
            let repeating = passing_through(view, &methods);
            methods.retain(|method| !repeating.contains(method.name));
            self.by_total_pruned = top(&methods, rows, total).map(figures).collect();
        }
    }
}

impl<'a> MethodFigures<'a> {
    pub fn new(name: &'a str, own: u64, total: u64, whole: u64) -> Self {
        Self {
            name,
            own,
            own_percent: percent(own, whole),
            total,
            total_percent: percent(total, whole),
        }
    }
}

impl<'a> Part<'a> {
    pub fn new(name: &'a str, amount: u64, whole: u64) -> Self {
        Self {
            name,
            amount,
            percent: percent(amount, whole),
            count: None,
        }
    }
}

/// The `rows` heaviest methods, heaviest first, and none without weight.
fn top<'rows, 'a>(
    methods: &'rows [MethodRow<'a>],
    rows: usize,
    weight: impl Fn(&MethodRow) -> u64,
) -> impl Iterator<Item = &'rows MethodRow<'a>> {
    let mut sorted: Vec<_> = methods.iter().filter(|method| weight(method) > 0).collect();
    sorted.sort_by_key(|method| Reverse(weight(method)));
    sorted.into_iter().take(rows)
}

/// Adds the bins up by the name that each one's stack has, the heaviest first.
fn parts_by<'a>(
    view: &'a View,
    rows: usize,
    has_counts: bool,
    name_of: impl Fn(NodeId) -> &'a str,
) -> Vec<Part<'a>> {
    let mut sums = FxHashMap::<&str, Amount>::default();
    for bin in &view.bins {
        *sums.entry(name_of(bin.stack)).or_default() += bin.amount;
    }

    let whole = view.total_weights().first;
    let part = |(name, sum): (&'a str, Amount)| Part {
        count: (has_counts && sum.thousandths > 0).then(|| sum.count()),
        ..Part::new(name, sum.weight, whole)
    };
    let mut parts: Vec<_> = sums.into_iter().map(part).collect();
    parts.sort_by_key(|part| (Reverse(part.amount), part.name));
    parts.truncate(rows);
    parts
}

fn name_at(view: &View, node: NodeId) -> &str {
    &view.functions[view.frame_at(node).function].name
}

pub fn labels(view: &View, rows: usize) -> Vec<Part<'_>> {
    match view.java_metric() {
        Some(metric) => parts_by(view, rows, metric.event().pprof.count.is_some(), |leaf| {
            name_at(view, leaf)
        }),
        None => Vec::new(),
    }
}

/// The methods right next to the one in focus, if that side was asked for.
fn neighbours(view: &View, relation: Relation, rows: usize) -> Vec<Part<'_>> {
    if !view.is_focused_on(relation) {
        return Vec::new();
    }
    parts_by(view, rows, false, |leaf| {
        let is_method = |&node: &NodeId| view.frame_at(node).kind != FrameKind::Label;
        let mut leaf_first: Vec<_> = view.stacks.ancestry(leaf).filter(is_method).collect();
        if view.has_thread_roots {
            leaf_first.pop();
        }
        let (neighbour, placeholder) = match relation {
            Relation::Callers => (leaf_first.get(1), NO_CALLER),
            Relation::Callees => (leaf_first.iter().rev().nth(1), NO_CALLEE),
        };
        neighbour.map_or(placeholder, |&node| name_at(view, node))
    })
}

/// Empty unless the leaves of the stacks tell what ran.
fn activities(view: &View, whole: u64) -> Vec<ActivityFigures> {
    let has_true_leaves = view.java_metric().is_none()
        && view.grouping.is_of_code()
        && !view.is_focused_on(Relation::Callers);
    if !has_true_leaves {
        return Vec::new();
    }

    let figures = |(activity, weight): (Activity, u64)| {
        let amount = (weight > 0 || could_be_seen(view, activity)).then_some(weight);
        ActivityFigures {
            name: activity.label(),
            amount,
            percent: amount.map(|amount| percent(amount, whole)),
        }
    };
    Activity::ALL
        .into_iter()
        .zip(weights_by_activity(view))
        .map(figures)
        .collect()
}

/// Whether having no samples of an activity means that there was none.
fn could_be_seen(view: &View, activity: Activity) -> bool {
    // Collapsed stacks do not say what their sampler could see.
    let Some(metric) = &view.metric else {
        return activity == Activity::Other;
    };
    match metric.reach {
        Reach::Everything => true,
        Reach::UserSpace => activity != Activity::Kernel,
        Reach::Java => matches!(
            activity,
            Activity::Compiled | Activity::Interpreted | Activity::Other
        ),
    }
}

/// The weight of each activity, indexed like [`Activity::ALL`].
pub fn weights_by_activity(view: &View) -> [u64; Activity::ALL.len()] {
    let of_thread: Table<ThreadNumber, _> = view
        .threads
        .iter()
        .map(|thread| Activity::of_thread(&thread.name))
        .collect();
    let of_stack = background_work_of_stacks(view);

    let mut weights = [0; Activity::ALL.len()];
    for bin in &view.bins {
        let background = of_thread[bin.thread].or(of_stack[bin.stack]);
        let activity = Activity::of_sample(view.frame_at(bin.stack).kind, background);
        weights[activity as usize] += bin.amount.weight;
    }
    weights
}

/// For each stack, the activity of the outermost function that implies one.
fn background_work_of_stacks(view: &View) -> Table<NodeId, Option<Activity>> {
    let of_function: Table<FunctionId, _> = view
        .functions
        .iter()
        .map(|function| Activity::of_function(&function.name))
        .collect();
    let mut of_stack: Table<NodeId, Option<Activity>> = Table::new();
    for node in view.stacks.nodes() {
        let of_callers = node.parent.and_then(|parent| of_stack[parent]);
        of_stack.push(of_callers.or(of_function[view.frames[node.item].function]));
    }
    of_stack
}
