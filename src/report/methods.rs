//! Self and total weights for each function.

use super::labels::FunctionId;
use super::sides::Weights;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::formats::kinds::FrameKind;
use crate::profile::{Children, NodeId, Visit};

pub struct MethodRow<'a> {
    pub name: &'a str,
    /// It is a class or a state, and no method.
    pub is_label: bool,
    /// Of the stacks that it owns.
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
            is_label: false,
            own: Weights::default(),
            total: Weights::default(),
        });
    }
    for frame in view
        .frames
        .iter()
        .filter(|frame| frame.kind == FrameKind::Label)
    {
        rows[frame.function].is_label = true;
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
        if times_on_path[function] == 0 {
            rows[function].total += total_weights[node];
        }
        times_on_path[function] += 1;
        path.push(function);
    }

    for bin in &view.bins {
        rows[owner_of(view, bin.stack)]
            .own
            .add_to(bin.side, bin.amount.weight);
    }

    let mut rows = rows.raw;
    rows.retain(|row| !row.total.is_zero());
    rows.sort_unstable_by_key(|row| row.name);
    rows
}

/// A stack belongs to its leaf. If that is a label, it belongs to the innermost Java method, since
/// all threads wait in the same few native functions.
fn owner_of(view: &View, leaf: NodeId) -> FunctionId {
    let frames = || view.stacks.ancestry(leaf).map(|node| view.frame_at(node));
    let leaf = view.frame_at(leaf);
    if leaf.kind != FrameKind::Label {
        return leaf.function;
    }
    let owner = frames()
        .find(|frame| frame.kind.is_java())
        .or_else(|| frames().nth(1));
    owner.unwrap_or(leaf).function
}
