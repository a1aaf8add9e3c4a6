//! Self and total weights for each function.

use super::labels::FunctionId;
use super::sides::Weights;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::profile::{Children, Visit};

pub struct MethodRow<'a> {
    pub name: &'a str,
    /// Of the stacks that end in it.
    pub own: Weights,
    /// Of the stacks that hold it. A recursive stack counts once.
    pub total: Weights,
}

#[derive(Clone, Copy)]
pub enum Measure {
    Own,
    Total,
}

impl Measure {
    pub const ALL: [Self; 2] = [Self::Own, Self::Total];

    pub fn label(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Total => "total",
        }
    }
}

impl MethodRow<'_> {
    pub fn weights(&self, measure: Measure) -> Weights {
        match measure {
            Measure::Own => self.own,
            Measure::Total => self.total,
        }
    }
}

/// In order of name.
pub fn method_rows(view: &View) -> Vec<MethodRow<'_>> {
    let mut rows: Table<FunctionId, MethodRow> = Table::new();
    for function in &view.functions {
        rows.push(MethodRow {
            name: &function.name,
            own: Weights::default(),
            total: Weights::default(),
        });
    }
    let stacks = view.by_function();
    let total_weights = stacks.total_weights();

    let mut path = Vec::<FunctionId>::new();
    let mut times_on_path = filled::<FunctionId, u32>(rows.len(), 0);
    for Visit { node, depth } in Children::of(&stacks.tree, |_| ()).depth_first() {
        for left in path.drain(depth..) {
            times_on_path[left] -= 1;
        }
        let function = stacks.function_at(node);
        rows[function].own += stacks.own_weights[node];
        if times_on_path[function] == 0 {
            rows[function].total += total_weights[node];
        }
        times_on_path[function] += 1;
        path.push(function);
    }

    let mut rows = rows.raw;
    rows.retain(|row| !row.total.is_zero());
    rows.sort_unstable_by_key(|row| row.name);
    rows
}
