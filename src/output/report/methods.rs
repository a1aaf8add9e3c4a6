//! Self and total weights for each function.

use super::names::FunctionId;
use super::noise::Estimate;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::model::FrameKind;
use crate::model::profile::{Children, NodeId, Visit};

#[derive(Default)]
pub struct MethodRow<'a> {
    pub name: &'a str,
    pub is_java: bool,
    /// The row is a label frame's class, call or state, and not a method.
    pub is_label: bool,
    /// The weight of the stacks that end in this method. A stack that ends in a label frame counts
    /// for its innermost Java method, since all threads wait in the same few native functions.
    pub own: Estimate,
    /// The weight of the stacks whose innermost Java method this is.
    pub own_with_native: Estimate,
    /// The weight of the stacks that hold this method. A recursive stack counts once.
    pub total: Estimate,
}

#[derive(Clone, Copy)]
pub enum Measure {
    Own,
    Total,
}

impl Measure {
    pub const ALL: [Self; 2] = [Self::Own, Self::Total];

    pub fn name(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Total => "total",
        }
    }
}

impl MethodRow<'_> {
    pub fn estimate(&self, measure: Measure) -> Estimate {
        match measure {
            Measure::Own => self.own,
            Measure::Total => self.total,
        }
    }
}

/// A row for each function that has weight, sorted by name.
pub fn method_rows(view: &View) -> Vec<MethodRow<'_>> {
    let mut rows: Table<FunctionId, MethodRow> = Table::new();
    for (function, is_java) in view.functions.iter().zip(view.java_functions()) {
        rows.push(MethodRow {
            name: &function.name,
            is_java,
            ..MethodRow::default()
        });
    }
    for frame in view
        .frames
        .iter()
        .filter(|frame| frame.kind == FrameKind::Label)
    {
        rows[frame.function].is_label = true;
    }
    add_own_weights(view, &mut rows);
    add_total_weights(view, &mut rows);

    let mut rows = rows.raw;
    rows.retain(|row| !row.total.weights.is_zero());
    rows.sort_unstable_by_key(|row| row.name);
    rows
}

fn add_own_weights(view: &View, rows: &mut Table<FunctionId, MethodRow>) {
    for bin in &view.bins {
        let estimate = Estimate::of_bin(bin);
        let functions = || view.frames_of(bin.stack).map(|frame| frame.function);
        let innermost_java = functions().find(|&function| rows[function].is_java);
        if let Some(method) = innermost_java {
            rows[method].own_with_native += estimate;
        }

        let leaf = view.frame_at(bin.stack).function;
        let owner = if rows[leaf].is_label {
            innermost_java.or_else(|| functions().nth(1))
        } else {
            None
        };
        rows[owner.unwrap_or(leaf)].own += estimate;
    }
}

fn add_total_weights(view: &View, rows: &mut Table<FunctionId, MethodRow>) {
    let mut totals = filled::<NodeId, _>(view.stacks.nodes().len(), Estimate::default());
    for bin in &view.bins {
        totals[bin.stack] += Estimate::of_bin(bin);
    }
    view.stacks.accumulate(&mut totals);

    let mut path = Vec::<FunctionId>::new();
    let mut times_on_path = filled::<FunctionId, u32>(rows.len(), 0);
    for Visit { node, depth } in Children::of(&view.stacks, |_| ()).depth_first() {
        for left in path.drain(depth..) {
            times_on_path[left] -= 1;
        }
        let function = view.frame_at(node).function;
        if times_on_path[function] == 0 {
            rows[function].total += totals[node];
        }
        times_on_path[function] += 1;
        path.push(function);
    }
}
