//! Top methods, and where the time went.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::amounts;
use super::labels::FunctionId;
use super::methods::{Measure, method_rows};
use super::sides::percent;
use super::view::View;
use crate::base::table::Table;
use crate::java::metric::JavaMetric;
use crate::profile::{Activity, Amount, NodeId, ThreadNumber};
use crate::source::Unit;

const SHORTEST_SPAN_FOR_CORES: Duration = Duration::from_millis(20);

pub fn write(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    write_header(view, out)?;
    match view.java_metric() {
        Some(metric) => write_labels(view, metric, rows, out)?,
        None => write_activities(view, out)?,
    }
    write_methods(view, rows, out)
}

fn write_header(view: &View, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{} samples", view.samples())?;
    if let Some(metric) = &view.metric {
        write!(
            out,
            " of {} over {:.2} s",
            metric.name,
            view.duration().as_secs_f64()
        )?;
    }
    if let Some(cpu_time) = view.cpu_time() {
        write!(out, "\n{:.2} s of CPU time", cpu_time.as_secs_f64())?;
        // In less time than this, a few samples would make for any number of cores.
        if view.duration() >= SHORTEST_SPAN_FOR_CORES {
            write!(
                out,
                ", or {:.2} cores",
                cpu_time.div_duration_f64(view.duration())
            )?;
        }
    }
    if let Some(metric) = view.java_metric() {
        let meaning = match metric {
            JavaMetric::Wall => "elapsed, summed over threads",
            JavaMetric::Alloc => "allocated",
            JavaMetric::Live => "still reachable at the end",
            JavaMetric::Lock => "spent waiting for locks, summed over threads",
        };
        write!(
            out,
            "\n{} {meaning}",
            view.spell_with_unit(view.total_weights().first)
        )?;
    }
    if !view.other_metrics.is_empty() {
        write!(
            out,
            "\nOther events, for --event: {}",
            view.other_metrics.join(", ")
        )?;
    }
    writeln!(out)
}

fn write_activities(view: &View, out: &mut impl Write) -> io::Result<()> {
    let whole = view.total_weights().first;
    writeln!(out, "\nWhere the time went")?;
    for (activity, weight) in Activity::ALL.into_iter().zip(weights_by_activity(view)) {
        writeln!(
            out,
            "{:>7.2}% {weight:>12}  {}",
            percent(weight, whole),
            activity.label()
        )?;
    }
    Ok(())
}

/// The classes or the states that the stacks end in.
fn write_labels(
    view: &View,
    metric: JavaMetric,
    rows: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut sums = FxHashMap::<FunctionId, Amount>::default();
    for bin in &view.bins {
        let sum = sums.entry(view.frame_at(bin.stack).function).or_default();
        sum.weight += bin.amount.weight;
        sum.thousandths = sum.thousandths.saturating_add(bin.amount.thousandths);
    }
    let mut sums: Vec<_> = sums
        .into_iter()
        .map(|(id, sum)| (&view.functions[id].name, sum))
        .collect();
    sums.sort_by_key(|&(name, sum)| (Reverse(sum.weight), name));

    let (subject, counted) = match metric {
        JavaMetric::Wall => ("state", None),
        JavaMetric::Alloc | JavaMetric::Live => ("class", Some("objects")),
        JavaMetric::Lock => ("lock", Some("waits")),
    };
    let count_column = |text: &str| counted.map_or(String::new(), |_| format!(" {text:>12}"));
    writeln!(out, "\nBy {subject}")?;
    writeln!(
        out,
        "{:>8} {:>12}{}  {subject}",
        "share",
        view.quantity(),
        count_column(counted.unwrap_or_default())
    )?;

    let whole = view.total_weights().first;
    for (name, sum) in sums.into_iter().take(rows) {
        let weight = amounts::spell(sum.weight, view.unit());
        let count = count_column(&sum.count().to_string());
        writeln!(
            out,
            "{:>7.2}% {weight:>12}{count}  {name}",
            percent(sum.weight, whole)
        )?;
    }
    Ok(())
}

fn write_methods(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let whole = view.total_weights();
    let weight_heading = match view.unit() {
        Unit::Samples | Unit::Counts => view.unit_name(),
        Unit::Microseconds | Unit::Bytes => view.quantity(),
    };
    let mut methods = method_rows(view);
    methods.retain(|method| !method.is_label);

    for measure in Measure::ALL {
        writeln!(
            out,
            "\nTop methods by {} {}",
            measure.label(),
            view.quantity()
        )?;
        writeln!(
            out,
            "{:>8} {:>8} {weight_heading:>12}  method",
            "self", "total"
        )?;
        methods.sort_by_key(|method| Reverse(method.weights(measure).first));
        for method in methods.iter().take(rows) {
            let weight = method.weights(measure).first;
            if weight == 0 {
                break;
            }
            let own = method.own.shares_of(whole).first;
            let total = method.total.shares_of(whole).first;
            let weight = amounts::spell(weight, view.unit());
            writeln!(
                out,
                "{own:>7.2}% {total:>7.2}% {weight:>12}  {}",
                method.name
            )?;
        }
    }
    Ok(())
}

/// In the order of [`Activity::ALL`].
fn weights_by_activity(view: &View) -> [u64; Activity::ALL.len()] {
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

/// For each stack, what the outermost of its telling functions says.
fn background_work_of_stacks(view: &View) -> Table<NodeId, Option<Activity>> {
    let of_function: Table<_, _> = view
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
