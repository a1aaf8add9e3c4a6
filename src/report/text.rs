//! Top methods, and where the time went.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use super::methods::{Measure, method_rows};
use super::sides::percent;
use super::view::View;
use crate::base::table::Table;
use crate::profile::{Activity, NodeId, ThreadNumber};

const SHORTEST_SPAN_FOR_CORES: Duration = Duration::from_millis(20);

pub fn write(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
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

    let whole = view.total_weights();
    writeln!(out, "\n\nWhere the time went")?;
    for (activity, weight) in Activity::ALL.into_iter().zip(weights_by_activity(view)) {
        writeln!(
            out,
            "{:>7.2}% {weight:>12}  {}",
            percent(weight, whole.first),
            activity.label()
        )?;
    }

    let mut methods = method_rows(view);
    for measure in Measure::ALL {
        writeln!(out, "\nTop methods by {} time", measure.label())?;
        writeln!(
            out,
            "{:>8} {:>8} {:>12}  method",
            "self",
            "total",
            view.unit()
        )?;
        methods.sort_by_key(|method| Reverse(method.weights(measure).first));
        for method in methods.iter().take(rows) {
            let weight = method.weights(measure).first;
            if weight == 0 {
                break;
            }
            let own = method.own.shares_of(whole).first;
            let total = method.total.shares_of(whole).first;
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
