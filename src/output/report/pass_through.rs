//! Finding the methods that only pass their time on, as the layers of a framework do.

use rustc_hash::{FxHashMap, FxHashSet};

use super::methods::MethodRow;
use super::names::FunctionId;
use super::sides::percent;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::model::profile::{Children, NodeId, Visit};

/// A method passes through if one callee has this percentage of its total, and the callee has this
/// percentage of its own total from that method.
const NEARLY_ALL: f64 = 95.0;

/// The names of those among `methods` whose row would repeat that of a callee. The last method of
/// a chain is not among them.
pub fn passing_through<'a>(view: &'a View, methods: &[MethodRow]) -> FxHashSet<&'a str> {
    let by_name = methods
        .iter()
        .map(|row| (row.name, row.total.weights.first));
    let by_name = FxHashMap::from_iter(by_name);
    let name_of = |function: FunctionId| &*view.functions[function].name;
    let functions = view.functions.keys();
    let totals: Table<FunctionId, _> = functions.map(|id| by_name.get(name_of(id))).collect();

    let mut calls = innermost_calls(view, |function| totals[function].is_some());
    calls.retain(|&(caller, callee), weight| {
        let larger_total = totals[caller].max(totals[callee]);
        larger_total.is_some_and(|&total| percent(*weight, total) >= NEARLY_ALL)
    });
    calls.keys().map(|&(caller, _)| name_of(caller)).collect()
}

/// A listed frame on the way to a node.
struct Step {
    depth: usize,
    function: FunctionId,
    /// The position of the function's previous step, in a recursion.
    previous: Option<usize>,
}

/// The weight of each pair of a caller and a callee, with the frames that are not listed left out.
/// Only a method's innermost call in a stack counts, or the methods of a recursion would all pass
/// through to each other.
fn innermost_calls(
    view: &View,
    is_listed: impl Fn(FunctionId) -> bool,
) -> FxHashMap<(FunctionId, FunctionId), u64> {
    let mut weights = filled::<NodeId, u64>(view.stacks.nodes().len(), 0);
    for bin in &view.bins {
        weights[bin.stack] += bin.amount.weight;
    }
    view.stacks.accumulate(&mut weights);

    let mut calls = FxHashMap::<_, u64>::default();
    let mut path = Vec::<Step>::new();
    let mut last_steps = filled::<FunctionId, _>(view.functions.len(), None);
    for Visit { node, depth } in Children::of(&view.stacks, |_| ()).depth_first() {
        while let Some(left) = path.pop_if(|step| step.depth >= depth) {
            last_steps[left.function] = left.previous;
        }
        let function = view.frame_at(node).function;
        if !is_listed(function) {
            continue;
        }
        if let Some(caller) = path.last() {
            *calls.entry((caller.function, function)).or_default() += weights[node];
        }
        let previous = last_steps[function].replace(path.len());
        path.push(Step {
            depth,
            function,
            previous,
        });
        // In the stacks through this node, the previous step is not the function's innermost.
        if let Some(previous) = previous {
            let callee = path[previous + 1].function;
            *calls.entry((function, callee)).or_default() -= weights[node];
        }
    }
    calls
}
